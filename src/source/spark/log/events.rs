//! Spark's listener events, one JSON object a line, and what each adds to an application's history.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::from_slice;

use super::records::{
    ApplicationEnd, ApplicationStart, EndReason, Environment, ExecutorAdded, ExecutorRemoved, JobEnd, JobStart,
    StageEvent, StageInfo, TaskEvent,
};
use crate::model::{TaskState, Time};
use crate::source::spark::app::{App, DRIVER, Removal, Stage, StageId, Task, summary_line};
use crate::source::spark::profile::SparkProfile;

/// How the names begin of Spark's events that say nothing about resources.
const IGNORED_EVENTS: [&str; 12] = [
    "SparkListenerLogStart",
    "SparkListenerBlockManager",
    "SparkListenerBlockUpdated",
    "SparkListenerUnpersistRDD",
    "SparkListenerTaskGettingResult",
    "SparkListenerExecutorMetricsUpdate",
    "SparkListenerStageExecutorMetrics",
    "org.apache.spark.scheduler.SparkListener",
    "org.apache.spark.sql.execution.ui.SparkListener",
    "org.apache.spark.sql.streaming.StreamingQueryListener",
    "org.apache.spark.sql.connect.service.SparkListener",
    "org.apache.spark.sql.catalyst.catalog.",
];

pub enum Outcome {
    Understood,
    Damaged,
    Unknown(String),
}

pub struct Recorder {
    pub app: App,
    /// The stages of each job that has not ended.
    jobs: BTreeMap<u32, Vec<StageId>>,
    /// How many of those jobs name each stage number.
    wanted_by: HashMap<u32, u32>,
    /// The time of the last task event, for an event that has none of its own.
    clock: Time,
    metrics: Finder<'static>,
    head: Vec<u8>,
}

impl Default for Recorder {
    fn default() -> Self {
        Self {
            app: App::default(),
            jobs: BTreeMap::new(),
            wanted_by: HashMap::new(),
            clock: Time::default(),
            metrics: Finder::new(br#","Accumulables":"#),
            head: Vec::new(),
        }
    }
}

/// Spark writes the type first, so most lines can be skipped without being parsed.
fn event_type(line: &[u8]) -> Option<Cow<'_, str>> {
    #[derive(Deserialize)]
    struct Typed {
        #[serde(rename = "Event")]
        name: String,
    }
    match line.strip_prefix(br#"{"Event":""#) {
        Some(rest) => str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok().map(Cow::from),
        None => from_slice::<Typed>(line).ok().map(|typed| typed.name.into()),
    }
}

impl Recorder {
    pub fn record(&mut self, line: &[u8]) -> Outcome {
        let Some(name) = event_type(line).filter(|_| line.ends_with(b"}")) else { return Outcome::Damaged };
        let recorded = match name.strip_prefix("SparkListener").unwrap_or_default() {
            "TaskStart" | "TaskEnd" => self.task_line(line),
            "StageSubmitted" | "StageCompleted" => from_slice(line).map(|StageEvent { info }| self.stage(info)),
            "JobStart" => from_slice(line).map(|job| self.job_start(job)),
            "JobEnd" => from_slice(line).map(|job| self.job_end(job)),
            "ExecutorAdded" => from_slice(line).map(|added| self.executor_added(added)),
            "ExecutorRemoved" => from_slice(line).map(|ExecutorRemoved { at, id, reason }| {
                let removal = Removal::new(Time(at), reason.as_deref().unwrap_or("no reason given"));
                self.app.executor_mut(&id).removed.get_or_insert(removal);
            }),
            "ResourceProfileAdded" => from_slice(line).map(|it: SparkProfile| it.enter(&mut self.app.profiles)),
            "EnvironmentUpdate" => {
                from_slice(line).map(|Environment { properties }| self.app.settings = properties.into_iter().collect())
            }
            "ApplicationStart" => from_slice(line).map(|ApplicationStart { name, id, at }| {
                (self.app.name, self.app.id, self.app.started) = (name, id.unwrap_or_default(), Some(Time(at)));
            }),
            "ApplicationEnd" => from_slice(line).map(|ApplicationEnd { at }| self.app.ended = Some(Time(at))),
            _ if IGNORED_EVENTS.iter().any(|start| name.starts_with(start)) => Ok(()),
            _ => return Outcome::Unknown(summary_line(&name)),
        };
        if recorded.is_ok() { Outcome::Understood } else { Outcome::Damaged }
    }

