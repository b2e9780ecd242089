//! Reading what has ended, on connections of its own so that the core never waits for it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rusqlite::{Connection, OpenFlags, params};
use serde::de::DeserializeOwned;

use super::sweeps::Sweeps;
use super::{FILE, Json, MANY, Result, all, job_record, key, note, one};
use crate::api::{Program, Selection, TaskView};
use crate::model::{Indices, JobId, TaskId, TaskState, Time};
use crate::record::{ExecutorRecord, JobRecord, Outcome};

pub struct History {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    sweeps: Sweeps,
}

pub(super) fn indices(db: &Connection, job: JobId) -> Result<Option<Indices>> {
    one(db, "SELECT indices FROM programs WHERE job = ?", [key(job)])
}

/// Stored jobs, each read once.
#[derive(Default)]
struct Jobs(HashMap<JobId, Option<JobRecord>>);

impl Jobs {
    fn get(&mut self, db: &Connection, id: JobId) -> Result<Option<&JobRecord>> {
        Ok(match self.0.entry(id) {
            Entry::Occupied(known) => known.into_mut().as_ref(),
            Entry::Vacant(place) => place.insert(job_record(db, id)?).as_ref(),
        })
    }
}

impl History {
    const CONNECTIONS_KEPT: usize = 4;

    pub fn new(folder: &Path) -> Self {
        Self { path: folder.join(FILE), idle: Mutex::default(), sweeps: Sweeps::default() }
    }

