//! A confirmation. It is bound to an id, names what will die as of now, and starts on Cancel.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::Rect;

use super::{Answer, text_width, window};
use crate::api::{Command, TaskView};
use crate::model::TaskState;
use crate::model::text::{brief, plural};
use crate::tui::board::{Board, Item};
use crate::tui::look::canvas::{Canvas, Parts, cells};
use crate::tui::look::theme::Tone;
use crate::tui::look::words::{count, wrapped};

const MOST_NAMED: usize = 8;

pub enum Deed {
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
    victims: Vec<&'a TaskView>,
    command: Command,
}

fn named(work: &Item, board: &Board) -> Option<(String, String)> {
    let (kind, id, name) = match work {
        Item::Task(id) => ("task", id, board.task_named(id).map(|task| &task.name)),
        Item::Job(id) => ("job", id, board.job_named(id).map(|job| &job.name)),
        _ => return None,
    };
    Some((id.clone(), format!("{kind} {id}{}", name.map(|name| format!(" ({name})")).unwrap_or_default())))
}

impl Deed {
    /// `None` when its target is gone.
    fn question<'a>(&'a self, board: &'a Board) -> Option<Question<'a>> {
        let live = |id| board.executor_named(id).filter(|executor| executor.ended_at.is_none());
        let ask = |title, verb, text, command| Question { title, verb, text, victims: Vec::new(), command };
        Some(match self {
            Self::Kill { executor: id, replace } => {
                let (executor, victims) = (live(id)?, board.running_on(id).collect::<Vec<_>>());
                let busy = victims.len().max(executor.running as usize);
                let after =
                    if *replace { "Another is requested in its place." } else { "The target goes down by one." };
                let text = match busy {
                    0 => format!("{after} No task is running on it."),
                    _ => format!("{after} {} will be killed:", plural(busy, "running task")),
                };
                // Unforced when nothing was named, so that a task that has just started is spared.
                let command = Command::Kill { ids: vec![id.clone()], force: busy > 0, replace: *replace };
                let verb = if *replace { "Kill and replace" } else { "Kill" };
                Question { victims, ..ask(format!("{verb} executor {id} on {}?", executor.host), verb, text, command) }
            }
            Self::Drain(id) => {
                let (title, tasks) = (format!("Drain executor {id} on {}?", live(id)?.host), live(id)?.running);
                let text =
                    format!("It takes no new task, and exits once it has none. It runs {}.", plural(tasks, "task"));
                ask(title, "Drain", text + " The target goes down by one.", Command::Drain { ids: vec![id.clone()] })
            }
            Self::Withdraw(id) => {
                let text = format!("The target goes down by one. It is waiting: {}", board.request_named(id)?.reason);
                ask(format!("Withdraw request {id}?"), "Withdraw", text, Command::Withdraw { ids: vec![id.clone()] })
            }
            Self::Cancel(work) => {
                let (id, name) = named(work, board)?;
                let text = match (board.job_named(&id).filter(|_| matches!(work, Item::Job(_))), board.task_named(&id))
                {
                    (Some(job), _) => {
                        let [running, waiting] = [job.counts.running, job.counts.pending].map(count);
                        format!("The whole job ends: {waiting} waiting and {running} running.")
                    }
                    (_, Some(task)) if task.state == TaskState::Running => "Its processes will be killed:".into(),
                    (_, Some(task)) if task.state.has_ended() => return None,
                    _ => "It will not run.".into(),
                };
                let victims = board.running().filter(|task| work.covers(task)).collect();
                Question {
                    victims,
                    ..ask(format!("Cancel {name}?"), "Stop it", text, Command::Cancel { ids: vec![id] })
                }
            }
            Self::Retry(work) => {
                let (id, name) = named(work, board)?;
                let text = "What failed, was cancelled or was lost is queued again.".into();
                ask(format!("Retry {name}?"), "Retry", text, Command::Retry { ids: vec![id] })
            }
        })
    }
}

pub struct Confirm {
    deed: Deed,
    go: bool,
    /// The command for what was last shown. `None` when the target is gone.
    shown: Option<Command>,
}

impl Confirm {
    pub fn new(deed: Deed, board: &Board) -> Self {
        Self { shown: deed.question(board).map(|question| question.command), deed, go: false }
    }

    pub fn accept(&self) -> Answer {
        self.shown.clone().map_or(Answer::Cancel, Answer::Send)
    }

    pub fn key(&mut self, key: KeyEvent) -> Answer {
        match key.code {
            _ if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) => {}
            KeyCode::Char('y' | 'Y') => return self.accept(),
            KeyCode::Enter if self.go => return self.accept(),
            KeyCode::Enter | KeyCode::Char('n' | 'N' | 'q') => return Answer::Cancel,
            KeyCode::Left | KeyCode::Char('h') => self.go = false,
            KeyCode::Right | KeyCode::Char('l') => self.go = true,
            KeyCode::Tab | KeyCode::BackTab => self.go = !self.go,
            _ => {}
        }
        Answer::Undecided
    }

    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, board: &Board) {
        let theme = canvas.theme;
        let Some(question) = self.deed.question(board) else {
            self.shown = None;
            let body = window(canvas, area, Tone::Accent, "Nothing to do", 1, None, self.go);
            canvas.text(body, Tone::Text, "It ended while you were deciding.");
            return;
        };
        let mut lines: Vec<_> = wrapped(&question.text, text_width(area))
            .into_iter()
            .map(|line| vec![theme.say(Tone::Text, line)])
            .collect();
        for task in question.victims.iter().take(MOST_NAMED) {
            let age = task.started_at.map(|started| format!("  running for {}", brief(board.now.since(started))));
            let name = theme.say(Tone::Strong, format!("  {} {}", task.id, task.name));
            lines.push(vec![name, theme.say(Tone::Dim, age.unwrap_or_default())]);
        }
        if let Some(more @ 1..) = question.victims.len().checked_sub(MOST_NAMED) {
            lines.push(vec![theme.say(Tone::Dim, format!("  and {} more", count(more as u64)))]);
        }
        let tone = if matches!(self.deed, Deed::Kill { .. } | Deed::Cancel(_)) { Tone::Bad } else { Tone::Warn };
        let body = window(canvas, area, tone, &question.title, cells(lines.len()), Some(question.verb), self.go);
        (0..body.height).zip(&lines).for_each(|(y, line)| _ = canvas.line(body.row(y), line));
        self.shown = Some(question.command);
    }
}
