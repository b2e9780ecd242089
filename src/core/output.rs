//! What the core asks of whoever drives it.

use crate::api::{Progress, Reply};
use crate::link::{ToExecutor, ToRunClient};
use crate::model::{Error, ExecutorId, JobId, ProcessId, Shape};
use crate::record::JobRecord;

/// The driver's number for a link, or for a request that awaits its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u64);

#[derive(Debug)]
pub enum Output {
    ToExecutor(Peer, ToExecutor),
    ToClient(Peer, ToRunClient),
    Close(Peer),
    Reply(Peer, Result<Reply, Error>),
    Progress(Peer, Result<Progress, Error>),
    /// Make all that is written safe from a power cut, then call `Core::synced` with this number.
    Sync(u64),
    Ask(ExecutorId, Shape),
    Release(ExecutorId),
    Poll,
    /// Send SIGTERM to the supervisor of a `run`, whose client may be suspended.
    StopClient(ProcessId),
    /// Call `Core::client_gone` once this supervisor, and every process of its command, is gone.
    WatchClient(JobId, ProcessId),
    /// The results in the spool of this name are stored.
    RemoveSpool(String),
    /// The job's end is stored.
    JobEnded(Box<JobRecord>),
    RemoveLogs(Vec<JobId>),
}
