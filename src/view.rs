//! Stored records as the rows that the API shows.

use crate::api::{JobView, TaskView};
use crate::model::{Params, Resources, TaskState};
use crate::record::{JobRecord, Outcome};

pub fn hours(seconds: f64) -> f64 {
    (seconds / 3600.0 * 1e6).round() / 1e6
}

pub fn job(job: &JobRecord) -> JobView {
    JobView {
        id: job.id.to_string(),
        name: job.name.clone(),
        user: job.user.as_ref().map(|user| user.name.clone()),
        command: Some(job.command.clone()),
        git: job.git.clone(),
        needs: Some(job.needs.clone()),
        priority: Some(job.priority),
        counts: job.counts,
        submitted_at: Some(job.submitted_at),
        ended_at: job.ended_at,
        gpu_hours_held: Some(hours(job.gpu_time.held)),
        gpu_hours_used: job.gpu_time.used.map(hours),
        ..JobView::default()
    }
}

/// One of the job's tasks, before any attempt.
pub fn task(job: &JobRecord, index: u32, state: TaskState, reason: Option<String>) -> TaskView {
    TaskView {
        id: job.id.task(index).to_string(),
        job: job.id.to_string(),
        name: job.name.clone(),
        user: job.user.as_ref().map(|user| user.name.clone()),
        state,
        // `History::add_params` fills these in.
        params: job.has_params.then(Params::new),
        addresses: Some(Resources::new()),
        reason,
        gpus: Some(job.needs.gpus().as_f64()),
        submitted_at: Some(job.submitted_at),
        ..TaskView::default()
    }
}

/// One of the job's tasks, as `outcome` found it.
pub fn outcome(job: &JobRecord, index: u32, outcome: &Outcome) -> TaskView {
    let mut view = task(job, index, outcome.state, outcome.reason.clone());
    (view.ended_at, view.reason_code) = (Some(outcome.at), outcome.code);
    if let Some(attempt) = &outcome.attempt {
        view.executor = Some(attempt.executor.to_string());
        view.addresses = Some(attempt.addresses.clone());
        view.attempts = attempt.number;
        view.exit_code = attempt.exit_code;
        view.started_at = Some(attempt.started);
    }
    view
}