    fn with<T>(&self, read: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let db = spare.map_or_else(|| Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY), Ok)?;
        let result = read(&*db.unchecked_transaction()?);
        if idle().len() < Self::CONNECTIONS_KEPT {
            idle().push(db);
        }
        result
    }

    /// Up to `most` ended tasks, latest first, as of the store's `position`.
    pub fn ended_tasks(&self, selection: &Selection, position: i64, most: usize) -> Result<Vec<TaskView>> {
        let job = match selection.job.as_deref().map(str::parse::<JobId>) {
            Some(Err(_)) => return Ok(Vec::new()),
            job => job.and_then(std::result::Result::ok),
        };
        self.with(|db| {
            let whose = if job.is_some() { "job = ?2" } else { "?2 IS NULL" };
            // Only a retry undoes a failure, so the search for one can pass over all successes.
            let (index, which) = match selection.state.filter(|&state| state != TaskState::Succeeded) {
                Some(_) => ("INDEXED BY troubles", "AND record ->> 'state' <> 'succeeded'"),
                None => ("", ""),
            };
            let sql = format!(
                "SELECT job, record FROM outcomes {index} WHERE seq <= ?1 AND {whose} {which} ORDER BY seq DESC"
            );
            let mut statement = db.prepare_cached(&sql)?;
            let mut rows = statement.query(params![position, job.map(key)])?;
            let (mut tasks, mut jobs) = (Vec::new(), Jobs::default());
            // Only a task's latest outcome counts: an earlier one was undone by a retry.
            let mut seen: HashMap<JobId, Indices> = HashMap::new();
            while let Some(row) = rows.next()?.filter(|_| tasks.len() < most) {
                let Some(job) =
                    jobs.get(db, JobId(row.get::<_, i64>(0)? as u64))?.filter(|job| is_wanted(job, selection))
                else {
                    continue;
                };
                let Json::<Outcome>(outcome) = row.get(1)?;
                let seen = seen.entry(job.id).or_default();
                let executor = outcome.attempt.as_ref().map(|attempt| attempt.executor.to_string());
                if outcome.leaves().has_ended()
                    && selection.wants_state(outcome.state)
                    && selection.wants_executor(executor.as_deref())
                {
                    let (fresh, room) = (outcome.indices.without(seen), most - tasks.len());
                    tasks.extend(fresh.iter().take(room).map(|index| crate::view::outcome(job, index, &outcome)));
                }
                outcome.indices.ranges().for_each(|range| seen.add(range));
            }
            Ok(tasks)
        })
    }

    /// Up to `most` ended jobs, latest first.
    pub fn ended_jobs(&self, selection: &Selection, most: usize) -> Result<Vec<JobRecord>> {
        self.with(|db| {
            if let Some(Ok(id)) = selection.job.as_deref().map(str::parse) {
                return Ok(job_record(db, id)?
                    .into_iter()
                    .filter(|job| job.ended_at.is_some() && is_wanted(job, selection))
                    .collect());
            }
            let mut statement =
                db.prepare_cached("SELECT record FROM jobs WHERE ended_at > 0 ORDER BY ended_at DESC, id DESC")?;
            let jobs = statement.query_map([], |row| row.get::<_, Json<JobRecord>>(0).map(|json| json.0))?;
            let wanted = jobs.filter(|job| job.as_ref().map_or(true, |job| is_wanted(job, selection)));
            Ok(wanted.take(most).collect::<rusqlite::Result<_>>()?)
        })
    }

    pub fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.with(|db| note(db, name))
    }

    pub fn job(&self, job: JobId) -> Result<Option<(JobRecord, Indices)>> {
        self.with(|db| Ok(job_record(db, job)?.zip(indices(db, job)?)))
    }

    /// A job's program, and the line of one of its tasks.
    pub fn program(&self, job: JobId, index: Option<u32>) -> Result<(Option<Program>, Option<String>)> {
        self.with(|db| {
            let program = one(db, "SELECT program FROM programs WHERE job = ?", [key(job)])?;
            let sql = "SELECT coalesce(lines -> ?2, 'null') FROM programs WHERE job = ?1";
            Ok((program, one::<Option<String>>(db, sql, params![key(job), index])?.flatten()))
        })
    }

    /// Fills in the parameters of the tasks that have any.
    pub fn add_params(&self, tasks: &mut [TaskView]) -> Result<()> {
        if tasks.iter().all(|task| task.params.is_none()) {
            return Ok(());
        }
        self.with(|db| {
            for task in tasks.iter_mut().filter(|task| task.params.is_some()) {
                if let Ok(TaskId { job, index }) = task.id.parse() {
                    task.params = Some(self.sweeps.get(db, job)?.params(index));
                }
            }
            Ok(())
        })
    }

    /// Everything that has happened to one task, oldest first.
    pub fn outcomes(&self, task: TaskId) -> Result<Vec<Outcome>> {
        let sql =
            "SELECT record FROM outcomes INDEXED BY outcomes_by_task WHERE job = ? AND task IN (?, ?) ORDER BY seq";
        let mut outcomes: Vec<Outcome> = self.with(|db| all(db, sql, params![key(task.job), task.index, MANY]))?;
        outcomes.retain(|outcome| outcome.indices.contains(task.index));
        Ok(outcomes)
    }

    /// Gives `each` the attempts that ended at or after `from`, latest first, until it returns false.
    pub fn attempts(&self, from: Time, mut each: impl FnMut(&JobRecord, &Outcome) -> bool) -> Result<()> {
        self.with(|db| {
            let mut statement = db.prepare_cached("SELECT record FROM outcomes WHERE at >= ? ORDER BY at DESC")?;
            let mut jobs = Jobs::default();
            for outcome in statement.query_map([from.0], |row| row.get::<_, Json<Outcome>>(0))? {
                let Json(outcome) = outcome?;
                if jobs.get(db, outcome.job)?.is_some_and(|job| !each(job, &outcome)) {
                    break;
                }
            }
            Ok(())
        })
    }

    /// The executors that were there at or after `from`.
    pub fn executors(&self, from: Time) -> Result<Vec<ExecutorRecord>> {
        self.with(|db| all(db, "SELECT record FROM executors WHERE ended_at IS NULL OR ended_at >= ?", [from.0]))
    }
}

fn is_wanted(job: &JobRecord, selection: &Selection) -> bool {
    selection.state.is_none_or(|state| job.counts.get(state) > 0)
        && selection.wants_user(job.user.as_ref())
        && (selection.job.is_none() && selection.name.is_none() || selection.wants_job(&job.id.to_string(), &job.name))
}
