//! A task that doesn't fit reserves the addresses that it is nearest to having, and later tasks may use all the others.
//! A reservation only ever moves to addresses that are nearer still, so no stream of small tasks can starve a large one.

use std::collections::{BTreeMap, BTreeSet};

use super::state::State;
use crate::model::{Address, Cores, ExecutorId, Resources, Share, TaskId};
use crate::sched::cluster::Executor;
use crate::sched::jobs::Job;

#[derive(Debug)]
pub struct Reservation {
    pub task: TaskId,
    addresses: Resources,
    cores: Cores,
}

impl Reservation {
    pub fn covers(&self, resource: &str, address: &Address) -> bool {
        self.addresses.get(resource).is_some_and(|reserved| reserved.contains(address))
    }

    pub fn cores(&self) -> Cores {
        self.cores
    }
}

/// How far an address is from being free.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    /// A task that was there when the reserving task began to wait still is. Where tasks have come and gone since, they
    /// will likely go again sooner.
    has_old_task: bool,
    held: Share,
}

/// No two reservations share an address, so there are never more than the cluster has room for.
#[derive(Debug, Default)]
pub struct Reservations(BTreeMap<ExecutorId, Vec<Reservation>>);

impl Reservations {
    pub fn on(&self, executor: ExecutorId) -> &[Reservation] {
        self.0.get(&executor).map_or(&[], Vec::as_slice)
    }

    pub fn executors(&self) -> impl Iterator<Item = ExecutorId> {
        self.0.keys().copied()
    }

    /// Reserves for the job's next task, on one of the emptiest executors or of `others`, if any has addresses left.
    pub fn add(&mut self, job: &Job, others: impl Iterator<Item = ExecutorId>, state: State) {
        let (class, now) = (job.class(), state.context.now());
        let ids: BTreeSet<ExecutorId> =
            others.chain(state.cluster.emptiest(class, now).iter().map(|one| one.id())).collect();
        let executors = ids.into_iter().filter_map(|id| state.cluster.get(id));
        let options = executors
            .filter(|executor| state.cluster.is_candidate(executor, class, now))
            .filter_map(|executor| Some((self.nearest(job, executor)?, executor)));
        let cores_lacking = |executor: &Executor| class.needs.cores - executor.free_cores();
        let best = options.min_by_key(|((distances, _), executor)| (distances.clone(), cores_lacking(executor)));
        if let (Some(((_, addresses), executor)), Some(task)) = (best, job.next_task()) {
            self.0.entry(executor.id()).or_default().push(Reservation { task, addresses, cores: class.needs.cores });
        }
    }

    /// The executor's unreserved addresses that are nearest to free, and their distances, the farthest first.
    fn nearest(&self, job: &Job, executor: &Executor) -> Option<(Vec<Distance>, Resources)> {
        let (mut distances, mut addresses) = (Vec::new(), Resources::new());
        for (resource, amount) in &job.class().needs.resources {
            let mut ranked = Vec::new();
            for (address, holders) in executor.pools().get(resource)?.holders() {
                let is_reserved = self.on(executor.id()).iter().any(|other| other.covers(resource, address));
                if is_reserved || executor.problem(resource, address).is_some() {
                    continue;
                }
                let mut distance = Distance::default();
                for (task, share) in holders {
                    distance.has_old_task |= executor.tasks()[task].assignment.run.started <= job.waiting_since();
                    distance.held += *share;
                }
                ranked.push((distance, address));
            }
            ranked.sort_by_key(|&(distance, _)| distance);
            let nearest = ranked.get(..amount.devices() as usize)?;
            distances.extend(nearest.iter().rev().map(|&(distance, _)| distance));
            addresses.insert(resource.clone(), nearest.iter().map(|&(_, address)| address.clone()).collect());
        }
        Some((distances, addresses))
    }
}
