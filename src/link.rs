//! The two long-lived conversations: core with executor, and core with the caller of `run`.
//! Each carries one JSON value a line. An executor's is an upgraded HTTP connection. A caller has no
//! time for HTTP, and opens the core's socket with its `Call`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::api::Submission;
pub use crate::api::TOKEN_VARIABLE;
use crate::model::visibility::Visibility;
use crate::model::{
    Address, Error, ExecutorId, LogId, Needs, Params, Reading, ReasonCode, Resources, Run, Shape, TaskId, WarningSignal,
};

/// Raised when a change to these messages would confuse an executor of an earlier build.
pub const PROTOCOL: u32 = 1;
/// Raised when executors learn something that new tasks rely on. An executor of an earlier revision finishes the
/// tasks that it has, and gets no more.
pub const REVISION: u32 = 2;
/// Carries `PROTOCOL` on every request from this program.
pub const PROTOCOL_HEADER: &str = "gpudeck-protocol";

/// Sent only once every process of the run is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct End {
    #[serde(rename = "run")] pub run: Run,
    #[serde(rename = "lasted_ms")] pub lasted_ms: u64,
    /// As a shell would report it: 128 plus the signal, 127 for no such command.
    #[serde(rename = "code")] pub code: i32,
    #[serde(rename = "cause")] pub cause: Cause,
    /// Why some of its output is missing from its log.
    #[serde(rename = "log_fault")] pub log_error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum Cause {
    #[serde(rename = "Exit")] Exit,
    #[serde(rename = "Signal")] Signal(String),
    #[serde(rename = "NotStarted")] NotStarted(String),
    #[serde(rename = "TimeLimit")] TimeLimit,
    /// The kernel killed one of its processes at its limit on memory. The peak is in bytes.
    #[serde(rename = "OutOfMemory")] OutOfMemory { #[serde(rename = "peak")] peak: Option<u64> },
    /// The core asked for it.
    #[serde(rename = "Stopped")] Stopped,
    /// Its executor went down under it.
    #[serde(rename = "Abandoned")] Abandoned(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Launch {
    #[serde(rename = "run")] pub run: Run,
    #[serde(rename = "needs")] pub needs: Needs,
    /// Whom it runs as, on a shared core.
    #[serde(rename = "user", default, skip_serializing_if = "Option::is_none")] pub user: Option<crate::model::User>,
    /// A `Program`. Only the process that starts it has to parse it.
    #[serde(rename = "program")] pub program: Arc<RawValue>,
    /// What `{}` stands for, in an array or with lines.
    #[serde(rename = "item")] pub item: Option<String>,
    #[serde(rename = "line")] pub line: Option<String>,
    #[serde(rename = "params", default, skip_serializing_if = "Params::is_empty")] pub params: Params,
    #[serde(rename = "time_limit")] pub time_limit: Option<Duration>,
    /// Sent to each task before its time limit.
    #[serde(rename = "signal", default, skip_serializing_if = "Option::is_none")] pub signal: Option<WarningSignal>,
    /// Set when a `run` on another host supplies the input.
    #[serde(rename = "relay")] pub relay: Option<Input>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum Input {
    #[serde(rename = "Pipe")] Pipe,
    #[serde(rename = "Terminal")] Terminal { #[serde(rename = "rows")] rows: u16, #[serde(rename = "columns")] columns: u16 },
}

/// From the caller of `run` to its command on another host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum Relay {
    /// The next is sent only after `Fed`. Empty at the end of the input.
    #[serde(rename = "Feed")] Feed(Blob),
    #[serde(rename = "Resize")] Resize {
        #[serde(rename = "rows")] rows: u16,
        #[serde(rename = "columns")] columns: u16,
    },
    #[serde(rename = "Signal")] Signal(i32),
}

/// What an executor needs before it looks for its devices.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Briefing {
    #[serde(rename = "settings")] pub settings: BTreeMap<String, String>,
    #[serde(rename = "shape")] pub shape: Option<Shape>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Hello {
    /// `None` for an executor started by hand, until it is welcomed.
    #[serde(rename = "id")] pub id: Option<ExecutorId>,
    #[serde(rename = "revision", default)] pub revision: u32,
    /// Tells this process from another that claims its id.
    #[serde(rename = "nonce")] pub nonce: String,
    #[serde(rename = "host")] pub host: String,
    #[serde(rename = "pid")] pub pid: u32,
    /// `None` for a local executor, whose addresses the core chose.
    #[serde(rename = "found")] pub found: Option<Findings>,
    #[serde(rename = "lifetime")] pub lifetime: Option<Duration>,
    #[serde(rename = "running")] pub running: Vec<Run>,
    /// Results that no core has confirmed as stored, oldest first.
    #[serde(rename = "results")] pub results: Vec<End>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Findings {
    #[serde(rename = "resources")] pub resources: Resources,
    /// How many of them it should own.
    #[serde(rename = "shape")] pub shape: Shape,
    /// GPU UUIDs, where known.
    #[serde(rename = "cards")] pub cards: BTreeMap<Address, String>,
    /// Its manager gave it these devices alone, so their names say nothing about other executors'.
    #[serde(rename = "isolated")] pub isolated: bool,
    /// A first reading, so that no task goes to a card that is lost or in use.
    #[serde(rename = "readings")] pub readings: BTreeMap<Address, Reading>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum Step {
    #[serde(rename = "Ended")] Ended(End),
    /// A prefetched task has started.
    #[serde(rename = "Started")] Started(Run),
    /// The executor could not start the attempt, through no fault of the task's, and has forgotten it.
    #[serde(rename = "Declined")] Declined(Run, String),
}

