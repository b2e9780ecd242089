//! Executors as YARN containers.
//!
//! This side decides; `jvm/yarn-master` speaks to YARN. The two share a file each: all that is
//! wanted, and all that was seen. Neither holds a change, so either process can die at any moment.

mod files;
mod master;
mod status;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::wait_for;
use crate::config::Config;
use crate::manager::{AllocationReport, AskError, Context, Manager};
use crate::model::{Error, ExecutorId, GPU, Promise, Shape, Time};
use files::{Amounts, DesiredState, MEMORY, ObservedState, Request};
use master::Master;

const DEFAULT_MEMORY_MIB: u64 = 4096;

/// What was seen is too old to tell by when the ResourceManager has been silent for this long.
const STALE: Duration = Duration::from_secs(30);

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub struct Yarn {
    context: Context,
    master: Master,
    desired: DesiredState,
    memory_mib: u64,
    /// How long processes may outlive the ResourceManager's word that their container is complete.
    kill_delay: Duration,
}

impl Yarn {
    pub fn open(config: &Config, context: Context) -> Result<Self, Error> {
        let settings = &config.cluster.yarn;
        let master = Master::find(settings, &context)?;
        let earlier: DesiredState = files::read(&context.folder, files::DESIRED).map_err(Error::refused)?;
        let desired = DesiredState {
            name: context.prefix.clone(),
            queue: settings.queue.clone(),
            label: settings.label.clone(),
            staging: settings.staging.clone(),
            idle_timeout_ms: config.orphan_timeout.max(STALE * 2).as_millis() as u64,
            close: false,
            requests: earlier.requests,
        };
        let memory_mib = config.cluster.memory_mib.unwrap_or(DEFAULT_MEMORY_MIB);
        Ok(Self { context, master, desired, memory_mib, kill_delay: config.kill_grace + Duration::from_secs(2) })
    }

    fn write_desired(&self) -> Result<(), String> {
        self.desired.write(&self.context.folder)
    }

    fn observed(&self) -> Result<ObservedState, String> {
        files::read(&self.context.folder, files::OBSERVED)
    }

    /// The observed state, from a master that the ResourceManager has lately answered. Starts a master if none runs.
    fn synchronise(&mut self) -> Result<ObservedState, String> {
        self.write_desired()?;
        let mut before_start = None;
        let outcome = wait_for(CHECK_INTERVAL, || self.check_master(&mut before_start).transpose());
        outcome.unwrap_or_else(|| Err("the YARN ResourceManager gives no answer".into()))
    }

    /// One step of `synchronise`. Once a master has been started, `before_start` is the time of the file that it found.
    fn check_master(&mut self, before_start: &mut Option<SystemTime>) -> Result<Option<ObservedState>, String> {
        let is_running = self.master.is_running()?;
        let written = files::written(&self.context.folder);
        if !is_running && before_start.is_none() {
            *before_start = Some(written.unwrap_or(SystemTime::UNIX_EPOCH));
            self.master.start()?;
            return Ok(None);
        }
        if before_start.is_some() && written <= *before_start {
            return if is_running { Ok(None) } else { Err(self.master.failure()) };
        }
        let observed = self.observed()?;
        if let Some(error) = &observed.error {
            return Err(format!("YARN: {error}"));
        }
        let is_fresh = observed.application.is_some() && now().since(Time(observed.last_heartbeat_at)) < STALE;
        // A master exits when it finds that its application has ended.
        Ok((is_fresh || !is_running).then_some(observed))
    }

    fn request(&self, id: ExecutorId, shape: &Shape) -> Result<Request, String> {
        let cores = shape.cores.map_or(1, |cores| cores.rounded_up().max(1));
        let mut resources: Amounts = [(MEMORY.into(), self.memory_mib as i64), ("vcores".into(), cores.into())].into();
        for (name, &count) in shape.resources.iter().filter(|&(_, &count)| count > 0) {
            let name = if name == GPU || name == "fpga" { format!("yarn.io/{name}") } else { name.clone() };
            resources.insert(name, count.into());
        }
        // YARN pastes the command between double quotes in a shell script, so no quoting is safe.
        let arguments = self.context.arguments(id);
        let is_plain = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/[]".contains(c));
        if let Some(odd) = arguments.iter().find(|word| !is_plain(word)) {
            return Err(format!("{odd:?} can't be passed to a YARN container; set core.advertise"));
        }
        let mut command = vec!["exec ./gpudeck".to_owned()];
        command.extend(arguments.iter().map(|word| format!("'{word}'")));
        command.push("--container --token-file token --host $NM_HOST ><LOG_DIR>/stderr 2>&1".into());
        let files = [("gpudeck", &self.context.binary), ("token", &self.context.token_file)];
        let files: BTreeMap<_, _> = files.into_iter().map(|(name, path)| (name.into(), path.clone())).collect();
        Ok(Request { resources, files, command })
    }
}

fn now() -> Time {
    SystemTime::now().into()
}

impl Manager for Yarn {
    fn promise(&self) -> Promise {
        Promise::Eventual
    }

    fn lifetime(&self) -> Option<Duration> {
        None
    }

    fn pace(&self) -> Duration {
        Duration::from_millis(500)
    }

    fn ask(&mut self, id: ExecutorId, shape: &Shape) -> Result<(), AskError> {
        let mut attempt = || {
            let request = self.request(id, shape)?;
            let mut observed = self.synchronise()?;
            if observed.application.is_none() {
                observed = self.synchronise()?;
            }
            status::admit(&request.resources, &observed)?;
            self.desired.requests.insert(id.0, request);
            self.write_desired().inspect_err(|_| drop(self.desired.requests.remove(&id.0)))
        };
        attempt().map_err(AskError::Refused)
    }

    fn release(&mut self, id: ExecutorId) -> Result<(), String> {
        self.desired.requests.remove(&id.0);
        self.write_desired()
    }

    fn poll(&mut self) -> Result<Vec<AllocationReport>, String> {
        let mut observed = self.observed()?;
        let is_open = |id: &u64| observed.entries.get(id).is_none_or(|entry| entry.ended_at.is_none());
        if self.desired.requests.keys().chain(observed.entries.keys()).any(is_open) {
            observed = self.synchronise()?;
        }
        Ok(status::reports(&self.desired, &observed, now(), self.kill_delay))
    }

    fn close(&mut self) -> Result<(), String> {
        self.desired.requests.clear();
        self.desired.close = true;
        self.write_desired()?;
        let Some(application) = self.observed()?.application else { return Ok(()) };
        if !self.master.is_running()? {
            self.master.start()?;
        }
        // A master that can't reach the ResourceManager now is left to keep trying.
        wait_for(CHECK_INTERVAL, || {
            let is_stuck = self.observed().is_ok_and(|observed| observed.error.is_some());
            (is_stuck || self.master.is_running() != Ok(true)).then_some(())
        });
        let observed = self.observed()?;
        let pending = [format!("{application} has not ended yet"), observed.error.unwrap_or_default()];
        observed.application.map_or(Ok(()), |_| Err(super::join_causes(pending)))
    }
}
