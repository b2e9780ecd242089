//! A task that doesn't fit reserves the addresses that it is nearest to having. Later tasks may use all the others, and the
//! reserved ones too if they will be gone in time. A reservation only ever moves to addresses that are nearer still, so no
//! stream of small tasks can starve a large one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::state::State;
use crate::model::{Address, Cores, ExecutorId, Resources, Share, TaskId, Time};
use crate::sched::class::SchedulingClass;
use crate::sched::cluster::Executor;
use crate::sched::jobs::Job;

#[derive(Debug)]
pub struct Reservation {
    pub task: TaskId,
    pub cores: Cores,
    addresses: Resources,
    /// When the task will start at the latest, by the time limits of what is in its way.
    latest_start: Option<Time>,
}

impl Reservation {
    pub fn covers(&self, resource: &str, address: &Address) -> bool {
        self.addresses.get(resource).is_some_and(|reserved| reserved.contains(address))
    }

    pub fn leaves_time_for(&self, class: &SchedulingClass, now: Time) -> bool {
        self.latest_start.zip(class.time_limit).is_some_and(|(start, limit)| now + limit <= start)
    }
}

/// How far an address is from having room for a task.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    free_at: Time,
    /// A task that was there when the reserving task began to wait still is. Where tasks have come and gone since, they
    /// will likely go again sooner.
    has_old_task: bool,
    held: Share,
}

/// Addresses, nearest first.
type Ranked<'a> = Vec<(Distance, &'a Address)>;

/// What one executor could offer a task.
struct Offer<'a> {
    executor: &'a Executor,
    free_at: Time,
    /// For each resource, the addresses that would do, and how many the task needs.
    ranked: Vec<(&'a String, Ranked<'a>, usize)>,
}

impl Offer<'_> {
    /// The distances of the addresses that the task needs, the farthest first.
    fn distances(&self) -> Vec<Distance> {
        self.ranked
            .iter()
            .flat_map(|(_, ranked, count)| ranked[..*count].iter().rev().map(|&(distance, _)| distance))
            .collect()
    }

    /// With a known start, the addresses that come free last before it, which leaves most for other tasks until then.
    fn addresses(&self, start: Time) -> Resources {
        let mut addresses = Resources::new();
        for (resource, ranked, count) in &self.ranked {
            let end = if start == Time::NEVER {
                *count
            } else {
                ranked.partition_point(|(distance, _)| distance.free_at <= start)
            };
            addresses.insert(
                (*resource).clone(),
                ranked[end - count..end].iter().map(|&(_, address)| address.clone()).collect(),
            );
        }
        addresses
    }
}

/// No two reservations share an address, so there are never more than the cluster has room for.
#[derive(Debug, Default)]
pub struct Reservations {
    by_executor: BTreeMap<ExecutorId, Vec<Reservation>>,
    /// The classes that have a reservation with a known start.
    timed: Vec<Arc<SchedulingClass>>,
    first: Option<TaskId>,
}

impl Reservations {
    pub fn on(&self, executor: ExecutorId) -> &[Reservation] {
        self.by_executor.get(&executor).map_or(&[], Vec::as_slice)
    }

    pub fn executors(&self) -> impl Iterator<Item = ExecutorId> {
        self.by_executor.keys().copied()
    }

    pub fn first(&self) -> Option<TaskId> {
        self.first
    }

    /// Reserves for the job's next task, on the emptiest executors or on `others`, if they have addresses left.
    ///
    /// Behind a task that wants the same devices and has a known start, it does not: its own turn comes by then, and more
    /// reservations would only leave GPUs idle.
    pub fn add(&mut self, job: &Job, others: impl Iterator<Item = ExecutorId>, state: State) {
        let (class, cluster, now) = (job.class(), state.cluster, state.context.now());
        let is_alike = |other: &Arc<SchedulingClass>| {
            other.constraints == class.constraints && other.needs.resources.keys().eq(class.needs.resources.keys())
        };
        if self.timed.iter().any(is_alike) {
            return;
        }
        let ids: BTreeSet<ExecutorId> = match self.first.is_none() && cluster.has_time_limits() {
            true => cluster.iter().map(Executor::id).collect(),
            false => others.chain(cluster.emptiest(class, now).iter().map(|one| one.id())).collect(),
        };
        let executors =
            ids.into_iter().filter_map(|id| cluster.get(id)).filter(|one| cluster.is_candidate(one, class, now));
        let offers = executors.filter_map(|executor| self.offer(job, executor, now));
        let best = offers
            .min_by_key(|offer| (offer.free_at, offer.distances(), class.needs.cores - offer.executor.free_cores()));
        let (Some(offer), Some(task)) = (best, job.next_task()) else { return };
        let latest_start = Some(offer.free_at).filter(|&start| start != Time::NEVER);
        let reservation =
            Reservation { task, cores: class.needs.cores, addresses: offer.addresses(offer.free_at), latest_start };
        self.by_executor.entry(offer.executor.id()).or_default().push(reservation);
        self.first.get_or_insert(task);
        self.timed.extend(latest_start.map(|_| class.clone()));
    }

    fn offer<'a>(&self, job: &'a Job, executor: &'a Executor, now: Time) -> Option<Offer<'a>> {
        let (class, deadline) =
            (job.class(), |task: &TaskId| executor.tasks()[task].deadline().map_or(Time::NEVER, |end| end.max(now)));
        let mut offer = Offer { executor, free_at: now, ranked: Vec::new() };
        for (resource, needed) in &class.needs.resources {
            let mut ranked = Vec::new();
            for (address, holders) in executor.pools().get(resource)?.holders() {
                let is_reserved = self.on(executor.id()).iter().any(|other| other.covers(resource, address));
                if is_reserved
                    || !executor.allows(&class.constraints, resource, address)
                    || executor.problem(resource, address).is_some()
                {
                    continue;
                }
                let mut leaving: Vec<(Time, Share)> =
                    holders.iter().map(|(task, share)| (deadline(task), *share)).collect();
                leaving.sort();
                let held = leaving.iter().fold(Share::NONE, |sum, &(_, share)| sum + share);
                let (mut free_at, mut still_held) = (now, held);
                for (end, share) in leaving {
                    if still_held + needed.share() > Share::WHOLE {
                        (free_at, still_held) = (end, still_held - share);
                    }
                }
                let has_old_task = holders
                    .iter()
                    .any(|(task, _)| executor.tasks()[task].assignment.run.started <= job.waiting_since());
                ranked.push((Distance { free_at, has_old_task, held }, address));
            }
            ranked.sort_by_key(|&(distance, _)| distance);
            offer.free_at = offer.free_at.max(ranked.get(needed.devices() as usize - 1)?.0.free_at);
            offer.ranked.push((resource, ranked, needed.devices() as usize));
        }
        let mut leaving: Vec<(Time, Cores)> =
            executor.tasks().iter().map(|(task, one)| (deadline(task), one.class.needs.cores)).collect();
        leaving.sort();
        let mut free_cores = executor.free_cores();
        for (end, cores) in leaving {
            if free_cores < class.needs.cores {
                offer.free_at = offer.free_at.max(end);
                free_cores += cores;
            }
        }
        Some(offer)
    }
}
