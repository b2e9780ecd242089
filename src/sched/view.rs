//! The scheduler's state as viewers see it. What has ended is read from the store.

use std::collections::BTreeMap;

use super::cluster::{Contact, Executor, Group, Lifecycle, RunningTask};
use super::jobs::{Job, Tries};
use super::placement::{Explanation, Forecast, Plan, State};
use super::provision::{Request, RequestState};
use super::reason::GpuProblem;
use super::reason::Reason;
use crate::api::{
    self, AddressView, DriverView, DynamicView, ExecutorView, JobView, RequestView, Selection, Snapshot, SourceView,
    SpareView, Summary, TaskView, Usage, WorkerView,
};
use crate::model::text::brief;
use crate::model::{ExecutorId, ExecutorState, GPU, Indices, JobId, Promise, Share, TaskId, TaskState, Time};
use crate::record::{Assignment, ExecutorRecord, JobRecord};
use crate::view::{self, hours};

/// A job's pending tasks, still as ranges: a million rows take too long to make on the core's thread.
#[derive(Debug)]
pub struct Backlog {
    record: JobRecord,
    indices: Indices,
    tries: BTreeMap<u32, Tries>,
    first: Option<u32>,
    starts: BTreeMap<u32, Time>,
    /// Why the job's first pending task waits, and why its others do.
    reasons: (Reason, Reason),
}

impl Backlog {
    pub fn tasks(&self) -> impl Iterator<Item = TaskView> {
        let [first, others] = [&self.reasons.0, &self.reasons.1].map(|reason| (reason.to_string(), reason.code()));
        self.indices.iter().map(move |index| {
            let (mut reason, code) = if Some(index) == self.first { first.clone() } else { others.clone() };
            let Tries { attempts, note, .. } = self.tries.get(&index).cloned().unwrap_or_default();
            if let Some(note) = note {
                reason += &format!(" (queued again after attempt {attempts}: {note})");
            }
            TaskView {
                attempts,
                reason_code: Some(code),
                starts_at: self.starts.get(&index).copied(),
                ..view::task(&self.record, index, TaskState::Pending, Some(reason))
            }
        })
    }
}

/// A snapshot with its running tasks, and the pending ones that follow them. Each list has up to one row more than the
/// selection allows, to show that it was cut.
#[derive(Debug)]
pub struct LiveView {
    pub snapshot: Snapshot,
    pub backlog: Vec<Backlog>,
}

pub struct View<'a> {
    state: State<'a>,
    explanation: Explanation<'a>,
    forecast: Option<Forecast>,
}

impl<'a> View<'a> {
    pub fn new(plan: &Plan, state: State<'a>) -> Self {
        Self { state, explanation: Explanation::new(plan, state), forecast: None }
    }

    fn forecast(&mut self) -> &Forecast {
        self.forecast.get_or_insert_with(|| Forecast::new(self.state))
    }

    pub fn snapshot(&mut self, selection: &Selection) -> LiveView {
        let (State { jobs, cluster, provision, context, .. }, most) = (self.state, selection.limit + 1);
        let mut snapshot = Snapshot::new(context.now(), self.summary());
        let is_chosen =
            |id: ExecutorId| selection.executor.is_none() || selection.wants_executor(Some(&id.to_string()));
        let live = cluster.iter().filter(|executor| is_chosen(executor.id())).map(|executor| self.executor(executor));
        let departed = cluster.departed().filter(|record| is_chosen(record.id)).map(executor_row);
        snapshot.executors = live.chain(departed).take(most).collect();
        snapshot.requests = provision.ledger().wanted().take(most).map(|request| self.request(request)).collect();
        snapshot.workers.extend(self.worker());
        snapshot.events = context.latest_events(selection.limit);

        let is_unfiltered = selection.job.is_none() && selection.name.is_none();
        let is_wanted = |job: &&Job| {
            selection.wants_user(job.record().user.as_ref())
                && (is_unfiltered || selection.wants_job(&job.id().to_string(), &job.record().name))
        };
        let job_of = |task: &RunningTask| jobs.get(task.assignment.run.task.job).filter(is_wanted);
        if selection.wants_state(TaskState::Running) {
            let running = cluster.tasks(..).filter(|task| is_chosen(task.assignment.executor));
            snapshot.tasks =
                running.filter_map(|task| Some(running_row(job_of(task)?, &task.assignment))).take(most).collect();
        }
        let mut only_running: Vec<&Job> =
            cluster.tasks(..).filter_map(job_of).filter(|job| job.next_task().is_none()).collect();
        only_running.dedup_by_key(|job| job.id());
        let unfinished = self.state.waiting().filter(is_wanted).chain(only_running);
        let in_state = unfinished.filter(|job| selection.state.is_none_or(|state| job.record().counts.get(state) > 0));
        snapshot.jobs = in_state.take(most).map(|job| self.job(job)).collect();

        let mut room = (most - snapshot.tasks.len()).min(selection.per_state.map_or(most, |each| each + 1));
        let mut backlog = Vec::new();
        for job in self.state.waiting().filter(is_wanted) {
            if room == 0 || !selection.wants_state(TaskState::Pending) || selection.executor.is_some() {
                break;
            }
            let indices = job.tasks(TaskState::Pending).first_few(room);
            room -= indices.len() as usize;
            backlog.push(self.backlog(job, indices));
        }
        LiveView { snapshot, backlog }
    }

