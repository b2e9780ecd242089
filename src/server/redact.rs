//! An answer as one principal may see it: each job with its user, and others' jobs without their private parts.

use std::collections::HashMap;

use super::access::Principal;
use crate::api::{Ability, Details, JobView, Snapshot, TaskView};
use crate::model::{ReasonCode, Severity, TaskState};

/// The facts of a job's details that anybody may see.
const PUBLIC_FACTS: [&str; 3] = ["after", "time limit", "retries"];

pub struct Redactor {
    pub principal: Principal,
    /// The core's own account, which has the jobs that name no user.
    pub owner: String,
    pub is_shared: bool,
}

impl Redactor {
    /// Fills in a row's user, and says whether the row's private parts are to be hidden.
    fn is_hidden(&self, user: &mut Option<String>) -> bool {
        !self.principal.has_access_to(user.get_or_insert_with(|| self.owner.clone()))
    }

    fn job(&self, job: &mut JobView) {
        // Every field is named, so that a new one does not compile until it is called public or is cleared.
        #[rustfmt::skip]
        let JobView {
            user, command, git,
            id: _, name: _, needs: _, priority: _, counts: _, waiting: _, reason: _, reason_code: _, submitted_at: _,
            ended_at: _, starts_at: _, gpu_hours_held: _, gpu_hours_used: _,
        } = job;
        if self.is_hidden(user) {
            (*command, *git) = (None, None);
        }
    }

    fn tasks<'a>(&self, tasks: &mut [TaskView], jobs: impl IntoIterator<Item = &'a JobView>) {
        let waiting = jobs.into_iter().filter(|_| !self.principal.is_admin());
        let job_reasons: HashMap<&str, &Option<String>> = waiting.map(|job| (&*job.id, &job.reason)).collect();
        for task in tasks {
            // Every field is named, as for a job.
            #[rustfmt::skip]
            let TaskView {
                user, params, reason, reason_code, job, state, attempts, exit_code,
                id: _, name: _, executor: _, addresses: _, gpus: _, submitted_at: _, started_at: _, ended_at: _, starts_at: _,
            } = task;
            if !self.is_hidden(user) {
                continue;
            }
            *params = None;
            // The reason for not starting names the command or its directory. Format 1 stored no codes.
            if *reason_code == Some(ReasonCode::NotStarted)
                || (reason_code.is_none() && matches!(exit_code, Some(126 | 127)))
            {
                *reason = Some("its command could not be started".into());
            }
            // A task that is queued again also says how its last attempt ended.
            if *state == TaskState::Pending && *attempts > 0 {
                *reason = job_reasons.get(job.as_str()).and_then(|&reason| reason.clone());
            }
        }
    }

    pub fn snapshot(&self, snapshot: &mut Snapshot) {
        snapshot.jobs.iter_mut().for_each(|job| self.job(job));
        self.tasks(&mut snapshot.tasks, &snapshot.jobs);
        let (source, principal) = (&mut snapshot.summary.source, &self.principal);
        (source.shared, source.user) = (self.is_shared, principal.name().map(Into::into));
        let mut forbid = |abilities: &[Ability], why: &str| {
            source.cannot.extend(abilities.iter().map(|&ability| (ability, why.into())));
        };
        let steering = [Ability::Request, Ability::Kill, Ability::Drain, Ability::Withdraw];
        if !principal.is_admin() {
            // A warning may quote what went wrong in anybody's task.
            snapshot.events.retain(|event| event.severity == Severity::Info);
            forbid(&steering, "only an admin may steer executors");
            forbid(&[Ability::Pause], "only an admin may pause the queue");
            forbid(&[Ability::OthersJobs], "that is another user's job");
        }
        if let Err(refusal) = principal.check_may_start_tasks() {
            forbid(&[Ability::Queue], &refusal.message);
        }
        if principal.is_read_only {
            forbid(&steering, "this view is read-only");
            forbid(&[Ability::Queue], "this view is read-only");
        }
    }

    pub fn details(&self, Details { job, tasks, facts }: &mut Details) {
        self.job(job);
        self.tasks(tasks, [&*job]);
        if self.is_hidden(&mut job.user) {
            facts.retain(|(label, _)| PUBLIC_FACTS.contains(&label.as_str()));
        }
        if self.is_shared {
            facts.insert(0, ("user".into(), job.user.clone().unwrap_or_default()));
        }
    }
}
