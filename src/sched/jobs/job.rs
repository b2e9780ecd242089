//! One job, with its tasks kept as ranges of indices by state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::{Counts, Indices, JobId, TaskId, TaskSelector, TaskState, Time};
use crate::record::{GpuTime, JobHistory, JobRecord, Outcome};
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

#[derive(Debug)]
pub struct Job {
    record: JobRecord,
    class: Arc<SchedulingClass>,
    states: [Indices; TaskState::ALL.len()],
    tries: BTreeMap<u32, Tries>,
    /// Dependencies that have not succeeded yet.
    unmet: BTreeSet<TaskSelector>,
    client_connected: bool,
    /// When the job's next task began to wait.
    waiting_since: Time,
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
            client_connected: false,
            waiting_since: record.submitted_at,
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

    pub fn is_run(&self) -> bool {
        self.record.run_client.is_some()
    }

    pub fn waiting_since(&self) -> Time {
        self.waiting_since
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
        if !self.unmet.is_empty() {
            return Some(Reason::Dependencies(self.unmet.iter().copied().collect()));
        }
        (self.is_run() && !self.client_connected).then_some(Reason::ClientAway)
    }

    /// How many tasks could start now, given room.
    pub fn ready_tasks(&self) -> u64 {
        let is_ready = self.unmet.is_empty() && (self.client_connected || !self.is_run());
        if is_ready { self.record.counts.pending } else { 0 }
    }

    pub fn set_priority(&mut self, priority: i32) {
        self.record.priority = priority;
    }

    pub fn set_client_connected(&mut self, connected: bool) {
        self.client_connected = connected;
    }

    /// Says whether that changed anything.
    pub fn set_unmet(&mut self, dependency: TaskSelector, unmet: bool) -> bool {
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
        self.last_outcome = self.is_run().then(|| outcome.clone().into());
        match (&outcome.attempt, outcome.indices.first()) {
            (Some(_), Some(index)) if outcome.state == TaskState::Succeeded => drop(self.tries.remove(&index)),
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
