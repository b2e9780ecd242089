//! One job, with its tasks kept as ranges of indices by state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Counts, ExecutorId, Indices, JobId, ReasonCode, TaskId, TaskSelector, TaskState, Time};
use crate::record::{Assignment, GpuTime, JobHistory, JobRecord, Outcome};
use crate::sched::class::SchedulingClass;
use crate::sched::reason::Reason;

/// The past of a task that has been started and has not succeeded.
#[derive(Clone, Debug, Default)]
pub struct Tries {
    pub attempts: u32,
    pub failures: u32,
    pub losses: u32,
    /// Why the task is queued again.
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependency {
    Success(TaskSelector),
    End(TaskSelector),
}

impl Dependency {
    pub fn on(self) -> TaskSelector {
        let (Self::Success(on) | Self::End(on)) = self;
        on
    }
}

#[derive(Debug)]
pub struct Job {
    record: JobRecord,
    class: Arc<SchedulingClass>,
    states: [Indices; TaskState::ALL.len()],
    tries: BTreeMap<u32, Tries>,
    /// Dependencies that are not decided yet.
    unmet: BTreeSet<Dependency>,
    /// The tasks that are cancelled only because a dependency failed.
    stranded: Indices,
    /// A silent executor that may have started some of the pending tasks.
    awaited: Option<ExecutorId>,
    client_connected: bool,
    /// When the job's next task began to wait.
    waiting_since: Time,
    /// The time that its successful attempts took, in all.
    succeeded_in: Duration,
    /// For a `run`, how its task ended.
    last_outcome: Option<Box<Outcome>>,
}

impl Job {
    pub fn new(history: JobHistory) -> Self {
        let JobHistory { record, indices, outcomes } = history;
        let mut job = Self {
            class: SchedulingClass::of(&record).into(),
            states: Default::default(),
            tries: BTreeMap::new(),
            unmet: BTreeSet::new(),
            stranded: Indices::default(),
            awaited: None,
            client_connected: false,
            waiting_since: record.submitted_at,
            succeeded_in: Duration::ZERO,
            last_outcome: None,
            record,
        };
        job.set_state(&indices, TaskState::Pending);
        for outcome in &outcomes {
            job.apply(outcome);
        }
        job
    }

    pub fn id(&self) -> JobId {
        self.record.id
    }

    pub fn record(&self) -> &JobRecord {
        &self.record
    }

    pub fn class(&self) -> &Arc<SchedulingClass> {
        &self.class
    }

    /// The class of a running task, which keeps the needs that it started with.
    pub fn class_of(&self, assignment: &Assignment) -> Arc<SchedulingClass> {
        match assignment.needs.clone() {
            Some(needs) => SchedulingClass::of(&JobRecord { needs, ..self.record.clone() }).into(),
            None => self.class.clone(),
        }
    }

    pub fn dependencies(&self) -> Vec<Dependency> {
        let ends = self.record.controls.after_any.iter().copied().map(Dependency::End);
        self.record.after.iter().copied().map(Dependency::Success).chain(ends).collect()
    }

    pub fn unmet(&self) -> impl Iterator<Item = TaskSelector> {
        self.unmet.iter().map(|dependency| dependency.on())
    }

    pub fn stranded(&self) -> &Indices {
        &self.stranded
    }

    pub fn is_run(&self) -> bool {
        self.record.run_client.is_some()
    }

    pub fn waiting_since(&self) -> Time {
        self.waiting_since
    }

    /// The mean of its tasks that have succeeded, or else its time limit.
    pub fn expected_duration(&self) -> Option<Duration> {
        self.succeeded_in.checked_div(self.record.counts.succeeded as u32).or(self.record.time_limit)
    }

    pub fn last_outcome(&self) -> Option<&Outcome> {
        self.last_outcome.as_deref()
    }

    pub fn tasks(&self, state: TaskState) -> &Indices {
        &self.states[state as usize]
    }

    pub fn next_task(&self) -> Option<TaskId> {
        self.tasks(TaskState::Pending).first().map(|index| self.id().task(index))
    }

    pub fn state(&self, index: u32) -> Option<TaskState> {
        TaskState::ALL.iter().copied().find(|&state| self.tasks(state).contains(index))
    }

    /// The counts of the whole job, or of one task.
    pub fn counts(&self, index: Option<u32>) -> Counts {
        let Some(index) = index else { return self.record.counts };
        let mut counts = Counts::default();
        if let Some(state) = self.state(index) {
            *counts.of(state) = 1;
        }
        counts
    }

    /// The tasks of the whole job, or the one task, that are in `state`.
    pub fn select(&self, index: Option<u32>, state: TaskState) -> Indices {
        match index {
            None => self.tasks(state).clone(),
            Some(index) if self.tasks(state).contains(index) => (index..index + 1).into(),
            Some(_) => Indices::default(),
        }
    }

    pub fn tries(&self) -> &BTreeMap<u32, Tries> {
        &self.tries
    }

    /// How many times a task that has not succeeded has run to an end.
    pub fn attempts(&self, index: u32) -> u32 {
        self.tries.get(&index).map_or(0, |tries| tries.attempts)
    }

