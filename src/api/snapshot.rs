//! The state of a source as viewers see it. A field that the source can't know is `None`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{
    Address, Counts, EventView, ExecutorState, GitState, Needs, Params, Promise, Reading, ReasonCode, Resources, Shape,
    TaskState, Time,
};

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct Snapshot {
    /// The version of this format.
    #[serde(rename = "schema")] pub schema: u32,
    /// For an event log, the moment being shown.
    #[serde(rename = "taken_at")] pub taken_at: Time,
    #[serde(flatten)] pub summary: Summary,
    #[serde(rename = "workers")] pub workers: Vec<WorkerView>,
    /// Live executors in order of id, then the latest ended.
    #[serde(rename = "executors")] pub executors: Vec<ExecutorView>,
    #[serde(rename = "requests")] pub requests: Vec<RequestView>,
    /// Running tasks first, then pending in queue order, then the latest ended.
    #[serde(rename = "tasks")] pub tasks: Vec<TaskView>,
    /// Jobs with waiting tasks in queue order, then other unfinished jobs, then the latest ended.
    /// For Spark, stages.
    #[serde(rename = "jobs")] pub jobs: Vec<JobView>,
    /// The latest events, oldest first.
    #[serde(rename = "events")] pub events: Vec<EventView>,
}

impl Snapshot {
    pub fn new(taken_at: Time, summary: Summary) -> Self {
        Self {
            schema: SCHEMA,
            taken_at,
            summary,
            workers: Vec::new(),
            executors: Vec::new(),
            requests: Vec::new(),
            tasks: Vec::new(),
            jobs: Vec::new(),
            events: Vec::new(),
        }
    }
}

/// The part of a snapshot that is not a list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct Summary {
    #[serde(rename = "source")] pub source: SourceView,
    /// How many executors are wanted.
    #[serde(rename = "target")] pub target: Option<u32>,
    #[serde(rename = "driver")] pub driver: DriverView,
    /// Exact, whatever the limit and the filters.
    #[serde(rename = "counts")] pub counts: Counts,
    /// The lists that were cut at the limit, by name.
    #[serde(rename = "cut")] pub cut: Vec<String>,
    /// No new task starts while this is true.
    #[serde(rename = "paused")] pub paused: bool,
    /// The size of an executor that is requested with no size.
    #[serde(rename = "executor_shape")] pub executor_shape: Option<Shape>,
    /// Set while dynamic allocation is on.
    #[serde(rename = "dynamic_allocation")] pub dynamic_allocation: Option<DynamicView>,
    /// Spark's resource profiles.
    #[serde(rename = "profiles")] pub profiles: Vec<ProfileView>,
    #[serde(rename = "usage")] pub usage: Usage,
    /// Set for an event log.
    #[serde(rename = "replay")] pub replay: Option<ReplayView>,
    /// AllocationState conditions that an operator should know of, such as a full disk.
    #[serde(rename = "notices")] pub notices: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[rustfmt::skip]
