//! The replies of Spark's REST API, as far as they are read.

use std::collections::BTreeMap;

use chrono::NaiveDateTime;
use serde::{Deserialize, Deserializer};

use crate::api::ApplicationView;
use crate::model::{Counts, TaskState, Time};
use crate::source::spark::app::{App, DRIVER, Removal, SparkResources, StageId, Task, summary_line};
use crate::source::spark::profile::SparkProfile;

/// A time as the API writes it: `2027-01-02T18:21:20.671GMT`.
#[derive(Clone, Copy)]
pub struct Gmt(pub Time);

impl<'de> Deserialize<'de> for Gmt {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let time = NaiveDateTime::parse_from_str(&String::deserialize(from)?, "%Y-%m-%dT%H:%M:%S%.fGMT");
        Ok(Self(Time(time.map_err(serde::de::Error::custom)?.and_utc().timestamp_millis())))
    }
}

#[derive(Deserialize)]
pub struct Application {
    pub id: String,
    pub name: String,
    /// The latest first.
    pub attempts: Vec<Attempt>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub attempt_id: Option<String>,
    pub start_time: Gmt,
    pub end_time: Gmt,
    /// So far, in milliseconds.
    pub duration: i64,
    pub completed: bool,
}

impl From<Application> for ApplicationView {
    fn from(Application { id, name, attempts }: Application) -> Self {
        let is_finished = attempts.first().is_some_and(|attempt| attempt.completed);
        Self { id, name, state: if is_finished { "finished" } else { "running" }.into(), chosen: false }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Environment {
    pub spark_properties: Vec<(String, String)>,
    #[serde(default)]
    pub resource_profiles: Vec<SparkProfile>,
}

#[derive(Deserialize)]
pub struct Metrics {
    gauges: BTreeMap<String, serde_json::Value>,
}

impl Metrics {
    /// Only a driver with dynamic allocation has this gauge.
    pub fn target(&self) -> Option<u32> {
        let (_, gauge) = self.gauges.iter().find(|(name, _)| name.ends_with(".executors.numberTargetExecutors"))?;
        gauge["value"].as_u64()?.try_into().ok()
    }
}

/// An executor's task counters are not read: they go stale.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Executor {
    pub id: String,
    host_port: String,
    is_active: bool,
    total_cores: u32,
    add_time: Gmt,
    remove_time: Option<Gmt>,
    remove_reason: Option<String>,
    #[serde(default)]
    executor_logs: BTreeMap<String, String>,
    #[serde(default)]
    resources: SparkResources,
    #[serde(default)]
    resource_profile_id: u32,
    #[serde(default)]
    is_excluded: bool,
}

impl Executor {
    /// `now` stands in for a time of removal that Spark has not set yet.
    pub fn enter(self, app: &mut App, now: Time) {
        let executor = app.executor_mut(&self.id);
        executor.host = self.host_port.rsplit_once(':').map_or(&*self.host_port, |(host, _)| host).into();
        executor.added = (self.id != DRIVER).then_some(self.add_time.0);
        executor.removed = (!self.is_active).then(|| {
            let reason = self.remove_reason.as_deref().unwrap_or("no reason given");
            Removal::new(self.remove_time.map_or(now, |time| time.0), reason)
        });
        (executor.cores, executor.profile) = (self.total_cores, self.resource_profile_id);
        (executor.resources, executor.log_urls) = (self.resources.into(), self.executor_logs);
        executor.is_excluded = self.is_excluded;
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stage {
    pub status: String,
    stage_id: u32,
    attempt_id: u32,
    pub name: String,
    pub num_tasks: u32,
    num_active_tasks: i32,
    num_complete_tasks: i32,
    num_failed_tasks: i32,
    num_killed_tasks: i32,
    num_completed_indices: i32,
    pub submission_time: Option<Gmt>,
    pub completion_time: Option<Gmt>,
    pub failure_reason: Option<String>,
    pub resource_profile_id: Option<u32>,
}

impl Stage {
    pub fn id(&self) -> StageId {
        StageId { number: self.stage_id, attempt: self.attempt_id }
    }

    pub fn tally(&self) -> Counts {
        // A counter falls below zero when Spark has dropped events.
        let count = |counter: i32| u64::try_from(counter).unwrap_or(0);
        let running = count(self.num_active_tasks);
        let left = u64::from(self.num_tasks).saturating_sub(count(self.num_completed_indices) + running);
        Counts {
            pending: if self.status == "ACTIVE" { left } else { 0 },
            running,
            succeeded: count(self.num_complete_tasks),
            failed: count(self.num_failed_tasks),
            cancelled: count(self.num_killed_tasks),
            lost: 0,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskRow {
    pub task_id: u64,
    index: u32,
    attempt: u32,
    launch_time: Gmt,
    duration: Option<i64>,
    executor_id: String,
    status: String,
    error_message: Option<String>,
}

impl TaskRow {
    pub fn state(&self) -> TaskState {
        match self.status.as_str() {
            "SUCCESS" => TaskState::Succeeded,
            "FAILED" => TaskState::Failed,
            "KILLED" => TaskState::Cancelled,
            _ => TaskState::Running,
        }
    }

    pub fn task(self, app: &mut App) -> Task {
        let (started, state) = (self.launch_time.0, self.state());
        Task {
            id: self.task_id,
            index: self.index,
            attempt: self.attempt,
            executor: app.position(&self.executor_id),
            started,
            ended: state.has_ended().then(|| Time(started.0.saturating_add(self.duration.unwrap_or(0).max(0)))),
            state,
            reason: self.error_message.map(|message| summary_line(&message).into()),
        }
    }
}
