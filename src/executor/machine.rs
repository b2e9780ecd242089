//! The executor's decisions, with no I/O and no clock: an [`Input`] goes in, and [`Output`]s come out.
//!
//! The driver carries out the outputs in order, and sends [`Input::Tick`] at [`Machine::deadline`]. Its `now` must
//! never go back, and need not agree with the core's clock.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::link::{Cause, End, FromExecutor, Hello, Launch, Step, ToExecutor};
use crate::model::{Error, ErrorKind, ExecutorId, Needs, Run, TaskId, Time};

/// How long an executor keeps trying to reach its core for the first time.
pub const FIRST_CONTACT: Duration = Duration::from_secs(120);
/// How long a remote executor waits for its first welcome on one link. That welcome tells it the core's own timeout.
const FIRST_WELCOME: Duration = Duration::from_secs(30);
/// While prefetched tasks keep the GPUs busy, reports wait this long, so that the core's work doesn't compete with
/// the task that is starting.
const REPORT_DELAY: Duration = Duration::from_millis(3);
/// Results go to the spool when a connected core has stored none for this long, and after a failed write.
const SPOOL_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// On the core's host: logs are written in the core's folder, and results can be spooled there.
    Local,
    /// The driver ships each ended run's logs, and then sends [`Input::LogsShipped`].
    Remote,
}

#[derive(Debug)]
pub enum Input {
    /// Answers [`Output::Connect`]. The machine fills in the greeting's `running`, `results` and, once known, `id`.
    Connected(Box<Hello>),
    /// Answers [`Output::Connect`].
    ConnectFailed(Error),
    /// Answers [`Output::Connect`]: the core's folder is gone, so no core will come back for this executor.
    StateRemoved,
    /// The present link broke.
    Disconnected,
    Core(ToExecutor),
    /// Every process of the run is gone.
    Ended(End),
    /// The run could not be started, through no fault of its task.
    Declined(Run, String),
    LogsShipped(Run),
    /// In place of `LogsShipped`: some of the output can't be shipped, for this reason.
    LogsLost(Run, String),
    /// Answers [`Output::Spool`] with the results that are now on disk. A failed write needs no answer.
    Spooled(Vec<End>),
    /// A signal asks the executor to shut down. The text is the reason that its tasks' ends will give.
    Terminate(String),
    Tick,
}

#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "an output is carried out at once, and a box would cost each start an allocation"
)]
pub enum Output {
    Connect,
    /// Close the present link, and pass on nothing more from it.
    Disconnect,
    Send(FromExecutor),
    /// To be answered with [`Input::Ended`] or [`Input::Declined`].
    Start(Launch),
    Stop(TaskId),
    /// Replace the spool's contents with these results. With none, remove the spool.
    Spool(Vec<End>),
    /// The core has stored this run's result, so copies of its logs can go.
    Stored(Run),
    /// The last output. Messages that were sent should still be written.
    Exit(Result<(), Error>),
}

#[derive(Clone, Copy, Debug)]
enum Link {
    Down { connect_at: Time },
    Connecting,
    Greeted { at: Time },
    Registered { beat_at: Time },
}

#[derive(Debug)]
enum Phase {
    Working,
    /// The core told the executor to exit.
    Dismissed,
    Terminating(String),
    /// The core will store nothing more from this executor.
    Refused(String),
    Exited,
}

/// From the core's welcome.
#[derive(Clone, Copy, Debug)]
struct Registration {
    id: ExecutorId,
    heartbeat_timeout: Duration,
    orphan_timeout: Duration,
}

#[derive(Debug)]
struct Running {
    run: Run,
    needs: Needs,
    was_prefetched: bool,
}

#[derive(Debug)]
pub struct Machine {
    location: Location,
    phase: Phase,
    link: Link,
    registration: Option<Registration>,
    /// When the core was last known to be there.
    heard: Time,
    running: BTreeMap<TaskId, Running>,
    /// Each with the time at which it arrived.
    prefetched: VecDeque<(Launch, Time)>,
    /// Prefetched runs that were declined. A `Start` for one may be older than the core's knowledge of that.
    declined: Vec<Run>,
    /// A result is reported only after its logs, so that an ended task's log is whole.
    unshipped: Vec<End>,
    /// The results that no core has stored, oldest first.
    results: VecDeque<End>,
    newest_spooled: Option<End>,
    spool_at: Option<Time>,
    unreported: Vec<Step>,
    report_at: Option<Time>,
    outputs: Vec<Output>,
}

