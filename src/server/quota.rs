//! Each user's part of a shared core's connections, viewers and time.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};

use crate::api::limits;
use crate::model::{Code, Error};

/// How many connections over the limit are told so. Any more are closed.
const REFUSALS: usize = 16;
/// The time that one request uses up.
const REQUEST_COST: Duration = Duration::from_micros(1_000_000 / limits::USER_RATE as u64);
/// Each this many bytes of a request count as one more.
const BYTES_PER_REQUEST: usize = 16 << 10;
/// How far a user may be ahead of their rate.
const BURST: Duration = Duration::from_secs(2);

pub struct Quota {
    connections: Arc<Semaphore>,
    refusals: Arc<Semaphore>,
    viewers: Arc<Semaphore>,
    turns: Arc<Semaphore>,
    /// When the requests so far will have been paid for, at the user's rate.
    paid_at: Mutex<Instant>,
}

impl Default for Quota {
    fn default() -> Self {
        let [connections, refusals, viewers, turns] =
            [limits::USER_CONNECTIONS, REFUSALS, limits::USER_VIEWERS, limits::USER_TURNS]
                .map(|count| Arc::new(Semaphore::new(count)));
        Self { connections, refusals, viewers, turns, paid_at: Instant::now().into() }
    }
}

fn over_limit(limit: usize, what: &str) -> Error {
    Error::refused(format!("you have {limit} {what} open, which is the limit for one user")).with_code(Code::OverLimit)
}

impl Quota {
    pub fn connection(&self) -> Result<OwnedSemaphorePermit, Error> {
        self.connections.clone().try_acquire_owned().map_err(|_| over_limit(limits::USER_CONNECTIONS, "connections"))
    }

    /// Room for a connection that is only told why it is refused.
    pub fn refusal(&self) -> Option<OwnedSemaphorePermit> {
        self.refusals.clone().try_acquire_owned().ok()
    }

    pub fn viewer(&self) -> Result<OwnedSemaphorePermit, Error> {
        self.viewers.clone().try_acquire_owned().map_err(|_| over_limit(limits::USER_VIEWERS, "consoles and watches"))
    }

    /// Waits until the user has few enough requests under way.
    pub async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        self.turns.clone().acquire_owned().await.ok()
    }

    /// When a request of this size, which comes at `now`, may go on.
    fn charge(&self, bytes: usize, now: Instant) -> Instant {
        let mut paid_at = self.paid_at.lock().unwrap_or_else(PoisonError::into_inner);
        *paid_at = now.max(*paid_at) + REQUEST_COST * (1 + bytes / BYTES_PER_REQUEST) as u32;
        now + (*paid_at - now).saturating_sub(BURST)
    }

    /// Holds a request back for as long as the user is over their rate.
    pub async fn pace(&self, bytes: usize) {
        let now = Instant::now();
        let allowed_at = self.charge(bytes, now);
        if allowed_at > now {
            sleep_until(allowed_at).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_a_flood_at_the_rate() {
        let (quota, now) = (Quota::default(), Instant::now());
        let delays: Vec<Duration> = (0..1500).map(|_| quota.charge(0, now) - now).collect();
        assert_eq!(delays.iter().filter(|delay| delay.is_zero()).count(), 1000);
        assert_eq!(delays[1499], Duration::from_secs(1));
        let later = now + Duration::from_secs(3600);
        let delays = [0; 3].map(|_| (quota.charge(limits::USER_REQUEST, later) - later).as_millis());
        assert_eq!(delays, [0, 52, 1078], "rest earns one burst, and size counts");
    }
}
