//! The scheduler: an event in, effects out. It reads no clock and does no I/O.
//!
//! Its parts own their state, and `Scheduler` only passes each event to the parts that it concerns. The caller feeds it
//! commands and events, calls `settle`, carries out `take_effects`, and has `store` write the changes.

mod attempts;
mod class;
mod cluster;
mod commands;
mod context;
mod jobs;
mod placement;
mod policy;
mod provision;
mod reason;
mod settings;
#[cfg(test)]
pub mod tests;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use attempts::Attempts;
use class::SchedulingClass;
pub use cluster::Executor;
use cluster::{Cluster, Contact, Lifecycle};
use commands::executors::declare_dead;
use context::Context;
pub use context::Effect;
pub use jobs::Job;
use jobs::Jobs;
use placement::{Plan, State};
use policy::Policy;
use provision::{Deaths, Provision, Request};
pub use reason::Refusal;
pub use settings::Settings;
pub use view::{Backlog, LiveView, View};

use crate::api::{Command, Reply, Rerun, Submission};
use crate::link::{End, Hello, REVISION, Step};
use crate::model::{
    Address, AllocationReport, AskError, Counts, ExecutorId, GPU, JobId, ProcessId, Promise, Reading, Resources,
    Severity, Shape, TaskId, TaskSelector, Time,
};
use crate::record::{Assignment, Changes, ExecutorOrigin, GpuTime, JobHistory, Leaving, Phase, Saved};

#[derive(Clone, Debug)]
pub enum Event {
    Steps(ExecutorId, Vec<Step>),
    /// All that a dead executor had: its results, and the runs that it had started and that have none.
    Journal(ExecutorId, Vec<End>, Vec<crate::model::Run>),
    Revoked(ExecutorId, u64),
    /// The executor is shutting down of its own accord.
    Leaving(ExecutorId),
    Goodbye(ExecutorId),
    /// The executor's link closed, or has been silent since this time.
    Disconnected(ExecutorId, Time),
    /// Telemetry from an executor's host, or from the core's own.
    Readings(Option<ExecutorId>, BTreeMap<Address, Reading>),
    /// Placement has waited long enough for the first readings.
    NoReadings,
    Leases(ExecutorId, BTreeMap<Address, String>),
    Answered(ExecutorId, Result<(), AskError>),
    Polled(Promise, Result<Vec<AllocationReport>, String>),
    /// How long executors live. A manager may learn that only from its first grant.
    Lifetime(Option<Duration>),
    /// The client of a `run` is in contact, or no longer.
    ClientConnected(JobId, bool),
    ClientEnded(End),
    /// The client is dead, and so is every process that it started.
    ClientGone(JobId),
    /// Retention has removed stored jobs with these counts.
    Expired(Counts),
    Note(Severity, String),
}

pub struct Scheduler {
    jobs: Jobs,
    cluster: Cluster,
    policy: Policy,
    provision: Provision,
    context: Context,
    /// The latest plan.
    plan: Plan,
}

impl Scheduler {
    /// `has_new_settings` says that the settings that shape executors differ from those of the core that saved this.
    pub fn restore(settings: Settings, saved: Saved, has_new_settings: bool, now: Time) -> Self {
        let Saved { meta, jobs, assignments, executors, events } = saved;
        let (departed, executors): (Vec<_>, Vec<_>) =
            executors.into_iter().partition(|record| record.phase == Phase::Gone);
        let policy = Policy::new(settings.policy.clone(), &meta);
        let mut scheduler = Self {
            jobs: Jobs::new(policy.rank(), &meta),
            cluster: Cluster::new(departed, &meta),
            policy,
            provision: Provision::new(&meta),
            context: Context::new(settings, now, events),
            plan: Plan::default(),
        };
        let Self { cluster, provision, context, .. } = &mut scheduler;
        let last_job = jobs.iter().map(|job| job.record.id).fold(JobId(meta.last_job), JobId::max);
        for mut record in executors {
            let (id, is_local) = (record.id, record.launched_by == ExecutorOrigin::Local);
            // The machine may have been renamed, and its GPUs are still the same ones.
            if is_local {
                record.host = context.settings().host.clone();
            }
            if record.phase != Phase::Wanted {
                cluster.hosts_mut().acquire(&record);
            }
            let is_outdated = has_new_settings && record.launched_by != ExecutorOrigin::Manual;
            if record.phase != Phase::Live {
                provision.restore_request(record, context);
                if is_outdated {
                    provision.withdraw(id, context);
                }
                continue;
            }
            cluster.insert(record, if is_local { now } else { meta.saved_at.min(now) }, now);
            cluster.apply_disabled_gpus(id, context.settings());
            if meta.ahead_of_store.as_ref().map_or(is_local, |ahead| ahead.contains(&id)) {
                cluster.prefetch_mut().set_unreconciled(id, last_job);
            }
            if is_outdated {
                cluster.amend(id, |executor| executor.leave(Leaving::Outdated, "the settings have changed"));
            }
        }
        if has_new_settings || meta.target.is_none() {
            provision.reset_target(cluster, context);
        }
        let ids: Vec<JobId> = jobs.iter().map(|job| job.record.id).collect();
        for history in jobs {
            scheduler.jobs.insert(history);
        }
        for assignment in assignments {
            let (task, mut attempts) = (assignment.run.task, scheduler.attempts());
            attempts.book(assignment);
            attempts.send_stop(task);
        }
        for id in ids {
            scheduler.jobs.link(id, now);
        }
        scheduler
    }

