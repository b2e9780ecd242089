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

use super::{Reading, Submission};
use crate::model::visibility::Visibility;
use crate::model::{Address, ExecutorId, Fault, Needs, Resources, Shape, Stream, TaskId, Time};

/// Raised when a change to these messages would confuse an executor of an earlier build.
pub const PROTOCOL: u32 = 1;
/// Carries `PROTOCOL` on every request from this program.
pub const PROTOCOL_HEADER: &str = "gpudeck-protocol";
/// Holds a token, in place of `--token-file`.
pub const TOKEN_VARIABLE: &str = "GPUDECK_TOKEN";

/// One attempt at a task, on its addresses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub task: TaskId,
    /// Counts from 1.
    pub attempt: u32,
    pub addresses: Resources,
    pub started: Time,
}

impl Run {
    pub fn logs(&self) -> impl Iterator<Item = LogId> {
        Stream::ALL.iter().map(|&stream| LogId { task: self.task, attempt: self.attempt, stream })
    }

    pub fn is(&self, other: &Self) -> bool {
        (self.task, self.attempt) == (other.task, other.attempt)
    }
}

/// Sent only once every process of the run is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub run: Run,
    pub lasted_ms: u64,
    /// As a shell would report it: 128 plus the signal, 127 for no such command.
    pub code: i32,
    pub cause: Cause,
    /// Why some of its output is missing from its log.
    pub log_fault: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    Exit,
    Signal(String),
    NotStarted(String),
    TimeLimit,
    /// The core asked for it.
    Stopped,
    /// Its executor went down under it.
    Abandoned(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub run: Run,
    pub needs: Needs,
    /// A `Program`. Only the process that starts it has to parse it.
    pub program: Arc<RawValue>,
    /// What `{}` stands for, in an array or with lines.
    pub item: Option<String>,
    pub line: Option<String>,
    pub time_limit: Option<Duration>,
    /// Set when a `run` on another host supplies the input.
    pub relay: Option<Input>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Input {
    Pipe,
    Terminal { rows: u16, columns: u16 },
}

/// From the caller of `run` to its command on another host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Relay {
    /// The next is sent only after `Fed`. Empty at the end of the input.
    Feed(Blob),
    Resize {
        rows: u16,
        columns: u16,
    },
    Signal(i32),
}

/// What an executor needs before it looks for its devices.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Briefing {
    pub settings: BTreeMap<String, String>,
    pub shape: Option<Shape>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// `None` for an executor started by hand, until it is welcomed.
    pub id: Option<ExecutorId>,
    /// Tells this process from another that claims its id.
    pub nonce: String,
    pub host: String,
    pub pid: u32,
    /// `None` for a local executor, whose addresses the core chose.
    pub found: Option<Findings>,
    pub lifetime: Option<Duration>,
    pub running: Vec<Run>,
    /// Results that no core has confirmed as stored, oldest first.
    pub results: Vec<End>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Findings {
    pub resources: Resources,
    /// How many of them it should own.
    pub shape: Shape,
    /// GPU UUIDs, where known.
    pub cards: BTreeMap<Address, String>,
    /// Its manager gave it these devices alone, so their names say nothing about other executors'.
    pub isolated: bool,
    /// A first reading, so that no task goes to a card that is lost or in use.
    pub readings: BTreeMap<Address, Reading>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Ended(End),
    /// An offer was taken up.
    Started(Run),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromExecutor {
    Hello(Box<Hello>),
    /// Applied together, so that the core never sees room that an offered task has taken.
    Steps(Vec<Step>),
    Revoked(u64),
    Readings(BTreeMap<Address, Reading>),
    Output {
        log: LogId,
        offset: u64,
        bytes: Blob,
    },
    /// Answered with `Flushed` once all output before it is in the core's files.
    Flush,
    Fed(TaskId),
    Beat,
    /// It takes no more tasks, and is stopping those that it has.
    Leaving,
    /// Every process of its tasks is gone, and it is about to exit.
    Goodbye,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogId {
    pub task: TaskId,
    pub attempt: u32,
    pub stream: Stream,
}

impl LogId {
    /// Its place in a folder of logs.
    pub fn file(self) -> String {
        format!("{}/{}.{}.{}", self.task.job, self.task.index, self.attempt, self.stream)
    }
}

/// What whoever starts tasks is told by the core.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub executor: ExecutorId,
    /// Marks the environment of every process that it starts.
    pub holder: String,
    pub kill_grace: Duration,
    /// How the core's own host names its GPUs.
    pub visibility: Visibility,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub terms: Terms,
    pub resources: Resources,
    pub heartbeat_timeout: Duration,
    pub orphan_timeout: Duration,
    /// How much of each log the core has.
    pub shipped: Vec<(LogId, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToExecutor {
    Welcome(Box<Welcome>),
    /// It must stop its tasks and exit.
    Refused(String),
    Start(Launch),
    /// To be started, in order, on the addresses of a task with the same needs when that one ends.
    Offer(Launch),
    /// Forget all offers, and answer with this number.
    Revoke(u64),
    Stop(TaskId),
    /// This many more of its oldest results are stored.
    Stored(usize),
    Relay(TaskId, Relay),
    Flushed,
    Beat,
    Exit,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromCaller {
    Relay(Relay),
    Ended(End),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub protocol: u32,
    pub submission: Submission,
    /// Set once a core has queued it.
    pub task: Option<TaskId>,
    pub pid: u32,
    /// The caller's child, which clears the command's processes whatever becomes of the caller.
    pub keeper: u32,
    pub input: Input,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToCaller {
    Refused(Fault),
    /// It has to wait, for this reason.
    Queued {
        task: TaskId,
        reason: Option<String>,
    },
    /// Start it on this host. If the core is away at its end, leave the result in `legacy`.
    Granted {
        launch: Box<Launch>,
        terms: Terms,
        legacy: PathBuf,
    },
    /// It runs on another host, and may have new output.
    Elsewhere(TaskId),
    Fed,
    /// `code` is `None` if the command has none to give.
    Over {
        code: Option<i32>,
        reason: Option<String>,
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
