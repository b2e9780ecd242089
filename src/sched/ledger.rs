//! The request ledger: it keeps executors and requests at the target and under the caps.
//!
//! Whatever has not been seen to be gone still counts, so the sum never grows past either.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use super::executor::Executor;
use super::roster::Group;
use super::{Effect, Sched};
use crate::api::limits;
use crate::model::{AllocationState, ExecutorId, Promise, Shape, Time, counted};
use crate::record::{ExecutorOrigin, Leaving, Phase};

/// How long after the tasks' own grace an executor may take to exit before its manager ends it.
const EXIT_GRACE: std::time::Duration = std::time::Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Ledger {
    /// The sizes of the next requests. When there are none, the usual size.
    pub wishes: VecDeque<Shape>,
    /// `None` until the manager's first poll.
    pub promise: Option<Promise>,
    pub setback: Option<Setback>,
    /// Why the last poll failed.
    pub unreachable: Option<String>,
    /// The manager has, or may have, something that is not in the ledger.
    pub strangers: bool,
}

/// Requests that failed in a row.
#[derive(Debug)]
pub struct Setback {
    pub failures: u32,
    pub error: String,
    pub at: Time,
    pub retry_at: Time,
}

impl Ledger {
    pub fn forgive(&mut self) {
        self.setback = None;
    }
}

fn sum<'a>(shapes: impl Iterator<Item = (&'a Shape, &'a u32)>) -> Shape {
    let mut total = Shape::default();
    for (shape, times) in shapes {
        shape
            .resources
            .iter()
            .for_each(|(name, each)| *total.resources.entry(name.clone()).or_default() += each * times);
    }
    total
}

fn least<'a, K: Ord>(
    executors: impl Iterator<Item = &'a Executor>,
    order: impl Fn(&Executor) -> K,
    count: usize,
) -> BTreeSet<ExecutorId> {
    let mut all: Vec<&Executor> = executors.collect();
    all.sort_by_key(|executor| order(executor));
    all.iter().take(count).map(|executor| executor.record.id).collect()
}

impl Sched {
    pub(super) fn target(&self) -> u32 {
        self.meta.target.unwrap_or(0)
    }

    pub(super) fn set_target(&mut self, target: u32) {
        let min = self.rules.dynamic.filter(|_| !self.stopping).map_or(0, |dynamic| dynamic.min);
        let target = Some(target.max(min));
        self.dirty.meta |= self.meta.target != target;
        self.meta.target = target;
    }

    /// For one that is about to stop counting. A target that is already below the count stays.
    pub(super) fn lower_target(&mut self) {
        self.meta.floor = self.meta.floor.saturating_sub(1);
        if self.executors.count(Group::Staying) <= self.target() {
            self.set_target(self.target().saturating_sub(1));
        }
    }

    /// As many local executors as fit, unless the settings say otherwise.
    pub(super) fn first_target(&self) -> u32 {
        let (rules, shape) = (&self.rules, &self.rules.executor);
        let offered = |name: &String| rules.worker.get(name).map_or(0, Vec::len) as u32;
        let by_devices = shape.resources.iter().filter_map(|(name, &each)| {
            offered(name).min(rules.caps.get(name).copied().unwrap_or(u32::MAX)).checked_div(each)
        });
        let by_cores = shape.cores.and_then(|each| each.fits_in(rules.worker_cores)).map(|count| count as u32);
        let fit = by_devices.chain(by_cores).min().unwrap_or(1);
        (rules.dynamic.map(|dynamic| dynamic.initial).or(rules.instances))
            .unwrap_or(if rules.launched_by == ExecutorOrigin::Local { fit } else { 0 })
    }

    pub(super) fn total(&self, group: Group) -> Shape {
        sum(self.executors.members(group).map(|executor| (&executor.record.shape, &1)))
    }

    /// All that is held or requested.
    pub(super) fn held(&self) -> Shape {
        sum(self.executors.indexes.shapes.iter())
    }

    /// Why `count` more executors of this shape would be too many on top of `held`.
    pub(super) fn over_cap(&self, shape: &Shape, count: u32, held: &Shape) -> Option<String> {
        self.rules.caps.iter().find_map(|(name, &cap)| {
            let (more, held) = (u64::from(shape.count(name)) * u64::from(count), held.count(name));
            (more > 0 && more + u64::from(held) > cap.into()).then(|| {
                format!(
                    "resource.{name}.max is {cap}, {held} are held or requested, and {} more would pass it",
                    counted(more, name)
                )
            })
        })
    }

    /// Why the target is not being met, if a cap is the cause.
    pub(super) fn capped(&self) -> Option<String> {
        if self.rules.caps.is_empty() || self.executors.len() >= self.target() as usize {
            return None;
        }
        self.over_cap(self.ledger.wishes.front().unwrap_or(&self.rules.executor), 1, &self.held())
    }

    /// Sets an executor or a request on its way out. A stronger word replaces a weaker one.
    pub(super) fn send_off(&mut self, id: ExecutorId, leaving: Leaving, reason: &str) {
        let Some(record) = self.executor(id).filter(|record| record.leaving < Some(leaving)) else { return };
        let unasked = record.phase == Phase::Wanted;
        self.amend(id, |executor| {
            (executor.record.leaving, executor.record.reason) = (Some(leaving), Some(reason.into()))
        });
        if unasked {
            self.bury(id);
        }
    }

