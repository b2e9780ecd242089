//! Executors by state and by free room, so that a task's end never scans them all.

use std::collections::{BTreeMap, BTreeSet};

use super::executor::{Executor, Lifecycle};
use crate::model::{Amount, Cores, ExecutorId, GPU, Needs, Shape, Share, Time};
use crate::record::ExecutorOrigin;

#[derive(Clone, Copy, Debug)]
pub enum Group {
    /// Not told to go.
    Staying,
    /// Staying, and started by hand.
    Manual,
    Surplus,
    Draining,
    /// Staying, not draining, and has no task.
    Idle,
    /// Out of contact, and not known to be dead.
    Silent,
    /// Its manager's polls matter. A local executor's open link is proof enough that it lives.
    Polled,
    /// Has a step to take on its way out, now or after a time.
    Leaving,
    /// It, or one of its GPUs, is out of use or on probation because tasks failed there.
    Failing,
    Throttled,
}

const GROUPS: usize = Group::Throttled as usize + 1;

/// Whole GPUs free, and the largest free share of another.
type Room = (u32, Share);

fn room_for(gpus: Amount) -> Room {
    if gpus.is_fraction() { (0, gpus.share()) } else { (gpus.devices(), Share::NONE) }
}

/// What the index holds of an executor.
#[derive(Clone, Copy, Default)]
pub struct Entry {
    groups: [bool; GROUPS],
    idle_since: Option<Time>,
    gpus: Option<Room>,
    cores: Option<Cores>,
}

impl Entry {
    pub fn of(executor: &Executor) -> Self {
        let (lifecycle, staying) = (executor.lifecycle(), executor.is_staying());
        let (manual, idle) = (executor.is(ExecutorOrigin::Manual), executor.idle_since().is_some());
        let silent = executor.silent_since().is_some() && lifecycle != Lifecycle::Dead;
        let released = lifecycle == Lifecycle::Released;
        let leaving = match lifecycle {
            Lifecycle::Dismissed | Lifecycle::Exiting { .. } => true,
            Lifecycle::Draining | Lifecycle::Dead => idle,
            _ => manual && silent && idle,
        };
        let mut groups = [false; GROUPS];
        for (group, is_member) in [
            (Group::Staying, staying),
            (Group::Manual, staying && manual),
            (Group::Surplus, lifecycle == Lifecycle::Surplus),
            (Group::Draining, lifecycle == Lifecycle::Draining),
            (Group::Idle, staying && idle && lifecycle != Lifecycle::Draining),
            (Group::Silent, silent),
            (Group::Polled, !manual && (silent || released || executor.is(ExecutorOrigin::Cluster))),
            (Group::Leaving, leaving),
            (Group::Failing, executor.health().deadline().is_some()),
            (Group::Throttled, executor.throttle().is_some()),
        ] {
            groups[group as usize] = is_member;
        }
        let mut room = (0, Share::NONE);
        for (_, free) in executor.usable(GPU) {
            room = if free == Share::WHOLE { (room.0 + 1, room.1) } else { (room.0, room.1.max(free)) };
        }
        Self {
            groups,
            idle_since: executor.idle_since().filter(|_| staying && !manual),
            gpus: executor.takes_tasks().then_some(room),
            cores: executor.takes_tasks().then(|| executor.free_cores()),
        }
    }
}

type Ranking<K> = BTreeSet<(K, ExecutorId)>;

fn rerank<K: Ord>(ranking: &mut Ranking<K>, id: ExecutorId, before: Option<K>, after: Option<K>) {
    if before != after {
        if let Some(key) = before {
            ranking.remove(&(key, id));
        }
        ranking.extend(after.map(|key| (key, id)));
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Index {
    groups: [BTreeSet<ExecutorId>; GROUPS],
    /// The manager's idle executors, the longest idle first.
    idle: Ranking<Time>,
    /// The executors that take tasks, the fullest first.
    gpus: Ranking<Room>,
    cores: Ranking<Cores>,
    /// How many executors there are of each size.
    shapes: BTreeMap<Shape, u32>,
}

impl Index {
    pub fn add(&mut self, executor: &Executor) {
        self.update(executor.id(), Entry::default(), Entry::of(executor));
        *self.shapes.entry(executor.record().shape.clone()).or_default() += 1;
    }

    pub fn remove(&mut self, executor: &Executor) {
        self.update(executor.id(), Entry::of(executor), Entry::default());
        self.shapes.entry(executor.record().shape.clone()).and_modify(|count| *count -= 1);
        self.shapes.retain(|_, count| *count > 0);
    }

    pub fn update(&mut self, id: ExecutorId, before: Entry, after: Entry) {
        for group in (0..GROUPS).filter(|&group| before.groups[group] != after.groups[group]) {
            if !self.groups[group].remove(&id) {
                self.groups[group].insert(id);
            }
        }
        rerank(&mut self.idle, id, before.idle_since, after.idle_since);
        rerank(&mut self.gpus, id, before.gpus, after.gpus);
        rerank(&mut self.cores, id, before.cores, after.cores);
    }

    pub fn group(&self, group: Group) -> &BTreeSet<ExecutorId> {
        &self.groups[group as usize]
    }

    pub fn longest_idle(&self) -> impl Iterator<Item = (Time, ExecutorId)> {
        self.idle.iter().copied()
    }

    pub fn shapes(&self) -> &BTreeMap<Shape, u32> {
        &self.shapes
    }

    /// Whether any executor that takes tasks has this many GPUs free.
    pub fn has_room(&self, gpus: Amount) -> bool {
        self.gpus.last().is_some_and(|&(room, _)| room >= room_for(gpus))
    }

    /// Every executor that takes tasks and has the GPUs and the cores free, and maybe others. The fullest come first.
    pub fn with_room(&self, needs: &Needs) -> impl Iterator<Item = ExecutorId> + use<'_> {
        let first = ExecutorId(0);
        by_need(needs, self.gpus.range((room_for(needs.gpus()), first)..), self.cores.range((needs.cores, first)..))
    }

    /// The executors that take tasks, with the most free GPUs or cores first.
    pub fn emptiest(&self, needs: &Needs) -> impl Iterator<Item = ExecutorId> + use<'_> {
        by_need(needs, self.gpus.iter().rev(), self.cores.iter().rev())
    }
}

/// Either list has every executor that could suit, so with both needed they take turns until one runs out.
fn by_need<'a, G, C>(needs: &Needs, by_gpus: G, by_cores: C) -> impl Iterator<Item = ExecutorId> + use<'a, G, C>
where
    G: Iterator<Item = &'a (Room, ExecutorId)>,
    C: Iterator<Item = &'a (Cores, ExecutorId)>,
{
    let (needs_gpus, needs_cores) = (!needs.gpus().is_zero(), needs.cores > Cores::NONE);
    let pairs = by_gpus.zip(by_cores);
    pairs
        .flat_map(move |(gpus, cores)| [needs_gpus.then_some(gpus.1), (needs_cores || !needs_gpus).then_some(cores.1)])
        .flatten()
}
