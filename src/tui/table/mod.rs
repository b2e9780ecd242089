//! The one table behind every list: filtering, sorting, a cursor that stays on its item, and
//! columns that give way as the window narrows.

mod cell;
mod draw;
mod machines;
mod records;
mod work;

use cell::{Cell, Value};

use super::action::Action;
use super::board::{Board, Item};
use super::hit::moved;
use super::look::words::Filter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sheet {
    Running,
    Pending,
    Requests,
    Gpus,
    Tasks,
    Jobs,
    Executors,
    Events,
    Settings,
    Alerts,
    Applications,
    Profiles,
}

/// In the order of `Sheet`.
const DESIGNS: [&Design; 12] = [
    &work::RUNNING,
    &work::PENDING,
    &machines::REQUESTS,
    &machines::GPUS,
    &work::TASKS,
    &work::JOBS,
    &machines::EXECUTORS,
    &records::EVENTS,
    &records::SETTINGS,
    &records::ALERTS,
    &records::APPLICATIONS,
    &records::PROFILES,
];

/// What one table shows. A row is a number that means something to the design alone.
struct Design {
    sheet: Sheet,
    title: &'static str,
    rows: fn(&Board) -> Vec<usize>,
    item: fn(&Board, usize) -> Item,
    /// What follows the title, given the number of rows.
    tally: fn(&Board, usize) -> String,
    /// What to say when there is no row.
    empty: fn(&Board) -> &str,
    columns: &'static [Column],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Text that a filter searches, of at most this width.
    Words(u16),
    /// The same, taking the room that is left and at least this much.
    Prose(u16),
    /// Aligned to the right, and sorted with the largest first.
    Figure,
}

struct Column {
    title: &'static str,
    kind: Kind,
    /// Columns with the highest number are dropped first.
    spare: u8,
    cell: fn(&Board, usize) -> Cell<'_>,
}

const fn column(title: &'static str, kind: Kind, spare: u8, cell: fn(&Board, usize) -> Cell<'_>) -> Column {
    Column { title, kind, spare, cell }
}

fn plain_tally(_: &Board, rows: usize) -> String {
    super::look::words::count(rows as u64)
}

pub struct Table {
    design: &'static Design,
    /// The column, and whether the order is descending.
    sort: Option<(usize, bool)>,
    rows: Vec<usize>,
    unfiltered: usize,
    /// The board's version and the filter that `rows` answers.
    made_for: Option<(u64, Filter)>,
    at: usize,
    /// What the cursor follows as rows move. Until it is moved it stays at the top.
    chosen: Option<Item>,
    top: usize,
    page: usize,
    /// As last drawn, and zero for a column that was dropped.
    widths: Vec<u16>,
    /// The widest value seen in each column, so that columns don't jitter.
    widest: Vec<u16>,
    /// The prose of the selected row, if it was cut when last drawn.
    pub overflow: Option<String>,
}

pub struct Tables([Table; DESIGNS.len()]);

impl Default for Tables {
    fn default() -> Self {
        Self(DESIGNS.map(|design| Table::of(design.sheet)))
    }
}

impl std::ops::Index<Sheet> for Tables {
    type Output = Table;
    fn index(&self, sheet: Sheet) -> &Table {
        &self.0[sheet as usize]
    }
}

impl std::ops::IndexMut<Sheet> for Tables {
    fn index_mut(&mut self, sheet: Sheet) -> &mut Table {
        &mut self.0[sheet as usize]
    }
}

impl Table {
    pub fn of(sheet: Sheet) -> Self {
        let design = DESIGNS[sheet as usize];
        Self {
            design,
            sort: None,
            rows: Vec::new(),
            unfiltered: 0,
            made_for: None,
            at: 0,
            chosen: None,
            top: 0,
            page: 0,
            widths: vec![1; design.columns.len()],
            widest: vec![0; design.columns.len()],
            overflow: None,
        }
    }

    /// Brings the rows up to date. It costs nothing when neither the board nor the filter changed.
    pub fn refresh(&mut self, board: &Board, filter: &Filter) {
        if self.made_for.as_ref().is_some_and(|(version, old)| *version == board.version && old == filter) {
            return;
        }
        self.made_for = Some((board.version, filter.clone()));
        let design = self.design;
        self.rows = (design.rows)(board);
        self.unfiltered = self.rows.len();
        self.rows.retain(|&row| filter.passes(|text| design.describe(board, row, text)));
        if let Some((column, reversed)) = self.sort {
            let cell = design.columns[column].cell;
            let mut keyed: Vec<_> = self.rows.iter().map(|&row| (cell(board, row), row)).collect();
            keyed.sort_by(|(one, _), (other, _)| one.order(other, reversed));
            self.rows = keyed.into_iter().map(|(_, row)| row).collect();
        }
        if let Some(chosen) = self.chosen.take() {
            self.go_to(board, &chosen);
        }
    }

    /// Puts the cursor on `item`, or leaves it in its place if that is gone.
    pub fn go_to(&mut self, board: &Board, item: &Item) {
        // Rows seldom move far, so the search spreads out from the cursor.
        let near = (0..=self.len().max(self.at)).flat_map(|step| [self.at + step, self.at.wrapping_sub(step + 1)]);
        let mut near = near.filter(|&at| at < self.len());
        let found = near.find(|&at| (self.design.item)(board, self.rows[at]) == *item);
        self.choose(board, found.unwrap_or(self.at));
    }

    pub fn choose(&mut self, board: &Board, at: usize) {
        self.at = at.min(self.len().saturating_sub(1));
        self.chosen = self.item(board);
    }

    pub fn item(&self, board: &Board) -> Option<Item> {
        self.rows.get(self.at).map(|&row| (self.design.item)(board, row))
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Returns whether the cursor moved.
    pub fn step(&mut self, board: &Board, action: Action) -> bool {
        let from = self.at;
        self.choose(board, moved(action, self.at, self.len(), self.page));
        self.at != from
    }

    /// Sorts by the next column in view. After the last comes the source's own order.
    pub fn sort_by_next(&mut self) {
        let mut later = self.sort.map_or(0, |(column, _)| column + 1)..self.widths.len();
        self.sort_by(later.find(|&column| self.widths[column] > 0 && !self.design.columns[column].title.is_empty()));
    }

    pub fn reverse(&mut self) {
        self.sort_by(Some(self.sort.map_or(0, |(column, _)| column)));
    }

    /// The column that is sorted by already is reversed.
    pub fn sort_by(&mut self, column: Option<usize>) {
        self.sort = column.map(|column| match self.sort {
            Some((same, reversed)) if same == column => (column, !reversed),
            _ => (column, self.design.columns[column].kind == Kind::Figure),
        });
        (self.made_for, self.chosen, self.at) = (None, None, 0);
    }
}

impl Design {
    fn describe(&self, board: &Board, row: usize, text: &mut String) {
        for column in self.columns.iter().filter(|column| column.kind != Kind::Figure) {
            if let Value::Text(words) = (column.cell)(board, row).value {
                text.extend([&words, " "]);
            }
        }
    }
}
