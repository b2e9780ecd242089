//! The changes that `update` and `rerun` make to a job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Amount, Cores};

/// New values for a job. What is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[rustfmt::skip]
pub struct JobChanges {
    #[serde(rename = "name")] pub name: Option<String>,
    #[serde(rename = "priority")] pub priority: Option<i32>,
    /// Counts from each task's start, also for those that run.
    #[serde(rename = "time_limit_ms")] pub time_limit_ms: Option<u64>,
    /// Zero lifts the limit.
    #[serde(rename = "max_concurrent")] pub max_concurrent: Option<u32>,
    /// Zero lifts the limit.
    #[serde(rename = "max_failures")] pub max_failures: Option<u32>,
    #[serde(rename = "retries")] pub retries: Option<u32>,
    /// For the tasks that have not started, as are `cpus` and `memory`.
    #[serde(rename = "gpus")] pub gpus: Option<Amount>,
    #[serde(rename = "cpus")] pub cpus: Option<Cores>,
    /// In bytes.
    #[serde(rename = "memory")] pub memory: Option<u64>,
    /// Accept them though nothing could ever run the job's tasks.
    #[serde(rename = "force")] pub force: bool,
}

impl JobChanges {
    pub fn changes_needs(&self) -> bool {
        self.gpus.is_some() || self.cpus.is_some() || self.memory.is_some()
    }
}
