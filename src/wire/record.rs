//! What passes between the scheduler and the store. These are the stored format: a field may be
//! added with a default, and any other change needs a migration.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Counts, EventView, JobView, Run, TaskView};
use crate::model::{Address, ExecutorId, Indices, JobId, Needs, Resources, Shape, Subject, TaskId, TaskState, Time};

/// One process for all time: a recycled pid has another start, or another boot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: i32,
    pub started: u64,
    pub boot: String,
}

/// GPU seconds, weighted by share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuTime {
    pub held: f64,
    /// `None` until there is telemetry.
    pub used: Option<f64>,
}

pub fn hours(seconds: f64) -> f64 {
    (seconds / 3600.0 * 1e6).round() / 1e6
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meta {
    pub last_job: u64,
    pub last_executor: u64,
    /// `None` after a clean stop: the next core takes it from its settings.
    pub target: Option<u32>,
    /// What the operator asked for while dynamic allocation is on.
    pub floor: u32,
    pub paused: bool,
    pub counts: Counts,
    pub gpu_time: GpuTime,
    /// GPU seconds of the executors that are gone.
    pub owned: f64,
    pub saved_at: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRecord {
    pub id: JobId,
    pub name: String,
    pub command: String,
    pub needs: Needs,
    pub time_limit: Option<Duration>,
    pub priority: i32,
    pub retries: u32,
    pub after: Vec<Subject>,
    /// The keeper of the `run` that it belongs to.
    pub caller: Option<ProcessId>,
    pub submitted_at: Time,
    pub ended_at: Option<Time>,
    pub counts: Counts,
    pub gpu_time: GpuTime,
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
pub struct Outcome {
    pub job: JobId,
    pub indices: Indices,
    /// `Pending` for a retry by hand.
    pub state: TaskState,
    /// It was queued again all the same.
    pub again: bool,
    pub at: Time,
    pub reason: Option<String>,
    pub attempt: Option<Attempt>,
}

impl Outcome {
    /// One that is no attempt's end.
    pub fn of_many(job: JobId, indices: Indices, state: TaskState, at: Time, reason: Option<String>) -> Self {
        Self { job, indices, state, again: false, at, reason, attempt: None }
    }

    /// The state that it leaves its tasks in.
    pub fn leaves(&self) -> TaskState {
        if self.again { TaskState::Pending } else { self.state }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub number: u32,
    pub executor: ExecutorId,
    pub addresses: Resources,
    pub started: Time,
    pub exit_code: Option<i32>,
}

/// A running task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub run: Run,
    pub executor: ExecutorId,
    /// Set once it has been told to stop: the state that it will end in, and why.
    pub stopping: Option<(TaskState, String)>,
}

/// Who started an executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tie {
    Local,
    Cluster,
    ByHand,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    /// Not put to the manager yet.
    Wanted,
    /// Put to the manager, which has not answered.
    Asking,
    Asked,
    Live,
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Leaving {
    /// Goes when it has no task, and is replaced.
    Outdated,
    /// Goes when it has no task, and lowers the target then.
    Drained,
    /// Has no task, and has been told to go.
    Dismissed,
    Killed,
}

/// A request, and the executor that it becomes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExecutorRecord {
    pub id: ExecutorId,
    pub tie: Tie,
    pub phase: Phase,
    pub leaving: Option<Leaving>,
    pub shape: Shape,
    pub host: String,
    pub pid: Option<u32>,
    pub nonce: Option<String>,
    pub origin: Option<String>,
    pub resources: Resources,
    pub cards: BTreeMap<Address, String>,
    pub isolated: bool,
    pub requested_at: Time,
    pub started_at: Option<Time>,
    pub expires_at: Option<Time>,
    pub ended_at: Option<Time>,
    pub reason: Option<String>,
}

/// What one transaction writes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changes {
    pub meta: Meta,
    pub jobs: Vec<JobRecord>,
    pub outcomes: Vec<Outcome>,
    /// `None` for a task that no longer runs.
    pub holdings: Vec<(TaskId, Option<Holding>)>,
    pub executors: Vec<ExecutorRecord>,
    pub events: Vec<EventView>,
}

/// What a starting core reads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Saved {
    pub meta: Meta,
    /// The unfinished ones, and the unsuccessful ones that those follow.
    pub jobs: Vec<JobHistory>,
    pub holdings: Vec<Holding>,
    /// Those not gone, and the latest that are.
    pub executors: Vec<ExecutorRecord>,
    pub events: Vec<EventView>,
}

impl JobRecord {
    pub fn view(&self) -> JobView {
        JobView {
            id: self.id.to_string(),
            name: self.name.clone(),
            command: Some(self.command.clone()),
            needs: Some(self.needs.clone()),
            priority: Some(self.priority),
            counts: self.counts,
            waiting: None,
            reason: None,
            submitted_at: Some(self.submitted_at),
            ended_at: self.ended_at,
            gpu_hours_held: Some(hours(self.gpu_time.held)),
            gpu_hours_used: self.gpu_time.used.map(hours),
        }
    }

    /// One of its tasks, before any attempt.
    pub fn task_view(&self, index: u32, state: TaskState, reason: Option<String>) -> TaskView {
        TaskView {
            id: self.id.task(index).to_string(),
            job: self.id.to_string(),
            name: self.name.clone(),
            state,
            executor: None,
            addresses: Some(Resources::new()),
            reason,
            gpus: Some(self.needs.gpus().as_f64()),
            attempts: 0,
            exit_code: None,
            submitted_at: Some(self.submitted_at),
            started_at: None,
            ended_at: None,
        }
    }

    /// One of its tasks, as `outcome` found it.
    pub fn outcome_view(&self, index: u32, outcome: &Outcome) -> TaskView {
        let mut view = self.task_view(index, outcome.state, outcome.reason.clone());
        view.ended_at = Some(outcome.at);
        if let Some(attempt) = &outcome.attempt {
            view.executor = Some(attempt.executor.to_string());
            view.addresses = Some(attempt.addresses.clone());
            view.attempts = attempt.number;
            view.exit_code = attempt.exit_code;
            view.started_at = Some(attempt.started);
        }
        view
    }
}
