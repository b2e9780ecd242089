//! What a viewer asks for on demand, and the answers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{JobView, TaskView};
use crate::model::{Address, Counts, Indices, LogMark, Stream, TaskSelector, TaskState, Time, User};

/// Which part of the state a snapshot lists. Filters apply before the limit.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[rustfmt::skip]
pub struct Selection {
    /// The most rows in each list.
    #[serde(rename = "limit")] pub limit: usize,
    /// A further limit on the pending tasks listed, and on the ended ones. With it, every running
    /// task is listed up to `limit` and a long queue doesn't crowd out the ended.
    #[serde(rename = "per_state")] pub per_state: Option<usize>,
    /// A further limit on the ended jobs listed, and on the events.
    #[serde(rename = "history")] pub history: Option<usize>,
    /// Only tasks in this state, and jobs that have one.
    #[serde(rename = "state")] pub state: Option<TaskState>,
    /// Only this job and its tasks.
    #[serde(rename = "job")] pub job: Option<String>,
    /// Only this executor and its tasks.
    #[serde(rename = "executor")] pub executor: Option<String>,
    /// Only jobs and tasks whose name contains this, in any letter case.
    #[serde(rename = "name")] pub name: Option<String>,
    /// On a shared core, only this user's jobs and tasks.
    #[serde(rename = "user")] pub user: Option<String>,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            limit: 1000,
            per_state: None,
            history: None,
            state: None,
            job: None,
            executor: None,
            name: None,
            user: None,
        }
    }
}

impl Selection {
    /// The largest limit, which lists everything.
    pub const ALL: usize = u32::MAX as usize;

    pub fn wants_job(&self, id: &str, name: &str) -> bool {
        self.job.as_ref().is_none_or(|job| job == id)
            && self.name.as_ref().is_none_or(|part| name.to_lowercase().contains(&part.to_lowercase()))
    }

    pub fn wants_user(&self, user: Option<&User>) -> bool {
        self.user.as_ref().zip(user).is_none_or(|(wanted, user)| *wanted == user.name)
    }

    pub fn wants_state(&self, state: TaskState) -> bool {
        self.state.is_none_or(|wanted| wanted == state)
    }

