//! How each stage stood at a moment: its counts, which indices waited, and why. Viewers call stages jobs.

use super::{AppView, hours};
use crate::api::{JobView, Selection};
use crate::model::text::plural;
use crate::model::{Cores, Counts, Indices, Needs, Shape, TaskState, Time};
use crate::source::spark::app::{App, Executor, Stage, StageId, Task};

pub struct StageStatus<'a> {
    pub id: StageId,
    pub stage: &'a Stage,
    pub needs: Option<&'a Needs>,
    pub counts: Counts,
    /// Empty also when Spark no longer says which ones wait.
    pub waiting: Indices,
    submitted: Option<Time>,
    ended: Option<Time>,
    hours_held: Option<f64>,
}

#[derive(Clone, Copy)]
pub struct Running<'a> {
    pub stage: &'a Stage,
    pub task: &'a Task,
}

/// The indices below `size` that are not in `taken`.
fn gaps(mut taken: Vec<u32>, size: u32) -> Indices {
    taken.sort_unstable();
    let (mut gaps, mut next) = (Indices::default(), 0);
    for index in taken.into_iter().take_while(|&index| index < size) {
        gaps.add(next..index);
        next = index + 1;
    }
    gaps.add(next..size);
    gaps
}

impl<'a> AppView<'a> {
    pub fn new(app: &'a App, at: Time) -> Self {
        let mut moment = Self {
            app,
            at,
            stages: Vec::new(),
            running: vec![Vec::new(); app.executors.len()],
            lists_all_running: true,
            hours_held: (!app.has_gaps && !app.profiles.is_empty()).then(|| vec![0.0; app.executors.len()]),
        };
        for (&id, stage) in &app.stages {
            let is_known = stage.announced.or(stage.submitted).is_none_or(|known| known <= at);
            let was_skipped = stage.submitted.is_none() && stage.ended.is_some_and(|ended| ended <= at);
            if is_known && !was_skipped {
                moment.enter(id, stage);
            }
        }
        moment
    }

    fn enter(&mut self, id: StageId, stage: &'a Stage) {
        let at = self.at;
        let by_now = |time: Option<Time>| time.filter(|&time| time <= at);
        let (submitted, ended, needs) = (by_now(stage.submitted), by_now(stage.ended), self.app.needs(stage));
        let is_active = submitted.is_some() && ended.is_none();
        let gpus = needs.filter(|_| stage.tally.is_none()).map(|needs| needs.gpus().as_f64());
        let (mut counts, mut taken, mut hours_held) = (Counts::default(), Vec::new(), 0.0);
        for task in &stage.tasks {
            let Some(state) = task.state_at(at) else { continue };
            *counts.of(state) += 1;
            let held = hours(task.started, task.end_by(at).unwrap_or(at)) * gpus.unwrap_or(0.0);
            hours_held += held;
            if let Some(by_executor) = &mut self.hours_held {
                by_executor[task.executor as usize] += held;
            }
            if state == TaskState::Running {
                self.running[task.executor as usize].push(Running { stage, task });
            }
            let is_done = state == TaskState::Succeeded && by_now(stage.undone.get(&task.id).copied()).is_none();
            if is_active && (is_done || state == TaskState::Running) {
                taken.push(task.index);
            }
        }
        let waiting = if is_active && stage.tally.is_none() { gaps(taken, stage.size) } else { Indices::default() };
        self.lists_all_running &= stage.tally.is_none_or(|tally| tally.running == 0 || !stage.tasks.is_empty());
        counts = stage.tally.unwrap_or(Counts { pending: waiting.len(), ..counts });
        if gpus.is_none() && counts.total() > counts.pending {
            self.hours_held = None;
        }
        let hours_held = gpus.map(|_| hours_held);
        self.stages.push(StageStatus { id, stage, needs, counts, waiting, submitted, ended, hours_held });
    }

    /// Why a stage's tasks wait, as far as slots explain it.
    pub(super) fn why_waiting(&self, standing: &StageStatus) -> String {
        let profile = standing.stage.profile.and_then(|id| Some((id, self.app.profiles.get(&id)?)));
        let Some((id, profile)) = profile else { return "Spark doesn't say why".into() };
        let suits =
            |executor: &Executor| executor.profile == id || (profile.executor.is_none() && executor.profile == 0);
        let (mut executors, mut slots, mut free) = (0, 0u64, 0u64);
        for (executor, running) in self.app.executors.iter().zip(&self.running) {
            if executor.is_live_at(self.at) && suits(executor) && !executor.is_excluded && !executor.is_leaving {
                let own = Shape::of(&executor.resources, Cores::whole(executor.cores)).slots(&profile.task);
                executors += 1;
                slots = slots.saturating_add(own);
                free = free.saturating_add(own.saturating_sub(running.len() as u64));
            }
        }
        match (executors, free) {
            (0, _) if id == 0 => "no executor is running".into(),
            (0, _) => format!("no executor of resource profile {id} is running"),
            (_, 0) => format!("no free slot: {slots} in use on {}", plural(executors, "executor")),
            _ => format!(
                "Spark doesn't say why; it may be waiting for data locality ({free} of {slots} slots look free)"
            ),
        }
    }

    pub(super) fn jobs(&self, selection: &Selection) -> impl Iterator<Item = JobView> {
        let mut wanted: Vec<&StageStatus> = (self.stages.iter())
            .filter(|standing| standing.is_wanted(selection))
            .filter(|standing| selection.state.is_none_or(|state| standing.counts.get(state) > 0))
            .collect();
        wanted.sort_by_key(|it| (it.ended.map(std::cmp::Reverse), it.counts.pending == 0, it.submitted.is_none()));
        wanted.into_iter().map(|standing| self.job(standing))
    }

    pub(super) fn job(&self, standing: &StageStatus) -> JobView {
        let reason = match (standing.submitted, standing.ended) {
            (_, Some(_)) => standing.stage.failure.clone(),
            (None, _) => {
                Some(format!("{} to run after earlier stages, unless skipped", plural(standing.stage.size, "task")))
            }
            _ => (standing.counts.pending > 0).then(|| self.why_waiting(standing)),
        };
        JobView {
            id: standing.id.to_string(),
            name: standing.stage.name.clone(),
            command: None,
            needs: standing.needs.cloned(),
            priority: None,
            counts: standing.counts,
            waiting: (!standing.waiting.is_empty()).then(|| standing.waiting.abridged(8)),
            reason,
            submitted_at: standing.submitted,
            ended_at: standing.ended,
            gpu_hours_held: standing.hours_held,
            gpu_hours_used: None,
            ..Default::default()
        }
    }
}

impl StageStatus<'_> {
    pub fn is_wanted(&self, selection: &Selection) -> bool {
        selection.wants_job(&self.id.to_string(), &self.stage.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn an_index_waits_exactly_when_no_task_has_it(taken in prop::collection::vec(0u32..30, 0..30), size in 0u32..25) {
            let expected: Vec<u32> = (0..size).filter(|index| !taken.contains(index)).collect();
            prop_assert_eq!(gaps(taken, size).iter().collect::<Vec<_>>(), expected);
        }
    }
}
