//! The core's decisions, with no socket, process or clock: what is stored and when, what waits for that, and what each
//! executor, `run` client and API client is told.
//!
//! The driver calls `advance`, passes on what has happened, calls `turn`, and carries out `take_outputs` in order. All that
//! arrives together therefore costs one plan and one commit.

mod clients;
mod durability;
mod links;
mod on_end;
mod output;
mod payloads;
mod polling;
mod spooled;
mod waiters;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use clients::RunClients;
use durability::{Durability, GROUP};
use links::ExecutorLinks;
pub use output::{Output, Peer};
use payloads::{Payloads, Template};
use polling::Polling;
pub use spooled::Spooled;
use waiters::Waiters;

use crate::api::{Command, Progress, Reply, Rerun, Submission, WaitQuery};
use crate::link::{
    Call, End, FromExecutor, FromRunClient, Hello, Launch, Step, Terms, ToExecutor, ToRunClient, Welcome,
};
use crate::model::visibility::Visibility;
use crate::model::{
    AllocationReport, AllocationState, AskError, Code, Counts, Error, ExecutorId, JobId, LogId, ProcessId, Promise,
    ReasonCode, Run, Severity, TaskId, TaskSelector, Time,
};
use crate::record::{Changes, ExecutorOrigin, JobHistory, JobRecord};
use crate::sched::{Effect, Event, Job, Refusal, Scheduler};
use crate::store::{Payload, Policy, Storage, StoreError};

const PRUNE_EVERY: Duration = Duration::from_secs(60);
const FIRST_PRUNE: Duration = Duration::from_secs(1);
const PRUNE_STEP: Duration = Duration::from_millis(20);
/// How long after the tasks' grace a stop waits for executors that don't go.
const STOP_PATIENCE: Duration = Duration::from_secs(60);
/// How long a command waits for an executor to say which prefetched tasks it has started.
const REVOKE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Settings {
    /// Starts the name of everything that this store's cores have started.
    pub prefix: String,
    pub spool_folder: PathBuf,
    pub visibility: Visibility,
    pub manager_pace: Duration,
    pub retention_age: Duration,
    pub retention_tasks: u64,
}

impl Settings {
    /// The name that marks the processes of a `run`, and its result spool.
    pub fn client_name(&self, job: JobId) -> String {
        format!("{}-run{job}", self.prefix)
    }
}

pub struct Core<S> {
    settings: Settings,
    scheduler: Scheduler,
    storage: S,
    durability: Durability,
    executors: ExecutorLinks,
    clients: RunClients,
    waiters: Waiters,
    /// The commands that wait for an executor's answer, each with the time at which it is refused.
    deferred: Vec<(Peer, Command, Time)>,
    /// The executors whose build can't change a running task's time limit.
    outdated: BTreeSet<ExecutorId>,
    payloads: Payloads,
    polling: Polling,
    /// Why the logs of running tasks are incomplete. Each attempt's end takes its entry along.
    log_errors: BTreeMap<(TaskId, u32), String>,
    outputs: Vec<Output>,
    /// When the scheduler has to settle next.
    settle_at: Option<Time>,
    started_at: Time,
    prune_at: Time,
    /// When the core's process ends, whatever is left.
    exit_at: Option<Time>,
    /// Rises whenever viewers may have something new to see.
    version: u64,
}