    pub fn wants_executor(&self, id: Option<&str>) -> bool {
        self.executor.as_deref().is_none_or(|wanted| Some(wanted) == id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct LogQuery {
    #[serde(rename = "task")] pub task: String,
    #[serde(rename = "stream")] pub stream: Stream,
    /// The first byte wanted. `None` gives the log's last `limit` bytes.
    #[serde(rename = "offset")] pub offset: Option<u64>,
    /// The most bytes wanted.
    #[serde(rename = "limit")] pub limit: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct LogOrderQuery {
    #[serde(rename = "task")] pub task: String,
    /// The `next` of the answer before.
    #[serde(rename = "from", default)] pub from: u64,
}

/// How a task's two streams interleave. For each mark in turn, read standard output up to it, then standard error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[rustfmt::skip]
pub struct LogOrder {
    #[serde(rename = "marks")] pub marks: Vec<LogMark>,
    #[serde(rename = "next")] pub next: u64,
    /// Further marks are there already.
    #[serde(rename = "has_more")] pub has_more: bool,
    /// The task has ended, and the last mark is the end of its log.
    #[serde(rename = "complete")] pub complete: bool,
    /// Why some of the task's output is missing from the log, if any is.
    #[serde(rename = "incomplete")] pub incomplete: Option<String>,
    /// The task is a `run`, whose output is not logged on the core's host.
    #[serde(rename = "is_run")] pub is_run: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogChunk {
    /// Where `bytes` start in the log.
    pub offset: u64,
    pub bytes: Vec<u8>,
    /// The task has ended and these are the log's last bytes.
    pub complete: bool,
    /// Why some of the task's output is missing from the log, if any is.
    pub incomplete: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct TimelineQuery {
    #[serde(rename = "from")] pub from: Time,
    #[serde(rename = "to")] pub to: Time,
    /// The most spans wanted; the latest are kept.
    #[serde(rename = "limit")] pub limit: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct Timeline {
    #[serde(rename = "spans")] pub spans: Vec<Span>,
    /// Set when the limit left spans out: before this time the picture is not whole.
    #[serde(rename = "whole_from")] pub whole_from: Option<Time>,
}

/// One holding of one address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct Span {
    #[serde(rename = "host")] pub host: String,
    #[serde(rename = "executor")] pub executor: String,
    #[serde(rename = "resource")] pub resource: String,
    /// `None` when the source knows only the task's executor.
    #[serde(rename = "address")] pub address: Option<Address>,
    /// `None` for the executor's own ownership of the address.
    #[serde(rename = "task")] pub task: Option<String>,
    #[serde(rename = "name")] pub name: Option<String>,
    #[serde(rename = "user", default)] pub user: Option<String>,
    #[serde(rename = "state")] pub state: Option<TaskState>,
    #[serde(rename = "share")] pub share: Option<f64>,
    #[serde(rename = "from")] pub from: Time,
    /// `None` while it lasts.
    #[serde(rename = "to")] pub to: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct UsageQuery {
    /// The start of the period, which ends now.
    #[serde(rename = "from")] pub from: Time,
}

/// What one user's tasks had within a period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct UserUsage {
    #[serde(rename = "user")] pub user: String,
    /// Weighted by share.
    #[serde(rename = "gpu_hours_held")] pub gpu_hours_held: f64,
    /// The same, weighted by measured utilisation. `None` with no telemetry.
    #[serde(rename = "gpu_hours_used")] pub gpu_hours_used: Option<f64>,
    #[serde(rename = "attempts")] pub attempts: u64,
}

/// A setting in force.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct SettingView {
    #[serde(rename = "key")] pub key: String,
    #[serde(rename = "value")] pub value: String,
    /// `default`, a file, or `--conf`.
    #[serde(rename = "origin")] pub origin: String,
}

/// All that is known of a job or a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct Details {
    #[serde(rename = "job")] pub job: JobView,
    /// For a task, each attempt, oldest first; the last is its present state. For a job, a few
    /// tasks of each state.
    #[serde(rename = "tasks")] pub tasks: Vec<TaskView>,
    /// Further facts as label and value: directory, line, dependencies, time limit.
    #[serde(rename = "facts")] pub facts: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct WaitQuery {
    /// Jobs or tasks. With none, every job that is unfinished now; on a shared core, the asker's own.
    #[serde(rename = "ids")] pub ids: Vec<TaskSelector>,
    /// Answer after this long, even if they have not ended.
    #[serde(rename = "patience_ms")] pub patience_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct Progress {
    /// What is being waited for.
    #[serde(rename = "ids")] pub ids: Vec<TaskSelector>,
    #[serde(rename = "counts")] pub counts: Counts,
    /// Those of them with a task that did not succeed.
    #[serde(rename = "unsuccessful")] pub unsuccessful: Vec<TaskSelector>,
    /// Why they can't all end until somebody acts: a paused queue, or a held job.
    #[serde(rename = "stalled", default)] pub stalled: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct Status {
    #[serde(rename = "pid")] pub pid: u32,
    #[serde(rename = "version")] pub version: String,
    #[serde(rename = "host")] pub host: String,
    #[serde(rename = "manager")] pub manager: String,
    #[serde(rename = "started_at")] pub started_at: Time,
    /// Its first local executors have registered.
    #[serde(rename = "ready")] pub ready: bool,
    /// Where it listens on TCP, if it does.
    #[serde(rename = "url")] pub url: Option<String>,
    #[serde(rename = "executors")] pub executors: usize,
    #[serde(rename = "counts")] pub counts: Counts,
    #[serde(rename = "notices")] pub notices: Vec<String>,
    /// The settings that it was given.
    #[serde(rename = "settings")] pub settings: BTreeMap<String, String>,
}

/// Which of a job's tasks there are, and which have a log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct Logged {
    #[serde(rename = "all")] pub all: Indices,
    #[serde(rename = "logged")] pub logged: Indices,
}

/// On a log's response: where its bytes start.
pub const OFFSET_HEADER: &str = "gpudeck-offset";
/// On a log's response: `true` if the task has ended and these are its last bytes.
pub const COMPLETE_HEADER: &str = "gpudeck-complete";
/// On a log's response, if some of the task's output is missing: why, percent-encoded.
pub const INCOMPLETE_HEADER: &str = "gpudeck-incomplete";
/// On a request: treat it as a viewer's, whoever sends it.
pub const READ_ONLY_HEADER: &str = "gpudeck-read-only";
