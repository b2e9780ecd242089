//! From an application's history to what viewers see at one moment.

mod events;
mod executors;
mod stages;
mod tasks;
mod timeline;

pub use timeline::timeline;

use super::app::App;
use crate::api::{DriverView, ProfileView, Selection, Snapshot, SourceView, Summary, Usage};
use crate::model::{Counts, GPU, Resources, Time};
use stages::{Running, StageStatus};

/// An application as it stood at one time.
pub struct AppView<'a> {
    app: &'a App,
    at: Time,
    /// The stages known by then, in order of id.
    stages: Vec<StageStatus<'a>>,
    /// By executor position.
    running: Vec<Vec<Running<'a>>>,
    lists_all_running: bool,
    /// The GPU-hours that tasks have held, by executor position. `None` if any task's part is unknown.
    hours_held: Option<Vec<f64>>,
}

fn hours(from: Time, to: Time) -> f64 {
    to.since(from).as_secs_f64() / 3600.0
}

/// The `most` items with the greatest keys, greatest first.
fn greatest<T, K: Ord>(mut items: Vec<T>, most: usize, key: impl Fn(&T) -> K) -> Vec<T> {
    if most < items.len() {
        items.select_nth_unstable_by(most, |a, b| key(b).cmp(&key(a)));
        items.truncate(most);
    }
    items.sort_by_key(|item| std::cmp::Reverse(key(item)));
    items
}

/// Collects one list of a snapshot, and names it in `cut` if the limit leaves rows out.
pub fn limited<T>(name: &str, mut rows: impl Iterator<Item = T>, limit: usize, cut: &mut Vec<String>) -> Vec<T> {
    let kept = rows.by_ref().take(limit).collect();
    cut.extend(rows.next().map(|_| name.into()));
    kept
}

impl AppView<'_> {
    /// `source` says what the caller can do; the application's name and manager are added to it.
    pub fn snapshot(&self, source: SourceView, selection: &Selection) -> Snapshot {
        let mut snapshot = Snapshot::new(self.at, self.summary(source));
        let cut = &mut snapshot.summary.cut;
        snapshot.executors = limited("executors", self.executors(selection), selection.limit, cut);
        snapshot.tasks = self.tasks(selection, cut);
        snapshot.jobs = limited("jobs", self.jobs(selection), selection.limit, cut);
        snapshot.events = self.events(selection.limit, cut);
        snapshot
    }

    fn summary(&self, source: SourceView) -> Summary {
        let app = self.app;
        let default_shape = app.profiles.get(&0).and_then(|profile| profile.executor.clone());
        let profiles = app.profiles.iter().map(|(id, profile)| ProfileView {
            id: id.to_string(),
            executor: profile.executor.clone().or_else(|| default_shape.clone()).unwrap_or_default(),
            task: profile.task.clone(),
        });
        let mut counts = Counts::default();
        self.stages.iter().for_each(|standing| counts += standing.counts);
        Summary {
            source: SourceView { name: app.name.clone(), manager: app.settings.manager(), ..source },
            driver: DriverView { resources: app.settings.driver_keeps_nothing().then(Resources::new) },
            counts,
            profiles: profiles.collect(),
            executor_shape: default_shape,
            dynamic_allocation: app.settings.dynamic_allocation(),
            usage: self.usage().unwrap_or_default(),
            ..Summary::default()
        }
    }

    /// Splits the GPU-hours that executors owned into those that tasks claimed and the rest.
    fn usage(&self) -> Option<Usage> {
        let (mut held, mut without_task) = (0.0, 0.0);
        for (executor, &by_tasks) in self.app.executors.iter().zip(self.hours_held.as_ref()?) {
            if executor.added.is_none() && by_tasks > 0.0 {
                return None;
            }
            let until = executor.removal_by(self.at).map_or(self.at, |removal| removal.at);
            let owned = executor.added.map_or(0.0, |added| hours(added, until)) * executor.addresses(GPU).len() as f64;
            // Spark stamps a task's end a little after it has handed the GPU on.
            held += by_tasks.min(owned);
            without_task += (owned - by_tasks).max(0.0);
        }
        Some(Usage { gpu_hours_held: Some(held), gpu_hours_used: None, gpu_hours_without_task: Some(without_task) })
    }
}
