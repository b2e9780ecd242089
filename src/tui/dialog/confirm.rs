//! A confirmation. It is bound to an id, names what will be killed as of now, and starts on Cancel.

use crossterm::event::{Event, KeyCode, KeyModifiers};

use super::modal::{Answer, Dialog, text_width, window};
use crate::api::{Command, TaskView};

use crate::tui::prelude::*;

const MOST_NAMED: usize = 8;

pub struct Question<'a> {
    pub title: String,
    pub verb: &'static str,
    pub text: String,
    /// The tasks that going ahead would kill. `None` where the command ends nothing by force.
    pub killed: Option<Vec<&'a TaskView>>,
    pub command: Command,
}

/// Words the question as of now. `None` when the target is gone.
type Ask = dyn Fn(&ViewModel) -> Option<Question<'_>>;

pub struct Confirm {
    ask: Box<Ask>,
    on_accept: bool,
    /// The command for what was last shown. `None` when the target is gone.
    shown: Option<Command>,
}

impl Confirm {
    pub fn new(ask: impl Fn(&ViewModel) -> Option<Question<'_>> + 'static, model: &ViewModel) -> Self {
        Self { shown: ask(model).map(|question| question.command), ask: Box::new(ask), on_accept: false }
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
        let Some(question) = (self.ask)(model) else {
            self.shown = None;
            let body = window(canvas, area, Tone::Accent, "Nothing to do", 1, None, self.on_accept);
            canvas.text(body, Tone::Text, "It ended while you were deciding.");
            return;
        };
        let text = wrapped(&question.text, text_width(area));
        let mut lines: Vec<_> = text.into_iter().map(|line| vec![theme.span(Tone::Text, line)]).collect();
        let tone = if question.killed.is_some() { Tone::Bad } else { Tone::Warn };
        let killed = question.killed.unwrap_or_default();
        for task in killed.iter().take(MOST_NAMED) {
            let age = task.started_at.map(|started| format!("  running for {}", brief(model.now.since(started))));
            let name = theme.span(Tone::Strong, format!("  {} {}", task.id, task.name));
            lines.push(vec![name, theme.span(Tone::Dim, age.unwrap_or_default())]);
        }
        if let Some(more @ 1..) = killed.len().checked_sub(MOST_NAMED) {
            lines.push(vec![theme.span(Tone::Dim, format!("  and {} more", count(more as u64)))]);
        }
        let body = window(canvas, area, tone, &question.title, cells(lines.len()), Some(question.verb), self.on_accept);
        canvas.lines(body, &lines);
        self.shown = Some(question.command);
    }
}
