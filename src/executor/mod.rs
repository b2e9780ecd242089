//! The executor: a process that owns some addresses and runs tasks on them.
//!
//! It outlives the core. It keeps each result until the core has stored it, and tells a returning
//! core all that it has. `caller` is its small sibling, which serves one `gpudeck run`.

mod join;
mod relay;
mod result_spool;
pub mod run_client;
mod shipping;
mod slots;
pub mod supervisor;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep_until};

pub use join::{Joined, Remote};
pub use result_spool::read as read_result_spool;

use crate::channel::{Inbox, Outbox};
use crate::link::{Cause, End, FromExecutor, Hello, Launch, Step, ToExecutor, Welcome};
use crate::model::{Address, Error, ErrorKind, Reading, Run, TaskId};
use shipping::Shipping;
use slots::Slots;
use supervisor::{FromSupervisor, ToSupervisor};

/// While offers keep the GPUs busy, reports wait this long, so that the core's work doesn't compete
/// with the task that is starting.
const REPORT_DELAY: Duration = Duration::from_millis(3);

enum News {
    Dialled(Result<(Inbox<ToExecutor>, Outbox<FromExecutor>), Error>),
    /// `None` when the supervisor is gone, and its task's processes with it.
    Supervisor(u64, Option<FromSupervisor>),
    Readings(BTreeMap<Address, Reading>),
}

struct Executor {
    joined: Joined,
    news: UnboundedSender<News>,
    core: Option<Outbox<FromExecutor>>,
    /// The core has answered on the present link.
    welcomed: bool,
    welcome: Option<Welcome>,
    heard: Instant,
    greeted: Instant,
    beat_at: Instant,
    slots: Slots,
    offers: VecDeque<Launch>,
    results: VecDeque<End>,
    steps: Vec<Step>,
    report_at: Option<Instant>,
    ticked: Instant,
    shipping: Shipping,
    /// Why it is shutting down.
    leaving: Option<String>,
    /// The core will store nothing more from it.
    refused: bool,
    /// Its results could not be left on disk, so it stays for as long as the core is away.
    unsaved: bool,
}

/// Runs until the core dismisses it, a signal ends it, or it is idle with the core long gone.
pub async fn serve(joined: Joined) -> Result<(), Error> {
    let (news, mut all_news) = unbounded_channel();
    let listen = |kind: SignalKind| signal(kind).map_err(Error::failed);
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let (_survives_hangups, mut children) = (listen(SignalKind::hangup())?, listen(SignalKind::child())?);
    let mut executor = Executor {
        slots: Slots::new(news.clone()).map_err(Error::failed)?,
        shipping: Shipping::new(joined.remote_logs()),
        joined,
        news,
        core: None,
        welcomed: false,
        welcome: None,
        heard: Instant::now(),
        greeted: Instant::now(),
        beat_at: Instant::now(),
        offers: VecDeque::new(),
        results: VecDeque::new(),
        steps: Vec::new(),
        report_at: None,
        ticked: Instant::now(),
        leaving: None,
        refused: false,
        unsaved: false,
    };
    let mut inbox: Option<Inbox<ToExecutor>> = None;
    executor.dial(Duration::ZERO);
    while !executor.is_done() {
        let from_core = async { inbox.as_mut()?.receive().await.ok() };
        tokio::select! {
            Some(news) = all_news.recv() => match news {
                News::Dialled(Ok(link)) => inbox = Some(executor.greet(link)),
                News::Dialled(Err(error)) => executor.missed(error),
                News::Supervisor(slot, message) => executor.hear_keeper(slot, message),
                News::Readings(readings) => executor.send(FromExecutor::Readings(readings)),
            },
            message = from_core, if executor.core.is_some() => match message {
                Some(message) => executor.hear_core(message),
                None => executor.hang_up(),
            },
            _ = children.recv() => slots::reap(),
            _ = terminate.recv() => executor.leave("it was sent SIGTERM".into()),
            _ = interrupt.recv() => executor.leave("it was sent SIGINT".into()),
            () = sleep_until(executor.next_tick()) => executor.tick(),
        }
    }
    executor.say_goodbye().await
}

impl Executor {
    fn send(&self, message: FromExecutor) {
        if let Some(core) = self.core.as_ref().filter(|_| self.welcomed) {
            core.send(message);
        }
    }

