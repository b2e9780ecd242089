//! Alerts: small lints over a snapshot.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Address, Time};
use crate::wire::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AlertKind {
    LostGpu,
    LostExecutor,
    /// A task uses a GPU that it doesn't hold.
    Trespass,
    /// A process from outside uses a GPU.
    Outside,
    /// A GPU is held but idle.
    Idle,
    SlowRequest,
    /// Free shares are too scattered for a waiting task to use.
    Scattered,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Alert {
    pub kind: AlertKind,
    pub message: String,
    pub executor: Option<String>,
    pub address: Option<Address>,
    pub task: Option<String>,
    pub request: Option<String>,
}

/// How long a condition lasts before it is an alert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    pub idle: Duration,
    pub request: Duration,
}

/// The alerts at `now`, most serious first.
pub fn alerts(_snapshot: &Snapshot, _now: Time, _patience: Patience) -> Vec<Alert> {
    Vec::new()
}
