//! Durable state in SQLite.
//!
//! A commit survives the death of the process at once, and a power cut after `Syncer::sync`, which
//! runs off the core's thread and covers every commit before it.

mod history;
mod retention;
mod salvage;
mod schema;
mod sweeps;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, ToSql, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

pub use history::History;
pub use retention::{Policy, Pruned};
use schema::Sharing;

use crate::model::{Error, JobId};
use crate::record::{Changes, JobHistory, JobRecord, Outcome, Saved};

pub const FILE: &str = "gpudeck.db";
const EVENTS_KEPT: i64 = 200;
/// Stands for the index of an outcome that covers several tasks.
const MANY: i64 = -1;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("it has format {0}, from a later gpudeck than this one; upgrade gpudeck")]
    TooNew(i64),
}

impl StoreError {
    /// Whether a full disk, a quota or a limit on file size could be the cause.
    fn may_lack_room(&self) -> bool {
        let Self::Sqlite(error) = self else { return false };
        matches!(error.sqlite_error_code(), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure))
    }

    pub fn is_damage(&self) -> bool {
        match self {
            Self::Sqlite(rusqlite::Error::FromSqlConversionFailure(..) | rusqlite::Error::InvalidColumnType(..)) => {
                true
            }
            Self::Sqlite(error) => {
                matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
            }
            other => matches!(other, Self::Damaged(_)),
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::failed(format!("the store ({FILE}) can't be used: {error}"))
    }
}

type Result<T> = std::result::Result<T, StoreError>;

/// A value that is stored as JSON text.
struct Json<T>(T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0);
        place.assign_transient_text(text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_slice(value.as_bytes()?).map(Self).map_err(|error| FromSqlError::Other(error.into()))
    }
}

/// The first column of every row.
fn all<T: DeserializeOwned>(db: &Connection, sql: &str, params: impl Params) -> Result<Vec<T>> {
    let mut statement = db.prepare_cached(sql)?;
    let rows = statement.query_map(params, |row| row.get::<_, Json<T>>(0).map(|json| json.0))?;
    Ok(rows.collect::<rusqlite::Result<_>>()?)
}

fn one<T: DeserializeOwned>(db: &Connection, sql: &str, params: impl Params) -> Result<Option<T>> {
    Ok(db.prepare_cached(sql)?.query_row(params, |row| row.get::<_, Json<T>>(0)).optional()?.map(|json| json.0))
}

fn run(db: &Connection, sql: &str, params: impl Params) -> Result<usize> {
    Ok(db.prepare_cached(sql)?.execute(params)?)
}

fn key(job: JobId) -> i64 {
    job.0 as i64
}

fn job_record(db: &Connection, job: JobId) -> Result<Option<JobRecord>> {
    one(db, "SELECT record FROM jobs WHERE id = ?", [key(job)])
}

fn put_job(db: &Connection, job: &JobRecord) -> Result<usize> {
    let sql = "INSERT INTO jobs VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET ended_at = ?2, record = ?3";
    run(db, sql, params![key(job.id), job.ended_at.map(|at| at.0), Json(job)])
}

fn put_outcome(db: &Connection, outcome: &Outcome) -> Result<usize> {
    let index = outcome.indices.first().filter(|_| outcome.indices.len() == 1).map_or(MANY, i64::from);
    run(
        db,
        "INSERT INTO outcomes VALUES (NULL, ?, ?, ?, ?)",
        params![key(outcome.job), index, outcome.at.0, Json(outcome)],
    )
}

fn note<T: DeserializeOwned>(db: &Connection, name: &str) -> Result<Option<T>> {
    one(db, "SELECT record FROM notes WHERE name = ?", [name])
}

fn put_note(db: &Connection, name: &str, value: &impl Serialize) -> Result<usize> {
    run(db, "INSERT INTO notes VALUES (?1, ?2) ON CONFLICT DO UPDATE SET record = ?2", params![name, Json(value)])
}

/// What a job's tasks are started with.
#[derive(Debug)]
pub struct Payload {
    /// A `Program`.
    pub program: Arc<RawValue>,
    pub lines: Option<Vec<String>>,
    pub is_array: bool,
}

impl Default for Payload {
    /// One with no command.
    fn default() -> Self {
        let program = RawValue::from_string("{}".into()).unwrap_or_default().into();
        Self { program, lines: None, is_array: false }
    }
}

/// What the core needs of a store.
pub trait Storage {
    fn add_job(&mut self, job: &JobHistory, payload: &Payload) -> Result<()>;
    /// In one transaction.
    fn write(&mut self, changes: &Changes) -> Result<()>;
    fn job(&self, job: JobId) -> Result<Option<JobHistory>>;
    fn job_record(&self, job: JobId) -> Result<Option<JobRecord>>;
    fn job_with_key(&self, key: &str) -> Result<Option<JobId>>;
    /// The jobs with cancelled tasks that come after this one.
    fn cancelled_dependants(&self, job: JobId) -> Result<Vec<JobRecord>>;
    fn payload(&self, job: JobId) -> Result<Payload>;
    /// One step of retention.
    fn prune(&mut self, policy: Policy) -> Result<Pruned>;
    /// Has the next start look the whole store over.
    fn suspect(&self);
}

