//! The widths of a table's columns, which give way as the window narrows.

use super::cell::{Cell, Value};
use super::spec::{Column, Kind};
use crate::tui::prelude::*;

const GAP: u16 = 2;

/// A row's prose that is too long for its column.
pub struct Overlong<'a> {
    column: usize,
    pub text: &'a str,
    pub lines: Vec<String>,
}

pub struct Columns {
    specs: &'static [Column],
    /// As last fitted, and zero for a column that was dropped.
    widths: Vec<u16>,
    /// The widest value seen in each column, so that columns don't jitter.
    widest: Vec<u16>,
}

impl Columns {
    pub fn new(specs: &'static [Column]) -> Self {
        Self { specs, widths: vec![1; specs.len()], widest: vec![0; specs.len()] }
    }

    pub fn forget_values(&mut self) {
        self.widest.fill(0);
    }

    /// The first column in view from `start` on that has a title.
    pub fn next_sortable(&self, start: usize) -> Option<usize> {
        (start..self.specs.len()).find(|&column| self.widths[column] > 0 && !self.specs[column].title.is_empty())
    }

    /// Draws a row's cells, its prose as `overlong` has it if given. Marks come later, over any highlight.
    pub fn draw_cells(&self, canvas: &mut Canvas, area: Rect, cells: &[Cell], overlong: Option<&Overlong>) {
        for (column, place) in self.places(area).filter(|(column, _)| !cells[*column].is_mark()) {
            match overlong.filter(|overlong| overlong.column == column) {
                Some(overlong) => canvas.paragraph(place, cells[column].tone, &overlong.lines),
                None => cells[column].draw(canvas, place.row(0), self.specs[column].kind == Kind::Figure),
            }
        }
    }

    pub fn draw_marks(&self, canvas: &mut Canvas, area: Rect, cells: &[Cell]) {
        for (column, place) in self.places(area).filter(|(column, _)| cells[*column].is_mark()) {
            cells[column].draw(canvas, place, false);
        }
    }

    pub fn overlong<'a>(&self, cells: &'a [Cell]) -> Option<Overlong<'a>> {
        let column = self.specs.iter().position(|column| matches!(column.kind, Kind::Prose(_)))?;
        let Value::Text(text) = &cells[column].value else { return None };
        let room = self.widths[column];
        (1..width(text)).contains(&room).then(|| Overlong { column, text, lines: wrapped(text, room) })
    }

    pub fn draw_headings(&self, canvas: &mut Canvas, line: Rect, sort: Option<(usize, bool)>) {
        for (at, place) in self.places(line) {
            let column = &self.specs[at];
            let sorted = sort.filter(|(sorted, _)| *sorted == at);
            let indent = if column.kind == Kind::Figure { place.width.saturating_sub(width(column.title)) } else { 0 };
            let tone = if sorted.is_some() { Tone::Accent } else { Tone::Dim };
            let used = canvas.text(place.after(indent), tone, column.title);
            if let Some((_, reversed)) = sorted {
                let arrow = Rect { x: place.x + indent + used, width: 1, ..place };
                canvas.text(arrow, tone, if reversed { "▼" } else { "▲" });
            }
            canvas.on_click(place, Hit::Heading(at));
        }
    }

    /// The columns in view, each with its part of `line`.
    fn places(&self, line: Rect) -> impl Iterator<Item = (usize, Rect)> {
        let mut x = 0u16;
        self.widths.iter().enumerate().filter(|(_, width)| **width > 0).map(move |(column, &width)| {
            let place = line.part(x, width);
            x = x.saturating_add(width).saturating_add(GAP);
            (column, place)
        })
    }

    pub fn fit(&mut self, rows: &[Vec<Cell>], room: u16) {
        let columns = self.specs;
        for (at, column) in columns.iter().enumerate() {
            let seen = rows.iter().map(|cells| &cells[at]).filter(|cell| !matches!(cell.value, Value::Blank));
            self.widest[at] = seen.map(Cell::width).fold(self.widest[at], u16::max);
            let least = width(column.title);
            self.widths[at] = match (column.kind, self.widest[at]) {
                (_, 0) if column.drop_order > 0 => 0,
                (Kind::Words(most) | Kind::Prose(most), widest) => widest.min(most).max(least),
                (Kind::Figure, widest) => widest.max(least),
            };
        }
        let total = |widths: &[u16]| -> u16 {
            widths.iter().filter(|&&width| width > 0).map(|width| width + GAP).sum::<u16>().saturating_sub(GAP)
        };
        while total(&self.widths) > room {
            let droppable = (0..columns.len()).filter(|&at| self.widths[at] > 0 && columns[at].drop_order > 0);
            let Some(at) = droppable.max_by_key(|&at| columns[at].drop_order) else { break };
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
