//! What the scheduler gives the store, and how it comes back from it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::executor::Executor;
use super::job::Job;
use super::roster::Group;
use super::{Rules, Sched};
use crate::model::{Counts, ExecutorId, JobId, TaskId, Time};
use crate::record::{Changes, ExecutorOrigin, ExecutorRecord, Leaving, Meta, Outcome, Phase, Saved};

#[derive(Debug, Default)]
pub struct Dirty {
    pub meta: bool,
    pub outcomes: Vec<Outcome>,
    pub holdings: BTreeSet<TaskId>,
    pub executors: BTreeSet<ExecutorId>,
    pub buried: Vec<ExecutorRecord>,
    /// How many of the latest events are not stored.
    pub events: usize,
}

impl Sched {
    /// `resettled` says that the settings differ from those of the core that saved this.
    pub fn restore(rules: Rules, saved: Saved, resettled: bool, now: Time) -> Self {
        let mut sched = Self {
            rules,
            usual: Default::default(),
            now,
            queue: Default::default(),
            running: BTreeMap::new(),
            executors: Default::default(),
            claims: Vec::new(),
            unsure: BTreeSet::new(),
            departed: VecDeque::new(),
            hosts: Default::default(),
            devices: None,
            ledger: Default::default(),
            ramp: Default::default(),
            offers: Default::default(),
            stopping: false,
            events: saved.events.into(),
            dirty: Dirty::default(),
            effects: Vec::new(),
            alarm: None,
            meta: saved.meta,
        };
        sched.usual = sched.with_cores(sched.rules.executor.clone());
        sched.queue.counts = sched.meta.counts;
        sched.ledger.strangers = true;
        saved.executors.into_iter().for_each(|record| sched.readmit(record));
        let ids: Vec<JobId> = saved.jobs.iter().map(|job| job.record.id).collect();
        for history in saved.jobs {
            let (id, counted) = (history.record.id, history.record.counts);
            sched.meta.last_job = sched.meta.last_job.max(id.0);
            sched.queue.insert(Job::new(history), counted);
        }
        for holding in saved.holdings {
            let task = holding.run.task;
            if sched.hold(holding.clone()) && holding.stopping.is_some() && sched.is_with_caller(task, holding.executor)
            {
                sched.effects.push(super::Effect::StopCaller(task.job));
            }
        }
        ids.into_iter().for_each(|id| sched.link(id));
        if resettled || sched.meta.target.is_none() {
            let by_hand = sched.executors.count(Group::Manual);
            sched.meta.floor = 0;
            sched.set_target(sched.first_target() + by_hand);
        }
        for id in sched.ids(|executor| resettled && executor.record.launched_by != ExecutorOrigin::Manual) {
            let may_be_busy = sched.executors[&id].is_live() || sched.unsure.contains(&id);
            let leaving = if may_be_busy { Leaving::Outdated } else { Leaving::Dismissed };
            sched.send_off(id, leaving, "the settings have changed");
        }
        sched
    }

    fn readmit(&mut self, mut record: ExecutorRecord) {
        self.meta.last_executor = self.meta.last_executor.max(record.id.0);
        if record.phase == Phase::Gone {
            return self.departed.push_back(record);
        }
        // The machine may have been renamed, and its GPUs are still the same ones.
        if record.launched_by == ExecutorOrigin::Local {
            record.host = self.rules.host.clone();
        }
        self.hosts.acquire(&record);
        let mut executor = Executor::new(record, self.now);
        match executor.record.phase {
            Phase::Asking | Phase::Asked => {
                (executor.record.phase, executor.doubtful) = (Phase::Asked, executor.record.origin.is_none());
            }
            Phase::Live => executor.heard = self.meta.saved_at,
            _ => {}
        }
        // A local executor is given tasks before that is stored, so only it knows what it has.
        if executor.record.launched_by == ExecutorOrigin::Local && executor.record.phase != Phase::Wanted {
            self.unsure.insert(executor.record.id);
        }
        self.executors.insert(executor);
    }

    pub fn is_dirty(&self) -> bool {
        let dirty = &self.dirty;
        dirty.meta
            || dirty.events > 0
            || !(self.queue.changed.is_empty()
                && dirty.executors.is_empty()
                && dirty.buried.is_empty()
                && dirty.holdings.is_empty())
    }

    /// Has `write` store all that changed, in one transaction. If it fails, the same is offered again
    /// next time. Jobs whose end is stored leave memory, and their ids are returned.
    pub fn store<E>(&mut self, write: impl FnOnce(&Changes) -> Result<(), E>) -> Result<Vec<JobId>, E> {
        let records = self.dirty.executors.iter().filter_map(|id| self.executor(*id));
        let changes = Changes {
            meta: Meta {
                counts: self.queue.counts,
                saved_at: self.in_contact_until(),
                target: self.meta.target.filter(|_| !self.stopping),
                ..self.meta.clone()
            },
            jobs: self.queue.changed.iter().filter_map(|id| Some(self.job(*id)?.record.clone())).collect(),
            holdings: self.dirty.holdings.iter().map(|task| (*task, self.running.get(task).cloned())).collect(),
            executors: records.chain(&self.dirty.buried).cloned().collect(),
            events: self.events.iter().skip(self.events.len().saturating_sub(self.dirty.events)).cloned().collect(),
            outcomes: std::mem::take(&mut self.dirty.outcomes),
        };
        if let Err(error) = write(&changes) {
            self.dirty.outcomes = changes.outcomes;
            return Err(error);
        }
        self.dirty = Dirty::default();
        self.queue.changed.clear();
        let ended: Vec<JobId> =
            changes.jobs.iter().filter(|job| job.counts.unfinished() == 0).map(|job| job.id).collect();
        ended.iter().for_each(|id| drop(self.queue.jobs.remove(id)));
        Ok(ended)
    }

    /// Up to when every remote executor that has tasks is known to have been in contact.
    fn in_contact_until(&self) -> Time {
        self.executors.members(Group::Absent).map(|executor| executor.heard).fold(self.now, Time::min)
    }

    /// Retention has removed stored jobs with these counts.
    pub fn expire(&mut self, counts: Counts) {
        self.queue.recount(counts, Counts::default());
        self.dirty.meta = true;
    }

    /// Has the store record that remote executors were in contact until now.
    pub fn vouch(&mut self) {
        self.dirty.meta |= self
            .executors
            .values()
            .any(|executor| executor.record.launched_by != ExecutorOrigin::Local && executor.connected);
    }

    pub fn counts(&self) -> Counts {
        self.queue.counts
    }
}
