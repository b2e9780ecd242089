//! The tables, and the steps from each format to the next.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use super::{Result, StoreError};

/// Step n takes a store from format n to n + 1. A released step is never edited.
#[rustfmt::skip]
const MIGRATIONS: &[&str] = &["
    CREATE TABLE notes (name TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE jobs (id INTEGER PRIMARY KEY, ended_at INTEGER, record TEXT NOT NULL);
    CREATE INDEX jobs_by_end ON jobs (ended_at);
    CREATE TABLE programs (
        job INTEGER PRIMARY KEY, indices TEXT NOT NULL, is_array INTEGER NOT NULL, program TEXT NOT NULL, lines TEXT NOT NULL
    );
    CREATE TABLE outcomes (
        seq INTEGER PRIMARY KEY, job INTEGER NOT NULL, task INTEGER NOT NULL, at INTEGER NOT NULL, record TEXT NOT NULL
    );
    CREATE INDEX outcomes_by_task ON outcomes (job, task);
    CREATE INDEX outcomes_by_time ON outcomes (at);
    CREATE INDEX outcomes_by_job ON outcomes (job);
    CREATE INDEX troubles ON outcomes (seq, job) WHERE record ->> 'state' <> 'succeeded';
    CREATE TABLE holdings (task TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE executors (id INTEGER PRIMARY KEY, ended_at INTEGER, record TEXT NOT NULL);
    CREATE INDEX executors_by_end ON executors (ended_at);
    CREATE TABLE events (number INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE expired (job INTEGER PRIMARY KEY);
", "
    -- The ended jobs in the order in which they ended, with `Policy::weight` and the time by retention's clock.
    CREATE TABLE endings (seq INTEGER PRIMARY KEY, job INTEGER NOT NULL UNIQUE, tasks INTEGER NOT NULL, at INTEGER);
    CREATE TABLE endings_total (tasks INTEGER NOT NULL);
    INSERT INTO endings_total VALUES (0);
    CREATE TRIGGER ending_added AFTER INSERT ON endings BEGIN UPDATE endings_total SET tasks = tasks + new.tasks; END;
    CREATE TRIGGER ending_removed AFTER DELETE ON endings BEGIN UPDATE endings_total SET tasks = tasks - old.tasks; END;
    CREATE VIEW ended_jobs AS SELECT id, ended_at,
        (record ->> '$.counts.succeeded') + (record ->> '$.counts.failed') + (record ->> '$.counts.lost') AS tasks
        FROM jobs WHERE ended_at IS NOT NULL AND json_valid(record);
    INSERT INTO endings SELECT NULL, id, coalesce(tasks, 0),
        min(0, ended_at - min(unixepoch() * 1000, (SELECT max(ended_at) FROM jobs))) FROM ended_jobs ORDER BY ended_at, id;

    -- Each job that comes after another, or after one of its tasks.
    CREATE TABLE dependencies (upstream INTEGER, job INTEGER, PRIMARY KEY (upstream, job)) WITHOUT ROWID;
    CREATE INDEX dependencies_by_job ON dependencies (job);
    INSERT INTO dependencies SELECT DISTINCT CAST(value AS INTEGER), jobs.id
        FROM jobs, json_each(iif(json_valid(record), record, '{}'), '$.after');

    CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN
        INSERT INTO dependencies SELECT DISTINCT CAST(value AS INTEGER), new.id FROM json_each(new.record, '$.after');
        INSERT INTO endings SELECT NULL, id, tasks, NULL FROM ended_jobs WHERE id = new.id;
    END;
    CREATE TRIGGER job_ended_or_retried AFTER UPDATE OF ended_at ON jobs WHEN new.ended_at IS NOT old.ended_at BEGIN
        DELETE FROM endings WHERE job = new.id;
        INSERT INTO endings SELECT NULL, id, tasks, NULL FROM ended_jobs WHERE id = new.id;
    END;
    CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN
        DELETE FROM endings WHERE job = old.id;
        DELETE FROM dependencies WHERE job = old.id;
    END;
", "
    CREATE INDEX jobs_by_key ON jobs (record ->> 'key') WHERE record ->> 'key' IS NOT NULL;
"];

pub fn migrate(db: &mut Connection, from: usize) -> Result<()> {
    let transaction = db.transaction()?;
    MIGRATIONS[from..].iter().try_for_each(|step| transaction.execute_batch(step))?;
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
    Ok(transaction.commit()?)
}

/// An empty store under a scratch name. Only a whole one gets the real name, so that an empty file
/// under that name is known for damage.
pub fn create(scratch: &Path) -> Result<Connection> {
    std::fs::File::create(scratch)?;
    let mut db = Connection::open(scratch)?;
    db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
    migrate(&mut db, 0)?;
    Ok(db)
}

pub fn install(db: Connection, scratch: &Path, path: &Path) -> Result<()> {
    db.pragma_update(None, "journal_mode", "WAL")?;
    drop(db);
    std::fs::File::open(scratch)?.sync_all()?;
    Ok(std::fs::rename(scratch, path)?)
}

/// How a connection shares the write-ahead log's index.
#[derive(Clone, Copy)]
pub enum Sharing {
    /// In the `-shm` file, so other processes can read the store too.
    WithAll,
    /// In this process's memory, which needs no room on the disk.
    ThisProcess,
}

/// Brings the store to the present format.
pub fn upgrade(db: &mut Connection) -> Result<()> {
    let format: i64 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    match usize::try_from(format) {
        Ok(0) | Err(_) => Err(StoreError::Damaged("it has no format number".into())),
        Ok(known) if known > MIGRATIONS.len() => Err(StoreError::TooNew(format)),
        Ok(old) if old < MIGRATIONS.len() => migrate(db, old),
        Ok(_) => Ok(()),
    }
}

pub fn open(path: &Path, sharing: Sharing) -> Result<Connection> {
    if !path.try_exists()? {
        let scratch = path.with_extension("new");
        install(create(&scratch)?, &scratch, path)?;
    }
    let db = match sharing {
        Sharing::WithAll => Connection::open(path)?,
        Sharing::ThisProcess => Connection::open_with_flags_and_vfs(path, OpenFlags::default(), "unix-excl")?,
    };
    db.set_prepared_statement_cache_capacity(32);
    Ok(db)
}
