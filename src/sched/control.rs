//! The commands that act on the queue, and the dispatch of all commands.

use std::collections::BTreeSet;

use super::Sched;
use super::job::Job;
use super::roster::Group;
use super::runs::named;
use crate::api::{Command, Reply};
use crate::model::text::{plural, some_of};
use crate::model::{Error, Indices, JobId, Severity, TaskSelector, TaskState};

fn selectors(ids: &[String]) -> Result<BTreeSet<TaskSelector>, Error> {
    ids.iter().map(|id| id.parse().map_err(Error::refused)).collect()
}

impl Sched {
    /// The jobs that a command names. The caller `enqueue`s those that are only in the store.
    pub fn mentioned(command: &Command) -> Vec<JobId> {
        let jobs =
            |ids: &[String]| selectors(ids).unwrap_or_default().into_iter().map(|selector| selector.job).collect();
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
    pub fn command(&mut self, command: &Command) -> Result<Reply, Error> {
        let before = self.meta.last_executor;
        let message = match command {
            Command::Stop { force } => self.shut_down(*force),
            _ if self.stopping => Err(Error::refused("the core is stopping")),
            Command::Cancel { ids } => self.cancel(&selectors(ids)?),
            Command::Retry { ids } => self.retry(&selectors(ids)?),
            Command::Prioritise { id, priority } => self.prioritise(id.parse().map_err(Error::refused)?, *priority),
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
                Err(Error::refused("that is not a command for the scheduler"))
            }
        }?;
        self.note(Severity::Info, message.clone());
        self.trim();
        self.grow();
        let made = self.executors.keys().filter(|id| id.0 > before).map(|id| id.as_request());
        Ok(Reply { message, ids: made.collect() })
    }

    pub fn known(&self, selector: TaskSelector) -> Result<&Job, Error> {
        let job = self.job(selector.job).filter(|job| selector.index.is_none_or(|index| job.state(index).is_some()));
        job.ok_or_else(|| self.unknown(selector))
    }

    pub fn unknown(&self, selector: TaskSelector) -> Error {
        let expired = selector.index.is_none() && (1..=self.meta.last_job).contains(&selector.job.0);
        Error::unknown(format!("there is no {}{}", named(selector), if expired { " any more (retention)" } else { "" }))
    }

    /// Cancels what has not ended, and says how many tasks that was.
    pub(super) fn halt(&mut self, selector: TaskSelector, reason: &str) -> u64 {
        let Some(job) = self.job(selector.job) else { return 0 };
        let [pending, running] =
            [TaskState::Pending, TaskState::Running].map(|state| job.select(selector.index, state));
        let count = pending.len() + running.len();
        running.iter().for_each(|index| self.stop(selector.job.task(index), TaskState::Cancelled, reason));
        self.mark(selector.job, pending, TaskState::Cancelled, reason.into());
        count
    }

    fn cancel(&mut self, selectors: &BTreeSet<TaskSelector>) -> Result<String, Error> {
        selectors.iter().try_for_each(|&selector| self.known(selector).map(drop))?;
        // Last first, so that a dependant named here is cancelled in its own right.
        Ok(
            match selectors.iter().rev().map(|&selector| self.halt(selector, "cancelled by the operator")).sum::<u64>()
            {
                0 => "nothing to cancel: already ended".into(),
                count => format!("cancelled {} of {}", plural(count, "task"), listed(selectors)),
            },
        )
    }

    fn unsuccessful(&self, selector: TaskSelector) -> Result<Indices, Error> {
        let job = self.known(selector)?;
        let mut indices = Indices::default();
        for state in [TaskState::Failed, TaskState::Cancelled, TaskState::Lost] {
            job.select(selector.index, state).ranges().for_each(|range| indices.add(range));
        }
        Ok(indices)
    }

    fn retry(&mut self, selectors: &BTreeSet<TaskSelector>) -> Result<String, Error> {
        let mut total = 0;
        for &selector in selectors {
            let (job, what) = (self.known(selector)?, named(selector));
            total += self.unsuccessful(selector)?.len();
            if job.record.caller.is_some() {
                return Err(Error::refused(format!("{what} belongs to a `gpudeck run`; run that again")));
            }
            if self
                .executors
                .members(Group::Straying)
                .flat_map(|executor| &executor.strays)
                .any(|&task| selector.covers(task))
            {
                return Err(Error::refused(format!("{what} is still stopping; try again in a moment")));
            }
            let retried = |on: &TaskSelector| selectors.contains(on) || selectors.contains(&on.job.into());
            if let Some(&on) =
                job.record.after.iter().find(|on| self.queue.verdict(**on) == Some(false) && !retried(on))
            {
                return Err(Error::refused(format!("{what} follows {}, which did not succeed; retry both", named(on))));
            }
        }
        if total == 0 {
            return Err(Error::refused(format!("no task of {} failed, was cancelled or was lost", listed(selectors))));
        }
        for &selector in selectors {
            self.mark(selector.job, self.unsuccessful(selector)?, TaskState::Pending, "retried by the operator".into());
            self.link(selector.job);
        }
        Ok(format!("queued {} of {} again", plural(total, "task"), listed(selectors)))
    }

    fn prioritise(&mut self, selector: TaskSelector, priority: i32) -> Result<String, Error> {
        self.known(selector)?;
        self.queue.edit(selector.job, |job| job.record.priority = priority);
        Ok(format!("job {} has priority {priority}", selector.job))
    }
}

fn listed(selectors: &BTreeSet<TaskSelector>) -> String {
    match selectors.first() {
        Some(&only) if selectors.len() == 1 => named(only),
        _ => some_of(selectors.iter()),
    }
}
