//! The last line: the keys that work now, or the filter as it is typed.

use crossterm::event::{Event, KeyCode};
use tui_input::Input;

use super::prelude::*;
use super::router::Router;
use super::view::View;

#[derive(Default)]
pub struct Footer {
    typing: Option<Input>,
}

impl Footer {
    pub fn is_typing(&self) -> bool {
        self.typing.is_some()
    }

    pub fn start_typing(&mut self, front: &View) {
        self.typing = Some(Input::new(front.filter().text.clone()));
    }

    pub fn stop_typing(&mut self) {
        self.typing = None;
    }

    pub fn type_filter(&mut self, event: &Event, front: &mut View) {
        let code = event.as_key_event().map(|key| key.code);
        if is_cancel(event) {
            self.typing = None;
            front.set_filter(Filter::default());
        } else if matches!(code, Some(KeyCode::Enter | KeyCode::Down | KeyCode::Up | KeyCode::Tab)) {
            self.typing = None;
        } else if let Some(input) = &mut self.typing {
            edit(input, event);
            front.set_filter(Filter::new(input.value()));
        }
    }

    pub fn draw(&self, canvas: &mut Canvas, line: Rect, router: &Router, context: Context) {
        let (theme, mut line) = (canvas.theme, line.padded());
        if let Some(input) = &self.typing {
            let hints = hint_spans(theme, &[("enter", "keep"), ("esc", "clear")]);
            let hints_width = if line.width > 50 { canvas.right(line, &hints) } else { 0 };
            let used = canvas.text(line, Tone::Accent, "/");
            return canvas.input(line.part(used, line.width.saturating_sub(used + hints_width + 1)), input);
        }
        let filter = router.front().filter();
        if !filter.is_empty() {
            let badge = theme.badge(Tone::Warn, format!(" /{} ", filter.text));
            line = line.after(canvas.line(line.part(0, line.width / 3), &[badge]) + 2);
        }
        draw_actions(canvas, line, router, context);
    }
}

/// The keys of a dialog, each with what it does.
pub fn draw_hints(canvas: &mut Canvas, line: Rect, hints: &[(&str, &'static str)]) {
    canvas.line(line.padded(), &hint_spans(canvas.theme, hints));
}

fn hint_spans(theme: &Theme, hints: &[(&str, &'static str)]) -> Vec<Span<'static>> {
    let mut spans = Vec::new();
    for &(key, label) in hints {
        spans.push(theme.span(Tone::Accent, format!("{key} ")));
        spans.extend([theme.span(Tone::Dim, label), theme.span(Tone::Dim, "  ")]);
    }
    spans
}

/// Help and Quit at the right, and at the left as many of the front component's hints as fit.
fn draw_actions(canvas: &mut Canvas, mut line: Rect, router: &Router, context: Context) {
    let (front, summary) = (router.front().focused(), context.model.summary());
    let hint = |action| {
        let label = match action {
            Action::Pause if summary.paused => "resume",
            Action::Play if summary.replay.is_some_and(|replay| replay.playing) => "pause",
            Action::Open => front.actions().open_label,
            _ => action.entry().name,
        };
        Some((context.keys.names(action).next()?, label))
    };
    let length = |action| hint(action).map_or(0, |(key, label)| width(key) + width(label) + 3);
    let mut draw = |place: Rect, action| {
        let Some(hint) = hint(action) else { return place };
        let used = canvas.line(place, &hint_spans(canvas.theme, &[hint])[..2]);
        canvas.on_click(place.part(0, used), Hit::Action(action));
        place.after(used + 2)
    };
    let mut room = (line.width + 2).saturating_sub(length(Action::Help) + length(Action::Quit));
    let (end, selection) = (line.after(room), front.selection(context.model));
    for &action in front.actions().hints {
        if router.refusal(action, selection.as_ref(), context.model).is_none() {
            let Some(left) = room.checked_sub(length(action)) else { break };
            (room, line) = (left, draw(line, action));
        }
    }
    let end = draw(end, Action::Help);
    draw(end, Action::Quit);
}
