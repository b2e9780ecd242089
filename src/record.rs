//! What passes between the scheduler and the store. These are the stored format: a field may be
//! added with a default, and any other change needs a migration.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{
    Address, Constraints, Counts, EventView, ExecutorId, GitState, Indices, JobId, Needs, ProcessId, ReasonCode,
    Resources, Run, Shape, TaskId, TaskSelector, TaskState, Time, User, WarningSignal,
};

/// GPU seconds, weighted by share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct GpuTime {
    #[serde(rename = "held")] pub held: f64,
    /// `None` until there is telemetry.
    #[serde(rename = "used")] pub used: Option<f64>,
}

impl std::ops::AddAssign for GpuTime {
    fn add_assign(&mut self, other: Self) {
        self.held += other.held;
        self.used = other.used.map(|used| used + self.used.unwrap_or(0.0)).or(self.used);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Meta {
    #[serde(rename = "last_job")] pub last_job: u64,
    #[serde(rename = "last_executor")] pub last_executor: u64,
    /// `None` after a clean stop: the next core takes it from its settings.
    #[serde(rename = "target")] pub target: Option<u32>,
    /// What the operator asked for while dynamic allocation is on.
    #[serde(rename = "floor")] pub floor: u32,
    #[serde(rename = "paused")] pub paused: bool,
    #[serde(rename = "counts")] pub counts: Counts,
    #[serde(rename = "gpu_time")] pub gpu_time: GpuTime,
    /// GPU seconds of the executors that are gone.
    #[serde(rename = "owned")] pub owned: f64,
    /// Up to when every remote executor that has tasks is known to have been in contact.
    #[serde(rename = "saved_at")] pub saved_at: Time,
    /// The executors that may have started tasks that the store shows as pending. In format 1, every local one.
    #[serde(rename = "ahead_of_store", default)] pub ahead_of_store: Option<BTreeSet<ExecutorId>>,
    #[serde(rename = "disabled_gpus", default)] pub disabled_gpus: Vec<DisabledGpu>,
    /// By uid.
    #[serde(rename = "past_use", default)] pub past_use: BTreeMap<u32, PastUse>,
}

/// What fair share remembers of a user's ended tasks, as it stood at one time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct PastUse {
    #[serde(rename = "gpu_seconds")] pub gpu_seconds: f64,
    #[serde(rename = "at")] pub at: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct DisabledGpu {
    /// `None` for the core's own host.
    #[serde(rename = "host")] pub host: Option<String>,
    #[serde(rename = "address")] pub address: Address,
    #[serde(rename = "reason")] pub reason: Option<String>,
}

/// What holds a job's tasks back, whatever room there is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[rustfmt::skip]
pub struct Controls {
    #[serde(rename = "held")] pub is_held: bool,
    #[serde(rename = "after_any")] pub after_any: Vec<TaskSelector>,
    #[serde(rename = "max_concurrent")] pub max_concurrent: Option<u32>,
    #[serde(rename = "max_failures")] pub max_failures: Option<u32>,
    /// The failed tasks that the job had when it was last released, which don't count towards the limit.
    #[serde(rename = "failures_accepted")] pub failures_accepted: u64,
}

impl Controls {
    fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct JobRecord {
    #[serde(rename = "id")] pub id: JobId,
    #[serde(rename = "name")] pub name: String,
    #[serde(rename = "command")] pub command: String,
    #[serde(rename = "needs")] pub needs: Needs,
    #[serde(rename = "time_limit")] pub time_limit: Option<Duration>,
    #[serde(rename = "constraints", default, skip_serializing_if = "Constraints::is_empty")] pub constraints: Constraints,
    /// Sent to each task before its time limit.
    #[serde(rename = "signal", default, skip_serializing_if = "Option::is_none")] pub signal: Option<WarningSignal>,
    #[serde(rename = "priority")] pub priority: i32,
    #[serde(rename = "retries")] pub retries: u32,
    #[serde(rename = "after")] pub after: Vec<TaskSelector>,
    #[serde(rename = "controls", default, skip_serializing_if = "Controls::is_unset")] pub controls: Controls,
    /// The supervisor of the `run` that it belongs to.
    #[serde(rename = "caller")] pub run_client: Option<ProcessId>,
    /// `None` for the owner of a private core.
    #[serde(rename = "user", default, skip_serializing_if = "Option::is_none")] pub user: Option<User>,
    /// The submitter's own name for the submission.
    #[serde(rename = "key", default, skip_serializing_if = "Option::is_none")] pub key: Option<String>,
    /// Its tasks have parameters or lines, which are stored with its program.
    #[serde(rename = "has_params", default, skip_serializing_if = "std::ops::Not::not")] pub has_params: bool,
    #[serde(rename = "git", default, skip_serializing_if = "Option::is_none")] pub git: Option<GitState>,
    #[serde(rename = "on_end", default, skip_serializing_if = "Option::is_none")] pub on_end: Option<String>,
    /// The job whose `on_end` this one runs.
    #[serde(rename = "on_end_of", default, skip_serializing_if = "Option::is_none")] pub on_end_of: Option<JobId>,
    #[serde(rename = "submitted_at")] pub submitted_at: Time,
    #[serde(rename = "ended_at")] pub ended_at: Option<Time>,
    #[serde(rename = "counts")] pub counts: Counts,
    #[serde(rename = "gpu_time")] pub gpu_time: GpuTime,
}

impl JobRecord {
    /// `owner` is the core's own account.
    pub fn user_name<'a>(&'a self, owner: &'a str) -> &'a str {
        self.user.as_ref().map_or(owner, |user| &user.name)
    }
}

/// A job with everything that has happened to it.
#[derive(Clone, Debug, PartialEq)]
pub struct JobHistory {
    pub record: JobRecord,
    pub indices: Indices,
    pub outcomes: Vec<Outcome>,
}

/// An attempt ended, or tasks that were not running changed state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Outcome {
    #[serde(rename = "job")] pub job: JobId,
    #[serde(rename = "indices")] pub indices: Indices,
    /// `Pending` for a retry by hand.
    #[serde(rename = "state")] pub state: TaskState,
    /// It was queued again all the same.
    #[serde(rename = "again")] pub again: bool,
    #[serde(rename = "at")] pub at: Time,
    #[serde(rename = "reason")] pub reason: Option<String>,
    #[serde(rename = "code", default, skip_serializing_if = "Option::is_none")] pub code: Option<ReasonCode>,
    #[serde(rename = "attempt")] pub attempt: Option<Attempt>,
}

impl Outcome {
    /// One that is no attempt's end.
    pub fn of_many(job: JobId, indices: Indices, state: TaskState, at: Time, reason: Option<String>) -> Self {
        Self { job, indices, state, again: false, at, reason, code: None, attempt: None }
    }