    fn state(&self) -> State<'_> {
        let Self { jobs, cluster, policy, provision, context, .. } = self;
        State { jobs, cluster, policy, provision, context }
    }

    fn attempts(&mut self) -> Attempts<'_> {
        self.parts().1
    }

    fn parts(&mut self) -> (&mut Provision, Attempts<'_>) {
        (&mut self.provision, Attempts { jobs: &mut self.jobs, cluster: &mut self.cluster, context: &mut self.context })
    }

    /// Call before anything that happens at `now`.
    pub fn advance(&mut self, now: Time) {
        self.context.advance(now);
    }

    /// The job that a submission would be. Nothing changes until it is stored and `enqueue`d.
    pub fn admit(&self, submission: &Submission, run_client: Option<ProcessId>) -> Result<JobHistory, Refusal> {
        let mut job = jobs::admission::new_job(self.jobs.next_id(), submission, run_client, &self.context)?;
        if let Some(share) =
            self.cluster.share_holding(&submission.constraints).filter(|_| !submission.resources.contains_key(GPU))
        {
            job.record.needs.resources.insert(GPU.into(), share);
        }
        self.admit_job(job, submission.force)
    }

    /// As `admit`, for a copy of an earlier job.
    pub fn admit_rerun(&self, original: JobHistory, rerun: &Rerun) -> Result<JobHistory, Refusal> {
        self.admit_job(commands::steer::copy(original, rerun, self.jobs.next_id(), self.now())?, rerun.changes.force)
    }

    fn admit_job(&self, job: JobHistory, force: bool) -> Result<JobHistory, Refusal> {
        if self.context.is_stopping() {
            return Err(Refusal::CoreStopping);
        }
        for &dependency in job.record.after.iter().chain(&job.record.controls.after_any) {
            self.jobs.find(dependency)?;
        }
        if let Some(&failed) = job.record.after.iter().find(|&&on| self.jobs.has_succeeded(on) == Some(false)) {
            return Err(Refusal::AlreadyFailed(failed));
        }
        match placement::unschedulable(&SchedulingClass::of(&job.record), self.state()) {
            Some(reason) if !force => Err(Refusal::Unschedulable(reason)),
            _ => Ok(job),
        }
    }

    /// Takes in a stored job: a new one, or an ended one that a command or a report is about to name.
    pub fn enqueue(&mut self, history: JobHistory) {
        let id = history.record.id;
        self.jobs.insert(history);
        self.jobs.link(id, self.context.now());
    }

    /// The jobs that a command names, and for a retry the jobs that those follow, as far as they are in memory. The caller
    /// `enqueue`s them first, because a job that is not in memory counts as one that succeeded.
    pub fn jobs_needed_by(&self, command: &Command) -> Vec<JobId> {
        let ids = match command {
            Command::Cancel { ids } | Command::Retry { ids } | Command::Hold { ids } | Command::Release { ids } => {
                ids.as_slice()
            }
            Command::Update { id, .. } => return vec![id.job],
            Command::Prioritise { id, .. } => std::slice::from_ref(id),
            _ => &[],
        };
        let mut needed: Vec<JobId> =
            commands::jobs::selectors(ids).unwrap_or_default().iter().map(|one| one.job).collect();
        if matches!(command, Command::Retry { .. }) {
            let retried = needed.iter().filter_map(|&id| self.jobs.get(id));
            needed.extend(retried.flat_map(|job| &job.record().after).map(|on| on.job).collect::<Vec<JobId>>());
        }
        needed
    }

    /// Carries out any command but a submission, which goes through `admit`.
    pub fn command(&mut self, command: &Command) -> Result<Reply, Refusal> {
        use commands::jobs::{self, selectors};
        use commands::{executors, gpus, steer};
        let last_id = self.provision.ledger().last_id();
        let Self { jobs, cluster, policy, provision, context, .. } = self;
        let message = match command {
            Command::Stop { force } => executors::stop_all(*force, provision, Attempts { jobs, cluster, context }),
            _ if context.is_stopping() => Err(Refusal::CoreStopping),
            Command::Cancel { ids } => jobs::cancel(&selectors(ids)?, Attempts { jobs, cluster, context }),
            Command::Retry { ids } => jobs::retry(&selectors(ids)?, jobs, context.now()),
            Command::Prioritise { id, priority } => jobs::prioritise(id, *priority, jobs),
            Command::Hold { ids } => steer::set_held(&selectors(ids)?, true, jobs),
            Command::Release { ids } => steer::set_held(&selectors(ids)?, false, jobs),
            Command::Update { id, changes } => {
                let record = steer::updated(*id, changes, jobs)?;
                let state = State { jobs, cluster, policy, provision, context };
                // Running tasks get a new time limit too, so not even `force` may pass a user's limits.
                if let Some(limit) =
                    policy.limit(&SchedulingClass::of(&record), 0.0).filter(|_| changes.time_limit_ms.is_some())
                {
                    return Err(Refusal::Unschedulable(limit));
                }
                let is_moved = changes.changes_needs() || changes.time_limit_ms.is_some();
                if let Some(reason) = placement::unschedulable(&SchedulingClass::of(&record), state)
                    .filter(|_| is_moved && !changes.force)
                {
                    return Err(Refusal::Unschedulable(reason));
                }
                if let Some(executor) = cluster.prefetch().in_doubt().next().filter(|_| changes.changes_needs()) {
                    return Err(Refusal::AwaitsExecutor(executor));
                }
                Ok(steer::update(record, Attempts { jobs, cluster, context }))
            }
            Command::DisableGpu { host, address, reason } => {
                gpus::disable(host.as_deref(), address, reason.as_deref(), cluster, context.settings())
            }
            Command::EnableGpu { host, address } => gpus::enable(host.as_deref(), address, cluster, context.settings()),
            Command::Pause { paused } => {
                policy.set_paused(*paused);
                Ok(if *paused { "the queue is paused; running tasks carry on" } else { "the queue is running" }.into())
            }
            Command::Request { count, gpus } => executors::request(*count, *gpus, provision, cluster, context),
            Command::Target { count } => executors::retarget(*count, provision, cluster, context),
            Command::Kill { ids, force, replace } => {
                executors::kill(ids, *force, *replace, provision, Attempts { jobs, cluster, context })
            }
            Command::Drain { ids } => executors::drain(ids, provision, cluster),
            Command::Withdraw { ids } => executors::withdraw(ids, provision, cluster, context),
            Command::Submit(_) | Command::Rerun(_) | Command::Reload | Command::Leave | Command::View(_) => {
                Err(Refusal::Invalid("that is not a command for the scheduler".into()))
            }
        }?;
        self.context.log(Severity::Info, message.clone());
        self.retire();
        self.provision.grow(&mut self.cluster, &mut self.context);
        let made = self.provision.ledger().iter().map(|request| request.record().id).filter(|&id| id > last_id);
        Ok(Reply { message, ids: made.map(ExecutorId::as_request).collect() })
    }

    /// While a command waits to know which tasks have started, none is prefetched.
    pub fn suspend_prefetch(&mut self, is_suspended: bool) {
        self.cluster.prefetch_mut().set_suspended(is_suspended);
    }

    /// `settings` must shape executors as the present ones do.
    pub fn reload(&mut self, settings: Settings) {
        self.policy.set_terms(settings.policy.clone());
        self.jobs.set_rank(self.policy.rank());
        self.context.set_settings(settings);
    }

    /// Why the selected work can't all end until somebody acts.
    pub fn stall(&self, selectors: &[TaskSelector]) -> Option<String> {
        let waits = |one: &TaskSelector| self.jobs.get(one.job).is_some_and(|job| job.counts(one.index).pending > 0);
        if self.policy.is_paused() && selectors.iter().any(waits) {
            return Some(format!("{} until `gpudeck resume`", reason::Reason::Paused));
        }
        self.jobs.hold_behind(selectors).map(|(job, reason)| format!("job {job} is {reason}"))
    }

    /// Takes in an executor, new or returning.
    pub fn register(&mut self, hello: Hello) -> Result<ExecutorId, Refusal> {
        let known = match hello.id {
            Some(id) => self.cluster.get(id),
            None => self.cluster.iter().find(|executor| executor.record().nonce.as_ref() == Some(&hello.nonce)),
        };
        let id = match known {
            Some(executor) if executor.may_reconnect(&hello.nonce) => executor.id(),
            Some(executor) => return Err(Refusal::Unwanted(executor.id())),
            None => self.provision.register(&hello, &mut self.cluster, &mut self.context)?,
        };
        let expires_at = hello.lifetime.map(|left| self.context.now() + left);
        self.cluster.edit(id, |executor| executor.connect(expires_at));
        if hello.revision < REVISION {
            self.cluster.amend(id, |executor| {
                let leaving = if executor.is(ExecutorOrigin::Manual) { Leaving::Drained } else { Leaving::Outdated };
                executor.leave(leaving, "it is of an earlier gpudeck");
            });
        }
        self.attempts().reconcile(id, hello.results, hello.running);
        Ok(id)
    }

    pub fn handle(&mut self, event: Event) {
        let Self { jobs, cluster, provision, context, .. } = self;
        match event {
            Event::Steps(id, steps) => steps.into_iter().for_each(|step| self.attempts().report(id, step)),
            Event::Journal(id, results, unfinished) => self.attempts().reconcile(id, results, unfinished),
            Event::Revoked(id, epoch) => cluster.prefetch_mut().revoked(id, epoch),
            Event::Leaving(id) => drop(cluster.edit(id, |executor| executor.set_contact(Contact::Closing))),
            Event::Goodbye(id) => self.goodbye(id),
            Event::Disconnected(id, since) => {
                cluster.prefetch_mut().forget(id);
                cluster.edit(id, |executor| executor.set_contact(Contact::Silent { since }));
            }
            Event::Readings(from, readings) => {
                for (task, seconds) in cluster.read(from, readings, context) {
                    jobs.add_gpu_time(task.job, GpuTime { held: 0.0, used: Some(seconds) });
                }
            }
            Event::NoReadings => cluster.go_without_readings(),
            Event::Leases(id, leases) => drop(cluster.edit(id, |executor| executor.set_leases(leases))),
            Event::Answered(id, answer) => provision.answered(id, answer, cluster, context),
            Event::Polled(promise, reports) => {
                let deaths = provision.polled(promise, reports, cluster, context);
                self.declare_dead(deaths);
            }
            Event::Lifetime(lifetime) => context.set_lifetime(lifetime),
            Event::ClientConnected(job, connected) => drop(jobs.edit(job, |job| job.set_client_connected(connected))),
            Event::ClientEnded(end) => self.attempts().conclude(end),
            Event::ClientGone(job) => self.attempts().client_gone(job),
            Event::Expired(counts) => jobs.recount(counts, Counts::default()),
            Event::Note(severity, text) => context.log(severity, text),
        }
    }

    /// The executor has reported every task that it had, so the rest never reached it.
    fn goodbye(&mut self, id: ExecutorId) {
        self.attempts().reconcile(id, Vec::new(), Vec::new());
        let Some(executor) = self.cluster.get(id).filter(|executor| executor.is(ExecutorOrigin::Manual)) else {
            return;
        };
        if executor.is_staying() {
            self.provision.lower_target(&self.cluster, &self.context);
            self.cluster.amend(id, |executor| executor.leave(Leaving::Dismissed, "stopped on its own host"));
        }
        self.declare_dead(vec![(id, "it is gone".into())]);
    }

    fn declare_dead(&mut self, deaths: Deaths) {
        let (provision, mut attempts) = self.parts();
        for (id, cause) in deaths {
            declare_dead(id, cause, provision, &mut attempts);
        }
    }

    fn retire(&mut self) {
        while let deaths = self.provision.retire(&mut self.cluster, &mut self.context)
            && !deaths.is_empty()
        {
            self.declare_dead(deaths);
        }
    }

    /// Decides everything that follows from what has happened. Returns when it must be called again if nothing else does.
    pub fn settle(&mut self) -> Option<Time> {
        self.context.take_alarm();
        self.cluster.lift_throttles(&mut self.context);
        self.retire();
        self.cluster.end_exclusions(&mut self.context);
        for (uid, gpu_seconds) in self.jobs.take_uncharged() {
            self.policy.charge(uid, gpu_seconds, self.context.now());
        }
        self.cluster.mark_overdue(&mut self.context);
        self.jobs.set_awaited(self.cluster.prefetch().awaited());
        self.start_tasks();
        self.provision.follow_backlog(
            self.jobs.queues(),
            self.policy.is_paused(),
            &mut self.cluster,
            &mut self.context,
        );
        self.retire();
        self.provision.grow(&mut self.cluster, &mut self.context);
        let (wanted, now) = (placement::prefetch(self.state()), self.context.now());
        let run = |task: TaskId, port: u16| attempts::next_run(&self.jobs, task, Resources::new(), port, now);
        self.cluster.set_prefetched(wanted, run, &mut self.context);
        self.context.take_alarm()
    }

    fn start_tasks(&mut self) {
        loop {
            let (mut plan, mut has_started) = (self.plan.successor(), false);
            while let Some((task, fit)) = plan.next_start(self.state()) {
                self.attempts().start(task, fit.executor, fit.addresses);
                has_started = true;
            }
            // A start can move a reservation, and so leave room for another task.
            let is_final = !has_started || !plan.has_reservations();
            self.plan = plan;
            if is_final {
                return;
            }
        }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.context.take_effects()
    }

    pub fn has_unstored(&self) -> bool {
        self.jobs.has_unstored()
            || self.cluster.has_unstored()
            || self.provision.has_unstored(&self.context)
            || self.context.unstored_events() > 0
    }

    /// All that the store lacks, for one transaction. The same is offered again until `mark_stored`.
    pub fn changes(&self) -> Changes {
        let mut changes =
            Changes { events: self.context.latest_events(self.context.unstored_events()), ..Changes::default() };
        self.policy.export(&mut changes.meta);
        self.jobs.export(&mut changes);
        self.provision.export(&mut changes, &self.context);
        self.cluster.export(&mut changes, self.context.now());
        changes
    }

    /// Jobs whose end is stored leave memory, and their ids are returned.
    pub fn mark_stored(&mut self) -> Vec<JobId> {
        self.context.mark_stored();
        self.cluster.mark_stored();
        self.provision.mark_stored(&self.context);
        self.jobs.mark_stored()
    }

    pub fn view(&self) -> View<'_> {
        View::new(&self.plan, self.state())
    }

    pub fn jobs(&self) -> &Jobs {
        &self.jobs
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn provision(&self) -> &Provision {
        &self.provision
    }

    pub fn settings(&self) -> &Settings {
        self.context.settings()
    }

    pub fn now(&self) -> Time {
        self.context.now()
    }

    /// The size of a request or an executor.
    pub fn shape_of(&self, id: ExecutorId) -> Result<&Shape, Refusal> {
        let record =
            self.provision.ledger().get(id).map(Request::record).or(self.cluster.get(id).map(Executor::record));
        record.map(|record| &record.shape).ok_or(Refusal::Unwanted(id))
    }

    pub fn assignment(&self, task: TaskId) -> Option<&Assignment> {
        self.cluster.task(task).map(|running| &running.assignment)
    }

    /// The local executors that have registered and are not known to be dead.
    pub fn local_executors(&self) -> BTreeSet<ExecutorId> {
        self.cluster
            .iter()
            .filter(|one| one.is(ExecutorOrigin::Local) && one.lifecycle() != Lifecycle::Dead)
            .map(|one| one.id())
            .collect()
    }

    /// Every local executor that can be had has registered, or has been silent for long enough to be shown as lost.
    pub fn is_ready(&self) -> bool {
        let (settings, now) = (self.settings(), self.now());
        let is_starting = settings.is_local() && self.provision.ledger().iter().any(|request| request.is_sent());
        let mut local = self.cluster.iter().filter(|executor| executor.is(ExecutorOrigin::Local));
        let is_changing = local.any(|executor| match executor.silent_since() {
            Some(since) => now.since(since) < settings.heartbeat_timeout,
            // It is making way for another, and goes in a moment.
            None => executor.record().leaving == Some(Leaving::Dismissed),
        });
        self.cluster.has_readings() && !is_starting && !is_changing
    }

    /// Whether the indexes agree with what they stand for.
    #[cfg(test)]
    pub fn audit(&self) {
        self.jobs.audit();
        self.cluster.audit();
        assert_eq!(self.cluster.tasks(..).count() as u64, self.jobs.counts().running, "the running count");
    }

    pub fn is_stopping(&self) -> bool {
        self.context.is_stopping()
    }

    /// A stop was asked for, and every executor is gone.
    pub fn has_stopped(&self) -> bool {
        self.is_stopping() && self.provision.len(&self.cluster) == 0
    }
}
