//! When the manager is polled.

use std::time::Duration;

use crate::model::Time;
use crate::sched::Scheduler;

/// A poll that is wanted sooner than the manager's pace still waits this long after the last.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// With nothing outstanding, a cluster is still looked at this often, for late grants.
const IDLE_PACE: Duration = Duration::from_secs(300);

pub struct Polling {
    pace: Duration,
    /// When the last poll ended. `None` while one is under way.
    last: Option<Time>,
    is_urgent: bool,
}

impl Polling {
    pub fn new(pace: Duration) -> Self {
        Self { pace, last: Some(Time(0)), is_urgent: true }
    }

    pub fn hurry(&mut self) {
        self.is_urgent = true;
    }

    pub fn next(&self, scheduler: &Scheduler) -> Option<Time> {
        let is_local = scheduler.settings().is_local();
        let pause = match scheduler.provision().needs_polls(scheduler.cluster()) {
            true if self.is_urgent || scheduler.is_stopping() => self.pace.min(SHORTEST_PAUSE),
            // An executor that has been frozen for long is not worth a look at every process many times a second.
            true if is_local && scheduler.is_ready() => self.pace.max(SHORTEST_PAUSE),
            true => self.pace,
            false if is_local => return None,
            false => IDLE_PACE,
        };
        Some(self.last? + pause)
    }

    pub fn started(&mut self) {
        (self.last, self.is_urgent) = (None, false);
    }

    pub fn ended(&mut self, now: Time) {
        self.last = Some(now);
    }
}
