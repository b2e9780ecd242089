//! One job, with its tasks kept as ranges of indices by state.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Counts, Indices, JobId, Needs, TaskSelector, TaskState, Time};
use crate::record::{JobHistory, JobRecord, Outcome};

/// All that placement needs to know of a task.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub needs: Needs,
    pub time_limit: Option<Duration>,
}

/// A job's place in the queue: by priority, then by age.
pub type Turn = (Reverse<i32>, JobId);

/// The past of a task that has been started and has not succeeded.
#[derive(Clone, Debug, Default)]
pub struct Tries {
    pub attempts: u32,
    pub failures: u32,
    pub losses: u32,
    /// Why it is queued again.
    pub note: Option<String>,
}

#[derive(Debug)]
pub struct Job {
    pub record: JobRecord,
    /// For a `run`, how it ended.
    pub last: Option<Box<Outcome>>,
    pub(super) kind: Arc<Kind>,
    states: [Indices; TaskState::ALL.len()],
    pub(super) tries: BTreeMap<u32, Tries>,
    /// Dependencies that have not succeeded yet.
    pub(super) unmet: BTreeSet<TaskSelector>,
    pub(super) caller_present: bool,
    /// When its next task began to wait.
    pub(super) waiting_since: Time,
}

impl Job {
    pub(super) fn new(history: JobHistory) -> Self {
        let JobHistory { record, indices, outcomes } = history;
        let mut job = Self {
            kind: Arc::new(Kind { needs: record.needs.clone(), time_limit: record.time_limit }),
            states: Default::default(),
            last: None,
            tries: BTreeMap::new(),
            unmet: BTreeSet::new(),
            caller_present: false,
            waiting_since: record.submitted_at,
            record,
        };
        job.set(&indices, TaskState::Pending);
        outcomes.iter().for_each(|outcome| job.apply(outcome));
        job
    }

    pub fn tasks(&self, state: TaskState) -> &Indices {
        &self.states[state as usize]
    }

    pub fn state(&self, index: u32) -> Option<TaskState> {
        TaskState::ALL.iter().copied().find(|&state| self.tasks(state).contains(index))
    }

    /// The counts of the whole job, or of one task.
    pub fn counts(&self, index: Option<u32>) -> Counts {
        let Some(index) = index else { return self.record.counts };
        let mut counts = Counts::default();
        self.state(index).into_iter().for_each(|state| *counts.of(state) = 1);
        counts
    }

    /// Those of the whole job, or of one task, that are in `state`.
    pub(super) fn select(&self, index: Option<u32>, state: TaskState) -> Indices {
        match index {
            None => self.tasks(state).clone(),
            Some(index) if self.tasks(state).contains(index) => (index..index + 1).into(),
            Some(_) => Indices::default(),
        }
    }

    /// How many times a task that has not succeeded has run to an end.
    pub fn attempts(&self, index: u32) -> u32 {
        self.tries.get(&index).map_or(0, |tries| tries.attempts)
    }

    pub(super) fn turn(&self) -> Turn {
        (Reverse(self.record.priority), self.record.id)
    }

    /// Nothing but room keeps its pending tasks from starting.
    pub(super) fn is_ready(&self) -> bool {
        self.unmet.is_empty() && (self.record.caller.is_none() || self.caller_present)
    }

    pub(super) fn set(&mut self, indices: &Indices, to: TaskState) {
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
    pub(super) fn apply(&mut self, outcome: &Outcome) {
        self.set(&outcome.indices, outcome.leaves());
        self.record.ended_at = (self.record.counts.unfinished() == 0).then_some(outcome.at);
        self.last = self.record.caller.is_some().then(|| outcome.clone().into());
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
