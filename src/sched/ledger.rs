//! The request ledger: it keeps executors and requests at the target and under the caps.
//!
//! Whatever has not been seen to be gone still counts, so the sum never grows past either.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::executor::Executor;
use super::{Effect, Sched};
use crate::model::{Cores, ExecutorId, Promise, Shape, Time, counted};
use crate::wire::{Leaving, Phase, Standing, Tie, limits};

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
        if self.count(Executor::is_staying) <= self.target() {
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
        (rules.dynamic.map(|dynamic| dynamic.initial).or(rules.instances)).unwrap_or(if rules.tie == Tie::Local {
            fit
        } else {
            0
        })
    }

    pub(super) fn total(&self, which: impl Fn(&Executor) -> bool) -> Shape {
        let mut total = Shape::default();
        for shape in self.executors.values().filter(|executor| which(executor)).map(|executor| &executor.record.shape) {
            shape.resources.iter().for_each(|(name, count)| *total.resources.entry(name.clone()).or_default() += count);
            *total.cores.get_or_insert(Cores::NONE) += shape.cores.unwrap_or_default();
        }
        total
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
        self.over_cap(self.ledger.wishes.front().unwrap_or(&self.rules.executor), 1, &self.total(|_| true))
    }

    /// Sets an executor or a request on its way out. A stronger word replaces a weaker one.
    pub(super) fn send_off(&mut self, id: ExecutorId, leaving: Leaving, reason: &str) {
        let Some(executor) = self.amend(id).filter(|executor| executor.record.leaving < Some(leaving)) else { return };
        executor.record.leaving = Some(leaving);
        executor.record.reason = Some(reason.into());
        if executor.record.phase == Phase::Wanted {
            self.bury(id);
        }
    }

    /// Gives back what is above the target: requests first, then the least busy executors, which get
    /// no new task and go when idle. Under dynamic allocation only idleness retires an executor,
    /// unless the operator has just spoken.
    pub(super) fn shed(&mut self, by_operator: bool) {
        self.executors.values_mut().for_each(|executor| executor.surplus = false);
        let excess = self.count(Executor::is_staying).saturating_sub(self.target()) as usize;
        if excess == 0 {
            return;
        }
        let mut staying: Vec<&Executor> = self.executors.values().filter(|executor| executor.is_staying()).collect();
        staying.sort_by_key(|one| {
            let granted = one.standing == Some(Standing::Granted);
            (one.record.phase, granted, one.record.leaving.is_none(), one.tasks.len(), Reverse(one.record.id))
        });
        let chosen: Vec<ExecutorId> = staying.iter().take(excess).map(|executor| executor.record.id).collect();
        for id in chosen {
            let Some(executor) = self.executors.get_mut(&id) else { continue };
            if !executor.is_live() {
                self.send_off(id, Leaving::Dismissed, "withdrawn");
            } else if by_operator || self.rules.dynamic.is_none() {
                executor.surplus = true;
                if self.may_retire(id) {
                    self.send_off(id, Leaving::Dismissed, "retired: above the target");
                }
            }
        }
    }

    pub(super) fn may_retire(&self, id: ExecutorId) -> bool {
        !self.unsure.contains(&id)
            && self.executors.get(&id).is_some_and(|executor| executor.is_live() && executor.is_idle())
    }

    pub(super) fn trim(&mut self) {
        self.shed(false);
        for id in self.ids(|executor| executor.record.leaving.is_some()) {
            let Some(record) = self.executor(id).filter(|record| record.leaving < Some(Leaving::Dismissed)) else {
                self.see_out(id);
                continue;
            };
            let (drained, reason) =
                (record.leaving == Some(Leaving::Drained), record.reason.clone().unwrap_or_default());
            if self.may_retire(id) {
                if drained {
                    self.lower_target();
                }
                self.send_off(id, Leaving::Dismissed, &reason);
                self.see_out(id);
            }
        }
        for id in self.ids(|executor| executor.record.tie == Tie::ByHand && !executor.connected && executor.is_idle()) {
            let gives_up = self.executors.get(&id).map(|executor| executor.heard + self.rules.orphan_timeout);
            if gives_up.is_some_and(|moment| self.due(moment)) {
                self.died(id, Some("it stayed out of contact".into()));
            }
        }
    }

    /// Asks it to exit, and has its manager end it once it has hung up or taken too long.
    fn see_out(&mut self, id: ExecutorId) {
        let Some(executor) = self.executors.get_mut(&id).filter(|executor| !executor.released) else { return };
        if executor.connected && executor.told_at.is_none() {
            executor.told_at = Some(self.now);
            self.effects.push(Effect::Exit(id));
        }
        let (managed, told_at) = (executor.record.tie != Tie::ByHand, executor.told_at.filter(|_| executor.connected));
        if managed && told_at.is_none_or(|told| self.due(told + self.rules.kill_grace + EXIT_GRACE)) {
            self.executors.entry(id).and_modify(|executor| executor.released = true);
            self.effects.push(Effect::Release(id));
        }
    }

    pub(super) fn grow(&mut self) {
        let mut outstanding = self.count(|executor| !executor.is_live()) as usize;
        while self.executors.len() < self.target() as usize && outstanding < limits::REQUESTS && self.capped().is_none()
        {
            let shape = self.ledger.wishes.pop_front().unwrap_or_else(|| self.usual_shape());
            self.enter(self.rules.tie, shape);
            outstanding += 1;
        }
        if !self.ledger.wishes.is_empty() {
            self.ledger.wishes.truncate(self.target().saturating_sub(self.count(Executor::is_staying)) as usize);
        }
        if outstanding > 0 {
            self.ask();
        }
    }

    fn ask(&mut self) {
        for id in self.ids(|executor| executor.record.phase == Phase::Wanted) {
            // One at a time, so that a failing manager is found out by the first. After a failure,
            // one must get as far as the manager's queue before the next is tried.
            let retry_at = self.ledger.setback.as_ref().map(|setback| setback.retry_at);
            let unproven = |executor: &Executor| match executor.record.phase {
                Phase::Asking => self.rules.tie == Tie::Cluster || retry_at.is_some(),
                Phase::Asked => retry_at.is_some() && !matches!(executor.standing, Some(Standing::Waiting(_))),
                _ => false,
            };
            if self.executors.values().any(unproven)
                || self.ledger.unreachable.is_some()
                || retry_at.is_some_and(|at| !self.due(at))
            {
                return;
            }
            if self.rules.tie == Tie::Local && !self.grant_locally(id) {
                continue;
            }
            let now = self.now;
            let Some(executor) = self.amend(id) else { continue };
            executor.record.phase = Phase::Asking;
            executor.asked_at = now;
            let shape = executor.record.shape.clone();
            self.effects.push(Effect::Ask(id, shape));
        }
    }
}
