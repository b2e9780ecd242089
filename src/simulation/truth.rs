//! What has really happened, and the product's guarantees checked against it.

use std::collections::{BTreeMap, BTreeSet};

use crate::link::{Cause, End};
use crate::model::{Address, ExecutorId, JobId, ReasonCode, Run, Share, TaskId, TaskSelector, TaskState};
use crate::record::{JobHistory, JobRecord, Outcome};

/// A host's name, and for an executor whose devices are numbered for it alone, its number.
pub type Host = (String, Option<usize>);

#[derive(Default)]
struct Past {
    starts: u32,
    /// Its last run failed with retries left, or went down with its executor.
    may_repeat: bool,
    retries_by_hand: u32,
    failures: u32,
    succeeded: bool,
    /// Somebody has asked, at some time, that it stop.
    may_stop: bool,
    /// The operator's last word on it, which was acknowledged, was to cancel or kill it.
    halted: bool,
    /// The state that the store has.
    stored: TaskState,
    was_stored_unsuccessful: bool,
}

#[derive(Default)]
pub struct Truth {
    jobs: BTreeMap<JobId, JobRecord>,
    tasks: BTreeMap<TaskId, Past>,
    running: Vec<(Host, Run)>,
    started: BTreeSet<(TaskId, u32)>,
    /// The exit codes of the attempts that have ended and that the store doesn't have yet.
    unstored: BTreeMap<(TaskId, u32), i32>,
    killed: BTreeSet<ExecutorId>,
    /// The executors that have died or been told by a signal to stop.
    down: BTreeSet<ExecutorId>,
}

impl Truth {
    pub fn acknowledge(&mut self, job: &JobHistory) {
        assert!(self.jobs.insert(job.record.id, job.record.clone()).is_none(), "rule 5: a job's id is used twice");
        self.tasks.extend(job.indices.iter().map(|index| (job.record.id.task(index), Past::default())));
    }

    pub fn job_count(&self) -> u64 {
        self.jobs.len() as u64
    }

    pub fn tasks_of(&self, selector: TaskSelector) -> impl Iterator<Item = TaskId> {
        let range = self.tasks.range(selector.job.all_tasks());
        range.map(|(&task, _)| task).filter(move |&task| selector.covers(task))
    }

    fn past(&mut self, task: TaskId) -> &mut Past {
        self.tasks.get_mut(&task).unwrap()
    }

    pub fn has_started(&self, task: TaskId, attempt: u32) -> bool {
        self.started.contains(&(task, attempt))
    }

    pub fn is_halted(&self, task: TaskId) -> bool {
        self.tasks[&task].halted
    }

    pub fn is_killed(&self, executor: ExecutorId) -> bool {
        self.killed.contains(&executor)
    }

    pub fn stored_state(&self, task: TaskId) -> TaskState {
        self.tasks[&task].stored
    }

    pub fn dependencies_succeeded(&self, job: JobId) -> bool {
        self.jobs[&job].after.iter().flat_map(|&on| self.tasks_of(on)).all(|task| self.tasks[&task].succeeded)
    }

    pub fn allow_stop(&mut self, task: TaskId, is_acknowledged: bool) {
        (self.past(task).may_stop, self.past(task).halted) = (true, is_acknowledged);
    }

    pub fn allow_retry(&mut self, task: TaskId) {
        let past = self.past(task);
        (past.halted, past.failures, past.retries_by_hand) = (false, 0, past.retries_by_hand + 1);
    }

    pub fn allow_kill(&mut self, executor: ExecutorId) {
        self.killed.insert(executor);
    }

    pub fn went_down(&mut self, executor: Option<ExecutorId>) {
        self.down.extend(executor);
    }

    /// The attempt's result went with its executor, which was ended from outside.
    pub fn lose(&mut self, run: &Run) {
        self.forget(run);
        self.started.remove(&(run.task, run.attempt));
        self.unstored.remove(&(run.task, run.attempt));
        let past = self.past(run.task);
        (past.may_repeat, past.failures) = (true, past.failures.saturating_sub(1));
    }

    /// The run no longer holds its addresses, or is the operator's affair now.
    pub fn forget(&mut self, run: &Run) {
        self.running.retain(|(_, other)| !other.is(run));
    }

