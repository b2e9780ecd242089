//! Whoever grants executors, behind one small trait.
//!
//! A manager holds no policy. The ledger decides what to ask for and what to give back, and learns
//! what happened from `poll` alone, so a restarted core needs nothing but the ids that it stored.
//! Calls block; the core makes them one at a time on a thread of their own.

pub mod cluster;
pub mod local;

use std::path::PathBuf;
use std::time::Duration;

pub use crate::model::{AllocationReport, AllocationState, AskError};
use crate::model::{ExecutorId, Promise, Shape};

/// What a manager needs to know of its core.
#[derive(Clone, Debug)]
pub struct Context {
    /// Unique to this core's store and the same after a restart: `gpudeck-` and 8 of `a-z0-9`.
    pub prefix: String,
    /// Where executors reach the core: `https://host:port`. The same after a restart.
    pub url: String,
    /// An owner-only file with the executors' token. An executor takes it as `--token-file`, or as
    /// the variable `GPUDECK_TOKEN`.
    pub token_file: PathBuf,
    /// This program.
    pub binary: PathBuf,
    /// An owner-only folder for the manager's own files. It outlives the core.
    pub folder: PathBuf,
}

impl Context {
    /// The unique name to ask under, and to reconcile by.
    pub fn name(&self, id: ExecutorId) -> String {
        id.under(&self.prefix)
    }

    pub fn id_in(&self, name: &str) -> Option<ExecutorId> {
        name.strip_prefix(&self.prefix)?.strip_prefix('-')?.parse().ok()
    }

    /// The arguments that start executor `id`, but for its token. A manager may add `--isolated`,
    /// `--container`, `--host NAME` and `--lifetime DURATION`.
    pub fn arguments(&self, id: ExecutorId) -> Vec<String> {
        ["executor", "start", "--connect", &self.url, "--request", &id.to_string()].map(String::from).into()
    }
}

pub trait Manager: Send {
    /// Asked after each `poll`: it may fall, as Slurm's does after its controller was unreachable.
    fn promise(&self) -> Promise;

    /// How long an executor lives, if that is limited.
    fn lifetime(&self) -> Option<Duration>;

    /// How long to wait between polls while anything is asked for or granted.
    fn pace(&self) -> Duration;

    /// Asks for one executor. The ledger asks at most once for each id, whatever the outcome.
    fn ask(&mut self, id: ExecutorId, shape: &Shape) -> Result<(), AskError>;

    /// Withdraws a request or ends an executor, and removes its traces. Harmless to repeat, or for
    /// an id that is gone. Also called once for each id that `poll` shows as ended.
    fn release(&mut self, id: ExecutorId) -> Result<(), String>;

    /// Everything that exists under this core's prefix, from this life of the core or an earlier
    /// one. The ledger takes an id that is left out as gone, so doubt must be an `Err`.
    fn poll(&mut self) -> Result<Vec<AllocationReport>, String>;

    /// The core is stopping for good and has released everything: leave nothing behind.
    fn close(&mut self) -> Result<(), String>;
}
