//! The history of one Spark application. Every fact carries its time, so any moment can be shown.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use serde::Deserialize;

use super::profile::Profile;
use super::settings::Settings;
use crate::model::{Address, Counts, ExecutorState, Needs, Resources, TaskState, Time};

/// Spark lists its driver among the executors, under this id.
pub const DRIVER: &str = "driver";

#[derive(Default)]
pub struct App {
    pub id: String,
    pub name: String,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    pub settings: Settings,
    pub profiles: BTreeMap<u32, Profile>,
    /// Tasks refer to these by position.
    pub executors: Vec<Executor>,
    positions: HashMap<String, u32>,
    pub stages: BTreeMap<StageId, Stage>,
    /// Spark has forgotten some of its stages.
    pub has_gaps: bool,
    /// What the plugin saw each task hold, by task id.
    pub reported: BTreeMap<u64, Arc<Resources>>,
}

#[derive(Default)]
pub struct Executor {
    pub id: String,
    pub host: String,
    pub cores: u32,
    pub resources: Resources,
    pub profile: u32,
    /// `None` for the driver, and for one that is known only because a task names it.
    pub added: Option<Time>,
    pub removed: Option<Removal>,
    pub is_excluded: bool,
    /// The driver has told it to go.
    pub is_leaving: bool,
    pub log_urls: BTreeMap<String, String>,
}

pub struct Removal {
    pub at: Time,
    pub state: ExecutorState,
    pub reason: String,
}

/// One attempt at a stage. It reads `s3`, and `s3r1` for the first retry, so that no task has the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StageId {
    pub number: u32,
    pub attempt: u32,
}

#[derive(Default)]
pub struct Stage {
    pub name: String,
    pub size: u32,
    pub profile: Option<u32>,
    /// When a job first named it.
    pub announced: Option<Time>,
    pub submitted: Option<Time>,
    pub ended: Option<Time>,
    pub failure: Option<String>,
    /// In order of id.
    pub tasks: Vec<Task>,
    /// Spark's own counts. Set only while `tasks` is not the whole list.
    pub tally: Option<Counts>,
    /// When a task's output was lost with its executor, so that its index waited again. By task id.
    pub undone: BTreeMap<u64, Time>,
}

/// One attempt at one index of a stage.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub id: u64,
    pub index: u32,
    pub attempt: u32,
    pub executor: u32,
    pub started: Time,
    pub ended: Option<Time>,
    /// The task's latest state.
    pub state: TaskState,
    pub reason: Option<Box<str>>,
}

/// Addresses as Spark writes them: `{"gpu":{"name":"gpu","addresses":["0"]}}`.
#[derive(Default, Deserialize)]
pub struct SparkResources(BTreeMap<String, AddressList>);

#[derive(Deserialize)]
struct AddressList {
    addresses: Vec<Address>,
}

impl From<SparkResources> for Resources {
    fn from(resources: SparkResources) -> Self {
        resources.0.into_iter().map(|(name, list)| (name, list.addresses)).collect()
    }
}

/// The part of one of Spark's messages that fits in a table: the line before its stack trace, or for Python
/// the line after.
pub fn summary_line(message: &str) -> String {
    let mut lines = message.trim_start().lines();
    let first = lines.next().unwrap_or_default();
    let is_python = first.ends_with("Traceback (most recent call last):");
    let exception = is_python.then(|| lines.find(|line| line.starts_with(char::is_alphabetic))).flatten();
    exception.unwrap_or(first).chars().take(300).collect()
}

impl fmt::Display for StageId {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.attempt {
            0 => write!(to, "s{}", self.number),
            attempt => write!(to, "s{}r{attempt}", self.number),
        }
    }
}

impl Removal {
    /// Spark gives only words. These are the ones that it uses for an executor that was asked to go.
    pub fn new(at: Time, reason: &str) -> Self {
        let words = reason.to_lowercase();
        let was_asked = ["killed by driver", "decommission", "explicit termination request"]
            .iter()
            .any(|sign| words.contains(sign));
        Self {
            at,
            state: if was_asked { ExecutorState::Exited } else { ExecutorState::Lost },
            reason: summary_line(reason),
        }
    }
}

impl Executor {
    pub fn removal_by(&self, at: Time) -> Option<&Removal> {
        self.removed.as_ref().filter(|removal| removal.at <= at)
    }

    pub fn is_live_at(&self, at: Time) -> bool {
        self.added.is_some_and(|added| added <= at) && self.removal_by(at).is_none()
    }

