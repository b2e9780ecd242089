//! What a watcher receives: one snapshot, then the changes to it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{EventView, ExecutorView, JobView, RequestView, Snapshot, Summary, TaskView, WorkerView};
use crate::model::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Frame {
    /// Replaces everything.
    Snapshot(Box<Snapshot>),
    /// Changes the last picture. One that changes only the time says that the source is alive.
    Delta(Box<Delta>),
}

/// One step in building a new list from the old one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Edit<T> {
    /// Append `count` rows of the old list, starting at `from`.
    Keep { from: usize, count: usize },
    /// Append this row.
    Put(T),
}

/// A part that is `None` did not change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Delta {
    pub taken_at: Time,
    pub summary: Option<Summary>,
    pub workers: Option<Vec<Edit<WorkerView>>>,
    pub executors: Option<Vec<Edit<ExecutorView>>>,
    pub requests: Option<Vec<Edit<RequestView>>>,
    pub tasks: Option<Vec<Edit<TaskView>>>,
    pub jobs: Option<Vec<Edit<JobView>>>,
    pub events: Option<Vec<Edit<EventView>>>,
}
