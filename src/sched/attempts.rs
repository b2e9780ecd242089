//! An attempt's life, which the jobs and the cluster must agree on: its start, what executors and `run` clients report of
//! it, and its end. Reports name the attempt, so one that comes late or twice changes nothing.

use std::time::Duration;

use super::cluster::{AT_ONCE, Cluster, RunningTask};
use super::context::{Context, Effect};
use super::jobs::Jobs;
use super::reason::Reason;
use crate::link::{Cause, End, Step};
use crate::model::{ExecutorId, Indices, JobId, Resources, Run, Severity, TaskId, TaskSelector, TaskState, Time};
use crate::record::{Assignment, Attempt, ExecutorOrigin, GpuTime, Outcome, Stop};

pub struct Attempts<'a> {
    pub jobs: &'a mut Jobs,
    pub cluster: &'a mut Cluster,
    pub context: &'a mut Context,
}

pub fn next_run(jobs: &Jobs, task: TaskId, addresses: Resources, port: u16, now: Time) -> Run {
    let attempt = jobs.get(task.job).map_or(0, |job| job.attempts(task.index)) + 1;
    Run { task, attempt, addresses, started: now, port }
}

fn only(task: TaskId) -> Indices {
    (task.index..task.index + 1).into()
}

fn stop(state: TaskState, reason: &Reason) -> Stop {
    Stop { state, reason: reason.to_string(), code: Some(reason.code()) }
}

