//! One attempt at a task, its logs, and the identity of a process.

use serde::{Deserialize, Serialize};

use super::{Resources, Stream, TaskId, Time};

/// One attempt at a task, on its addresses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Run {
    #[serde(rename = "task")] pub task: TaskId,
    /// Counts from 1.
    #[serde(rename = "attempt")] pub attempt: u32,
    #[serde(rename = "addresses")] pub addresses: Resources,
    #[serde(rename = "started")] pub started: Time,
}

impl Run {
    pub fn logs(&self) -> impl Iterator<Item = LogId> {
        Stream::ALL.iter().map(|&stream| LogId { task: self.task, attempt: self.attempt, stream })
    }

    pub fn is(&self, other: &Self) -> bool {
        (self.task, self.attempt) == (other.task, other.attempt)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct LogId {
    #[serde(rename = "task")] pub task: TaskId,
    #[serde(rename = "attempt")] pub attempt: u32,
    #[serde(rename = "stream")] pub stream: Stream,
}

impl LogId {
    /// Its place in a folder of logs.
    pub fn file(self) -> String {
        format!("{}/{}.{}.{}", self.task.job, self.task.index, self.attempt, self.stream)
    }
}

/// One process for all time: a recycled pid has another start, or another boot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct ProcessId {
    #[serde(rename = "pid")] pub pid: i32,
    #[serde(rename = "started")] pub started: u64,
    #[serde(rename = "boot")] pub boot: String,
}