pub struct Store {
    db: Connection,
    folder: PathBuf,
    journal: Arc<File>,
    backlog: Backlog,
}

/// What a core that started on a full disk could not write. It goes before any other write.
#[derive(Default)]
struct Backlog {
    needs_upgrade: bool,
    notes: BTreeMap<String, serde_json::Value>,
}

/// Makes all earlier commits safe from a power cut. Usable from any thread.
pub struct Syncer(Arc<File>);

impl Syncer {
    pub fn sync(&self) -> Result<()> {
        Ok(self.0.sync_data()?)
    }
}

impl Store {
    /// Opens the store in `folder`, making or migrating it. A damaged one is set aside, and what is
    /// readable is recovered; the text then says so.
    pub fn open(folder: &Path) -> Result<(Self, Saved, Option<String>)> {
        let connect = |sharing| Self::connect(folder, sharing).and_then(|store| Ok((store.load()?, store)));
        let attempt = || match connect(Sharing::WithAll) {
            Err(error) if error.may_lack_room() => connect(Sharing::ThisProcess),
            opened => opened,
        };
        let checked = salvage::check(folder).or_else(|error| if error.may_lack_room() { Ok(()) } else { Err(error) });
        let ((saved, store), report) = match checked.and_then(|()| attempt()) {
            Err(error) if error.is_damage() => {
                let report = salvage::recover(folder, &error)?;
                (attempt()?, Some(report))
            }
            opened => (opened?, None),
        };
        Ok((store, saved, report))
    }

    fn connect(folder: &Path, sharing: Sharing) -> Result<Self> {
        let mut db = schema::open(&folder.join(FILE), sharing)?;
        // Every format has what it takes to show and stop tasks.
        let needs_upgrade = match schema::upgrade(&mut db) {
            Err(error) if error.may_lack_room() => true,
            upgraded => upgraded.map(|()| false)?,
        };
        db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608",
        )?;
        // One that was restored from a dump has no journal before its first transaction.
        db.execute_batch("BEGIN IMMEDIATE; COMMIT")?;
        let journal = File::open(folder.join(format!("{FILE}-wal")))?;
        Ok(Self {
            db,
            folder: folder.into(),
            journal: journal.into(),
            backlog: Backlog { needs_upgrade, ..Backlog::default() },
        })
    }

    /// Whether a note has had no room.
    pub fn has_backlog(&self) -> bool {
        !self.backlog.notes.is_empty()
    }

    fn write_backlog(&mut self) -> Result<()> {
        if self.backlog.needs_upgrade {
            schema::upgrade(&mut self.db)?;
            self.backlog.needs_upgrade = false;
        }
        while let Some(note) = self.backlog.notes.first_entry() {
            put_note(&self.db, note.key(), note.get())?;
            note.remove();
        }
        Ok(())
    }

    /// A store that lasts as long as this value, for the simulation.
    #[cfg(test)]
    pub fn in_memory() -> Self {
        let mut db = Connection::open_in_memory().unwrap();
        schema::migrate(&mut db, 0).unwrap();
        db.set_prepared_statement_cache_capacity(64);
        Self {
            db,
            folder: PathBuf::new(),
            journal: File::open("/dev/null").unwrap().into(),
            backlog: Backlog::default(),
        }
    }

    /// Has every write fail, or no longer.
    #[cfg(test)]
    pub fn set_full(&self, is_full: bool) {
        self.db.pragma_update(None, "query_only", is_full).unwrap();
    }

    pub fn load(&self) -> Result<Saved> {
        let mut jobs: Vec<JobRecord> = all(&self.db, "SELECT record FROM jobs WHERE ended_at IS NULL ORDER BY id", [])?;
        // A job may have been stored, and the core have died before storing that what it follows had failed.
        let mut followed: BTreeSet<JobId> = jobs.iter().flat_map(|job| &job.after).map(|on| on.job).collect();
        jobs.iter().for_each(|job| _ = followed.remove(&job.id));
        for id in followed {
            jobs.extend(self.job_record(id)?.filter(|job| job.counts.unsuccessful() > 0));
        }
        let mut executors = all(&self.db, "SELECT record FROM executors WHERE ended_at IS NULL", [])?;
        executors.extend(all(
            &self.db,
            "SELECT record FROM executors WHERE ended_at > 0 ORDER BY ended_at DESC LIMIT 20",
            [],
        )?);
        Ok(Saved {
            meta: self.note("meta")?.unwrap_or_default(),
            jobs: jobs.into_iter().map(|record| self.with_history(record)).collect::<Result<_>>()?,
            assignments: all(&self.db, "SELECT record FROM holdings", [])?,
            executors,
            events: all(&self.db, "SELECT record FROM events ORDER BY number", [])?,
        })
    }

    fn with_history(&self, record: JobRecord) -> Result<JobHistory> {
        let (job, counts) = (record.id, record.counts);
        let indices =
            history::indices(&self.db, job)?.ok_or_else(|| StoreError::Damaged(format!("job {job} has no program")))?;
        let outcomes =
            match record.ended_at.filter(|_| counts.succeeded == counts.total() && record.run_client.is_none()) {
                // Nothing can happen to these again, so one outcome stands for all of theirs.
                Some(at) => vec![Outcome::of_many(job, indices.clone(), crate::model::TaskState::Succeeded, at, None)],
                None => all(&self.db, "SELECT record FROM outcomes WHERE job = ? ORDER BY seq", [key(job)])?,
            };
        Ok(JobHistory { record, indices, outcomes })
    }

    /// A small value that the core keeps under a name.
    pub fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        note(&self.db, name)
    }

    /// With no room for it, the note is stored with the next write that succeeds.
    pub fn set_note(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.backlog.notes.insert(name.into(), serde_json::to_value(value).map_err(std::io::Error::from)?);
        self.write_backlog().or_else(|error| if error.may_lack_room() { Ok(()) } else { Err(error) })
    }

    /// The position of the latest outcome, up to which a reader sees this very moment.
    pub fn position(&self) -> Result<i64> {
        Ok(self.db.prepare_cached("SELECT coalesce(max(seq), 0) FROM outcomes")?.query_row([], |row| row.get(0))?)
    }

    pub fn syncer(&self) -> Syncer {
        Syncer(self.journal.clone())
    }
}

