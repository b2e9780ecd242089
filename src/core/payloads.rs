//! What the tasks of each job are started with.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::to_raw_value;

use crate::api::{OsText, Program, Submission};
use crate::link::{Input, Launch};
use crate::model::{Error, JobId, Run, Sweep};
use crate::record::JobRecord;
use crate::store::{Payload, Storage, StoreError};

pub fn payload(mut submission: Submission) -> Result<Payload, Error> {
    submission.set_threads();
    let program = to_raw_value(&submission.program).map_err(Error::refused)?.into();
    Ok(Payload { program, lines: submission.lines, is_array: submission.array.is_some() })
}

/// A payload with its sweep taken out of the program, so that a launch carries only its own task's values.
#[derive(Default)]
pub struct Template {
    payload: Payload,
    sweep: Sweep,
    /// The placeholder stands for the index.
    has_index: bool,
}

impl Template {
    fn new(mut payload: Payload) -> Self {
        #[derive(Deserialize)]
        struct Outline {
            sweep: Option<IgnoredAny>,
        }
        let (text, mut sweep, mut has_index) = (payload.program.clone(), Sweep::default(), payload.is_array);
        // A program that can't be read goes to the supervisor as it is, which fails the task with the reason.
        if let Ok(Outline { sweep: Some(_) }) = serde_json::from_str(text.get())
            && let Ok(mut program) = serde_json::from_str::<Program>(text.get())
        {
            (sweep, has_index) = (program.sweep.take().unwrap_or_default(), program.placeholder.is_some());
            payload.program = to_raw_value(&program).map_or(text, Arc::from);
        }
        Self { payload, sweep, has_index }
    }
}

/// The payload, with further variables.
pub fn with_variables(payload: Payload, variables: &[OsText]) -> Result<Payload, Error> {
    let mut program: Program = serde_json::from_str(payload.program.get()).map_err(Error::failed)?;
    let name = |variable: &OsText| variable.name_and_value().map(|(name, _)| name.to_owned());
    program.env.retain(|old| variables.iter().all(|new| name(new) != name(old)));
    program.env.extend_from_slice(variables);
    Ok(Payload { program: to_raw_value(&program).map_err(Error::refused)?.into(), ..payload })
}

/// What the unfinished jobs run, for those that have started a task. A long queue's programs stay on disk until their turn.
#[derive(Default)]
pub struct Payloads(HashMap<JobId, Template>);

impl Payloads {
    pub fn insert(&mut self, job: JobId, payload: Payload) {
        self.0.insert(job, Template::new(payload));
    }

    pub fn remove(&mut self, job: JobId) {
        self.0.remove(&job);
    }

    pub fn load(&mut self, job: JobId, storage: &impl Storage) -> Result<&Template, StoreError> {
        Ok(match self.0.entry(job) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Template::new(storage.payload(job)?)),
        })
    }
}

pub fn launch(run: Run, job: &JobRecord, template: &Template, relay: Option<Input>) -> Launch {
    let Template { payload, sweep, has_index } = template;
    let line = payload.lines.as_ref().and_then(|lines| lines.get(run.task.index as usize).cloned());
    Launch {
        needs: job.needs.clone(),
        user: job.user.clone(),
        program: Arc::clone(&payload.program),
        item: line.clone().or_else(|| has_index.then(|| run.task.index.to_string())),
        line,
        params: sweep.params(run.task.index),
        time_limit: job.time_limit,
        signal: job.signal,
        relay,
        run,
    }
}
