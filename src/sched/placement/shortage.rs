//! What a task that doesn't fit is short of.

use super::state::State;
use crate::model::{Amount, GPU, Shape, Share};
use crate::sched::class::SchedulingClass;
use crate::sched::cluster::{Executor, Lifecycle};
use crate::sched::provision::{self, Request};
use crate::sched::reason::Reason;

/// Why no executor that exists or that the settings would bring could ever run such a task.
pub fn unschedulable(class: &SchedulingClass, state: State) -> Option<Reason> {
    if let Some(limit) = state.policy.limit(class, 0.0) {
        return Some(limit);
    }
    let (settings, default) = (state.context.settings(), state.context.settings().default_shape());
    if provision::could_run(&default, class, settings)
        || state.cluster.iter().any(|executor| executor.could_run(class, state.context.now()))
        || suitable_request(class, state).is_some()
    {
        return None;
    }
    if !class.constraints.is_empty() {
        return Some(Reason::NoMatch(class.needs.clone(), class.constraints.clone().into()));
    }
    let requested = state.provision.ledger().iter().map(|request| &request.record().shape);
    let shapes: Vec<&Shape> = requested.chain(state.cluster.index().shapes().keys()).chain([&default]).collect();
    for (resource, &amount) in &class.needs.resources {
        let most = shapes.iter().map(|shape| shape.count(resource)).max().unwrap_or(0);
        match settings.no_gpus.clone().filter(|_| resource == GPU && most == 0) {
            Some(looked_for) => return Some(Reason::NoGpus { amount, looked_for }),
            None if most < amount.devices() => {
                return Some(Reason::TooManyDevices { resource: resource.clone(), amount, most });
            }
            None => {}
        }
    }
    if let Some(most) = shapes.iter().filter_map(|shape| shape.cores).max().filter(|&most| most < class.needs.cores) {
        return Some(Reason::TooManyCores { needed: class.needs.cores, most });
    }
    Some(match (class.time_limit.zip(settings.lifetime), settings.over_cap(&default, 1, &Shape::default())) {
        (Some((limit, life)), _) if limit >= life => Reason::TooLong { limit, life, manager: settings.manager.clone() },
        (_, Some(cap)) => Reason::NoneAllowed(cap.into()),
        _ => Reason::NeverTogether(class.needs.clone()),
    })
}

fn suitable_request<'a>(class: &SchedulingClass, state: State<'a>) -> Option<&'a Request> {
    let suits = |request: &&Request| provision::could_run(&request.record().shape, class, state.context.settings());
    state.provision.ledger().wanted().find(suits)
}

/// Why such a task could not start even if nothing were reserved.
pub fn shortage(class: &SchedulingClass, state: State) -> Reason {
    if let Some(reason) = unschedulable(class, state) {
        return reason;
    }
    let mut unreconciled = state.cluster.prefetch().unreconciled().iter().filter_map(|&id| state.cluster.get(id));
    if let Some(executor) = unreconciled.find(|executor| !executor.takes_tasks()) {
        return Reason::Unreconciled(executor.id());
    }
    let executors = state.cluster.emptiest(class, state.context.now());
    let Some(most_cores) = executors.iter().map(|executor| executor.free_cores()).max() else {
        return no_executor(class, state);
    };
    let devices =
        class.needs.resources.iter().find_map(|(resource, &amount)| device_shortage(&executors, resource, amount));
    let shortage = match devices {
        Some(reason) => reason,
        None if most_cores < class.needs.cores => Reason::TooFewCores { needed: class.needs.cores, most: most_cores },
        None if !class.constraints.is_empty() => {
            Reason::NoMatchFree(class.needs.clone(), class.constraints.clone().into())
        }
        None => Reason::NotFreeTogether(class.needs.clone()),
    };
    match state.provision.reached_maximum() {
        Some(maximum) => Reason::AtMaximum { shortage: shortage.into(), maximum },
        None => shortage,
    }
}

fn device_shortage(executors: &[&Executor], resource: &str, amount: Amount) -> Option<Reason> {
    let (mut largest, mut most, mut unusable) = (Share::NONE, 0, None);
    for executor in executors {
        let mut whole = 0;
        for (address, free) in executor.pools().get(resource)?.free() {
            match executor.problem(resource, address) {
                Some(problem) => unusable = unusable.or(Some((address, problem))),
                None => (largest, whole) = (largest.max(free), whole + u32::from(free == Share::WHOLE)),
            }
        }
        most = most.max(whole);
    }
    let resource = resource.to_owned();
    let shortage = match (amount.is_fraction(), most) {
        (true, _) if largest >= amount.share() => return None,
        (true, _) => Reason::ShareTooSmall { resource, amount, largest },
        (false, _) if most >= amount.devices() => return None,
        (false, 0) => Reason::NoneFree { resource, amount },
        (false, _) => Reason::TooFewFree { resource, amount, most },
    };
    Some(match unusable {
        Some((address, problem)) => {
            Reason::GpuUnusable { shortage: shortage.into(), address: address.clone(), problem: problem.clone() }
        }
        None => shortage,
    })
}

fn no_executor(class: &SchedulingClass, state: State) -> Reason {
    let (settings, now) = (state.context.settings(), state.context.now());
    if let Some(request) = suitable_request(class, state) {
        return Reason::Request(
            request.record().id,
            state.provision.request_reason(request, state.cluster, settings).into(),
        );
    }
    let large_enough = state
        .cluster
        .iter()
        .filter(|executor| executor.record().shape.slots(&class.needs) > 0 && executor.meets(class));
    let Some(executor) = large_enough.min_by_key(|executor| executor.lifecycle() != Lifecycle::Serving) else {
        return match state.provision.capped(state.cluster, settings) {
            Some(cap) => Reason::Capped(cap.into()),
            None if settings.dynamic.is_some() => Reason::AwaitingAllocation,
            None => Reason::NoExecutor(class.needs.clone()),
        };
    };
    if let Some(problem) = executor.health().problem(None) {
        return Reason::ExecutorFailing(executor.id(), problem.clone());
    }
    match (class.time_limit.zip(executor.record().expires_at), executor.throttle()) {
        (Some((limit, end)), _) if now + limit > end => {
            Reason::ExecutorExpires { executor: executor.id(), limit, left: end.since(now) }
        }
        _ if executor.silent_since().is_some() => Reason::ExecutorSilent(executor.id()),
        (_, Some(throttle)) => Reason::ExecutorThrottled(executor.id(), throttle.error.clone()),
        _ => Reason::ExecutorClosed(executor.id()),
    }
}
