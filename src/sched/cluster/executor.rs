//! One registered executor: its state, its addresses, and its tasks' shares of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::devices::{Device, Devices};
use super::health::Health;
use crate::model::{Address, Constraints, Cores, ExecutorId, GPU, Pool, Reading, Share, TaskId, Time};
use crate::record::{Assignment, ExecutorOrigin, ExecutorRecord, Leaving, Stop};
use crate::sched::class::SchedulingClass;
use crate::sched::context::Context;
use crate::sched::reason::GpuProblem;

const FIRST_THROTTLE: Duration = Duration::from_millis(500);
const LONGEST_THROTTLE: Duration = Duration::from_secs(10);

/// How far the executor is on its way out. Its record's `leaving` says why.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifecycle {
    Serving,
    /// Above the target, for now: takes no task, and is dismissed when it has none.
    Surplus,
    /// Takes no task, and is dismissed when it has none.
    Draining,
    /// Has to be told to exit.
    Dismissed,
    Exiting {
        told_at: Time,
    },
    /// Its manager has been told to end it.
    Released,
    /// Stays on the books while a `run` still holds one of its addresses.
    Dead,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contact {
    Connected,
    /// Connected, and shutting down of its own accord.
    Closing,
    Silent {
        since: Time,
    },
}

/// A limit on the tasks of an executor that could not start one.
#[derive(Debug)]
pub struct Throttle {
    most_tasks: usize,
    pub until: Time,
    pub error: String,
}

#[derive(Debug)]
pub struct RunningTask {
    pub assignment: Assignment,
    pub class: Arc<SchedulingClass>,
    /// Its processes are the children of a `run` on the core's host, and not the executor's.
    pub with_client: bool,
}

impl RunningTask {
    /// When its time limit ends it.
    pub fn deadline(&self) -> Option<Time> {
        self.class.time_limit.map(|limit| self.assignment.run.started + limit)
    }
}

#[derive(Debug)]
pub struct Executor {
    record: ExecutorRecord,
    lifecycle: Lifecycle,
    contact: Contact,
    pools: BTreeMap<String, Pool>,
    cores_used: Cores,
    tasks: BTreeMap<TaskId, RunningTask>,
    /// Tasks that it runs and that the store doesn't know. It gets no other until they are stopped.
    strays: BTreeSet<TaskId>,
    idle_since: Time,
    devices: Devices,
    /// The GPUs that other cores' tasks hold.
    leases: BTreeMap<Address, GpuProblem>,
    /// The GPUs of its host that the operator has taken out of use.
    disabled: BTreeMap<Address, GpuProblem>,
    health: Health,
    throttle: Option<Throttle>,
    next_throttle: Duration,
}

impl Executor {
    pub fn new(record: ExecutorRecord, devices: Devices, silent_since: Time, now: Time) -> Self {
        Self {
            lifecycle: record.leaving.map_or(Lifecycle::Serving, lifecycle_of),
            contact: Contact::Silent { since: silent_since },
            pools: record.resources.iter().map(|(name, addresses)| (name.clone(), Pool::new(addresses))).collect(),
            cores_used: Cores::NONE,
            tasks: BTreeMap::new(),
            strays: BTreeSet::new(),
            idle_since: now,
            devices,
            leases: BTreeMap::new(),
            disabled: BTreeMap::new(),
            health: Health::default(),
            throttle: None,
            next_throttle: FIRST_THROTTLE,
            record,
        }
    }

    pub fn into_parts(self) -> (ExecutorRecord, Devices) {
        (self.record, self.devices)
    }

    pub fn id(&self) -> ExecutorId {
        self.record.id
    }

    pub fn record(&self) -> &ExecutorRecord {
        &self.record
    }

    pub fn is(&self, origin: ExecutorOrigin) -> bool {
        self.record.launched_by == origin
    }

    pub fn lifecycle(&self) -> Lifecycle {
        self.lifecycle
    }

    pub fn contact(&self) -> Contact {
        self.contact
    }

    pub fn silent_since(&self) -> Option<Time> {
        if let Contact::Silent { since } = self.contact { Some(since) } else { None }
    }