    pub fn addresses(&self, resource: &str) -> &[Address] {
        self.resources.get(resource).map_or(&[], Vec::as_slice)
    }
}

impl Task {
    pub fn end_by(&self, at: Time) -> Option<Time> {
        self.ended.filter(|&ended| ended <= at)
    }

    /// `None` before it started.
    pub fn state_at(&self, at: Time) -> Option<TaskState> {
        (self.started <= at).then(|| self.end_by(at).map_or(TaskState::Running, |_| self.state))
    }

    fn end(&mut self, at: Time, state: TaskState, reason: String) {
        (self.ended, self.state, self.reason) = (Some(at.max(self.started)), state, Some(reason.into()));
    }
}

impl App {
    /// The position of this executor, which is entered if it is new.
    pub fn position(&mut self, id: &str) -> u32 {
        if let Some(&position) = self.positions.get(id) {
            return position;
        }
        let position = self.executors.len() as u32;
        self.executors.push(Executor { id: id.into(), ..Executor::default() });
        self.positions.insert(id.into(), position);
        position
    }

    pub fn executor_mut(&mut self, id: &str) -> &mut Executor {
        let position = self.position(id);
        &mut self.executors[position as usize]
    }

    pub fn executor_of(&self, task: &Task) -> &Executor {
        &self.executors[task.executor as usize]
    }

    pub fn needs(&self, stage: &Stage) -> Option<&Needs> {
        Some(&self.profiles.get(&stage.profile?)?.task)
    }

    /// What a task holds of one resource, if the plugin said or if there was no choice.
    pub fn held<'a>(&'a self, stage: &Stage, task: &Task, resource: &str) -> Option<&'a [Address]> {
        if let Some(reported) = self.reported.get(&task.id) {
            return Some(reported.get(resource).map_or(&[], Vec::as_slice));
        }
        let Some(amount) = self.needs(stage)?.resources.get(resource) else { return Some(&[]) };
        let owned = self.executor_of(task).addresses(resource);
        (owned.len() == amount.devices() as usize).then_some(owned)
    }

    /// Ends what Spark leaves open: tasks of a dead executor, and everything in an ended application.
    pub fn end_unfinished(&mut self) {
        for stage in self.stages.values_mut() {
            stage.ended = stage.ended.or(self.ended);
            for task in stage.tasks.iter_mut().filter(|task| task.ended.is_none()) {
                let executor = &self.executors[task.executor as usize];
                if let Some(removal) = &executor.removed {
                    let reason = format!("lost with executor {}: {}", executor.id, removal.reason);
                    task.end(removal.at, TaskState::Failed, reason);
                } else if let Some(ended) = self.ended {
                    task.end(ended, TaskState::Cancelled, "the application ended first".into());
                }
            }
        }
        let Some(at) = self.ended else { return };
        for executor in &mut self.executors {
            let reason = "the application ended".into();
            executor.removed.get_or_insert(Removal { at, state: ExecutorState::Exited, reason });
        }
    }

    /// The times of the first and the last fact.
    pub fn period(&self) -> Option<(Time, Time)> {
        let executors =
            self.executors.iter().flat_map(|executor| [executor.added, executor.removed.as_ref().map(|it| it.at)]);
        let stages = self.stages.values().flat_map(|stage| {
            let tasks = stage.tasks.iter().flat_map(|task| [Some(task.started), task.ended]);
            tasks.chain([stage.announced, stage.submitted, stage.ended])
        });
        let times = executors.chain(stages).chain([self.started, self.ended]).flatten();
        times.map(|time| (time, time)).reduce(|(first, last), (time, _)| (first.min(time), last.max(time)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_yarn_container_that_the_driver_released_has_exited_and_is_not_lost() {
        let state = |reason| Removal::new(Time(0), reason).state;
        assert_eq!(
            state("Container container_1_01_2 exited from explicit termination request."),
            ExecutorState::Exited
        );
        assert_eq!(state("Container container_1_01_2 on host: n1 was preempted."), ExecutorState::Lost);
    }

    #[test]
    fn the_summary_of_a_stack_trace_is_its_exception() {
        assert_eq!(summary_line("java.io.IOException: full\n\tat a.B.c(B.java:1)"), "java.io.IOException: full");
        let python =
            "PythonException: Traceback (most recent call last):\n  File \"a.py\"\n    f()\nKeyError: 3\n\n\tat a.B";
        assert_eq!(summary_line(python), "KeyError: 3");
    }
}