impl Attempts<'_> {
    pub fn start(&mut self, task: TaskId, executor: ExecutorId, addresses: Resources) {
        let now = self.context.now();
        let run = next_run(self.jobs, task, addresses, self.cluster.next_port(now), now);
        self.book(Assignment { run: run.clone(), executor, stopping: None, needs: None });
        let effect = if self.is_with_client(task) { Effect::Grant } else { Effect::Start };
        self.context.emit(effect(executor, run));
    }

    /// Books a pending task as running. False if the executor doesn't have its addresses.
    pub fn book(&mut self, assignment: Assignment) -> bool {
        let (task, now) = (assignment.run.task, self.context.now());
        let (Some(job), Some(executor)) = (self.jobs.get(task.job), self.cluster.get(assignment.executor)) else {
            return false;
        };
        let with_client = job.is_run() && executor.is(ExecutorOrigin::Local);
        let class = job.class_of(&assignment);
        let booked = self.cluster.book(RunningTask { assignment, class, with_client });
        if booked {
            self.jobs.edit(task.job, |job| job.start(task.index, now));
        }
        booked
    }

    fn is_with_client(&self, task: TaskId) -> bool {
        self.cluster.task(task).is_some_and(|running| running.with_client)
    }

    /// A task that never ran goes back to the queue, unless it was to stop.
    pub fn take_back(&mut self, task: TaskId) {
        let now = self.context.now();
        match self.cluster.unbook(task, now).map(|assignment| assignment.stopping) {
            Some(Some(Stop { state, reason, code })) => {
                self.jobs
                    .record(Outcome { code, ..Outcome::of_many(task.job, only(task), state, now, Some(reason)) }, now);
            }
            Some(None) => drop(self.jobs.edit(task.job, |job| job.set_state(&only(task), TaskState::Pending))),
            None => {}
        }
    }

    /// Has a running task stopped. Unless it succeeds first, it ends in `state`.
    pub fn stop(&mut self, task: TaskId, state: TaskState, reason: &Reason) {
        self.cluster.mark_stopping(task, stop(state, reason));
        self.send_stop(task);
    }

    pub fn send_stop(&mut self, task: TaskId) {
        if let Some(running) = self.cluster.task(task).filter(|running| running.assignment.stopping.is_some()) {
            let to_executor = Effect::Stop(running.assignment.executor, task);
            self.context.emit(if running.with_client { Effect::StopClient(task.job) } else { to_executor });
        }
    }

    /// Cancels what has not ended, and says how many tasks that was.
    pub fn cancel(&mut self, selector: TaskSelector, reason: &Reason) -> u64 {
        let Some(job) = self.jobs.get(selector.job) else { return 0 };
        let [pending, running] =
            [TaskState::Pending, TaskState::Running].map(|state| job.select(selector.index, state));
        let count = pending.len() + running.len();
        for index in running.iter() {
            self.stop(selector.job.task(index), TaskState::Cancelled, reason);
        }
        self.jobs.mark(selector.job, pending, TaskState::Cancelled, reason, self.context.now());
        count
    }

    pub fn report(&mut self, executor: ExecutorId, step: Step) {
        match step {
            Step::Started(run) => {
                let task = run.task;
                if !self.adopt(executor, run) {
                    self.cluster.edit(executor, |executor| executor.set_stray(task, true));
                    self.context.emit(Effect::Stop(executor, task));
                }
                self.send_stop(task);
            }
            Step::Ended(end) if self.adopt(executor, end.run.clone()) => self.conclude(end),
            Step::Ended(end) => drop(self.cluster.edit(executor, |executor| executor.set_stray(end.run.task, false))),
            Step::Declined(run, error) => {
                if self.assignment(executor, &run).is_some() {
                    self.take_back(run.task);
                }
                let now = self.context.now();
                if self.cluster.get(executor).is_some_and(|executor| executor.throttle().is_none()) {
                    self.context.log(Severity::Warning, Reason::ExecutorThrottled(executor, error.clone()).to_string());
                }
                self.cluster.edit(executor, |executor| executor.apply_throttle(error, now));
            }
        }
    }

    fn assignment(&self, executor: ExecutorId, run: &Run) -> Option<&Assignment> {
        let assignment = &self.cluster.task(run.task)?.assignment;
        (assignment.executor == executor && assignment.run.is(run)).then_some(assignment)
    }

    /// Books `run` as the executor reports it, and says whether it is the task's present attempt. The books lack it if it
    /// was prefetched, or if the core that started it died before storing that.
    fn adopt(&mut self, executor: ExecutorId, run: Run) -> bool {
        let (task, now) = (run.task, self.context.now());
        let stopping = match self.assignment(executor, &run) {
            Some(assignment) if assignment.run.addresses == run.addresses => return true,
            Some(_) => self.cluster.unbook(task, now).and_then(|assignment| assignment.stopping),
            None => {
                let job = self.jobs.get(task.job).filter(|job| run.attempt > job.attempts(task.index));
                match job.and_then(|job| job.state(task.index)).filter(|_| self.cluster.get(executor).is_some()) {
                    Some(TaskState::Pending) => None,
                    Some(TaskState::Cancelled) => {
                        self.jobs.mark(task.job, only(task), TaskState::Pending, &Reason::StartedAsCancelled, now);
                        Some(stop(TaskState::Cancelled, &Reason::Cancelled))
                    }
                    // The core that retried the task died before storing that.
                    Some(TaskState::Failed | TaskState::Lost) => {
                        self.jobs.mark(task.job, only(task), TaskState::Pending, &Reason::Retried, now);
                        None
                    }
                    _ => return false,
                }
            }
        };
        self.book(Assignment { run: Run { started: run.started.min(now), ..run }, executor, stopping, needs: None })
    }

    /// Brings the books into line with all that an executor says it has done and is doing.
    pub fn reconcile(&mut self, executor: ExecutorId, results: Vec<End>, running: Vec<Run>) {
        self.cluster.prefetch_mut().reconciled(executor);
        for end in results {
            self.report(executor, Step::Ended(end));
        }
        let booked = self.cluster.get(executor).into_iter().flat_map(|executor| executor.tasks().values());
        let unreported =
            booked.filter(|task| !task.with_client && !running.iter().any(|run| run.is(&task.assignment.run)));
        for task in unreported.map(|task| task.assignment.run.task).collect::<Vec<TaskId>>() {
            self.take_back(task);
        }
        for run in running {
            self.report(executor, Step::Started(run));
        }
    }

    pub fn conclude(&mut self, end: End) {
        let Some(running) = self.cluster.task(end.run.task) else { return };
        let (state, reason) = match end.cause.clone() {
            Cause::Exit if end.code == 0 => (TaskState::Succeeded, None),
            Cause::Exit => (TaskState::Failed, Some(Reason::ExitCode(end.code))),
            Cause::Signal(name) => (TaskState::Failed, Some(Reason::Signal(name))),
            Cause::NotStarted(why) => (TaskState::Failed, Some(Reason::NotStarted(why))),
            Cause::TimeLimit => (TaskState::Failed, running.class.time_limit.map(Reason::TimeLimit)),
            Cause::OutOfMemory { peak } => {
                (TaskState::Failed, Some(Reason::OutOfMemory { limit: running.class.needs.memory, peak }))
            }
            Cause::Stopped => (TaskState::Cancelled, Some(Reason::Cancelled)),
            Cause::Abandoned(why) => (TaskState::Lost, Some(Reason::ExecutorLost(running.assignment.executor, why))),
        };
        let is_own_end = matches!(end.cause, Cause::Exit | Cause::Signal(_)) && running.assignment.stopping.is_none();
        let Assignment { executor, run, .. } = running.assignment.clone();
        if state == TaskState::Succeeded {
            self.cluster.note_success(executor, &run);
        } else if is_own_end && Duration::from_millis(end.lasted_ms) < AT_ONCE {
            self.cluster.note_failure(executor, &run, self.context);
        }
        if let Some(error) = &end.log_error {
            self.context.log(Severity::Warning, format!("the log of task {} is incomplete: {error}", end.run.task));
        }
        self.finish(end.run.task, state, reason, Some(end));
    }

    /// The client of a `run` is dead, and so is every process that it started.
    pub fn client_gone(&mut self, job: JobId) {
        if self.is_with_client(job.task(0)) {
            self.finish(job.task(0), TaskState::Cancelled, Some(Reason::ClientGone), None);
        } else {
            self.cancel(job.into(), &Reason::ClientGone);
        }
    }

    /// Ends the tasks of an executor whose processes are all gone.
    pub fn executor_died(&mut self, id: ExecutorId, cause: &str) {
        let Some(executor) = self.cluster.get(id) else { return };
        // Results that a remote executor held went with it. The longer it was out of contact, the likelier there were some.
        let settings = self.context.settings();
        let long = settings.orphan_timeout - settings.heartbeat_timeout.min(settings.orphan_timeout / 2);
        let was_long_silent = executor.silent_since().is_some_and(|since| since + long <= self.context.now());
        let reason = match was_long_silent && !executor.is(ExecutorOrigin::Local) {
            true => Reason::MayHaveFinished(id, cause.into()),
            false => Reason::ExecutorLost(id, cause.into()),
        };
        for task in executor.tasks().keys().copied().collect::<Vec<TaskId>>() {
            if self.is_with_client(task) {
                self.stop(task, TaskState::Lost, &reason);
            } else {
                self.finish(task, TaskState::Lost, Some(reason.clone()), None);
            }
        }
        self.cluster.prefetch_mut().reconciled(id);
    }

    /// Records the attempt, with its `end` if one was reported, and queues the task again if it has tries left.
    fn finish(&mut self, task: TaskId, state: TaskState, reason: Option<Reason>, end: Option<End>) {
        let now = self.context.now();
        let Some(Assignment { run, executor, stopping, .. }) = self.cluster.unbook(task, now) else { return };
        let Some(job) = self.jobs.get(task.job) else { return };
        let tries = job.tries().get(&task.index).cloned().unwrap_or_default();
        let has_tries_left = match state {
            TaskState::Failed => tries.failures < job.record().retries,
            TaskState::Lost => tries.losses < self.context.settings().max_losses,
            _ => false,
        };
        let again = has_tries_left
            && stopping.is_none()
            && !job.is_run()
            && !matches!(reason, Some(Reason::MayHaveFinished(..)));
        let (state, code, reason) = match stopping.filter(|_| state != TaskState::Succeeded) {
            Some(stop) => (stop.state, stop.code, Some(stop.reason)),
            None => (state, reason.as_ref().map(Reason::code), reason.map(|reason| reason.to_string())),
        };
        if let (TaskState::Failed | TaskState::Lost, Some(reason)) = (state, &reason) {
            let next = if again { "; queued again" } else { "" };
            self.context.log(Severity::Warning, format!("task {task} ({}) {state}: {reason}{next}", job.record().name));
        }
        let at = end.as_ref().map_or(now, |end| now.min(run.started + Duration::from_millis(end.lasted_ms)));
        let held = job.class().needs.gpus().as_f64() * at.since(run.started).as_secs_f64();
        self.jobs.add_gpu_time(task.job, GpuTime { held, used: None });
        let (exit_code, log_error) = end.map_or((None, None), |end| (Some(end.code), end.log_error));
        let attempt = Attempt {
            number: run.attempt,
            executor,
            addresses: run.addresses,
            started: run.started,
            exit_code,
            log_error,
        };
        self.jobs.record(
            Outcome { job: task.job, indices: only(task), state, again, at, reason, code, attempt: Some(attempt) },
            now,
        );
    }
}
