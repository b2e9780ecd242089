//! Getting executors and giving them back: it keeps executors and requests at the target and under the caps.
//!
//! Whatever has not been seen to be gone still counts, so the sum never grows past either.

mod dynamic;
mod ledger;
mod target;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dynamic::{DynamicAllocation, Load};
use ledger::Ledger;
pub use ledger::{Request, RequestState};
use target::Target;

use super::class::SchedulingClass;
use super::cluster::{Cluster, Executor, Group, Lifecycle};
use super::context::{Context, Effect};
use super::jobs::Queues;
use super::reason::{Reason, Refusal};
use super::settings::Settings;
use crate::api::limits;
use crate::link::{Findings, Hello};
use crate::model::text::brief;
use crate::model::{AllocationReport, AllocationState, AskError, ExecutorId, GPU, Promise, Resources, Shape};
use crate::record::{Changes, ExecutorOrigin, ExecutorRecord, Leaving, Meta};

/// How long after the tasks' own grace an executor may take to exit before its manager ends it.
const EXIT_GRACE: Duration = Duration::from_secs(10);

/// Executors that are gone with every process that they started, each with the cause.
pub type Deaths = Vec<(ExecutorId, String)>;

pub struct Provision {
    target: Target,
    ledger: Ledger,
    dynamic: DynamicAllocation,
    /// `None` until the manager's first poll.
    promise: Option<Promise>,
    /// The manager has, or may have, something that is not on the books.
    has_orphans: bool,
    /// The manager's words on executors that it showed as ended while their links were still open.
    end_reports: BTreeMap<ExecutorId, String>,
    stored_target: Option<u32>,
}

impl Provision {
    pub fn new(meta: &Meta) -> Self {
        Self {
            target: Target::new(meta.target.unwrap_or(0), meta.floor),
            ledger: Ledger::new(meta.last_executor),
            dynamic: DynamicAllocation::default(),
            promise: None,
            has_orphans: true,
            end_reports: BTreeMap::new(),
            stored_target: meta.target,
        }
    }

    pub fn restore_request(&mut self, record: ExecutorRecord, context: &Context) {
        self.ledger.insert(record, context.now());
    }

    pub fn reset_target(&mut self, cluster: &Cluster, context: &Context) {
        self.target = Target::default();
        self.target.set(context.settings().initial_executors() + cluster.count(Group::Manual), context);
    }

