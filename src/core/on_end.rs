//! `--on-end`. The command is an ordinary job of the same user, so it has that user's rights, a log and a result.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::api::{Program, Submission};
use crate::model::{Amount, Cores, JobId, Needs};
use crate::record::{Changes, JobRecord};
use crate::store::Payload;

const TIME_LIMIT: Duration = Duration::from_secs(600);

/// The jobs that these changes end. One that had ended before, and was only read back, has no new outcome.
pub fn newly_ended(changes: Changes) -> Vec<JobRecord> {
    let changed: BTreeSet<JobId> = changes.outcomes.iter().map(|outcome| outcome.job).collect();
    changes.jobs.into_iter().filter(|job| job.ended_at.is_some() && changed.contains(&job.id)).collect()
}

/// Runs `command` in the surroundings of `job`. It asks for none of the `usual` resources, so no queue holds it up.
pub fn follow_up(job: &JobRecord, command: &str, payload: &Payload, usual: &Needs) -> serde_json::Result<Submission> {
    let Program { directory, inherited, env, umask, attributes, .. } = serde_json::from_str(payload.program.get())?;
    let line = format!("export GPUDECK_JOB={} GPUDECK_STATE={}; {command}", job.id, job.counts.state());
    let args = ["/bin/sh", "-c", &line].map(Into::into).into();
    Ok(Submission {
        program: Program { args, directory, inherited, env, umask, attributes, ..Program::default() },
        name: Some(format!("on-end of {}", job.id)),
        resources: usual.resources.keys().map(|name| (name.clone(), Amount::ZERO)).collect(),
        cpus: Some(Cores::NONE),
        priority: job.priority,
        time_limit_ms: Some(TIME_LIMIT.as_millis() as u64),
        force: true,
        user: job.user.clone(),
        on_end_of: Some(job.id),
        ..Submission::default()
    })
}
