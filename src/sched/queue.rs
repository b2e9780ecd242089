//! The jobs in memory, indexed by kind so that placing one task never scans the queue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::job::{Job, Kind, Turn};
use crate::model::{Counts, JobId, TaskSelector, TaskState};
use crate::record::Outcome;

/// The work of one kind.
#[derive(Debug, Default)]
pub struct Lane {
    /// The jobs with a task that could start now.
    pub turns: BTreeSet<Turn>,
    /// How many tasks those have waiting.
    pub ready: u64,
    pub running: u64,
}

#[derive(Debug, Default)]
pub struct Queue {
    pub jobs: BTreeMap<JobId, Job>,
    pub lanes: BTreeMap<Arc<Kind>, Lane>,
    /// Every job with a pending task, ready or not.
    pub waiting: BTreeSet<Turn>,
    dependants: BTreeMap<TaskSelector, Vec<JobId>>,
    /// Of all stored tasks, those of jobs no longer in memory included.
    pub counts: Counts,
    /// Jobs whose record differs from the stored one.
    pub changed: BTreeSet<JobId>,
}

/// What the indexes hold of a job.
#[derive(Clone, Copy, PartialEq)]
struct Mark {
    turn: Turn,
    ready: u64,
    counts: Counts,
}

impl Mark {
    fn of(job: &Job) -> Self {
        let counts = job.record.counts;
        Self { turn: job.turn(), ready: if job.is_ready() { counts.pending } else { 0 }, counts }
    }
}

impl Queue {
    /// `counted` is what `counts` already includes of it.
    pub fn insert(&mut self, job: Job, counted: Counts) {
        let (id, kind, mark) = (job.record.id, job.kind.clone(), Mark::of(&job));
        self.jobs.insert(id, job);
        self.recount(counted, mark.counts);
        self.index(kind, Mark { ready: 0, counts: Counts::default(), ..mark }, mark);
        self.changed.insert(id);
    }

    /// The only way to change a job, so that the indexes stay true.
    pub fn edit<T>(&mut self, id: JobId, change: impl FnOnce(&mut Job) -> T) -> Option<T> {
        let job = self.jobs.get_mut(&id)?;
        let before = Mark::of(job);
        let result = change(job);
        let (kind, after) = (job.kind.clone(), Mark::of(job));
        if before != after {
            self.recount(before.counts, after.counts);
            self.index(kind, before, after);
        }
        self.changed.insert(id);
        Some(result)
    }

    pub fn recount(&mut self, before: Counts, after: Counts) {
        for &state in TaskState::ALL {
            let count = self.counts.of(state);
            *count = (*count + after.get(state)).saturating_sub(before.get(state));
        }
    }

    fn index(&mut self, kind: Arc<Kind>, before: Mark, after: Mark) {
        let moved = |set: &mut BTreeSet<Turn>, was: bool, is: bool| {
            if (before.turn, was) != (after.turn, is) {
                set.remove(&before.turn);
                set.extend(is.then_some(after.turn));
            }
        };
        moved(&mut self.waiting, before.counts.pending > 0, after.counts.pending > 0);
        let lane = self.lanes.entry(kind.clone()).or_default();
        moved(&mut lane.turns, before.ready > 0, after.ready > 0);
        lane.ready = lane.ready + after.ready - before.ready;
        lane.running = lane.running + after.counts.running - before.counts.running;
        if lane.ready + lane.running == 0 {
            self.lanes.remove(&kind);
        }
    }

    /// The first job of each lane, in queue order.
    pub fn heads(&self) -> BTreeSet<Turn> {
        self.lanes.values().filter_map(|lane| lane.turns.first().copied()).collect()
    }

    /// Whether it succeeded, or `None` while that is open. A job that is not in memory has ended,
    /// and had it failed, its dependants would have ended with it.
    pub fn verdict(&self, selector: TaskSelector) -> Option<bool> {
        let counts = self.jobs.get(&selector.job).map_or_else(Counts::default, |job| job.counts(selector.index));
        (counts.unsuccessful() > 0 || counts.unfinished() == 0).then_some(counts.unsuccessful() == 0)
    }

    /// Holds a job back until its open dependencies are decided. Returns one that has failed.
    pub fn link(&mut self, id: JobId) -> Option<TaskSelector> {
        let job = self.jobs.get(&id)?;
        let verdicts: Vec<(TaskSelector, Option<bool>)> =
            job.record.after.iter().map(|&on| (on, self.verdict(on))).collect();
        for &(on, _) in verdicts.iter().filter(|(_, verdict)| verdict.is_none()) {
            if self.edit(id, |job| job.unmet.insert(on)) == Some(true) {
                self.dependants.entry(on).or_default().push(id);
            }
        }
        verdicts.into_iter().find_map(|(on, verdict)| (verdict == Some(false)).then_some(on))
    }

    /// Lifts the dependencies that `outcome` decided. Returns the jobs that can now never run.
    pub fn unlink(&mut self, outcome: &Outcome) -> Vec<(JobId, TaskSelector)> {
        let task = |index: u32| TaskSelector::from(outcome.job.task(index));
        let tasks =
            outcome.indices.ranges().flat_map(|range| self.dependants.range(task(range.start)..task(range.end)));
        let touched: Vec<TaskSelector> =
            tasks.chain(self.dependants.get_key_value(&outcome.job.into())).map(|(&on, _)| on).collect();
        let mut doomed = Vec::new();
        for on in touched {
            let Some(succeeded) = self.verdict(on) else { continue };
            for id in self.dependants.remove(&on).unwrap_or_default() {
                if self.edit(id, |job| job.unmet.remove(&on)) == Some(true) && !succeeded {
                    doomed.push((id, on));
                }
            }
        }
        doomed
    }
}
