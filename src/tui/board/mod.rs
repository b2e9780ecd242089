//! What the console knows: the mirrored snapshot, and all that is worked out from it once for each
//! change, so that drawing a frame touches only what is in view.

mod history;
mod item;
mod marks;
mod slots;

use std::collections::HashSet;

pub use history::{History, Sample};
pub use item::Item;
pub use marks::{Mark, Marks};
pub use slots::{Group, Slot, Slots};

use super::look::words::count;
use crate::api::{ExecutorView, Frame, JobView, RequestView, SettingView, Snapshot, Summary, TaskView};
use crate::mirror::alerts::{Alert, Patience, alerts};
use crate::model::text::joined;
use crate::model::{TaskState, Time};

pub struct Board {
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
    /// What a filter found at the source, and the places in it of the rows that `snapshot` lacks.
    found: Option<Snapshot>,
    more_tasks: Vec<usize>,
    more_jobs: Vec<usize>,
    patience: Patience,
    /// The snapshot has changed since the rest was worked out.
    behind: bool,
}

/// Returns whether anything but the time changed.
fn absorb(snapshot: &mut Snapshot, frame: Frame) -> bool {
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

impl Board {
    pub fn new(patience: Patience) -> Self {
        Self {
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
            behind: false,
        }
    }

    /// Takes a frame of the watch. `settle` must follow before anything is read.
    pub fn take(&mut self, frame: Frame) {
        self.behind |= absorb(&mut self.snapshot, frame);
        self.now = self.snapshot.taken_at;
    }

    /// Takes a frame of a filter's own watch, or forgets what it found.
    pub fn take_found(&mut self, frame: Option<Frame>) {
        self.behind |= match frame {
            Some(frame) => absorb(self.found.get_or_insert_with(blank), frame),
            None => self.found.take().is_some(),
        };
    }

    pub fn settle(&mut self) {
        if !std::mem::take(&mut self.behind) {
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

    /// A second has passed: graphs move on, and a wait may have become an alert.
    pub fn tick(&mut self, now: Time) {
        self.settle();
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
    pub fn is_over(&self) -> bool {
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

    pub fn task_named(&self, id: &str) -> Option<&TaskView> {
        self.holder(id).map(|(task, _)| task).or_else(|| self.tasks().find(|task| task.id == id))
    }

    pub fn job_named(&self, id: &str) -> Option<&JobView> {
        (0..self.job_count()).map(|at| self.job(at)).find(|job| job.id == id)
    }

    pub fn executor_named(&self, id: &str) -> Option<&ExecutorView> {
        self.snapshot.executors.iter().find(|executor| executor.id == id)
    }

    pub fn request_named(&self, id: &str) -> Option<&RequestView> {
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
            [] => slot.vacancy().into(),
            tasks => joined(tasks.iter().map(|task| self.titled(task)), ", "),
        };
        error.map(|error| format!("{holders}: {error}")).unwrap_or(holders)
    }

    /// `3 of 4 wanted`.
    pub fn executor_tally(&self) -> String {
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
        let group = task.executor.as_deref().and_then(|id| self.slots.group_named(id, false));
        let slots = group.map_or(0..0, |group| self.slots.groups[group].slots.clone());
        slots.map(|at| self.slot(at)).filter(|slot| slot.tasks.contains(&task.id))
    }
}
