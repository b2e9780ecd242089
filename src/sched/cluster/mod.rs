//! Hosts, executors, their addresses and health, and which task holds what.

mod devices;
mod executor;
mod health;
mod hosts;
mod index;
mod ports;
mod prefetch;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub use devices::Device;
use devices::Devices;
pub use executor::{Contact, Executor, Lifecycle, RunningTask};
pub use health::AT_ONCE;
use hosts::Hosts;
pub use index::Group;
use index::{Entry, Index};
use ports::Ports;
use prefetch::Prefetch;

use super::class::SchedulingClass;
use super::context::Context;
use super::reason::{GpuProblem, Owner, Reason, Refusal};
use super::settings::Settings;
use crate::link::Hello;
use crate::model::{
    Address, Amount, Constraints, ExecutorId, GPU, Reading, Resources, Run, Severity, Shape, TaskId, Time, User,
};
use crate::record::{Assignment, Changes, DisabledGpu, ExecutorOrigin, ExecutorRecord, Meta, Phase, Stop};

/// How many of a job's older running tasks are looked at when another has failed.
const WITNESSES: usize = 256;
const DEPARTED_KEPT: usize = 20;
/// How many of the emptiest executors a waiting task is compared with, however many there are.
const NEAREST: usize = 8;

#[derive(Default)]
pub struct Cluster {
    executors: BTreeMap<ExecutorId, Executor>,
    index: Index,
    hosts: Hosts,
    running: BTreeMap<TaskId, ExecutorId>,
    /// How many tasks of each class run, by user.
    classes: BTreeMap<Option<User>, BTreeMap<Arc<SchedulingClass>, u32>>,
    ports: Ports,
    prefetch: Prefetch,
    /// The readings of the GPUs of the core's host that no executor has.
    unowned: Devices,
    has_readings: bool,
    disabled_gpus: Vec<DisabledGpu>,
    departed: VecDeque<ExecutorRecord>,
    /// The GPU seconds of the executors that are gone.
    departed_gpu_seconds: f64,
    unstored_executors: BTreeSet<ExecutorId>,
    unstored_departures: Vec<ExecutorRecord>,
    unstored_tasks: BTreeSet<TaskId>,
    /// The executors that the store lists as ahead of it.
    stored_as_ahead: BTreeSet<ExecutorId>,
}

impl Cluster {
    pub fn new(departed: Vec<ExecutorRecord>, meta: &Meta) -> Self {
        let stored_as_ahead = meta.ahead_of_store.clone().unwrap_or_default();
        Self {
            departed: departed.into(),
            departed_gpu_seconds: meta.owned,
            stored_as_ahead,
            disabled_gpus: meta.disabled_gpus.clone(),
            ..Self::default()
        }
    }