impl<S: Storage> Core<S> {
    pub fn new(settings: Settings, scheduler: Scheduler, storage: S) -> Self {
        let (mut clients, mut outputs, now) = (RunClients::default(), Vec::new(), scheduler.now());
        for job in scheduler.jobs().iter().map(Job::record) {
            if let Some(supervisor) = job.run_client.clone() {
                clients.set_link(job.id, supervisor, None);
                outputs.extend(clients.watch(job.id));
            }
        }
        Self {
            durability: Durability::default(),
            executors: ExecutorLinks::default(),
            waiters: Waiters::default(),
            deferred: Vec::new(),
            outdated: BTreeSet::new(),
            payloads: Payloads::default(),
            polling: Polling::new(settings.manager_pace),
            log_errors: BTreeMap::new(),
            settle_at: Some(now),
            started_at: now,
            prune_at: now + FIRST_PRUNE,
            exit_at: None,
            version: 0,
            settings,
            scheduler,
            storage,
            clients,
            outputs,
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    pub fn storage(&mut self) -> &mut S {
        &mut self.storage
    }

    #[cfg(test)]
    pub fn into_storage(self) -> S {
        self.storage
    }

    pub fn store_trouble(&self) -> Option<&String> {
        self.durability.trouble()
    }

    pub fn connected_executors(&self) -> usize {
        self.executors.count()
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    /// While the store can't be written no executor is asked for, so there is none to wait for.
    pub fn is_ready(&self) -> bool {
        self.scheduler.is_ready() || self.store_trouble().is_some()
    }

    pub fn is_done(&self) -> bool {
        self.scheduler.has_stopped() || self.exit_at.is_some_and(|moment| moment <= self.scheduler.now())
    }

    pub fn advance(&mut self, now: Time) {
        self.scheduler.advance(now);
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.outputs)
    }

    /// The scheduler, for anything that may change it.
    fn change(&mut self) -> &mut Scheduler {
        self.settle_at = Some(self.scheduler.now());
        &mut self.scheduler
    }

    pub fn handle(&mut self, event: Event) {
        self.change().handle(event);
    }

    /// Does all that is due, and says when more will be.
    pub fn turn(&mut self) -> Time {
        let now = self.scheduler.now();
        self.retry_deferred();
        self.settle();
        if self.executors.has_held() || self.clients.has_unplaced() {
            self.durability.write_within(Duration::ZERO, now);
        }
        if self.durability.take_due_write(now) {
            let _ = self.write();
        }
        if self.prune_at <= now {
            self.prune();
        }
        self.answer_waiters();
        if self.scheduler.has_unstored() || self.durability.has_unwritten() || self.store_trouble().is_some() {
            self.durability.write_within(GROUP, now);
        }
        self.outputs.extend(self.durability.start_sync());
        if self.polling.next(&self.scheduler).is_some_and(|moment| moment <= now) {
            self.polling.started();
            self.outputs.push(Output::Poll);
        }
        let poll = self.polling.next(&self.scheduler);
        let deferred = self.deferred.first().map(|&(.., until)| until);
        let timers =
            [deferred, self.settle_at, self.durability.write_at(), poll, self.waiters.deadline(), self.exit_at];
        timers.into_iter().flatten().fold(self.prune_at, Time::min)
    }

    /// Lets the scheduler draw its conclusions, and acts on them.
    pub fn settle(&mut self) {
        while self.settle_at.is_some_and(|moment| moment <= self.scheduler.now()) {
            self.settle_at = self.scheduler.settle();
            self.version += 1;
            for effect in self.scheduler.take_effects() {
                self.carry_out(effect);
            }
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        let (id, message) = match effect {
            Effect::Start(id, run) => {
                self.clients.place_after_write(run.task.job);
                (id, self.launch(id, run).map(ToExecutor::Start))
            }
            Effect::Prefetch(id, run) => (id, self.launch(id, run).map(ToExecutor::Prefetch)),
            Effect::Revoke(id, epoch) => (id, Some(ToExecutor::Revoke(epoch))),
            Effect::Stop(id, task) => (id, Some(ToExecutor::Stop(task))),
            Effect::TimeLimit(job, limit) => {
                let cluster = self.scheduler.cluster();
                let running = cluster.tasks(job.all_tasks()).map(|task| task.assignment.executor);
                let concerned: BTreeSet<ExecutorId> = running.chain(cluster.prefetch().in_doubt()).collect();
                for &id in concerned.difference(&self.outdated) {
                    self.outputs.extend(self.executors.send(id, ToExecutor::TimeLimit(job, limit)));
                }
                return;
            }
            Effect::Exit(id) => (id, Some(ToExecutor::Exit)),
            Effect::Grant(_, run) => return self.clients.place_after_write(run.task.job),
            Effect::StopClient(job) => {
                return self.outputs.extend(self.clients.stop(job).into_iter().chain(self.clients.watch(job)));
            }
            Effect::Ask(id, shape) => return self.when_safe(Output::Ask(id, shape), Duration::ZERO),
            Effect::Release(id) => return self.outputs.push(Output::Release(id)),
        };
        let Some(message) = message else { return };
        // An executor may be out of reach when the core restarts, so the store must know of each start before the executor
        // does. The exception is an executor that the store lists as ahead of it: the next core waits to hear from that one.
        if matches!(message, ToExecutor::Start(_) | ToExecutor::Prefetch(_))
            && !self.scheduler.cluster().is_stored_as_ahead(id)
        {
            self.executors.hold(id);
        }
        self.outputs.extend(self.executors.send(id, message));
    }

    fn when_safe(&mut self, output: Output, delay: Duration) {
        self.durability.when_safe(output);
        self.durability.write_within(delay, self.scheduler.now());
    }

    fn launch(&mut self, executor: ExecutorId, run: Run) -> Option<Launch> {
        let job = self.scheduler.jobs().get(run.task.job)?.record();
        let error = match self.payloads.load(job.id, &self.storage) {
            Ok(payload) => return Some(payloads::launch(run, job, payload, self.clients.input(job.id))),
            Err(error) => error,
        };
        // With no program the supervisor fails the task, with a reason, and the queue moves on.
        let launch = error.is_damage().then(|| payloads::launch(run.clone(), job, &Template::default(), None));
        if launch.is_none() {
            self.handle(Event::Steps(executor, vec![Step::Declined(run, format!("the store can't be read: {error}"))]));
        }
        self.store_failed(&error);
        launch
    }

    pub fn store_failed(&mut self, error: &StoreError) {
        let advice =
            if error.is_damage() { "`gpudeck core restart` recovers it" } else { "results are kept until it can" };
        if error.is_damage() {
            self.storage.suspect();
        }
        let trouble = format!("the store can't be written ({error}), so new work is refused; {advice}");
        if self.durability.set_trouble(trouble.clone()) {
            self.handle(Event::Note(Severity::Warning, trouble));
        }
    }

    /// Stores all that has changed, and lets go what waited for that. A failure also shows in the notices.
    pub fn write(&mut self) -> Result<(), Error> {
        self.settle();
        if self.scheduler.has_unstored() || self.store_trouble().is_some() {
            let changes = self.scheduler.changes();
            let ended_before = self.ended_before(&changes);
            let written = self.storage.write(&changes);
            self.answer_clients(written.is_ok());
            written.inspect_err(|error| self.store_failed(error))?;
            let ended = self.scheduler.mark_stored();
            ended.iter().for_each(|&job| self.payloads.remove(job));
            for job in on_end::newly_ended(changes).into_iter().filter(|job| !ended_before.contains(&job.id)) {
                self.announce_end(job);
            }
            if !ended.is_empty() && Policy::weight(self.scheduler.jobs().counts()) > self.settings.retention_tasks {
                self.prune_at = self.prune_at.min(self.scheduler.now() + GROUP);
            }
        }
        self.outputs.extend(self.executors.release_held());
        for job in self.clients.take_unplaced() {
            self.place_client(job);
        }
        if self.durability.written() {
            self.handle(Event::Note(Severity::Info, "the store can be written again".into()));
        }
        Ok(())
    }

    /// The jobs that a failed dependency had ended, and that these changes only cancel for good.
    fn ended_before(&self, changes: &Changes) -> BTreeSet<JobId> {
        let by_hand =
            changes.outcomes.iter().filter(|one| one.code == Some(ReasonCode::Cancelled) && one.attempt.is_none());
        let has_ended =
            |&job: &JobId| self.storage.job_record(job).is_ok_and(|job| job.is_some_and(|job| job.ended_at.is_some()));
        by_hand.map(|outcome| outcome.job).filter(has_ended).collect()
    }

    fn announce_end(&mut self, job: JobRecord) {
        if let Some(command) = &job.on_end
            && let Err(error) = self.follow_up(&job, command)
        {
            let warning = format!("the --on-end command of job {} was not queued: {error}", job.id);
            self.handle(Event::Note(Severity::Warning, warning));
        }
        if let Some(ended) = job.on_end_of.filter(|_| job.counts.unsuccessful() > 0) {
            let warning = format!("the --on-end command of job {ended} did not succeed; see `gpudeck why {}`", job.id);
            self.handle(Event::Note(Severity::Warning, warning));
        }
        self.outputs.push(Output::JobEnded(job.into()));
    }

    fn follow_up(&mut self, job: &JobRecord, command: &str) -> Result<JobId, Error> {
        let (payload, usual) = (self.storage.payload(job.id)?, &self.scheduler.settings().task);
        self.submit(on_end::follow_up(job, command, &payload, usual).map_err(Error::failed)?, None)
    }

    pub fn synced(&mut self, number: u64, result: Result<(), StoreError>) {
        let error = result.inspect_err(|error| self.store_failed(error)).err().map(Error::from);
        self.outputs.extend(self.durability.synced(number, error));
    }

    /// Applies retention, one step at a time.
    fn prune(&mut self) {
        let now = self.scheduler.now();
        self.prune_at = now + PRUNE_EVERY.min(self.settings.retention_age.max(FIRST_PRUNE));
        // The store then shows that the remote executors were in contact until now.
        let has_remote = self.scheduler.cluster().iter().any(|executor| !executor.is(ExecutorOrigin::Local));
        if self.write().is_err() || (has_remote && self.storage.write(&self.scheduler.changes()).is_err()) {
            return;
        }
        let (started, age, tasks) = (self.started_at, self.settings.retention_age, self.settings.retention_tasks);
        match self.storage.prune(Policy { started, now, age, tasks, keep: self.waiters.wanted(now) }) {
            Ok(pruned) if pruned.unfinished => {
                self.handle(Event::Expired(pruned.counts));
                self.prune_at = now + PRUNE_STEP;
                self.outputs.push(Output::RemoveLogs(pruned.jobs));
            }
            Ok(_) => {}
            Err(error) => self.store_failed(&error),
        }
    }

    /// Brings ended jobs back into memory, until the next write.
    fn recall(&mut self, jobs: impl IntoIterator<Item = JobId>) -> Result<(), Error> {
        for id in jobs {
            if self.scheduler.jobs().get(id).is_none()
                && let Some(history) = self.storage.job(id).inspect_err(|error| self.store_failed(error))?
            {
                self.change().enqueue(history);
            }
        }
        Ok(())
    }

    /// Brings back the cancelled jobs that come after these, however far down, with every job that they follow.
    fn recall_chains(&mut self, mut upstream: Vec<JobId>) -> Result<(), Error> {
        // The store can then be asked about the latest cancellations too.
        self.write()
            .map_err(|error| Error::refused(format!("nothing was retried: {error}")).with_code(Code::StoreFailed))?;
        let mut seen = BTreeSet::new();
        while let Some(job) = upstream.pop() {
            for dependant in self.storage.cancelled_dependants(job)? {
                if seen.insert(dependant.id) {
                    self.recall(dependant.after.iter().map(|on| on.job).chain([dependant.id]))?;
                    upstream.push(dependant.id);
                }
            }
        }
        Ok(())
    }

    /// Takes on new settings. Executors connect again if what they were told has changed.
    pub fn reload(&mut self, scheduling: crate::sched::Settings, retention_age: Duration, retention_tasks: u64) {
        let told = |settings: &crate::sched::Settings| {
            (settings.kill_grace, settings.heartbeat_timeout, settings.orphan_timeout)
        };
        let is_told_anew = told(self.scheduler.settings()) != told(&scheduling);
        self.change().reload(scheduling);
        (self.settings.retention_age, self.settings.retention_tasks) = (retention_age, retention_tasks);
        self.prune_at = self.scheduler.now();
        if is_told_anew {
            for peer in self.executors.peers() {
                self.outputs.push(Output::Close(peer));
                self.executor_disconnected(peer, Duration::ZERO);
            }
        }
    }

    /// No command is acknowledged before it is synced.
    pub fn command(&mut self, peer: Peer, command: Command) {
        let queued = |job: JobId| Reply { message: format!("queued job {job}"), ids: vec![job.to_string()] };
        let reply = match command {
            Command::Submit(submission) => self.submit(*submission, None).map(queued),
            Command::Rerun(rerun) => self.rerun(&rerun).map(queued),
            // A task that has started from the prefetched ones must be booked with the needs that it started with.
            Command::Update { ref changes, .. } if changes.changes_needs() && self.is_any_start_in_doubt() => {
                self.change().suspend_prefetch(true);
                return self.deferred.push((peer, command, self.scheduler.now() + REVOKE_PATIENCE));
            }
            Command::Leave => {
                self.exit_at = Some(self.scheduler.now());
                Ok(Reply { message: "the core is exiting; its tasks carry on".into(), ids: Vec::new() })
            }
            command => self.apply(&command),
        };
        self.reply(peer, reply);
    }

    fn is_any_start_in_doubt(&self) -> bool {
        self.scheduler.cluster().prefetch().in_doubt().next().is_some()
    }

    fn retry_deferred(&mut self) {
        while let Some(&(.., until)) = self.deferred.first()
            && (until <= self.scheduler.now() || !self.is_any_start_in_doubt())
        {
            let (peer, command, _) = self.deferred.remove(0);
            let (reply, is_suspended) = (self.apply(&command), !self.deferred.is_empty());
            self.change().suspend_prefetch(is_suspended);
            self.reply(peer, reply);
        }
    }

    fn reply(&mut self, peer: Peer, reply: Result<Reply, Error>) {
        // A core that is exiting may be gone before a sync would end, and syncs as it goes.
        if reply.is_ok() && self.exit_at.is_none() {
            self.durability.after_sync(Output::Reply(peer, reply));
        } else {
            self.outputs.push(Output::Reply(peer, reply));
        }
    }

    fn apply(&mut self, command: &Command) -> Result<Reply, Error> {
        if *command == (Command::Stop { force: false })
            && let Err(error) = self.write()
        {
            let why = format!("{error}; stopping now could lose results, so make room or add --force");
            return Err(Error::refused(why).with_code(Code::StoreFailed));
        }
        if let Command::Update { id, changes } = command
            && changes.time_limit_ms.is_some()
            && let Some(task) = self
                .scheduler
                .cluster()
                .tasks(id.job.all_tasks())
                .find(|task| self.outdated.contains(&task.assignment.executor))
        {
            let why = format!(
                "task {} runs on an executor of an earlier gpudeck, which can't change its time limit",
                task.assignment.run.task
            );
            return Err(Error::refused(why).with_code(Code::VersionMismatch));
        }
        if let Command::Retry { ids } = command {
            self.recall_chains(
                ids.iter().filter_map(|id| id.parse::<TaskSelector>().ok()).map(|one| one.job).collect(),
            )?;
        }
        self.recall(self.scheduler.jobs_needed_by(command))?;
        // The jobs that have just been read may follow others.
        self.recall(self.scheduler.jobs_needed_by(command))?;
        let reply = self.change().command(command)?;
        if self.scheduler.is_stopping() {
            self.exit_at.get_or_insert(self.scheduler.now() + self.scheduler.settings().kill_grace + STOP_PATIENCE);
        }
        match self.write() {
            Err(error) if !self.scheduler.is_stopping() => {
                Err(Error::failed(format!("{}, but that is not stored yet: {error}", reply.message))
                    .with_code(Code::StoreFailed))
            }
            _ => Ok(reply),
        }
    }

    /// Refuses a further job of a user who has the most unfinished ones allowed.
    fn check_room_for(&self, user: Option<&crate::model::User>) -> Result<(), Error> {
        let (jobs, most) = (self.scheduler.jobs(), crate::api::limits::USER_JOBS);
        let Some(user) = user.filter(|user| user.uid != 0 && jobs.counts().unfinished() >= most as u64) else {
            return Ok(());
        };
        let own = jobs.iter().map(Job::record).filter(|job| job.ended_at.is_none() && job.user.as_ref() == Some(user));
        if own.count() < most {
            return Ok(());
        }
        let why = format!("{} has {most} unfinished jobs, which is the limit for one user; use --array", user.name);
        Err(Error::refused(why).with_code(Code::OverLimit))
    }

    /// Stores the job, and only then queues it.
    fn submit(&mut self, submission: Submission, run_client: Option<ProcessId>) -> Result<JobId, Error> {
        if let Some(job) = submission.key.as_ref().map(|key| self.storage.job_with_key(key)).transpose()?.flatten() {
            return Ok(job);
        }
        self.check_room_for(submission.user.as_ref())?;
        self.recall(submission.after.iter().chain(&submission.after_any).map(|selector| selector.job))?;
        let job = self.scheduler.admit(&submission, run_client)?;
        self.add(job, payloads::payload(submission)?)
    }

    fn rerun(&mut self, rerun: &Rerun) -> Result<JobId, Error> {
        self.recall(rerun.after.iter().chain(&rerun.after_any).map(|selector| selector.job))?;
        let original = self.storage.job(rerun.id.job)?.ok_or_else(|| self.scheduler.jobs().not_found(rerun.id))?;
        self.check_room_for(original.record.user.as_ref())?;
        let job = self.scheduler.admit_rerun(original, rerun)?;
        self.add(job, payloads::with_variables(self.storage.payload(rerun.id.job)?, &rerun.env)?)
    }

    fn add(&mut self, job: JobHistory, payload: Payload) -> Result<JobId, Error> {
        let (id, is_run) = (job.record.id, job.record.run_client.is_some());
        // A `run` is never started again, so its environment need not be kept.
        let stored = if is_run { &Payload::default() } else { &payload };
        if let Err(error) = self.storage.add_job(&job, stored) {
            self.store_failed(&error);
            let why = format!("the job was not queued, because it can't be stored: {error}");
            return Err(Error::refused(why).with_code(Code::StoreFailed));
        }
        if is_run || self.scheduler.jobs().counts().pending == 0 {
            self.payloads.insert(id, payload);
        }
        self.change().enqueue(job);
        Ok(id)
    }

    pub fn wait(&mut self, peer: Peer, WaitQuery { mut ids, patience_ms }: WaitQuery) {
        if ids.is_empty() {
            // A job's `--on-end` command is queued when its end is stored.
            let _ = self.write();
            let unfinished = self.scheduler.jobs().iter().filter(|job| job.record().ended_at.is_none());
            ids.extend(unfinished.map(|job| TaskSelector::from(job.id())));
        }
        let patience = if self.progress(&ids).is_ok() { patience_ms } else { 0 };
        self.waiters.add(peer, ids, Duration::from_millis(patience), self.scheduler.now());
    }

    fn answer_waiters(&mut self) {
        let jobs = self.scheduler.jobs();
        let has_ended = |selector: TaskSelector| {
            jobs.get(selector.job).is_none_or(|job| job.counts(selector.index).unfinished() == 0)
        };
        for (peer, selectors) in self.waiters.take_due(has_ended, self.scheduler.now()) {
            let progress = self.progress(&selectors);
            self.outputs.push(Output::Progress(peer, progress));
        }
    }

    fn progress(&mut self, selectors: &[TaskSelector]) -> Result<Progress, Error> {
        self.recall(selectors.iter().filter(|selector| selector.index.is_some()).map(|selector| selector.job))?;
        let mut progress = Progress {
            ids: selectors.into(),
            counts: Counts::default(),
            unsuccessful: Vec::new(),
            stalled: self.scheduler.stall(selectors),
        };
        for &selector in selectors {
            let counts = match self.scheduler.jobs().find(selector) {
                Ok(job) => job.counts(selector.index),
                Err(unknown) if selector.index.is_some() => return Err(unknown.into()),
                Err(unknown) => self.storage.job_record(selector.job)?.ok_or(unknown)?.counts,
            };
            progress.counts += counts;
            progress.unsuccessful.extend((counts.unsuccessful() > 0).then_some(selector));
        }
        Ok(progress)
    }

    fn terms(&self, executor: ExecutorId, holder: String) -> Terms {
        let (kill_grace, visibility) = (self.scheduler.settings().kill_grace, self.settings.visibility.clone());
        Terms { executor, holder, kill_grace, visibility }
    }

    /// `shipped` says how much the core has of the logs of the executor's running tasks.
    pub fn executor_connected(&mut self, peer: Peer, mut hello: Hello, shipped: Vec<(LogId, u64)>) {
        // Whatever was decided for an earlier link of the same executor goes out on that one.
        self.settle();
        hello.results.iter_mut().for_each(|end| self.add_log_error(end));
        let is_outdated = hello.revision < crate::link::REVISION;
        let running_jobs: BTreeSet<JobId> = hello.running.iter().map(|run| run.task.job).collect();
        let (results, executors) = (hello.results.len(), self.scheduler.cluster().iter().len());
        let reported = hello.running.iter().chain(hello.results.iter().map(|end| &end.run));
        // A task that was cancelled as it started may belong to a job that has left memory.
        let recalled = self.recall(reported.map(|run| run.task.job).collect::<Vec<JobId>>());
        let id = match recalled.map(|()| self.change().register(hello)) {
            Ok(Ok(id)) => id,
            Err(_) | Ok(Err(Refusal::TooEarly)) => {
                self.polling.hurry();
                return self.outputs.push(Output::Close(peer));
            }
            Ok(Err(refusal)) => {
                return self
                    .outputs
                    .extend([Output::ToExecutor(peer, ToExecutor::Refused(refusal.to_string())), Output::Close(peer)]);
            }
        };
        self.outputs.extend(self.executors.open(id, peer).map(Output::Close));
        if self.scheduler.cluster().iter().len() > executors {
            self.executors.hold(id);
        }
        let settings = self.scheduler.settings();
        let welcome = Welcome {
            terms: self.terms(id, id.under(&self.settings.prefix)),
            resources: self.scheduler.cluster().get(id).map(|one| one.record().resources.clone()).unwrap_or_default(),
            heartbeat_timeout: settings.heartbeat_timeout,
            orphan_timeout: settings.orphan_timeout,
            shipped,
        };
        self.outputs.extend(self.executors.send(id, ToExecutor::Welcome(welcome.into())));
        self.confirm(peer, results);
        if is_outdated {
            self.outdated.insert(id);
            return;
        }
        // A limit may have changed while the executor was out of contact.
        for job in running_jobs.into_iter().filter_map(|job| self.scheduler.jobs().get(job)) {
            if let Some(limit) = job.record().time_limit {
                self.outputs.extend(self.executors.send(id, ToExecutor::TimeLimit(job.id(), limit)));
            }
        }
    }

    fn confirm(&mut self, peer: Peer, results: usize) {
        if results > 0 {
            let delay = if self.scheduler.is_stopping() { Duration::ZERO } else { GROUP };
            self.when_safe(Output::ToExecutor(peer, ToExecutor::Stored(results)), delay);
        }
    }

    pub fn executor_said(&mut self, peer: Peer, message: FromExecutor) {
        let Some(id) = self.executors.executor(peer) else { return };
        let event = match message {
            FromExecutor::Steps(mut steps) => {
                // Unless the jobs can be read, the executor must tell it all again on a new link.
                if self.recall(steps.iter().map(|step| step.run().task.job)).is_err() {
                    self.outputs.push(Output::Close(peer));
                    return self.executor_disconnected(peer, Duration::ZERO);
                }
                self.confirm(peer, steps.iter().filter(|step| matches!(step, Step::Ended(_))).count());
                for step in &mut steps {
                    if let Step::Ended(end) = step {
                        self.add_log_error(end);
                    }
                }
                Event::Steps(id, steps)
            }
            FromExecutor::LogError(task, why) => return self.log_failed(task, why),
            FromExecutor::Revoked(epoch) => Event::Revoked(id, epoch),
            FromExecutor::Readings(readings) => Event::Readings(Some(id), readings),
            FromExecutor::Leases(leases) => Event::Leases(id, leases),
            FromExecutor::Leaving => Event::Leaving(id),
            FromExecutor::Goodbye => Event::Goodbye(id),
            FromExecutor::Fed(task) => return self.outputs.extend(self.clients.send(task.job, ToRunClient::Fed)),
            FromExecutor::Beat => return self.outputs.push(Output::ToExecutor(peer, ToExecutor::Beat)),
            FromExecutor::Flush => return self.outputs.push(Output::ToExecutor(peer, ToExecutor::Flushed)),
            FromExecutor::Hello(_) | FromExecutor::Output { .. } => return,
        };
        self.handle(event);
    }

    /// Whether the executor on this link runs the attempt, and so may add to its log.
    pub fn may_write_log(&self, peer: Peer, log: LogId) -> bool {
        let assignment = self.scheduler.assignment(log.task).filter(|assignment| assignment.run.attempt == log.attempt);
        assignment.is_some_and(|assignment| Some(assignment.executor) == self.executors.executor(peer))
    }

    /// Some of the output of the task's present attempt is not in its log.
    pub fn log_failed(&mut self, task: TaskId, why: String) {
        // A prefetched task's start may not have been reported yet.
        if let Some(job) = self.scheduler.jobs().get(task.job) {
            let booked = self.scheduler.assignment(task).map(|assignment| assignment.run.attempt);
            self.log_errors.insert((task, booked.unwrap_or(job.attempts(task.index) + 1)), why);
        }
    }

    /// Why the task's log is incomplete, where the store doesn't say so yet.
    pub fn log_error(&self, task: TaskId) -> Option<String> {
        let running = self.log_errors.range((task, 0)..=(task, u32::MAX)).next().map(|(_, why)| why.clone());
        running.or_else(|| self.scheduler.jobs().unstored_log_error(task))
    }

    fn add_log_error(&mut self, end: &mut End) {
        let known = self.log_errors.remove(&(end.run.task, end.run.attempt));
        end.log_error = end.log_error.take().or(known);
    }

    pub fn log_grew(&mut self, log: LogId) {
        self.outputs.extend(self.clients.send(log.task.job, ToRunClient::Elsewhere(log.task)));
    }

    pub fn executor_disconnected(&mut self, peer: Peer, silence: Duration) {
        if let Some(id) = self.executors.close(peer) {
            self.handle(Event::Disconnected(id, self.scheduler.now() - silence));
            self.polling.hurry();
        }
    }

    pub fn answered(&mut self, id: ExecutorId, answer: Result<(), AskError>) {
        self.handle(Event::Answered(id, answer));
        self.polling.hurry();
    }

    /// `read_spool` gives what was left in the spool of a name.
    pub fn polled(
        &mut self,
        promise: Promise,
        reports: Result<Vec<AllocationReport>, String>,
        read_spool: impl Fn(&str) -> Spooled,
    ) {
        self.polling.ended(self.scheduler.now());
        if let (Ok(reports), true) = (&reports, self.scheduler.settings().is_local()) {
            let granted = reports.iter().filter(|report| report.standing == AllocationState::Granted);
            let alive: BTreeSet<ExecutorId> = granted.map(|report| report.id).collect();
            for &id in self.scheduler.local_executors().difference(&alive) {
                let name = id.under(&self.settings.prefix);
                let (results, unfinished) = read_spool(&name).into_runs();
                let runs = results.iter().map(|end| &end.run).chain(unfinished.iter().flatten());
                if self.recall(runs.map(|run| run.task.job)).is_err() {
                    return;
                }
                self.handle(match unfinished {
                    Some(unfinished) => Event::Journal(id, results, unfinished),
                    None => Event::Steps(id, results.into_iter().map(Step::Ended).collect()),
                });
                self.when_safe(Output::RemoveSpool(name), GROUP);
            }
        }
        self.handle(Event::Polled(promise, reports));
    }

    /// `supervisor` is the process that the call names, if that is the child of the client.
    pub fn client_connected(&mut self, peer: Peer, call: Call, supervisor: Option<ProcessId>) {
        let input = call.input;
        let (job, supervisor) = match self.identify_client(call, supervisor) {
            Ok(identified) => identified,
            Err(error) => {
                return self.outputs.extend([Output::ToClient(peer, ToRunClient::Refused(error)), Output::Close(peer)]);
            }
        };
        self.clients.set_link(job, supervisor, Some((peer, input)));
        self.handle(Event::ClientConnected(job, true));
        self.settle();
        match self.scheduler.assignment(job.task(0)) {
            Some(_) => self.clients.place_after_write(job),
            None => {
                let reason = self.scheduler.view().task(job.task(0)).and_then(|task| task.reason);
                self.outputs.extend(self.clients.send(job, ToRunClient::Queued { task: job.task(0), reason }));
            }
        }
    }

    fn identify_client(&mut self, call: Call, supervisor: Option<ProcessId>) -> Result<(JobId, ProcessId), Error> {
        let known = supervisor.as_ref().and_then(|supervisor| self.clients.with_supervisor(supervisor));
        let job = match (known, call.task, supervisor) {
            // Its program was never stored.
            (Some(job), ..) => {
                payloads::payload(call.submission).map(|payload| self.payloads.insert(job, payload)).map(|()| job)?
            }
            // It ended while its client was out of contact.
            (None, Some(task), _) => self.recall([task.job]).map(|()| task.job)?,
            (None, None, Some(supervisor)) => self.submit(call.submission, Some(supervisor))?,
            (None, None, None) => {
                return Err(Error::refused(
                    "the core can't see this process, as from inside a container; use `gpudeck submit`",
                ));
            }
        };
        let supervisor = self.scheduler.jobs().find(job.into())?.record().run_client.clone();
        Ok((job, supervisor.ok_or(Refusal::NoSuchTask(job.into()))?))
    }

    /// Tells the client of a running task where that runs.
    fn place_client(&mut self, job: JobId) {
        let Some(running) = self.scheduler.cluster().task(job.task(0)) else { return };
        let (assignment, name) = (running.assignment.clone(), self.settings.client_name(job));
        if !running.with_client {
            self.outputs.extend(self.clients.send(job, ToRunClient::Elsewhere(job.task(0))));
        } else if assignment.stopping.is_none()
            && self.clients.input(job).is_some()
            && let Some(launch) = self.launch(assignment.executor, assignment.run)
        {
            let (launch, result_spool) =
                (Launch { relay: None, ..launch }.into(), self.settings.spool_folder.join(&name));
            let granted = ToRunClient::Granted { launch, terms: self.terms(assignment.executor, name), result_spool };
            self.outputs.extend(self.clients.send(job, granted));
        }
    }

    pub fn client_said(&mut self, peer: Peer, message: FromRunClient) {
        let Some(job) = self.clients.on_link(peer) else { return };
        match (message, self.scheduler.assignment(job.task(0))) {
            (FromRunClient::Ended(mut end), assignment) if end.run.task.job == job => {
                // A task on another host ends only by its executor's word.
                if self.scheduler.cluster().task(job.task(0)).is_some_and(|running| !running.with_client) {
                    return;
                }
                // A user is charged for as long as this core has kept the GPUs for them, whatever they report.
                let has_user = self.scheduler.jobs().get(job).is_some_and(|job| job.record().user.is_some());
                if let Some(started) =
                    assignment.map(|one| one.run.started).filter(|&at| has_user && at >= self.started_at)
                {
                    end.lasted_ms = self.scheduler.now().since(started).as_millis() as u64;
                }
                self.handle(Event::ClientEnded(end));
                self.durability.write_within(Duration::ZERO, self.scheduler.now());
            }
            (FromRunClient::Relay(relay), Some(assignment)) => {
                self.outputs.extend(self.executors.send(assignment.executor, ToExecutor::Relay(job.task(0), relay)));
            }
            _ => {}
        }
    }

    pub fn client_disconnected(&mut self, peer: Peer) {
        if let Some(job) = self.clients.on_link(peer) {
            self.clients.disconnect(job);
            self.handle(Event::ClientConnected(job, false));
            self.outputs.extend(self.clients.watch(job));
        }
    }

    /// Answers `Output::WatchClient`, with the results in the client's spool.
    pub fn client_gone(&mut self, job: JobId, spooled: Vec<End>) {
        self.clients.watch_ended(job);
        let is_stopping =
            self.scheduler.assignment(job.task(0)).is_some_and(|assignment| assignment.stopping.is_some());
        // A client that is in contact reports for itself, unless it is suspended while its task is being stopped.
        if spooled.is_empty() && self.clients.input(job).is_some() && !is_stopping {
            return;
        }
        for end in spooled.into_iter().filter(|end| end.run.task.job == job) {
            self.handle(Event::ClientEnded(end));
            self.when_safe(Output::RemoveSpool(self.settings.client_name(job)), GROUP);
        }
        self.handle(Event::ClientGone(job));
    }

    /// Tells the clients of tasks that have ended. A client keeps no copy of a result once it is answered.
    fn answer_clients(&mut self, is_written: bool) {
        for id in self.clients.jobs() {
            let job = self.scheduler.jobs().get(id).filter(|job| job.record().ended_at.is_some());
            let Some(outcome) = job.and_then(Job::last_outcome).filter(|last| is_written || last.attempt.is_none())
            else {
                continue;
            };
            let code = outcome.attempt.as_ref().and_then(|attempt| attempt.exit_code);
            let over = ToRunClient::Over { code, reason: outcome.reason.clone(), reason_code: outcome.code };
            self.outputs.extend(self.clients.send(id, over));
            self.clients.remove(id);
        }
    }

    /// The last call. When the core stops for good, the `run`s that still wait never will run.
    pub fn close(&mut self) -> Result<(), Error> {
        for job in if self.scheduler.is_stopping() { self.clients.jobs() } else { Vec::new() } {
            let over = ToRunClient::Over { code: None, reason: Some("the core was stopped".into()), reason_code: None };
            self.outputs.extend(self.clients.send(job, over));
            self.clients.remove(job);
            self.handle(Event::ClientGone(job));
        }
        self.write()
    }
}
