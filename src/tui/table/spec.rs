//! The description of one table: its rows, columns and titles.

use super::cell::{Cell, Value};
use crate::tui::prelude::*;

/// A row is a number that means something to the spec alone.
pub struct TableSpec {
    pub title: &'static str,
    pub rows: fn(&ViewModel) -> Vec<usize>,
    pub item: fn(&ViewModel, usize) -> Item,
    /// What follows the title, given the number of rows.
    pub subtitle: fn(&ViewModel, usize) -> String,
    /// What to show when there is no row.
    pub empty: fn(&ViewModel) -> &str,
    pub columns: &'static [Column],
    pub visible: fn(&ViewModel) -> bool,
    pub hints: &'static [Action],
    pub open_label: &'static str,
    /// What the rows need from the source, beyond the snapshot.
    pub subscription: fn(&Filter) -> Option<Subscription>,
}

impl TableSpec {
    pub const DEFAULT: Self = Self {
        title: "",
        rows: |_| Vec::new(),
        item: |_, _| Item::Note(String::new(), String::new()),
        subtitle: |_, rows| count(rows as u64),
        empty: |_| "",
        columns: &[],
        visible: |_| true,
        hints: WORK_HINTS,
        open_label: Actions::DEFAULT.open_label,
        subscription: |_| None,
    };

    /// Writes out the text of a row that a filter searches.
    pub fn describe(&self, model: &ViewModel, row: usize, text: &mut String) {
        for column in self.columns.iter().filter(|column| column.kind != Kind::Figure) {
            if let Value::Text(value) = (column.cell)(model, row).value {
                text.extend([&value, " "]);
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Text that a filter searches, of at most this width.
    Words(u16),
    /// The same, taking the room that is left and at least this much.
    Prose(u16),
    /// Aligned to the right, and sorted with the largest first.
    Figure,
}

pub struct Column {
    pub title: &'static str,
    pub kind: Kind,
    /// Where room is short, the highest goes first. 0 never goes.
    pub drop_order: u8,
    pub cell: fn(&ViewModel, usize) -> Cell<'_>,
}

/// A table's columns, one to a line: `title, kind, drop order => cell;`. The first line binds what a row stands for.
macro_rules! columns {
    (|$model:ident, $row:ident| let $name:ident = $lookup:expr;
     $($title:literal, $kind:expr, $order:literal => $cell:expr;)*) => {
        &[$($crate::tui::table::spec::Column {
            title: $title,
            kind: $kind,
            drop_order: $order,
            cell: |$model, $row| {
                let $name = $lookup;
                $cell.into()
            },
        }),*]
    };
}
pub(crate) use columns;