    /// Nine tenths of a task's line are metrics, and they come last: the line is closed where they begin.
    fn task_line(&mut self, line: &[u8]) -> serde_json::Result<()> {
        let mut head = std::mem::take(&mut self.head);
        head.clear();
        head.extend_from_slice(&line[..self.metrics.find(line).unwrap_or(0)]);
        head.extend_from_slice(b"}}");
        let recorded = from_slice(&head).or_else(|_| from_slice(line)).map(|event| self.task(event));
        self.head = head;
        recorded
    }

    fn task(&mut self, TaskEvent { stage, stage_attempt, end, info }: TaskEvent) {
        let started = Time(info.launched);
        let ended = end.as_ref().map(|_| Time(info.finished).max(started));
        self.clock = self.clock.max(ended.unwrap_or(started));
        let executor = self.app.position(&info.executor);
        // Spark drops events when its queue is full, so a task may be the first word of its stage.
        let stage = self.app.stages.entry(StageId { number: stage, attempt: stage_attempt }).or_default();
        stage.submitted.get_or_insert(started);
        if end.as_ref().is_some_and(|end| end.reason == "Resubmitted") {
            stage.undone.insert(info.id, self.clock);
            return;
        }
        let (state, reason) = end.map_or((TaskState::Running, None), outcome);
        let task =
            Task { id: info.id, index: info.index, attempt: info.attempt, executor, started, ended, state, reason };
        match stage.tasks.binary_search_by_key(&task.id, |task| task.id) {
            Ok(place) if stage.tasks[place].ended.is_none() => stage.tasks[place] = task,
            Ok(_) => {}
            Err(place) => stage.tasks.insert(place, task),
        }
    }

    fn enter(&mut self, info: &StageInfo) -> &mut Stage {
        self.app.stages.entry(StageId { number: info.number, attempt: info.attempt }).or_default()
    }

    fn stage(&mut self, info: StageInfo) {
        let stage = self.enter(&info);
        (stage.name, stage.size, stage.profile) = (summary_line(&info.name), info.size, info.profile);
        stage.submitted = info.submitted.map(Time).or(stage.submitted);
        stage.ended = info.completed.map(Time);
        stage.failure = info.failure.as_deref().map(summary_line);
        if stage.ended.is_some() {
            stage.tasks.shrink_to_fit();
        }
    }

    fn job_start(&mut self, JobStart { id, at, stages }: JobStart) {
        for info in stages {
            self.jobs.entry(id).or_default().push(StageId { number: info.number, attempt: info.attempt });
            *self.wanted_by.entry(info.number).or_default() += 1;
            let stage = self.enter(&info);
            if stage.submitted.is_none() {
                stage.announced.get_or_insert(Time(at));
                self.stage(info);
            }
        }
    }

    /// A stage that never began, and that no other job waits for, was skipped.
    fn job_end(&mut self, JobEnd { id, at }: JobEnd) {
        for id in self.jobs.remove(&id).unwrap_or_default() {
            let jobs = self.wanted_by.entry(id.number).and_modify(|jobs| *jobs -= 1).or_default();
            if let Some(stage) = self.app.stages.get_mut(&id).filter(|stage| *jobs == 0 && stage.submitted.is_none()) {
                stage.ended = Some(Time(at));
            }
        }
    }

    fn executor_added(&mut self, ExecutorAdded { at, id, info }: ExecutorAdded) {
        let executor = self.app.executor_mut(&id);
        executor.added = (id != DRIVER).then_some(Time(at));
        (executor.host, executor.cores, executor.profile) = (info.host, info.cores, info.profile);
        (executor.resources, executor.log_urls) = (info.resources.into(), info.log_urls);
    }
}

fn outcome(end: EndReason) -> (TaskState, Option<Box<str>>) {
    let state = match &*end.reason {
        "Success" => return (TaskState::Succeeded, None),
        "TaskKilled" | "TaskCommitDenied" => TaskState::Cancelled,
        _ => TaskState::Failed,
    };
    let kind = end.class.as_deref().unwrap_or(&end.reason);
    (state, Some(summary_line(&end.words.map_or_else(|| kind.into(), |words| format!("{kind}: {words}"))).into()))
}
