//! Dialogs: a question before something is ended, or a form for a command that needs values.

mod confirm;
mod form;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::Rect;

use super::board::Board;
use super::hit::Hit;
use super::look::canvas::{Canvas, Parts, spans_width};
use super::look::theme::Tone;
use crate::api::Command;

pub use confirm::{Confirm, Deed};
pub use form::{Form, edit};

pub enum Dialog {
    Confirm(Confirm),
    Form(Form),
}

pub enum Answer {
    Undecided,
    Cancel,
    Send(Command),
}

impl Dialog {
    pub fn input(&mut self, event: &Event) -> Answer {
        match (self, event) {
            (_, Event::Key(KeyEvent { code: KeyCode::Esc, .. })) => Answer::Cancel,
            (_, Event::Key(KeyEvent { code: KeyCode::Char('c'), modifiers: KeyModifiers::CONTROL, .. })) => {
                Answer::Cancel
            }
            (Self::Confirm(confirm), Event::Key(key)) => confirm.key(*key),
            (Self::Confirm(_), _) => Answer::Undecided,
            (Self::Form(form), _) => form.input(event),
        }
    }

    pub fn click(&mut self, hit: Hit) -> Answer {
        match (self, hit) {
            (_, Hit::Button(false)) => Answer::Cancel,
            (Self::Confirm(confirm), Hit::Button(true)) => confirm.accept(),
            (Self::Form(form), Hit::Button(true)) => form.accept(),
            (Self::Form(form), Hit::Field(at)) => {
                form.at = at;
                Answer::Undecided
            }
            _ => Answer::Undecided,
        }
    }

    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, board: &Board) {
        canvas.hits.clear();
        canvas.tint(area, canvas.theme.faded());
        match self {
            Self::Confirm(confirm) => confirm.draw(canvas, area, board),
            Self::Form(form) => form.draw(canvas, area),
        }
    }

    /// Keys and what they do, for the footer.
    pub fn hints(&self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Confirm(_) => &[("y", "yes"), ("n esc", "cancel"), ("tab", "switch"), ("enter", "choose")],
            Self::Form(_) => &[("enter", "send"), ("tab", "next field"), ("esc", "cancel")],
        }
    }
}

/// The width of the text in a dialog over `area`.
fn text_width(area: Rect) -> u16 {
    area.width.saturating_sub(8).clamp(area.width.saturating_sub(4).min(30), 68)
}

/// Draws a dialog's box and buttons around `lines` lines of text, and returns the room for those.
/// With no `verb` it can only be closed.
fn window(canvas: &mut Canvas, area: Rect, tone: Tone, title: &str, lines: u16, verb: Option<&str>, go: bool) -> Rect {
    let theme = canvas.theme;
    let (width, height) = (text_width(area) + 6, lines.saturating_add(5));
    let area =
        area.part(area.width.saturating_sub(width) / 2, width).band(area.height.saturating_sub(height) / 2, height);
    canvas.clear(area);
    let inside = canvas.frame(area, tone).padded().padded();
    canvas.line(area.row(0).padded().padded(), &[theme.chip(tone, format!(" {title} "))]);
    let button = |label: &str, chosen, tone| match chosen {
        true => theme.chip(tone, format!("[▸{label} ]")),
        false => theme.say(Tone::Text, format!("[ {label} ]")),
    };
    let buttons = match verb {
        Some(verb) => vec![button("Cancel", !go, Tone::Accent), button(verb, go, tone)],
        None => vec![button("Close", true, tone)],
    };
    let mut line =
        inside.row(inside.height.saturating_sub(1)).after(inside.width.saturating_sub(spans_width(&buttons) + 2));
    for (button, go) in buttons.into_iter().zip([false, true]) {
        let used = canvas.line(line, &[button]);
        canvas.hits.push((line.part(0, used), Hit::Button(go)));
        line = line.after(used + 2);
    }
    let margin = u16::from(area.height == height);
    inside.band(margin, inside.height.saturating_sub(1 + 2 * margin))
}
