//! The view model itself, which `App` and the router change and every component reads.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::history::History;
use super::marks::{Mark, Marks};
use super::slots::{Slot, Slots};
use crate::api::{ExecutorView, Frame, JobView, RequestView, SettingView, Snapshot, Summary, TaskView};
use crate::mirror::alerts::{Alert, Patience, alerts};
use crate::model::text::joined;
use crate::model::{Error, TaskState, Time};
use crate::tui::render::format::count;

/// A live source sends a frame every 5 seconds, so this much silence means that the source is gone.
const SILENCE: Duration = Duration::from_secs(12);

#[rustfmt::skip]
pub enum Connection {
    /// No frame has come yet.
    Connecting { error: Option<String> },
    Live { last_frame: Instant },
    Stale { last_frame: Instant, reason: String },
}

pub struct ViewModel {
    pub connection: Connection,
    pub read_only: bool,
    /// This machine's time at the latest event.
    pub clock: Instant,
    pub snapshot: Snapshot,
    /// The source's time, carried on between its frames.
    pub now: Time,
    /// Rises whenever a list may have changed.
    pub version: u64,
    pub slots: Slots,
    pub marks: Marks,
    pub history: History,
    pub alerts: Vec<Alert>,
    /// `None` until the source has answered.
    pub settings: Option<Result<Vec<SettingView>, String>>,
    /// What a filter found at the source, and the places in that of the rows that `snapshot` lacks.
    found: Option<Snapshot>,
    more_tasks: Vec<usize>,
    more_jobs: Vec<usize>,
    patience: Patience,
    /// The snapshot has changed since the rest was derived.
    dirty: bool,
}

/// Returns whether anything but the time changed.
fn apply_frame(snapshot: &mut Snapshot, frame: Frame) -> bool {
    match frame {
        Frame::Delta(delta) => crate::mirror::apply(snapshot, *delta),
        Frame::Snapshot(whole) => {
            *snapshot = *whole;
            true
        }
    }
}

fn missing<T>(found: &[T], listed: &[T], id: impl Fn(&T) -> &str) -> Vec<usize> {
    let listed: HashSet<&str> = listed.iter().map(&id).collect();
    (0..found.len()).filter(|&at| !listed.contains(id(&found[at]))).collect()
}

fn blank() -> Snapshot {
    Snapshot::new(Time::default(), Summary::default())
}

impl ViewModel {
    pub fn new(patience: Patience, read_only: bool, clock: Instant) -> Self {
        Self {
            connection: Connection::Connecting { error: None },
            read_only,
            clock,
            snapshot: blank(),
            now: Time::default(),
            version: 0,
            slots: Slots::default(),
            marks: Marks::default(),
            history: History::default(),
            alerts: Vec::new(),
            settings: None,
            found: None,
            more_tasks: Vec::new(),
            more_jobs: Vec::new(),
            patience,
            dirty: false,
        }
    }

    pub fn set_clock(&mut self, clock: Instant) {
        self.clock = clock;
    }

    pub fn is_connecting(&self) -> bool {
        matches!(self.connection, Connection::Connecting { .. })
    }

    /// Applies a frame of the watch. `refresh` must follow before anything derived is read.
    pub fn apply(&mut self, frame: Frame) {
        self.dirty |= apply_frame(&mut self.snapshot, frame);
        self.now = self.snapshot.taken_at;
        if self.is_connecting() {
            self.advance(self.now);
        }
        self.connection = Connection::Live { last_frame: self.clock };
    }

    pub fn disconnect(&mut self, reason: String) {
        self.connection = match self.connection {
            Connection::Connecting { .. } => Connection::Connecting { error: Some(reason) },
            Connection::Live { last_frame } | Connection::Stale { last_frame, .. } => {
                Connection::Stale { last_frame, reason }
            }
        };
    }

    pub fn apply_search_results(&mut self, frame: Frame) {
        self.dirty |= apply_frame(self.found.get_or_insert_with(blank), frame);
    }

    pub fn clear_search_results(&mut self) {
        self.dirty |= self.found.take().is_some();
    }

    pub fn set_settings(&mut self, answer: Result<Vec<SettingView>, Error>) {
        self.settings = Some(answer.map_err(|error| error.message));
        self.version += 1;
    }

    pub fn refresh(&mut self) {
        if !std::mem::take(&mut self.dirty) {
            return;
        }
        let (snapshot, found) = (&self.snapshot, self.found.as_ref());
        self.more_tasks = found.map_or_else(Vec::new, |found| missing(&found.tasks, &snapshot.tasks, |task| &task.id));
        self.more_jobs = found.map_or_else(Vec::new, |found| missing(&found.jobs, &snapshot.jobs, |job| &job.id));
        self.marks.update(&snapshot.tasks);
        self.slots = Slots::of(snapshot);
        self.alerts = alerts(snapshot, self.now, self.patience);
        self.slots.flag(snapshot, &self.alerts);
        self.version += 1;
    }