    pub fn target(&self) -> u32 {
        self.target.count()
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn promise(&self) -> Option<Promise> {
        self.promise
    }

    /// Whether the manager has, or is about to have, anything of this core's.
    pub fn needs_polls(&self, cluster: &Cluster) -> bool {
        self.has_orphans || cluster.count(Group::Polled) > 0 || self.ledger.iter().any(Request::is_sent)
    }

    /// Every request and executor that is not known to be gone.
    pub fn len(&self, cluster: &Cluster) -> u32 {
        (self.ledger.iter().len() + cluster.iter().len()) as u32
    }

    fn staying(&self, cluster: &Cluster) -> u32 {
        self.ledger.wanted().count() as u32 + cluster.count(Group::Staying)
    }

    /// All that is held or requested.
    fn held(&self, cluster: &Cluster) -> Shape {
        sum(self.ledger.iter().map(|request| (&request.record().shape, &1)).chain(cluster.index().shapes()))
    }

    /// Why the target is not being met, if a cap is the cause.
    pub fn capped(&self, cluster: &Cluster, settings: &Settings) -> Option<Reason> {
        if settings.caps.is_empty() || self.len(cluster) >= self.target() {
            return None;
        }
        settings.over_cap(self.target.shapes().front().unwrap_or(&settings.executor), 1, &self.held(cluster))
    }

    /// The most executors that dynamic allocation may have, while that is what holds the backlog up.
    pub fn reached_maximum(&self) -> Option<u32> {
        self.dynamic.reached_maximum()
    }

    pub fn request_reason(&self, request: &Request, cluster: &Cluster, settings: &Settings) -> Reason {
        let manager = settings.manager.clone();
        match request.state() {
            RequestState::Unsent => {
                let no_room =
                    settings.is_local().then(|| cluster.pick_local(request.record(), settings).err()).flatten();
                no_room.or_else(|| self.ledger.obstacle(settings)).unwrap_or(Reason::Unsent(manager))
            }
            RequestState::Queued(words) => Reason::Queued(words.clone()),
            RequestState::Granted => Reason::Starting,
            _ if settings.is_local() => Reason::Starting,
            RequestState::Unconfirmed => Reason::Unconfirmed(manager),
            RequestState::Sending | RequestState::Unlisted => Reason::Unlisted(manager),
        }
    }

    /// The operator's word sets a floor under dynamic allocation, and ends a back-off.
    pub fn set_target(&mut self, count: u32, context: &Context) {
        self.target.set_floor(count);
        self.target.set(count, context);
        self.ledger.reset_backoff();
    }

    pub fn lower_target(&mut self, cluster: &Cluster, context: &Context) {
        self.target.lower(self.staying(cluster), context);
    }

    pub fn retarget(&mut self, count: u32, cluster: &mut Cluster, context: &mut Context) -> Result<(), Refusal> {
        Target::check(count.into(), context.settings())?;
        if let Some(dynamic) = context.settings().dynamic.filter(|dynamic| count < dynamic.min) {
            return Err(Refusal::BelowMinimum { count, min: dynamic.min });
        }
        self.set_target(count, context);
        self.shrink(true, cluster, context);
        self.grow(cluster, context);
        Ok(())
    }

    /// Raises the target by `count` executors, and returns their shape.
    pub fn request(
        &mut self,
        count: u32,
        gpus: Option<u32>,
        cluster: &Cluster,
        context: &Context,
    ) -> Result<Shape, Refusal> {
        let settings = context.settings();
        let mut resources = settings.executor.resources.clone();
        resources.extend(gpus.map(|gpus| (GPU.to_owned(), gpus)));
        resources.retain(|_, count| *count > 0);
        let (shape, offered) = (settings.shape_with(resources), settings.offered(GPU));
        if settings.is_local() && shape.count(GPU) > offered {
            return Err(Refusal::HostTooSmall { gpus: shape.count(GPU), host: settings.host.clone(), offered });
        }
        let staying =
            self.ledger.wanted().map(Request::record).chain(cluster.members(Group::Staying).map(Executor::record));
        if let Some(reason) = settings.over_cap(&shape, count, &sum(staying.map(|record| (&record.shape, &1)))) {
            return Err(Refusal::OverCap(reason));
        }
        // From what there is, and not from a target that is unmet or that busy executors are above.
        let staying = self.staying(cluster);
        let base = match (self.capped(cluster, settings), settings.dynamic) {
            (Some(_), _) => staying,
            (None, Some(_)) => staying + self.target.shapes().len() as u32,
            (None, None) => self.target().max(staying),
        };
        Target::check(u64::from(base) + u64::from(count), settings)?;
        self.set_target(base + count, context);
        self.target.add_shapes(shape.clone(), count);
        Ok(shape)
    }

    /// Another executor will take the place of this one, which is about to be killed.
    pub fn replace(&mut self, executor: &Executor, cluster: &Cluster, context: &Context) {
        // Left to itself, dynamic allocation replaces only what the backlog needs.
        if context.settings().dynamic.is_some() {
            let serving = cluster.count(Group::Staying);
            self.target.set_floor(self.target.floor().max(serving));
            self.target.set(self.target().max(serving), context);
        }
        if !executor.is(ExecutorOrigin::Manual) {
            self.target.replace(&executor.record().shape, context.settings());
        }
    }

    pub fn withdraw(&mut self, id: ExecutorId, context: &mut Context) {
        match self.ledger.get(id).filter(|request| request.is_wanted()).map(Request::is_sent) {
            Some(true) => self.ledger.withdraw(id, context),
            Some(false) => drop(self.ledger.remove(id, context.now())),
            None => {}
        }
    }

    /// Takes in an executor that the cluster doesn't have yet.
    pub fn register(
        &mut self,
        hello: &Hello,
        cluster: &mut Cluster,
        context: &mut Context,
    ) -> Result<ExecutorId, Refusal> {
        let Some(id) = hello.id else { return self.register_manual(hello, cluster, context) };
        let request = self.ledger.get(id).filter(|request| request.is_sent() && request.is_wanted());
        let record = request.ok_or(Refusal::Unwanted(id))?.record().clone();
        let mut granted = record.clone();
        let gpus =
            hello.found.as_ref().and_then(|found| self.granted_gpus(&record.shape, found, cluster, context.settings()));
        granted.shape.resources.extend(gpus.map(|gpus| (GPU.to_owned(), gpus)));
        let registered = cluster.register(granted, hello, context);
        match &registered {
            Ok(()) => {
                self.ledger.fulfil(id);
                if let Some(gpus) =
                    gpus.filter(|_| record.shape.resources == context.settings().default_shape().resources)
                {
                    self.dynamic.note_grant(gpus);
                }
            }
            Err(Refusal::TooEarly) => {}
            Err(refusal) => {
                self.ledger.back_off(id, refusal.to_string(), context);
                self.target.replace(&record.shape, context.settings());
                self.withdraw(id, context);
            }
        }
        registered.map(|()| id)
    }

    /// The GPUs that a manager which isolates devices really gave for a request, as far as the cap allows.
    fn granted_gpus(&self, asked: &Shape, found: &Findings, cluster: &Cluster, settings: &Settings) -> Option<u32> {
        let (asked, granted) = (asked.count(GPU), found.shape.count(GPU));
        let spare = settings.caps.get(GPU).map_or(u32::MAX, |cap| cap.saturating_sub(self.held(cluster).count(GPU)));
        (found.isolated && asked > 0 && granted > 0).then(|| granted.min(asked.saturating_add(spare)))
    }

    /// An executor that was started by hand raises the target, as a request would have.
    fn register_manual(
        &mut self,
        hello: &Hello,
        cluster: &mut Cluster,
        context: &mut Context,
    ) -> Result<ExecutorId, Refusal> {
        let found = hello.found.as_ref().ok_or_else(|| Refusal::Invalid("an executor must say what it has".into()))?;
        if context.is_stopping() {
            return Err(Refusal::CoreStopping);
        }
        if let Some(reason) = context.settings().over_cap(&found.shape, 1, &self.held(cluster)) {
            return Err(Refusal::OverCap(reason));
        }
        let target = self.target().max(self.len(cluster)) + 1;
        Target::check(target.into(), context.settings())?;
        let record = self.ledger.new_record(ExecutorOrigin::Manual, found.shape.clone(), context);
        cluster.register(record, hello, context)?;
        self.target.set(target, context);
        Ok(self.ledger.last_id())
    }

    pub fn answered(
        &mut self,
        id: ExecutorId,
        answer: Result<(), AskError>,
        cluster: &mut Cluster,
        context: &mut Context,
    ) {
        if self.ledger.get(id).is_none_or(|request| *request.state() != RequestState::Sending) {
            return;
        }
        match answer {
            Ok(()) => self.ledger.answered(id, RequestState::Unlisted, context.now()),
            Err(AskError::Refused(error)) => self.end_request(id, error, cluster, context),
            Err(AskError::Unsure(error)) => {
                self.ledger.answered(id, RequestState::Unconfirmed, context.now());
                self.ledger.back_off(id, error, context);
            }
        }
    }

    /// The request is over and brought no executor. If it is still wanted, another takes its place.
    fn end_request(&mut self, id: ExecutorId, error: String, cluster: &mut Cluster, context: &mut Context) {
        // A call that was cut short and never took effect is no failure of the manager's.
        if self
            .ledger
            .get(id)
            .is_some_and(|request| request.is_wanted() && *request.state() != RequestState::Unconfirmed)
        {
            self.ledger.back_off(id, error, context);
        }
        let Some(request) = self.ledger.remove(id, context.now()) else { return };
        cluster.hosts_mut().release(request.record());
        if request.is_wanted() {
            self.target.replace(&request.record().shape, context.settings());
        }
    }

    pub fn polled(
        &mut self,
        promise: Promise,
        reports: Result<Vec<AllocationReport>, String>,
        cluster: &mut Cluster,
        context: &mut Context,
    ) -> Deaths {
        self.promise = Some(promise);
        self.ledger.set_outage(reports.as_ref().err().cloned(), context);
        self.has_orphans = reports.is_err();
        let Ok(reports) = reports else { return Vec::new() };
        let mut reports: BTreeMap<ExecutorId, AllocationReport> =
            reports.into_iter().map(|one| (one.id, one)).collect();
        let sent: Vec<ExecutorId> = self.ledger.iter().filter(|one| one.is_sent()).map(|one| one.record().id).collect();
        for id in sent {
            self.request_polled(id, promise, reports.remove(&id), cluster, context);
        }
        let managed: Vec<ExecutorId> =
            cluster.iter().filter(|one| !one.is(ExecutorOrigin::Manual)).map(Executor::id).collect();
        let mut deaths = Vec::new();
        for id in managed {
            deaths.extend(
                self.executor_polled(id, promise, reports.remove(&id), cluster, context).map(|cause| (id, cause)),
            );
        }
        // Late grants, and whatever an earlier core left behind.
        self.has_orphans |= !reports.is_empty();
        for id in reports.into_keys() {
            context.emit(Effect::Release(id));
        }
        deaths
    }

    fn request_polled(
        &mut self,
        id: ExecutorId,
        promise: Promise,
        report: Option<AllocationReport>,
        cluster: &mut Cluster,
        context: &mut Context,
    ) {
        let Some(request) = self.ledger.get(id) else { return };
        let Some(report) = report else {
            let grace = request.grace(promise, context.settings());
            if grace.is_some_and(|grace| request.seen_at() + grace <= context.now()) {
                // The request may yet turn up, and must then be given back.
                self.has_orphans |= grace > Some(Duration::ZERO);
                self.end_request(id, vanished(context.settings()), cluster, context);
            }
            return;
        };
        if !request.is_wanted() || matches!(report.standing, AllocationState::Ended(_)) {
            context.emit(Effect::Release(id));
        }
        self.ledger.listed(id, report.origin, &report.standing, context.now());
        if let AllocationState::Ended(words) = report.standing {
            self.end_request(id, words, cluster, context);
        }
    }

    /// The cause of the executor's death, if the poll shows that it is dead.
    fn executor_polled(
        &mut self,
        id: ExecutorId,
        promise: Promise,
        report: Option<AllocationReport>,
        cluster: &mut Cluster,
        context: &mut Context,
    ) -> Option<String> {
        let executor = cluster.get(id)?;
        // While its link is open, its last messages may still be on their way.
        let (silent_since, is_released) = (executor.silent_since(), executor.lifecycle() == Lifecycle::Released);
        let Some(report) = report else {
            let grace =
                if promise == Promise::BestEffort { context.settings().request_timeout } else { Duration::ZERO };
            silent_since.filter(|&since| since + grace <= context.now())?;
            self.has_orphans |= grace > Duration::ZERO;
            return Some(self.end_reports.remove(&id).unwrap_or_else(|| vanished(context.settings())));
        };
        if executor.record().origin.as_ref() != Some(&report.origin) {
            cluster.amend(id, |executor| executor.set_origin(report.origin));
        }
        match report.standing {
            AllocationState::Ended(words) if silent_since.is_some() => {
                context.emit(Effect::Release(id));
                self.end_reports.remove(&id);
                return Some(words);
            }
            AllocationState::Ended(words) => drop(self.end_reports.insert(id, words)),
            _ if is_released => context.emit(Effect::Release(id)),
            _ => {}
        }
        None
    }

    /// Gives back what is above the target: requests first, then the least busy executors, which get no new task and go
    /// when idle. Under dynamic allocation only idleness retires an executor, unless the operator has just spoken.
    fn shrink(&mut self, by_operator: bool, cluster: &mut Cluster, context: &mut Context) {
        let excess = self.staying(cluster).saturating_sub(self.target()) as usize;
        if excess > 0 {
            let progress =
                |one: &Request| (one.record().phase, *one.state() == RequestState::Granted, Reverse(one.record().id));
            let mut requests: Vec<_> = self.ledger.wanted().map(progress).collect();
            requests.sort();
            for &(.., Reverse(id)) in requests.iter().take(excess) {
                self.withdraw(id, context);
            }
        }
        // The executors that are draining will go anyway.
        let over = cluster.count(Group::Staying).saturating_sub(self.target() + cluster.count(Group::Draining));
        let over = if by_operator || context.settings().dynamic.is_none() { over } else { 0 };
        if over == cluster.count(Group::Surplus) && (over == 0 || cluster.count(Group::Idle) == 0) {
            return;
        }
        let open = cluster.members(Group::Staying).filter(|executor| executor.lifecycle() != Lifecycle::Draining);
        let mut by_load: Vec<_> = open.map(|executor| (executor.tasks().len(), Reverse(executor.id()))).collect();
        by_load.sort();
        for (place, (_, Reverse(id))) in (0..).zip(by_load) {
            if place < over && cluster.is_idle(id) {
                cluster.amend(id, |executor| executor.leave(Leaving::Dismissed, "retired: above the target"));
            } else {
                let lifecycle = if place < over { Lifecycle::Surplus } else { Lifecycle::Serving };
                cluster.edit(id, |executor| executor.set_lifecycle(lifecycle));
            }
        }
    }

    /// Moves each executor that is on its way out a step on. Returns those that are given up for dead.
    pub fn retire(&mut self, cluster: &mut Cluster, context: &mut Context) -> Deaths {
        self.shrink(false, cluster, context);
        let mut deaths = Vec::new();
        for id in cluster.ids(Group::Leaving) {
            let Some(executor) = cluster.get(id) else { continue };
            let (record, silent_since) = (executor.record(), executor.silent_since());
            if executor.lifecycle() == Lifecycle::Dead {
                if record.leaving.is_none() && !executor.is(ExecutorOrigin::Manual) {
                    self.target.replace(&record.shape, context.settings());
                }
                cluster.remove(id, context);
                continue;
            }
            let has_exited = |since| context.is_due(since + context.settings().orphan_timeout);
            if executor.is(ExecutorOrigin::Manual) && cluster.is_idle(id) && silent_since.is_some_and(has_exited) {
                deaths.push((id, "it stayed out of contact".into()));
            } else if executor.lifecycle() == Lifecycle::Draining && cluster.is_idle(id) {
                let reason = record.reason.clone().unwrap_or_default();
                if record.leaving == Some(Leaving::Drained) {
                    self.lower_target(cluster, context);
                }
                cluster.amend(id, |executor| executor.leave(Leaving::Dismissed, &reason));
            }
            cluster.edit(id, |executor| end_executor(executor, context));
        }
        deaths
    }

    pub fn follow_backlog(&mut self, queue: &Queues, paused: bool, cluster: &mut Cluster, context: &mut Context) {
        let Some(terms) = context.settings().dynamic.filter(|_| !context.is_stopping()) else { return };
        let (mut loads, default) = (Vec::new(), context.settings().default_shape());
        for (class, demand) in queue.demand() {
            self.dynamic.allow_shrinking();
            if could_run(&default, class, context.settings()) {
                loads.push(Load { class, ready: if paused { 0 } else { demand.ready }, running: demand.running });
            }
        }
        self.dynamic.update(terms, &loads, &mut self.target, cluster, context);
        // An executor that idles beside a backlog is of no use to it, so even at the minimum it makes way.
        let is_useless = self.dynamic.has_backlog() && cluster.prefetch().unreconciled().is_empty();
        while is_useless || cluster.count(Group::Staying) > terms.min {
            let longest_idle = cluster.index().longest_idle().find(|&(_, id)| cluster.is_idle(id));
            let Some((_, id)) = longest_idle.filter(|&(since, _)| context.is_due(since + terms.idle)) else { break };
            self.dynamic.allow_shrinking();
            self.lower_target(cluster, context);
            let reason = format!("retired: idle for {}", brief(terms.idle));
            cluster.amend(id, |executor| executor.leave(Leaving::Dismissed, &reason));
        }
    }

    /// Makes requests up to the target, and sends those that may go.
    pub fn grow(&mut self, cluster: &mut Cluster, context: &mut Context) {
        while self.len(cluster) < self.target()
            && self.ledger.iter().len() < limits::REQUESTS
            && self.capped(cluster, context.settings()).is_none()
        {
            let shape = self.target.take_shape(context.settings());
            let record = self.ledger.new_record(context.settings().launched_by, shape, context);
            self.ledger.insert(record, context.now());
        }
        self.target.drop_unneeded_shapes(self.staying(cluster));
        let unsent: Vec<ExecutorRecord> =
            self.ledger.iter().filter(|one| !one.is_sent()).map(|one| one.record().clone()).collect();
        let mut too_large = BTreeSet::new();
        for record in unsent {
            if too_large.contains(&record.shape) || !self.ledger.may_send(context) {
                continue;
            }
            let settings = context.settings();
            match if settings.is_local() { cluster.pick_local(&record, settings) } else { Ok(Resources::new()) } {
                Ok(resources) => {
                    let record = ExecutorRecord { resources, ..record };
                    cluster.hosts_mut().acquire(&record);
                    self.ledger.send(record.id, record.resources, context);
                }
                Err(_) => drop(too_large.insert(record.shape)),
            }
        }
    }

    fn target_to_store(&self, context: &Context) -> Option<u32> {
        (!context.is_stopping()).then_some(self.target())
    }

    pub fn has_unstored(&self, context: &Context) -> bool {
        self.ledger.has_unstored() || self.stored_target != self.target_to_store(context)
    }

    pub fn export(&self, changes: &mut Changes, context: &Context) {
        (changes.meta.target, changes.meta.floor) = (self.target_to_store(context), self.target.floor());
        self.ledger.export(changes);
    }

    pub fn mark_stored(&mut self, context: &Context) {
        self.stored_target = self.target_to_store(context);
        self.ledger.mark_stored();
    }
}

/// Whether a new executor of this shape is allowed, and would suit such a task.
pub fn could_run(shape: &Shape, class: &SchedulingClass, settings: &Settings) -> bool {
    // A manager can't be asked for a certain card or host.
    class.constraints.is_empty()
        && shape.slots(&class.needs) > 0
        && settings.outlives(class.time_limit)
        && settings.over_cap(shape, 1, &Shape::default()).is_none()
}

/// Asks a dismissed executor to exit, and has its manager end it once it has hung up or taken too long.
fn end_executor(executor: &mut Executor, context: &mut Context) {
    let is_connected = executor.silent_since().is_none();
    if executor.lifecycle() == Lifecycle::Dismissed && is_connected {
        executor.set_lifecycle(Lifecycle::Exiting { told_at: context.now() });
        context.emit(Effect::Exit(executor.id()));
    }
    let is_overdue = match executor.lifecycle() {
        Lifecycle::Exiting { told_at } if is_connected => {
            context.is_due(told_at + context.settings().kill_grace + EXIT_GRACE)
        }
        Lifecycle::Exiting { .. } | Lifecycle::Dismissed => true,
        _ => false,
    };
    if is_overdue && !executor.is(ExecutorOrigin::Manual) {
        executor.set_lifecycle(Lifecycle::Released);
        context.emit(Effect::Release(executor.id()));
    }
}

fn vanished(settings: &Settings) -> String {
    if settings.is_local() { "its process is gone".into() } else { format!("{} no longer has it", settings.manager) }
}

fn sum<'a>(shapes: impl Iterator<Item = (&'a Shape, &'a u32)>) -> Shape {
    let mut total = Shape::default();
    for (shape, times) in shapes {
        for (name, each) in &shape.resources {
            *total.resources.entry(name.clone()).or_default() += each * times;
        }
    }
    total
}