    pub fn get(&self, id: ExecutorId) -> Option<&Executor> {
        self.executors.get(&id)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Executor> {
        self.executors.values()
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn count(&self, group: Group) -> u32 {
        self.index.group(group).len() as u32
    }

    pub fn ids(&self, group: Group) -> Vec<ExecutorId> {
        self.index.group(group).iter().copied().collect()
    }

    pub fn members(&self, group: Group) -> impl Iterator<Item = &Executor> {
        self.index.group(group).iter().map(|id| &self.executors[id])
    }

    pub fn departed(&self) -> impl Iterator<Item = &ExecutorRecord> {
        self.departed.iter()
    }

    pub fn hosts(&self) -> &Hosts {
        &self.hosts
    }

    pub fn hosts_mut(&mut self) -> &mut Hosts {
        &mut self.hosts
    }

    pub fn prefetch(&self) -> &Prefetch {
        &self.prefetch
    }

    pub fn prefetch_mut(&mut self) -> &mut Prefetch {
        &mut self.prefetch
    }

    pub fn set_prefetched(
        &mut self,
        wanted: Option<(ExecutorId, Vec<TaskId>)>,
        run: impl Fn(TaskId, u16) -> Run,
        context: &mut Context,
    ) {
        let now = context.now();
        self.prefetch.set(wanted, |task| run(task, self.ports.next(now)), context);
    }

    pub fn next_port(&mut self, now: Time) -> u16 {
        self.ports.next(now)
    }

    /// The share that holds the wanted memory on the smallest card that will do, and so on all of them.
    pub fn share_holding(&self, wanted: &Constraints) -> Option<Amount> {
        let memory = wanted.gpu_memory?;
        let sizes = self.iter().flat_map(|executor| {
            executor.allowed_gpus(wanted).filter_map(|address| executor.device(GPU, address)?.reading.memory_total)
        });
        let parts = (u128::from(memory) * u128::from(Amount::FINEST)).div_ceil(sizes.min()?.max(1).into());
        format!("{}/{}", parts.max(1), Amount::FINEST).parse().ok()
    }

    pub fn unowned_device(&self, resource: &str, address: &Address) -> Option<&Device> {
        self.unowned.get(address).filter(|_| resource == GPU)
    }

    pub fn disabled_gpus(&self) -> &[DisabledGpu] {
        &self.disabled_gpus
    }

    pub fn disabled_on(&self, host: &str, settings: &Settings) -> BTreeMap<Address, GpuProblem> {
        let here = self.disabled_gpus.iter().filter(|gpu| gpu.host.as_ref().unwrap_or(&settings.host) == host);
        here.map(|gpu| (gpu.address.clone(), GpuProblem::Disabled(gpu.reason.clone()))).collect()
    }

    pub fn set_disabled_gpus(&mut self, gpus: Vec<DisabledGpu>, settings: &Settings) {
        self.disabled_gpus = gpus;
        for id in self.executors.keys().copied().collect::<Vec<ExecutorId>>() {
            self.apply_disabled_gpus(id, settings);
        }
    }

    pub fn apply_disabled_gpus(&mut self, id: ExecutorId, settings: &Settings) {
        let disabled = self.get(id).map(|executor| self.disabled_on(&executor.record().host, settings));
        self.edit(id, |executor| executor.set_disabled(disabled.unwrap_or_default()));
    }

    /// Lets the rest of the queue go on past an unreconciled executor that has been silent for the heartbeat's time-out.
    pub fn mark_overdue(&mut self, context: &mut Context) {
        for id in self.prefetch.unreconciled().clone() {
            let since = self.get(id).and_then(Executor::silent_since);
            if since.is_some_and(|since| context.is_due(since + context.settings().heartbeat_timeout)) {
                self.prefetch.set_overdue(id);
            }
        }
    }

    /// Placement waits for the first readings of the core's host.
    pub fn has_readings(&self) -> bool {
        self.has_readings
    }

    pub fn task(&self, task: TaskId) -> Option<&RunningTask> {
        self.get(*self.running.get(&task)?)?.tasks().get(&task)
    }

    /// The running tasks whose ids are in `range`, in order.
    pub fn tasks(&self, range: impl std::ops::RangeBounds<TaskId>) -> impl Iterator<Item = &RunningTask> {
        self.running.range(range).map(|(task, id)| &self.executors[id].tasks()[task])
    }

    pub fn gpus_held(&self, user: &Option<User>) -> f64 {
        let classes = self.classes.get(user).into_iter().flatten();
        classes.fold(0.0, |held, (class, &count)| held + class.needs.gpus().as_f64() * f64::from(count))
    }

    /// Whether any running task has a time limit.
    pub fn has_time_limits(&self) -> bool {
        self.classes.values().flat_map(BTreeMap::keys).any(|class| class.time_limit.is_some())
    }

    /// The only executor, if it is on the core's host. Nothing else can start the tasks that it has been sent, so they
    /// need not be stored first.
    pub fn sole_local_executor(&self) -> Option<&Executor> {
        self.iter().next().filter(|executor| self.executors.len() == 1 && executor.is(ExecutorOrigin::Local))
    }

    /// Whether a task of this class could go to the executor, given room. While one executor may have started pending
    /// tasks unknown to the scheduler, only that one can be trusted not to start them twice.
    pub fn is_candidate(&self, executor: &Executor, class: &SchedulingClass, now: Time) -> bool {
        executor.takes_tasks()
            && self.prefetch.unreconciled().iter().all(|&id| id == executor.id())
            && executor.could_run(class, now)
    }

    /// The emptiest executors that such a task could go to. Only GPUs and cores are ranked, so for any other resource
    /// that is all of them.
    pub fn emptiest(&self, class: &SchedulingClass, now: Time) -> Vec<&Executor> {
        if self.index.shapes().keys().all(|shape| shape.slots(&class.needs) == 0) {
            return Vec::new();
        }
        let most = if class.needs.resources.keys().all(|name| name == GPU) { NEAREST } else { usize::MAX };
        let ranked = self.index.emptiest(&class.needs).map(|id| &self.executors[&id]);
        ranked.filter(|executor| executor.could_run(class, now)).take(most).collect()
    }

    /// Whether the executor is known to have no task.
    pub fn is_idle(&self, id: ExecutorId) -> bool {
        self.prefetch.in_doubt().all(|other| other != id) && self.get(id).is_some_and(|one| one.idle_since().is_some())
    }

    pub fn gpu_seconds_owned(&self, now: Time) -> f64 {
        self.departed_gpu_seconds + self.iter().map(|executor| gpu_seconds(executor.record(), now)).sum::<f64>()
    }

    /// The only way to change an executor, so that the index stays true.
    pub fn edit<T>(&mut self, id: ExecutorId, change: impl FnOnce(&mut Executor) -> T) -> Option<T> {
        let executor = self.executors.get_mut(&id)?;
        let before = Entry::of(executor);
        let result = change(executor);
        self.index.update(id, before, Entry::of(executor));
        Some(result)
    }

    /// `edit`, for a change to the executor's record, which must be stored.
    pub fn amend(&mut self, id: ExecutorId, change: impl FnOnce(&mut Executor)) {
        if self.edit(id, change).is_some() {
            self.unstored_executors.insert(id);
        }
    }

    /// The addresses that a request for a local executor would get now, or why it has to wait.
    pub fn pick_local(&self, request: &ExecutorRecord, settings: &Settings) -> Result<Resources, Reason> {
        self.hosts.pick(request, &settings.worker, &self.unowned, settings)
    }

    /// Takes in the executor that a request has become. A local request has its addresses already.
    pub fn register(
        &mut self,
        mut record: ExecutorRecord,
        hello: &Hello,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        match (&hello.found, record.launched_by) {
            (None, ExecutorOrigin::Local) => {}
            (Some(found), ExecutorOrigin::Cluster | ExecutorOrigin::Manual) => {
                (record.host, record.cards, record.isolated) =
                    (hello.host.clone(), found.cards.clone(), found.isolated);
                record.shape = Shape { cores: found.shape.cores, ..record.shape };
                let picked = self.hosts.pick(&record, &found.resources, &self.unowned, context.settings());
                record.resources = picked.map_err(|shortage| self.refusal(&record, shortage, context.settings()))?;
                self.hosts.acquire(&record);
            }
            _ => return Err(Refusal::WrongHost(record.id)),
        }
        let (id, now) = (record.id, context.now());
        (record.phase, record.started_at) = (Phase::Live, Some(now));
        (record.pid, record.nonce) = (Some(hello.pid), Some(hello.nonce.clone()));
        context.log(Severity::Info, format!("executor {id} registered on {} with {}", record.host, record.shape));
        self.insert(record, now, now);
        self.apply_disabled_gpus(id, context.settings());
        self.unstored_executors.insert(id);
        if let Some(found) = &hello.found {
            self.read(Some(id), found.readings.clone(), context);
        }
        Ok(())
    }

    fn refusal(&self, record: &ExecutorRecord, shortage: Reason, settings: &Settings) -> Refusal {
        let is_silent = |id| self.get(id).is_some_and(|holder| holder.silent_since().is_some());
        match &shortage {
            _ if record.launched_by == ExecutorOrigin::Manual => Refusal::DevicesTaken(shortage),
            Reason::HostLacksDevices { holders, .. }
                if holders.iter().any(|(_, owner)| matches!(*owner, Owner::Executor(id) if is_silent(id))) =>
            {
                Refusal::TooEarly
            }
            _ => Refusal::NotIsolated(shortage, settings.manager.clone()),
        }
    }

    /// Adds an executor whose addresses `hosts` has already.
    pub fn insert(&mut self, record: ExecutorRecord, silent_since: Time, now: Time) {
        let mut devices = Devices::default();
        self.unowned.hand_over(local_gpus(&record), &mut devices);
        let executor = Executor::new(record, devices, silent_since, now);
        self.index.add(&executor);
        self.executors.insert(executor.id(), executor);
    }

    /// Takes a dead executor that has no task off the books, and frees its addresses.
    pub fn remove(&mut self, id: ExecutorId, context: &mut Context) {
        let Some(executor) = self.executors.remove(&id) else { return };
        self.index.remove(&executor);
        let (mut record, mut devices) = executor.into_parts();
        devices.hand_over(local_gpus(&record), &mut self.unowned);
        self.hosts.release(&record);
        self.departed_gpu_seconds += gpu_seconds(&record, context.now());
        (record.phase, record.ended_at) = (Phase::Gone, Some(context.now()));
        let (severity, how) =
            if record.was_dismissed() { (Severity::Info, "exited") } else { (Severity::Warning, "is lost") };
        context.log(severity, format!("executor {id} {how}: {}", record.reason.as_deref().unwrap_or_default()));
        self.departed.push_front(record.clone());
        self.departed.truncate(DEPARTED_KEPT);
        self.unstored_departures.push(record);
    }

    /// False if the executor is gone, or the addresses are not its own.
    pub fn book(&mut self, running: RunningTask) -> bool {
        let (task, id) = (running.assignment.run.task, running.assignment.executor);
        let (class, port) = (running.class.clone(), running.assignment.run.port);
        let booked = self.edit(id, |executor| executor.book(running)) == Some(true);
        if booked {
            *self.classes.entry(class.user.clone()).or_default().entry(class).or_default() += 1;
            self.ports.hold(port);
            self.running.insert(task, id);
            self.unstored_tasks.insert(task);
            self.prefetch.started(task);
        }
        booked
    }

    pub fn unbook(&mut self, task: TaskId, now: Time) -> Option<Assignment> {
        let class = self.task(task)?.class.clone();
        self.ports.release(self.task(task)?.assignment.run.port);
        let classes = self.classes.get_mut(&class.user)?;
        match classes.get_mut(&class) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(classes.remove(&class)),
        }
        let id = self.running.remove(&task)?;
        self.unstored_tasks.insert(task);
        self.edit(id, |executor| executor.unbook(task, now))?
    }

    pub fn mark_stopping(&mut self, task: TaskId, stop: Stop) {
        if let Some(&id) = self.running.get(&task) {
            self.edit(id, |executor| executor.mark_stopping(task, stop));
            self.unstored_tasks.insert(task);
        }
    }

    /// Takes in telemetry from an executor's host, or from the core's own. Returns the GPU seconds that tasks have used.
    pub fn read(
        &mut self,
        from: Option<ExecutorId>,
        mut readings: BTreeMap<Address, Reading>,
        context: &mut Context,
    ) -> Vec<(TaskId, f64)> {
        let owners: Vec<ExecutorId> = match from {
            Some(id) => vec![id],
            None => self.iter().filter(|executor| executor.is(ExecutorOrigin::Local)).map(Executor::id).collect(),
        };
        let mut used = Vec::new();
        for id in owners {
            used.extend(self.edit(id, |executor| executor.take_readings(&mut readings, context)).unwrap_or_default());
        }
        if from.is_none() {
            let (host, rest) = (context.settings().host.clone(), readings.into_iter());
            self.unowned.update(&host, rest.map(|(address, reading)| (address, reading, &[][..])), context);
            self.has_readings = true;
        }
        used
    }

    pub fn go_without_readings(&mut self) {
        self.has_readings = true;
    }

    pub fn note_success(&mut self, id: ExecutorId, run: &Run) {
        self.edit(id, |executor| executor.health_mut().succeeded(run.task.job, run.gpus()));
    }

    /// A task has failed at once.
    pub fn note_failure(&mut self, id: ExecutorId, run: &Run, context: &mut Context) {
        let now = context.now();
        self.edit(id, |executor| executor.health_mut().failed(run.task.job, run.gpus(), run.started));
        for part in health::parts(run.gpus()) {
            if self.is_to_blame(id, &part, run)
                && let Some(Some(problem)) = self.edit(id, |executor| executor.health_mut().blame(&part, now))
            {
                let gpu = part.map(|gpu| format!("GPU {gpu} of ")).unwrap_or_default();
                context.log(Severity::Warning, format!("{gpu}executor {id} gets no tasks: {problem}"));
            }
        }
    }

    /// A failed run's place is to blame only if the job's tasks do well elsewhere: a job that fails everywhere is at
    /// fault itself.
    fn is_to_blame(&self, id: ExecutorId, part: &health::Part, run: &Run) -> bool {
        let Some(executor) = self.get(id) else { return false };
        let Some(streak) = executor.health().suspect(part) else { return false };
        let job = run.task.job;
        let fellows = self.tasks(job.all_tasks()).map(|task| &task.assignment);
        let mut survivors =
            fellows.filter(|other| other.run.started <= streak.since && other.run.task != run.task).take(WITNESSES);
        let succeeds_elsewhere = || self.iter().any(|other| other.id() != id && other.health().has_success(job, None));
        match part {
            Some(gpu) => {
                survivors.any(|other| other.executor != id || !other.run.gpus().contains(gpu))
                    || executor.health().has_success(job, Some(gpu))
                    || succeeds_elsewhere()
            }
            None => {
                let is_widespread = run.gpus().is_empty() || streak.places.len() > 1;
                let has_survivor = executor.tasks().values().any(|task| task.assignment.run.started < streak.since);
                is_widespread && !has_survivor && (survivors.any(|other| other.executor != id) || succeeds_elsewhere())
            }
        }
    }

    /// Lets what was backed off or set aside be tried again.
    pub fn end_exclusions(&mut self, context: &mut Context) {
        for id in self.ids(Group::Failing) {
            while self.executors[&id].health().deadline().is_some_and(|end| context.is_due(end)) {
                self.edit(id, |executor| executor.health_mut().expire(context.now()));
            }
        }
    }

    pub fn lift_throttles(&mut self, context: &mut Context) {
        for id in self.ids(Group::Throttled) {
            if self.executors[&id].throttle().is_some_and(|throttle| context.is_due(throttle.until)) {
                self.edit(id, Executor::lift_throttle);
            }
        }
    }

    /// The executors that may run tasks that are not in the store.
    fn ahead_of_store(&self) -> BTreeSet<ExecutorId> {
        self.prefetch.in_doubt().chain(self.sole_local_executor().map(Executor::id)).collect()
    }

    pub fn is_stored_as_ahead(&self, id: ExecutorId) -> bool {
        self.stored_as_ahead.contains(&id)
    }

    pub fn has_unstored(&self) -> bool {
        !(self.unstored_executors.is_empty() && self.unstored_departures.is_empty() && self.unstored_tasks.is_empty())
            || self.stored_as_ahead != self.ahead_of_store()
    }

    pub fn export(&self, changes: &mut Changes, now: Time) {
        let busy = |executor: &&Executor| !executor.is(ExecutorOrigin::Local) && executor.idle_since().is_none();
        changes.meta.saved_at =
            self.members(Group::Silent).filter(busy).filter_map(Executor::silent_since).fold(now, Time::min);
        changes.meta.disabled_gpus = self.disabled_gpus.clone();
        changes.meta.owned = self.departed_gpu_seconds;
        changes.meta.ahead_of_store = Some(self.ahead_of_store());
        let live = self.unstored_executors.iter().filter_map(|&id| self.get(id)).map(Executor::record);
        changes.executors.extend(live.chain(&self.unstored_departures).cloned());
        for &task in &self.unstored_tasks {
            changes.assignments.push((task, self.task(task).map(|running| running.assignment.clone())));
        }
    }

    pub fn mark_stored(&mut self) {
        self.stored_as_ahead = self.ahead_of_store();
        self.unstored_executors.clear();
        self.unstored_departures.clear();
        self.unstored_tasks.clear();
    }

    #[cfg(test)]
    pub fn audit(&self) {
        use crate::model::{Cores, Share};
        let (mut index, mut running) = (Index::default(), BTreeMap::new());
        for executor in self.iter() {
            let (mut cores, mut shares) = (Cores::NONE, Share::NONE);
            for (&task, RunningTask { class, .. }) in executor.tasks() {
                running.insert(task, executor.id());
                cores += class.needs.cores;
                (0..class.needs.gpus().devices()).for_each(|_| shares += class.needs.gpus().share());
            }
            let holders = executor.pools().get(GPU).into_iter().flat_map(|pool| pool.holders()).flat_map(|slot| slot.1);
            let held = holders.fold(Share::NONE, |sum, (_, share)| sum + *share);
            assert_eq!((executor.cores_used(), held), (cores, shares), "the bookings of executor {}", executor.id());
            index.add(executor);
        }
        assert_eq!((&self.index, &self.running), (&index, &running), "the cluster's indexes");
        assert!(self.prefetch.unreconciled().iter().all(|&id| self.get(id).is_some()), "a gone executor is awaited");
    }
}

fn local_gpus(record: &ExecutorRecord) -> &[Address] {
    record.resources.get(GPU).filter(|_| record.launched_by == ExecutorOrigin::Local).map_or(&[], Vec::as_slice)
}

fn gpu_seconds(record: &ExecutorRecord, now: Time) -> f64 {
    f64::from(record.shape.count(GPU)) * now.since(record.started_at.unwrap_or(now)).as_secs_f64()
}
