//! Executors as YARN containers.
//!
//! This side decides; `jvm/yarn-master` speaks to YARN. The two share a file each: all that is
//! wanted, and all that was seen. Neither holds a change, so either process can die at any moment.

mod files;
mod master;
mod standing;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::wait_for;
use crate::config::Config;
use crate::manager::{AllocationReport, AskError, Context, Manager};
use crate::model::{Error, ExecutorId, GPU, Promise, Shape, Time};
use files::{Amounts, MEMORY, Request, Seen, Wanted};
use master::Master;

const DEFAULT_MEMORY_MIB: u64 = 4096;

/// What was seen is too old to tell by when the ResourceManager has been silent for this long.
const STALE: Duration = Duration::from_secs(30);

const GLANCE: Duration = Duration::from_millis(100);

pub struct Yarn {
    context: Context,
    master: Master,
    wanted: Wanted,
    memory_mib: u64,
    /// How long processes may outlive the ResourceManager's word that their container is complete.
    settle: Duration,
}

impl Yarn {
    pub fn open(config: &Config, context: Context) -> Result<Self, Error> {
        let settings = &config.cluster.yarn;
        let master = Master::find(settings, &context)?;
        let earlier: Wanted = files::read(&context.folder, files::WANTED).map_err(Error::refused)?;
        let wanted = Wanted {
            name: context.prefix.clone(),
            queue: settings.queue.clone(),
            label: settings.label.clone(),
            staging: settings.staging.clone(),
            patience_ms: config.orphan_timeout.max(STALE * 2).as_millis() as u64,
            close: false,
            requests: earlier.requests,
        };
        let memory_mib = config.cluster.memory_mib.unwrap_or(DEFAULT_MEMORY_MIB);
        Ok(Self { context, master, wanted, memory_mib, settle: config.kill_grace + Duration::from_secs(2) })
    }

    fn tell(&self) -> Result<(), String> {
        self.wanted.write(&self.context.folder)
    }

    fn seen(&self) -> Result<Seen, String> {
        files::read(&self.context.folder, files::SEEN)
    }

    /// What a master that is in touch with the ResourceManager has seen. Starts one if none runs.
    fn in_touch(&mut self) -> Result<Seen, String> {
        self.tell()?;
        let mut started = None;
        let outcome = wait_for(GLANCE, || {
            let mut glance = || {
                let (is_running, seen) = (self.master.is_running()?, self.seen()?);
                let is_new = started.is_none_or(|at| files::written(&self.context.folder) > Some(at));
                match &seen.trouble {
                    Some(trouble) if is_new && (is_running || started.is_some()) => Err(format!("YARN: {trouble}")),
                    _ if is_running => {
                        let is_fresh = is_new && seen.application.is_some() && now().since(Time(seen.heard_at)) < STALE;
                        Ok(is_fresh.then_some(seen))
                    }
                    // It found that its application had ended.
                    _ if started.is_some() && is_new => Ok(Some(seen)),
                    _ if started.is_some() => Err(self.master.last_words()),
                    _ => {
                        started = Some(files::written(&self.context.folder).unwrap_or(SystemTime::UNIX_EPOCH));
                        self.master.start().map(|()| None)
                    }
                }
            };
            glance().transpose()
        });
        outcome.unwrap_or_else(|| Err("the YARN ResourceManager gives no answer".into()))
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
            let mut seen = self.in_touch()?;
            if seen.application.is_none() {
                seen = self.in_touch()?;
            }
            standing::admit(&request.resources, &seen)?;
            self.wanted.requests.insert(id.0, request);
            self.tell().inspect_err(|_| drop(self.wanted.requests.remove(&id.0)))
        };
        attempt().map_err(AskError::Refused)
    }

    fn release(&mut self, id: ExecutorId) -> Result<(), String> {
        self.wanted.requests.remove(&id.0);
        self.tell()
    }

    fn poll(&mut self) -> Result<Vec<AllocationReport>, String> {
        let mut seen = self.seen()?;
        let is_open = |id: &u64| seen.entries.get(id).is_none_or(|entry| entry.ended_at.is_none());
        if self.wanted.requests.keys().chain(seen.entries.keys()).any(is_open) {
            seen = self.in_touch()?;
        }
        Ok(standing::reports(&self.wanted, &seen, now(), self.settle))
    }

    fn close(&mut self) -> Result<(), String> {
        self.wanted.requests.clear();
        self.wanted.close = true;
        self.tell()?;
        let Some(application) = self.seen()?.application else { return Ok(()) };
        if !self.master.is_running()? {
            self.master.start()?;
        }
        // A master that can't reach the ResourceManager now is left to keep trying.
        wait_for(GLANCE, || {
            let is_stuck = self.seen().is_ok_and(|seen| seen.trouble.is_some());
            (is_stuck || self.master.is_running() != Ok(true)).then_some(())
        });
        let seen = self.seen()?;
        let pending = [format!("{application} has not ended yet"), seen.trouble.unwrap_or_default()];
        seen.application.map_or(Ok(()), |_| Err(super::explained(pending)))
    }
}
