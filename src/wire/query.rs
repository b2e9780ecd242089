//! What a viewer asks for on demand, and the answers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Counts, JobView, TaskView};
use crate::model::{Address, Indices, Stream, Subject, TaskState, Time};

/// Which part of the state a snapshot lists. Filters apply before the limit.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Selection {
    /// The most rows in each list.
    pub limit: usize,
    /// A further limit on the pending tasks listed, and on the ended ones. With it, every running
    /// task is listed up to `limit` and a long queue doesn't crowd out the ended.
    pub per_state: Option<usize>,
    /// A further limit on the ended jobs listed, and on the events.
    pub history: Option<usize>,
    /// Only tasks in this state, and jobs that have one.
    pub state: Option<TaskState>,
    /// Only this job and its tasks.
    pub job: Option<String>,
    /// Only this executor and its tasks.
    pub executor: Option<String>,
    /// Only jobs and tasks whose name contains this, in any letter case.
    pub name: Option<String>,
}

impl Default for Selection {
    fn default() -> Self {
        Self { limit: 1000, per_state: None, history: None, state: None, job: None, executor: None, name: None }
    }
}

impl Selection {
    /// The largest limit, which lists everything.
    pub const ALL: usize = u32::MAX as usize;

    pub fn wants_job(&self, id: &str, name: &str) -> bool {
        self.job.as_ref().is_none_or(|job| job == id)
            && self.name.as_ref().is_none_or(|part| name.to_lowercase().contains(&part.to_lowercase()))
    }

    pub fn wants_state(&self, state: TaskState) -> bool {
        self.state.is_none_or(|wanted| wanted == state)
    }

    pub fn wants_executor(&self, id: Option<&str>) -> bool {
        self.executor.as_deref().is_none_or(|wanted| Some(wanted) == id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LogQuery {
    pub task: String,
    pub stream: Stream,
    /// The first byte wanted. `None` gives the log's last `limit` bytes.
    pub offset: Option<u64>,
    /// The most bytes wanted.
    pub limit: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogChunk {
    /// Where `bytes` start in the log.
    pub offset: u64,
    pub bytes: Vec<u8>,
    /// The task has ended and these are the log's last bytes.
    pub complete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TimelineQuery {
    pub from: Time,
    pub to: Time,
    /// The most spans wanted; the latest are kept.
    pub limit: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timeline {
    pub spans: Vec<Span>,
    /// Set when the limit left spans out: before this time the picture is not whole.
    pub whole_from: Option<Time>,
}

/// One holding of one address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Span {
    pub host: String,
    pub executor: String,
    pub resource: String,
    /// `None` when the source knows only the task's executor.
    pub address: Option<Address>,
    /// `None` for the executor's own ownership of the address.
    pub task: Option<String>,
    pub name: Option<String>,
    pub state: Option<TaskState>,
    pub share: Option<f64>,
    pub from: Time,
    /// `None` while it lasts.
    pub to: Option<Time>,
}

/// A setting in force.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SettingView {
    pub key: String,
    pub value: String,
    /// `default`, a file, or `--conf`.
    pub origin: String,
}

/// All that is known of a job or a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Details {
    pub job: JobView,
    /// For a task, each attempt, oldest first; the last is its present state. For a job, a few
    /// tasks of each state.
    pub tasks: Vec<TaskView>,
    /// Further facts as label and value: directory, line, dependencies, time limit.
    pub facts: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WaitQuery {
    /// Jobs or tasks. With none, every job that is unfinished now.
    pub ids: Vec<Subject>,
    /// Answer after this long, even if they have not ended.
    pub patience_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// What is being waited for.
    pub ids: Vec<Subject>,
    pub counts: Counts,
    /// Those of them with a task that did not succeed.
    pub unsuccessful: Vec<Subject>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub pid: u32,
    pub version: String,
    pub host: String,
    pub manager: String,
    pub started_at: Time,
    /// Its first local executors have registered.
    pub ready: bool,
    /// Where it listens on TCP, if it does.
    pub url: Option<String>,
    pub executors: usize,
    pub counts: Counts,
    pub notices: Vec<String>,
    /// The settings that it was given.
    pub settings: BTreeMap<String, String>,
}

/// Which of a job's tasks there are, and which have a log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Logged {
    pub all: Indices,
    pub logged: Indices,
}

/// On a log's response: where its bytes start.
pub const OFFSET_HEADER: &str = "gpudeck-offset";
/// On a log's response: `true` if the task has ended and these are its last bytes.
pub const COMPLETE_HEADER: &str = "gpudeck-complete";
/// On a request: treat it as a viewer's, whoever sends it.
pub const READ_ONLY_HEADER: &str = "gpudeck-read-only";