    fn dial(&self, after: Duration) {
        let (client, news) = (self.joined.client.clone(), self.news.clone());
        tokio::spawn(async move {
            tokio::time::sleep(after).await;
            news.send(News::Dialled(client.link().await)).unwrap_or_default();
        });
    }

    fn missed(&mut self, error: Error) {
        // Never let in: trying again won't mend a token or a version. One with tasks holds on.
        if error.kind != ErrorKind::Unreachable && self.welcome.is_none() {
            self.refused = true;
            return self.leave(error.message);
        }
        self.dial((self.heard.elapsed() / 8).clamp(Duration::from_millis(10), self.joined.longest_redial()));
    }

    fn greet(&mut self, (inbox, core): (Inbox<ToExecutor>, Outbox<FromExecutor>)) -> Inbox<ToExecutor> {
        self.steps.clear();
        let running = self.slots.running().chain(self.shipping.held()).cloned().collect();
        let hello = Hello { running, results: self.results.iter().cloned().collect(), ..self.joined.hello() };
        core.send(FromExecutor::Hello(hello.into()));
        (self.core, self.greeted) = (Some(core), Instant::now());
        inbox
    }

    fn hang_up(&mut self) {
        // A local link is silent while all is well.
        if self.welcomed && !self.joined.is_remote() {
            self.heard = Instant::now();
        }
        (self.core, self.welcomed) = (None, false);
        self.offers.clear();
        self.bequeath();
        self.missed(Error::unreachable(""));
    }

    /// With no core to tell, a local executor keeps its results on disk, safe from a reboot.
    fn bequeath(&mut self) {
        let path = self.joined.result_spool(self.welcome.as_ref()).filter(|_| !self.results.is_empty());
        self.unsaved = path.is_some_and(|path| !result_spool::write(&path, self.results.iter()));
    }

    fn hear_core(&mut self, message: ToExecutor) {
        self.heard = Instant::now();
        match message {
            ToExecutor::Welcome(welcome) => {
                self.joined.welcomed(&welcome, self.news.clone());
                self.slots.prepare(&welcome, &self.joined);
                self.shipping.resume(&welcome.shipped);
                (self.welcome, self.welcomed) = (Some(*welcome), true);
                self.leaving.iter().for_each(|_| self.send(FromExecutor::Leaving));
                self.report();
                self.ship(true);
            }
            ToExecutor::Refused(why) => {
                self.refused = true;
                self.leave(why);
            }
            ToExecutor::Start(launch) => {
                self.offers.retain(|offer| offer.run.task != launch.run.task);
                if self.is_new(&launch.run) {
                    self.start(launch);
                }
            }
            ToExecutor::Prefetch(launch) if self.is_new(&launch.run) => self.offers.push_back(launch),
            ToExecutor::Revoke(epoch) => {
                self.offers.clear();
                self.report();
                self.send(FromExecutor::Revoked(epoch));
            }
            ToExecutor::Stop(task) => self.slots.tell(task, ToSupervisor::Stop),
            ToExecutor::Relay(task, relay) => self.slots.tell(task, ToSupervisor::Relay(relay)),
            ToExecutor::Stored(count) => {
                self.results.drain(..count.min(self.results.len())).for_each(|end| self.shipping.forget(&end.run));
            }
            ToExecutor::Flushed => self.ship(true),
            ToExecutor::Exit => self.leave(String::new()),
            ToExecutor::Prefetch(_) | ToExecutor::Beat => {}
        }
    }

    /// A start or an offer may cross with the report that an offer of the same was taken up.
    fn is_new(&self, run: &Run) -> bool {
        let ended = self.results.iter().rev().map(|end| &end.run);
        self.leaving.is_none() && !self.slots.running().chain(ended).any(|known| known.is(run))
    }

    fn start(&mut self, launch: Launch) {
        self.shipping.follow(&launch.run);
        if let Err(end) = self.slots.start(launch) {
            self.ended(*end);
        }
    }