impl Storage for Store {
    fn add_job(&mut self, job: &JobHistory, payload: &Payload) -> Result<()> {
        self.write_backlog()?;
        let transaction = self.db.transaction()?;
        put_job(&transaction, &job.record)?;
        let values = params![
            key(job.record.id),
            Json(&job.indices),
            payload.is_array,
            payload.program.get(),
            Json(&payload.lines)
        ];
        run(&transaction, "INSERT OR REPLACE INTO programs VALUES (?, ?, ?, ?, ?)", values)?;
        Ok(transaction.commit()?)
    }

    fn write(&mut self, changes: &Changes) -> Result<()> {
        self.write_backlog()?;
        let db = self.db.transaction()?;
        put_note(&db, "meta", &changes.meta)?;
        for job in &changes.jobs {
            put_job(&db, job)?;
        }
        for outcome in &changes.outcomes {
            put_outcome(&db, outcome)?;
        }
        for (task, assignment) in &changes.assignments {
            match assignment {
                Some(one) => {
                    run(&db, "INSERT OR REPLACE INTO holdings VALUES (?, ?)", params![task.to_string(), Json(one)])?
                }
                None => run(&db, "DELETE FROM holdings WHERE task = ?", [task.to_string()])?,
            };
        }
        for executor in &changes.executors {
            let (id, ended_at) = (executor.id.0 as i64, executor.ended_at.map(|at| at.0));
            // A request that brought no executor has no history worth keeping.
            match (ended_at, executor.started_at) {
                (Some(_), None) => run(&db, "DELETE FROM executors WHERE id = ?", [id])?,
                _ => run(
                    &db,
                    "INSERT OR REPLACE INTO executors VALUES (?, ?, ?)",
                    params![id, ended_at, Json(executor)],
                )?,
            };
        }
        for event in &changes.events {
            run(&db, "INSERT OR REPLACE INTO events VALUES (?, ?)", params![event.number as i64, Json(event)])?;
            run(&db, "DELETE FROM events WHERE number <= ?", [event.number as i64 - EVENTS_KEPT])?;
        }
        Ok(db.commit()?)
    }

    fn job(&self, job: JobId) -> Result<Option<JobHistory>> {
        job_record(&self.db, job)?.map(|record| self.with_history(record)).transpose()
    }

    fn job_record(&self, job: JobId) -> Result<Option<JobRecord>> {
        job_record(&self.db, job)
    }

    fn job_with_key(&self, key: &str) -> Result<Option<JobId>> {
        one(&self.db, "SELECT record -> 'id' FROM jobs WHERE record ->> 'key' = ?", [key])
    }

    fn cancelled_dependants(&self, job: JobId) -> Result<Vec<JobRecord>> {
        let sql = "SELECT record FROM dependencies JOIN jobs ON id = job WHERE upstream = ? AND record ->> '$.counts.cancelled' > 0";
        all(&self.db, sql, [key(job)])
    }

    fn payload(&self, job: JobId) -> Result<Payload> {
        let mut statement = self.db.prepare_cached("SELECT program, lines, is_array FROM programs WHERE job = ?")?;
        let read = |row: &rusqlite::Row| -> rusqlite::Result<Payload> {
            let (Json::<Box<RawValue>>(program), Json(lines)) = (row.get(0)?, row.get(1)?);
            Ok(Payload { program: program.into(), lines, is_array: row.get(2)? })
        };
        Ok(statement.query_row([key(job)], read)?)
    }

    fn prune(&mut self, policy: Policy) -> Result<Pruned> {
        Self::prune(self, policy)
    }

    fn suspect(&self) {
        salvage::suspect(&self.folder);
    }
}