    pub fn start(&mut self, host: Host, run: &Run) {
        let (task, job) = (run.task, &self.jobs[&run.task.job]);
        assert!(self.running.iter().all(|(_, other)| other.task != task), "rule 5: task {task} runs in two places");
        assert!(self.dependencies_succeeded(task.job), "task {task} started before what it was to follow");
        assert_eq!(
            run.addresses.values().flatten().count() as u32,
            job.needs.gpus().devices(),
            "rule 2: the GPUs of {task}"
        );
        self.running.push((host, run.clone()));
        self.started.insert((task, run.attempt));
        let mut used = BTreeMap::<(&Host, &Address), Share>::new();
        for (host, run) in &self.running {
            for address in run.addresses.values().flatten() {
                let sum = used.entry((host, address)).or_default();
                *sum += self.jobs[&run.task.job].needs.gpus().share();
                assert!(*sum <= Share::WHOLE, "rule 1: GPU {address} on {} is shared beyond its whole", host.0);
            }
        }
        let (is_run, past) = (job.run_client.is_some(), self.past(task));
        if past.starts > 0 && (is_run || !past.may_repeat) {
            assert!(past.retries_by_hand > 0, "rule 5: task {task} runs twice");
            past.retries_by_hand -= 1;
        }
        (past.starts, past.may_repeat) = (past.starts + 1, false);
    }

    pub fn end(&mut self, end: &End) {
        self.forget(&end.run);
        self.unstored.insert((end.run.task, end.run.attempt), end.code);
        let (retries, past) = (self.jobs[&end.run.task.job].retries, self.past(end.run.task));
        past.succeeded |= end.code == 0;
        past.failures += u32::from(end.code == 1);
        past.may_repeat = matches!(end.cause, Cause::Abandoned(_)) || (end.code == 1 && past.failures <= retries);
    }

    pub fn check_may_stop(&self, executor: Option<ExecutorId>, task: TaskId) {
        let is_killed = executor.is_some_and(|id| self.is_killed(id));
        assert!(is_killed || self.tasks[&task].may_stop, "rule 5: task {task} was stopped, and nobody asked");
    }

    /// What is written to the store is what happened, and each loss and cancellation has the cause that it names.
    pub fn check_outcome(&mut self, outcome: &Outcome) {
        for task in outcome.indices.iter().map(|index| outcome.job.task(index)) {
            let (past, executor) = (&self.tasks[&task], outcome.attempt.as_ref().map(|attempt| attempt.executor));
            let followed: Vec<TaskId> = self.jobs[&task.job].after.iter().flat_map(|&on| self.tasks_of(on)).collect();
            let is_true = match (outcome.state, outcome.code) {
                (TaskState::Pending, _) => true,
                (TaskState::Succeeded, None) => past.succeeded,
                (TaskState::Failed, Some(ReasonCode::ExitCode)) => past.starts > 0,
                (TaskState::Cancelled, Some(ReasonCode::Cancelled | ReasonCode::ClientGone)) => {
                    past.may_stop || executor.is_some_and(|id| self.is_killed(id))
                }
                (TaskState::Cancelled, Some(ReasonCode::DependencyFailed)) => {
                    followed.into_iter().any(|task| self.tasks[&task].was_stored_unsuccessful)
                }
                (TaskState::Lost, Some(ReasonCode::ExecutorLost)) => executor.is_none_or(|id| self.down.contains(&id)),
                (TaskState::Lost, Some(ReasonCode::ExecutorKilled)) => past.may_stop,
                _ => false,
            };
            assert!(is_true, "rule 5: task {task} is stored with no cause for it: {outcome:?}");
            if let Some((attempt, code)) = outcome.attempt.as_ref().and_then(|one| Some((one.number, one.exit_code?))) {
                let real = self.unstored.remove(&(task, attempt));
                assert!(real.is_none_or(|real| real == code), "rule 5: task {task} exited with {real:?}, not {code}");
            }
            let past = self.past(task);
            past.stored = outcome.leaves();
            past.was_stored_unsuccessful |= outcome.leaves().has_ended() && outcome.state != TaskState::Succeeded;
        }
    }

    /// Retention leaves what is unfinished, and what that follows.
    pub fn check_removed(&self, removed: JobId) {
        let is_unfinished = |job: JobId| self.tasks_of(job.into()).any(|task| !self.stored_state(task).has_ended());
        let needs_it = |job: &&JobRecord| job.id == removed || job.after.iter().any(|on| on.job == removed);
        let in_need = self.jobs.values().filter(needs_it).find(|job| is_unfinished(job.id));
        assert!(in_need.is_none(), "retention removed job {removed}, which job {} needs", in_need.unwrap().id);
    }

    pub fn check_at_rest(&self) {
        assert!(self.unstored.is_empty(), "rule 5: results were never stored: {:?}", self.unstored);
        let unfinished = self.tasks.iter().find(|(_, past)| !past.stored.has_ended());
        assert!(unfinished.is_none(), "rule 5: task {} never ended", unfinished.unwrap().0);
    }
}
