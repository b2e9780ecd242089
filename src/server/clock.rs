//! The core's time, which a step of the host's clock doesn't move.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::model::Time;
use crate::record::{Changes, Phase, Saved};
use crate::store::{Storage, Store, StoreError};

/// The store's note with the clock that the times of unfinished things are told by.
const NOTE: &str = "clock";
/// A smaller difference between two cores' clocks is drift.
const LEAST_STEP_MS: i64 = 1000;

/// Wall time that never jumps: it is set once, and then counts on, through a suspend too.
#[derive(Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Clock {
    #[serde(rename = "started")] started: Time,
    #[serde(rename = "uptime")] uptime_at_start: Duration,
    #[serde(rename = "boot")] boot: String,
}

fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

impl Clock {
    pub fn start() -> Self {
        let boot = procfs::sys::kernel::random::boot_id().unwrap_or_default();
        Self { started: SystemTime::now().into(), uptime_at_start: uptime(), boot }
    }

    pub fn started(&self) -> Time {
        self.started
    }

    pub fn now(&self) -> Time {
        self.started + uptime().saturating_sub(self.uptime_at_start)
    }

    /// If the host's clock has made a step since the last core started, moves the times of all that is unfinished by
    /// that step, so that each is as old as it really is.
    pub fn take_over(&self, store: &mut Store, saved: &mut Saved) -> Result<(), StoreError> {
        let earlier = store.note::<Self>(NOTE)?.filter(|earlier| earlier.boot == self.boot);
        let step_ms = earlier.map_or(0, |earlier| self.now().0 - earlier.now().0);
        // On a full disk the store keeps the earlier clock along with its times.
        if step_ms.abs() < LEAST_STEP_MS || store.write(&shift(saved, step_ms)).is_ok() {
            store.set_note(NOTE, self)?;
        }
        Ok(())
    }
}

/// Returns the records that have changed.
fn shift(saved: &mut Saved, step_ms: i64) -> Changes {
    let shift = |time: &mut Time| time.0 += step_ms;
    shift(&mut saved.meta.saved_at);
    let mut changes = Changes { meta: saved.meta.clone(), ..Changes::default() };
    for job in saved.jobs.iter_mut().filter(|job| job.record.ended_at.is_none()) {
        shift(&mut job.record.submitted_at);
        changes.jobs.push(job.record.clone());
    }
    for assignment in &mut saved.assignments {
        shift(&mut assignment.run.started);
        changes.assignments.push((assignment.run.task, Some(assignment.clone())));
    }
    for executor in saved.executors.iter_mut().filter(|executor| executor.phase != Phase::Gone) {
        shift(&mut executor.requested_at);
        executor.started_at.iter_mut().chain(&mut executor.expires_at).for_each(shift);
        changes.executors.push(executor.clone());
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ExecutorId, Shape};
    use crate::record::{ExecutorOrigin, ExecutorRecord};

    #[test]
    fn a_request_keeps_its_age_over_a_step_of_the_clock_and_later_restarts() {
        let age = Duration::from_secs(600);
        for step_ms in [86_400_000, -86_400_000] {
            let (mut store, mut first) = (Store::in_memory(), Clock::start());
            first.started.0 -= step_ms;
            first.take_over(&mut store, &mut Saved::default()).unwrap();
            let asked = first.now() - age;
            let request =
                ExecutorRecord::new(ExecutorId(1), ExecutorOrigin::Cluster, Shape::default(), "".into(), asked);
            store.write(&Changes { executors: vec![request], ..Changes::default() }).unwrap();
            for _ in 0..2 {
                let (next, mut saved) = (Clock::start(), store.load().unwrap());
                next.take_over(&mut store, &mut saved).unwrap();
                let seen = next.now().since(saved.executors[0].requested_at);
                assert!(seen.abs_diff(age) < age / 2, "after a step of {step_ms} ms it is {seen:?} old");
            }
        }
    }
}
