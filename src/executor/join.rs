//! What differs between a local executor and one on another host: how it finds its core, its
//! devices and a place for its logs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;

use super::News;
use super::supervisor::Setting;
use crate::config::{Config, Home};
use crate::device::{self, Found, Telemetry};
use crate::link::{Briefing, Findings, Hello, Terms, Welcome};
use crate::model::{Address, Error, ErrorKind, ExecutorId, GPU, Reading};
use crate::process;
use crate::source::core::Client;

/// How long a manager's executor keeps trying to reach its core for the first time.
pub const FIRST_CONTACT: Duration = Duration::from_secs(120);

const FIRST_READING: Duration = Duration::from_secs(2);

/// The flags of `executor start`.
pub struct Remote {
    pub request: Option<ExecutorId>,
    /// Its own settings, which win over the core's.
    pub settings: BTreeMap<String, String>,
    pub resources_file: Option<PathBuf>,
    pub host: Option<String>,
    pub lifetime: Option<Duration>,
    pub isolated: bool,
    pub container: bool,
    pub log_dir: Option<PathBuf>,
}

struct Away {
    flags: Remote,
    found: Found,
    logs: tempfile::TempDir,
    started: Instant,
    /// From before it registered.
    readings: BTreeMap<Address, Reading>,
    telemetry_interval: Duration,
    telemetry: Option<Telemetry>,
}

enum Place {
    Home(Home),
    Away(Box<Away>),
}

pub struct Joined {
    pub(super) client: Client,
    id: Option<ExecutorId>,
    nonce: String,
    place: Place,
}

impl Joined {
    fn new(client: Client, id: Option<ExecutorId>, place: Place) -> Result<Self, Error> {
        Ok(Self { client, id, nonce: format!("{:016x}", getrandom::u64().map_err(Error::failed)?), place })
    }

    pub fn local(id: ExecutorId, home: Home) -> Result<Self, Error> {
        Self::new(Client::local(&home)?, Some(id), Place::Home(home))
    }

    /// Fetches the core's settings, and runs the resource check with them on this host.
    pub async fn remote(client: Client, flags: Remote) -> Result<Self, Error> {
        let started = Instant::now();
        let query: Vec<(&str, ExecutorId)> = flags.request.map(|id| ("request", id)).into_iter().collect();
        let Briefing { mut settings, shape } = loop {
            match client.get(&["briefing"], &query).await {
                // A manager may start it just while the core restarts.
                Err(error)
                    if error.kind == ErrorKind::Unreachable
                        && flags.request.is_some()
                        && started.elapsed() < FIRST_CONTACT =>
                {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                answer => break answer?,
            }
        };
        // What the driver keeps is on the core's host.
        settings.retain(|key, _| !key.starts_with("driver."));
        settings.extend(flags.settings.clone());
        let config = Config::from_pairs(&settings)?;
        let found = device::find(&config, shape.as_ref(), flags.resources_file.as_deref())?;
        let parent = flags.log_dir.clone().unwrap_or_else(std::env::temp_dir);
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let logs = std::fs::create_dir_all(&parent)
            .and_then(|()| {
                tempfile::Builder::new()
                    .prefix("gpudeck-logs-")
                    .permissions(private)
                    .tempdir_in(std::path::absolute(&parent)?)
            })
            .map_err(|error| {
                Error::refused(format!("cannot keep logs in {}: {error}; give --log-dir", parent.display()))
            })?;
        let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
        let gpus = found.resources.get(GPU).cloned().unwrap_or_default();
        let _sampling = Telemetry::start(
            gpus,
            &found.visibility,
            config.telemetry_interval,
            |_| None,
            move |first| _ = report.send(first),
        );
        let readings = tokio::time::timeout(FIRST_READING, reports.recv()).await.ok().flatten().unwrap_or_default();
        let id = flags.request;
        let away = Away {
            flags,
            found,
            logs,
            started,
            readings,
            telemetry_interval: config.telemetry_interval,
            telemetry: None,
        };
        Self::new(client, id, Place::Away(away.into()))
    }

    fn away(&self) -> Option<&Away> {
        match &self.place {
            Place::Home(_) => None,
            Place::Away(away) => Some(away),
        }
    }

    pub(super) fn is_remote(&self) -> bool {
        self.away().is_some()
    }

    /// Its core's folder has been removed, so no core will come back to it.
    pub(super) fn is_homeless(&self) -> bool {
        matches!(&self.place, Place::Home(home) if !home.state.exists())
    }

    pub(super) fn longest_redial(&self) -> Duration {
        Duration::from_millis(if self.is_remote() { 2000 } else { 200 })
    }

    pub(super) fn remote_logs(&self) -> Option<PathBuf> {
        self.away().map(|away| away.logs.path().into())
    }

    pub(super) fn result_spool(&self, welcome: Option<&Welcome>) -> Option<PathBuf> {
        match &self.place {
            Place::Home(home) => Some(home.result_spool(&welcome?.terms.holder)),
            Place::Away(_) => None,
        }
    }

    /// Without its tasks and results.
    pub(super) fn hello(&self) -> Hello {
        let away = self.away();
        let named = |away: &Away| {
            away.flags.host.clone().or(std::env::var("SLURMD_NODENAME").ok()).unwrap_or(away.found.host.clone())
        };
        Hello {
            id: self.id,
            revision: crate::link::REVISION,
            nonce: self.nonce.clone(),
            host: away.map(named).unwrap_or_default(),
            pid: std::process::id(),
            found: away.map(|Away { found, flags, readings, telemetry, .. }| Findings {
                resources: found.resources.clone(),
                shape: found.shape.clone(),
                cards: found.cards.clone(),
                // A container may number its cards from 0 without saying so. Their UUIDs tell them apart either way.
                isolated: flags.isolated || flags.container && found.has_uuids(),
                readings: if telemetry.is_some() { BTreeMap::new() } else { readings.clone() },
            }),
            lifetime: away.and_then(|away| Some(away.flags.lifetime?.saturating_sub(away.started.elapsed()))),
            running: Vec::new(),
            results: Vec::new(),
        }
    }

    pub(super) fn welcomed(&mut self, welcome: &Welcome, news: UnboundedSender<News>) {
        self.id = Some(welcome.terms.executor);
        let Place::Away(away) = &mut self.place else { return };
        tracing::info!("registered as executor {}, with {:?}", welcome.terms.executor, welcome.resources);
        let gpus = welcome.resources.get(GPU).cloned().unwrap_or_default();
        let prefix = welcome.terms.holder.rsplit_once('-').unwrap_or_default().0.to_owned();
        // Started anew for each link, so that a restarted core gets a reading at once.
        away.telemetry = Some(Telemetry::start(
            gpus,
            &away.found.visibility,
            away.telemetry_interval,
            move |pid| process::task_of(pid, &prefix),
            move |readings| news.send(News::Readings(readings)).unwrap_or_default(),
        ));
    }

    /// What its supervisors are told with each task.
    pub(super) fn standing(&self, welcome: &Welcome) -> (Terms, Setting) {
        match &self.place {
            Place::Home(home) => (welcome.terms.clone(), Setting::Logged { folder: home.logs(), container: false }),
            Place::Away(away) => (
                Terms { visibility: away.found.visibility.clone(), ..welcome.terms.clone() },
                Setting::Logged { folder: away.logs.path().into(), container: away.flags.container },
            ),
        }
    }
}
