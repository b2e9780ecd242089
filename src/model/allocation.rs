//! What a manager tells the ledger.

use super::ExecutorId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AskError {
    /// Nothing was made. The manager's own words.
    Refused(String),
    /// It may have been made all the same, as after a time-out. Polls will tell.
    Unsure(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllocationReport {
    pub id: ExecutorId,
    /// The manager's own name for it, such as `job 4711`.
    pub origin: String,
    pub standing: AllocationState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AllocationState {
    /// Not granted, for the manager's own reason.
    Waiting(String),
    /// Its processes may be alive: starting, running or still being ended.
    Granted,
    /// Every one of its processes is gone. The manager's diagnostics, and the end of the executor's
    /// own output if it failed.
    Ended(String),
}
