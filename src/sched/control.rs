//! The commands that act on the queue, and the dispatch of all commands.

use std::collections::BTreeSet;

use super::Sched;
use super::job::Job;
use super::roster::Group;
use super::runs::named;
use crate::model::text::{plural, some_of};
use crate::model::{Fault, Indices, JobId, Subject, TaskState};
use crate::wire::{Command, Reply, Severity};

fn subjects(ids: &[String]) -> Result<BTreeSet<Subject>, Fault> {
    ids.iter().map(|id| id.parse().map_err(Fault::refused)).collect()
}

impl Sched {
    /// The jobs that a command names. The caller `enqueue`s those that are only in the store.
    pub fn mentioned(command: &Command) -> Vec<JobId> {
        let jobs = |ids: &[String]| subjects(ids).unwrap_or_default().into_iter().map(|subject| subject.job).collect();
        match command {
            Command::Cancel { ids } | Command::Retry { ids } => jobs(ids),
            Command::Prioritise { id, .. } => jobs(std::slice::from_ref(id)),
            _ => Vec::new(),
        }
    }

    /// The jobs that those of a retry follow. The caller `enqueue`s these next, because a job that is
    /// not in memory counts as one that succeeded.
    pub fn followed(&self, command: &Command) -> Vec<JobId> {
        let retried = Self::mentioned(command).into_iter().filter(|_| matches!(command, Command::Retry { .. }));
        retried.filter_map(|id| self.job(id)).flat_map(|job| &job.record.after).map(|on| on.job).collect()
    }

    /// Carries out any command but a submission, which goes through `admit`. A refused command
    /// changes nothing.
    pub fn command(&mut self, command: &Command) -> Result<Reply, Fault> {
        let before = self.meta.last_executor;
        let message = match command {
            Command::Stop { force } => self.shut_down(*force),
            _ if self.stopping => Err(Fault::refused("the core is stopping")),
            Command::Cancel { ids } => self.cancel(&subjects(ids)?),
            Command::Retry { ids } => self.retry(&subjects(ids)?),
            Command::Prioritise { id, priority } => self.prioritise(id.parse().map_err(Fault::refused)?, *priority),
            Command::Pause { paused } => {
                self.meta.paused = *paused;
                Ok(if *paused { "the queue is paused; running tasks carry on" } else { "the queue is running" }.into())
            }
            Command::Request { count, gpus } => self.request(*count, *gpus),
            Command::Target { count } => self.retarget(*count),
            Command::Kill { ids, force, replace } => self.kill(ids, *force, *replace),
            Command::Drain { ids } => self.drain(ids),
            Command::Withdraw { ids } => self.withdraw(ids),
            Command::Submit(_) | Command::Leave | Command::View(_) => {
                Err(Fault::refused("that is not a command for the scheduler"))
            }
        }?;
        self.note(Severity::Info, message.clone());
        self.trim();
        self.grow();
        let made = self.executors.keys().filter(|id| id.0 > before).map(|id| id.as_request());
        Ok(Reply { message, ids: made.collect() })
    }

    pub fn known(&self, subject: Subject) -> Result<&Job, Fault> {
        let job = self.job(subject.job).filter(|job| subject.index.is_none_or(|index| job.state(index).is_some()));
        job.ok_or_else(|| self.unknown(subject))
    }

    pub fn unknown(&self, subject: Subject) -> Fault {
        let expired = subject.index.is_none() && (1..=self.meta.last_job).contains(&subject.job.0);
        Fault::unknown(format!("there is no {}{}", named(subject), if expired { " any more (retention)" } else { "" }))
    }

    /// Cancels what has not ended, and says how many tasks that was.
    pub(super) fn halt(&mut self, subject: Subject, reason: &str) -> u64 {
        let Some(job) = self.job(subject.job) else { return 0 };
        let [pending, running] = [TaskState::Pending, TaskState::Running].map(|state| job.select(subject.index, state));
        let count = pending.len() + running.len();
        running.iter().for_each(|index| self.stop(subject.job.task(index), TaskState::Cancelled, reason));
        self.mark(subject.job, pending, TaskState::Cancelled, reason.into());
        count
    }

    fn cancel(&mut self, subjects: &BTreeSet<Subject>) -> Result<String, Fault> {
        subjects.iter().try_for_each(|&subject| self.known(subject).map(drop))?;
        // Last first, so that a dependant named here is cancelled in its own right.
        Ok(match subjects.iter().rev().map(|&subject| self.halt(subject, "cancelled by the operator")).sum::<u64>() {
            0 => "nothing to cancel: already ended".into(),
            count => format!("cancelled {} of {}", plural(count, "task"), listed(subjects)),
        })
    }

    fn unsuccessful(&self, subject: Subject) -> Result<Indices, Fault> {
        let job = self.known(subject)?;
        let mut indices = Indices::default();
        for state in [TaskState::Failed, TaskState::Cancelled, TaskState::Lost] {
            job.select(subject.index, state).ranges().for_each(|range| indices.add(range));
        }
        Ok(indices)
    }

    fn retry(&mut self, subjects: &BTreeSet<Subject>) -> Result<String, Fault> {
        let mut total = 0;
        for &subject in subjects {
            let (job, what) = (self.known(subject)?, named(subject));
            total += self.unsuccessful(subject)?.len();
            if job.record.caller.is_some() {
                return Err(Fault::refused(format!("{what} belongs to a `gpudeck run`; run that again")));
            }
            if self
                .executors
                .members(Group::Straying)
                .flat_map(|executor| &executor.strays)
                .any(|&task| subject.covers(task))
            {
                return Err(Fault::refused(format!("{what} is still stopping; try again in a moment")));
            }
            let retried = |on: &Subject| subjects.contains(on) || subjects.contains(&on.job.into());
            if let Some(&on) =
                job.record.after.iter().find(|on| self.queue.verdict(**on) == Some(false) && !retried(on))
            {
                return Err(Fault::refused(format!("{what} follows {}, which did not succeed; retry both", named(on))));
            }
        }
        if total == 0 {
            return Err(Fault::refused(format!("no task of {} failed, was cancelled or was lost", listed(subjects))));
        }
        for &subject in subjects {
            self.mark(subject.job, self.unsuccessful(subject)?, TaskState::Pending, "retried by the operator".into());
            self.link(subject.job);
        }
        Ok(format!("queued {} of {} again", plural(total, "task"), listed(subjects)))
    }

    fn prioritise(&mut self, subject: Subject, priority: i32) -> Result<String, Fault> {
        self.known(subject)?;
        self.queue.edit(subject.job, |job| job.record.priority = priority);
        Ok(format!("job {} has priority {priority}", subject.job))
    }
}

fn listed(subjects: &BTreeSet<Subject>) -> String {
    match subjects.first() {
        Some(&only) if subjects.len() == 1 => named(only),
        _ => some_of(subjects.iter()),
    }
}
