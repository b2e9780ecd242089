//! Where a task could start now: the tightest fit, so that whole devices, and then whole executors, stay free.

use super::reservation::{Reservation, Reservations};
use super::state::State;
use crate::model::{Address, ExecutorId, Resources, Share};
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
    let fits = executors
        .filter(|executor| state.cluster.is_candidate(executor, class, state.context.now()))
        .filter_map(|executor| Some((fit(executor, class, reservations.on(executor.id()))?, executor)));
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

pub fn fit(executor: &Executor, class: &SchedulingClass, reservations: &[Reservation]) -> Option<Fit> {
    if reservations.iter().fold(executor.free_cores(), |free, other| free - other.cores()) < class.needs.cores {
        return None;
    }
    let mut fit = Fit { executor: executor.id(), addresses: Resources::new(), slack: (Share::NONE, 0) };
    for (resource, &amount) in &class.needs.resources {
        let pool = executor.pools().get(resource)?;
        let is_usable = |address: &Address| {
            executor.problem(resource, address).is_none()
                && !reservations.iter().any(|other| other.covers(resource, address))
        };
        let (chosen, left) = pool.choose(amount, is_usable)?;
        fit.slack.0 += left;
        fit.slack.1 += pool.free().filter(|&(address, free)| free == Share::WHOLE && !chosen.contains(address)).count();
        fit.addresses.insert(resource.clone(), chosen);
    }
    Some(fit)
}