    /// What keeps the pending tasks from starting, whatever room there is.
    pub fn obstacle(&self) -> Option<Reason> {
        if self.ready_tasks() > 0 {
            return None;
        }
        let dependencies = || (!self.unmet.is_empty()).then(|| Reason::Dependencies(self.unmet().collect()));
        let client = (self.is_run() && !self.client_connected).then_some(Reason::ClientAway);
        let at_limit = self.record.controls.max_concurrent.map(Reason::MaxConcurrent);
        self.hold_reason().or_else(dependencies).or(client).or(self.awaited.map(Reason::Unreconciled)).or(at_limit)
    }

    /// Why the job waits for its owner, if it does.
    pub fn hold_reason(&self) -> Option<Reason> {
        let (controls, failed) = (&self.record.controls, self.record.counts.failed);
        if controls.is_held {
            return Some(Reason::Held(self.id()));
        }
        let is_over = controls.max_failures.is_some_and(|most| failed >= controls.failures_accepted + u64::from(most));
        is_over.then_some(Reason::TooManyFailures { job: self.id(), failed })
    }

    /// An executor starts prefetched tasks without counting the job's running or failed ones.
    pub fn may_be_prefetched(&self) -> bool {
        !self.is_run() && self.record.controls.max_concurrent.is_none() && self.record.controls.max_failures.is_none()
    }

    /// How many tasks could start now, given room.
    pub fn ready_tasks(&self) -> u64 {
        let is_ready = self.unmet.is_empty() && (self.client_connected || !self.is_run());
        if !is_ready || self.awaited.is_some() || self.hold_reason().is_some() {
            return 0;
        }
        let (counts, most) = (self.record.counts, self.record.controls.max_concurrent.map_or(u64::MAX, u64::from));
        counts.pending.min(most.saturating_sub(counts.running))
    }

    pub fn hold(&mut self) {
        self.record.controls.is_held = true;
    }

    pub fn release(&mut self) {
        self.record.controls.is_held = false;
        if self.hold_reason().is_some() {
            self.record.controls.failures_accepted = self.record.counts.failed;
        }
    }

    /// A task that is retried counts towards the limit on failures if it fails again.
    pub fn forget_retried_failures(&mut self) {
        self.record.controls.failures_accepted = self.record.controls.failures_accepted.min(self.record.counts.failed);
    }

    /// Takes on a changed copy of the job's record.
    pub fn amend(&mut self, record: JobRecord) {
        (self.class, self.record) = (SchedulingClass::of(&record).into(), record);
    }

    pub fn set_awaited(&mut self, executor: Option<ExecutorId>) {
        self.awaited = executor;
    }

    pub fn set_priority(&mut self, priority: i32) {
        self.record.priority = priority;
    }

    pub fn set_client_connected(&mut self, connected: bool) {
        self.client_connected = connected;
    }

    /// Says whether that changed anything.
    pub fn set_unmet(&mut self, dependency: Dependency, unmet: bool) -> bool {
        if unmet { self.unmet.insert(dependency) } else { self.unmet.remove(&dependency) }
    }

    pub fn add_gpu_time(&mut self, time: GpuTime) {
        self.record.gpu_time += time;
    }

    pub fn start(&mut self, index: u32, now: Time) {
        self.set_state(&(index..index + 1).into(), TaskState::Running);
        self.waiting_since = now;
    }

    pub fn set_state(&mut self, indices: &Indices, to: TaskState) {
        for &state in TaskState::ALL {
            let set = &mut self.states[state as usize];
            if state == to {
                indices.ranges().for_each(|range| set.add(range));
            } else if !set.is_empty() {
                indices.ranges().for_each(|range| set.subtract(range));
            }
            *self.record.counts.of(state) = set.len();
        }
    }

    /// The same for a live outcome as for one read back from the store.
    pub fn apply(&mut self, outcome: &Outcome) {
        self.set_state(&outcome.indices, outcome.leaves());
        self.record.ended_at = (self.record.counts.unfinished() == 0).then_some(outcome.at);
        if outcome.code == Some(ReasonCode::DependencyFailed) {
            outcome.indices.ranges().for_each(|range| self.stranded.add(range));
        } else if !self.stranded.is_empty() {
            outcome.indices.ranges().for_each(|range| self.stranded.subtract(range));
        }
        self.last_outcome = self.is_run().then(|| outcome.clone().into());
        match (&outcome.attempt, outcome.indices.first()) {
            (Some(attempt), Some(index)) if outcome.state == TaskState::Succeeded => {
                self.succeeded_in += outcome.at.since(attempt.started);
                self.tries.remove(&index);
            }
            (Some(attempt), Some(index)) => {
                let tries = self.tries.entry(index).or_default();
                tries.attempts = attempt.number;
                tries.failures += u32::from(outcome.state == TaskState::Failed);
                tries.losses += u32::from(outcome.state == TaskState::Lost);
                tries.note = outcome.reason.clone().filter(|_| outcome.again);
            }
            _ => {
                for range in outcome.indices.ranges() {
                    for (_, tries) in self.tries.range_mut(range) {
                        *tries = Tries { attempts: tries.attempts, ..Tries::default() };
                    }
                }
            }
        }
    }
}
