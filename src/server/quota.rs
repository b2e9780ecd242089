//! Each user's part of a shared core's connections, viewers and time.

use std::hash::{Hash, Hasher};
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
/// And so does each this many ids.
const IDS_PER_REQUEST: usize = 8;
/// A read uses up this many times as long as it took.
const READ_COST: u32 = 2;
/// The furthest that slow reads put a user behind, since a read is also slow when others keep the core busy.
const READ_DEBT: Duration = Duration::from_secs(10);
/// How far a user may be ahead of their rate.
const BURST: Duration = Duration::from_secs(2);

#[derive(Debug)]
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

/// A quota is the same only as itself.
impl PartialEq for Quota {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Quota {}

impl Hash for Quota {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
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

    /// When something that comes at `now`, and counts as this many requests, may go on.
    fn charge(&self, requests: usize, now: Instant) -> Instant {
        let mut paid_at = self.paid_at.lock().unwrap_or_else(PoisonError::into_inner);
        *paid_at = now.max(*paid_at) + REQUEST_COST * requests as u32;
        now + (*paid_at - now).saturating_sub(BURST)
    }

    /// Holds the user's later requests back for a read that has taken from `began` until `now`.
    pub fn charge_read(&self, began: Instant, now: Instant) {
        let mut paid_at = self.paid_at.lock().unwrap_or_else(PoisonError::into_inner);
        let with_read = began.max(*paid_at) + (now - began) * READ_COST;
        *paid_at = with_read.min(now + READ_DEBT).max(*paid_at);
    }

    async fn hold_back(&self, requests: usize) {
        let now = Instant::now();
        let allowed_at = self.charge(requests, now);
        if requests > 0 && allowed_at > now {
            sleep_until(allowed_at).await;
        }
    }

    /// Holds a request back for as long as the user is over their rate.
    pub async fn pace(&self, bytes: usize) {
        self.hold_back(1 + bytes / BYTES_PER_REQUEST).await;
    }

    pub async fn pace_ids(&self, count: usize) {
        self.hold_back(count / IDS_PER_REQUEST).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_a_flood_at_the_rate() {
        let (quota, now) = (Quota::default(), Instant::now());
        let delays: Vec<Duration> = (0..1500).map(|_| quota.charge(1, now) - now).collect();
        assert_eq!(delays.iter().filter(|delay| delay.is_zero()).count(), 1000);
        assert_eq!(delays[1499], Duration::from_secs(1));
        let later = now + Duration::from_secs(3600);
        assert_eq!(quota.charge(1500, later) - later, Duration::from_secs(1), "a rest earns only one burst");
    }

    #[test]
    fn reads_one_after_another_take_half_of_the_time() {
        let (quota, start, read) = (Quota::default(), Instant::now(), Duration::from_millis(500));
        let mut now = start;
        for _ in 0..1000 {
            let began = quota.charge(1, now);
            now = began + read;
            quota.charge_read(began, now);
        }
        assert!((995..1005).contains(&(now - start).as_secs()), "{:?}", now - start);
        quota.charge_read(now, now + Duration::from_secs(60));
        assert_eq!(quota.charge(0, now + Duration::from_secs(60)) - now, Duration::from_secs(68));
    }
}
