//! Forgetting old jobs, in steps small enough that the core never stalls.

use rusqlite::OptionalExtension;

use super::{Result, Store, all, key, put_note, run};
use crate::model::{Counts, JobId, TaskState, Time};
use crate::record::{JobRecord, Meta};

const JOBS_A_STEP: i64 = 100;
const ROWS_A_STEP: i64 = 2000;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Jobs that ended before this go.
    pub before: Time,
    /// The oldest jobs go for as long as this many ended tasks remain without them.
    pub tasks: u64,
}

impl Policy {
    /// Cancelled tasks don't count: cancelling a huge array must not push out every older job.
    pub fn weight(counts: Counts) -> u64 {
        counts.succeeded + counts.failed + counts.lost
    }
}

#[derive(Debug, Default)]
pub struct Pruned {
    pub counts: Counts,
    /// Their logs can go now.
    pub jobs: Vec<JobId>,
    pub unfinished: bool,
}

impl Store {
    /// One step. Call it when nothing is left to write, and again while the result is `unfinished`.
    pub fn prune(&mut self, policy: Policy) -> Result<Pruned> {
        let mut meta: Meta = self.note("meta")?.unwrap_or_default();
        let db = self.db.transaction()?;
        let mut pruned = Pruned::default();
        let oldest: Vec<JobRecord> =
            all(&db, "SELECT record FROM jobs WHERE ended_at > 0 ORDER BY ended_at, id LIMIT ?", [JOBS_A_STEP])?;
        for job in oldest {
            let others = Policy::weight(meta.counts).saturating_sub(Policy::weight(job.counts));
            if job.ended_at >= Some(policy.before) && others < policy.tasks {
                break;
            }
            run(&db, "DELETE FROM jobs WHERE id = ?", [key(job.id)])?;
            run(&db, "DELETE FROM programs WHERE job = ?", [key(job.id)])?;
            run(&db, "INSERT OR IGNORE INTO expired VALUES (?)", [key(job.id)])?;
            TaskState::ALL.iter().for_each(|&state| {
                *meta.counts.of(state) = meta.counts.get(state).saturating_sub(job.counts.get(state))
            });
            pruned.counts += job.counts;
            put_note(&db, "meta", &meta)?;
        }
        let mut rows = ROWS_A_STEP;
        while let Some(job) =
            db.query_row("SELECT job FROM expired LIMIT 1", [], |row| row.get::<_, i64>(0)).optional()?
        {
            pruned.unfinished = true;
            rows -= run(
                &db,
                "DELETE FROM outcomes WHERE seq IN (SELECT seq FROM outcomes WHERE job = ? LIMIT ?)",
                [job, rows],
            )? as i64;
            if rows == 0 {
                break;
            }
            run(&db, "DELETE FROM expired WHERE job = ?", [job])?;
            pruned.jobs.push(JobId(job as u64));
        }
        run(&db, "DELETE FROM executors WHERE ended_at < ?", [policy.before.0])?;
        if pruned.unfinished {
            // It frees one page for each row that is asked of it.
            db.prepare("PRAGMA incremental_vacuum")?.query_map([], |_| Ok(()))?.try_for_each(|step| step)?;
        }
        db.commit()?;
        Ok(pruned)
    }
}
