//! The requests and executors that are not gone, indexed so that a task's end never scans them all.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use super::executor::Executor;
use crate::model::{Cores, ExecutorId, GPU, Needs, Shape, Share, Time};
use crate::record::{ExecutorOrigin, Phase};

#[derive(Clone, Copy, Debug)]
pub enum Group {
    Staying,
    /// Live and staying.
    Serving,
    Requests,
    /// Put to the manager, or further on.
    Begun,
    Manual,
    Awaited,
    Polled,
    /// Serving, and goes when it has no task.
    Winding,
    /// Winding, and has no task.
    Wound,
    /// Serving, not winding, and has no task.
    Idle,
    Surplus,
    /// Told to go, and its manager has not been.
    Unreleased,
    /// Started by hand, out of contact, and has no task.
    Silent,
    /// Remote, out of contact, and has tasks.
    Absent,
    Straying,
}

const GROUPS: usize = Group::Straying as usize + 1;

/// Whole GPUs free, and the largest free share of another.
type Room = (u32, Share);

/// What the indexes hold of an executor.
#[derive(Clone, Copy, Default)]
struct Filing {
    groups: [bool; GROUPS],
    idle_since: Option<Time>,
    gpus: Option<Room>,
    cores: Option<Cores>,
}

impl Filing {
    fn of(one: &Executor) -> Self {
        let (by_hand, staying) = (one.record.launched_by == ExecutorOrigin::Manual, one.is_staying());
        let serving = one.is_live() && staying;
        let winding = serving && one.record.leaving.is_some();
        let mut groups = [false; GROUPS];
        for (group, member) in [
            (Group::Staying, staying),
            (Group::Serving, serving),
            (Group::Requests, !one.is_live()),
            (Group::Begun, one.record.phase != Phase::Wanted),
            (Group::Manual, by_hand && staying),
            (Group::Awaited, one.is_awaited()),
            (Group::Polled, one.needs_polls()),
            (Group::Winding, winding),
            (Group::Wound, winding && one.is_idle()),
            (Group::Idle, serving && !winding && one.is_idle()),
            (Group::Surplus, serving && !winding && one.surplus),
            (Group::Unreleased, !staying && !one.released),
            (Group::Silent, by_hand && !one.connected && one.is_idle()),
            (Group::Absent, one.record.launched_by != ExecutorOrigin::Local && !one.connected && !one.is_idle()),
            (Group::Straying, !one.strays.is_empty() || !one.squeezed.is_empty()),
        ] {
            groups[group as usize] = member;
        }
        Self {
            groups,
            idle_since: (serving && !by_hand && one.is_idle()).then_some(one.idle_since),
            gpus: one.takes_tasks().then(|| room(one)),
            cores: one.takes_tasks().then(|| one.free_cores()),
        }
    }
}

fn room(executor: &Executor) -> Room {
    let (mut whole, mut part) = (0, Share::NONE);
    for (address, free) in executor.pools.get(GPU).into_iter().flat_map(|pool| pool.free()) {
        match executor.devices.get(GPU, address) {
            Some(device) if device.blocked.is_some() => {}
            _ if free == Share::WHOLE => whole += 1,
            _ => part = part.max(free),
        }
    }
    (whole, part)
}

type Ranking<K> = BTreeSet<(K, ExecutorId)>;

