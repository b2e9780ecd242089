//! Where a task could start now: the tightest fit, so that whole devices, and then whole executors, stay free.

use super::reservation::{Reservation, Reservations};
use super::state::State;
use crate::model::{Address, ExecutorId, GPU, Resources, Share, Time};
use crate::sched::class::SchedulingClass;
use crate::sched::cluster::Executor;

/// How many executors that fit are compared for one choice, however many there are.
const COMPARED: usize = 16;

#[derive(Debug)]
pub struct Fit {
    pub executor: ExecutorId,
    pub addresses: Resources,
    /// What would stay free of the task's devices, and how many whole devices would on its executor.
    slack: (Share, usize),
}

pub fn best_fit(class: &SchedulingClass, reservations: &Reservations, state: State) -> Option<Fit> {
    let executors = state.cluster.index().with_room(&class.needs).filter_map(|id| state.cluster.get(id));
    let fits =
        executors.filter(|executor| state.cluster.is_candidate(executor, class, state.context.now())).filter_map(
            |executor| Some((fit(executor, class, reservations.on(executor.id()), state.context.now())?, executor)),
        );
    let mut best: Option<Fit> = None;
    for (fit, executor) in fits.take(COMPARED) {
        // An executor in use is as good as any once the device is filled exactly.
        let is_perfect = fit.slack.0 == Share::NONE && (fit.slack.1 == 0 || !executor.tasks().is_empty());
        if best.as_ref().is_none_or(|best| fit.slack < best.slack) {
            best = Some(fit);
        }
        if is_perfect {
            break;
        }
    }
    best
}

/// A task may use what is reserved if its time limit shows that it will be gone in time. That is backfill.
pub fn fit(executor: &Executor, class: &SchedulingClass, reservations: &[Reservation], now: Time) -> Option<Fit> {
    let in_the_way = || reservations.iter().filter(|other| !other.leaves_time_for(class, now));
    if in_the_way().fold(executor.free_cores(), |free, other| free - other.cores) < class.needs.cores {
        return None;
    }
    let mut fit = Fit { executor: executor.id(), addresses: Resources::new(), slack: (Share::NONE, 0) };
    for (resource, &amount) in &class.needs.resources {
        let pool = executor.pools().get(resource)?;
        let is_usable = |address: &Address| {
            executor.allows(&class.constraints, resource, address)
                && executor.problem(resource, address).is_none()
                && !in_the_way().any(|other| other.covers(resource, address))
        };
        let (mut chosen, left) = pool.choose(amount, is_usable)?;
        if resource == GPU && chosen.len() > 1 {
            let free = pool.free().filter(|&(address, free)| free == Share::WHOLE && is_usable(address));
            chosen = best_connected(executor, free.map(|(address, _)| address).collect(), chosen.len());
        }
        fit.slack.0 += left;
        fit.slack.1 += pool.free().filter(|&(address, free)| free == Share::WHOLE && !chosen.contains(address)).count();
        fit.addresses.insert(resource.clone(), chosen);
    }
    Some(fit)
}

/// `count` of the addresses: from the closest kind of group that has so many, and of those the one with fewest to spare.
fn best_connected(executor: &Executor, addresses: Vec<&Address>, count: usize) -> Vec<Address> {
    let groups = |address: &Address| executor.device(GPU, address).map_or(&[][..], |device| &device.reading.groups);
    let mut best = addresses.clone();
    let levels = groups(addresses[0]).len();
    for level in (0..levels).rev() {
        let members = |group: Option<&u32>| -> Vec<&Address> {
            addresses.iter().copied().filter(|address| group.is_some() && groups(address).get(level) == group).collect()
        };
        let enough =
            addresses.iter().map(|address| members(groups(address).get(level))).filter(|group| group.len() >= count);
        best = enough.min_by_key(Vec::len).unwrap_or(best);
    }
    if levels > 0 {
        best.sort_by_key(|address| groups(address).iter().rev().collect::<Vec<&u32>>());
    }
    best.into_iter().take(count).cloned().collect()
}
