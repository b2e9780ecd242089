//! A damaged store: noticing it, keeping it, and recovering what can be read.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use rusqlite::types::Value;
use rusqlite::{Connection, OpenFlags, params_from_iter};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{FILE, Json, Result, StoreError, all, history, key, one, put_job, put_note, put_outcome, run, schema};
use crate::model::text::plural;
use crate::model::{Counts, EventView, Indices, TaskState, Time};
use crate::record::{Assignment, ExecutorRecord, JobRecord, Meta, Outcome};

/// A larger store is looked over only after a sign of damage, so that starting stays quick.
const ALWAYS_CHECKED: u64 = 32 << 20;
const SUSPECT: &str = "check-at-start";

pub fn suspect(folder: &Path) {
    // If even this can't be written, the damage is met, and reported, again.
    let _ = fs::write(folder.join(SUSPECT), "");
}

/// Reads only, so that a damaged file is kept as it was found.
pub fn check(folder: &Path) -> Result<()> {
    let Ok(file) = fs::metadata(folder.join(FILE)) else { return Ok(()) };
    let suspected = fs::remove_file(folder.join(SUSPECT)).is_ok();
    if file.len() == 0 || suspected {
        return Err(StoreError::Damaged(
            if suspected { "the last core could not read it" } else { "it is empty" }.into(),
        ));
    }
    if file.len() > ALWAYS_CHECKED {
        return Ok(());
    }
    let db = Connection::open_with_flags(folder.join(FILE), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict == "ok" { Ok(()) } else { Err(StoreError::Damaged(verdict.replace('\n', " "))) }
}

/// Puts a recovered store in the damaged one's place, and says what became of it.
pub fn recover(folder: &Path, cause: &StoreError) -> Result<String> {
    let now = Time::from(SystemTime::now());
    let kept = folder.join(format!("damaged-{}", now.utc().format("%Y%m%dT%H%M%S%.3f")));
    fs::create_dir(&kept)?;
    let parts = ["", "-wal", "-shm"].map(|suffix| format!("{FILE}{suffix}"));
    for part in parts[..2].iter().filter(|part| folder.join(part).exists()) {
        fs::copy(folder.join(part), kept.join(part))?;
    }
    let scratch = folder.join(FILE).with_extension("new");
    let mut new = schema::create(&scratch)?;
    let (jobs, doubtful) = {
        let (old, new) = (Connection::open(folder.join(FILE))?, new.transaction()?);
        // This lets SQLite read a file that is shorter than its header says. If it fails, so will each read.
        let _ = old.pragma_update(None, "writable_schema", true);
        copy::<IgnoredAny>(&old, &new, "notes")?;
        copy::<JobRecord>(&old, &new, "jobs")?;
        copy::<Option<Vec<String>>>(&old, &new, "programs")?;
        copy::<Outcome>(&old, &new, "outcomes")?;
        copy::<Assignment>(&old, &new, "holdings")?;
        copy::<ExecutorRecord>(&old, &new, "executors")?;
        copy::<EventView>(&old, &new, "events")?;
        let mended = mend(&new, folder, now)?;
        new.commit()?;
        mended
    };
    parts[1..]
        .iter()
        .filter(|part| folder.join(part).exists())
        .try_for_each(|part| fs::remove_file(folder.join(part)))?;
    schema::install(new, &scratch, &folder.join(FILE))?;
    Ok(format!(
        "the store was damaged ({cause}); {} recovered, with {} marked lost; the damaged file is kept in {}",
        plural(jobs, "job"),
        plural(doubtful, "task"),
        kept.display()
    ))
}

/// Copies each readable row whose last column is a whole `T`, stepping over bad pages.
fn copy<T: DeserializeOwned>(old: &Connection, new: &Connection, table: &str) -> Result<()> {
    const CAREFUL_STEPS: u32 = 500;
    let Ok(mut select) = old.prepare(&format!("SELECT rowid, * FROM {table} WHERE rowid >= ? ORDER BY rowid")) else {
        return Ok(());
    };
    let columns = select.column_count() - 1;
    let mut insert =
        new.prepare(&format!("INSERT OR IGNORE INTO {table} VALUES ({})", vec!["?"; columns].join(", ")))?;
    let (mut from, mut misses) = (0i64, 0u32);
    while misses < CAREFUL_STEPS + 40 {
        let mut rows = select.query([from])?;
        loop {
            match rows.next() {
                Ok(None) => return Ok(()),
                Ok(Some(row)) => {
                    (from, misses) = (from.max(row.get(0)?).saturating_add(1), 0);
                    let values: rusqlite::Result<Vec<Value>> = (1..=columns).map(|column| row.get(column)).collect();
                    if let (Ok(values), Ok(_)) = (values, row.get::<_, Json<T>>(columns)) {
                        insert.execute(params_from_iter(values))?;
                    }
                }
                Err(_) => break,
            }
        }
        from = from.saturating_add(1 << misses.saturating_sub(CAREFUL_STEPS));
        misses += 1;
    }
    Ok(())
}

/// Makes the recovered rows agree. Where a job's outcomes fall short of its record, its pending tasks
/// may have run already, so they are marked lost and not run again. Returns the jobs and those tasks.
fn mend(db: &Connection, folder: &Path, now: Time) -> Result<(usize, u64)> {
    let mut meta: Meta =
        one(db, "SELECT record FROM notes WHERE name = 'meta'", []).unwrap_or_default().unwrap_or_default();
    let jobs: Vec<JobRecord> = all(db, "SELECT record FROM jobs", [])?;
    let (count, mut doubtful) = (jobs.len(), 0);
    meta.counts = Counts::default();
    for mut job in jobs {
        let found = history::indices(db, job.id).unwrap_or_default();
        let whole = found.is_some()
            && one::<IgnoredAny>(db, "SELECT program FROM programs WHERE job = ?", [key(job.id)]).is_ok();
        let indices = found.unwrap_or_else(|| (0..job.counts.total().max(1) as u32).into());
        if !whole {
            run(
                db,
                "INSERT OR REPLACE INTO programs VALUES (?, ?, 0, '{}', 'null')",
                rusqlite::params![key(job.id), Json(&indices)],
            )?;
        }
        let (mut pending, mut seen, mut counts) = (indices, Indices::default(), Counts::default());
        for outcome in all::<Outcome>(db, "SELECT record FROM outcomes WHERE job = ? ORDER BY seq DESC", [key(job.id)])?
        {
            let fresh = outcome.indices.without(&seen);
            fresh.ranges().for_each(|range| seen.add(range));
            if outcome.leaves().has_ended() {
                *counts.of(outcome.state) += fresh.len();
                fresh.ranges().for_each(|range| pending.subtract(range));
            }
        }
        if !pending.is_empty() && (!whole || counts.total() + job.counts.unfinished() < job.counts.total()) {
            (counts.lost, doubtful) = (counts.lost + pending.len(), doubtful + pending.len());
            let reason = "the store was damaged, so whether it ran is not known".into();
            put_outcome(
                db,
                &Outcome::of_many(job.id, std::mem::take(&mut pending), TaskState::Lost, now, Some(reason)),
            )?;
            run(db, "DELETE FROM holdings WHERE task GLOB ?", [format!("{}.*", job.id)])?;
        }
        job.counts = Counts { pending: pending.len(), ..counts };
        job.ended_at = pending.is_empty().then(|| job.ended_at.unwrap_or(now));
        meta.counts += job.counts;
        meta.last_job = meta.last_job.max(job.id.0);
        put_job(db, &job)?;
    }
    // No id is given twice, even that of a job of which only outcomes or logs are left.
    let logged = fs::read_dir(folder.join("logs"))
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let seen: i64 = db.query_row("SELECT coalesce(max(job), 0) FROM outcomes", [], |row| row.get(0))?;
    meta.last_job = logged.chain([seen as u64]).fold(meta.last_job, u64::max);
    for table in ["outcomes", "programs"] {
        run(db, &format!("DELETE FROM {table} WHERE job NOT IN (SELECT id FROM jobs)"), [])?;
    }
    put_note(db, "meta", &meta)?;
    Ok((count, doubtful))
}
