//! The task that owns the core and carries out its outputs. Everything else (HTTP handlers, links, the manager's thread,
//! telemetry) sends that task closures through a `Handle`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};

use super::clock::Clock;
use super::manager_thread::ManagerThread;
use super::settings::{self, Reloaded};
use super::socket::{CHECK_INTERVAL, OpenFile};
use super::webhook::Webhook;
use crate::api::{Command, Progress, Reply, Status, WaitQuery};
use crate::channel::Outbox;
use crate::config::{Config, Home, Sources};
use crate::core::{Core, Output, Peer, Spooled};
use crate::device::Survey;
use crate::executor::read_result_spool;
use crate::executor::run_client::Confinement;
use crate::executor::supervisor::journal;
use crate::link::{ToExecutor, ToRunClient};
use crate::model::{Code, Error, JobId, ProcessId, Severity, User};
use crate::process::{self, Signal};
use crate::sched::Event;
use crate::store::Store;

/// The store's note with the flags of a core that has not stopped cleanly.
pub const FLAGS: &str = "flags";
/// How long after its task's grace the supervisor of a stopped `run` may take to exit.
const SUPERVISOR_MARGIN: Duration = Duration::from_secs(5);

pub type Message = Box<dyn FnOnce(&mut Driver) + Send>;
type Responder<T> = oneshot::Sender<Result<T, Error>>;

/// Where a peer's outputs go.
pub enum Recipient {
    Executor(Outbox<ToExecutor>),
    Client(Outbox<ToRunClient>),
    Reply(Responder<Reply>),
    Progress(Responder<Progress>),
}

#[derive(Clone)]
pub struct Handle {
    messages: mpsc::UnboundedSender<Message>,
    peers: Arc<AtomicU64>,
}

impl Handle {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Message>) {
        let (messages, receiver) = mpsc::unbounded_channel();
        (Self { messages, peers: Arc::default() }, receiver)
    }

    /// Dropped if the core has stopped.
    pub fn post(&self, message: impl FnOnce(&mut Driver) + Send + 'static) {
        let _ = self.messages.send(Box::new(message));
    }

    pub fn add_peer(&self, recipient: Recipient) -> Peer {
        let peer = Peer(self.peers.fetch_add(1, Ordering::Relaxed));
        self.post(move |driver| drop(driver.recipients.insert(peer, recipient)));
        peer
    }

    async fn call<T>(&self, send: impl FnOnce(Responder<T>)) -> Result<T, Error> {
        let (responder, answer) = oneshot::channel();
        send(responder);
        answer.await.map_err(|_| Error::unreachable("the core is stopping").with_code(Code::NoAnswer))?
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Driver) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.call(|responder| self.post(|driver| _ = responder.send(question(driver)))).await
    }

    pub async fn command(&self, command: Command) -> Result<Reply, Error> {
        if command == Command::Reload {
            return self.reload().await;
        }
        self.call(|responder| self.send_command(command, responder)).await
    }

    async fn reload(&self) -> Result<Reply, Error> {
        let setup = self.ask(|driver| Ok(driver.setup.clone())).await?;
        let read = move || settings::reload(&setup.config(), &setup.survey, &setup.sources, &setup.home);
        let reloaded = tokio::task::spawn_blocking(read).await.map_err(Error::failed)??;
        self.ask(move |driver| driver.reload(reloaded)).await
    }

    fn send_command(&self, command: Command, responder: Responder<Reply>) {
        let peer = self.add_peer(Recipient::Reply(responder));
        self.post(move |driver| driver.core.command(peer, command));
    }

    pub async fn wait(&self, query: WaitQuery) -> Result<Progress, Error> {
        let send = |responder| {
            let peer = self.add_peer(Recipient::Progress(responder));
            self.post(move |driver| driver.core.wait(peer, query));
        };
        self.call(send).await
    }

    /// Stops the core as `core stop --force` would.
    pub fn stop(&self) {
        self.send_command(Command::Stop { force: true }, oneshot::channel().0);
    }

    /// Ends the core's process alone. Executors and tasks carry on, for the next core.
    pub fn leave(&self) {
        self.send_command(Command::Leave, oneshot::channel().0);
    }

    /// Resolves when the first local executors have registered.
    pub async fn ready(&self) -> Result<(), Error> {
        self.call(|responder| self.post(|driver| driver.awaiting_ready.push(responder))).await
    }
}

/// What the core was started with. Only `config` changes, at a reload.
pub struct Setup {
    pub config: RwLock<Arc<Config>>,
    pub sources: Sources,
    pub survey: Survey,
    pub home: Home,
    pub url: Option<String>,
    pub clock: Clock,
    pub store_file: OpenFile,
    /// Standing conditions, such as a recovered store.
    pub notices: Vec<String>,
}

