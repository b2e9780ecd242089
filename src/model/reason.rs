//! The stable codes of the reasons why a task waits or ended.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a task waits or ended. A code keeps its meaning in every later version, and more may be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub enum ReasonCode {
    #[serde(rename = "dependency")] Dependency,
    /// Tasks that are ahead in the queue go first.
    #[serde(rename = "priority")] Priority,
    /// What it needs is not free.
    #[serde(rename = "resources")] Resources,
    #[serde(rename = "no-executor")] NoExecutor,
    #[serde(rename = "unschedulable")] Unschedulable,
    #[serde(rename = "paused")] Paused,
    /// By hand, or by its limit on failures.
    #[serde(rename = "held")] Held,
    /// As many of its job's tasks run as may at once.
    #[serde(rename = "max-concurrent")] MaxConcurrent,
    /// Its user is at a limit.
    #[serde(rename = "user-limit")] UserLimit,
    #[serde(rename = "starting")] Starting,
    /// Its `gpudeck run` is out of contact.
    #[serde(rename = "client-away")] ClientAway,
    #[serde(rename = "exit-code")] ExitCode,
    #[serde(rename = "signal")] Signal,
    #[serde(rename = "not-started")] NotStarted,
    #[serde(rename = "time-limit")] TimeLimit,
    #[serde(rename = "out-of-memory")] OutOfMemory,
    #[serde(rename = "cancelled")] Cancelled,
    #[serde(rename = "retried")] Retried,
    #[serde(rename = "dependency-failed")] DependencyFailed,
    #[serde(rename = "client-gone")] ClientGone,
    #[serde(rename = "executor-lost")] ExecutorLost,
    #[serde(rename = "executor-killed")] ExecutorKilled,
    #[serde(rename = "core-stopped")] CoreStopped,
    #[serde(rename = "other", other)] Other,
}
