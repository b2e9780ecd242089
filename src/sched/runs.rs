//! A task's life: its start, what executors and callers report of it, and its end.
//!
//! Reports name the attempt, so one that comes late or twice changes nothing.

use std::time::Duration;

use super::roster::Group;
use super::{Effect, Sched};
use crate::link::{Cause, End, Step};
use crate::model::text::brief;
use crate::model::{ExecutorId, Indices, JobId, Run, Severity, TaskId, TaskSelector, TaskState, Time};
use crate::record::{Assignment, Attempt, ExecutorOrigin, Outcome};

const SPENT_KEPT: usize = 1000;

/// How an attempt ended.
pub struct Fate {
    pub state: TaskState,
    pub reason: Option<String>,
    pub exit_code: Option<i32>,
    pub at: Time,
    /// Whether it is safe to run again.
    pub repeatable: bool,
}

pub fn named(selector: TaskSelector) -> String {
    format!("{} {selector}", if selector.index.is_some() { "task" } else { "job" })
}

impl Sched {
    /// Books a pending task as running. False if its addresses are not to be had.
    pub(super) fn hold(&mut self, holding: Assignment) -> bool {
        let (task, id, now) = (holding.run.task, holding.executor, self.now);
        let Some(job) = self.queue.jobs.get(&task.job) else { return false };
        if self.executors.edit(id, |executor| executor.book(task, &job.kind.needs, &holding.run.addresses))
            != Some(true)
        {
            return false;
        }
        self.queue.edit(task.job, |job| {
            job.set(&(task.index..task.index + 1).into(), TaskState::Running);
            job.waiting_since = now;
        });
        self.running.insert(task, holding);
        self.dirty.holdings.insert(task);
        self.offers.taken(task);
        true
    }

    /// Frees a running task's addresses and makes it pending, as if it had never started.
    pub(super) fn unhold(&mut self, task: TaskId) -> Option<Assignment> {
        let holding = self.running.remove(&task)?;
        let needs = &self.queue.jobs.get(&task.job)?.kind.needs;
        self.executors.edit(holding.executor, |executor| {
            executor.unbook(task, needs, &holding.run.addresses);
            executor.idle_since = self.now;
            let devices = if executor.record.launched_by == ExecutorOrigin::Local {
                self.devices.as_mut()
            } else {
                Some(&mut executor.devices)
            };
            devices.into_iter().for_each(|devices| devices.vacated(&holding.run.addresses));
        });
        self.queue.edit(task.job, |job| job.set(&(task.index..task.index + 1).into(), TaskState::Pending));
        self.dirty.holdings.insert(task);
        Some(holding)
    }

    /// A task that its executor never received goes back to the queue, unless it was to stop.
    pub(super) fn take_back(&mut self, task: TaskId) {
        if let Some(Assignment { stopping: Some((state, reason)), .. }) = self.unhold(task) {
            self.mark(task.job, (task.index..task.index + 1).into(), state, reason);
        }
    }

    /// Whether its processes are the children of a `run` on this host, and not the executor's.
    pub(super) fn is_with_caller(&self, task: TaskId, id: ExecutorId) -> bool {
        self.job(task.job).is_some_and(|job| job.record.caller.is_some())
            && self.executor(id).is_some_and(|record| record.launched_by == ExecutorOrigin::Local)
    }

    pub(super) fn stop(&mut self, task: TaskId, state: TaskState, reason: &str) {
        let Some(holding) = self.running.get_mut(&task) else { return };
        holding.stopping.get_or_insert_with(|| (state, reason.into()));
        let id = holding.executor;
        self.dirty.holdings.insert(task);
        if self.is_with_caller(task, id) {
            self.effects.push(Effect::StopCaller(task.job));
        } else {
            self.tell(id, Effect::Stop(id, task));
        }
    }

