//! Offers: the head of the queue waits at the executor, so a GPU changes hands with no trip to the core.
//!
//! An offered task is still pending. Offers are always the very next tasks in queue order, and are
//! made only while one local executor is the only place to run, so they never change the order.

use super::roster::Group;
use super::{Effect, Sched};
use crate::model::{ExecutorId, Resources, TaskId, TaskState};
use crate::record::ExecutorOrigin;

const MOST: u64 = 64;

#[derive(Debug, Default)]
pub struct Offers {
    to: Option<ExecutorId>,
    tasks: Vec<TaskId>,
    /// Rises with each offer and revocation, to tell whether an answer is to the last word.
    epoch: u64,
}

impl Offers {
    pub fn taken(&mut self, task: TaskId) {
        self.tasks.retain(|&offered| offered != task);
    }

    /// An executor forgets its offers when its link closes.
    pub fn forget(&mut self, id: ExecutorId) {
        if self.to.take_if(|to| *to == id).is_some() {
            self.tasks.clear();
        }
    }
}

impl Sched {
    pub(super) fn offer(&mut self) {
        let (taker, next) = self.offerable().map_or((None, Vec::new()), |(id, next)| (Some(id), next));
        if let Some(id) = self.offers.to.filter(|&id| taker != Some(id) || !next.starts_with(&self.offers.tasks)) {
            self.offers.forget(id);
            self.offers.epoch += 1;
            self.effects.push(Effect::Revoke(id, self.offers.epoch));
        }
        let Some(id) = taker else { return };
        for task in next.into_iter().skip(self.offers.tasks.len()) {
            let Some(job) = self.job(task.job) else { continue };
            self.effects.push(Effect::Prefetch(id, self.next_run(job, task.index, id, Resources::new())));
            self.offers.tasks.push(task);
            self.offers.to = Some(id);
            self.offers.epoch += 1;
            self.unsure.insert(id);
        }
    }

    /// The executor to offer to, and the next tasks for as long as they are all of one kind.
    fn offerable(&self) -> Option<(ExecutorId, Vec<TaskId>)> {
        let mut registered = self.executors.members(Group::Begun);
        let executor = registered.next().filter(|_| registered.next().is_none() && self.may_place())?;
        let mut heads = self.queue.heads();
        let kind = &self.job(heads.pop_first()?.1)?.kind;
        if executor.record.launched_by != ExecutorOrigin::Local
            || !self.is_candidate(executor, kind)
            || self.devices_of(executor).any_blocked()
        {
            return None;
        }
        let lane = self.queue.lanes.get(kind)?;
        let depth = (lane.running * 4).min(MOST).max(self.offers.tasks.len() as u64);
        let turns = lane.turns.iter().take_while(|turn| heads.first().is_none_or(|other| *turn < other));
        let jobs = turns.filter_map(|(_, id)| self.job(*id)).take_while(|job| job.record.caller.is_none());
        let tasks = jobs.flat_map(|job| job.tasks(TaskState::Pending).iter().map(|index| job.record.id.task(index)));
        Some((executor.record.id, tasks.take(depth as usize).collect()))
    }

    pub(super) fn revoked(&mut self, id: ExecutorId, epoch: u64) {
        if epoch == self.offers.epoch {
            self.unsure.remove(&id);
        }
    }
}
