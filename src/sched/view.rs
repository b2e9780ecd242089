//! The scheduler's state as viewers see it. What has ended is read from the store.

use std::collections::BTreeMap;

use super::Sched;
use super::executor::Executor;
use super::job::{Job, Tries};
use super::reason::Reasons;
use super::roster::Group;
use crate::api::{
    AddressView, DriverView, DynamicView, ExecutorView, JobView, RequestState, RequestView, Selection, Snapshot,
    SourceView, SpareView, Summary, TaskView, Usage, WorkerView,
};
use crate::model::text::brief;
use crate::model::{AllocationState, ExecutorState, GPU, Indices, JobId, Promise, Share, TaskId, TaskState};
use crate::record::{Assignment, ExecutorOrigin, ExecutorRecord, JobRecord, Leaving};
use crate::view::hours;

/// A job's pending tasks, still as ranges: a million rows take too long to make on the core's thread.
#[derive(Debug)]
pub struct Backlog {
    record: JobRecord,
    indices: Indices,
    tries: BTreeMap<u32, Tries>,
    first: Option<u32>,
    reasons: (String, String),
}

impl Backlog {
    pub fn tasks(&self) -> impl Iterator<Item = TaskView> {
        self.indices.iter().map(|index| {
            let reason = if Some(index) == self.first { &self.reasons.0 } else { &self.reasons.1 };
            let tries = self.tries.get(&index);
            let reason = match tries.and_then(|tries| Some((tries.attempts, tries.note.as_ref()?))) {
                Some((attempt, note)) => format!("{reason} (queued again after attempt {attempt}: {note})"),
                None => reason.clone(),
            };
            let attempts = tries.map_or(0, |tries| tries.attempts);
            TaskView { attempts, ..crate::view::task(&self.record, index, TaskState::Pending, Some(reason)) }
        })
    }
}

/// A snapshot with its running tasks, and the pending ones that follow them. Each list has up to one
/// row more than the selection allows, to show that it was cut.
#[derive(Debug)]
pub struct LiveView {
    pub snapshot: Snapshot,
    pub backlog: Vec<Backlog>,
}

impl Sched {
    pub fn view(&self, selection: &Selection) -> LiveView {
        let (most, reasons) = (selection.limit + 1, self.reasons());
        let mut snapshot = Snapshot::new(self.now, self.summary());
        let chosen = |id: crate::model::ExecutorId| {
            selection.executor.is_none() || selection.wants_executor(Some(&id.to_string()))
        };
        let live = self.executors.values().filter(|executor| executor.is_live() && chosen(executor.record.id));
        let departed = self.departed.iter().filter(|record| chosen(record.id)).map(record_view);
        snapshot.executors = live.map(|executor| self.executor_view(executor)).chain(departed).take(most).collect();
        let requests = self.executors.values().filter(|executor| !executor.is_live() && executor.is_staying());
        snapshot.requests = requests.take(most).map(|request| self.request_view(request)).collect();
        snapshot.workers.extend(self.worker_view());
        snapshot.events = self.events.iter().skip(self.events.len().saturating_sub(selection.limit)).cloned().collect();

        let unfiltered = selection.job.is_none() && selection.name.is_none();
        let wanted = |job: &&Job| unfiltered || selection.wants_job(&job.record.id.to_string(), &job.record.name);
        if selection.wants_state(TaskState::Running) {
            let running = self.running.values().filter(|holding| chosen(holding.executor));
            let views = running
                .filter_map(|holding| Some(running_view(self.job(holding.run.task.job).filter(wanted)?, holding)));
            snapshot.tasks = views.take(most).collect();
        }
        let waiting = || self.queue.waiting.iter().filter_map(|(_, id)| self.job(*id)).filter(wanted);
        let mut busy: Vec<JobId> = self.running.keys().map(|task| task.job).collect();
        busy.dedup();
        let busy =
            busy.into_iter().filter_map(|id| self.job(id)).filter(wanted).filter(|job| job.record.counts.pending == 0);
        let jobs =
            waiting().chain(busy).filter(|job| selection.state.is_none_or(|state| job.record.counts.get(state) > 0));
        snapshot.jobs = jobs.take(most).map(|job| self.described(job, &reasons)).collect();

        let mut room = (most - snapshot.tasks.len()).min(selection.per_state.map_or(most, |each| each + 1));
        let mut backlog = Vec::new();
        for job in waiting().take_while(|_| selection.wants_state(TaskState::Pending) && selection.executor.is_none()) {
            if room == 0 {
                break;
            }
            let mut indices = Indices::default();
            for range in job.tasks(TaskState::Pending).ranges() {
                let length = range.len().min(room);
                indices.add(range.start..range.start + length as u32);
                room -= length;
                if room == 0 {
                    break;
                }
            }
            backlog.push(self.backlog(job, indices, &reasons));
        }
        LiveView { snapshot, backlog }
    }

