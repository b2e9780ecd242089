//! The one error type that reaches users. Its kind picks the exit code and the HTTP status, and its code is what
//! programs match on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "FaultKind")]
#[rustfmt::skip]
pub enum ErrorKind {
    /// The thing asked about failed. Exit code 1.
    #[serde(rename = "failed")] Failed,
    /// Bad usage, bad settings or an impossible request. Exit code 2.
    #[serde(rename = "refused")] Refused,
    /// No such job, task, executor or request. Exit code 2.
    #[serde(rename = "unknown")] Unknown,
    /// The token is missing or wrong, or its role may not do this. Exit code 2.
    #[serde(rename = "forbidden")] Forbidden,
    /// The source can't be reached. Exit code 3.
    #[serde(rename = "unreachable")] Unreachable,
}

/// What went wrong. A code keeps its meaning in every later version, and more may be added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ErrorCode")]
#[rustfmt::skip]
pub enum Code {
    /// Nothing was sent, because there is no core to send it to.
    #[serde(rename = "no-core")] NoCore,
    /// The request was sent, and may have been carried out.
    #[serde(rename = "no-answer")] NoAnswer,
    #[serde(rename = "core-stopping")] CoreStopping,
    #[serde(rename = "version-mismatch")] VersionMismatch,
    #[serde(rename = "store-failed")] StoreFailed,
    #[serde(rename = "invalid-request")] InvalidRequest,
    /// A limit of size, or a cap in the settings.
    #[serde(rename = "over-limit")] OverLimit,
    /// No executor could ever run the task.
    #[serde(rename = "unschedulable")] Unschedulable,
    #[serde(rename = "no-such-job")] NoSuchJob,
    #[serde(rename = "no-such-executor")] NoSuchExecutor,
    /// The job, task or executor is in no state for that command.
    #[serde(rename = "wrong-state")] WrongState,
    #[serde(rename = "dependency-failed")] DependencyFailed,
    /// Running tasks would die, and `force` was not given.
    #[serde(rename = "tasks-would-die")] TasksWouldDie,
    /// The kind says all that is known.
    #[default]
    #[serde(rename = "other", other)] Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
#[schemars(rename = "Fault")]
#[rustfmt::skip]
pub struct Error {
    #[serde(rename = "kind")] pub kind: ErrorKind,
    #[serde(rename = "code", default)] pub code: Code,
    /// Names the thing, the numbers and the next step.
    #[serde(rename = "message")] pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, code: Code::Other, message: message.to_string() }
    }

    pub fn failed(message: impl ToString) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub fn refused(message: impl ToString) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub fn unknown(message: impl ToString) -> Self {
        Self::new(ErrorKind::Unknown, message)
    }

    pub fn unreachable(message: impl ToString) -> Self {
        Self::new(ErrorKind::Unreachable, message)
    }

    pub fn with_code(self, code: Code) -> Self {
        Self { code, ..self }
    }

    pub fn exit_code(&self) -> u8 {
        match self.kind {
            ErrorKind::Failed => 1,
            ErrorKind::Refused | ErrorKind::Unknown | ErrorKind::Forbidden => 2,
            ErrorKind::Unreachable => 3,
        }
    }
}
