//! The help: the keys in force, the map's symbols, and what the source can't do or know.

use super::scroll::{Lines, Scroll};
use crate::tui::commands;
use crate::tui::keys::Keymap;
use crate::tui::map::LEGEND;
use crate::tui::prelude::*;

const COLUMN: u16 = 52;

fn sections(theme: &Theme, keys: &Keymap, model: &ViewModel) -> Vec<Lines> {
    let heading = |title: &'static str| vec![theme.span(Tone::Strong, title)];
    let entries: Vec<_> = ACTIONS.iter().filter(|entry| commands::unsupported(entry.action, model).is_none()).collect();
    let mut sections: Vec<Lines> = Vec::new();
    for group in entries.chunk_by(|one, other| one.group == other.group) {
        let lines = group.iter().map(|entry| {
            let names = format!("  {:<16}", joined(keys.names(entry.action), " "));
            vec![theme.span(Tone::Accent, names), theme.span(Tone::Text, entry.help)]
        });
        sections.push(std::iter::once(heading(group[0].group.title())).chain(lines).collect());
    }
    let symbols = [("A■■", Tone::Accent, "a task's share, with its letter"), ("?", Tone::Dim, "the source can't know")];
    let legend = symbols.into_iter().chain(LEGEND);
    let legend =
        legend.map(|(symbol, tone, meaning)| vec![theme.span(tone, format!("  {symbol:<16}")), Span::raw(meaning)]);
    sections.push(std::iter::once(heading("Symbols")).chain(legend).collect());
    sections
}

/// Sections side by side, each in the column that is shortest so far.
fn in_columns(sections: Vec<Lines>, count: usize) -> Lines {
    let mut columns = vec![Lines::new(); count];
    for section in sections {
        if let Some(column) = columns.iter_mut().min_by_key(|column| column.len()) {
            column.extend(section.into_iter().chain([Vec::new()]));
        }
    }
    let mut lines = vec![Vec::new(); columns.iter().map(Vec::len).max().unwrap_or(0)];
    for (at, column) in columns.into_iter().enumerate() {
        for (line, spans) in lines.iter_mut().zip(column) {
            line.push(Span::raw(" ".repeat((at * usize::from(COLUMN)).saturating_sub(spans_width(line).into()))));
            line.extend(spans);
        }
    }
    lines
}

#[derive(Default)]
pub struct HelpPage {
    scroll: Scroll,
}

impl Component for HelpPage {
    fn act(&mut self, action: Action, _: &ViewModel) -> bool {
        self.scroll.act(action)
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, Context { model, keys, .. }: Context) {
        let theme = canvas.theme;
        let body = canvas.pane(area, true, "Help", concat!("gpudeck ", env!("CARGO_PKG_VERSION")), &[]).padded();
        let mut lines = in_columns(sections(theme, keys, model), usize::from(body.width / COLUMN).clamp(1, 3));
        let mut reasons: Vec<&String> = model.summary().source.cannot.values().collect();
        reasons.sort();
        reasons.dedup();
        if !reasons.is_empty() {
            lines.push(vec![theme.span(Tone::Strong, "What this source can't do or know")]);
        }
        for reason in reasons {
            for (at, line) in wrapped(reason, body.width.saturating_sub(4)).into_iter().enumerate() {
                lines.push(vec![
                    theme.span(Tone::Dim, if at == 0 { "  · " } else { "    " }),
                    theme.span(Tone::Text, line),
                ]);
            }
        }
        self.scroll.draw(canvas, area, body, &lines);
    }
}
