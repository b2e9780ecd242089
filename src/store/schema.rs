//! The tables, and the steps from each format to the next.

use std::path::Path;

use rusqlite::Connection;

use super::{Result, StoreError};

/// Step n takes a store from format n to n + 1. A released step is never edited.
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
"];

fn migrate(db: &mut Connection, from: usize) -> Result<()> {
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

pub fn open(path: &Path) -> Result<Connection> {
    if !path.try_exists()? {
        let scratch = path.with_extension("new");
        install(create(&scratch)?, &scratch, path)?;
    }
    let mut db = Connection::open(path)?;
    db.set_prepared_statement_cache_capacity(32);
    let format: i64 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    match usize::try_from(format) {
        Ok(0) | Err(_) => return Err(StoreError::Damaged("it has no format number".into())),
        Ok(known) if known > MIGRATIONS.len() => return Err(StoreError::TooNew(format)),
        Ok(old) if old < MIGRATIONS.len() => migrate(&mut db, old)?,
        Ok(_) => {}
    }
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608")?;
    Ok(db)
}