    fn backlog(&mut self, job: &Job, indices: Indices) -> Backlog {
        let tries = indices.ranges().flat_map(|range| job.tries().range(range));
        Backlog {
            record: job.record().clone(),
            tries: tries.map(|(index, tries)| (*index, tries.clone())).collect(),
            first: job.tasks(TaskState::Pending).first(),
            starts: self.forecast().starts(job.id()).collect(),
            reasons: self.explanation.reasons(job),
            indices,
        }
    }

    /// A task that is pending or running.
    pub fn task(&mut self, task: TaskId) -> Option<TaskView> {
        let job = self.state.jobs.get(task.job)?;
        match (self.state.cluster.task(task), job.state(task.index)?) {
            (Some(running), _) => Some(running_row(job, &running.assignment)),
            (None, TaskState::Pending) => self.backlog(job, (task.index..task.index + 1).into()).tasks().next(),
            _ => None,
        }
    }

    pub fn job(&mut self, job: &Job) -> JobView {
        let pending = job.tasks(TaskState::Pending);
        let reason = (!pending.is_empty()).then(|| self.explanation.reasons(job).0);
        JobView {
            waiting: (!pending.is_empty()).then(|| pending.abridged(4)),
            starts_at: reason.as_ref().and_then(|_| self.forecast().starts(job.id()).next()).map(|(_, start)| start),
            reason_code: reason.as_ref().map(Reason::code),
            reason: reason.map(|reason| reason.to_string()),
            gpu_hours_held: Some(hours(job.record().gpu_time.held + self.accruing(job.id(), job.id()))),
            ..view::job(job.record())
        }
    }

    /// The GPU seconds of the attempts of these jobs that are still running.
    fn accruing(&self, first: JobId, last: JobId) -> f64 {
        let each = |task: &RunningTask| {
            task.class.needs.gpus().as_f64() * self.state.context.now().since(task.assignment.run.started).as_secs_f64()
        };
        self.state.cluster.tasks(first.task(0)..=last.task(u32::MAX)).map(each).sum()
    }

    pub fn notices(&self) -> Vec<String> {
        let (State { cluster, provision, .. }, settings) = (self.state, self.state.context.settings());
        let has_no_gpus = || cluster.members(Group::Staying).all(|executor| executor.record().shape.count(GPU) == 0);
        let capped = provision.capped(cluster, settings).map(|why| format!("the target is not met: {why}"));
        let obstacle = provision.ledger().obstacle(settings).filter(|_| provision.len(cluster) > 0);
        [settings.no_gpus.clone().filter(|_| has_no_gpus()), capped, obstacle.map(|why| why.to_string())]
            .into_iter()
            .flatten()
            .collect()
    }

    fn summary(&self) -> Summary {
        let (State { jobs, cluster, policy, provision, context }, settings) =
            (self.state, self.state.context.settings());
        let held = jobs.gpu_time().held + self.accruing(JobId(0), jobs.next_id());
        Summary {
            source: SourceView {
                name: settings.host.clone(),
                manager: Some(settings.manager.clone()),
                ..SourceView::default()
            },
            target: Some(provision.target()),
            driver: DriverView { resources: Some(settings.driver.clone()) },
            counts: jobs.counts(),
            paused: policy.is_paused(),
            executor_shape: Some(settings.default_shape()),
            dynamic_allocation: settings.dynamic.map(|dynamic| DynamicView { min: dynamic.min, max: dynamic.max }),
            usage: Usage {
                gpu_hours_held: Some(hours(held)),
                gpu_hours_used: jobs.gpu_time().used.map(hours),
                gpu_hours_without_task: Some(hours((cluster.gpu_seconds_owned(context.now()) - held).max(0.0))),
            },
            notices: self.notices(),
            ..Summary::default()
        }
    }