impl Machine {
    /// Its first deadline is `now`.
    pub fn new(location: Location, now: Time) -> Self {
        Self {
            location,
            phase: Phase::Working,
            link: Link::Down { connect_at: now },
            registration: None,
            heard: now,
            running: BTreeMap::new(),
            prefetched: VecDeque::new(),
            declined: Vec::new(),
            unshipped: Vec::new(),
            results: VecDeque::new(),
            newest_spooled: None,
            spool_at: None,
            unreported: Vec::new(),
            report_at: None,
            outputs: Vec::new(),
        }
    }

    pub fn is_registered(&self) -> bool {
        matches!(self.link, Link::Registered { .. })
    }

    /// The results that no core has stored.
    pub fn results(&self) -> impl DoubleEndedIterator<Item = &End> {
        self.results.iter().chain(&self.unshipped)
    }

    pub fn deadline(&self) -> Option<Time> {
        let link = match self.link {
            _ if matches!(self.phase, Phase::Exited) => return None,
            Link::Down { connect_at } => Some(connect_at),
            Link::Registered { beat_at } => Some(beat_at),
            Link::Connecting | Link::Greeted { .. } => None,
        };
        [link, self.hang_up_at(), self.report_at, self.spool_at].into_iter().flatten().min()
    }

    pub fn handle(&mut self, input: Input, now: Time) -> Vec<Output> {
        match input {
            _ if matches!(self.phase, Phase::Exited) => return Vec::new(),
            Input::Connected(hello) => self.greet(hello, now),
            // Trying again won't mend a token or a version. An executor that was once let in holds on.
            Input::ConnectFailed(error) if error.kind != ErrorKind::Unreachable && self.registration.is_none() => {
                self.leave(Phase::Refused(error.message));
            }
            Input::StateRemoved if self.running.is_empty() => {
                self.exit(Err(Error::unreachable("the core's folder is gone, so this executor exits")));
            }
            Input::ConnectFailed(_) | Input::StateRemoved => self.reconnect_later(now),
            Input::Disconnected => self.disconnected(now),
            Input::Core(message) => self.obey(message, now),
            Input::Ended(end) => self.ended(end, now),
            Input::Declined(run, why) => {
                if self.running.remove(&run.task).is_some_and(|running| running.was_prefetched) {
                    self.declined.push(run.clone());
                }
                self.decline(run, why);
            }
            Input::LogsShipped(run) => self.shipped(&run, None, now),
            Input::LogsLost(run, why) => self.shipped(&run, Some(why), now),
            Input::Spooled(mut results) => {
                self.newest_spooled = results.pop();
                if self.are_results_safe() {
                    self.spool_at = None;
                }
            }
            Input::Terminate(why) if matches!(self.phase, Phase::Working) => {
                self.leave(Phase::Terminating(why));
                self.spool_by(now);
            }
            Input::Terminate(_) | Input::Tick => {}
        }
        self.exit_if_done(now);
        if !matches!(self.phase, Phase::Exited) {
            self.run_timers(now);
        }
        std::mem::take(&mut self.outputs)
    }

    fn send(&mut self, message: FromExecutor) {
        if self.is_registered() {
            self.outputs.push(Output::Send(message));
        }
    }

    fn greet(&mut self, mut hello: Box<Hello>, now: Time) {
        let running = self.running.values().map(|running| &running.run);
        hello.running = running.chain(self.unshipped.iter().map(|end| &end.run)).cloned().collect();
        hello.results = self.results.iter().cloned().collect();
        hello.id = self.registration.map(|registration| registration.id).or(hello.id);
        self.unreported.clear();
        self.link = Link::Greeted { at: now };
        self.outputs.push(Output::Send(FromExecutor::Hello(hello)));
    }

    fn reconnect_later(&mut self, now: Time) {
        let longest = Duration::from_millis(if self.location == Location::Local { 200 } else { 2000 });
        let delay = (now.since(self.heard) / 8).clamp(Duration::from_millis(10), longest);
        self.link = Link::Down { connect_at: now + delay };
    }

    fn disconnected(&mut self, now: Time) {
        // The kernel closes a local link, so its core was there until now.
        if self.is_registered() && self.location == Location::Local {
            self.heard = now;
        }
        self.prefetched.clear();
        self.declined.clear();
        self.reconnect_later(now);
        // A core may have removed the spool along with the results that it stored.
        self.newest_spooled = None;
        self.spool_by(now);
    }

