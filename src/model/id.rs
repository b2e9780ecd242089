//! The ids of a core's jobs, tasks and executors.

use std::fmt;
use std::str::FromStr;

use derive_more::Display;
use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[derive(SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[rustfmt::skip]
#[schemars(with = "String", description = "A job: 12")]
pub struct JobId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[derive(SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[rustfmt::skip]
#[schemars(with = "String", description = "A task: 12.0")]
#[display("{job}.{index}")]
pub struct TaskId {
    pub job: JobId,
    pub index: u32,
}

/// A request keeps its number when it is granted: `r4` becomes executor `4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[derive(SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[rustfmt::skip]
#[schemars(with = "String", description = "An executor: 4")]
pub struct ExecutorId(pub u64);

/// What a user names on the command line: a whole job, or one of its tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[rustfmt::skip]
#[schemars(with = "String", description = "A job or a task: 12 or 12.0")]
pub struct TaskSelector {
    pub job: JobId,
    pub index: Option<u32>,
}

impl JobId {
    /// Every id that a task of the job could have.
    pub fn all_tasks(self) -> std::ops::RangeInclusive<TaskId> {
        self.task(0)..=self.task(u32::MAX)
    }

    pub fn task(self, index: u32) -> TaskId {
        TaskId { job: self, index }
    }
}

impl ExecutorId {
    /// Its name among all cores' executors, by which its manager and its processes' marks know it.
    pub fn under(self, prefix: &str) -> String {
        format!("{prefix}-{self}")
    }

    pub fn as_request(self) -> String {
        format!("r{self}")
    }
}

impl TaskSelector {
    pub fn task(self) -> Option<TaskId> {
        self.index.map(|index| self.job.task(index))
    }

    pub fn covers(self, task: TaskId) -> bool {
        self.job == task.job && self.index.is_none_or(|index| index == task.index)
    }
}

impl From<JobId> for TaskSelector {
    fn from(job: JobId) -> Self {
        Self { job, index: None }
    }
}

impl From<TaskId> for TaskSelector {
    fn from(task: TaskId) -> Self {
        Self { job: task.job, index: Some(task.index) }
    }
}

impl FromStr for TaskSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || -> Option<Self> {
            let (job, index) = match text.trim().split_once('.') {
                Some((job, index)) => (job, Some(index.parse().ok()?)),
                None => (text.trim(), None),
            };
            // Ids are stored as SQLite integers, which are signed.
            Some(Self { job: JobId(u64::try_from(job.parse::<i64>().ok()?).ok()?), index })
        };
        read().ok_or_else(|| format!("{text:?} is not an id; a job is like 12, a task like 12.0"))
    }
}

impl FromStr for JobId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse()? {
            TaskSelector { job, index: None } => Ok(job),
            TaskSelector { job, .. } => Err(format!("{text} is a task; its job is {job}")),
        }
    }
}

impl FromStr for TaskId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<TaskSelector>()?.task().ok_or_else(|| format!("{text} is a job, not a task"))
    }
}

impl FromStr for ExecutorId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.strip_prefix('r').unwrap_or(text).parse();
        number.map(Self).map_err(|_| format!("{text:?} is not an id; an executor is like 4, a request like r4"))
    }
}

impl fmt::Display for TaskSelector {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.task() {
            Some(task) => task.fmt(to),
            None => self.job.fmt(to),
        }
    }
}
