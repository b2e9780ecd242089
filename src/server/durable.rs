//! When the core writes and syncs, and what waits for that.
//!
//! Starts and ends are written in groups, off the hand-over path. Whatever must not be seen before
//! it is stored waits behind one of two gates: written, or synced.

use std::time::Duration;

use tokio::time::Instant;

use super::Core;
use crate::model::{Error, Severity};
use crate::store::{Policy, StoreError};

/// How long a change waits for others to be written with.
const GROUP: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(1);
const PRUNE_EVERY: Duration = Duration::from_secs(60);
const PRUNE_STEP: Duration = Duration::from_millis(20);
const SYNCS_AT_ONCE: usize = 2;

type Written = Box<dyn FnOnce(&mut Core) + Send>;
type Synced = Box<dyn FnOnce(&mut Core, Result<(), Error>) + Send>;

pub struct Durable {
    write_at: Option<Instant>,
    prune_at: Instant,
    /// These wait for as long as the store fails.
    until_written: Vec<Written>,
    /// These have been written, and wait for a sync to start.
    until_synced: Vec<Synced>,
    syncs: usize,
    /// Why the last write failed.
    pub trouble: Option<String>,
}

impl Durable {
    pub fn new() -> Self {
        let prune_at = Instant::now() + RETRY;
        Self { write_at: None, prune_at, until_written: Vec::new(), until_synced: Vec::new(), syncs: 0, trouble: None }
    }

    fn write_within(&mut self, delay: Duration) {
        let moment = Instant::now() + if self.trouble.is_some() { RETRY } else { delay };
        self.write_at = Some(self.write_at.map_or(moment, |earlier| earlier.min(moment)));
    }
}

impl Core {
    pub(super) fn after_write(&mut self, action: impl FnOnce(&mut Self) + Send + 'static) {
        self.durable.until_written.push(Box::new(action));
        self.durable.write_within(Duration::ZERO);
    }

    /// Once all that is written so far is synced, or has failed to be.
    pub(super) fn after_sync(&mut self, action: impl FnOnce(&mut Self, Result<(), Error>) + Send + 'static) {
        self.durable.until_synced.push(Box::new(action));
    }

    /// Once the present state is synced, however many tries that takes. Unless `urgent`, it waits for
    /// the next group.
    pub(super) fn when_safe(&mut self, urgent: bool, action: Written) {
        let synced = move |core: &mut Self, result: Result<(), Error>| match result {
            Ok(()) => action(core),
            Err(_) => core.when_safe(false, action),
        };
        self.durable.until_written.push(Box::new(|core| core.after_sync(synced)));
        self.durable.write_within(if urgent { Duration::ZERO } else { GROUP });
    }

    pub(super) fn store_failed(&mut self, error: &StoreError) {
        let advice =
            if error.is_damage() { "`gpudeck core restart` recovers it" } else { "results are kept until it can" };
        if error.is_damage() {
            self.store.suspect();
        }
        let trouble = format!("the store can't be written ({error}), so new work is refused; {advice}");
        if self.durable.trouble.replace(trouble.clone()).is_none() {
            self.warn(trouble);
        }
    }

    pub(super) fn write(&mut self) -> Result<(), Error> {
        if !self.sched.is_dirty() {
            return Ok(());
        }
        // They read the ends of jobs that are about to leave memory.
        self.answer_callers();
        self.answer_waiters();
        match self.sched.store(|changes| self.store.write(changes)) {
            Ok(ended) => {
                ended.iter().for_each(|job| drop(self.payloads.remove(job)));
                if !ended.is_empty() && Policy::weight(self.sched.counts()) > self.config.retention_tasks {
                    self.durable.prune_at = self.durable.prune_at.min(Instant::now() + GROUP);
                }
                if self.durable.trouble.take().is_some() {
                    self.change().note(Severity::Info, "the store can be written again".into());
                }
                Ok(())
            }
            Err(error) => {
                self.store_failed(&error);
                Err(error.into())
            }
        }
    }

    /// Does what is due, and says when more will be.
    pub(super) fn keep_up(&mut self) -> Option<Instant> {
        let due = |moment: Instant| moment <= Instant::now();
        if self.durable.write_at.take_if(|moment| due(*moment)).is_some() && self.write().is_ok() {
            std::mem::take(&mut self.durable.until_written).into_iter().for_each(|action| action(self));
        }
        if due(self.durable.prune_at) {
            self.tidy();
        }
        if self.sched.is_dirty() || !self.durable.until_written.is_empty() {
            self.durable.write_within(GROUP);
        }
        if !self.durable.until_synced.is_empty() && self.durable.syncs < SYNCS_AT_ONCE {
            self.sync();
        }
        self.durable.write_at.into_iter().chain([self.durable.prune_at]).min()
    }

    fn sync(&mut self) {
        let (actions, syncer, handle) =
            (std::mem::take(&mut self.durable.until_synced), self.store.syncer(), self.handle.clone());
        self.durable.syncs += 1;
        tokio::task::spawn_blocking(move || {
            let result = syncer.sync();
            handle.post(move |core| {
                core.durable.syncs -= 1;
                let result = result.inspect_err(|error| core.store_failed(error)).map_err(Error::from);
                actions.into_iter().for_each(|action| action(core, result.clone()));
            });
        });
    }

    /// Applies retention. A core whose store has been deleted has nothing left to serve, and stops.
    fn tidy(&mut self) {
        self.durable.prune_at = Instant::now() + PRUNE_EVERY.min(self.config.retention_age.max(RETRY));
        if self.home.state.join(crate::store::FILE).try_exists().is_ok_and(|exists| !exists) {
            return self.handle.stop();
        }
        self.sched.vouch();
        if self.write().is_err() {
            return;
        }
        let policy = Policy {
            started: self.clock.0,
            now: self.clock.now(),
            age: self.config.retention_age,
            tasks: self.config.retention_tasks,
            keep: Default::default(),
        };
        match self.store.prune(policy) {
            Ok(pruned) if pruned.unfinished => {
                self.change().expire(pruned.counts);
                self.durable.prune_at = Instant::now() + PRUNE_STEP;
                let logs = self.home.logs();
                // A job that printed nothing has no folder.
                tokio::task::spawn_blocking(move || {
                    pruned.jobs.iter().for_each(|job| _ = std::fs::remove_dir_all(logs.join(job.to_string())))
                });
            }
            Ok(_) => {}
            Err(error) => self.store_failed(&error),
        }
    }
}
