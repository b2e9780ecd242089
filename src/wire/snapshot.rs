//! The state of a source as viewers see it. A field that the source can't know is `None`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Reading;
use crate::model::{Address, ExecutorState, Needs, Promise, Resources, Shape, TaskState, Time};

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Snapshot {
    /// The version of this format.
    pub schema: u32,
    /// For an event log, the moment being shown.
    pub taken_at: Time,
    #[serde(flatten)]
    pub summary: Summary,
    pub workers: Vec<WorkerView>,
    /// Live executors in order of id, then the latest ended.
    pub executors: Vec<ExecutorView>,
    pub requests: Vec<RequestView>,
    /// Running tasks first, then pending in queue order, then the latest ended.
    pub tasks: Vec<TaskView>,
    /// Jobs with waiting tasks in queue order, then other unfinished jobs, then the latest ended.
    /// For Spark, stages.
    pub jobs: Vec<JobView>,
    /// The latest events, oldest first.
    pub events: Vec<EventView>,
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
pub struct Summary {
    pub source: SourceView,
    /// How many executors are wanted.
    pub target: Option<u32>,
    pub driver: DriverView,
    /// Exact, whatever the limit and the filters.
    pub counts: Counts,
    /// The lists that were cut at the limit, by name.
    pub cut: Vec<String>,
    /// No new task starts while this is true.
    pub paused: bool,
    /// The size of an executor that is requested with no size.
    pub executor_shape: Option<Shape>,
    /// Set while dynamic allocation is on.
    pub dynamic_allocation: Option<DynamicView>,
    /// Spark's resource profiles.
    pub profiles: Vec<ProfileView>,
    pub usage: Usage,
    /// Set for an event log.
    pub replay: Option<ReplayView>,
    /// Standing conditions that an operator should know of, such as a full disk.
    pub notices: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SourceKind {
    #[default]
    Core,
    Spark,
    SparkEventLog,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SourceView {
    pub kind: SourceKind,
    /// The core's host, or the Spark application's name.
    pub name: String,
    /// Who grants executors.
    pub manager: Option<String>,
    /// What this source can't do or know, with the reason.
    pub cannot: BTreeMap<Ability, String>,
    /// The applications to choose from, on a Spark master or History Server.
    pub applications: Vec<ApplicationView>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Ability {
    /// Request executors and set the target.
    Request,
    Kill,
    Drain,
    Withdraw,
    /// Submit, cancel, retry, reprioritise and pause.
    Queue,
    Logs,
    Telemetry,
    /// Know which address each task holds.
    TaskAddresses,
    Timeline,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApplicationView {
    pub id: String,
    pub name: String,
    pub state: String,
    /// This is the one being shown.
    pub chosen: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DriverView {
    /// Kept by the driver, and never handed out.
    pub resources: Option<Resources>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    pub pending: u64,
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub lost: u64,
}

impl Counts {
    pub fn of(&mut self, state: TaskState) -> &mut u64 {
        match state {
            TaskState::Pending => &mut self.pending,
            TaskState::Running => &mut self.running,
            TaskState::Succeeded => &mut self.succeeded,
            TaskState::Failed => &mut self.failed,
            TaskState::Cancelled => &mut self.cancelled,
            TaskState::Lost => &mut self.lost,
        }
    }

    pub fn get(mut self, state: TaskState) -> u64 {
        *self.of(state)
    }

    pub fn unfinished(self) -> u64 {
        self.pending + self.running
    }

    /// Ended in any way but success.
    pub fn unsuccessful(self) -> u64 {
        self.failed + self.cancelled + self.lost
    }

    pub fn total(self) -> u64 {
        self.unfinished() + self.succeeded + self.unsuccessful()
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        TaskState::ALL.iter().for_each(|&state| *self.of(state) += other.get(state));
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DynamicView {
    pub min: u32,
    pub max: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProfileView {
    pub id: String,
    pub executor: Shape,
    pub task: Needs,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// Held by tasks, weighted by share.
    pub gpu_hours_held: Option<f64>,
    /// The same, weighted by measured utilisation.
    pub gpu_hours_used: Option<f64>,
    /// Held by executors with no task on them.
    pub gpu_hours_without_task: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReplayView {
    pub start: Time,
    pub end: Time,
    pub playing: bool,
    /// Log seconds for each real second.
    pub speed: f64,
}

/// A host, with the addresses that no executor of this source owns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkerView {
    pub id: String,
    pub host: String,
    pub resources: BTreeMap<String, Vec<SpareView>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SpareView {
    pub address: Address,
    /// `driver`, a request's id or another application. `None` when it is free.
    pub holder: Option<String>,
    /// Why no task may go here.
    pub blocked: Option<String>,
    pub device: Option<Reading>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExecutorView {
    pub id: String,
    pub host: String,
    pub state: ExecutorState,
    pub pid: Option<u32>,
    pub resources: BTreeMap<String, Vec<AddressView>>,
    pub cores: Option<f64>,
    pub cores_used: Option<f64>,
    /// How many tasks run on it.
    pub running: u32,
    pub started_at: Option<Time>,
    /// Set once it is known to be gone. It then holds nothing, whatever `resources` lists.
    pub ended_at: Option<Time>,
    /// When its manager will end it.
    pub expires_at: Option<Time>,
    /// Why it is draining, lost or gone.
    pub reason: Option<String>,
    /// Its manager's own name for it: a Slurm job, a pod, a container; or its Spark resource profile.
    pub origin: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AddressView {
    pub address: Address,
    /// The share that tasks hold, from 0 to 1.
    pub used: Option<f64>,
    pub tasks: Option<Vec<String>>,
    /// Why no new task may go here.
    pub blocked: Option<String>,
    /// Since when it has been held by a task but measured idle.
    pub idle_since: Option<Time>,
    pub device: Option<Reading>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RequestState {
    /// Not granted yet.
    Pending,
    /// Granted; the executor has not registered.
    Starting,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestView {
    pub id: String,
    pub state: RequestState,
    /// Why it waits, in the manager's own words where it has them.
    pub reason: String,
    pub shape: Option<Shape>,
    pub promise: Option<Promise>,
    pub requested_at: Option<Time>,
    /// Its manager's own name for it.
    pub origin: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TaskView {
    pub id: String,
    pub job: String,
    pub name: String,
    pub state: TaskState,
    pub executor: Option<String>,
    /// What it holds or held. Empty while it waits.
    pub addresses: Option<Resources>,
    /// Why it waits, or why it did not succeed.
    pub reason: Option<String>,
    /// The GPUs that it needs: a whole number, or its share of one.
    pub gpus: Option<f64>,
    /// How many times it has been started.
    pub attempts: u32,
    /// 128 plus the signal's number, if one ended it.
    pub exit_code: Option<i32>,
    pub submitted_at: Option<Time>,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobView {
    pub id: String,
    pub name: String,
    /// The command, quoted for a shell and cut if long.
    pub command: Option<String>,
    pub needs: Option<Needs>,
    pub priority: Option<i32>,
    pub counts: Counts,
    /// The indices that wait, as in `6-44`, cut if long.
    pub waiting: Option<String>,
    /// Why the first of them waits.
    pub reason: Option<String>,
    pub submitted_at: Option<Time>,
    pub ended_at: Option<Time>,
    pub gpu_hours_held: Option<f64>,
    pub gpu_hours_used: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Info,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EventView {
    /// Rises with each event.
    pub number: u64,
    pub at: Time,
    pub severity: Severity,
    pub text: String,
}