    /// When a remote executor gives up on a silent link. A local link that is open has a core at its other end.
    fn hang_up_at(&self) -> Option<Time> {
        if self.location == Location::Local {
            return None;
        }
        let timeout = self.registration.map_or(FIRST_WELCOME, |registration| registration.heartbeat_timeout);
        match self.link {
            Link::Greeted { at } => Some(at + timeout),
            Link::Registered { .. } => Some(self.heard + timeout),
            Link::Down { .. } | Link::Connecting => None,
        }
    }

    fn obey(&mut self, message: ToExecutor, now: Time) {
        self.heard = now;
        match message {
            ToExecutor::Welcome(welcome) => {
                let (heartbeat_timeout, orphan_timeout) = (welcome.heartbeat_timeout, welcome.orphan_timeout);
                self.registration =
                    Some(Registration { id: welcome.terms.executor, heartbeat_timeout, orphan_timeout });
                self.link = Link::Registered { beat_at: now + beat_interval(heartbeat_timeout) };
                if !matches!(self.phase, Phase::Working) {
                    self.send(FromExecutor::Leaving);
                }
                self.report();
            }
            ToExecutor::Refused(why) => self.leave(Phase::Refused(why)),
            ToExecutor::Exit if matches!(self.phase, Phase::Working) => self.leave(Phase::Dismissed),
            ToExecutor::Start(launch) => {
                self.prefetched.retain(|(other, _)| other.run.task != launch.run.task);
                if let Some(place) = self.declined.iter().position(|run| run.is(&launch.run)) {
                    self.declined.swap_remove(place);
                    self.decline(launch.run, "it could not be started a moment ago".into());
                } else if self.may_start(&launch.run) {
                    self.start(launch, false);
                }
            }
            ToExecutor::Prefetch(launch) if self.may_start(&launch.run) => self.prefetched.push_back((launch, now)),
            ToExecutor::Revoke(epoch) => {
                self.prefetched.clear();
                self.report();
                self.send(FromExecutor::Revoked(epoch));
            }
            ToExecutor::Stop(task) if self.running.contains_key(&task) => self.outputs.push(Output::Stop(task)),
            ToExecutor::Stored(count) => self.stored(count, now),
            // The driver tells the supervisors of the running tasks.
            ToExecutor::TimeLimit(job, limit) => {
                for (launch, _) in self.prefetched.iter_mut().filter(|(launch, _)| launch.run.task.job == job) {
                    launch.time_limit = Some(limit);
                }
            }
            // Relayed input and log shipping are the driver's.
            ToExecutor::Relay(..) | ToExecutor::Flushed => {}
            ToExecutor::Beat | ToExecutor::Exit | ToExecutor::Prefetch(_) | ToExecutor::Stop(_) => {}
        }
    }

    /// A `Start` or a `Prefetch` may cross with the report that the same run has started from the prefetched ones.
    fn may_start(&self, run: &Run) -> bool {
        let is_known = self.running.contains_key(&run.task) || self.results().rev().any(|end| end.run.is(run));
        matches!(self.phase, Phase::Working) && !is_known
    }

    fn start(&mut self, launch: Launch, was_prefetched: bool) {
        let running = Running { run: launch.run.clone(), needs: launch.needs.clone(), was_prefetched };
        self.running.insert(launch.run.task, running);
        self.outputs.push(Output::Start(launch));
    }

    fn decline(&mut self, run: Run, why: String) {
        self.unreported.push(Step::Declined(run, why));
        self.report();
    }

    fn ended(&mut self, mut end: End, now: Time) {
        let Some(finished) = self.running.remove(&end.run.task) else { return };
        if let (Phase::Terminating(why) | Phase::Refused(why), Cause::Stopped) = (&self.phase, &end.cause) {
            end.cause = Cause::Abandoned(why.clone());
        }
        let succeeded = end.cause == Cause::Exit && end.code == 0;
        if self.location == Location::Remote {
            return self.unshipped.push(end);
        }
        self.keep(end, now);
        // After any other end the addresses may be at fault, so the core decides what runs on them.
        let next = self.prefetched.pop_front_if(|(launch, _)| succeeded && launch.needs == finished.needs);
        let Some((mut launch, arrived)) = next else { return self.report() };
        launch.run.addresses = finished.run.addresses;
        launch.run.started = launch.run.started + now.since(arrived);
        self.unreported.push(Step::Started(launch.run.clone()));
        self.start(launch, true);
        if self.unreported.len() < self.prefetched.len() * 2 {
            self.report_at.get_or_insert(now + REPORT_DELAY);
        } else {
            self.report();
        }
    }

