//! The parameters of stored jobs. A table of them may be large, so the latest that were read are kept.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::Connection;

use super::{Result, key, one};
use crate::model::{Axis, JobId, Sweep};

/// The most values kept, over all jobs.
const VALUES_KEPT: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Sweeps(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    sweeps: HashMap<JobId, Arc<Sweep>>,
    values: usize,
}

impl Sweeps {
    /// A job of lines has one parameter, `line`.
    pub fn get(&self, db: &Connection, job: JobId) -> Result<Arc<Sweep>> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(sweep) = kept.sweeps.get(&job) {
            return Ok(sweep.clone());
        }
        let sql = "SELECT coalesce(program -> 'sweep', 'null') FROM programs WHERE job = ?";
        let sweep: Option<Sweep> = one(db, sql, [key(job)])?.flatten();
        let lines: Option<Vec<String>> = one(db, "SELECT lines FROM programs WHERE job = ?", [key(job)])?.flatten();
        let sweep = Arc::new(sweep.or(lines.map(|lines| Sweep(vec![Axis::list("line", lines)]))).unwrap_or_default());
        if kept.values > VALUES_KEPT {
            *kept = Kept::default();
        }
        kept.values += 1 + sweep.values().count();
        kept.sweeps.insert(job, sweep.clone());
        Ok(sweep)
    }
}
