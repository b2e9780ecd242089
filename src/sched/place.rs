//! Placement: which task starts next, and where.
//!
//! Tasks go in queue order. One that doesn't fit claims the addresses that it is nearest to having,
//! and later tasks may use all the others. A claim only ever moves to addresses that are nearer
//! still, so no stream of small tasks can starve a large one.

use std::collections::BTreeMap;

use super::executor::Executor;
use super::job::{Job, Kind};
use super::{Effect, Sched};
use crate::model::{Address, Cores, ExecutorId, GPU, JobId, Pool, Resources, Run, Share, TaskId, TaskState};
use crate::record::Assignment;

/// Only this many kinds of task hold claims at once. A later one gets its claim as it moves up.
const CLAIMS: usize = 4;

/// How many executors are compared for one choice, however many there are.
const LOOKS: usize = 16;

pub struct Claim {
    pub task: TaskId,
    executor: ExecutorId,
    addresses: Resources,
    cores: Cores,
}

/// How far an address is from being free: whether a task that was already there when the claimant
/// began to wait still is, then how much of it is held.
type Distance = (bool, Share);

impl Sched {
    pub(super) fn may_place(&self) -> bool {
        !self.meta.paused && !self.stopping && self.devices.is_some()
    }

    pub(super) fn place(&mut self) {
        if !self.may_place() || self.unsure.len() > 1 {
            return;
        }
        let mut heads = self.queue.heads();
        let (mut claims, mut passed) = (Vec::new(), Vec::new());
        while let Some((_, id)) = heads.pop_first() {
            let Some(kind) = self.job(id).map(|job| job.kind.clone()) else { continue };
            let mut spot = self.spot(&kind, &claims);
            // Claims are costly, so they are made only when they could matter.
            if let Some(&(contested, _)) = spot.as_ref().filter(|_| !passed.is_empty()) {
                passed.drain(..).for_each(|job| self.claim(job, contested, &mut claims));
                spot = self.spot(&kind, &claims);
            }
            if spot.is_some_and(|(executor, addresses)| self.start(id, executor, addresses)) {
                heads.extend(self.queue.lanes.get(&kind).and_then(|lane| lane.turns.first()));
            } else {
                passed.push(id);
            }
        }
        if !claims.is_empty() {
            self.claims = claims;
        }
    }

    /// The last attempt at a task that the executor or the store knows of.
    pub(super) fn last_attempt(&self, job: &Job, index: u32, id: ExecutorId) -> u32 {
        let spent = self.executors.get(&id).and_then(|executor| executor.spent.get(&job.record.id.task(index)));
        job.attempts(index).max(spent.copied().unwrap_or(0))
    }

    pub(super) fn next_run(&self, job: &Job, index: u32, id: ExecutorId, addresses: Resources) -> Run {
        let attempt = self.last_attempt(job, index, id) + 1;
        Run { task: job.record.id.task(index), attempt, addresses, started: self.now }
    }

    fn start(&mut self, id: JobId, executor: ExecutorId, addresses: Resources) -> bool {
        let Some((job, index)) = self.job(id).and_then(|job| Some((job, job.tasks(TaskState::Pending).first()?)))
        else {
            return false;
        };
        let run = self.next_run(job, index, executor, addresses);
        let held = self.hold(Assignment { run: run.clone(), executor, stopping: None });
        if held {
            let effect = if self.is_with_caller(run.task, executor) { Effect::Grant } else { Effect::Start };
            self.effects.push(effect(executor, run));
        }
        held
    }

    /// Whether a task of this kind could go to the executor, given room. While one executor may have
    /// started pending tasks unknown to us, only that one can be trusted not to start them twice.
    pub(super) fn is_candidate(&self, executor: &Executor, kind: &Kind) -> bool {
        executor.takes_tasks()
            && self.unsure.iter().all(|&id| id == executor.record.id)
            && executor.could_run(kind, self.now)
    }

    fn is_usable(&self, executor: &Executor, name: &str, address: &Address, claims: &[Claim]) -> bool {
        let claimed = |claim: &Claim| {
            claim.executor == executor.record.id && claim.addresses.get(name).is_some_and(|all| all.contains(address))
        };
        self.blocked(executor, name, address).is_none() && !claims.iter().any(claimed)
    }

