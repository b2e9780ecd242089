//! The core: I/O around the scheduler.
//!
//! One task owns the `Core`. Everything else (HTTP handlers, links, the manager's thread, telemetry)
//! sends it closures through a `Handle`. After each batch the scheduler settles and its effects are
//! carried out, so a burst of messages costs one round of placement and one commit.

mod access;
mod api;
mod boot;
mod callers;
mod commands;
mod durable;
mod executors;
mod feed;
mod logs;
mod managing;
mod openapi;
mod queries;
mod waiters;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

pub use access::token_file;
pub use boot::{Started, flags, start};
pub use openapi::openapi;

use crate::api::Status;
use crate::channel::Outbox;
use crate::config::{Config, Home};
use crate::link::{Launch, Terms, ToExecutor};
use crate::model::visibility::Visibility;
use crate::model::{Error, ExecutorId, JobId, Run, Severity, Time};
use crate::sched::{Effect, Event, Sched};
use crate::store::{Payload, Store};

type Task = Box<dyn FnOnce(&mut Core) + Send>;
type Responder<T> = oneshot::Sender<Result<T, Error>>;

#[derive(Clone)]
pub struct Handle(mpsc::UnboundedSender<Task>);

impl Handle {
    /// Dropped if the core has stopped.
    fn post(&self, task: impl FnOnce(&mut Core) + Send + 'static) {
        let _ = self.0.send(Box::new(task));
    }

    fn tell(&self, event: Event) {
        self.post(|core| core.change().handle(event));
    }

    /// For an answer that may come later, as after a sync.
    async fn call<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Core, Responder<T>) + Send + 'static,
    ) -> Result<T, Error> {
        let (responder, answer) = oneshot::channel();
        self.post(|core| task(core, responder));
        answer.await.map_err(|_| Error::unreachable("the core is stopping"))?
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Core) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.call(|core, responder| _ = responder.send(question(core))).await
    }

    /// Stops the core as `core stop --force` would.
    pub fn stop(&self) {
        self.post(|core| drop(core.change().command(&crate::api::Command::Stop { force: true })));
    }

    /// Ends the core's process alone. Executors and tasks carry on, for the next core.
    pub fn leave(&self) {
        self.post(|core| core.leaving = true);
    }

    /// Resolves when the first local executors have registered.
    pub async fn ready(&self) -> Result<(), Error> {
        self.call(|core, responder| core.awaiting_ready.push(responder)).await
    }
}

/// Wall time that never jumps: it is set once, and then counts on, through a suspend too.
struct Clock(Time, Duration);

impl Clock {
    fn uptime() -> Duration {
        clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
    }

    fn new() -> Self {
        Self(SystemTime::now().into(), Self::uptime())
    }

    fn now(&self) -> Time {
        self.0 + Self::uptime().saturating_sub(self.1)
    }
}

struct Core {
    sched: Sched,
    store: Store,
    config: Config,
    home: Home,
    /// Starts the name of everything that this store's cores have started.
    prefix: String,
    host: String,
    url: Option<String>,
    visibility: Visibility,
    clock: Clock,
    handle: Handle,
    /// What the unfinished jobs run, for those that have started a task.
    payloads: HashMap<JobId, Payload>,
    executors: HashMap<ExecutorId, Outbox<ToExecutor>>,
    callers: callers::Callers,
    waiters: waiters::Waiters,
    durable: durable::Durable,
    managing: managing::Managing,
    /// AllocationState conditions from the start, such as a recovered store.
    notices: Vec<String>,
    /// Tells viewers that something has changed.
    changes: watch::Sender<()>,
    unsettled: bool,
    alarm: Option<Time>,
    awaiting_ready: Vec<Responder<()>>,
    leaving: bool,
}

/// How long after the tasks' grace a stop waits for executors that don't go.
const STOP_PATIENCE: Duration = Duration::from_secs(60);

impl Core {
    /// The scheduler, for anything that may change it.
    fn change(&mut self) -> &mut Sched {
        self.unsettled = true;
        &mut self.sched
    }

    async fn run(mut self, mut tasks: mpsc::UnboundedReceiver<Task>) -> Result<(), Error> {
        let (mut batch, mut give_up) = (Vec::<Task>::new(), None);
        loop {
            let now = self.clock.now();
            self.sched.advance(now);
            self.unsettled |= self.alarm.is_some_and(|alarm| alarm <= now);
            batch.drain(..).for_each(|task| task(&mut self));
            self.settle();
            let wakes = [self.keep_up(), self.manage(), self.alarm.map(|alarm| Instant::now() + alarm.since(now))];
            if self.sched.is_stopping() {
                give_up.get_or_insert_with(|| Instant::now() + self.config.kill_grace + STOP_PATIENCE);
            }
            if self.leaving || self.sched.has_stopped() || give_up.is_some_and(|moment| Instant::now() >= moment) {
                return self.close().await;
            }
            if self.unsettled {
                continue;
            }
            let wake = wakes
                .into_iter()
                .chain([give_up])
                .flatten()
                .fold(Instant::now() + Duration::from_secs(60), Instant::min);
            tokio::select! {
                biased;
                _ = tasks.recv_many(&mut batch, 4096) => {}
                () = sleep_until(wake) => {}
            }
        }
    }

