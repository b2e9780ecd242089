//! What every dialog does, and the window that every dialog is drawn in.

use crossterm::event::Event;

use crate::api::Command;
use crate::model::Error;
use crate::tui::prelude::*;

pub enum Answer {
    Undecided,
    Cancel,
    Send(Command),
}

/// An open dialog is given every key but Esc and Ctrl-C, which close it.
pub trait Dialog {
    fn draw(&mut self, canvas: &mut Canvas, area: Rect, model: &ViewModel);

    fn input(&mut self, event: &Event) -> Answer;

    fn click(&mut self, hit: Hit) -> Answer;

    /// Keys and what they do, for the footer.
    fn hints(&self) -> &'static [(&'static str, &'static str)];

    /// A form takes text, and stays open through an outage.
    fn is_form(&self) -> bool {
        false
    }

    /// The dialog's command left with this number. Returns whether the dialog stays open until the command succeeds.
    fn await_reply(&mut self, _number: u64) -> bool {
        false
    }

    /// Returns whether the reply is to the dialog's own command, whose error the dialog then shows.
    fn receive(&mut self, _number: u64, _error: Option<&Error>) -> bool {
        false
    }
}

/// The width of the text in a dialog over `area`.
pub fn text_width(area: Rect) -> u16 {
    area.width.saturating_sub(8).clamp(area.width.saturating_sub(4).min(30), 68)
}

/// Draws a dialog's box and buttons around `lines` lines of text, and returns the room for the text.
/// With no `verb` the dialog can only be closed.
pub fn window(
    canvas: &mut Canvas,
    area: Rect,
    tone: Tone,
    title: &str,
    lines: u16,
    verb: Option<&str>,
    accept: bool,
) -> Rect {
    let theme = canvas.theme;
    let (width, height) = (text_width(area) + 6, lines.saturating_add(5));
    let area =
        area.part(area.width.saturating_sub(width) / 2, width).band(area.height.saturating_sub(height) / 2, height);
    canvas.clear(area);
    let inside = canvas.frame(area, tone).padded().padded();
    canvas.line(area.row(0).padded().padded(), &[theme.badge(tone, format!(" {title} "))]);
    let button = |label: &str, chosen, tone| match chosen {
        true => theme.badge(tone, format!("[▸{label} ]")),
        false => theme.span(Tone::Text, format!("[ {label} ]")),
    };
    let buttons = match verb {
        Some(verb) => vec![button("Cancel", !accept, Tone::Accent), button(verb, accept, tone)],
        None => vec![button("Close", true, tone)],
    };
    let mut line = inside.last_row().after(inside.width.saturating_sub(spans_width(&buttons) + 2));
    for (button, accept) in buttons.into_iter().zip([false, true]) {
        let used = canvas.line(line, &[button]);
        canvas.on_click(line.part(0, used), Hit::Button(accept));
        line = line.after(used + 2);
    }
    let margin = u16::from(area.height == height);
    inside.band(margin, inside.height.saturating_sub(1 + 2 * margin))
}