    /// It has not been told to go, so it counts towards what the operator wants.
    pub fn is_staying(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Serving | Lifecycle::Surplus | Lifecycle::Draining)
    }

    /// Whether a greeting with this nonce is from the executor's own, living process.
    pub fn may_reconnect(&self, nonce: &str) -> bool {
        self.record.nonce.as_deref() == Some(nonce) && self.lifecycle != Lifecycle::Dead
    }

    pub fn takes_tasks(&self) -> bool {
        (self.lifecycle, self.contact) == (Lifecycle::Serving, Contact::Connected)
            && self.strays.is_empty()
            && self.health.problem(None).is_none()
            && (self.tasks.is_empty() || !self.health.is_on_probation())
            && self.throttle.as_ref().is_none_or(|throttle| self.tasks.len() < throttle.most_tasks)
    }

    pub fn idle_since(&self) -> Option<Time> {
        (self.tasks.is_empty() && self.strays.is_empty()).then_some(self.idle_since)
    }

    pub fn tasks(&self) -> &BTreeMap<TaskId, RunningTask> {
        &self.tasks
    }

    pub fn pools(&self) -> &BTreeMap<String, Pool> {
        &self.pools
    }

    pub fn throttle(&self) -> Option<&Throttle> {
        self.throttle.as_ref()
    }

    pub fn health(&self) -> &Health {
        &self.health
    }

    pub fn health_mut(&mut self) -> &mut Health {
        &mut self.health
    }

    pub fn cores_used(&self) -> Cores {
        self.cores_used
    }

    pub fn free_cores(&self) -> Cores {
        self.record.shape.cores.unwrap_or_default() - self.cores_used
    }

    pub fn device(&self, resource: &str, address: &Address) -> Option<&Device> {
        self.devices.get(address).filter(|_| resource == GPU)
    }

    /// Why no new task may go to this address.
    pub fn problem(&self, resource: &str, address: &Address) -> Option<&GpuProblem> {
        let measured = || self.devices.get(address)?.problem.as_ref();
        self.disabled
            .get(address)
            .or(self.leases.get(address))
            .or_else(measured)
            .or_else(|| self.health.problem(Some(address)))
            .filter(|_| resource == GPU)
    }

    /// The addresses that a new task may go to, each with its free share.
    pub fn usable(&self, resource: &str) -> impl Iterator<Item = (&Address, Share)> {
        let all = self.pools.get(resource).into_iter().flat_map(Pool::free);
        all.filter(move |(address, _)| self.problem(resource, address).is_none())
    }

    pub fn lasts_for(&self, class: &SchedulingClass, now: Time) -> bool {
        self.record.expires_at.zip(class.time_limit).is_none_or(|(end, limit)| now + limit <= end)
    }

    /// Whether it could run such a task if it had no other.
    pub fn could_run(&self, class: &SchedulingClass, now: Time) -> bool {
        self.record.shape.slots(&class.needs) > 0 && self.lasts_for(class, now) && self.meets(class)
    }

    pub fn meets(&self, class: &SchedulingClass) -> bool {
        let (wanted, gpus) = (&class.constraints, class.needs.gpus().devices() as usize);
        wanted.is_empty() || (self.is_on(wanted) && self.allowed_gpus(wanted).count() >= gpus)
    }

    fn is_on(&self, wanted: &Constraints) -> bool {
        wanted.host.as_ref().is_none_or(|host| host.eq_ignore_ascii_case(&self.record.host))
    }

    pub fn allowed_gpus<'a>(&'a self, wanted: &'a Constraints) -> impl Iterator<Item = &'a Address> {
        let all = self.record.resources.get(GPU).into_iter().flatten();
        all.filter(|address| self.is_on(wanted) && self.allows(wanted, GPU, address))
    }

    pub fn allows(&self, wanted: &Constraints, resource: &str, address: &Address) -> bool {
        resource != GPU || wanted.allows_gpu(address, self.devices.get(address).map(|device| &device.reading))
    }

    /// Books the task, even beyond the whole: an executor's report of what it runs is a fact. False for addresses that
    /// are not its own.
    pub fn book(&mut self, running: RunningTask) -> bool {
        let (run, needs) = (&running.assignment.run, &running.class.needs);
        let owns = |(name, addresses): (&String, &Vec<Address>)| {
            self.record.resources.get(name).is_some_and(|own| addresses.iter().all(|address| own.contains(address)))
        };
        if !run.addresses.iter().all(owns) {
            return false;
        }
        for (name, amount) in &needs.resources {
            if let (Some(pool), Some(addresses)) = (self.pools.get_mut(name), run.addresses.get(name)) {
                pool.acquire(run.task, addresses, amount.share());
            }
        }
        self.cores_used += needs.cores;
        self.tasks.insert(run.task, running);
        true
    }

    pub fn unbook(&mut self, task: TaskId, now: Time) -> Option<Assignment> {
        let RunningTask { assignment, class, .. } = self.tasks.remove(&task)?;
        self.pools.values_mut().for_each(|pool| pool.release(task));
        for address in assignment.run.gpus() {
            self.devices.vacate(address);
        }
        self.cores_used -= class.needs.cores;
        self.idle_since = now;
        Some(assignment)
    }

    /// The first order to stop a task is the one that is recorded.
    pub fn mark_stopping(&mut self, task: TaskId, stop: Stop) {
        if let Some(running) = self.tasks.get_mut(&task) {
            running.assignment.stopping.get_or_insert(stop);
        }
    }

    pub fn set_stray(&mut self, task: TaskId, is_stray: bool) {
        if is_stray {
            self.strays.insert(task)
        } else {
            self.strays.remove(&task)
        };
    }

    pub fn connect(&mut self, expires_at: Option<Time>) {
        self.contact = Contact::Connected;
        self.record.expires_at = expires_at;
        self.strays.clear();
        if !self.is_staying() {
            self.lifecycle = Lifecycle::Dismissed;
        }
    }

    pub fn set_contact(&mut self, contact: Contact) {
        self.contact = contact;
    }

    pub fn set_lifecycle(&mut self, lifecycle: Lifecycle) {
        self.lifecycle = lifecycle;
    }

    /// Sets the executor on its way out. A stronger cause replaces a weaker one.
    pub fn leave(&mut self, leaving: Leaving, reason: &str) {
        if self.record.leaving < Some(leaving) {
            (self.record.leaving, self.record.reason) = (Some(leaving), Some(reason.into()));
            if self.is_staying() {
                self.lifecycle = lifecycle_of(leaving);
            }
        }
    }

    pub fn die(&mut self, reason: String, now: Time) {
        if self.is_staying() {
            self.record.reason = Some(reason);
        }
        self.strays.clear();
        (self.lifecycle, self.contact) = (Lifecycle::Dead, Contact::Silent { since: now });
    }

    pub fn set_origin(&mut self, origin: String) {
        self.record.origin = Some(origin);
    }

    /// It gets no more tasks than it has now, for a time that doubles while the trouble lasts.
    pub fn apply_throttle(&mut self, error: String, now: Time) {
        let until = self.throttle.as_ref().map_or(now + self.next_throttle, |throttle| throttle.until);
        self.throttle = Some(Throttle { most_tasks: self.tasks.len(), until, error });
    }

    pub fn lift_throttle(&mut self) {
        self.throttle = None;
        self.next_throttle = (self.next_throttle * 2).min(LONGEST_THROTTLE);
    }

    pub fn set_disabled(&mut self, disabled: BTreeMap<Address, GpuProblem>) {
        self.disabled = disabled;
    }

    pub fn set_leases(&mut self, leases: BTreeMap<Address, String>) {
        self.leases = leases.into_iter().map(|(address, holder)| (address, GpuProblem::Leased(holder))).collect();
    }

    /// Takes the readings of its own GPUs out of `readings`. Returns the GPU seconds that its tasks have used.
    pub fn take_readings(
        &mut self,
        readings: &mut BTreeMap<Address, Reading>,
        context: &mut Context,
    ) -> Vec<(TaskId, f64)> {
        let gpus = self.pools.get(GPU).into_iter().flat_map(Pool::holders);
        let own = gpus.filter_map(|(address, holders)| Some((address.clone(), readings.remove(address)?, holders)));
        self.devices.update(&self.record.host, own, context)
    }
}

fn lifecycle_of(leaving: Leaving) -> Lifecycle {
    if leaving >= Leaving::Dismissed { Lifecycle::Dismissed } else { Lifecycle::Draining }
}
