//! The event list: executors and stages coming and going, and tasks that failed.

use super::{AppView, greatest};
use crate::model::text::plural;
use crate::model::{Cores, EventView, ExecutorState, Severity, Shape, TaskState, Time};
use crate::source::spark::app::{Executor, Removal, Stage, StageId, Task};

/// Put into words only if it is among the latest.
enum AppEvent<'a> {
    Began,
    Added(&'a Executor),
    Submitted(StageId, &'a Stage),
    Failed(&'a Task),
    Completed(StageId, &'a Stage),
    Removed(&'a Executor, &'a Removal),
    Ended,
}

impl AppView<'_> {
    pub(super) fn events(&self, limit: usize, cut: &mut Vec<String>) -> Vec<EventView> {
        let app = self.app;
        let mut all: Vec<(Time, usize, AppEvent)> = Vec::new();
        let mut note = |at: Option<Time>, happening| {
            all.extend(at.filter(|&at| at <= self.at).map(|at| (at, all.len(), happening)));
        };
        note(app.started, AppEvent::Began);
        for executor in app.executors.iter().filter(|executor| executor.added.is_some()) {
            note(executor.added, AppEvent::Added(executor));
            if let Some(removal) = executor.removed.as_ref().filter(|removal| Some(removal.at) != app.ended) {
                note(Some(removal.at), AppEvent::Removed(executor, removal));
            }
        }
        for (&id, stage) in app.stages.iter().filter(|(_, stage)| stage.submitted.is_some()) {
            note(stage.submitted, AppEvent::Submitted(id, stage));
            for task in stage.tasks.iter().filter(|task| task.state == TaskState::Failed) {
                note(task.ended, AppEvent::Failed(task));
            }
            note(stage.ended, AppEvent::Completed(id, stage));
        }
        note(app.ended, AppEvent::Ended);

        cut.extend((all.len() > limit).then(|| "events".into()));
        let mut number = 0u64;
        let latest = greatest(all, limit, |&(at, order, _)| (at, order));
        let views = latest.into_iter().rev().map(|(at, _, happening)| {
            // From the time, so that an event keeps its number when older history is loaded or dropped.
            number = number.saturating_add(1).max(u64::try_from(at.0).unwrap_or(0).saturating_mul(1000));
            let (severity, text) = self.words(happening);
            EventView { number, at, severity, text }
        });
        views.collect()
    }

    fn words(&self, happening: AppEvent) -> (Severity, String) {
        use Severity::{Info, Warning};
        match happening {
            AppEvent::Began => (Info, format!("application {} started", self.app.id)),
            AppEvent::Ended => (Info, format!("application {} ended", self.app.id)),
            AppEvent::Added(Executor { id, host, resources, cores, .. }) => (
                Info,
                format!("executor {id} registered on {host} with {}", Shape::of(resources, Cores::whole(*cores))),
            ),
            AppEvent::Removed(Executor { id, .. }, Removal { state: ExecutorState::Lost, reason, .. }) => {
                (Warning, format!("executor {id} was lost: {reason}"))
            }
            AppEvent::Removed(Executor { id, .. }, removal) => {
                (Info, format!("executor {id} exited: {}", removal.reason))
            }
            AppEvent::Submitted(id, stage) => {
                (Info, format!("stage {id} started with {}: {}", plural(stage.size, "task"), stage.name))
            }
            AppEvent::Completed(id, Stage { failure: Some(failure), .. }) => {
                (Warning, format!("stage {id} failed: {failure}"))
            }
            AppEvent::Completed(id, _) => (Info, format!("stage {id} ended")),
            AppEvent::Failed(task) => {
                (Warning, format!("task {} failed: {}", task.id, task.reason.as_deref().unwrap_or("no reason given")))
            }
        }
    }
}
