//! A token bucket, as Slurm's controller has for each user.

use std::time::{Duration, Instant};

pub struct RateLimit {
    burst: u32,
    interval: Duration,
    /// When the bucket will be full again.
    full_at: Instant,
}

impl RateLimit {
    /// Allows `burst` calls at once, and then one in each `interval`.
    pub fn new(burst: u32, interval: Duration, now: Instant) -> Self {
        Self { burst, interval, full_at: now }
    }

    /// Counts one call, and returns how long it must wait.
    pub fn reserve(&mut self, now: Instant) -> Duration {
        self.full_at = self.full_at.max(now) + self.interval;
        (self.full_at - now).saturating_sub(self.interval * self.burst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_a_pause_earns_no_more_than_another() {
        let start = Instant::now();
        let mut limit = RateLimit::new(2, Duration::from_secs(1), start);
        let waits = [0, 0, 0, 1, 60, 60, 60].map(|second| limit.reserve(start + Duration::from_secs(second)).as_secs());
        assert_eq!(waits, [0, 0, 1, 1, 0, 0, 1]);
    }
}
