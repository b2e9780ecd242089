//! The task list and the details of one task or stage.
//!
//! A task that has started has Spark's id. One that waits has none yet, so it goes by stage and index: `s3.17`.

use super::stages::StageStatus;
use super::{AppView, greatest};
use crate::api::{Details, Selection, TaskView};
use crate::model::{Error, Resources, TaskState};
use crate::source::spark::app::Task;

impl AppView<'_> {
    pub(super) fn tasks(&self, selection: &Selection, cut: &mut Vec<String>) -> Vec<TaskView> {
        let stages: Vec<&StageStatus> = self.stages.iter().filter(|standing| standing.is_wanted(selection)).collect();
        let wants_pending = selection.wants_state(TaskState::Pending) && selection.executor.is_none();
        let (mut running, mut ended, mut unlisted) = (Vec::new(), Vec::new(), 0);
        for &standing in &stages {
            let mut in_wanted_state = 0;
            for task in &standing.stage.tasks {
                let Some(state) = task.state_at(self.at).filter(|&state| selection.wants_state(state)) else {
                    continue;
                };
                in_wanted_state += 1;
                if selection.wants_executor(Some(&self.app.executor_of(task).id)) {
                    if state.has_ended() { &mut ended } else { &mut running }.push((standing, task));
                }
            }
            let wanted =
                |&&state: &&TaskState| selection.wants_state(state) && (wants_pending || state != TaskState::Pending);
            let counted: u64 = TaskState::ALL.iter().filter(wanted).map(|&state| standing.counts.get(state)).sum();
            unlisted += counted.saturating_sub(in_wanted_state);
        }
        let matching = (running.len() + ended.len()) as u64 + unlisted;
        let room = |rows: &[TaskView]| (selection.limit - rows.len()).min(selection.per_state.unwrap_or(usize::MAX));

        running.sort_by_key(|(_, task)| task.id);
        let mut rows: Vec<TaskView> =
            running.iter().take(selection.limit).map(|(standing, task)| self.started(standing, task)).collect();
        if wants_pending {
            let waiting = stages.iter().filter(|standing| !standing.waiting.is_empty()).flat_map(|standing| {
                let reason = self.why_waiting(standing);
                standing.waiting.iter().map(move |index| pending(standing, index, &reason))
            });
            rows.extend(waiting.take(room(&rows)));
        }
        let latest = greatest(ended, room(&rows), |(_, task)| (task.ended, task.id));
        rows.extend(latest.iter().map(|(standing, task)| self.started(standing, task)));
        cut.extend((matching > rows.len() as u64).then(|| "tasks".into()));
        rows
    }

    fn addresses(&self, standing: &StageStatus, task: &Task) -> Option<Resources> {
        if let Some(reported) = self.app.reported.get(&task.id) {
            return Some(Resources::clone(reported));
        }
        let names = standing.needs?.resources.keys();
        names.map(|name| Some((name.clone(), self.app.held(standing.stage, task, name)?.to_vec()))).collect()
    }

    fn started(&self, standing: &StageStatus, task: &Task) -> TaskView {
        let ended_at = task.end_by(self.at);
        TaskView {
            id: task.id.to_string(),
            state: task.state_at(self.at).unwrap_or(TaskState::Running),
            executor: Some(self.app.executor_of(task).id.clone()),
            addresses: self.addresses(standing, task),
            reason: ended_at.and(task.reason.as_deref()).map(str::to_owned),
            attempts: task.attempt.saturating_add(1),
            started_at: Some(task.started),
            ended_at,
            ..pending(standing, task.index, "")
        }
    }

    pub fn details(&self, id: &str) -> Result<Details, Error> {
        let found = self.stages.iter().find_map(|standing| {
            let name = standing.id.to_string();
            if id == name {
                return Some(self.stage_details(standing));
            }
            if let Some(index) = id.strip_prefix(&name).and_then(|rest| rest.strip_prefix('.')?.parse().ok()) {
                return self.task_details(standing, index, u64::MAX);
            }
            let (number, tasks) = (id.parse().ok()?, &standing.stage.tasks);
            let task = &tasks[tasks.binary_search_by_key(&number, |task| task.id).ok()?];
            task.state_at(self.at).and_then(|_| self.task_details(standing, task.index, task.id))
        });
        found.ok_or_else(|| {
            Error::unknown(format!("Spark shows no task or stage {id}; a task is like 17, a stage like s3"))
        })
    }

    fn stage_details(&self, standing: &StageStatus) -> Details {
        let few = |&state| {
            let job = Some(standing.id.to_string());
            self.tasks(&Selection { limit: 5, state: Some(state), job, ..Selection::default() }, &mut Vec::new())
        };
        Details {
            job: self.job(standing),
            tasks: TaskState::ALL.iter().flat_map(few).collect(),
            facts: facts(standing),
        }
    }

    /// The attempts at one index up to the task `last`, and its place in the queue if there is no such task.
    fn task_details(&self, standing: &StageStatus, index: u32, last: u64) -> Option<Details> {
        let attempts: Vec<&Task> = (standing.stage.tasks.iter())
            .filter(|task| task.index == index && task.id <= last && task.started <= self.at)
            .collect();
        let mut tasks: Vec<TaskView> = attempts.iter().map(|task| self.started(standing, task)).collect();
        if last == u64::MAX && standing.waiting.contains(index) {
            tasks.push(pending(standing, index, &self.why_waiting(standing)));
        }
        let mut facts = facts(standing);
        facts.push(("index".into(), index.to_string()));
        let logs = attempts.last().into_iter().flat_map(|task| &self.app.executor_of(task).log_urls);
        facts.extend(logs.map(|(stream, url)| (format!("executor {stream}"), url.clone())));
        (!tasks.is_empty()).then(|| Details { job: self.job(standing), tasks, facts })
    }
}

fn facts(standing: &StageStatus) -> Vec<(String, String)> {
    let facts = [
        ("stage", Some(standing.id.number)),
        ("stage attempt", Some(standing.id.attempt)),
        ("resource profile", standing.stage.profile),
    ];
    facts.into_iter().filter_map(|(label, number)| Some((label.into(), number?.to_string()))).collect()
}

fn pending(standing: &StageStatus, index: u32, reason: &str) -> TaskView {
    TaskView {
        id: format!("{}.{index}", standing.id),
        job: standing.id.to_string(),
        name: standing.stage.name.clone(),
        state: TaskState::Pending,
        executor: None,
        addresses: Some(Resources::new()),
        reason: Some(reason.into()),
        gpus: standing.needs.map(|needs| needs.gpus().as_f64()),
        attempts: 0,
        exit_code: None,
        submitted_at: standing.stage.submitted,
        started_at: None,
        ended_at: None,
        ..Default::default()
    }
}
