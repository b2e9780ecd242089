//! The tasks that wait at an executor, so that a GPU changes hands with no trip to the core, and the executors that may
//! therefore have started tasks that the scheduler doesn't know of.

use std::collections::BTreeSet;

use crate::model::{ExecutorId, JobId, Run, TaskId};
use crate::sched::context::{Context, Effect};

#[derive(Debug, Default)]
pub struct Prefetch {
    executor: Option<ExecutorId>,
    /// Still pending, and the very next in the queue.
    tasks: Vec<TaskId>,
    /// Rises with each prefetch and revocation, to tell whether an answer is to the last word.
    epoch: u64,
    unreconciled: BTreeSet<ExecutorId>,
    /// Those that were unreconciled, and have been silent for too long for the whole queue to wait.
    overdue: BTreeSet<ExecutorId>,
    /// No later job has a task that one of those executors may have started.
    last_job: Option<JobId>,
    /// Nothing is prefetched, so that a command can know which tasks have started.
    is_suspended: bool,
}

impl Prefetch {
    pub fn count(&self) -> usize {
        self.tasks.len()
    }

    pub fn contains(&self, task: TaskId) -> bool {
        self.tasks.contains(&task)
    }

    pub fn unreconciled(&self) -> &BTreeSet<ExecutorId> {
        &self.unreconciled
    }

    /// The executors that may have started tasks that are pending here.
    pub fn in_doubt(&self) -> impl Iterator<Item = ExecutorId> {
        self.unreconciled.union(&self.overdue).copied()
    }

    pub fn set_overdue(&mut self, id: ExecutorId) {
        self.overdue.extend(self.unreconciled.take(&id));
    }

    /// An overdue executor, and the last job that must wait for it.
    pub fn awaited(&self) -> Option<(ExecutorId, JobId)> {
        self.overdue.first().copied().zip(self.last_job)
    }

    pub fn set_suspended(&mut self, is_suspended: bool) {
        self.is_suspended = is_suspended;
    }

    /// Makes `wanted` what waits at its executor. Any change but an addition takes the earlier tasks back.
    pub fn set(
        &mut self,
        wanted: Option<(ExecutorId, Vec<TaskId>)>,
        mut run: impl FnMut(TaskId) -> Run,
        context: &mut Context,
    ) {
        let wanted = wanted.filter(|_| !self.is_suspended);
        let extends = |id| wanted.as_ref().is_some_and(|(to, tasks)| *to == id && tasks.starts_with(&self.tasks));
        if let Some(id) = self.executor.filter(|&id| !extends(id)) {
            self.forget(id);
            self.epoch += 1;
            context.emit(Effect::Revoke(id, self.epoch));
        }
        let Some((id, tasks)) = wanted else { return };
        for task in tasks.into_iter().skip(self.tasks.len()) {
            context.emit(Effect::Prefetch(id, run(task)));
            self.tasks.push(task);
            self.last_job = self.last_job.max(Some(task.job));
            self.executor = Some(id);
            self.epoch += 1;
            self.unreconciled.insert(id);
        }
    }

    pub fn started(&mut self, task: TaskId) {
        self.tasks.retain(|&other| other != task);
    }

    pub fn revoked(&mut self, id: ExecutorId, epoch: u64) {
        if epoch == self.epoch {
            self.unreconciled.remove(&id);
        }
    }

    /// An executor forgets its prefetched tasks when its link closes.
    pub fn forget(&mut self, id: ExecutorId) {
        if self.executor.take_if(|executor| *executor == id).is_some() {
            self.tasks.clear();
        }
    }

    /// The executor may have started a task of any job up to `last_job`.
    pub fn set_unreconciled(&mut self, id: ExecutorId, last_job: JobId) {
        self.last_job = Some(last_job);
        self.unreconciled.insert(id);
    }

    /// The executor has told all that it has done, or never will.
    pub fn reconciled(&mut self, id: ExecutorId) {
        self.forget(id);
        self.unreconciled.remove(&id);
        self.overdue.remove(&id);
    }
}