    /// Lets the scheduler draw its conclusions, and acts on them.
    fn settle(&mut self) {
        while std::mem::take(&mut self.unsettled) {
            self.alarm = self.sched.settle();
            self.sched.take_effects().into_iter().for_each(|effect| self.carry_out(effect));
            self.answer_callers();
            self.answer_waiters();
            self.changes.send_replace(());
        }
        if !self.awaiting_ready.is_empty() && self.is_ready() {
            self.awaiting_ready.drain(..).for_each(|responder| _ = responder.send(Ok(())));
        }
    }

    /// While the store can't be written no executor is asked for, so there is none to wait for.
    fn is_ready(&self) -> bool {
        self.sched.is_ready() || self.durable.trouble.is_some()
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Start(id, run) => self.launch(run).into_iter().for_each(|launch| self.start_on(id, launch)),
            Effect::Prefetch(id, run) => {
                self.launch(run).into_iter().for_each(|launch| self.send(id, ToExecutor::Prefetch(launch)))
            }
            Effect::Revoke(id, epoch) => self.send(id, ToExecutor::Revoke(epoch)),
            Effect::Stop(id, task) => self.send(id, ToExecutor::Stop(task)),
            Effect::Exit(id) => self.send(id, ToExecutor::Exit),
            Effect::Grant(_, run) => self.after_write(move |core| core.greet_caller(run.task.job)),
            Effect::StopCaller(job) => self.stop_caller(job),
            Effect::Ask(id, shape) => self.ask_manager(id, shape),
            Effect::Release(id) => self.release(id),
        }
    }

    fn launch(&mut self, run: Run) -> Option<Launch> {
        let id = run.task.job;
        if !self.payloads.contains_key(&id) {
            // With no program the supervisor fails the task, with a reason, and the queue moves on.
            let payload = self.store.payload(id).unwrap_or_else(|error| {
                self.store_failed(&error);
                Payload::default()
            });
            self.payloads.insert(id, payload);
        }
        let (record, payload) = (&self.sched.job(id)?.record, self.payloads.get(&id)?);
        let line = payload.lines.as_ref().and_then(|lines| lines.get(run.task.index as usize).cloned());
        Some(Launch {
            needs: record.needs.clone(),
            program: Arc::clone(&payload.program),
            item: line.clone().or_else(|| payload.is_array.then(|| run.task.index.to_string())),
            line,
            time_limit: record.time_limit,
            relay: self.callers.input(id),
            run,
        })
    }

    fn terms(&self, executor: ExecutorId, holder: String) -> Terms {
        Terms { executor, holder, kill_grace: self.config.kill_grace, visibility: self.visibility.clone() }
    }

    fn notices(&self) -> impl Iterator<Item = String> {
        self.notices.iter().chain(&self.durable.trouble).cloned()
    }

    fn warn(&mut self, text: String) {
        tracing::warn!("{text}");
        self.change().note(Severity::Warning, text);
    }

    fn status(&self) -> Status {
        Status {
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            host: self.host.clone(),
            manager: self.config.manager.name().into(),
            started_at: self.clock.0,
            ready: self.is_ready(),
            url: self.url.clone(),
            executors: self.executors.len(),
            counts: self.sched.counts(),
            notices: self.sched.summary().notices.into_iter().chain(self.notices()).collect(),
            settings: self.config.given(),
        }
    }

    async fn close(mut self) -> Result<(), Error> {
        let mut left_behind = Ok(());
        if self.sched.is_stopping() {
            self.dismiss_callers();
            left_behind = self.managing.close().await;
            if self.sched.has_stopped() {
                self.store.set_note(boot::FLAGS, &())?;
            } else {
                left_behind = Err(Error::failed("some executors did not go; the next core will release them"));
            }
        }
        self.write()?;
        self.store.syncer().sync()?;
        // Answers that are on their way get out.
        tokio::time::sleep(Duration::from_millis(10)).await;
        if self.sched.has_stopped() {
            let _ = std::fs::remove_file(self.home.socket_file());
        }
        left_behind
    }
}
