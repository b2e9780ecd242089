//! The index of what waits, by class, so that placing one task never scans the queue.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use super::job::Job;
use crate::model::{Amount, JobId, User};
use crate::record::JobRecord;
use crate::sched::class::SchedulingClass;

/// An ordering policy's figure for a job. Among jobs of one priority, the lowest goes first.
pub type Rank = fn(&JobRecord) -> i64;

/// A job's place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey {
    priority: Reverse<i32>,
    rank: i64,
    pub job: JobId,
}

/// What the index holds of a job.
#[derive(Clone, PartialEq)]
pub struct Entry {
    key: QueueKey,
    class: Arc<SchedulingClass>,
    pending: u64,
    ready: u64,
    running: u64,
}

impl Entry {
    pub fn of(job: &Job, rank: Rank) -> Self {
        let record = job.record();
        Self {
            key: QueueKey { priority: Reverse(record.priority), rank: rank(record), job: record.id },
            class: job.class().clone(),
            pending: record.counts.pending,
            ready: job.ready_tasks(),
            running: record.counts.running,
        }
    }

    /// Whether the job is in the same places in the index, whatever its counts.
    fn is_filed_like(&self, other: &Self) -> bool {
        let places = |entry: &Self| (entry.key, entry.pending > 0, entry.ready > 0);
        places(self) == places(other) && self.class == other.class
    }
}

/// The work of one class.
#[derive(Debug, Default, PartialEq)]
pub struct Demand {
    /// The jobs with a task that could start now.
    jobs: BTreeSet<QueueKey>,
    pub ready: u64,
    pub running: u64,
}

#[derive(Debug, Default, PartialEq)]
pub struct Queue {
    classes: BTreeMap<Arc<SchedulingClass>, Demand>,
    /// The first ready job of each class.
    heads: BTreeSet<QueueKey>,
    /// How many ready jobs need each amount of GPUs.
    amounts: BTreeMap<Amount, usize>,
    /// Every job with a pending task, ready or not.
    waiting: BTreeSet<QueueKey>,
}

impl Queue {
    fn update(&mut self, before: &Entry, after: &Entry) {
        match self.classes.get_mut(&after.class).filter(|_| after.ready > 0 && before.is_filed_like(after)) {
            Some(demand) => {
                demand.ready = demand.ready + after.ready - before.ready;
                demand.running = demand.running + after.running - before.running;
            }
            None => {
                self.remove(before);
                self.insert(after);
            }
        }
    }

    fn insert(&mut self, entry: &Entry) {
        self.waiting.extend((entry.pending > 0).then_some(entry.key));
        if entry.ready > 0 {
            *self.amounts.entry(entry.class.needs.gpus()).or_default() += 1;
        }
        self.edit_class(entry, |demand| {
            demand.jobs.extend((entry.ready > 0).then_some(entry.key));
            demand.ready += entry.ready;
            demand.running += entry.running;
        });
    }

    fn remove(&mut self, entry: &Entry) {
        self.waiting.remove(&entry.key);
        let gpus = entry.class.needs.gpus();
        if let Some(count) = self.amounts.get_mut(&gpus).filter(|_| entry.ready > 0) {
            *count -= 1;
            if *count == 0 {
                self.amounts.remove(&gpus);
            }
        }
        self.edit_class(entry, |demand| {
            demand.jobs.remove(&entry.key);
            demand.ready -= entry.ready;
            demand.running -= entry.running;
        });
    }

    fn edit_class(&mut self, entry: &Entry, change: impl FnOnce(&mut Demand)) {
        let demand = self.classes.entry(entry.class.clone()).or_default();
        if let Some(head) = demand.jobs.first() {
            self.heads.remove(head);
        }
        change(demand);
        self.heads.extend(demand.jobs.first());
        if demand.ready + demand.running == 0 {
            self.classes.remove(&entry.class);
        }
    }

    /// The first job after `passed` that is the first ready one of its class.
    pub fn next_head(&self, passed: Option<QueueKey>) -> Option<QueueKey> {
        self.heads.range((passed.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).next().copied()
    }

    pub fn waiting(&self) -> impl Iterator<Item = JobId> {
        self.waiting.iter().map(|key| key.job)
    }
}

/// A queue for each user who has unfinished work. The owner of a private core is `None`.
#[derive(Debug, Default, PartialEq)]
pub struct Queues(BTreeMap<Option<User>, Queue>);

impl Queues {
    pub fn insert(&mut self, entry: &Entry) {
        self.edit(entry, |queue| queue.insert(entry));
    }

    pub fn update(&mut self, before: &Entry, after: &Entry) {
        self.edit(after, |queue| queue.update(before, after));
    }

    fn edit(&mut self, entry: &Entry, change: impl FnOnce(&mut Queue)) {
        let queue = self.0.entry(entry.class.user.clone()).or_default();
        change(queue);
        if queue.classes.is_empty() && queue.waiting.is_empty() {
            self.0.remove(&entry.class.user);
        }
    }

    pub fn get(&self, user: &Option<User>) -> Option<&Queue> {
        self.0.get(user)
    }

    /// The users who have a pending task.
    pub fn waiting_users(&self) -> impl Iterator<Item = &Option<User>> {
        self.0.iter().filter(|(_, queue)| !queue.waiting.is_empty()).map(|(user, _)| user)
    }

    /// The fewest GPUs that any ready task needs.
    pub fn least_gpus(&self) -> Option<Amount> {
        self.0.values().filter_map(|queue| queue.amounts.keys().next().copied()).min()
    }

    pub fn demand(&self) -> impl Iterator<Item = (&SchedulingClass, &Demand)> {
        self.0.values().flat_map(|queue| &queue.classes).map(|(class, demand)| (&**class, demand))
    }
}
