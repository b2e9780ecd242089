//! The commands that act on jobs and tasks.

use crate::model::text::plural;
use crate::model::{Indices, TaskSelector, TaskState, Time};
use crate::sched::attempts::Attempts;
use crate::sched::jobs::{Job, Jobs};
use crate::sched::reason::{Reason, Refusal, listed};

/// In order, and each once.
pub fn selectors(ids: &[String]) -> Result<Vec<TaskSelector>, Refusal> {
    let mut selectors = ids.iter().map(|id| id.parse().map_err(Refusal::Invalid)).collect::<Result<Vec<_>, _>>()?;
    selectors.sort();
    selectors.dedup();
    Ok(selectors)
}

pub fn cancel(selectors: &[TaskSelector], mut attempts: Attempts) -> Result<String, Refusal> {
    for &selector in selectors {
        attempts.jobs.find(selector)?;
    }
    for &selector in selectors {
        attempts.jobs.cancel_for_good(selector, attempts.context.now());
    }
    // Last first, so that a dependant named here is cancelled in its own right.
    Ok(match selectors.iter().rev().map(|&selector| attempts.cancel(selector, &Reason::Cancelled)).sum::<u64>() {
        0 => "nothing to cancel: already ended".into(),
        count => format!("cancelled {} of {}", plural(count, "task"), listed(selectors)),
    })
}

fn unsuccessful(job: &Job, index: Option<u32>) -> Indices {
    let mut indices = Indices::default();
    for state in [TaskState::Failed, TaskState::Cancelled, TaskState::Lost] {
        job.select(index, state).ranges().for_each(|range| indices.add(range));
    }
    indices
}

pub fn retry(selectors: &[TaskSelector], jobs: &mut Jobs, now: Time) -> Result<String, Refusal> {
    let is_retried =
        |on: &TaskSelector| [*on, on.job.into()].iter().any(|named| selectors.binary_search(named).is_ok());
    let mut total = 0;
    for &selector in selectors {
        let job = jobs.find(selector)?;
        total += unsuccessful(job, selector.index).len();
        if job.is_run() {
            return Err(Refusal::BelongsToRun(selector));
        }
        if let Some(&on) =
            job.record().after.iter().find(|on| jobs.has_succeeded(**on) == Some(false) && !is_retried(on))
        {
            return Err(Refusal::FollowsFailure(selector, on));
        }
    }
    if total == 0 {
        return Err(Refusal::NothingToRetry(selectors.into()));
    }
    for &selector in selectors {
        let indices = unsuccessful(jobs.find(selector)?, selector.index);
        jobs.mark(selector.job, indices, TaskState::Pending, &Reason::Retried, now);
        jobs.edit(selector.job, Job::forget_retried_failures);
    }
    for selector in selectors {
        jobs.link(selector.job, now);
    }
    let mended = jobs.mend_chains(selectors.iter().map(|selector| selector.job).collect(), now);
    let also = if mended.is_empty() { String::new() } else { format!(", and what was to follow: {}", listed(&mended)) };
    Ok(format!("queued {} of {} again{also}", plural(total, "task"), listed(selectors)))
}

pub fn prioritise(id: &str, priority: i32, jobs: &mut Jobs) -> Result<String, Refusal> {
    let id = jobs.find(id.parse().map_err(Refusal::Invalid)?)?.id();
    jobs.edit(id, |job| job.set_priority(priority));
    Ok(format!("job {id} has priority {priority}"))
}
