//! The actions that reach the source: what each needs, and the command or dialog that each leads to.

use super::dialog::{Confirm, Dialog, Question, forms, questions};
use super::prelude::*;
use crate::api::{Ability, Command, ViewCommand};
use crate::model::{ReasonCode, TaskState, Time};

pub const READ_ONLY: &str = "this console is read-only";

type DialogBuilder = Box<dyn FnOnce(&ViewModel) -> Box<dyn Dialog>>;

pub enum Intent {
    Send(Command),
    /// The footer resolves actions in every frame, so a dialog is built only when its key is pressed.
    Ask(DialogBuilder),
}

fn ask<D: Dialog + 'static>(build: impl FnOnce(&ViewModel) -> D + 'static) -> Intent {
    Intent::Ask(Box::new(|model| Box::new(build(model))))
}

fn confirm<T: 'static>(target: T, question: for<'a> fn(&T, &'a ViewModel) -> Option<Question<'a>>) -> Intent {
    ask(move |model| Confirm::new(move |model| question(&target, model), model))
}

/// Why this console never offers an action, whatever is selected.
pub fn unsupported(action: Action, model: &ViewModel) -> Option<&str> {
    let (summary, group) = (model.summary(), action.entry().group);
    if model.read_only && group.changes_source() {
        Some(READ_ONLY)
    } else if group == Group::Replay && summary.replay.is_none() {
        Some("only an event log can be played")
    } else if action == Action::Applications && summary.source.applications.is_empty() {
        Some("only a Spark master or History Server has applications to choose from")
    } else {
        let needs = [action.needs(), (action == Action::Pause).then_some(Ability::Pause)];
        needs.iter().flatten().find_map(|ability| summary.source.cannot.get(ability)).map(String::as_str)
    }
}

/// Why an action is not open to this user for the selection, which is then another user's work.
pub fn forbidden<'a>(action: Action, selection: Option<&Item>, model: &'a ViewModel) -> Option<&'a str> {
    let source = &model.summary().source;
    let reason = source.cannot.get(&Ability::OthersJobs)?;
    let work = match action {
        Action::Submit | Action::Pause => return None,
        Action::Logs => Item::Task(selection?.task(model)?),
        _ if action.entry().group == Group::Queue => selection?.work(model)?,
        _ => return None,
    };
    let id = work.work_id()?;
    let user = model.find_task(id).map(|task| &task.user).or(model.find_job(id).map(|job| &job.user))?;
    (*user != source.user).then_some(reason)
}

/// What an action does to the selection, or what must be selected first.
pub fn resolve(action: Action, selection: Option<&Item>, model: &ViewModel) -> Result<Intent, &'static str> {
    let executor = || {
        let id = selection.and_then(|item| item.executor(model));
        id.map(String::from).ok_or("select a live executor, or one of its addresses")
    };
    let work = |wanted: fn(TaskState) -> bool| selection?.work(model).filter(|work| work.has_task(model, wanted));
    let unfinished = || work(|state| !state.has_ended()).ok_or("select one task or job that has not ended");
    Ok(match action {
        Action::Request => ask(forms::request),
        Action::Target => ask(forms::target),
        Action::Kill => confirm(executor()?, |id, model| questions::kill(id, false, model)),
        Action::Replace => confirm(executor()?, |id, model| questions::kill(id, true, model)),
        Action::Drain => confirm(executor()?, |id, model| questions::drain(id, model)),
        Action::Withdraw => match selection {
            Some(Item::Request(id)) => confirm(id.clone(), |id, model| questions::withdraw(id, model)),
            _ => return Err("select a request"),
        },
        Action::Submit => ask(|_| forms::submit()),
        Action::Cancel => confirm(unfinished()?, questions::cancel),
        Action::Retry => {
            let work = work(|state| state.has_ended() && state != TaskState::Succeeded);
            confirm(work.ok_or("select a task or job that did not succeed")?, questions::retry)
        }
        Action::Prioritise => {
            let work = unfinished()?;
            ask(move |model| forms::priority(&work, model))
        }
        Action::Hold => {
            let work = work(|state| state == TaskState::Pending).ok_or("select a task or job that waits")?;
            let id = work.work_id().unwrap_or_default();
            let (task, ids) = (model.find_task(id), |job: &str| vec![job.to_owned()]);
            let job = task.map_or(id, |task| &task.job);
            let reason = task.and_then(|task| task.reason_code).or(model.find_job(job).and_then(|job| job.reason_code));
            let is_held = reason == Some(ReasonCode::Held);
            Intent::Send(if is_held { Command::Release { ids: ids(job) } } else { Command::Hold { ids: ids(job) } })
        }
        Action::Pause => Intent::Send(Command::Pause { paused: !model.summary().paused }),
        _ => Intent::Send(Command::View(replay_command(action, model).ok_or("only an event log can be played")?)),
    })
}

fn replay_command(action: Action, model: &ViewModel) -> Option<ViewCommand> {
    let replay = model.summary().replay?;
    let jump = (replay.end.0 - replay.start.0) / 20 + 1;
    let seek = |by: i64| ViewCommand::Seek(Time(model.snapshot.taken_at.0 + by).min(replay.end).max(replay.start));
    Some(match action {
        Action::Play if replay.playing => ViewCommand::Pause,
        Action::Play => ViewCommand::Play,
        Action::Rewind => seek(-jump),
        Action::Forward => seek(jump),
        Action::Slower => ViewCommand::Speed((replay.speed / 2.0).max(0.125)),
        Action::Faster => ViewCommand::Speed((replay.speed * 2.0).min(4096.0)),
        _ => return None,
    })
}
