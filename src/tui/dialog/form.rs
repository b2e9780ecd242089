//! A form. It stays open until its command succeeds, so a refusal loses nothing that was typed.

use std::str::FromStr;

use crossterm::event::{Event, KeyCode};
use tui_input::Input;

use super::modal::{Answer, Dialog, text_width, window};
use crate::api::Command;
use crate::model::Error;
use crate::tui::prelude::*;

const LABEL: u16 = 12;

struct Field {
    label: &'static str,
    input: Input,
    /// Shown while the field is empty.
    hint: String,
}

/// The index of the field at fault, and what is wrong with its value.
pub type FieldError = (usize, String);
type CommandBuilder = dyn Fn(&Form) -> Result<Command, FieldError>;

enum State {
    Editing,
    /// With the number of the command.
    Sending(u64),
    Refused(String),
}

pub struct Form {
    title: String,
    verb: &'static str,
    fields: Vec<Field>,
    help: String,
    command: Box<CommandBuilder>,
    at: usize,
    state: State,
}

impl Form {
    /// Each of `fields` is a label and a hint.
    pub fn new(
        title: &str,
        verb: &'static str,
        fields: &[(&'static str, &str)],
        help: String,
        command: impl Fn(&Form) -> Result<Command, FieldError> + 'static,
    ) -> Self {
        let field = |&(label, hint): &(_, &str)| Field { label, input: Input::default(), hint: hint.into() };
        let fields = fields.iter().map(field).collect();
        Self { title: title.into(), verb, fields, help, command: Box::new(command), at: 0, state: State::Editing }
    }

    pub fn text(&self, at: usize) -> Option<&str> {
        Some(self.fields[at].input.value().trim()).filter(|text| !text.is_empty())
    }

    pub fn parsed<T: FromStr<Err: ToString>>(&self, at: usize) -> Result<Option<T>, FieldError> {
        self.text(at).map(|text| text.parse().map_err(|error: T::Err| (at, error.to_string()))).transpose()
    }

    pub fn number<T: FromStr>(&self, at: usize) -> Result<Option<T>, FieldError> {
        let read =
            |text: &str| text.parse().map_err(|_| (at, format!("{text:?} won't do; write a whole number like 2")));
        self.text(at).map(read).transpose()
    }

    pub fn required_number<T: FromStr>(&self, at: usize) -> Result<T, FieldError> {
        self.number(at)?.ok_or_else(|| (at, "write a whole number like 2".to_owned()))
    }

    fn accept(&mut self) -> Answer {
        match (self.command)(self) {
            _ if matches!(self.state, State::Sending(_)) => {}
            Ok(command) => return Answer::Send(command),
            Err((at, why)) => (self.at, self.state) = (at, State::Refused(format!("{}: {why}", self.fields[at].label))),
        }
        Answer::Undecided
    }
}

impl Dialog for Form {
    fn hints(&self) -> &'static [(&'static str, &'static str)] {
        &[("enter", "send"), ("tab", "next field"), ("esc", "cancel")]
    }

    fn is_form(&self) -> bool {
        true
    }

    fn await_reply(&mut self, number: u64) -> bool {
        self.state = State::Sending(number);
        true
    }

    fn receive(&mut self, number: u64, error: Option<&Error>) -> bool {
        let is_awaited = matches!(self.state, State::Sending(awaited) if awaited == number);
        if is_awaited && let Some(error) = error {
            self.state = State::Refused(error.message.clone());
        }
        is_awaited
    }

    fn click(&mut self, hit: Hit) -> Answer {
        match hit {
            Hit::Button(true) => return self.accept(),
            Hit::Button(false) => return Answer::Cancel,
            Hit::Row(at) if at < self.fields.len() => self.at = at,
            _ => {}
        }
        Answer::Undecided
    }

    fn input(&mut self, event: &Event) -> Answer {
        let count = self.fields.len();
        match event.as_key_event().map(|key| key.code) {
            Some(KeyCode::Enter) => return self.accept(),
            Some(KeyCode::Tab | KeyCode::Down) => self.at = (self.at + 1) % count,
            Some(KeyCode::BackTab | KeyCode::Up) => self.at = (self.at + count - 1) % count,
            _ => edit(&mut self.fields[self.at].input, event),
        }
        Answer::Undecided
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, _: &ViewModel) {
        let (tone, words) = match &self.state {
            State::Editing => (Tone::Dim, self.help.as_str()),
            State::Sending(_) => (Tone::Accent, "sending…"),
            State::Refused(error) => (Tone::Bad, error.as_str()),
        };
        let (note, count) = (wrapped(words, text_width(area)), self.fields.len());
        let body =
            window(canvas, area, Tone::Accent, &self.title, cells(count + 1 + note.len()), Some(self.verb), true);
        let page = usize::from(body.height).saturating_sub(note.len()).clamp(1, count);
        let top = scrolled(0, self.at, count, page);
        for (y, (at, field)) in (0..).zip(self.fields.iter().enumerate().skip(top).take(page)) {
            let (line, current) = (body.row(y), at == self.at);
            canvas.text(line.part(0, LABEL - 1), if current { Tone::Accent } else { Tone::Text }, field.label);
            let (bar_tone, bar) = if current { (Tone::Accent, "▸") } else { (Tone::Border, "│") };
            canvas.text(line.after(LABEL - 1), bar_tone, bar);
            let place = line.after(LABEL + 1);
            if field.input.value().is_empty() {
                canvas.text(place, Tone::Dim, &field.hint);
            }
            if current {
                canvas.input(place, &field.input);
            } else {
                canvas.text(place, Tone::Text, field.input.value());
            }
            canvas.on_click(line, Hit::Row(at));
        }
        let rest = body.below(body.height.saturating_sub(cells(note.len())).max(cells(page)));
        canvas.paragraph(rest, tone, &note);
    }
}
