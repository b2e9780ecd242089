//! The scheduler, as a pure state machine. It reads no clock and does no I/O.
//!
//! The caller feeds it commands and events, calls `settle`, carries out `take_effects`, and writes
//! `changes` to the store.

mod admit;
mod control;
mod devices;
mod dynamic;
mod executor;
mod job;
mod ledger;
mod offer;
mod operate;
mod persist;
mod place;
mod queue;
mod reason;
mod register;
mod roster;
mod runs;
mod sighting;
#[cfg(test)]
mod tests;
mod view;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

pub use job::Job;
use roster::Group;
pub use view::{Backlog, LiveView};

use crate::link::{End, Step};
use crate::model::{
    Address, AllocationReport, AskError, Cores, Dynamic, EventView, ExecutorId, JobId, Needs, Promise, Reading,
    Resources, Run, Severity, Shape, TaskId, Time,
};
use crate::record::{Assignment, ExecutorOrigin, ExecutorRecord, Leaving, Meta};

/// What is fixed when the core starts.
#[derive(Clone, Debug)]
pub struct Rules {
    pub host: String,
    pub manager: String,
    /// `Local` or `Cluster`: the kind of executor that the manager starts.
    pub launched_by: ExecutorOrigin,
    pub worker: Resources,
    pub worker_cores: Cores,
    /// Whether cores hold back a GPU task that names none.
    pub cores_counted: bool,
    pub driver: Resources,
    pub executor: Shape,
    pub task: Needs,
    pub instances: Option<u32>,
    pub caps: BTreeMap<String, u32>,
    pub dynamic: Option<Dynamic>,
    /// How long the manager lets an executor live.
    pub lifetime: Option<Duration>,
    pub max_losses: u32,
    pub kill_grace: Duration,
    pub heartbeat_timeout: Duration,
    pub orphan_timeout: Duration,
    pub request_timeout: Duration,
    pub request_backoff: Duration,
    pub avoid_outside: bool,
    /// What was looked for, if no GPU was found.
    pub no_gpus: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Event {
    Steps(ExecutorId, Vec<Step>),
    Revoked(ExecutorId, u64),
    /// The executor is shutting down of its own accord.
    Leaving(ExecutorId),
    Goodbye(ExecutorId),
    /// Its link closed, or has been silent since this time.
    Disconnected(ExecutorId, Time),
    /// Telemetry from an executor's host, or from the core's own.
    Readings(Option<ExecutorId>, BTreeMap<Address, Reading>),
    Answered(ExecutorId, Result<(), AskError>),
    Polled(Promise, Result<Vec<AllocationReport>, String>),
    /// The caller of a `run` is in contact, or no longer.
    Caller(JobId, bool),
    CallerEnded(End),
    /// The caller is dead, and so is every process that it started.
    CallerGone(JobId),
    /// How long executors live. A manager may learn that only from its first grant.
    Lifetime(Option<Duration>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// For an executor that is not local, the start must be in the store first.
    Start(ExecutorId, Run),
    Prefetch(ExecutorId, Run),
    Revoke(ExecutorId, u64),
    Stop(ExecutorId, TaskId),
    Exit(ExecutorId),
    /// The caller of a `run` may start its command. Must be in the store first.
    Grant(ExecutorId, Run),
    StopCaller(JobId),
    /// Must be synced first.
    Ask(ExecutorId, Shape),
    Release(ExecutorId),
}

pub struct Sched {
    rules: Rules,
    /// The size of an executor, unless the operator asks for another.
    usual: Shape,
    meta: Meta,
    now: Time,
    queue: queue::Queue,
    running: BTreeMap<TaskId, Assignment>,
    executors: roster::Roster,
    /// The latest that placement had to make.
    claims: Vec<place::Claim>,
    /// Those that may have started tasks that the scheduler doesn't know of.
    unsure: BTreeSet<ExecutorId>,
    departed: VecDeque<ExecutorRecord>,
    hosts: register::Hosts,
    /// The telemetry of the core's own host. `None` until the first report.
    devices: Option<devices::Devices>,
    ledger: ledger::Ledger,
    ramp: dynamic::Ramp,
    offers: offer::Offers,
    stopping: bool,
    events: VecDeque<EventView>,
    dirty: persist::Dirty,
    effects: Vec<Effect>,
    /// The earliest moment at which something is due.
    alarm: Option<Time>,
}

const EVENTS_KEPT: usize = 200;

impl Sched {
    /// Call before anything that happens at `now`.
    pub fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Steps(id, steps) => steps.into_iter().for_each(|step| self.step(id, step)),
            Event::Revoked(id, epoch) => self.revoked(id, epoch),
            Event::Leaving(id) => self.leaving(id),
            Event::Goodbye(id) => self.goodbye(id),
            Event::Disconnected(id, heard) => self.disconnected(id, heard),
            Event::Readings(id, readings) => self.read(id, readings),
            Event::Answered(id, answer) => self.answered(id, answer),
            Event::Polled(promise, reports) => self.polled(promise, reports),
            Event::Caller(job, present) => drop(self.queue.edit(job, |job| job.caller_present = present)),
            Event::CallerEnded(end) => self.caller_ended(end),
            Event::CallerGone(job) => self.caller_gone(job),
            Event::Lifetime(lifetime) => self.rules.lifetime = lifetime,
        }
    }

    /// Decides everything that follows from what has happened. Returns when it must be called
    /// again if nothing else happens.
    pub fn settle(&mut self) -> Option<Time> {
        self.alarm = None;
        self.rebook();
        self.trim();
        self.place();
        self.allocate();
        self.trim();
        self.grow();
        self.offer();
        self.alarm
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// A job that is unfinished, or whose end is not stored yet, or that was recalled.
    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.queue.jobs.get(&id)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.queue.jobs.values()
    }

    pub fn holding(&self, task: TaskId) -> Option<&Assignment> {
        self.running.get(&task)
    }

    pub fn executor(&self, id: ExecutorId) -> Option<&ExecutorRecord> {
        self.executors.get(&id).map(|executor| &executor.record)
    }

    /// Whether the manager has, or is about to have, anything of this core's.
    pub fn needs_polls(&self) -> bool {
        self.ledger.strangers || self.executors.count(Group::Polled) > 0
    }

    /// Every local executor that can be had has registered.
    pub fn is_ready(&self) -> bool {
        // One that is making way for another goes in a moment.
        let is_going = |one: &executor::Executor| {
            one.record.launched_by == ExecutorOrigin::Local && one.record.leaving == Some(Leaving::Dismissed)
        };
        self.devices.is_some() && self.executors.count(Group::Awaited) == 0 && !self.executors.values().any(is_going)
    }

    /// The local executors that have been started and are not in contact.
    pub fn awaited(&self) -> Vec<ExecutorId> {
        self.executors.ids(Group::Awaited)
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping
    }

    /// A stop was asked for, and every executor is gone.
    pub fn has_stopped(&self) -> bool {
        self.stopping && self.executors.is_empty()
    }

    pub fn note(&mut self, severity: Severity, text: String) {
        let number = self.events.back().map_or(1, |last| last.number + 1);
        if self.events.len() >= EVENTS_KEPT {
            self.events.pop_front();
        }
        self.events.push_back(EventView { number, at: self.now, severity, text });
        self.dirty.events += 1;
    }

    /// Whether `moment` has come. If not, `settle` is asked for then.
    fn due(&mut self, moment: Time) -> bool {
        if moment > self.now {
            self.alarm = Some(self.alarm.map_or(moment, |alarm| alarm.min(moment)));
        }
        moment <= self.now
    }
}