fn rerank<K: Ord>(ranking: &mut Ranking<K>, id: ExecutorId, before: Option<K>, after: Option<K>) {
    if before != after {
        before.into_iter().for_each(|key| _ = ranking.remove(&(key, id)));
        ranking.extend(after.map(|key| (key, id)));
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Indexes {
    groups: [BTreeSet<ExecutorId>; GROUPS],
    /// The manager's idle executors, the longest idle first.
    pub idle: Ranking<Time>,
    /// Those that take tasks, the fullest first.
    gpus: Ranking<Room>,
    cores: Ranking<Cores>,
    /// How many there are of each size.
    pub shapes: BTreeMap<Shape, u32>,
}

impl Indexes {
    pub fn add(&mut self, executor: &Executor) {
        self.refile(executor.record.id, Filing::default(), Filing::of(executor));
        *self.shapes.entry(executor.record.shape.clone()).or_default() += 1;
    }

    fn remove(&mut self, executor: &Executor) {
        self.refile(executor.record.id, Filing::of(executor), Filing::default());
        self.shapes.entry(executor.record.shape.clone()).and_modify(|count| *count -= 1);
        self.shapes.retain(|_, count| *count > 0);
    }

    fn refile(&mut self, id: ExecutorId, before: Filing, after: Filing) {
        for group in (0..GROUPS).filter(|&group| before.groups[group] != after.groups[group]) {
            if !self.groups[group].remove(&id) {
                self.groups[group].insert(id);
            }
        }
        rerank(&mut self.idle, id, before.idle_since, after.idle_since);
        rerank(&mut self.gpus, id, before.gpus, after.gpus);
        rerank(&mut self.cores, id, before.cores, after.cores);
    }
}

#[derive(Debug, Default)]
pub struct Roster {
    all: BTreeMap<ExecutorId, Executor>,
    pub indexes: Indexes,
}

impl Deref for Roster {
    type Target = BTreeMap<ExecutorId, Executor>;

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl Roster {
    pub fn insert(&mut self, executor: Executor) {
        self.indexes.add(&executor);
        self.all.insert(executor.record.id, executor);
    }

    pub fn remove(&mut self, id: ExecutorId) -> Option<Executor> {
        self.all.remove(&id).inspect(|executor| self.indexes.remove(executor))
    }

    /// The only way to change an executor, so that the indexes stay true. For another shape, remove it
    /// and insert it again.
    pub fn edit<T>(&mut self, id: ExecutorId, change: impl FnOnce(&mut Executor) -> T) -> Option<T> {
        let executor = self.all.get_mut(&id)?;
        let before = Filing::of(executor);
        let result = change(executor);
        self.indexes.refile(id, before, Filing::of(executor));
        Some(result)
    }

    pub fn group(&self, group: Group) -> &BTreeSet<ExecutorId> {
        &self.indexes.groups[group as usize]
    }

    pub fn count(&self, group: Group) -> u32 {
        self.group(group).len() as u32
    }

    pub fn ids(&self, group: Group) -> Vec<ExecutorId> {
        self.group(group).iter().copied().collect()
    }

    pub fn members(&self, group: Group) -> impl Iterator<Item = &Executor> {
        self.group(group).iter().map(|id| &self.all[id])
    }

    /// Every executor that takes tasks and has the GPUs and the cores free, and maybe others. The
    /// fullest come first.
    pub fn with_room(&self, needs: &Needs) -> impl Iterator<Item = &Executor> {
        let (gpus, first) = (needs.gpus(), ExecutorId(0));
        let least = if gpus.is_fraction() { (0, gpus.share()) } else { (gpus.devices(), Share::NONE) };
        let (by_gpus, by_cores) =
            (self.indexes.gpus.range((least, first)..), self.indexes.cores.range((needs.cores, first)..));
        self.by_need(needs, by_gpus, by_cores)
    }

    /// Those that take tasks, with the most free GPUs or cores first.
    pub fn emptiest(&self, needs: &Needs) -> impl Iterator<Item = &Executor> {
        self.by_need(needs, self.indexes.gpus.iter().rev(), self.indexes.cores.iter().rev())
    }

    /// Either list has all that could suit, so with both needed they take turns until one runs out.
    fn by_need<'a>(
        &'a self,
        needs: &Needs,
        by_gpus: impl Iterator<Item = &'a (Room, ExecutorId)>,
        by_cores: impl Iterator<Item = &'a (Cores, ExecutorId)>,
    ) -> impl Iterator<Item = &'a Executor> {
        let used = match (needs.gpus().is_zero(), needs.cores == Cores::NONE) {
            (true, _) => 1..2,
            (false, true) => 0..1,
            (false, false) => 0..2,
        };
        let pairs = by_gpus.zip(by_cores).map(|((_, first), (_, second))| [first, second]);
        pairs.flat_map(move |pair| used.clone().map(move |side| &self.all[pair[side]]))
    }
}
