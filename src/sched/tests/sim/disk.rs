//! The store: what a crash leaves.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{ExecutorId, JobId, TaskId};
use crate::record::{Assignment, Changes, ExecutorRecord, JobHistory, Meta, Saved};
use crate::sched::Sched;

#[derive(Default)]
pub struct Disk {
    pub meta: Meta,
    pub jobs: BTreeMap<JobId, JobHistory>,
    holdings: BTreeMap<TaskId, Assignment>,
    executors: BTreeMap<ExecutorId, ExecutorRecord>,
}

impl Disk {
    pub fn store(&mut self, sched: &mut Sched) {
        let written = sched.store(|changes| {
            self.write(changes);
            Ok::<(), ()>(())
        });
        written.unwrap();
    }

    fn write(&mut self, changes: &Changes) {
        self.meta = changes.meta.clone();
        for record in &changes.jobs {
            self.jobs.get_mut(&record.id).unwrap().record = record.clone();
        }
        for outcome in &changes.outcomes {
            self.jobs.get_mut(&outcome.job).unwrap().outcomes.push(outcome.clone());
        }
        for (task, holding) in &changes.holdings {
            self.holdings.remove(task);
            self.holdings.extend(holding.clone().map(|holding| (*task, holding)));
        }
        for record in &changes.executors {
            self.executors.insert(record.id, record.clone());
        }
        self.executors.retain(|_, record| record.ended_at.is_none() || record.started_at.is_some());
    }

    pub fn load(&self) -> Saved {
        let unfinished = self.jobs.values().filter(|job| job.record.ended_at.is_none());
        let needed = unfinished.flat_map(|job| job.record.after.iter().map(|on| on.job).chain([job.record.id]));
        Saved {
            meta: self.meta.clone(),
            jobs: BTreeSet::from_iter(needed).iter().map(|id| self.jobs[id].clone()).collect(),
            holdings: self.holdings.values().cloned().collect(),
            executors: self.executors.values().cloned().collect(),
            events: Vec::new(),
        }
    }
}
