//! What a watcher receives: one snapshot, then the changes to it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ExecutorView, JobView, RequestView, Snapshot, Summary, TaskView, WorkerView};
use crate::model::{EventView, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub enum Frame {
    /// Replaces everything.
    #[serde(rename = "snapshot")] Snapshot(Box<Snapshot>),
    /// Changes the last picture. One that changes only the time says that the source is alive.
    #[serde(rename = "delta")] Delta(Box<Delta>),
}

/// One step in building a new list from the old one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub enum Edit<T> {
    /// Append `count` rows of the old list, starting at `from`.
    #[serde(rename = "keep")] Keep { #[serde(rename = "from")] from: usize, #[serde(rename = "count")] count: usize },
    /// Append this row.
    #[serde(rename = "put")] Put(T),
}

/// A part that is `None` did not change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct Delta {
    #[serde(rename = "taken_at")] pub taken_at: Time,
    #[serde(rename = "summary")] pub summary: Option<Summary>,
    #[serde(rename = "workers")] pub workers: Option<Vec<Edit<WorkerView>>>,
    #[serde(rename = "executors")] pub executors: Option<Vec<Edit<ExecutorView>>>,
    #[serde(rename = "requests")] pub requests: Option<Vec<Edit<RequestView>>>,
    #[serde(rename = "tasks")] pub tasks: Option<Vec<Edit<TaskView>>>,
    #[serde(rename = "jobs")] pub jobs: Option<Vec<Edit<JobView>>>,
    #[serde(rename = "events")] pub events: Option<Vec<Edit<EventView>>>,
}