    fn backlog(&self, job: &Job, indices: Indices, reasons: &Reasons) -> Backlog {
        let tries =
            indices.ranges().flat_map(|range| job.tries.range(range)).map(|(index, tries)| (*index, tries.clone()));
        Backlog {
            record: job.record.clone(),
            tries: tries.collect(),
            first: job.tasks(TaskState::Pending).first(),
            reasons: self.job_reasons(job, reasons),
            indices,
        }
    }

    pub fn job_view(&self, job: &Job) -> JobView {
        self.described(job, &self.reasons())
    }

    /// A task that is pending or running.
    pub fn task_view(&self, task: TaskId) -> Option<TaskView> {
        let job = self.job(task.job)?;
        match self.running.get(&task) {
            Some(holding) => Some(running_view(job, holding)),
            None => self.backlog(job, job.select(Some(task.index), TaskState::Pending), &self.reasons()).tasks().next(),
        }
    }

    /// The GPU seconds of attempts that are still running.
    fn accruing<'a>(&self, holdings: impl Iterator<Item = &'a Assignment>) -> f64 {
        let each = |holding: &Assignment| {
            let gpus = self.job(holding.run.task.job).map_or(0.0, |job| job.kind.needs.gpus().as_f64());
            gpus * self.now.since(holding.run.started).as_secs_f64()
        };
        holdings.map(each).sum()
    }

    fn described(&self, job: &Job, reasons: &Reasons) -> JobView {
        let (id, pending) = (job.record.id, job.tasks(TaskState::Pending));
        let running = self.running.range(id.task(0)..id.task(u32::MAX)).map(|(_, holding)| holding);
        JobView {
            waiting: (!pending.is_empty()).then(|| pending.abridged(4)),
            reason: (!pending.is_empty()).then(|| self.job_reasons(job, reasons).0),
            gpu_hours_held: Some(hours(job.record.gpu_time.held + self.accruing(running))),
            ..crate::view::job(&job.record)
        }
    }

    pub fn summary(&self) -> Summary {
        let held = self.meta.gpu_time.held + self.accruing(self.running.values());
        let owning = |one: &Executor| {
            Some(f64::from(one.record.shape.count(GPU)) * self.now.since(one.record.started_at?).as_secs_f64())
        };
        let owned = self.meta.owned + self.executors.values().filter_map(owning).sum::<f64>();
        let no_gpus = self.rules.no_gpus.clone().filter(|_| self.total(Group::Serving).count(GPU) == 0);
        let capped = self.capped().map(|why| format!("the target is not met: {why}"));
        let hindered = self.hindrance().filter(|_| !self.executors.is_empty());
        Summary {
            source: SourceView {
                name: self.rules.host.clone(),
                manager: Some(self.rules.manager.clone()),
                ..SourceView::default()
            },
            target: Some(self.target()),
            driver: DriverView { resources: Some(self.rules.driver.clone()) },
            counts: self.queue.counts,
            paused: self.meta.paused,
            executor_shape: Some(self.usual.clone()),
            dynamic_allocation: self.rules.dynamic.map(|dynamic| DynamicView { min: dynamic.min, max: dynamic.max }),
            usage: Usage {
                gpu_hours_held: Some(hours(held)),
                gpu_hours_used: self.meta.gpu_time.used.map(hours),
                gpu_hours_without_task: Some(hours((owned - held).max(0.0))),
            },
            notices: [no_gpus, capped, hindered].into_iter().flatten().collect(),
            ..Summary::default()
        }
    }

    fn executor_view(&self, executor: &Executor) -> ExecutorView {
        let mut view = record_view(&executor.record);
        let silence = self.now.since(executor.heard);
        if executor.dead || (!executor.connected && silence >= self.rules.heartbeat_timeout && executor.is_staying()) {
            view.state = ExecutorState::Lost;
            view.reason =
                view.reason.or_else(|| Some(format!("out of contact for {}; its tasks may still run", brief(silence))));
        } else if !executor.is_open() {
            view.state = ExecutorState::Draining;
            view.reason = view
                .reason
                .or_else(|| Some(if executor.surplus { "above the target" } else { "shutting down" }.into()));
        } else if !executor.connected {
            view.reason = Some("reconnecting".into());
        }
        view.running = executor.tasks.len() as u32;
        view.cores_used = Some(executor.cores_used.as_f64());
        for (name, pool) in &executor.pools {
            let rows = pool.holders().map(|(address, holders)| {
                let device = self.devices_of(executor).get(name, address).filter(|_| executor.connected);
                AddressView {
                    address: address.clone(),
                    used: Some(holders.iter().fold(Share::NONE, |sum, &(_, share)| sum + share).as_f64()),
                    tasks: Some(holders.iter().map(|(task, _)| task.to_string()).collect()),
                    blocked: device.and_then(|device| device.blocked.clone()),
                    idle_since: device.and_then(|device| device.idle_since),
                    device: device.map(|device| device.reading.clone()),
                }
            });
            view.resources.insert(name.clone(), rows.collect());
        }
        view
    }

    fn request_view(&self, request: &Executor) -> RequestView {
        let record = &request.record;
        let local = record.launched_by == ExecutorOrigin::Local;
        let granted = request.standing == Some(AllocationState::Granted) || request.is_awaited();
        RequestView {
            id: record.id.as_request(),
            state: if granted { RequestState::Starting } else { RequestState::Pending },
            reason: self.request_reason(request),
            shape: Some(record.shape.clone()),
            promise: self.ledger.promise.or(local.then_some(Promise::Instant)),
            requested_at: Some(record.requested_at),
            origin: record.origin.clone(),
        }
    }

    fn worker_view(&self) -> Option<WorkerView> {
        let mut resources: BTreeMap<String, Vec<SpareView>> = BTreeMap::new();
        for (all, kept) in [(&self.rules.worker, false), (&self.rules.driver, true)] {
            for (name, addresses) in all {
                let key = (self.rules.host.clone(), name.clone());
                let spare = addresses.iter().filter_map(|address| {
                    let holder = match self.hosts.holder(&key, address) {
                        Some(id) if self.executors.get(&id).is_some_and(Executor::is_live) => return None,
                        request => request.map(|id| id.as_request()).or(kept.then(|| "driver".into())),
                    };
                    let device = self.own_devices().get(name, address);
                    let blocked = device.and_then(|device| device.blocked.clone());
                    Some(SpareView {
                        address: address.clone(),
                        holder,
                        blocked,
                        device: device.map(|one| one.reading.clone()),
                    })
                });
                resources.entry(name.clone()).or_default().extend(spare);
            }
        }
        (!resources.is_empty()).then(|| WorkerView {
            id: self.rules.host.clone(),
            host: self.rules.host.clone(),
            resources,
        })
    }

    /// What is running now, for the timeline.
    pub fn holdings(&self) -> impl Iterator<Item = (&JobRecord, &Assignment)> {
        self.running.values().filter_map(|holding| Some((&self.job(holding.run.task.job)?.record, holding)))
    }
}

fn running_view(job: &Job, holding: &Assignment) -> TaskView {
    let reason = holding.stopping.as_ref().map(|(_, why)| format!("stopping: {why}"));
    TaskView {
        executor: Some(holding.executor.to_string()),
        addresses: Some(holding.run.addresses.clone()),
        attempts: holding.run.attempt,
        started_at: Some(holding.run.started),
        ..crate::view::task(&job.record, holding.run.task.index, TaskState::Running, reason)
    }
}

fn record_view(record: &ExecutorRecord) -> ExecutorView {
    let state = match record.ended_at {
        None => ExecutorState::Running,
        Some(_) if record.leaving >= Some(Leaving::Dismissed) => ExecutorState::Exited,
        Some(_) => ExecutorState::Lost,
    };
    ExecutorView {
        id: record.id.to_string(),
        host: record.host.clone(),
        state,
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