    /// Gives back what is above the target: requests first, then the least busy executors, which get
    /// no new task and go when idle. Under dynamic allocation only idleness retires an executor,
    /// unless the operator has just spoken.
    pub(super) fn shed(&mut self, by_operator: bool) {
        let excess = self.executors.count(Group::Staying).saturating_sub(self.target()) as usize;
        if excess > 0 {
            // What the last core stored as a request may have tasks by now.
            let requests = self
                .executors
                .members(Group::Requests)
                .filter(|request| request.is_staying() && !self.unsure.contains(&request.record.id));
            let order = |one: &Executor| {
                (one.record.phase, one.standing == Some(AllocationState::Granted), Reverse(one.record.id))
            };
            for id in least(requests, order, excess) {
                self.send_off(id, Leaving::Dismissed, "withdrawn");
            }
        }
        // Those that are winding down will go anyway.
        let over =
            self.executors.count(Group::Serving).saturating_sub(self.target() + self.executors.count(Group::Winding))
                as usize;
        let over = if by_operator || self.rules.dynamic.is_none() { over } else { 0 };
        if over == self.executors.group(Group::Surplus).len() && (over == 0 || self.executors.count(Group::Idle) == 0) {
            return;
        }
        let open = self.executors.members(Group::Serving).filter(|executor| executor.record.leaving.is_none());
        let chosen = least(open, |one| (one.tasks.len(), Reverse(one.record.id)), over);
        for id in self.executors.group(Group::Surplus).symmetric_difference(&chosen).copied().collect::<Vec<_>>() {
            self.executors.edit(id, |executor| executor.surplus = !executor.surplus);
        }
        for id in chosen {
            if self.may_retire(id) {
                self.send_off(id, Leaving::Dismissed, "retired: above the target");
            }
        }
    }

    pub(super) fn may_retire(&self, id: ExecutorId) -> bool {
        !self.unsure.contains(&id)
            && self.executors.get(&id).is_some_and(|executor| executor.is_live() && executor.is_idle())
    }

    pub(super) fn trim(&mut self) {
        self.shed(false);
        for id in self.executors.ids(Group::Wound) {
            let Some(record) = self.executor(id).filter(|_| self.may_retire(id)) else { continue };
            let reason = record.reason.clone().unwrap_or_default();
            if record.leaving == Some(Leaving::Drained) {
                self.lower_target();
            }
            self.send_off(id, Leaving::Dismissed, &reason);
        }
        self.executors.ids(Group::Unreleased).into_iter().for_each(|id| self.see_out(id));
        for id in self.executors.ids(Group::Silent) {
            let gives_up = self.executors.get(&id).map(|executor| executor.heard + self.rules.orphan_timeout);
            if gives_up.is_some_and(|moment| self.due(moment)) {
                self.died(id, Some("it stayed out of contact".into()));
            }
        }
    }

    /// Asks it to exit, and has its manager end it once it has hung up or taken too long.
    fn see_out(&mut self, id: ExecutorId) {
        if self.executors.get(&id).is_some_and(|executor| executor.connected && executor.told_at.is_none()) {
            self.executors.edit(id, |executor| executor.told_at = Some(self.now));
            self.effects.push(Effect::Exit(id));
        }
        let Some(executor) = self.executors.get(&id) else { return };
        let (managed, told_at) =
            (executor.record.launched_by != ExecutorOrigin::Manual, executor.told_at.filter(|_| executor.connected));
        if managed && told_at.is_none_or(|told| self.due(told + self.rules.kill_grace + EXIT_GRACE)) {
            self.executors.edit(id, |executor| executor.released = true);
            self.effects.push(Effect::Release(id));
        }
    }

    pub(super) fn grow(&mut self) {
        let mut outstanding = self.executors.group(Group::Requests).len();
        while self.executors.len() < self.target() as usize && outstanding < limits::REQUESTS && self.capped().is_none()
        {
            let shape = self.ledger.wishes.pop_front().unwrap_or_else(|| self.usual.clone());
            self.enter(self.rules.launched_by, shape);
            outstanding += 1;
        }
        if !self.ledger.wishes.is_empty() {
            self.ledger.wishes.truncate(self.target().saturating_sub(self.executors.count(Group::Staying)) as usize);
        }
        if outstanding > 0 {
            self.ask();
        }
    }

    fn ask(&mut self) {
        // The sizes that this host has no room for.
        let mut refused = BTreeSet::new();
        for id in self.executors.ids(Group::Requests) {
            let Some(record) = self.executor(id).filter(|record| record.phase == Phase::Wanted) else { continue };
            if refused.contains(&record.shape) {
                continue;
            }
            let shape = record.shape.clone();
            // One at a time, so that a failing manager is found out by the first. After a failure,
            // one must get as far as the manager's queue before the next is tried.
            let retry_at = self.ledger.setback.as_ref().map(|setback| setback.retry_at);
            let unproven = |executor: &Executor| match executor.record.phase {
                Phase::Asking => self.rules.launched_by == ExecutorOrigin::Cluster || retry_at.is_some(),
                Phase::Asked => retry_at.is_some() && !matches!(executor.standing, Some(AllocationState::Waiting(_))),
                _ => false,
            };
            if self.executors.members(Group::Requests).any(unproven)
                || self.ledger.unreachable.is_some()
                || retry_at.is_some_and(|at| !self.due(at))
            {
                return;
            }
            if self.rules.launched_by == ExecutorOrigin::Local && !self.grant_locally(id) {
                refused.insert(shape);
                continue;
            }
            let now = self.now;
            self.amend(id, |executor| (executor.record.phase, executor.asked_at) = (Phase::Asking, now));
            self.effects.push(Effect::Ask(id, shape));
        }
    }
}