    /// The booking that an executor's report of `run` stands for, taken off the books. A pending
    /// task has none if it was started by an offer, or by a core that died before storing that.
    fn claim_report(&mut self, id: ExecutorId, run: &Run) -> Option<Assignment> {
        let job = self.job(run.task.job)?;
        match self.running.get(&run.task) {
            Some(holding) if holding.executor == id && holding.run.is(run) => {
                self.unhold(run.task).map(|holding| Assignment { run: run.clone(), ..holding })
            }
            Some(_) => None,
            None => (job.state(run.task.index) == Some(TaskState::Pending)
                && run.attempt > self.last_attempt(job, run.task.index, id))
            .then(|| Assignment { run: run.clone(), executor: id, stopping: None }),
        }
    }

    pub(super) fn step(&mut self, id: ExecutorId, step: Step) {
        if !self.executors.contains_key(&id) {
            return;
        }
        match step {
            Step::Ended(end) => {
                let (task, attempt, holding) = (end.run.task, end.run.attempt, self.claim_report(id, &end.run));
                self.executors.edit(id, |executor| {
                    executor.strays.remove(&task);
                    if holding.is_none() {
                        executor.spent.entry(task).and_modify(|last| *last = attempt.max(*last)).or_insert(attempt);
                    }
                    if executor.spent.len() > SPENT_KEPT {
                        executor.spent.pop_first();
                    }
                });
                if let Some(holding) = holding {
                    self.conclude(holding, end);
                }
            }
            Step::Declined(run, _) => self.take_back(run.task),
            Step::Started(run) => {
                let held = self.claim_report(id, &run).map(|holding| self.hold(holding));
                if held == Some(true) {
                    return;
                }
                self.executors.edit(id, |executor| executor.strays.insert(run.task));
                if held.is_some() && self.executors[&id].tasks.iter().any(|&task| self.is_with_caller(task, id)) {
                    self.executors.edit(id, |executor| executor.squeezed.push(run));
                    self.unsure.insert(id);
                } else {
                    self.tell(id, Effect::Stop(id, run.task));
                }
            }
        }
    }

    /// Tries again to book the tasks that a `run` was in the way of.
    pub(super) fn rebook(&mut self) {
        for id in self.executors.ids(Group::Straying) {
            let runs = self.executors.edit(id, |executor| std::mem::take(&mut executor.squeezed)).unwrap_or_default();
            if !runs.is_empty() {
                self.unsure.remove(&id);
            }
            for run in runs {
                if self.executors.edit(id, |executor| executor.strays.remove(&run.task)) == Some(true) {
                    self.step(id, Step::Started(run));
                }
            }
        }
    }

    pub(super) fn caller_ended(&mut self, end: End) {
        if let Some(holding) = self.unhold(end.run.task) {
            let id = holding.executor;
            self.conclude(holding, end);
            self.bury_if_clear(id);
        }
    }

    pub(super) fn caller_gone(&mut self, job: JobId) {
        const REASON: &str = "its caller went away";
        let task = job.task(0);
        match self.running.get(&task).map(|holding| holding.executor) {
            Some(id) if self.is_with_caller(task, id) => {
                self.cut_off(task, TaskState::Cancelled, REASON, false);
                self.bury_if_clear(id);
            }
            _ => drop(self.halt(job.into(), REASON)),
        }
    }

    /// Ends a running task whose processes are gone and whose result will never come.
    pub(super) fn cut_off(&mut self, task: TaskId, state: TaskState, reason: &str, repeatable: bool) {
        if let Some(holding) = self.unhold(task) {
            self.finish(
                holding,
                Fate { state, reason: Some(reason.into()), exit_code: None, at: self.now, repeatable },
            );
        }
    }