impl Setup {
    pub fn config(&self) -> Arc<Config> {
        self.config.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

pub struct Driver {
    core: Core<Store>,
    setup: Arc<Setup>,
    handle: Handle,
    manager: ManagerThread,
    webhook: Webhook,
    recipients: HashMap<Peer, Recipient>,
    awaiting_ready: Vec<Responder<()>>,
    /// Tells viewers that something has changed.
    version: watch::Sender<u64>,
}

impl Driver {
    pub fn new(
        core: Core<Store>,
        setup: Arc<Setup>,
        handle: Handle,
        manager: ManagerThread,
        version: watch::Sender<u64>,
    ) -> Self {
        let own = handle.clone();
        let webhook = Webhook::start(move |warning| own.post(move |driver| driver.warn(warning)));
        Self { core, setup, handle, manager, webhook, recipients: HashMap::new(), awaiting_ready: Vec::new(), version }
    }

    pub fn core(&mut self) -> &mut Core<Store> {
        &mut self.core
    }

    fn reload(&mut self, Reloaded { config, survey, message }: Reloaded) -> Result<Reply, Error> {
        self.core.storage().set_note(settings::FINGERPRINT, &settings::fingerprint(&config, &survey))?;
        let scheduling = settings::scheduler_settings(&config, &survey, self.core.scheduler().settings().lifetime);
        self.core.reload(scheduling, config.retention_age, config.retention_tasks);
        *self.setup.config.write().unwrap_or_else(PoisonError::into_inner) = config.into();
        self.core.handle(Event::Note(Severity::Info, format!("the settings were read again: {message}")));
        Ok(Reply { message, ids: Vec::new() })
    }

    pub fn remove_peer(&mut self, peer: Peer) {
        self.recipients.remove(&peer);
    }

    pub fn warn(&mut self, text: String) {
        tracing::warn!("{text}");
        self.core.handle(Event::Note(Severity::Warning, text));
    }

    pub fn notices(&self) -> impl Iterator<Item = String> {
        self.setup.notices.iter().chain(self.core.store_trouble()).cloned()
    }

    pub fn status(&self) -> Status {
        let scheduler = self.core.scheduler();
        Status {
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            host: scheduler.settings().host.clone(),
            manager: scheduler.settings().manager.clone(),
            started_at: self.setup.clock.started(),
            ready: self.core.is_ready(),
            url: self.setup.url.clone(),
            executors: self.core.connected_executors(),
            counts: scheduler.jobs().counts(),
            notices: scheduler.view().notices().into_iter().chain(self.notices()).collect(),
            settings: self.setup.config().given(),
        }
    }

    pub async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) -> Result<(), Error> {
        let (mut batch, mut store_check) = (Vec::<Message>::new(), tokio::time::interval(CHECK_INTERVAL));
        loop {
            self.core.advance(self.setup.clock.now());
            batch.drain(..).for_each(|message| message(&mut self));
            let wake = self.core.turn();
            self.carry_out();
            if self.core.is_done() {
                return self.close().await;
            }
            tokio::select! {
                biased;
                _ = messages.recv_many(&mut batch, 4096) => {}
                () = tokio::time::sleep(wake.since(self.setup.clock.now())) => {}
                // A core whose store has been deleted has nothing left to serve.
                _ = store_check.tick() => if self.setup.store_file.is_deleted() && !self.core.scheduler().is_stopping() {
                    self.handle.stop();
                },
            }
        }
    }

    fn carry_out(&mut self) {
        for output in self.core.take_outputs() {
            self.perform(output);
        }
        let version = self.core.version();
        self.version.send_if_modified(|seen| std::mem::replace(seen, version) != version);
        if !self.awaiting_ready.is_empty() && self.core.is_ready() {
            self.awaiting_ready.drain(..).for_each(|responder| _ = responder.send(Ok(())));
        }
    }

    fn perform(&mut self, output: Output) {
        let (handle, setup) = (self.handle.clone(), self.setup.clone());
        match output {
            Output::ToExecutor(peer, mut message) => {
                // A job from before the core was shared is root's, and is isolated like any other.
                if let (ToExecutor::Start(launch) | ToExecutor::Prefetch(launch), Some(_)) =
                    (&mut message, &setup.config().sharing)
                {
                    launch.user.get_or_insert_with(|| User { uid: 0, name: "root".into() });
                }
                if let Some(Recipient::Executor(link)) = self.recipients.get(&peer) {
                    link.send(message);
                }
            }
            Output::ToClient(peer, message) => {
                let Some(Recipient::Client(link)) = self.recipients.get(&peer) else { return };
                let shared_job = match &message {
                    ToRunClient::Granted { launch, .. } if launch.user.is_some() => {
                        self.core.scheduler().jobs().get(launch.run.task.job)
                    }
                    _ => None,
                };
                match shared_job.and_then(|job| job.record().run_client.clone()) {
                    Some(supervisor) => drop(tokio::spawn(grant_confined(supervisor, message, link.clone()))),
                    None => link.send(message),
                }
            }
            Output::Reply(peer, reply) => {
                if let Some(Recipient::Reply(responder)) = self.recipients.remove(&peer) {
                    let _ = responder.send(reply);
                }
            }
            Output::Progress(peer, progress) => {
                if let Some(Recipient::Progress(responder)) = self.recipients.remove(&peer) {
                    let _ = responder.send(progress);
                }
            }
            Output::Close(peer) => self.remove_peer(peer),
            Output::Sync(number) => {
                let syncer = self.core.storage().syncer();
                tokio::task::spawn_blocking(move || {
                    let result = syncer.sync();
                    handle.post(move |driver| driver.core.synced(number, result));
                });
            }
            Output::Ask(id, shape) => self.manager.call(move |manager| {
                let answer = manager.ask(id, &shape);
                handle.post(move |driver| driver.core.answered(id, answer));
            }),
            // A release that fails is still there at the next poll, and is released again.
            Output::Release(id) => self.manager.call(move |manager| {
                manager.release(id).unwrap_or_else(|error| tracing::warn!("cannot release {id}: {error}"));
            }),
            Output::Poll => self.manager.call(move |manager| {
                let (reports, promise, lifetime) = (manager.poll(), manager.promise(), manager.lifetime());
                handle.post(move |driver| {
                    driver.core.handle(Event::Lifetime(lifetime));
                    driver.core.polled(promise, reports, |name| {
                        let spool = setup.home.result_spool(name);
                        Spooled { results: read_result_spool(&spool), journal: journal::read(&journal::path(&spool)) }
                    });
                });
            }),
            Output::StopClient(supervisor) => {
                process::signal(&supervisor, Signal::TERM);
                // The supervisor is its user's to suspend, and must not keep the GPUs from the others.
                if setup.config().sharing.is_some() {
                    tokio::spawn(async move {
                        tokio::time::sleep(setup.config().kill_grace + SUPERVISOR_MARGIN).await;
                        process::signal(&supervisor, Signal::KILL);
                    });
                }
            }
            Output::WatchClient(job, supervisor) => {
                tokio::spawn(watch_client(job, supervisor, self.core.settings().client_name(job), setup, handle));
            }
            Output::RemoveSpool(name) => {
                let spool = setup.home.result_spool(&name);
                for file in [journal::path(&spool), spool] {
                    let _ = std::fs::remove_file(file);
                }
            }
            Output::JobEnded(job) => {
                if let Some(Err(warning)) = setup.config().webhook.as_ref().map(|url| self.webhook.job_ended(url, &job))
                {
                    self.warn(warning);
                }
            }
            // A job that printed nothing has no folder.
            Output::RemoveLogs(jobs) => drop(tokio::task::spawn_blocking(move || {
                jobs.iter().for_each(|job| _ = std::fs::remove_dir_all(setup.home.logs().join(job.to_string())));
            })),
        }
    }

    async fn close(mut self) -> Result<(), Error> {
        let (written, mut left_behind) = (self.core.close(), Ok(()));
        let has_stopped = self.core.scheduler().has_stopped();
        self.carry_out();
        if self.core.scheduler().is_stopping() {
            left_behind = self.manager.close().await;
            if has_stopped {
                self.core.storage().set_note(FLAGS, &())?;
            } else {
                left_behind = Err(Error::failed("some executors did not go; the next core will release them"));
            }
        }
        written?;
        self.core.storage().syncer().sync()?;
        // Answers that are on their way get out.
        tokio::time::sleep(Duration::from_millis(10)).await;
        // In a home that was wiped, the socket is the next core's.
        if has_stopped && !self.setup.store_file.is_deleted() {
            let _ = std::fs::remove_file(self.setup.home.socket_file());
        }
        left_behind
    }
}

async fn wait_for_exit(process: &ProcessId, interval: Duration) {
    while process::is_alive(process) {
        tokio::time::sleep(interval).await;
    }
}

/// Sends a shared core's `Granted` once the `run` is confined to what it was granted.
async fn grant_confined(supervisor: ProcessId, mut granted: ToRunClient, link: Outbox<ToRunClient>) {
    let confined = supervisor.clone();
    let confine = move || {
        let ToRunClient::Granted { launch, terms, .. } = &mut granted else { return None };
        let confinement = Confinement::impose(&confined, launch, terms);
        let refusal = |error| ToRunClient::Refused(Error::failed(format!("the task can't be isolated: {error}")));
        link.send(confinement.as_ref().map_or_else(refusal, |_| granted));
        confinement.ok()
    };
    let _confinement = tokio::task::spawn_blocking(confine).await;
    wait_for_exit(&supervisor, Duration::from_secs(1)).await;
}

async fn watch_client(job: JobId, supervisor: ProcessId, name: String, setup: Arc<Setup>, handle: Handle) {
    wait_for_exit(&supervisor, process::POLL_INTERVAL * 2).await;
    tokio::task::spawn_blocking(move || {
        process::sweep(&name, setup.config().kill_grace);
        let spooled = read_result_spool(&setup.home.result_spool(&name));
        handle.post(move |driver| driver.core.client_gone(job, spooled));
    });
}
