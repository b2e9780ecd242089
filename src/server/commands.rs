//! Commands from clients. None is acknowledged before it is synced.

use serde_json::value::to_raw_value;

use super::{Core, Responder};
use crate::api::{Command, Reply, Submission};
use crate::model::{Error, JobId, ProcessId};
use crate::sched::Sched;
use crate::store::Payload;

pub fn payload(submission: Submission) -> Result<Payload, Error> {
    let program = to_raw_value(&submission.program).map_err(Error::refused)?.into();
    Ok(Payload { program, lines: submission.lines, is_array: submission.array.is_some() })
}

impl Core {
    pub(super) fn command(&mut self, command: Command, responder: Responder<Reply>) {
        let reply = match command {
            Command::Submit(submission) => self
                .submit(*submission, None)
                .map(|job| Reply { message: format!("queued job {job}"), ids: vec![job.to_string()] }),
            Command::Leave => {
                self.leaving = true;
                Ok(Reply { message: "the core is exiting; its tasks carry on".into(), ids: Vec::new() })
            }
            command => self.apply(&command),
        };
        match reply {
            // The core may be gone before a sync would end, and syncs as it goes.
            Ok(reply) if !self.sched.is_stopping() && !self.leaving => {
                self.after_sync(|_, synced| _ = responder.send(synced.map(|()| reply)))
            }
            other => _ = responder.send(other),
        }
    }

    fn apply(&mut self, command: &Command) -> Result<Reply, Error> {
        if *command == (Command::Stop { force: false })
            && let Err(error) = self.write()
        {
            return Err(Error::refused(format!(
                "{error}; stopping now could lose results, so make room or add --force"
            )));
        }
        self.recall(Sched::mentioned(command))?;
        self.recall(self.sched.followed(command))?;
        let reply = self.change().command(command)?;
        self.settle();
        match self.write() {
            Err(error) if !self.sched.is_stopping() => {
                Err(Error::failed(format!("{}, but that is not stored yet: {error}", reply.message)))
            }
            _ => Ok(reply),
        }
    }

    /// Brings ended jobs back into memory, until the next write.
    pub(super) fn recall(&mut self, jobs: impl IntoIterator<Item = JobId>) -> Result<(), Error> {
        for id in jobs {
            if self.sched.job(id).is_none()
                && let Some(history) = self.store.job(id).inspect_err(|error| self.store_failed(error))?
            {
                self.change().enqueue(history);
            }
        }
        Ok(())
    }

    /// Stores the job, and only then queues it.
    pub(super) fn submit(&mut self, submission: Submission, caller: Option<ProcessId>) -> Result<JobId, Error> {
        self.config.conflicts(&submission.settings)?;
        self.recall(submission.after.iter().map(|selector| selector.job))?;
        let job = self.sched.admit(&submission, caller)?;
        let payload = payload(submission)?;
        // A `run` is never started again, so its environment need not be kept.
        let stored = if job.record.caller.is_some() { &Payload::default() } else { &payload };
        if let Err(error) = self.store.add_job(&job, stored) {
            self.store_failed(&error);
            return Err(Error::refused(format!("the job was not queued, because it can't be stored: {error}")));
        }
        let id = job.record.id;
        // A long queue's programs stay on disk until their turn.
        if job.record.caller.is_some() || self.sched.counts().pending == 0 {
            self.payloads.insert(id, payload);
        }
        self.change().enqueue(job);
        Ok(id)
    }
}