    /// The state that it leaves its tasks in.
    pub fn leaves(&self) -> TaskState {
        if self.again { TaskState::Pending } else { self.state }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Attempt {
    #[serde(rename = "number")] pub number: u32,
    #[serde(rename = "executor")] pub executor: ExecutorId,
    #[serde(rename = "addresses")] pub addresses: Resources,
    #[serde(rename = "started")] pub started: Time,
    #[serde(rename = "exit_code")] pub exit_code: Option<i32>,
    /// Why some of its output is missing from its log.
    #[serde(rename = "log_error", default, skip_serializing_if = "Option::is_none")] pub log_error: Option<String>,
}

/// A running task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Assignment {
    #[serde(rename = "run")] pub run: Run,
    #[serde(rename = "executor")] pub executor: ExecutorId,
    #[serde(rename = "stopping")] pub stopping: Option<Stop>,
    /// What it holds, where its job's needs have been changed since it started.
    #[serde(rename = "needs", default, skip_serializing_if = "Option::is_none")] pub needs: Option<Needs>,
}

/// How a task that has been told to stop will end. Format 1 has the first two fields as an array.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Stop {
    #[serde(rename = "state")] pub state: TaskState,
    #[serde(rename = "reason")] pub reason: String,
    #[serde(rename = "code", default)] pub code: Option<ReasonCode>,
}

/// Who started an executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum ExecutorOrigin {
    #[serde(rename = "Local")] Local,
    #[serde(rename = "Cluster")] Cluster,
    #[serde(rename = "ByHand")] Manual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum Phase {
    /// Not put to the manager yet.
    #[serde(rename = "Wanted")] Wanted,
    /// Put to the manager, which has not answered.
    #[serde(rename = "Asking")] Asking,
    #[serde(rename = "Asked")] Asked,
    #[serde(rename = "Live")] Live,
    #[serde(rename = "Gone")] Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum Leaving {
    /// Goes when it has no task, and is replaced.
    #[serde(rename = "Outdated")] Outdated,
    /// Goes when it has no task, and lowers the target then.
    #[serde(rename = "Drained")] Drained,
    /// Has no task, and has been told to go.
    #[serde(rename = "Dismissed")] Dismissed,
    #[serde(rename = "Killed")] Killed,
}

