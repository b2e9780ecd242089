//! One attempt at a task, its logs, and the identity of a process.

use serde::{Deserialize, Serialize};

use super::{Address, GPU, Resources, Stream, TaskId, Time};

/// One attempt at a task, on its addresses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Run {
    #[serde(rename = "task")] pub task: TaskId,
    /// Counts from 1.
    #[serde(rename = "attempt")] pub attempt: u32,
    #[serde(rename = "addresses")] pub addresses: Resources,
    #[serde(rename = "started")] pub started: Time,
    /// For its processes to meet on. Zero in a run of an earlier gpudeck.
    #[serde(rename = "port", default)] pub port: u16,
}

impl Run {
    pub fn gpus(&self) -> &[Address] {
        self.addresses.get(GPU).map_or(&[], Vec::as_slice)
    }

    pub fn logs(&self) -> impl Iterator<Item = LogId> {
        [LogFile::Order, LogFile::Stdout, LogFile::Stderr].into_iter().map(|stream| LogId {
            task: self.task,
            attempt: self.attempt,
            stream,
        })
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
    #[serde(rename = "stream")] pub stream: LogFile,
}

/// The files of one attempt's log. Each is made at its first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[rustfmt::skip]
pub enum LogFile {
    /// A `LogMark` for each time that standard output followed standard error.
    #[serde(rename = "order")] Order,
    #[serde(rename = "stdout")] Stdout,
    #[serde(rename = "stderr")] Stderr,
}

impl From<Stream> for LogFile {
    fn from(stream: Stream) -> Self {
        match stream {
            Stream::Stdout => Self::Stdout,
            Stream::Stderr => Self::Stderr,
        }
    }
}

/// The sizes of both streams at one moment. Since the mark before, standard output was written first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[rustfmt::skip]
pub struct LogMark {
    #[serde(rename = "stdout")] pub stdout: u64,
    #[serde(rename = "stderr")] pub stderr: u64,
}

impl LogMark {
    pub const SIZE: usize = 16;

    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        (u128::from(self.stdout) << 64 | u128::from(self.stderr)).to_be_bytes()
    }

    pub fn from_bytes(bytes: &[u8; Self::SIZE]) -> Self {
        let both = u128::from_be_bytes(*bytes);
        Self { stdout: (both >> 64) as u64, stderr: both as u64 }
    }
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
