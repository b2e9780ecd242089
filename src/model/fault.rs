//! The one error type that reaches users. Its kind picks the exit code and the HTTP status.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    /// The thing asked about failed. Exit code 1.
    Failed,
    /// Bad usage, bad settings or an impossible request. Exit code 2.
    Refused,
    /// No such job, task, executor or request. Exit code 2.
    Unknown,
    /// The token is missing or wrong, or its role may not do this. Exit code 2.
    Forbidden,
    /// The source can't be reached. Exit code 3.
    Unreachable,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    /// Names the thing, the numbers and the next step.
    pub message: String,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn failed(message: impl ToString) -> Self {
        Self::new(FaultKind::Failed, message)
    }

    pub fn refused(message: impl ToString) -> Self {
        Self::new(FaultKind::Refused, message)
    }

    pub fn unknown(message: impl ToString) -> Self {
        Self::new(FaultKind::Unknown, message)
    }

    pub fn unreachable(message: impl ToString) -> Self {
        Self::new(FaultKind::Unreachable, message)
    }

    pub fn exit_code(&self) -> u8 {
        match self.kind {
            FaultKind::Failed => 1,
            FaultKind::Refused | FaultKind::Unknown | FaultKind::Forbidden => 2,
            FaultKind::Unreachable => 3,
        }
    }
}
