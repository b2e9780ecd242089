//! The commands that act on executors and requests.

use std::collections::BTreeSet;

use crate::model::text::{plural, some_of};
use crate::model::{ExecutorId, TaskId, TaskState};
use crate::record::{ExecutorOrigin, Leaving};
use crate::sched::attempts::Attempts;
use crate::sched::cluster::{Cluster, Executor, Lifecycle};
use crate::sched::context::Context;
use crate::sched::provision::Provision;
use crate::sched::reason::{Reason, Refusal};

/// The executors that `ids` name.
fn executors(ids: &[String], provision: &Provision, cluster: &Cluster) -> Result<BTreeSet<ExecutorId>, Refusal> {
    let find = |text: &String| match text.parse().map_err(Refusal::Invalid)? {
        id if cluster.get(id).is_some() => Ok(id),
        id if provision.ledger().get(id).is_some() => Err(Refusal::StillARequest(id)),
        id if cluster.departed().any(|gone| gone.id == id) => Err(Refusal::ExecutorGone(id)),
        id => Err(Refusal::NoSuchExecutor(id)),
    };
    ids.iter().map(find).collect()
}

pub fn request(
    count: u32,
    gpus: Option<u32>,
    provision: &mut Provision,
    cluster: &Cluster,
    context: &Context,
) -> Result<String, Refusal> {
    if count == 0 {
        return Err(Refusal::Invalid("ask for 1 executor or more".into()));
    }
    let shape = provision.request(count, gpus, cluster, context)?;
    Ok(format!("requested {} with {shape}; the target is {}", plural(count, "executor"), provision.target()))
}

pub fn retarget(
    count: u32,
    provision: &mut Provision,
    cluster: &mut Cluster,
    context: &mut Context,
) -> Result<String, Refusal> {
    provision.retarget(count, cluster, context)?;
    let cap = provision.capped(cluster, context.settings()).map(|why| format!(", but {why}")).unwrap_or_default();
    Ok(format!("the target is {}{cap}", plural(count, "executor")))
}

pub fn kill(
    ids: &[String],
    force: bool,
    replace: bool,
    provision: &mut Provision,
    mut attempts: Attempts,
) -> Result<String, Refusal> {
    let ids = executors(ids, provision, attempts.cluster)?;
    let named = ids.iter().filter_map(|&id| attempts.cluster.get(id));
    let doomed: Vec<TaskId> = named.flat_map(|executor| executor.tasks().keys().copied()).collect();
    if !force && !doomed.is_empty() {
        return Err(Refusal::KillNeedsForce(doomed));
    }
    for &id in &ids {
        let Some(executor) = attempts.cluster.get(id) else { continue };
        match (executor.is_staying(), replace) {
            (true, true) => provision.replace(executor, attempts.cluster, attempts.context),
            (true, false) => provision.lower_target(attempts.cluster, attempts.context),
            (false, _) => {}
        }
        let insists =
            force && executor.record().leaving == Some(Leaving::Killed) && executor.is(ExecutorOrigin::Cluster);
        terminate(id, Reason::ExecutorKilled(id), insists, provision, &mut attempts);
    }
    let noun = if ids.len() == 1 { "executor" } else { "executors" };
    Ok(format!("killing {noun} {}; the target is {}", some_of(ids.iter()), provision.target()))
}

/// Stops an executor's tasks for good, and sets it on its way out. Nobody but the operator can vouch for the death of a
/// silent executor that was started by hand, or whose manager can't reach it and for which they `insist`.
fn terminate(id: ExecutorId, reason: Reason, insist: bool, provision: &mut Provision, attempts: &mut Attempts) {
    let Some(executor) = attempts.cluster.get(id) else { return };
    let is_vouched_for = executor.silent_since().is_some() && (insist || executor.is(ExecutorOrigin::Manual));
    let (state, why) = match reason {
        Reason::CoreStopped => (TaskState::Cancelled, "the core was stopped"),
        _ => (TaskState::Lost, "killed by the operator"),
    };
    for task in executor.tasks().keys().copied().collect::<Vec<TaskId>>() {
        attempts.stop(task, state, &reason);
    }
    attempts.cluster.amend(id, |executor| executor.leave(Leaving::Killed, why));
    if is_vouched_for {
        declare_dead(id, why.into(), provision, attempts);
    }
}

/// The executor and every process that it started are known to be gone.
pub fn declare_dead(id: ExecutorId, cause: String, provision: &mut Provision, attempts: &mut Attempts) {
    let Some(executor) = attempts.cluster.get(id).filter(|executor| executor.lifecycle() != Lifecycle::Dead) else {
        return;
    };
    let is_unwanted = executor.is(ExecutorOrigin::Manual) || executor.record().leaving == Some(Leaving::Drained);
    if executor.is_staying() && is_unwanted {
        provision.lower_target(attempts.cluster, attempts.context);
    }
    attempts.executor_died(id, &cause);
    attempts.cluster.amend(id, |executor| executor.die(cause, attempts.context.now()));
}

pub fn drain(ids: &[String], provision: &Provision, cluster: &mut Cluster) -> Result<String, Refusal> {
    let ids = executors(ids, provision, cluster)?;
    for &id in &ids {
        cluster.amend(id, |executor| executor.leave(Leaving::Drained, "drained by the operator"));
    }
    Ok(format!("draining {}: each exits, and lowers the target, when it has no task", some_of(ids.iter())))
}

pub fn withdraw(
    ids: &[String],
    provision: &mut Provision,
    cluster: &Cluster,
    context: &mut Context,
) -> Result<String, Refusal> {
    let find = |text: &String| match text.parse().map_err(Refusal::Invalid)? {
        id if provision.ledger().get(id).is_some() => Ok(id),
        id if cluster.get(id).is_some() => Err(Refusal::AlreadyGranted(id)),
        id => Err(Refusal::NoSuchRequest(id)),
    };
    let ids: BTreeSet<ExecutorId> = ids.iter().map(find).collect::<Result<_, _>>()?;
    for &id in &ids {
        if provision.ledger().get(id).is_some_and(|request| request.is_wanted()) {
            provision.lower_target(cluster, context);
            provision.withdraw(id, context);
        }
    }
    Ok(format!("withdrew {}; the target is {}", some_of(ids.iter().map(|id| id.as_request())), provision.target()))
}

pub fn stop_all(force: bool, provision: &mut Provision, mut attempts: Attempts) -> Result<String, Refusal> {
    let running: Vec<TaskId> = attempts.cluster.tasks(..).map(|task| task.assignment.run.task).collect();
    if !force && !running.is_empty() {
        return Err(Refusal::StopNeedsForce(running));
    }
    attempts.context.begin_stopping();
    provision.set_target(0, attempts.context);
    for id in attempts.cluster.iter().map(Executor::id).collect::<Vec<ExecutorId>>() {
        terminate(id, Reason::CoreStopped, false, provision, &mut attempts);
    }
    Ok("the core is stopping".into())
}
