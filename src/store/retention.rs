//! Forgetting old jobs, in steps small enough that the core never stalls.
//!
//! Jobs go in the order in which they ended, which the table `endings` keeps. Their age is told by a clock of
//! retention's own, so that a step of the host's clock changes neither.

use std::collections::BTreeSet;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

use super::{Result, Store, job_record, key, note, one, put_note, run};
use crate::model::{Counts, JobId, TaskState, Time};
use crate::record::{JobRecord, Meta};

const JOBS_A_STEP: usize = 100;
const ROWS_A_STEP: i64 = 2000;
const CLOCK: &str = "retention-clock";

#[derive(Clone, Debug)]
pub struct Policy {
    /// When this core started. Between then and `now`, its clock has made no step.
    pub started: Time,
    pub now: Time,
    /// Jobs that ended this long ago go.
    pub age: Duration,
    /// A job goes when the jobs that ended after it have this many tasks.
    pub tasks: u64,
    /// Jobs that clients are waiting for or following.
    pub keep: BTreeSet<JobId>,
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
    /// The logs of these jobs can go now.
    pub jobs: Vec<JobId>,
    pub unfinished: bool,
}

#[derive(Serialize, Deserialize)]
#[rustfmt::skip]
struct Clock {
    #[serde(rename = "reading")] reading: Time,
    /// The start of the core that last advanced the clock, and that core's time when it did.
    #[serde(rename = "core_started")] core_started: Time,
    #[serde(rename = "core_time")] core_time: Time,
}

/// Advances retention's clock, and returns its reading.
fn advance_clock(db: &Connection, policy: &Policy) -> Result<Time> {
    let reading = match note::<Clock>(db, CLOCK)? {
        None => Time(0),
        Some(last) if last.core_started == policy.started => last.reading + policy.now.since(last.core_time),
        // A long gap between two cores can't be told from a step of the clock.
        Some(last) => {
            let gap = policy.started.since(last.core_time).min(policy.age / 10);
            last.reading + gap + policy.now.since(policy.started)
        }
    };
    put_note(db, CLOCK, &Clock { reading, core_started: policy.started, core_time: policy.now })?;
    let stamp_new_endings = "UPDATE endings SET at = ?
        WHERE seq > coalesce((SELECT seq FROM endings WHERE at IS NOT NULL ORDER BY seq DESC LIMIT 1), 0)";
    run(db, stamp_new_endings, [reading.0])?;
    Ok(reading)
}

/// Whether a client waits for the job, or a job that may yet run or be retried comes after it.
fn is_needed(db: &Connection, policy: &Policy, job: JobId) -> Result<bool> {
    let dependants = "SELECT 1 FROM dependencies JOIN jobs ON id = job WHERE upstream = ? AND (ended_at IS NULL
        OR (record ->> '$.counts.failed') + (record ->> '$.counts.cancelled') + (record ->> '$.counts.lost') > 0)";
    Ok(policy.keep.contains(&job) || db.prepare_cached(dependants)?.exists([key(job)])?)
}

/// The jobs that are past the policy's age or count, oldest first, up to a step's worth that nothing needs.
fn expired_jobs(db: &Connection, policy: &Policy) -> Result<Vec<JobId>> {
    let cutoff = advance_clock(db, policy)? - policy.age;
    let mut later_tasks: i64 = db.prepare_cached("SELECT tasks FROM endings_total")?.query_row([], |row| row.get(0))?;
    let mut statement = db.prepare_cached("SELECT job, tasks, at FROM endings ORDER BY seq")?;
    let mut endings = statement.query([])?;
    let (mut expired, mut unneeded) = (Vec::new(), 0);
    while let Some(ending) = endings.next()? {
        let job = JobId(ending.get::<_, i64>(0)? as u64);
        later_tasks -= ending.get::<_, i64>(1)?;
        if unneeded == JOBS_A_STEP || (Time(ending.get(2)?) >= cutoff && (later_tasks as u64) < policy.tasks) {
            break;
        }
        unneeded += usize::from(!is_needed(db, policy, job)?);
        expired.push(job);
    }
    Ok(expired)
}

