//! When the store is written and synced, and the outputs that must not be seen before that.
//!
//! Starts and ends are written in groups, off the hand-over path.

use std::collections::BTreeMap;
use std::time::Duration;

use super::output::Output;
use crate::model::{Error, Time};

/// How long a change waits for others to be written with.
pub const GROUP: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(1);
const SYNCS_AT_ONCE: usize = 2;

#[derive(Default)]
pub struct Durability {
    write_at: Option<Time>,
    /// These wait for a write and then a sync, for as long as the store fails.
    unwritten: Vec<Output>,
    unsynced: Vec<Output>,
    syncing: BTreeMap<u64, Vec<Output>>,
    syncs: u64,
    /// Why the last write failed.
    trouble: Option<String>,
}

impl Durability {
    pub fn trouble(&self) -> Option<&String> {
        self.trouble.as_ref()
    }

    /// Says whether the trouble is new.
    pub fn set_trouble(&mut self, trouble: String) -> bool {
        self.trouble.replace(trouble).is_none()
    }

    pub fn write_at(&self) -> Option<Time> {
        self.write_at
    }

    pub fn write_within(&mut self, delay: Duration, now: Time) {
        let moment = now + if self.trouble.is_some() { RETRY } else { delay };
        self.write_at = Some(self.write_at.map_or(moment, |planned| planned.min(moment)));
    }

    pub fn take_due_write(&mut self, now: Time) -> bool {
        self.write_at.take_if(|moment| *moment <= now).is_some()
    }

    /// Holds `output` until the present state is synced.
    pub fn when_safe(&mut self, output: Output) {
        self.unwritten.push(output);
    }

    pub fn has_unwritten(&self) -> bool {
        !self.unwritten.is_empty()
    }

    /// Holds `output` until what is written already is synced.
    pub fn after_sync(&mut self, output: Output) {
        self.unsynced.push(output);
    }

    /// The present state is written. Says whether that ends some trouble.
    pub fn written(&mut self) -> bool {
        self.unsynced.append(&mut self.unwritten);
        self.trouble.take().is_some()
    }

    pub fn start_sync(&mut self) -> Option<Output> {
        if self.unsynced.is_empty() || self.syncing.len() >= SYNCS_AT_ONCE {
            return None;
        }
        self.syncs += 1;
        self.syncing.insert(self.syncs, std::mem::take(&mut self.unsynced));
        Some(Output::Sync(self.syncs))
    }

    /// The outputs that may go now. After a failure, clients are told, and the rest wait for another try.
    pub fn synced(&mut self, number: u64, error: Option<Error>) -> Vec<Output> {
        let waiting = self.syncing.remove(&number).unwrap_or_default();
        let Some(error) = error else { return waiting };
        let mut replies = Vec::new();
        for output in waiting {
            match output {
                Output::Reply(peer, _) => replies.push(Output::Reply(peer, Err(error.clone()))),
                other => self.unwritten.push(other),
            }
        }
        replies
    }
}
