//! The foot of the screen: the result of the last action or the first alert, and the keys that
//! work now.

use ratatui::layout::Rect;

use super::{App, Page, Tab};
use crate::model::text::joined;
use crate::tui::action::Action::{self, *};
use crate::tui::hit::{Hit, Pane};
use crate::tui::look::canvas::{Canvas, Parts, cells};
use crate::tui::look::theme::Tone;
use crate::tui::look::words::{alert_tone, width, wrapped};
use crate::tui::table::Sheet;

/// The most useful first, since a narrow window shows only the first few.
const FOR_MACHINES: &[Action] = &[
    Play, Rewind, Forward, Request, Withdraw, Kill, Open, Logs, Idle, ZoomOut, NextPane, Filter, Drain, Replace,
    Target, Submit, Sort, Slower, Faster, Maximise, Pause, Theme,
];
const FOR_WORK: &[Action] = &[
    Play, Open, Logs, Cancel, Retry, Submit, Filter, Sort, ZoomOut, NextPane, Prioritise, Pause, Request, Rewind,
    Forward, Maximise, Theme,
];
const FOR_PAGES: &[Action] =
    &[Back, Stream, Wrap, Filter, Logs, Open, Cancel, Retry, Kill, Withdraw, Drain, Replace, Prioritise];

impl App {
    /// Draws on the last lines of `area`. With no line of its own (`reserved`), alerts stay off.
    pub(super) fn draw_status(&self, canvas: &mut Canvas, area: Rect, reserved: bool) {
        let last = area.below(area.height.saturating_sub(1));
        let flights =
            (!self.flights.is_empty()).then(|| joined(self.flights.iter().map(|(_, words)| words), ", ") + "…");
        let message = self.message.as_ref().map(|message| (message.tone, message.text.clone()));
        let overflow = match self.focus {
            Pane::Table(sheet) if reserved && self.pages.is_empty() => self.tables[sheet].overflow.clone(),
            _ => None,
        };
        let most_lines = if message.is_some() { 5 } else { 2 };
        let said = flights.map(|words| (Tone::Accent, words)).or(message).or(overflow.map(|text| (Tone::Text, text)));
        if let Some((tone, text)) = said {
            let lines = wrapped(&text, area.width.saturating_sub(4));
            let block = area.below(area.height.saturating_sub(cells(lines.len()).min(most_lines)));
            canvas.clear(block);
            canvas.text(
                block.padded(),
                tone,
                if tone == Tone::Good {
                    "✓"
                } else if tone == Tone::Bad {
                    "✗"
                } else {
                    "›"
                },
            );
            (0..block.height).zip(&lines).for_each(|(y, line)| _ = canvas.text(block.row(y).after(3), tone, line));
        } else if let Some(alert) =
            self.board.alerts.first().filter(|_| reserved && self.tab != Tab::Table(Sheet::Alerts))
        {
            let (theme, tone, more) = (canvas.theme, alert_tone(alert.kind), self.board.alerts.len() - 1);
            let more = (more > 0).then(|| theme.say(Tone::Warn, format!("  +{more} more")));
            let end = canvas.right(last.padded(), more.as_slice());
            let spans = [theme.chip(tone, "!"), theme.say(tone, format!(" {}", alert.message))];
            canvas.line(last.part(1, last.width.saturating_sub(end + 2)), &spans);
            canvas.hits.push((last, Hit::Action(Alerts)));
        }
    }

    fn label(&self, action: Action) -> &'static str {
        let summary = self.board.summary();
        match action {
            Pause if summary.paused => "resume",
            Play if summary.replay.is_some_and(|replay| replay.playing) => "pause",
            Open if self.focus == Pane::Table(Sheet::Applications) => "choose",
            Open if matches!(self.pages.last(), Some(Page::Details(_))) => "task",
            _ => action.entry().name,
        }
    }

    pub(super) fn draw_footer(&self, canvas: &mut Canvas, line: Rect) {
        let (theme, mut line) = (canvas.theme, line.padded());
        let hint = |key: &str, label: &str| {
            [
                theme.say(Tone::Accent, format!("{key} ")),
                theme.say(Tone::Dim, label.to_owned()),
                theme.say(Tone::Dim, "  "),
            ]
        };
        if let Some(dialog) = &self.dialog {
            canvas.line(line, &dialog.hints().iter().flat_map(|(key, label)| hint(key, label)).collect::<Vec<_>>());
            return;
        }
        if let Some(input) = &self.typing {
            let hints = if line.width > 50 {
                canvas.right(line, &[hint("enter", "keep"), hint("esc", "clear")].concat())
            } else {
                0
            };
            let used = canvas.text(line, Tone::Accent, "/");
            return canvas.input(line.part(used, line.width.saturating_sub(used + hints + 1)), input);
        }
        if let Some(filter) = self.filter().filter(|filter| !filter.is_empty()) {
            line = line.after(
                canvas.line(line.part(0, line.width / 3), &[theme.chip(Tone::Warn, format!(" /{} ", filter.text))]) + 2,
            );
        }
        let wanted = match self.focus {
            _ if !self.pages.is_empty() => FOR_PAGES,
            Pane::Map | Pane::Table(Sheet::Requests | Sheet::Executors | Sheet::Gpus) => FOR_MACHINES,
            _ => FOR_WORK,
        };
        let named = |action| Some((action, self.keys.names(action).next()?, self.label(action)));
        let length = |(_, key, label): &(Action, &str, &str)| width(key) + width(label) + 3;
        let last: Vec<_> = [Help, Quit].into_iter().filter_map(named).collect();
        let mut room = (line.width + 2).saturating_sub(last.iter().map(length).sum());
        let mut end = line.after(room);
        let offered =
            wanted.iter().filter(|&&action| self.obstacle(action).is_none()).filter_map(|&action| named(action));
        let mut draw = |place: &mut Rect, (action, key, label): (Action, &str, &str)| {
            let used = canvas.line(*place, &hint(key, label)[..2]);
            canvas.hits.push((place.part(0, used), Hit::Action(action)));
            *place = place.after(used + 2);
        };
        for one in offered {
            let Some(left) = room.checked_sub(length(&one)) else { break };
            room = left;
            draw(&mut line, one);
        }
        last.into_iter().for_each(|one| draw(&mut end, one));
    }
}