    fn shipped(&mut self, run: &Run, log_error: Option<String>, now: Time) {
        if let Some(place) = self.unshipped.iter().position(|end| end.run.is(run)) {
            let end = self.unshipped.remove(place);
            self.keep(End { log_error: end.log_error.or(log_error), ..end }, now);
            self.report();
        }
    }

    fn keep(&mut self, end: End, now: Time) {
        self.unreported.push(Step::Ended(end.clone()));
        self.results.push_back(end);
        let expects_stored = self.is_registered() && matches!(self.phase, Phase::Working);
        self.spool_by(if expects_stored { now + SPOOL_DELAY } else { now });
    }

    fn report(&mut self) {
        self.report_at = None;
        if self.is_registered() && !self.unreported.is_empty() {
            let steps = std::mem::take(&mut self.unreported);
            self.send(FromExecutor::Steps(steps));
        }
    }

    fn stored(&mut self, count: usize, now: Time) {
        for end in self.results.drain(..count.min(self.results.len())) {
            self.outputs.push(Output::Stored(end.run));
        }
        if self.results.is_empty() && self.newest_spooled.take().is_some() {
            self.outputs.push(Output::Spool(Vec::new()));
        }
        self.spool_at = None;
        self.spool_by(now + SPOOL_DELAY);
    }

    fn spool_by(&mut self, time: Time) {
        if self.location == Location::Local && !self.are_results_safe() {
            self.spool_at = Some(self.spool_at.map_or(time, |planned| planned.min(time)));
        }
    }

    /// Whether no result would be lost if the executor exited now.
    fn are_results_safe(&self) -> bool {
        self.results().next_back().is_none_or(|newest| Some(newest) == self.newest_spooled.as_ref())
    }

    fn leave(&mut self, phase: Phase) {
        if matches!(self.phase, Phase::Working) {
            self.prefetched.clear();
            self.report();
            self.send(FromExecutor::Leaving);
            self.outputs.extend(self.running.keys().copied().map(Output::Stop));
        }
        self.phase = phase;
    }

    fn run_timers(&mut self, now: Time) {
        let is_due = |time: Option<Time>| time.is_some_and(|time| time <= now);
        if is_due(self.hang_up_at()) {
            self.outputs.push(Output::Disconnect);
            self.disconnected(now);
        }
        if is_due(self.report_at) {
            self.report();
        }
        if is_due(self.spool_at) {
            self.spool_at = Some(now + SPOOL_DELAY);
            self.outputs.push(Output::Spool(self.results.iter().cloned().collect()));
        }
        match (self.link, self.registration) {
            (Link::Down { connect_at }, _) if connect_at <= now => {
                self.link = Link::Connecting;
                self.outputs.push(Output::Connect);
            }
            (Link::Registered { beat_at }, Some(registration)) if beat_at <= now => {
                self.link = Link::Registered { beat_at: now + beat_interval(registration.heartbeat_timeout) };
                self.send(FromExecutor::Beat);
            }
            _ => {}
        }
    }

    fn exit_if_done(&mut self, now: Time) {
        if !self.running.is_empty() {
            return;
        }
        let is_connected = matches!(self.link, Link::Greeted { .. } | Link::Registered { .. });
        let patience = self.registration.map_or(FIRST_CONTACT, |registration| registration.orphan_timeout);
        // A core that finds a remote executor gone concludes by itself that the executor's tasks were abandoned.
        let only_abandoned =
            self.location == Location::Remote && self.results().all(|end| matches!(end.cause, Cause::Abandoned(_)));
        match &self.phase {
            Phase::Refused(why) => self.exit(Err(Error::refused(format!("the core refused this executor: {why}")))),
            Phase::Dismissed | Phase::Terminating(_) => {
                let needs_no_core = self.are_results_safe() || only_abandoned;
                if self.results().next().is_none() || (!is_connected && needs_no_core) {
                    self.exit(Ok(()));
                }
            }
            Phase::Working if !is_connected && now.since(self.heard) >= patience && self.are_results_safe() => {
                self.exit(Err(Error::unreachable("the core stayed away, so this executor exits")));
            }
            Phase::Working | Phase::Exited => {}
        }
    }

    fn exit(&mut self, outcome: Result<(), Error>) {
        self.send(FromExecutor::Goodbye);
        self.phase = Phase::Exited;
        self.outputs.push(Output::Exit(outcome));
    }
}

fn beat_interval(heartbeat_timeout: Duration) -> Duration {
    (heartbeat_timeout / 4).max(Duration::from_millis(1))
}

#[cfg(test)]
mod tests;
