//! A confirmation. It is bound to an id, names what will be killed as of now, and starts on Cancel.

use crossterm::event::{Event, KeyCode, KeyModifiers};

use super::modal::{Answer, Dialog, text_width, window};
use crate::api::{Command, TaskView};
use crate::model::TaskState;
use crate::tui::prelude::*;

const MOST_NAMED: usize = 8;

pub enum Operation {
    Kill {
        executor: String,
        replace: bool,
    },
    Drain(String),
    Withdraw(String),
    /// A task or a job.
    Cancel(Item),
    Retry(Item),
}

struct Question<'a> {
    title: String,
    verb: &'static str,
    text: String,
    killed: Vec<&'a TaskView>,
    command: Command,
}

fn named(work: &Item, model: &ViewModel) -> Option<(String, String)> {
    let (kind, id, name) = match work {
        Item::Task(id) => ("task", id, model.find_task(id).map(|task| &task.name)),
        Item::Job(id) => ("job", id, model.find_job(id).map(|job| &job.name)),
        _ => return None,
    };
    Some((id.clone(), format!("{kind} {id}{}", name.map(|name| format!(" ({name})")).unwrap_or_default())))
}

impl Operation {
    /// `None` when the target is gone.
    fn question<'a>(&'a self, model: &'a ViewModel) -> Option<Question<'a>> {
        let live = |id| model.find_executor(id).filter(|executor| executor.ended_at.is_none());
        let ask = |title, verb, text, command| Question { title, verb, text, killed: Vec::new(), command };
        Some(match self {
            Self::Kill { executor: id, replace } => {
                let (executor, killed) = (live(id)?, model.running_on(id).collect::<Vec<_>>());
                let busy = killed.len().max(executor.running as usize);
                let after =
                    if *replace { "Another is requested in its place." } else { "The target goes down by one." };
                let text = match busy {
                    0 => format!("{after} No task is running on it."),
                    _ => format!("{after} {} will be killed:", plural(busy, "running task")),
                };
                // Unforced when nothing was named, so that a task that has just started is spared.
                let command = Command::Kill { ids: vec![id.clone()], force: busy > 0, replace: *replace };
                let verb = if *replace { "Kill and replace" } else { "Kill" };
                Question { killed, ..ask(format!("{verb} executor {id} on {}?", executor.host), verb, text, command) }
            }
            Self::Drain(id) => {
                let (title, tasks) = (format!("Drain executor {id} on {}?", live(id)?.host), live(id)?.running);
                let text =
                    format!("It takes no new task, and exits once it has none. It runs {}.", plural(tasks, "task"));
                ask(title, "Drain", text + " The target goes down by one.", Command::Drain { ids: vec![id.clone()] })
            }
            Self::Withdraw(id) => {
                let text = format!("The target goes down by one. It is waiting: {}", model.find_request(id)?.reason);
                ask(format!("Withdraw request {id}?"), "Withdraw", text, Command::Withdraw { ids: vec![id.clone()] })
            }
            Self::Cancel(work) => {
                let (id, name) = named(work, model)?;
                let job = model.find_job(&id).filter(|_| matches!(work, Item::Job(_)));
                let text = match (job, model.find_task(&id)) {
                    (Some(job), _) => {
                        let [running, waiting] = [job.counts.running, job.counts.pending].map(count);
                        format!("The whole job ends: {waiting} waiting and {running} running.")
                    }
                    (_, Some(task)) if task.state == TaskState::Running => "Its processes will be killed:".into(),
                    (_, Some(task)) if task.state.has_ended() => return None,
                    _ => "It will not run.".into(),
                };
                let killed = model.running().filter(|task| work.covers(task)).collect();
                let command = Command::Cancel { ids: vec![id] };
                Question { killed, ..ask(format!("Cancel {name}?"), "Stop it", text, command) }
            }
            Self::Retry(work) => {
                let (id, name) = named(work, model)?;
                let text = "What failed, was cancelled or was lost is queued again.".into();
                ask(format!("Retry {name}?"), "Retry", text, Command::Retry { ids: vec![id] })
            }
        })
    }
}

pub struct Confirm {
    operation: Operation,
    on_accept: bool,
    /// The command for what was last shown. `None` when the target is gone.
    shown: Option<Command>,
}

impl Confirm {
    pub fn new(operation: Operation, model: &ViewModel) -> Self {
        Self { shown: operation.question(model).map(|question| question.command), operation, on_accept: false }
    }

    fn accept(&self) -> Answer {
        self.shown.clone().map_or(Answer::Cancel, Answer::Send)
    }
}

impl Dialog for Confirm {
    fn hints(&self) -> &'static [(&'static str, &'static str)] {
        &[("y", "yes"), ("n esc", "cancel"), ("tab", "switch"), ("enter", "choose")]
    }

    fn click(&mut self, hit: Hit) -> Answer {
        match hit {
            Hit::Button(true) => self.accept(),
            Hit::Button(false) => Answer::Cancel,
            _ => Answer::Undecided,
        }
    }

    fn input(&mut self, event: &Event) -> Answer {
        let Event::Key(key) = event else { return Answer::Undecided };
        match key.code {
            _ if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) => {}
            KeyCode::Char('y' | 'Y') => return self.accept(),
            KeyCode::Enter if self.on_accept => return self.accept(),
            KeyCode::Enter | KeyCode::Char('n' | 'N' | 'q') => return Answer::Cancel,
            KeyCode::Left | KeyCode::Char('h') => self.on_accept = false,
            KeyCode::Right | KeyCode::Char('l') => self.on_accept = true,
            KeyCode::Tab | KeyCode::BackTab => self.on_accept = !self.on_accept,
            _ => {}
        }
        Answer::Undecided
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, model: &ViewModel) {
        let theme = canvas.theme;
        let Some(question) = self.operation.question(model) else {
            self.shown = None;
            let body = window(canvas, area, Tone::Accent, "Nothing to do", 1, None, self.on_accept);
            canvas.text(body, Tone::Text, "It ended while you were deciding.");
            return;
        };
        let text = wrapped(&question.text, text_width(area));
        let mut lines: Vec<_> = text.into_iter().map(|line| vec![theme.span(Tone::Text, line)]).collect();
        for task in question.killed.iter().take(MOST_NAMED) {
            let age = task.started_at.map(|started| format!("  running for {}", brief(model.now.since(started))));
            let name = theme.span(Tone::Strong, format!("  {} {}", task.id, task.name));
            lines.push(vec![name, theme.span(Tone::Dim, age.unwrap_or_default())]);
        }
        if let Some(more @ 1..) = question.killed.len().checked_sub(MOST_NAMED) {
            lines.push(vec![theme.span(Tone::Dim, format!("  and {} more", count(more as u64)))]);
        }
        let tone = if matches!(self.operation, Operation::Kill { .. } | Operation::Cancel(_)) {
            Tone::Bad
        } else {
            Tone::Warn
        };
        let body = window(canvas, area, tone, &question.title, cells(lines.len()), Some(question.verb), self.on_accept);
        canvas.lines(body, &lines);
        self.shown = Some(question.command);
    }
}
