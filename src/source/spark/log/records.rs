//! The fields of Spark's listener events that are read. Times are milliseconds since 1970.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;

use crate::source::spark::app::SparkResources;

#[derive(Deserialize)]
pub struct ApplicationStart {
    #[serde(rename = "App Name")]
    pub name: String,
    #[serde(rename = "App ID")]
    pub id: Option<String>,
    #[serde(rename = "Timestamp")]
    pub at: i64,
}

#[derive(Deserialize)]
pub struct ApplicationEnd {
    #[serde(rename = "Timestamp")]
    pub at: i64,
}

#[derive(Deserialize)]
pub struct Environment {
    #[serde(rename = "Spark Properties")]
    pub properties: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub struct ExecutorAdded {
    #[serde(rename = "Timestamp")]
    pub at: i64,
    #[serde(rename = "Executor ID")]
    pub id: String,
    #[serde(rename = "Executor Info")]
    pub info: ExecutorInfo,
}

#[derive(Deserialize)]
pub struct ExecutorInfo {
    #[serde(rename = "Host")]
    pub host: String,
    #[serde(rename = "Total Cores")]
    pub cores: u32,
    #[serde(rename = "Log Urls", default)]
    pub log_urls: BTreeMap<String, String>,
    #[serde(rename = "Resources", default)]
    pub resources: SparkResources,
    #[serde(rename = "Resource Profile Id", default)]
    pub profile: u32,
}

#[derive(Deserialize)]
pub struct ExecutorRemoved {
    #[serde(rename = "Timestamp")]
    pub at: i64,
    #[serde(rename = "Executor ID")]
    pub id: String,
    #[serde(rename = "Removed Reason")]
    pub reason: Option<String>,
}

#[derive(Deserialize)]
pub struct JobStart {
    #[serde(rename = "Job ID")]
    pub id: u32,
    #[serde(rename = "Submission Time")]
    pub at: i64,
    #[serde(rename = "Stage Infos")]
    pub stages: Vec<StageInfo>,
}

#[derive(Deserialize)]
pub struct JobEnd {
    #[serde(rename = "Job ID")]
    pub id: u32,
    #[serde(rename = "Completion Time")]
    pub at: i64,
}

#[derive(Deserialize)]
pub struct StageEvent {
    #[serde(rename = "Stage Info")]
    pub info: StageInfo,
}

#[derive(Deserialize)]
pub struct StageInfo {
    #[serde(rename = "Stage ID")]
    pub number: u32,
    #[serde(rename = "Stage Attempt ID")]
    pub attempt: u32,
    #[serde(rename = "Stage Name")]
    pub name: String,
    #[serde(rename = "Number of Tasks")]
    pub size: u32,
    #[serde(rename = "Resource Profile Id")]
    pub profile: Option<u32>,
    #[serde(rename = "Submission Time")]
    pub submitted: Option<i64>,
    #[serde(rename = "Completion Time")]
    pub completed: Option<i64>,
    #[serde(rename = "Failure Reason")]
    pub failure: Option<String>,
}

/// A task's start, or with `end` its end.
#[derive(Deserialize)]
pub struct TaskEvent<'a> {
    #[serde(rename = "Stage ID")]
    pub stage: u32,
    #[serde(rename = "Stage Attempt ID")]
    pub stage_attempt: u32,
    #[serde(rename = "Task End Reason", borrow)]
    pub end: Option<EndReason<'a>>,
    #[serde(rename = "Task Info", borrow)]
    pub info: TaskInfo<'a>,
}

#[derive(Deserialize)]
pub struct EndReason<'a> {
    #[serde(rename = "Reason", borrow)]
    pub reason: Cow<'a, str>,
    #[serde(rename = "Class Name")]
    pub class: Option<String>,
    /// Each kind of end has at most one of these.
    #[serde(rename = "Description", alias = "Loss Reason", alias = "Kill Reason", alias = "Message")]
    pub words: Option<String>,
}

#[derive(Deserialize)]
pub struct TaskInfo<'a> {
    #[serde(rename = "Task ID")]
    pub id: u64,
    #[serde(rename = "Index")]
    pub index: u32,
    #[serde(rename = "Attempt")]
    pub attempt: u32,
    #[serde(rename = "Launch Time")]
    pub launched: i64,
    #[serde(rename = "Executor ID", borrow)]
    pub executor: Cow<'a, str>,
    #[serde(rename = "Finish Time")]
    pub finished: i64,
}