pub enum SourceKind {
    #[default]
    #[serde(rename = "core")] Core,
    #[serde(rename = "spark")] Spark,
    #[serde(rename = "spark-event-log")] SparkEventLog,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct SourceView {
    #[serde(rename = "kind")] pub kind: SourceKind,
    /// The core's host, or the Spark application's name.
    #[serde(rename = "name")] pub name: String,
    /// Who grants executors.
    #[serde(rename = "manager")] pub manager: Option<String>,
    /// The source is a core that several users share.
    #[serde(rename = "shared", default)] pub shared: bool,
    /// On a shared core, the user who is looking.
    #[serde(rename = "user", default)] pub user: Option<String>,
    /// What this source can't do or know, with the reason.
    #[serde(rename = "cannot")] pub cannot: BTreeMap<Ability, String>,
    /// The applications to choose from, on a Spark master or History Server.
    #[serde(rename = "applications")] pub applications: Vec<ApplicationView>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub enum Ability {
    /// Request executors and set the target.
    #[serde(rename = "request")] Request,
    #[serde(rename = "kill")] Kill,
    #[serde(rename = "drain")] Drain,
    #[serde(rename = "withdraw")] Withdraw,
    /// Submit, cancel, retry, reprioritise and pause.
    #[serde(rename = "queue")] Queue,
    #[serde(rename = "pause")] Pause,
    /// Change the jobs of other users, and read their logs.
    #[serde(rename = "others-jobs")] OthersJobs,
    #[serde(rename = "logs")] Logs,
    #[serde(rename = "telemetry")] Telemetry,
    /// Know which address each task holds.
    #[serde(rename = "task-addresses")] TaskAddresses,
    #[serde(rename = "timeline")] Timeline,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct ApplicationView {
    #[serde(rename = "id")] pub id: String,
    #[serde(rename = "name")] pub name: String,
    #[serde(rename = "state")] pub state: String,
    /// This is the one being shown.
    #[serde(rename = "chosen")] pub chosen: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct DriverView {
    /// Kept by the driver, and never handed out.
    #[serde(rename = "resources")] pub resources: Option<Resources>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct DynamicView {
    #[serde(rename = "min")] pub min: u32,
    #[serde(rename = "max")] pub max: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct ProfileView {
    #[serde(rename = "id")] pub id: String,
    #[serde(rename = "executor")] pub executor: Shape,
    #[serde(rename = "task")] pub task: Needs,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct Usage {
    /// Held by tasks, weighted by share.
    #[serde(rename = "gpu_hours_held")] pub gpu_hours_held: Option<f64>,
    /// The same, weighted by measured utilisation.
    #[serde(rename = "gpu_hours_used")] pub gpu_hours_used: Option<f64>,
    /// Held by executors with no task on them.
    #[serde(rename = "gpu_hours_without_task")] pub gpu_hours_without_task: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct ReplayView {
    #[serde(rename = "start")] pub start: Time,
    #[serde(rename = "end")] pub end: Time,
    #[serde(rename = "playing")] pub playing: bool,
    /// Log seconds for each real second.
    #[serde(rename = "speed")] pub speed: f64,
}

/// A host, with the addresses that no executor of this source owns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct WorkerView {
    #[serde(rename = "id")] pub id: String,
    #[serde(rename = "host")] pub host: String,
    #[serde(rename = "resources")] pub resources: BTreeMap<String, Vec<SpareView>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct SpareView {
    #[serde(rename = "address")] pub address: Address,
    /// `driver`, a request's id or another application. `None` when it is free.
    #[serde(rename = "holder")] pub holder: Option<String>,
    /// Why no task may go here.
    #[serde(rename = "blocked")] pub blocked: Option<String>,
    /// The operator has taken it out of use.
    #[serde(rename = "disabled", default, skip_serializing_if = "std::ops::Not::not")] pub is_disabled: bool,
    #[serde(rename = "device")] pub device: Option<Reading>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct ExecutorView {
    #[serde(rename = "id")] pub id: String,
    #[serde(rename = "host")] pub host: String,
    #[serde(rename = "state")] pub state: ExecutorState,
    #[serde(rename = "pid")] pub pid: Option<u32>,
    #[serde(rename = "resources")] pub resources: BTreeMap<String, Vec<AddressView>>,
    #[serde(rename = "cores")] pub cores: Option<f64>,
    #[serde(rename = "cores_used")] pub cores_used: Option<f64>,
    /// How many tasks run on it.
    #[serde(rename = "running")] pub running: u32,
    #[serde(rename = "started_at")] pub started_at: Option<Time>,
    /// Set once it is known to be gone. It then holds nothing, whatever `resources` lists.
    #[serde(rename = "ended_at")] pub ended_at: Option<Time>,
    /// When its manager will end it.
    #[serde(rename = "expires_at")] pub expires_at: Option<Time>,
    /// Why it is draining, lost or gone.
    #[serde(rename = "reason")] pub reason: Option<String>,
    /// Its manager's own name for it: a Slurm job, a pod, a container; or its Spark resource profile.
    #[serde(rename = "origin")] pub origin: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct AddressView {
    #[serde(rename = "address")] pub address: Address,
    /// The share that tasks hold, from 0 to 1.
    #[serde(rename = "used")] pub used: Option<f64>,
    #[serde(rename = "tasks")] pub tasks: Option<Vec<String>>,
    /// Why no new task may go here.
    #[serde(rename = "blocked")] pub blocked: Option<String>,
    /// The operator has taken it out of use.
    #[serde(rename = "disabled", default, skip_serializing_if = "std::ops::Not::not")] pub is_disabled: bool,
    /// Since when it has been held by a task but measured idle.
    #[serde(rename = "idle_since")] pub idle_since: Option<Time>,
    #[serde(rename = "device")] pub device: Option<Reading>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[rustfmt::skip]