/// A request, and the executor that it becomes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct ExecutorRecord {
    #[serde(rename = "id")] pub id: ExecutorId,
    #[serde(rename = "tie")] pub launched_by: ExecutorOrigin,
    #[serde(rename = "phase")] pub phase: Phase,
    #[serde(rename = "leaving")] pub leaving: Option<Leaving>,
    #[serde(rename = "shape")] pub shape: Shape,
    #[serde(rename = "host")] pub host: String,
    #[serde(rename = "pid")] pub pid: Option<u32>,
    #[serde(rename = "nonce")] pub nonce: Option<String>,
    #[serde(rename = "origin")] pub origin: Option<String>,
    #[serde(rename = "resources")] pub resources: Resources,
    #[serde(rename = "cards")] pub cards: BTreeMap<Address, String>,
    #[serde(rename = "isolated")] pub isolated: bool,
    #[serde(rename = "requested_at")] pub requested_at: Time,
    #[serde(rename = "started_at")] pub started_at: Option<Time>,
    #[serde(rename = "expires_at")] pub expires_at: Option<Time>,
    #[serde(rename = "ended_at")] pub ended_at: Option<Time>,
    #[serde(rename = "reason")] pub reason: Option<String>,
}

impl ExecutorRecord {
    pub fn new(id: ExecutorId, launched_by: ExecutorOrigin, shape: Shape, host: String, requested_at: Time) -> Self {
        let (leaving, pid, nonce, origin, resources, cards, isolated) = Default::default();
        let (phase, started_at, expires_at, ended_at, reason) = (Phase::Wanted, None, None, None, None);
        Self {
            id,
            launched_by,
            phase,
            leaving,
            shape,
            host,
            pid,
            nonce,
            origin,
            resources,
            cards,
            isolated,
            requested_at,
            started_at,
            expires_at,
            ended_at,
            reason,
        }
    }

    /// It was told to go, and was not just lost.
    pub fn was_dismissed(&self) -> bool {
        self.leaving >= Some(Leaving::Dismissed)
    }
}

/// What one transaction writes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changes {
    pub meta: Meta,
    pub jobs: Vec<JobRecord>,
    pub outcomes: Vec<Outcome>,
    /// `None` for a task that no longer runs.
    pub assignments: Vec<(TaskId, Option<Assignment>)>,
    pub executors: Vec<ExecutorRecord>,
    pub events: Vec<EventView>,
}

/// What a starting core reads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Saved {
    pub meta: Meta,
    /// The unfinished ones, and the unsuccessful ones that those follow.
    pub jobs: Vec<JobHistory>,
    pub assignments: Vec<Assignment>,
    /// Those not gone, and the latest that are.
    pub executors: Vec<ExecutorRecord>,
    pub events: Vec<EventView>,
}