    /// A second has passed.
    pub fn tick(&mut self) {
        let Connection::Live { last_frame } = self.connection else { return };
        let age = self.clock.saturating_duration_since(last_frame);
        if self.summary().replay.is_some() {
            self.advance(self.snapshot.taken_at);
        } else if age > SILENCE {
            self.disconnect("the source has stopped answering".into());
        } else {
            self.advance(self.snapshot.taken_at + age);
        }
    }

    /// Graphs move on, and a wait may have become an alert.
    fn advance(&mut self, now: Time) {
        self.refresh();
        self.now = now;
        self.history.sample(&self.snapshot, &self.slots, now);
        let alerts = alerts(&self.snapshot, now, self.patience);
        if alerts != self.alerts {
            self.slots.flag(&self.snapshot, &alerts);
            self.alerts = alerts;
            self.version += 1;
        }
    }

    pub fn summary(&self) -> &Summary {
        &self.snapshot.summary
    }

    /// An event log at its end, with nothing left on the map.
    pub fn is_replay_over(&self) -> bool {
        self.slots.groups.is_empty() && self.summary().replay.is_some_and(|replay| self.now >= replay.end)
    }

    pub fn slot(&self, at: usize) -> Slot<'_> {
        self.slots.get(&self.snapshot, at)
    }

    pub fn task_count(&self) -> usize {
        self.snapshot.tasks.len() + self.more_tasks.len()
    }

    pub fn job_count(&self) -> usize {
        self.snapshot.jobs.len() + self.more_jobs.len()
    }

    /// The listed tasks come first, then those that a filter found.
    pub fn task(&self, at: usize) -> &TaskView {
        match (at.checked_sub(self.snapshot.tasks.len()), &self.found) {
            (Some(more), Some(found)) => &found.tasks[self.more_tasks[more]],
            _ => &self.snapshot.tasks[at],
        }
    }

    pub fn job(&self, at: usize) -> &JobView {
        match (at.checked_sub(self.snapshot.jobs.len()), &self.found) {
            (Some(more), Some(found)) => &found.jobs[self.more_jobs[more]],
            _ => &self.snapshot.jobs[at],
        }
    }

    pub fn tasks(&self) -> impl Iterator<Item = &TaskView> {
        (0..self.task_count()).map(|at| self.task(at))
    }

    pub fn running(&self) -> impl Iterator<Item = &TaskView> {
        self.snapshot.tasks.iter().filter(|task| task.state == TaskState::Running)
    }

    pub fn running_on<'a>(&'a self, executor: &'a str) -> impl Iterator<Item = &'a TaskView> {
        self.running().filter(move |task| task.executor.as_deref() == Some(executor))
    }

    /// A running task and its mark.
    pub fn holder(&self, id: &str) -> Option<(&TaskView, Mark)> {
        self.marks.get(id).map(|(at, mark)| (&self.snapshot.tasks[at], mark))
    }

    pub fn find_task(&self, id: &str) -> Option<&TaskView> {
        self.holder(id).map(|(task, _)| task).or_else(|| self.tasks().find(|task| task.id == id))
    }

    pub fn find_job(&self, id: &str) -> Option<&JobView> {
        (0..self.job_count()).map(|at| self.job(at)).find(|job| job.id == id)
    }

    pub fn find_executor(&self, id: &str) -> Option<&ExecutorView> {
        self.snapshot.executors.iter().find(|executor| executor.id == id)
    }

    pub fn find_request(&self, id: &str) -> Option<&RequestView> {
        self.snapshot.requests.iter().find(|request| request.id == id)
    }

    /// `12.0 finetune`.
    pub fn titled(&self, task: &str) -> String {
        self.holder(task).map_or_else(|| task.into(), |(task, _)| format!("{} {}", task.id, task.name))
    }

    /// Who has an address, or why nobody can, in words.
    pub fn holders(&self, slot: &Slot) -> String {
        let error = slot.device.and_then(|device| device.lost.as_deref()).or(slot.blocked);
        let holders = match slot.tasks {
            [] => slot.status().into(),
            tasks => joined(tasks.iter().map(|task| self.titled(task)), ", "),
        };
        error.map(|error| format!("{holders}: {error}")).unwrap_or(holders)
    }

    /// `3 of 4 wanted`.
    pub fn executor_summary(&self) -> String {
        let live = count(self.slots.totals.executors as u64);
        let wanted = self.summary().target.map(|target| format!(" of {} wanted", count(target.into())));
        let dynamic = self.summary().dynamic_allocation.as_ref().map(|range| match range.max {
            Some(max) => format!(", dynamic {}-{max}", range.min),
            None => format!(", dynamic {}+", range.min),
        });
        [Some(live), wanted, dynamic].into_iter().flatten().collect()
    }

    /// The addresses that a running task holds.
    pub fn slots_of<'a>(&'a self, task: &'a TaskView) -> impl Iterator<Item = Slot<'a>> {
        let group = task.executor.as_deref().and_then(|id| self.slots.find_group(id, false));
        let slots = group.map_or(0..0, |group| self.slots.groups[group].slots.clone());
        slots.map(|at| self.slot(at)).filter(|slot| slot.tasks.contains(&task.id))
    }
}
