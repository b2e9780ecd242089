//! GPU-hours by user, from the attempts that run and those that the store still has.

use std::collections::{BTreeMap, HashMap};

use crate::api::UserUsage;
use crate::model::{JobId, Time};
use crate::record::{GpuTime, JobRecord};
use crate::view::hours;

struct JobUsage {
    user: String,
    /// Over the job's whole life.
    total: GpuTime,
    /// GPU seconds since the start of the period.
    held: f64,
    attempts: u64,
}

pub struct Tally<'a> {
    from: Time,
    /// Who has the jobs that name no user.
    owner: &'a str,
    jobs: HashMap<JobId, JobUsage>,
}

impl<'a> Tally<'a> {
    pub fn new(from: Time, owner: &'a str) -> Self {
        Self { from, owner, jobs: HashMap::new() }
    }

    pub fn add_ended(&mut self, job: &JobRecord, started: Time, ended: Time) {
        let usage = self.jobs.entry(job.id).or_insert_with(|| JobUsage {
            user: job.user_name(self.owner).into(),
            total: job.gpu_time,
            held: 0.0,
            attempts: 0,
        });
        usage.held += job.needs.gpus().as_f64() * ended.since(started.max(self.from)).as_secs_f64();
        usage.attempts += 1;
    }

    pub fn add_running(&mut self, job: &JobRecord, started: Time, now: Time) {
        self.add_ended(job, started, now);
        // A job's record has what an attempt held only once that has ended.
        let held = job.needs.gpus().as_f64() * now.since(started).as_secs_f64();
        self.jobs.entry(job.id).and_modify(|usage| usage.total.held += held);
    }

    /// The user who held most comes first.
    pub fn by_user(self) -> Vec<UserUsage> {
        let mut users: BTreeMap<String, (GpuTime, u64)> = BTreeMap::new();
        for JobUsage { user, total, held, attempts } in self.jobs.into_values() {
            // Utilisation is kept by job, so a job that began before the period counts in proportion.
            let part = if total.held > 0.0 { (held / total.held).min(1.0) } else { 0.0 };
            let sums = users.entry(user).or_default();
            sums.0 += GpuTime { held, used: total.used.map(|used| used * part) };
            sums.1 += attempts;
        }
        let row = |(user, (time, attempts)): (String, (GpuTime, u64))| UserUsage {
            user,
            gpu_hours_held: hours(time.held),
            gpu_hours_used: time.used.map(hours),
            attempts,
        };
        let mut rows: Vec<UserUsage> = users.into_iter().map(row).collect();
        rows.sort_by(|a, b| b.gpu_hours_held.total_cmp(&a.gpu_hours_held));
        rows
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Amount, Counts, GPU, Needs};

    const HOUR: i64 = 3_600_000;

    fn job(id: u64, user: Option<&str>, gpus: &str, held: f64, used: Option<f64>) -> JobRecord {
        let needs = Needs { resources: [(GPU.into(), gpus.parse::<Amount>().unwrap())].into(), ..Needs::default() };
        serde_json::from_value(json!({
            "id": JobId(id), "name": "", "command": "", "needs": needs, "priority": 0, "retries": 0, "after": [],
            "user": user.map(|name| json!({"uid": 1, "name": name})), "submitted_at": Time(0),
            "counts": Counts::default(), "gpu_time": {"held": held * 3600.0, "used": used.map(|used| used * 3600.0)},
        }))
        .unwrap()
    }

    #[test]
    fn only_the_period_counts_and_running_attempts_do_too() {
        let mut tally = Tally::new(Time(10 * HOUR), "root");
        tally.add_ended(&job(1, Some("ada"), "2", 8.0, Some(4.0)), Time(9 * HOUR), Time(13 * HOUR));
        tally.add_running(&job(2, Some("ada"), "1", 0.0, Some(4.0)), Time(6 * HOUR), Time(14 * HOUR));
        tally.add_ended(&job(3, None, "1/2", 1.0, None), Time(11 * HOUR), Time(13 * HOUR));
        let row = |user: &str, gpu_hours_held, gpu_hours_used, attempts| UserUsage {
            user: user.into(),
            gpu_hours_held,
            gpu_hours_used,
            attempts,
        };
        assert_eq!(tally.by_user(), [row("ada", 10.0, Some(5.0), 2), row("root", 1.0, None, 1)]);
    }
}
