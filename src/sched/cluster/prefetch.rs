//! The tasks that wait at an executor, so that a GPU changes hands with no trip to the core, and the executors that may
//! therefore have started tasks that the scheduler doesn't know of.

use std::collections::BTreeSet;

use crate::model::{ExecutorId, Run, TaskId};
use crate::sched::context::{Context, Effect};

#[derive(Debug, Default)]
pub struct Prefetch {
    executor: Option<ExecutorId>,
    /// Still pending, and the very next in the queue.
    tasks: Vec<TaskId>,
    /// Rises with each prefetch and revocation, to tell whether an answer is to the last word.
    epoch: u64,
    unreconciled: BTreeSet<ExecutorId>,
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

    /// Makes `wanted` what waits at its executor. Any change but an addition takes the earlier tasks back.
    pub fn set(
        &mut self,
        wanted: Option<(ExecutorId, Vec<TaskId>)>,
        run: impl Fn(TaskId) -> Run,
        context: &mut Context,
    ) {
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

    pub fn set_unreconciled(&mut self, id: ExecutorId) {
        self.unreconciled.insert(id);
    }

    /// The executor has told all that it has done, or never will.
    pub fn reconciled(&mut self, id: ExecutorId) {
        self.forget(id);
        self.unreconciled.remove(&id);
    }
}