    fn conclude(&mut self, holding: Assignment, end: End) {
        let limit = self.job(holding.run.task.job).and_then(|job| job.record.time_limit).unwrap_or_default();
        let (state, reason) = match end.cause {
            Cause::Exit if end.code == 0 => (TaskState::Succeeded, None),
            Cause::Exit => (TaskState::Failed, Some(format!("exit code {}", end.code))),
            Cause::Signal(name) => (TaskState::Failed, Some(format!("killed by {name}"))),
            Cause::NotStarted(why) => (TaskState::Failed, Some(why)),
            Cause::TimeLimit => (TaskState::Failed, Some(format!("over its time limit of {}", brief(limit)))),
            Cause::Stopped => (TaskState::Cancelled, Some("cancelled".into())),
            Cause::Abandoned(why) => (TaskState::Lost, Some(format!("lost with executor {}: {why}", holding.executor))),
        };
        if let Some(error) = end.log_error {
            self.note(Severity::Warning, format!("the log of task {} is incomplete: {error}", holding.run.task));
        }
        let at = self.now.min(holding.run.started + Duration::from_millis(end.lasted_ms));
        self.finish(holding, Fate { state, reason, exit_code: Some(end.code), at, repeatable: true });
    }

    fn finish(&mut self, holding: Assignment, mut fate: Fate) {
        let Assignment { run, executor, stopping } = holding;
        let Some(job) = self.job(run.task.job) else { return };
        if let Some((state, reason)) = stopping.filter(|_| fate.state != TaskState::Succeeded) {
            fate = Fate { state, reason: Some(reason), repeatable: false, ..fate };
        }
        let tries = job.tries.get(&run.task.index).cloned().unwrap_or_default();
        let again = fate.repeatable
            && job.record.caller.is_none()
            && match fate.state {
                TaskState::Failed => tries.failures < job.record.retries,
                TaskState::Lost => tries.losses < self.rules.max_losses,
                _ => false,
            };
        let held = job.kind.needs.gpus().as_f64() * fate.at.since(run.started).as_secs_f64();
        if let (TaskState::Failed | TaskState::Lost, Some(reason)) = (fate.state, &fate.reason) {
            let next = if again { "; queued again" } else { "" };
            let text = format!("task {} ({}) {}: {reason}{next}", run.task, job.record.name, fate.state);
            self.note(Severity::Warning, text);
        }
        self.meta.gpu_time.held += held;
        self.queue.edit(run.task.job, |job| job.record.gpu_time.held += held);
        self.offers.taken(run.task);
        let Run { task, attempt: number, addresses, started } = run;
        self.record(Outcome {
            job: task.job,
            indices: (task.index..task.index + 1).into(),
            state: fate.state,
            again,
            at: fate.at,
            reason: fate.reason,
            attempt: Some(Attempt { number, executor, addresses, started, exit_code: fate.exit_code }),
        });
    }

    /// Changes the state of tasks that are not running.
    pub(super) fn mark(&mut self, job: JobId, indices: Indices, state: TaskState, reason: String) {
        self.record(Outcome::of_many(job, indices, state, self.now, Some(reason)));
    }

    /// The end of a job's pending tasks, because what it was to follow did not succeed.
    pub(super) fn doom(&self, id: JobId, on: TaskSelector) -> Outcome {
        let pending = self.job(id).map(|job| job.tasks(TaskState::Pending).clone()).unwrap_or_default();
        let reason = format!("it was to follow {}, which did not succeed", named(on));
        Outcome::of_many(id, pending, TaskState::Cancelled, self.now, Some(reason))
    }

    pub(super) fn record(&mut self, outcome: Outcome) {
        // A list, not recursion: a chain of dependants can be thousands long.
        let (mut next, mut doomed) = (Some(outcome), Vec::new());
        while let Some(outcome) = next {
            if !outcome.indices.is_empty() {
                self.queue.edit(outcome.job, |job| job.apply(&outcome));
                doomed.extend(self.queue.unlink(&outcome));
                self.dirty.outcomes.push(outcome);
            }
            next = doomed.pop().map(|(id, on)| self.doom(id, on));
        }
    }
}
