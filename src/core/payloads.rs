//! What the tasks of each job are started with.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use serde_json::value::to_raw_value;

use crate::api::Submission;
use crate::link::{Input, Launch};
use crate::model::{Error, JobId, Run};
use crate::record::JobRecord;
use crate::store::{Payload, Storage, StoreError};

pub fn payload(submission: Submission) -> Result<Payload, Error> {
    let program = to_raw_value(&submission.program).map_err(Error::refused)?.into();
    Ok(Payload { program, lines: submission.lines, is_array: submission.array.is_some() })
}

/// What the unfinished jobs run, for those that have started a task. A long queue's programs stay on disk until their turn.
#[derive(Default)]
pub struct Payloads(HashMap<JobId, Payload>);

impl Payloads {
    pub fn insert(&mut self, job: JobId, payload: Payload) {
        self.0.insert(job, payload);
    }

    pub fn remove(&mut self, job: JobId) {
        self.0.remove(&job);
    }

    pub fn load(&mut self, job: JobId, storage: &impl Storage) -> Result<&Payload, StoreError> {
        Ok(match self.0.entry(job) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(storage.payload(job)?),
        })
    }
}

pub fn launch(run: Run, job: &JobRecord, payload: &Payload, relay: Option<Input>) -> Launch {
    let line = payload.lines.as_ref().and_then(|lines| lines.get(run.task.index as usize).cloned());
    Launch {
        needs: job.needs.clone(),
        user: job.user.clone(),
        program: Arc::clone(&payload.program),
        item: line.clone().or_else(|| payload.is_array.then(|| run.task.index.to_string())),
        line,
        time_limit: job.time_limit,
        relay,
        run,
    }
}
