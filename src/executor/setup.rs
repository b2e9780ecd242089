//! What differs between a local executor and one on another host: how it finds its core, its
//! devices and a place for its logs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;

use super::allocation::{self, Sharing};
use super::machine::{FIRST_CONTACT, Location};
use super::supervisor::{Mode, folder_id};
use super::supervisors::Settings;
use crate::config::{Config, Home};
use crate::device::{self, Found, Telemetry};
use crate::link::{Briefing, Findings, FromExecutor, Hello, Terms, Welcome};
use crate::model::{Address, Error, ErrorKind, ExecutorId, GPU, Reading};
use crate::process;
use crate::source::core::Client;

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

struct RemoteHost {
    flags: Remote,
    found: Found,
    sharing: Sharing,
    logs: tempfile::TempDir,
    started: Instant,
    /// From before it registered.
    readings: BTreeMap<Address, Reading>,
    config: Config,
    telemetry: Option<Telemetry>,
}

enum Place {
    Local(Home),
    Remote(Box<RemoteHost>),
}

pub struct Setup {
    client: Client,
    id: Option<ExecutorId>,
    /// Known from the first welcome on.
    holder: Option<String>,
    nonce: String,
    place: Place,
}

impl Setup {
    fn new(client: Client, id: Option<ExecutorId>, place: Place) -> Result<Self, Error> {
        Ok(Self {
            client,
            id,
            holder: None,
            nonce: format!("{:016x}", getrandom::u64().map_err(Error::failed)?),
            place,
        })
    }

    pub fn local(id: ExecutorId, home: Home) -> Result<Self, Error> {
        Self::new(Client::local(&home)?, Some(id), Place::Local(home))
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
        let file = flags.resources_file.as_deref();
        let (found, sharing) = match &shape {
            Some(asked) if flags.isolated => allocation::find(&config, asked, file, flags.container)?,
            _ => (device::find(&config, shape.as_ref(), file)?, Sharing::Exclusive),
        };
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
            &config,
            |_| None,
            move |first| _ = report.send(sharing.filter(first)),
        );
        let readings = tokio::time::timeout(FIRST_READING, reports.recv()).await.ok().flatten().unwrap_or_default();
        let id = flags.request;
        let host = RemoteHost { flags, found, sharing, logs, started, readings, config, telemetry: None };
        Self::new(client, id, Place::Remote(host.into()))
    }

    fn remote_host(&self) -> Option<&RemoteHost> {
        match &self.place {
            Place::Local(_) => None,
            Place::Remote(host) => Some(host),
        }
    }

    pub(super) fn client(&self) -> Client {
        self.client.clone()
    }

    pub(super) fn location(&self) -> Location {
        if self.remote_host().is_some() { Location::Remote } else { Location::Local }
    }

    pub(super) fn is_state_removed(&self) -> bool {
        matches!(&self.place, Place::Local(home) if !home.state.exists())
    }

    pub(super) fn remote_logs(&self) -> Option<PathBuf> {
        self.remote_host().map(|host| host.logs.path().into())
    }

    pub(super) fn result_spool(&self) -> Option<PathBuf> {
        match &self.place {
            Place::Local(home) => Some(home.result_spool(self.holder.as_ref()?)),
            Place::Remote(_) => None,
        }
    }

    /// Without its tasks and results.
    pub(super) fn hello(&self) -> Hello {
        let host = self.remote_host();
        let named = |host: &RemoteHost| {
            host.flags.host.clone().or(std::env::var("SLURMD_NODENAME").ok()).unwrap_or(host.found.host.clone())
        };
        Hello {
            id: self.id,
            revision: crate::link::REVISION,
            nonce: self.nonce.clone(),
            host: host.map(named).unwrap_or_default(),
            pid: std::process::id(),
            found: host.map(|RemoteHost { found, flags, readings, telemetry, .. }| Findings {
                resources: found.resources.clone(),
                shape: found.shape.clone(),
                cards: found.cards.clone(),
                // A container may number its cards from 0 without saying so. Their UUIDs tell them apart either way.
                isolated: flags.isolated || flags.container && found.has_uuids(),
                readings: if telemetry.is_some() { BTreeMap::new() } else { readings.clone() },
            }),
            lifetime: host.and_then(|host| Some(host.flags.lifetime?.saturating_sub(host.started.elapsed()))),
            running: Vec::new(),
            results: Vec::new(),
        }
    }

    /// Returns what its supervisors are told with each task.
    pub(super) fn welcomed(&mut self, welcome: &Welcome, reports: UnboundedSender<FromExecutor>) -> Settings {
        self.holder = Some(welcome.terms.holder.clone());
        let host = match &mut self.place {
            Place::Local(home) => {
                let mode = Mode::Logged { folder: home.logs(), container: false };
                return Settings { terms: welcome.terms.clone(), mode, state: folder_id(&home.state) };
            }
            Place::Remote(host) => host,
        };
        tracing::info!("registered as executor {}, with {:?}", welcome.terms.executor, welcome.resources);
        let gpus = welcome.resources.get(GPU).cloned().unwrap_or_default();
        let prefix = welcome.terms.core().to_owned();
        let sharing = host.sharing;
        // Started anew for each link, so that a restarted core gets a reading at once.
        host.telemetry = Some(Telemetry::start(
            gpus,
            &host.found.visibility,
            &host.config,
            move |pid| process::task_of(pid, &prefix),
            move |readings| _ = reports.send(FromExecutor::Readings(sharing.filter(readings))),
        ));
        let terms = Terms { visibility: host.found.visibility.clone(), ..welcome.terms.clone() };
        let mode = Mode::Logged { folder: host.logs.path().into(), container: host.flags.container };
        Settings { terms, mode, state: None }
    }
}
