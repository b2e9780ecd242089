//! The status line: commands in progress, the result of the last action, or else the first alert.

use std::time::{Duration, Instant};

use super::prelude::*;
use super::router::Router;
use crate::api::{Command, ViewCommand};

struct Message {
    tone: Tone,
    text: String,
    until: Instant,
}

#[derive(Default)]
pub struct StatusLine {
    message: Option<Message>,
    /// The number and description of each command that has had no reply.
    in_progress: Vec<(u64, String)>,
    last_number: u64,
}

fn describe(command: &Command) -> Option<String> {
    let list = |ids: &[String]| joined(ids, ", ");
    Some(match command {
        Command::Submit(_) => "submitting".into(),
        Command::Cancel { ids } => format!("cancelling {}", list(ids)),
        Command::Retry { ids } => format!("retrying {}", list(ids)),
        Command::Request { count, .. } => format!("requesting {}", plural(count, "executor")),
        Command::Kill { ids, .. } => format!("killing executor {}", list(ids)),
        Command::Drain { ids } => format!("draining executor {}", list(ids)),
        Command::Withdraw { ids } => format!("withdrawing {}", list(ids)),
        Command::View(ViewCommand::Application(id)) => format!("opening {id}"),
        // The replay bar shows the result of steering an event log.
        Command::View(_) => return None,
        _ => "asking the source".into(),
    })
}

impl StatusLine {
    pub fn notify(&mut self, tone: Tone, text: String, now: Instant) {
        let seconds = if tone == Tone::Bad { 30 } else { 6 };
        self.message = Some(Message { tone, text, until: now + Duration::from_secs(seconds) });
    }

    pub fn expire(&mut self, now: Instant) {
        self.message.take_if(|message| message.until <= now);
    }

    /// A key clears any message but news of a success.
    pub fn dismiss(&mut self) {
        self.message.take_if(|message| message.tone != Tone::Good);
    }

    /// Numbers a command, and shows it as in progress.
    pub fn begin(&mut self, command: &Command) -> u64 {
        self.last_number += 1;
        self.in_progress.extend(describe(command).map(|text| (self.last_number, text)));
        self.last_number
    }

    /// Returns whether the command was shown as in progress.
    pub fn finish(&mut self, number: u64) -> bool {
        self.in_progress.extract_if(.., |(shown, _)| *shown == number).count() > 0
    }

    /// Draws on the last lines of `area`. Without a line of its own, the status shows only what the user caused.
    pub fn draw(&self, canvas: &mut Canvas, area: Rect, has_line: bool, router: &Router, model: &ViewModel) {
        let most_lines = if self.message.is_some() { 5 } else { 2 };
        if !self.in_progress.is_empty() {
            let text = joined(self.in_progress.iter().map(|(_, text)| text), ", ") + "…";
            draw_message(canvas, area, most_lines, Tone::Accent, &text);
        } else if let Some(message) = &self.message {
            draw_message(canvas, area, most_lines, message.tone, &message.text);
        } else if has_line && let Some(text) = router.front().focused().overflow() {
            draw_message(canvas, area, most_lines, Tone::Text, text);
        } else if has_line && router.tab() != Action::Alerts {
            draw_alert(canvas, area.last_row(), model);
        }
    }
}

fn draw_message(canvas: &mut Canvas, area: Rect, most_lines: u16, tone: Tone, text: &str) {
    let lines = wrapped(text, area.width.saturating_sub(4));
    let block = area.below(area.height.saturating_sub(cells(lines.len()).min(most_lines)));
    let symbol = match tone {
        Tone::Good => "✓",
        Tone::Bad => "✗",
        _ => "›",
    };
    canvas.clear(block);
    canvas.text(block.padded(), tone, symbol);
    canvas.paragraph(block.after(3), tone, &lines);
}

fn draw_alert(canvas: &mut Canvas, line: Rect, model: &ViewModel) {
    let [alert, others @ ..] = &model.alerts[..] else { return };
    let (theme, tone) = (canvas.theme, format::alert_tone(alert.kind));
    let more = (!others.is_empty()).then(|| theme.span(Tone::Warn, format!("  +{} more", others.len())));
    let end = canvas.right(line.padded(), more.as_slice());
    let spans = [theme.badge(tone, "!"), theme.span(tone, format!(" {}", alert.message))];
    canvas.line(line.part(1, line.width.saturating_sub(end + 2)), &spans);
    canvas.on_click(line, Hit::Action(Action::Alerts));
}
