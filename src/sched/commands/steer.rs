//! Holding, changing and copying jobs.

use std::time::Duration;

use crate::api::{JobChanges, Rerun};
use crate::model::text::plural;
use crate::model::{Cores, Counts, GPU, JobId, TaskSelector, TaskState, Time};
use crate::record::{Assignment, Controls, GpuTime, JobHistory, JobRecord};
use crate::sched::attempts::Attempts;
use crate::sched::context::Effect;
use crate::sched::jobs::{Job, Jobs, admission};
use crate::sched::reason::{Refusal, listed};

fn unfinished(selector: TaskSelector, jobs: &Jobs) -> Result<&Job, Refusal> {
    let job = jobs.find(selector)?;
    if selector.index.is_some() && job.record().counts.total() > 1 {
        return Err(Refusal::Invalid(format!(
            "that applies to a whole job; name job {}, not task {selector}",
            job.id()
        )));
    }
    if job.record().ended_at.is_some() { Err(Refusal::HasEnded(selector)) } else { Ok(job) }
}

pub fn set_held(selectors: &[TaskSelector], is_held: bool, jobs: &mut Jobs) -> Result<String, Refusal> {
    let (mut open, mut pending) = (Vec::new(), 0);
    for &selector in selectors {
        match unfinished(selector, jobs) {
            Ok(job) => {
                pending += job.record().counts.pending;
                open.push(selector);
            }
            // One of several may end just as the command is sent.
            Err(Refusal::HasEnded(_)) if selectors.len() > 1 => {}
            Err(refusal) => return Err(refusal),
        }
    }
    if open.is_empty() {
        return Ok("nothing to do: already ended".into());
    }
    for selector in &open {
        jobs.edit(selector.job, if is_held { Job::hold } else { Job::release });
    }
    let (which, waiting) = (listed(&open), plural(pending, "waiting task"));
    Ok(if is_held {
        format!("held {which}, with {waiting}; running ones carry on")
    } else {
        format!("released {which}, with {waiting}")
    })
}

/// The record as it would be after `changes`.
fn changed(record: &JobRecord, changes: &JobChanges) -> Result<JobRecord, Refusal> {
    let (mut record, limit) = (record.clone(), |count: u32| (count > 0).then_some(count));
    record.name = changes.name.clone().unwrap_or(record.name);
    record.priority = changes.priority.unwrap_or(record.priority);
    record.retries = changes.retries.unwrap_or(record.retries);
    record.time_limit = changes.time_limit_ms.map(Duration::from_millis).or(record.time_limit);
    record.controls.max_concurrent = changes.max_concurrent.map_or(record.controls.max_concurrent, limit);
    record.controls.max_failures = changes.max_failures.map_or(record.controls.max_failures, limit);
    match changes.gpus {
        Some(gpus) if gpus.is_zero() => {
            record.needs.resources.remove(GPU);
            // With no GPU to hold it back, a task is counted by its cores.
            if record.needs.cores == Cores::NONE {
                record.needs.cores = Cores::ONE;
            }
        }
        Some(gpus) => _ = record.needs.resources.insert(GPU.into(), gpus),
        None => {}
    }
    record.needs.cores = changes.cpus.unwrap_or(record.needs.cores);
    record.needs.memory = changes.memory.unwrap_or(record.needs.memory);
    admission::check_options(&record).map(|()| record)
}

/// The record that an update would leave. Nothing changes until `update`.
pub fn updated(selector: TaskSelector, changes: &JobChanges, jobs: &Jobs) -> Result<JobRecord, Refusal> {
    let job = unfinished(selector, jobs)?;
    if *changes == (JobChanges { force: changes.force, ..JobChanges::default() }) {
        return Err(Refusal::Invalid("give something to change, such as --time-limit".into()));
    }
    // A `run` keeps its own time, and is started once.
    if job.is_run() && (changes.retries.is_some() || changes.time_limit_ms.is_some() && job.next_task().is_none()) {
        return Err(Refusal::BelongsToRun(selector));
    }
    changed(job.record(), changes)
}

pub fn update(record: JobRecord, mut attempts: Attempts) -> String {
    let (id, now) = (record.id, attempts.context.now());
    let Some(job) = attempts.jobs.get(id) else { return String::new() };
    let (before, running) = (job.record().clone(), job.tasks(TaskState::Running).clone());
    attempts.jobs.edit(id, |job| job.amend(record.clone()));
    if (&before.needs, before.time_limit) != (&record.needs, record.time_limit) {
        // Running tasks are booked anew, with the new time limit and what they hold.
        for task in running.iter().map(|index| id.task(index)) {
            let Some(assignment) = attempts.cluster.unbook(task, now) else { continue };
            let held = assignment.needs.clone().unwrap_or_else(|| before.needs.clone());
            attempts.book(Assignment { needs: (held != record.needs).then_some(held), ..assignment });
        }
    }
    if let Some(limit) = record.time_limit.filter(|&limit| Some(limit) != before.time_limit) {
        attempts.context.emit(Effect::TimeLimit(id, limit));
    }
    match before.needs != record.needs && !running.is_empty() {
        true => format!("updated job {id}; what is running keeps what it holds"),
        false => format!("updated job {id}"),
    }
}

/// The new job that `rerun` asks for.
pub fn copy(original: JobHistory, rerun: &Rerun, id: JobId, now: Time) -> Result<JobHistory, Refusal> {
    if original.record.run_client.is_some() {
        return Err(Refusal::BelongsToRun(rerun.id));
    }
    let indices = match rerun.id.index {
        Some(index) if original.indices.contains(index) => (index..index + 1).into(),
        Some(_) => return Err(Refusal::NoSuchTask(rerun.id)),
        None => original.indices,
    };
    let (after_any, limits) = (rerun.after_any.clone(), original.record.controls.clone());
    let fresh = JobRecord {
        id,
        after: rerun.after.clone(),
        controls: Controls { is_held: rerun.hold, after_any, failures_accepted: 0, ..limits },
        key: None,
        // The work tree may have changed since, but a frozen copy has not.
        git: original.record.git.clone().filter(|git| git.frozen),
        submitted_at: now,
        ended_at: None,
        counts: Counts::default(),
        gpu_time: GpuTime::default(),
        ..original.record
    };
    let record = changed(&fresh, &rerun.changes)?;
    admission::check_variables(&rerun.env, &record.needs)?;
    Ok(JobHistory { record, indices, outcomes: Vec::new() })
}