    /// The tightest fit, so that whole devices, and then whole executors, stay free.
    pub(super) fn spot(&self, kind: &Kind, claims: &[Claim]) -> Option<(ExecutorId, Resources)> {
        let candidates = self.executors.with_room(&kind.needs).filter(|executor| self.is_candidate(executor, kind));
        let fits = candidates.filter_map(|executor| Some((executor, self.fit(executor, kind, claims)?)));
        let mut best: Option<((Share, usize), ExecutorId, Resources)> = None;
        for (executor, (slack, addresses)) in fits.take(LOOKS) {
            // An executor in use is as good as any once the device is filled exactly.
            let perfect = slack.0 == Share::NONE && (slack.1 == 0 || !executor.tasks.is_empty());
            if best.as_ref().is_none_or(|(least, ..)| slack < *least) {
                best = Some((slack, executor.record.id, addresses));
            }
            if perfect {
                break;
            }
        }
        best.map(|(_, id, addresses)| (id, addresses))
    }

    /// The addresses that it would get, and the share and the whole devices that would stay free.
    fn fit(&self, executor: &Executor, kind: &Kind, claims: &[Claim]) -> Option<((Share, usize), Resources)> {
        let here = claims.iter().filter(|claim| claim.executor == executor.record.id);
        if here.fold(executor.free_cores(), |free, claim| free - claim.cores) < kind.needs.cores {
            return None;
        }
        let (mut slack, mut addresses) = ((Share::NONE, 0), Resources::new());
        for (name, &amount) in &kind.needs.resources {
            let pool = executor.pools.get(name)?;
            let (chosen, left) = pool.choose(amount, |address| self.is_usable(executor, name, address, claims))?;
            slack.0 += left;
            slack.1 += pool.free().filter(|&(address, free)| free == Share::WHOLE && !chosen.contains(address)).count();
            addresses.insert(name.clone(), chosen);
        }
        Some((slack, addresses))
    }

    /// The emptiest executors that such a task could go to. Only GPUs and cores are ranked, so for
    /// any other resource that is all of them.
    pub(super) fn nearest(&self, kind: &Kind) -> Vec<&Executor> {
        if self.executors.indexes.shapes.keys().all(|shape| shape.slots(&kind.needs) == 0) {
            return Vec::new();
        }
        let most = if kind.needs.resources.keys().all(|name| name == GPU) { LOOKS / 2 } else { usize::MAX };
        self.executors.emptiest(&kind.needs).filter(|executor| executor.could_run(kind, self.now)).take(most).collect()
    }

    /// `contested` is where a later task would go now.
    fn claim(&self, id: JobId, contested: ExecutorId, claims: &mut Vec<Claim>) {
        let Some(job) = self.job(id).filter(|_| claims.len() < CLAIMS) else { return };
        let Some(index) = job.tasks(TaskState::Pending).first() else { return };
        let needs = &job.kind.needs;
        let earlier = self.claims.iter().map(|claim| claim.executor);
        let mut ids: Vec<ExecutorId> = earlier.chain([contested]).collect();
        ids.extend(self.nearest(&job.kind).iter().map(|executor| executor.record.id));
        ids.sort();
        ids.dedup();
        let candidates = ids.iter().filter_map(|id| self.executors.get(id));
        let candidates = candidates.filter(|executor| self.is_candidate(executor, &job.kind));
        let options = candidates.filter_map(|executor| {
            let (mut distances, mut chosen) = (Vec::new(), BTreeMap::new());
            for (name, amount) in &needs.resources {
                let mut ranked = self.ranked(executor.pools.get(name)?, job);
                ranked.retain(|(_, address)| self.is_usable(executor, name, address, claims));
                let nearest = ranked.get(..amount.devices() as usize)?;
                distances.extend(nearest.iter().rev().map(|&(distance, _)| distance));
                chosen.insert(name, nearest.iter().map(|&(_, address)| address).collect::<Vec<&Address>>());
            }
            Some(((distances, needs.cores - executor.free_cores()), executor.record.id, chosen))
        });
        if let Some((_, executor, chosen)) = options.min_by(|a, b| a.0.cmp(&b.0)) {
            let addresses = chosen.into_iter().map(|(name, all)| (name.clone(), all.into_iter().cloned().collect()));
            claims.push(Claim { task: id.task(index), executor, addresses: addresses.collect(), cores: needs.cores });
        }
    }

    /// A pool's addresses, nearest to free first. Where tasks have come and gone since the claimant
    /// began to wait, they will likely go again sooner than one that has outlasted them.
    fn ranked<'a>(&self, pool: &'a Pool<TaskId>, claimant: &Job) -> Vec<(Distance, &'a Address)> {
        let lingers =
            |task: &TaskId| self.running.get(task).is_some_and(|held| held.run.started <= claimant.waiting_since);
        let distance = |holders: &[(TaskId, Share)]| {
            holders.iter().fold((false, Share::NONE), |(old, sum), (task, share)| (old || lingers(task), sum + *share))
        };
        let mut ranked: Vec<(Distance, &Address)> =
            pool.holders().map(|(address, holders)| (distance(holders), address)).collect();
        ranked.sort_by_key(|&(distance, _)| distance);
        ranked
    }
}
