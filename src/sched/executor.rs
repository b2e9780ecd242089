//! One entry of the ledger: a request, and then the executor with its tasks' shares.

use std::collections::{BTreeMap, BTreeSet};

use super::devices::Devices;
use super::job::Kind;
use super::{Effect, Sched};
use crate::model::{AllocationState, Cores, ExecutorId, Needs, Pool, Resources, Run, Shape, TaskId, Time};
use crate::record::{ExecutorOrigin, ExecutorRecord, Leaving, Phase};

#[derive(Debug)]
pub struct Executor {
    pub record: ExecutorRecord,
    pub pools: BTreeMap<String, Pool<TaskId>>,
    pub cores_used: Cores,
    pub tasks: BTreeSet<TaskId>,
    /// Tasks that it reported and should not have. It gets no other until they are stopped.
    pub strays: BTreeSet<TaskId>,
    /// Strays that only a `run` keeps off the books: it ended, but the last core had not stored that.
    pub squeezed: Vec<Run>,
    /// The attempts that strays have used up. It would take the same again for a duplicate.
    pub spent: BTreeMap<TaskId, u32>,
    pub connected: bool,
    /// When its link, or for a request its manager, last gave a sign of it.
    pub heard: Time,
    pub idle_since: Time,
    /// It is above the target, for now.
    pub surplus: bool,
    /// It is shutting down of its own accord.
    pub quitting: bool,
    /// Known to be dead. It stays while a `run` still holds one of its addresses.
    pub dead: bool,
    /// The manager may or may not have taken the request.
    pub doubtful: bool,
    pub standing: Option<AllocationState>,
    pub asked_at: Time,
    /// When it was told to exit.
    pub told_at: Option<Time>,
    pub released: bool,
    pub devices: Devices,
}

impl Executor {
    pub fn new(record: ExecutorRecord, now: Time) -> Self {
        let mut executor = Self {
            pools: BTreeMap::new(),
            cores_used: Cores::NONE,
            tasks: BTreeSet::new(),
            strays: BTreeSet::new(),
            squeezed: Vec::new(),
            spent: BTreeMap::new(),
            connected: false,
            heard: now,
            idle_since: now,
            surplus: false,
            quitting: false,
            dead: false,
            doubtful: false,
            standing: None,
            asked_at: now,
            told_at: None,
            released: false,
            devices: Devices::default(),
            record,
        };
        executor.own(executor.record.resources.clone());
        executor
    }

    pub fn own(&mut self, resources: Resources) {
        self.pools = resources.iter().map(|(name, addresses)| (name.clone(), addresses.iter().collect())).collect();
        self.record.resources = resources;
    }

    pub fn is_live(&self) -> bool {
        self.record.phase == Phase::Live
    }

    /// It has not been told to go, so it counts towards what the operator wants.
    pub fn is_staying(&self) -> bool {
        self.record.leaving < Some(Leaving::Dismissed)
    }

    /// It is, or will be, a place for new tasks.
    pub fn is_open(&self) -> bool {
        self.record.leaving.is_none() && !self.surplus && !self.quitting && !self.dead
    }

    pub fn takes_tasks(&self) -> bool {
        self.connected && self.is_open() && self.strays.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty() && self.strays.is_empty()
    }

    pub fn is_awaited(&self) -> bool {
        self.record.launched_by == ExecutorOrigin::Local
            && self.record.phase != Phase::Wanted
            && !self.connected
            && !self.dead
    }

    /// A local executor's open link is proof enough that it lives, until it is to be ended.
    pub fn needs_polls(&self) -> bool {
        self.is_awaited()
            || self.released
            || (self.record.launched_by == ExecutorOrigin::Cluster && self.record.phase != Phase::Wanted)
    }

    pub fn lasts_for(&self, kind: &Kind, now: Time) -> bool {
        self.record.expires_at.zip(kind.time_limit).is_none_or(|(end, limit)| now + limit <= end)
    }

    /// Whether it could run such a task if it had no other.
    pub fn could_run(&self, kind: &Kind, now: Time) -> bool {
        self.record.shape.slots(&kind.needs) > 0 && self.lasts_for(kind, now)
    }

    pub fn free_cores(&self) -> Cores {
        self.record.shape.cores.unwrap_or_default() - self.cores_used
    }

    /// Books all that the task needs, or nothing.
    pub fn book(&mut self, task: TaskId, needs: &Needs, addresses: &Resources) -> bool {
        let booked = needs.resources.iter().all(|(name, amount)| {
            let both = self.pools.get_mut(name).zip(addresses.get(name));
            both.is_some_and(|(pool, addresses)| pool.acquire(task, addresses, amount.share()).is_ok())
        });
        self.cores_used += needs.cores;
        self.tasks.insert(task);
        if !booked {
            self.unbook(task, needs, addresses);
        }
        booked
    }

    pub fn unbook(&mut self, task: TaskId, needs: &Needs, addresses: &Resources) {
        for (name, addresses) in addresses {
            if let Some(pool) = self.pools.get_mut(name) {
                // Refused only for the part of a failed booking that was never made.
                let _ = pool.release(task, addresses);
            }
        }
        self.cores_used -= needs.cores;
        self.tasks.remove(&task);
    }
}

impl Sched {
    pub(super) fn enter(&mut self, launched_by: ExecutorOrigin, shape: Shape) -> ExecutorId {
        self.meta.last_executor += 1;
        let id = ExecutorId(self.meta.last_executor);
        let record = ExecutorRecord {
            id,
            launched_by,
            phase: Phase::Wanted,
            leaving: None,
            shape,
            host: self.rules.host.clone(),
            pid: None,
            nonce: None,
            origin: None,
            resources: Resources::new(),
            cards: BTreeMap::new(),
            isolated: false,
            requested_at: self.now,
            started_at: None,
            expires_at: None,
            ended_at: None,
            reason: None,
        };
        self.executors.insert(Executor::new(record, self.now));
        self.dirty.executors.insert(id);
        id
    }

    /// For a change to its record, which must be stored.
    pub(super) fn amend(&mut self, id: ExecutorId, change: impl FnOnce(&mut Executor)) {
        self.dirty.executors.extend(self.executors.edit(id, change).map(|()| id));
    }

    pub(super) fn ids(&self, which: impl Fn(&Executor) -> bool) -> Vec<ExecutorId> {
        self.executors.values().filter(|executor| which(executor)).map(|executor| executor.record.id).collect()
    }

    /// For what a reconnection sends again, so that nothing is lost by not sending it now.
    pub(super) fn tell(&mut self, id: ExecutorId, effect: Effect) {
        if self.executors.get(&id).is_some_and(|executor| executor.connected) {
            self.effects.push(effect);
        }
    }
}