/// Removes the records of expired jobs, and returns the counts of their tasks.
fn remove_jobs(db: &Connection, policy: &Policy) -> Result<Counts> {
    let (mut counts, mut removed) = (Counts::default(), 0);
    // Dependants first, so that a chain that has expired as a whole goes as a whole.
    for job in expired_jobs(db, policy)?.into_iter().rev() {
        if removed < ROWS_A_STEP && !is_needed(db, policy, job)? {
            counts += job_record(db, job)?.map(|record| record.counts).unwrap_or_default();
            run(db, "DELETE FROM jobs WHERE id = ?", [key(job)])?;
            run(db, "DELETE FROM programs WHERE job = ?", [key(job)])?;
            run(db, "INSERT OR IGNORE INTO expired VALUES (?)", [key(job)])?;
            removed += 1;
        }
    }
    if removed > 0 {
        let mut meta: Meta = note(db, "meta")?.unwrap_or_default();
        for &state in TaskState::ALL {
            *meta.counts.of(state) = meta.counts.get(state).saturating_sub(counts.get(state));
        }
        put_note(db, "meta", &meta)?;
    }
    Ok(counts)
}

impl Store {
    /// One step. Call it when nothing is left to write, and again while the result is `unfinished`.
    pub fn prune(&mut self, policy: Policy) -> Result<Pruned> {
        let db = self.db.transaction()?;
        let mut pruned = Pruned { counts: remove_jobs(&db, &policy)?, ..Pruned::default() };
        let mut rows = ROWS_A_STEP;
        while let Some(job) =
            db.query_row("SELECT job FROM expired LIMIT 1", [], |row| row.get::<_, i64>(0)).optional()?
        {
            pruned.unfinished = true;
            let some_outcomes = "DELETE FROM outcomes WHERE seq IN (SELECT seq FROM outcomes WHERE job = ? LIMIT ?)";
            rows -= run(&db, some_outcomes, [job, rows])? as i64;
            if rows == 0 {
                break;
            }
            run(&db, "DELETE FROM expired WHERE job = ?", [job])?;
            pruned.jobs.push(JobId(job as u64));
        }
        // An executor stays for as long as a kept job may have run on it.
        let first: Option<JobRecord> = one(&db, "SELECT record FROM jobs ORDER BY id LIMIT 1", [])?;
        let cutoff = first.map_or(policy.now, |job| job.submitted_at).min(policy.now - policy.age);
        run(&db, "DELETE FROM executors WHERE ended_at < ?", [cutoff.0])?;
        if pruned.unfinished {
            // SQLite frees one page for each row that is asked of this statement.
            db.prepare("PRAGMA incremental_vacuum")?.query_map([], |_| Ok(()))?.try_for_each(|step| step)?;
        }
        db.commit()?;
        Ok(pruned)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::store::put_job;

    const DAY: Duration = Duration::from_secs(86_400);
    const START: Time = Time(1_800_000_000_000);

    struct Rig {
        store: Store,
        policy: Policy,
        _folder: tempfile::TempDir,
    }

    impl Rig {
        fn new(tasks: u64) -> Self {
            let folder = tempfile::tempdir().unwrap();
            let policy = Policy { started: START, now: START, age: DAY * 30, tasks, keep: BTreeSet::new() };
            Self { store: Store::open(folder.path()).unwrap().0, policy, _folder: folder }
        }

        /// Stores a job with this many tasks in one state.
        fn put(&self, id: u64, state: TaskState, tasks: u64, after: &[&str]) {
            let mut counts = Counts::default();
            *counts.of(state) = tasks;
            let record = json!({
                "id": id.to_string(), "name": "", "command": "", "needs": crate::model::Needs::default(), "priority": 0,
                "retries": 0, "after": after, "submitted_at": self.policy.now, "counts": counts, "gpu_time": {"held": 0},
                "ended_at": state.has_ended().then_some(self.policy.now),
            });
            put_job(&self.store.db, &serde_json::from_value(record).unwrap()).unwrap();
        }

        /// The jobs that are left by retention after this much more time.
        fn kept_after(&mut self, span: Duration) -> Vec<u64> {
            self.policy.now = self.policy.now + span;
            while self.store.prune(self.policy.clone()).unwrap().unfinished {}
            crate::store::all(&self.store.db, "SELECT CAST(id AS TEXT) FROM jobs ORDER BY id", []).unwrap()
        }

        fn kept(&mut self) -> Vec<u64> {
            self.kept_after(Duration::ZERO)
        }

        fn restart_at(&mut self, time: Time) {
            (self.policy.started, self.policy.now) = (time, time);
        }
    }

    #[test]
    fn a_job_stays_while_a_wait_a_dependant_or_a_retry_needs_it() {
        let mut rig = Rig::new(1);
        rig.put(1, TaskState::Succeeded, 9, &[]);
        rig.put(2, TaskState::Failed, 9, &[]);
        rig.put(3, TaskState::Cancelled, 1, &["2.4"]);
        rig.put(4, TaskState::Succeeded, 9, &[]);
        rig.put(5, TaskState::Succeeded, 9, &[]);
        rig.put(6, TaskState::Pending, 1, &["1"]);
        rig.put(7, TaskState::Succeeded, 1, &["5"]);
        rig.put(8, TaskState::Cancelled, 1, &["3"]);
        rig.policy.keep.insert(JobId(4));
        assert_eq!(rig.kept(), [1, 2, 3, 4, 6, 7, 8]);
        assert_eq!(rig.kept_after(DAY * 31), [1, 4, 6]);
        rig.policy.keep.clear();
        rig.put(6, TaskState::Succeeded, 1, &["1"]);
        assert_eq!(rig.kept(), [6]);
    }

    #[test]
    fn a_step_of_the_clock_between_two_cores_removes_nothing_and_stops_no_ageing() {
        for time in [Time(1), START + DAY * 9999] {
            let mut rig = Rig::new(9);
            rig.put(1, TaskState::Succeeded, 1, &[]);
            rig.kept();
            rig.restart_at(time);
            assert_eq!(rig.kept_after(DAY * 20), [1]);
            rig.put(2, TaskState::Succeeded, 1, &[]);
            rig.kept();
            rig.restart_at(START + DAY);
            assert_eq!(rig.kept_after(DAY), [1, 2]);
            assert_eq!(rig.kept_after(DAY * 10), [2]);
            assert_eq!(rig.kept_after(DAY * 20), [0; 0]);
        }
    }

    #[test]
    fn a_chain_longer_than_a_step_goes_whole() {
        let mut rig = Rig::new(9);
        for id in 1..=ROWS_A_STEP as u64 + 50 {
            rig.put(id, TaskState::Cancelled, 1, &[&(id - 1).to_string()]);
        }
        rig.kept();
        assert_eq!(rig.kept_after(DAY * 31), [0; 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, ..crate::model::seeded() })]
        #[test]
        fn the_jobs_that_ended_last_stay_whatever_the_clock_and_the_retries(
            limit in 1..12u64,
            changes in prop::collection::vec((1..9u64, any::<bool>(), 1..8u64, 1..2 * START.0), 1..30),
        ) {
            let (mut rig, mut ended, mut running) = (Rig::new(limit), Vec::new(), BTreeSet::new());
            for (id, ends, tasks, time) in changes {
                rig.restart_at(Time(time));
                rig.policy.age = Duration::MAX;
                rig.put(id, if ends { TaskState::Failed } else { TaskState::Running }, tasks, &[]);
                ended.retain(|&(other, _)| other != id);
                running.insert(id);
                if ends {
                    running.remove(&id);
                    ended.push((id, tasks));
                }
                while ended.iter().skip(1).map(|(_, tasks)| tasks).sum::<u64>() >= limit {
                    ended.remove(0);
                }
                let wanted: BTreeSet<u64> = ended.iter().map(|&(id, _)| id).chain(running.clone()).collect();
                prop_assert_eq!(rig.kept(), Vec::from_iter(wanted));
            }
        }
    }
}
