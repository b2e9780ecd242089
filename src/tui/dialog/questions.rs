//! The question of every confirmation, and the command that a yes sends.

use super::confirm::Question;
use crate::api::{Command, ExecutorView};
use crate::model::TaskState;
use crate::tui::prelude::*;

fn live<'a>(id: &str, model: &'a ViewModel) -> Option<&'a ExecutorView> {
    model.find_executor(id).filter(|executor| executor.ended_at.is_none())
}

/// `task 12.0 (finetune)`.
fn describe(work: &Item, model: &ViewModel) -> Option<String> {
    let (kind, id, name) = match work {
        Item::Task(id) => ("task", id, model.find_task(id).map(|task| &task.name)),
        Item::Job(id) => ("job", id, model.find_job(id).map(|job| &job.name)),
        _ => return None,
    };
    Some(format!("{kind} {id}{}", name.map(|name| format!(" ({name})")).unwrap_or_default()))
}

pub fn kill<'a>(id: &str, replace: bool, model: &'a ViewModel) -> Option<Question<'a>> {
    let executor = live(id, model)?;
    let killed: Vec<_> = model.running_on(&executor.id).collect();
    let busy = killed.len().max(executor.running as usize);
    let after = if replace { "Another is requested in its place." } else { "The target goes down by one." };
    let text = match busy {
        0 => format!("{after} No task is running on it."),
        _ => format!("{after} {} will be killed:", plural(busy, "running task")),
    };
    // Unforced when nothing was named, so that a task that has just started is spared.
    let command = Command::Kill { ids: vec![id.into()], force: busy > 0, replace };
    let verb = if replace { "Kill and replace" } else { "Kill" };
    Some(Question {
        title: format!("{verb} executor {id} on {}?", executor.host),
        verb,
        text,
        killed: Some(killed),
        command,
    })
}

pub fn drain<'a>(id: &str, model: &'a ViewModel) -> Option<Question<'a>> {
    let executor = live(id, model)?;
    let (title, tasks) = (format!("Drain executor {id} on {}?", executor.host), plural(executor.running, "task"));
    let text =
        format!("It takes no new task, and exits once it has none. It runs {tasks}. The target goes down by one.");
    Some(Question { title, verb: "Drain", text, killed: None, command: Command::Drain { ids: vec![id.into()] } })
}

pub fn withdraw<'a>(id: &str, model: &'a ViewModel) -> Option<Question<'a>> {
    let text = format!("The target goes down by one. It is waiting: {}", model.find_request(id)?.reason);
    let command = Command::Withdraw { ids: vec![id.into()] };
    Some(Question { title: format!("Withdraw request {id}?"), verb: "Withdraw", text, killed: None, command })
}

pub fn cancel<'a>(work: &Item, model: &'a ViewModel) -> Option<Question<'a>> {
    let (id, title) = (work.work_id()?, format!("Cancel {}?", describe(work, model)?));
    let text = match (model.find_job(id).filter(|_| matches!(work, Item::Job(_))), model.find_task(id)) {
        (Some(job), _) => {
            let [running, waiting] = [job.counts.running, job.counts.pending].map(count);
            format!("The whole job ends: {waiting} waiting and {running} running.")
        }
        (_, Some(task)) if task.state == TaskState::Running => "Its processes will be killed:".into(),
        (_, Some(task)) if task.state.has_ended() => return None,
        _ => "It will not run.".into(),
    };
    let killed = Some(model.running().filter(|task| work.covers(task)).collect());
    Some(Question { title, verb: "Stop it", text, killed, command: Command::Cancel { ids: vec![id.into()] } })
}

pub fn retry<'a>(work: &Item, model: &'a ViewModel) -> Option<Question<'a>> {
    let text = "What failed, was cancelled or was lost is queued again.".into();
    let command = Command::Retry { ids: vec![work.work_id()?.into()] };
    Some(Question { title: format!("Retry {}?", describe(work, model)?), verb: "Retry", text, killed: None, command })
}
