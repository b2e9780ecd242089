//! The promises about placement, checked by brute force, with none of the plan's own code.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::truth::Truth;
use crate::api::Selection;
use crate::model::{ExecutorId, GPU, Needs, Run, TaskState};
use crate::record::Assignment;
use crate::sched::{Executor, Job, Scheduler};

/// By priority, then by age.
fn place(job: &Job) -> impl Ord + use<> {
    (Reverse(job.record().priority), job.id())
}

/// The jobs with a task that could start, in the promised order.
fn ready(scheduler: &Scheduler) -> Vec<&Job> {
    let mut ready: Vec<&Job> = scheduler.jobs().iter().filter(|job| job.ready_tasks() > 0).collect();
    ready.sort_by_key(|job| place(job));
    ready
}

fn fits_within(needs: &Needs, other: &Needs) -> bool {
    needs.gpus() <= other.gpus() && needs.cores <= other.cores
}

fn candidates<'a>(scheduler: &'a Scheduler, job: &'a Job) -> impl Iterator<Item = &'a Executor> {
    scheduler
        .cluster()
        .iter()
        .filter(|executor| scheduler.cluster().is_candidate(executor, job.class(), scheduler.now()))
}

/// A task that the scheduler has just started has jumped no queue.
pub fn check_start(scheduler: &Scheduler, assignment: &Assignment) {
    let (task, on) = (assignment.run.task, assignment.executor);
    let job = scheduler.jobs().get(task.job).unwrap();
    let earlier: Vec<&Job> = ready(scheduler).into_iter().take_while(|other| place(other) < place(job)).collect();
    // A task that ends before some running task must may be backfill, which only a task as short could have been.
    let last_deadline = scheduler
        .cluster()
        .tasks(..)
        .filter(|other| other.assignment.run.task != task)
        .filter_map(|other| other.deadline())
        .max();
    let backfill = job.class().time_limit.filter(|&limit| Some(scheduler.now() + limit) <= last_deadline);
    let is_as_short =
        |other: &Job| backfill.is_none_or(|limit| other.class().time_limit.is_some_and(|own| own <= limit));
    for other in
        earlier.iter().filter(|other| fits_within(&other.class().needs, &job.class().needs) && is_as_short(other))
    {
        let could_have = candidates(scheduler, other).any(|executor| executor.id() == on);
        assert!(!could_have, "order: task {task} starts before job {}, which would have fitted there", other.id());
    }
    let taken = assignment.run.gpus().len();
    let left = |executor: &Executor| executor.usable(GPU).count() - if executor.id() == on { taken } else { 0 };
    let needs_gpus = |other: &&&Job| !other.class().needs.gpus().is_zero();
    if let Some(first) = earlier.iter().find(needs_gpus).filter(|_| backfill.is_none()) {
        let needed = first.class().needs.gpus().devices() as usize;
        let suitable: Vec<&Executor> =
            candidates(scheduler, first).filter(|one| one.usable(GPU).count() >= needed).collect();
        let is_starved = !suitable.is_empty() && suitable.iter().all(|executor| left(executor) < needed);
        assert!(!is_starved, "order: task {task} takes a GPU that job {} can't do without", first.id());
    }
}

/// A prefetched task that has started, and that the core had not taken back, has jumped no queue.
pub fn check_prefetched_start(scheduler: &Scheduler, run: &Run, truth: &Truth) {
    let Some(job) = scheduler.jobs().get(run.task.job).filter(|_| scheduler.cluster().prefetch().contains(run.task))
    else {
        return;
    };
    for other in scheduler.jobs().iter().filter(|other| place(other) < place(job) && !other.is_run()) {
        let mut pending = other.tasks(TaskState::Pending).iter();
        let waits = pending.any(|index| !truth.has_started(other.id().task(index), other.attempts(index) + 1));
        let could_have =
            waits && truth.dependencies_succeeded(other.id()) && fits_within(&other.class().needs, &job.class().needs);
        let was_declined = other.next_task().is_some_and(|task| scheduler.cluster().prefetch().contains(task));
        assert!(!could_have || was_declined, "order: prefetched task {} starts before job {}", run.task, other.id());
    }
}

/// No GPU idles while a task could start on it, but for what tasks that are ahead in the queue may have reserved.
pub fn check_no_idling(scheduler: &Scheduler) {
    let (mut ahead, mut classes) = (Needs::default(), BTreeSet::new());
    let mut devices_ahead = 0;
    for job in ready(scheduler).into_iter().filter(|job| classes.insert(job.class())) {
        let (gpus, cores) = (job.class().needs.gpus(), job.class().needs.cores);
        let has_room = |executor: &&Executor| {
            let free = executor.usable(GPU).filter(|&(_, free)| free >= gpus.share()).count() as u32;
            free.saturating_sub(devices_ahead) >= gpus.devices() && executor.free_cores() - ahead.cores >= cores
        };
        let idle: Option<ExecutorId> = candidates(scheduler, job).find(has_room).map(Executor::id);
        assert_eq!(idle, None, "idling: job {} waits, and an executor has room for it", job.id());
        devices_ahead += gpus.devices();
        ahead.cores += cores;
    }
}

/// Every waiting task and request has a reason.
pub fn check_reasons(scheduler: &Scheduler) {
    let view = scheduler.view().snapshot(&Selection::default());
    let pending: Vec<_> = view.backlog.iter().flat_map(|backlog| backlog.tasks()).collect();
    for task in &pending {
        let reason = task.reason.as_deref().unwrap_or_default();
        assert!(!reason.is_empty() && !reason.contains("about to start"), "rule 4: task {} waits: {reason:?}", task.id);
    }
    assert_eq!(pending.len() as u64, scheduler.jobs().counts().pending, "the pending count");
    assert!(view.snapshot.requests.iter().all(|request| !request.reason.is_empty()), "rule 4: a request has no reason");
}