impl Step {
    pub fn run(&self) -> &Run {
        match self {
            Self::Started(run) | Self::Declined(run, _) | Self::Ended(End { run, .. }) => run,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum FromExecutor {
    #[serde(rename = "Hello")] Hello(Box<Hello>),
    /// Applied together, so that the core never sees room that an offered task has taken.
    #[serde(rename = "Steps")] Steps(Vec<Step>),
    #[serde(rename = "Revoked")] Revoked(u64),
    #[serde(rename = "Readings")] Readings(BTreeMap<Address, Reading>),
    /// The executor's GPUs that another core's tasks hold now, each with words that say whose. Sent on each change.
    #[serde(rename = "Leases")] Leases(BTreeMap<Address, String>),
    #[serde(rename = "Output")] Output {
        #[serde(rename = "log")] log: LogId,
        #[serde(rename = "offset")] offset: u64,
        #[serde(rename = "bytes")] bytes: Blob,
    },
    /// Answered with `Flushed` once all output before it is in the core's files.
    #[serde(rename = "Flush")] Flush,
    /// Some of a running task's output could not be logged, for this reason.
    #[serde(rename = "LogError")] LogError(TaskId, String),
    #[serde(rename = "Fed")] Fed(TaskId),
    #[serde(rename = "Beat")] Beat,
    /// It takes no more tasks, and is stopping those that it has.
    #[serde(rename = "Leaving")] Leaving,
    /// Every process of its tasks is gone, and it is about to exit.
    #[serde(rename = "Goodbye")] Goodbye,
}

/// What whoever starts tasks is told by the core.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Terms {
    #[serde(rename = "executor")] pub executor: ExecutorId,
    /// Marks the environment of every process that it starts.
    #[serde(rename = "holder")] pub holder: String,
    #[serde(rename = "kill_grace")] pub kill_grace: Duration,
    /// How the core's own host names its GPUs.
    #[serde(rename = "visibility")] pub visibility: Visibility,
}

impl Terms {
    /// What the names of all of this core's holders start with.
    pub fn core(&self) -> &str {
        self.holder.rsplit_once('-').unwrap_or_default().0
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Welcome {
    #[serde(rename = "terms")] pub terms: Terms,
    #[serde(rename = "resources")] pub resources: Resources,
    #[serde(rename = "heartbeat_timeout")] pub heartbeat_timeout: Duration,
    #[serde(rename = "orphan_timeout")] pub orphan_timeout: Duration,
    /// How much of each log the core has.
    #[serde(rename = "shipped")] pub shipped: Vec<(LogId, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum ToExecutor {
    #[serde(rename = "Welcome")] Welcome(Box<Welcome>),
    /// It must stop its tasks and exit.
    #[serde(rename = "Refused")] Refused(String),
    #[serde(rename = "Start")] Start(Launch),
    /// To be started, in order, on the addresses of a task with the same needs when that one ends.
    #[serde(rename = "Offer")] Prefetch(Launch),
    /// Forget all offers, and answer with this number.
    #[serde(rename = "Revoke")] Revoke(u64),
    #[serde(rename = "Stop")] Stop(TaskId),
    /// The job has a new time limit, also for its tasks that are running or prefetched.
    #[serde(rename = "TimeLimit")] TimeLimit(crate::model::JobId, Duration),
    /// This many more of its oldest results are stored.
    #[serde(rename = "Stored")] Stored(usize),
    #[serde(rename = "Relay")] Relay(TaskId, Relay),
    #[serde(rename = "Flushed")] Flushed,
    #[serde(rename = "Beat")] Beat,
    #[serde(rename = "Exit")] Exit,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum FromRunClient {
    #[serde(rename = "Relay")] Relay(Relay),
    #[serde(rename = "Ended")] Ended(End),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Call {
    #[serde(rename = "protocol")] pub protocol: u32,
    #[serde(rename = "submission")] pub submission: Submission,
    /// Set once a core has queued it.
    #[serde(rename = "task")] pub task: Option<TaskId>,
    #[serde(rename = "pid")] pub pid: u32,
    /// The caller's child, which clears the command's processes whatever becomes of the caller.
    #[serde(rename = "keeper")] pub supervisor: u32,
    #[serde(rename = "input")] pub input: Input,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum ToRunClient {
    #[serde(rename = "Refused")] Refused(Error),
    /// It has to wait, for this reason.
    #[serde(rename = "Queued")] Queued {
        #[serde(rename = "task")] task: TaskId,
        #[serde(rename = "reason")] reason: Option<String>,
    },
    /// Start it on this host. If the core is away at its end, leave the result in `legacy`.
    #[serde(rename = "Granted")] Granted {
        #[serde(rename = "launch")] launch: Box<Launch>,
        #[serde(rename = "terms")] terms: Terms,
        #[serde(rename = "legacy")] result_spool: PathBuf,
    },
    /// It runs on another host, and may have new output.
    #[serde(rename = "Elsewhere")] Elsewhere(TaskId),
    #[serde(rename = "Fed")] Fed,
    /// `code` is `None` if the command has none to give.
    #[serde(rename = "Over")] Over {
        #[serde(rename = "code")] code: Option<i32>,
        #[serde(rename = "reason")] reason: Option<String>,
        #[serde(rename = "reason_code", default)] reason_code: Option<ReasonCode>,
    },
}

/// Bytes, as base64.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blob(pub Vec<u8>);

impl Serialize for Blob {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(from)?).map(Self).map_err(serde::de::Error::custom)
    }
}