    fn executor(&self, executor: &Executor) -> ExecutorView {
        let (mut view, context) = (executor_row(executor.record()), self.state.context);
        let silence = executor.silent_since().map(|since| context.now().since(since));
        let is_lost = executor.is_staying() && silence >= Some(context.settings().heartbeat_timeout);
        let (state, reason) = match (executor.lifecycle(), executor.contact()) {
            (Lifecycle::Dead, _) => (ExecutorState::Lost, None),
            _ if is_lost => (
                ExecutorState::Lost,
                silence.map(|span| format!("out of contact for {}; its tasks may still run", brief(span))),
            ),
            (Lifecycle::Serving, Contact::Connected) => (ExecutorState::Running, None),
            (Lifecycle::Serving, Contact::Silent { .. }) => (ExecutorState::Running, Some("reconnecting".into())),
            (Lifecycle::Surplus, _) => (ExecutorState::Draining, Some("above the target".into())),
            _ => (ExecutorState::Draining, Some("shutting down".into())),
        };
        (view.state, view.reason) = (state, view.reason.or(reason));
        (view.running, view.cores_used) = (executor.tasks().len() as u32, Some(executor.cores_used().as_f64()));
        for (resource, pool) in executor.pools() {
            let rows = pool.holders().map(|(address, holders)| {
                let device = executor.device(resource, address).filter(|_| silence.is_none());
                AddressView {
                    address: address.clone(),
                    used: Some(
                        holders.iter().fold(Share::NONE, |sum, &(_, share)| sum + share).min(Share::WHOLE).as_f64(),
                    ),
                    tasks: Some(holders.iter().map(|(task, _)| task.to_string()).collect()),
                    blocked: executor.problem(resource, address).filter(|_| silence.is_none()).map(ToString::to_string),
                    is_disabled: matches!(executor.problem(resource, address), Some(GpuProblem::Disabled(_))),
                    idle_since: device.and_then(|device| device.idle_since),
                    device: device.map(|device| device.reading.clone()),
                }
            });
            view.resources.insert(resource.clone(), rows.collect());
        }
        view
    }

    fn request(&self, request: &Request) -> RequestView {
        let (State { cluster, provision, .. }, settings, record) =
            (self.state, self.state.context.settings(), request.record());
        let is_granted = *request.state() == RequestState::Granted || (settings.is_local() && request.is_sent());
        RequestView {
            id: record.id.as_request(),
            state: if is_granted { api::RequestState::Starting } else { api::RequestState::Pending },
            reason: provision.request_reason(request, cluster, settings).to_string(),
            shape: Some(record.shape.clone()),
            promise: provision.promise().or(settings.is_local().then_some(Promise::Instant)),
            requested_at: Some(record.requested_at),
            origin: record.origin.clone(),
        }
    }

    /// The core's own host, with the addresses that no executor has.
    fn worker(&self) -> Option<WorkerView> {
        let (cluster, settings) = (self.state.cluster, self.state.context.settings());
        let mut resources: BTreeMap<String, Vec<SpareView>> = BTreeMap::new();
        for (all, usual_holder) in [(&settings.worker, None), (&settings.driver, Some("driver"))] {
            for (resource, addresses) in all {
                let spare = resources.entry(resource.clone()).or_default();
                for address in addresses {
                    let owner = cluster.hosts().owner(&settings.host, resource, address);
                    if owner.is_none_or(|id| cluster.get(id).is_none()) {
                        let device = cluster.unowned_device(resource, address);
                        let disabled =
                            cluster.disabled_on(&settings.host, settings).remove(address).filter(|_| resource == GPU);
                        spare.push(SpareView {
                            address: address.clone(),
                            holder: owner.map(ExecutorId::as_request).or(usual_holder.map(String::from)),
                            blocked: disabled
                                .as_ref()
                                .or(device.and_then(|device| device.problem.as_ref()))
                                .map(ToString::to_string),
                            is_disabled: disabled.is_some(),
                            device: device.map(|device| device.reading.clone()),
                        });
                    }
                }
            }
        }
        (!resources.is_empty()).then(|| WorkerView {
            id: settings.host.clone(),
            host: settings.host.clone(),
            resources,
        })
    }
}

fn running_row(job: &Job, assignment: &Assignment) -> TaskView {
    let (run, stop) = (&assignment.run, assignment.stopping.as_ref());
    TaskView {
        executor: Some(assignment.executor.to_string()),
        addresses: Some(run.addresses.clone()),
        attempts: run.attempt,
        started_at: Some(run.started),
        reason_code: stop.and_then(|stop| stop.code),
        ..view::task(
            job.record(),
            run.task.index,
            TaskState::Running,
            stop.map(|stop| format!("stopping: {}", stop.reason)),
        )
    }
}

/// An executor that is gone, or what the record alone tells of a live one.
fn executor_row(record: &ExecutorRecord) -> ExecutorView {
    ExecutorView {
        id: record.id.to_string(),
        host: record.host.clone(),
        state: if record.was_dismissed() { ExecutorState::Exited } else { ExecutorState::Lost },
        pid: record.pid,
        resources: record.resources.keys().map(|name| (name.clone(), Vec::new())).collect(),
        cores: record.shape.cores.map(|cores| cores.as_f64()),
        cores_used: Some(0.0),
        running: 0,
        started_at: record.started_at,
        ended_at: record.ended_at,
        expires_at: record.expires_at,
        reason: record.reason.clone(),
        origin: record.origin.clone(),
    }
}