pub enum RequestState {
    /// Not granted yet.
    #[serde(rename = "pending")] Pending,
    /// Granted; the executor has not registered.
    #[serde(rename = "starting")] Starting,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct RequestView {
    #[serde(rename = "id")] pub id: String,
    #[serde(rename = "state")] pub state: RequestState,
    /// Why it waits, in the manager's own words where it has them.
    #[serde(rename = "reason")] pub reason: String,
    #[serde(rename = "shape")] pub shape: Option<Shape>,
    #[serde(rename = "promise")] pub promise: Option<Promise>,
    #[serde(rename = "requested_at")] pub requested_at: Option<Time>,
    /// Its manager's own name for it.
    #[serde(rename = "origin")] pub origin: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct TaskView {
    #[serde(rename = "id")] pub id: String,
    #[serde(rename = "job")] pub job: String,
    #[serde(rename = "name")] pub name: String,
    /// Whose it is. `None` for Spark.
    #[serde(rename = "user", default)] pub user: Option<String>,
    #[serde(rename = "state")] pub state: TaskState,
    #[serde(rename = "executor")] pub executor: Option<String>,
    /// Its values in a sweep, by name. A job of lines has `line`.
    #[serde(rename = "params", default)] pub params: Option<Params>,
    /// What it holds or held. Empty while it waits.
    #[serde(rename = "addresses")] pub addresses: Option<Resources>,
    /// Why it waits, or why it did not succeed.
    #[serde(rename = "reason")] pub reason: Option<String>,
    #[serde(rename = "reason_code", default)] pub reason_code: Option<ReasonCode>,
    /// When what waits is likely to start, where that can be estimated.
    #[serde(rename = "starts_at", default)] pub starts_at: Option<Time>,
    /// The GPUs that it needs: a whole number, or its share of one.
    #[serde(rename = "gpus")] pub gpus: Option<f64>,
    /// How many times it has been started.
    #[serde(rename = "attempts")] pub attempts: u32,
    /// 128 plus the signal's number, if one ended it.
    #[serde(rename = "exit_code")] pub exit_code: Option<i32>,
    #[serde(rename = "submitted_at")] pub submitted_at: Option<Time>,
    #[serde(rename = "started_at")] pub started_at: Option<Time>,
    #[serde(rename = "ended_at")] pub ended_at: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct JobView {
    #[serde(rename = "id")] pub id: String,
    #[serde(rename = "name")] pub name: String,
    /// Whose it is. `None` for Spark.
    #[serde(rename = "user", default)] pub user: Option<String>,
    /// The command, quoted for a shell and cut if long. `None` for another user's job.
    #[serde(rename = "command")] pub command: Option<String>,
    /// The git work tree that it was submitted from.
    #[serde(rename = "git", default)] pub git: Option<GitState>,
    #[serde(rename = "needs")] pub needs: Option<Needs>,
    #[serde(rename = "priority")] pub priority: Option<i32>,
    #[serde(rename = "counts")] pub counts: Counts,
    /// The indices that wait, as in `6-44`, cut if long.
    #[serde(rename = "waiting")] pub waiting: Option<String>,
    /// Why the first of them waits.
    #[serde(rename = "reason")] pub reason: Option<String>,
    #[serde(rename = "reason_code", default)] pub reason_code: Option<ReasonCode>,
    /// When what waits is likely to start, where that can be estimated.
    #[serde(rename = "starts_at", default)] pub starts_at: Option<Time>,
    #[serde(rename = "submitted_at")] pub submitted_at: Option<Time>,
    #[serde(rename = "ended_at")] pub ended_at: Option<Time>,
    #[serde(rename = "gpu_hours_held")] pub gpu_hours_held: Option<f64>,
    #[serde(rename = "gpu_hours_used")] pub gpu_hours_used: Option<f64>,
}
