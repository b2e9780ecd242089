//! Lays out and draws the rows of a table that are in view.

use ratatui::layout::Rect;

use super::{Cell, Kind, Table, Value};
use crate::tui::board::{Board, Item};
use crate::tui::hit::{Hit, Pane, scrolled};
use crate::tui::look::canvas::{self, Canvas, Parts};
use crate::tui::look::theme::Tone;
use crate::tui::look::words::{count, width, wrapped};

const GAP: u16 = 2;

impl Table {
    /// Rows that `lit` covers are marked, which ties them to the selection in another pane.
    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, board: &Board, focused: bool, lit: Option<&Item>) {
        let (design, theme) = (self.design, canvas.theme);
        let filtered = self.len() < self.unfiltered;
        let note = filtered.then(|| theme.say(Tone::Accent, format!("{} shown", count(self.len() as u64))));
        let inside = canvas.pane(area, focused, design.title, &(design.tally)(board, self.unfiltered), note.as_slice());
        canvas.hits.push((area, Hit::Pane(Pane::Table(design.sheet))));
        let mut overflow = None;
        self.overflow = None;
        if self.rows.is_empty() {
            self.widest.fill(0);
            let words = if filtered { "nothing matches the filter" } else { (design.empty)(board) };
            return canvas.placard(inside.padded(), Tone::Dim, words);
        }
        let body = inside.below(u16::from(inside.height > 1));
        self.page = body.height.into();
        self.top = scrolled(self.top, self.at, self.len(), self.page);
        let shown = self.rows.iter().skip(self.top).take(self.page);
        let rows: Vec<Vec<Cell>> =
            shown.map(|&row| design.columns.iter().map(|column| (column.cell)(board, row)).collect()).collect();
        self.fit(&rows, inside.padded().width);
        if inside.height > 1 {
            self.draw_headings(canvas, inside.row(0).padded());
        }
        let (mut y, mut spare) = (0, self.page.saturating_sub(self.len()));
        for (at, cells) in (self.top..).zip(&rows) {
            let selected = focused && at == self.at;
            // Prose that would be cut runs on, while the table has lines to spare.
            let prose = self.prose(cells).map(|(column, text)| (column, text, wrapped(text, self.widths[column])));
            let more = prose.as_ref().map(|(.., lines)| lines.len().saturating_sub(1)).filter(|&more| more <= spare);
            let line = body.band(y, 1 + canvas::cells(more.unwrap_or(0)));
            (y, spare) = (y + line.height, spare - more.unwrap_or(0));
            let columns = || self.places(line.padded()).map(|(column, place)| (&cells[column], column, place));
            let is_mark = |cell: &Cell| matches!(cell.value, Value::Mark(_));
            for (cell, column, place) in columns().filter(|(cell, ..)| !is_mark(cell)) {
                match prose.as_ref().filter(|prose| prose.0 == column && more.is_some()) {
                    Some((.., lines)) => {
                        (0..).zip(lines).for_each(|(y, words)| _ = canvas.text(place.row(y), cell.tone, words))
                    }
                    None => cell.draw(canvas, place.row(0), design.columns[column].kind == Kind::Figure),
                }
            }
            if selected && more.is_none() {
                overflow = prose.map(|(_, text, _)| text.to_owned());
            }
            if selected {
                canvas.text(line, Tone::Accent, "▸");
                canvas.tint(line, theme.selected());
            } else if lit.is_some_and(|lit| lights(lit, board, &(design.item)(board, self.rows[at]))) {
                canvas.text(line, Tone::Accent, "›");
                canvas.tint(line, theme.style(Tone::Accent).bold());
            }
            columns().filter(|(cell, ..)| is_mark(cell)).for_each(|(cell, _, place)| cell.draw(canvas, place, false));
            canvas.hits.push((line, Hit::Row(design.sheet, at)));
        }
        self.overflow = overflow;
        canvas.scrollbar(area, self.top, self.page, self.len());
    }

    /// A row's prose and its column, if it is too long for that.
    fn prose<'a>(&self, cells: &'a [Cell]) -> Option<(usize, &'a str)> {
        let column = self.design.columns.iter().position(|column| matches!(column.kind, Kind::Prose(_)))?;
        let Value::Text(text) = &cells[column].value else { return None };
        (1..width(text)).contains(&self.widths[column]).then_some((column, text))
    }

    fn draw_headings(&self, canvas: &mut Canvas, line: Rect) {
        for (at, place) in self.places(line) {
            let column = &self.design.columns[at];
            let sorted = self.sort.filter(|(sorted, _)| *sorted == at);
            let indent = if column.kind == Kind::Figure { place.width.saturating_sub(width(column.title)) } else { 0 };
            let tone = if sorted.is_some() { Tone::Accent } else { Tone::Dim };
            let used = canvas.text(place.after(indent), tone, column.title);
            if let Some((_, reversed)) = sorted {
                let arrow = Rect { x: place.x + indent + used, width: 1, ..place };
                canvas.text(arrow, tone, if reversed { "▼" } else { "▲" });
            }
            canvas.hits.push((place, Hit::Heading(self.design.sheet, at)));
        }
    }

    /// The columns in view, each with its part of `line`.
    fn places(&self, line: Rect) -> impl Iterator<Item = (usize, Rect)> {
        let shown = self.widths.iter().enumerate().filter(|(_, width)| **width > 0);
        shown.scan(0u16, move |x, (column, &width)| {
            let place = line.part(*x, width);
            *x = x.saturating_add(width).saturating_add(GAP);
            Some((column, place))
        })
    }

    fn fit(&mut self, rows: &[Vec<Cell>], room: u16) {
        let columns = self.design.columns;
        for (at, column) in columns.iter().enumerate() {
            let seen = rows.iter().map(|cells| &cells[at]).filter(|cell| !matches!(cell.value, Value::Blank));
            self.widest[at] = seen.map(Cell::width).fold(self.widest[at], u16::max);
            let least = width(column.title);
            self.widths[at] = match (column.kind, self.widest[at]) {
                (_, 0) if column.spare > 0 => 0,
                (Kind::Words(most) | Kind::Prose(most), widest) => widest.min(most).max(least),
                (Kind::Figure, widest) => widest.max(least),
            };
        }
        let total = |widths: &[u16]| -> u16 {
            widths.iter().filter(|&&width| width > 0).map(|width| width + GAP).sum::<u16>().saturating_sub(GAP)
        };
        while total(&self.widths) > room {
            let droppable = (0..columns.len()).filter(|&at| self.widths[at] > 0 && columns[at].spare > 0);
            let Some(at) = droppable.max_by_key(|&at| columns[at].spare) else { break };
            self.widths[at] = 0;
        }
        // What is left goes to text that was cut, prose first.
        let mut left = room.saturating_sub(total(&self.widths));
        let mut order: Vec<usize> = (0..columns.len()).filter(|&at| self.widths[at] > 0).collect();
        order.sort_by_key(|&at| !matches!(columns[at].kind, Kind::Prose(_)));
        for at in order {
            let more = self.widest[at].saturating_sub(self.widths[at]).min(left);
            (self.widths[at], left) = (self.widths[at] + more, left - more);
        }
    }
}

fn lights(lit: &Item, board: &Board, row: &Item) -> bool {
    matches!(row, Item::Task(id) if board.holder(id).is_some_and(|(task, _)| lit.covers(task)))
}
