//! Watches. Viewers with the same selection and rights share one feed, whose deltas are made and encoded once.
//!
//! A feed keeps only its latest edition. A viewer that has missed one gets a whole snapshot next, so
//! a slow viewer costs no memory and never slows the core.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};

use super::access::Principal;
use super::queries::Queries;
use super::quota::Quota;
use crate::api::{Frame, Selection, Snapshot, limits};
use crate::model::Error;
use crate::{channel, mirror};

/// The least time between editions.
const FRAME: Duration = Duration::from_millis(20);
/// A feed rests this many times as long as its last edition took, so viewers can't crowd out scheduling.
const REST: u32 = 4;
const HEARTBEAT: Duration = Duration::from_secs(4);

struct Edition {
    number: u64,
    snapshot: Snapshot,
    delta: Bytes,
    whole: OnceLock<Bytes>,
}

type Key = (Selection, Principal);
type Latest = Option<Arc<Edition>>;

pub struct Feeds {
    queries: Queries,
    changes: watch::Receiver<u64>,
    open: Mutex<HashMap<Key, watch::Sender<Latest>>>,
    seats: Arc<Semaphore>,
}

fn encoded(frame: Frame) -> Bytes {
    channel::line(&frame).unwrap_or_default().into()
}

impl Feeds {
    pub fn new(queries: Queries, changes: watch::Receiver<u64>) -> Arc<Self> {
        Arc::new(Self { queries, changes, open: Mutex::default(), seats: Semaphore::new(limits::VIEWERS).into() })
    }

    pub fn watch(
        self: &Arc<Self>,
        selection: Selection,
        principal: Principal,
    ) -> Result<impl Stream<Item = Bytes> + use<>, Error> {
        let users_seat = principal.quota.as_deref().map(Quota::viewer).transpose()?;
        let seat = self.seats.clone().try_acquire_owned();
        let seat =
            seat.map_err(|_| Error::refused(format!("the core has {} viewers, which is its limit", limits::VIEWERS)))?;
        let (key, seat) = ((selection, principal), (seat, users_seat));
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let feed = open.entry(key.clone()).or_insert_with(|| {
            let feed = watch::Sender::new(None);
            tokio::spawn(self.clone().publish(key, feed.clone()));
            feed
        });
        Ok(futures_util::stream::unfold((feed.subscribe(), 0, seat), |(mut feed, last, seat)| async move {
            let edition = feed
                .wait_for(|latest| latest.as_ref().is_some_and(|edition| edition.number > last))
                .await
                .ok()?
                .clone()?;
            let number = edition.number;
            let bytes = if last > 0 && number == last + 1 {
                edition.delta.clone()
            } else {
                let whole = move || {
                    edition.whole.get_or_init(|| encoded(Frame::Snapshot(edition.snapshot.clone().into()))).clone()
                };
                tokio::task::spawn_blocking(whole).await.ok()?
            };
            Some((bytes, (feed, number, seat)))
        }))
    }

    /// The feeds of one user of a shared core take no more time together than one would alone.
    fn feeds_of_user(&self, principal: &Principal) -> u32 {
        let open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if self.queries.is_shared {
            open.keys().filter(|(_, other)| other.user == principal.user).count() as u32
        } else {
            1
        }
    }

    async fn publish(self: Arc<Self>, key: Key, feed: watch::Sender<Latest>) {
        let mut changes = self.changes.clone();
        loop {
            changes.mark_unchanged();
            let (began, last) = (Instant::now(), feed.borrow().clone());
            let edition = self.queries.snapshot(key.0.clone(), &key.1, move |snapshot| Edition {
                number: last.as_ref().map_or(1, |last| last.number + 1),
                delta: last
                    .map(|last| encoded(Frame::Delta(mirror::diff(&last.snapshot, &snapshot).into())))
                    .unwrap_or_default(),
                whole: OnceLock::new(),
                snapshot,
            });
            let made = edition.await.map(|edition| feed.send_replace(Some(edition.into())));
            sleep(FRAME.max(began.elapsed() * REST * self.feeds_of_user(&key.1))).await;
            let _ = timeout(HEARTBEAT, changes.changed()).await;
            let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
            if made.is_err() || feed.is_closed() {
                open.remove(&key);
                return;
            }
        }
    }
}