    fn hear_keeper(&mut self, slot: u64, message: Option<FromSupervisor>) {
        match message {
            Some(FromSupervisor::Wrote) => self.ship(false),
            Some(FromSupervisor::Fed) => {
                self.slots.task_of(slot).into_iter().for_each(|task: TaskId| self.send(FromExecutor::Fed(task)))
            }
            Some(FromSupervisor::Ended(end)) => {
                let needs = self.slots.vacate(slot, &end.cause);
                let heir = self.offers.pop_front_if(|offer| Some(&offer.needs) == needs.as_ref());
                let addresses = end.run.addresses.clone();
                self.ended(end);
                if let Some(mut launch) = heir {
                    launch.run = Run { addresses, started: std::time::SystemTime::now().into(), ..launch.run };
                    self.steps.push(Step::Started(launch.run.clone()));
                    self.start(launch);
                    if self.steps.len() < self.offers.len() * 2 {
                        self.report_at.get_or_insert_with(|| Instant::now() + REPORT_DELAY);
                        return;
                    }
                }
            }
            None => self.slots.lose(slot).into_iter().for_each(|end| self.ended(end)),
        }
        self.report();
    }

    fn ended(&mut self, mut end: End) {
        if let (Some(why), Cause::Stopped) = (self.leaving.as_ref().filter(|why| !why.is_empty()), &end.cause) {
            end.cause = Cause::Abandoned(why.clone());
        }
        match self.shipping.hold(end) {
            Some(end) => self.keep(end),
            None => self.ship(false),
        }
    }

    fn keep(&mut self, end: End) {
        self.steps.push(Step::Ended(end.clone()));
        self.results.push_back(end);
        if !self.welcomed {
            self.bequeath();
        }
    }

    fn report(&mut self) {
        self.report_at = None;
        if let Some(core) = self.core.as_ref().filter(|_| self.welcomed && !self.steps.is_empty()) {
            core.send(FromExecutor::Steps(std::mem::take(&mut self.steps)));
        }
    }

    /// Sends the next pieces of the logs, and the results of tasks whose logs are all sent.
    fn ship(&mut self, link_is_clear: bool) {
        let Some(core) = self.core.as_ref().filter(|_| self.welcomed) else { return };
        let complete = self.shipping.ship(core, link_is_clear);
        if !complete.is_empty() {
            complete.into_iter().for_each(|end| self.keep(end));
            self.report();
        }
    }

    /// `why` is empty when the core asked for it.
    fn leave(&mut self, why: String) {
        if self.leaving.is_none() {
            self.offers.clear();
            self.report();
            self.send(FromExecutor::Leaving);
            self.slots.stop_all();
            self.leaving = Some(why);
        }
    }

    fn next_tick(&self) -> Instant {
        let busy = self.shipping.is_following() || self.core.is_none();
        let soon = self.ticked + if busy { shipping::PACE } else { slots::IDLE_LIFE };
        let beat = self
            .welcome
            .as_ref()
            .filter(|_| self.joined.is_remote())
            .map(|welcome| self.beat_at + welcome.heartbeat_timeout / 4);
        [self.report_at, beat].into_iter().flatten().fold(soon, Instant::min)
    }

    fn tick(&mut self) {
        self.ticked = Instant::now();
        self.report();
        self.ship(false);
        self.slots.retire_idle();
        let Some(timeout) =
            self.welcome.as_ref().filter(|_| self.joined.is_remote()).map(|welcome| welcome.heartbeat_timeout)
        else {
            return;
        };
        if self.beat_at.elapsed() >= timeout / 4 {
            let overdue = self.heard.max(self.greeted).elapsed() >= timeout;
            self.beat_at = Instant::now();
            self.send(FromExecutor::Beat);
            if overdue && self.core.is_some() {
                self.hang_up();
            }
        }
    }

    fn is_done(&self) -> bool {
        let patience = self.welcome.as_ref().map_or(join::FIRST_CONTACT, |welcome| welcome.orphan_timeout);
        let orphaned = || {
            self.core.is_none() && ((self.heard.elapsed() >= patience && !self.unsaved) || self.joined.is_homeless())
        };
        let delivered =
            self.refused || self.core.is_none() || (self.results.is_empty() && self.shipping.held().next().is_none());
        self.slots.running().next().is_none() && if self.leaving.is_some() { delivered } else { orphaned() }
    }

    async fn say_goodbye(self) -> Result<(), Error> {
        self.send(FromExecutor::Goodbye);
        if let Some(core) = &self.core {
            let _ = tokio::time::timeout(Duration::from_secs(5), core.written()).await;
        }
        match self.leaving {
            Some(why) if self.refused => Err(Error::refused(format!("the core refused this executor: {why}"))),
            Some(_) => Ok(()),
            None => Err(Error::unreachable("the core stayed away, so this executor exits")),
        }
    }
}
