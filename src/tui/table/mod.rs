//! The one table behind every list: filtering, sorting, and a cursor that stays on its item.

pub mod cell;
mod columns;
pub mod spec;

use cell::Cell;
use columns::Columns;
use spec::{Kind, TableSpec};

use crate::tui::prelude::*;

pub struct Table {
    spec: &'static TableSpec,
    columns: Columns,
    /// The column, and whether the order is descending.
    sort: Option<(usize, bool)>,
    rows: Vec<usize>,
    unfiltered: usize,
    /// The model's version and the filter that `rows` was made for.
    cache_key: Option<(u64, Filter)>,
    at: usize,
    /// What the cursor follows as rows move. Until the user moves the cursor, it stays at the top.
    selected: Option<Item>,
    top: usize,
    page: usize,
    overflow: Option<String>,
}

impl Table {
    pub fn new(spec: &'static TableSpec) -> Self {
        Self {
            spec,
            columns: Columns::new(spec.columns),
            sort: None,
            rows: Vec::new(),
            unfiltered: 0,
            cache_key: None,
            at: 0,
            selected: None,
            top: 0,
            page: 0,
            overflow: None,
        }
    }

    /// Puts the cursor on `item`, or leaves the cursor in its place if `item` is gone.
    fn select_item(&mut self, item: &Item, model: &ViewModel) {
        // Rows seldom move far, so the search spreads out from the cursor.
        let steps = 0..=self.rows.len().max(self.at);
        let mut near = steps.flat_map(|step| [self.at + step, self.at.wrapping_sub(step + 1)]);
        let found = near.find(|&at| self.rows.get(at).is_some_and(|&row| (self.spec.item)(model, row) == *item));
        self.select_row(found.unwrap_or(self.at), model);
    }

    fn select_row(&mut self, at: usize, model: &ViewModel) {
        self.at = at.min(self.rows.len().saturating_sub(1));
        self.selected = self.selection(model);
    }

    /// Sorting by the same column again reverses the order. `None` is the source's own order.
    fn sort_by(&mut self, column: Option<usize>) {
        self.sort = column.map(|column| match self.sort {
            Some((same, reversed)) if same == column => (column, !reversed),
            _ => (column, self.spec.columns[column].kind == Kind::Figure),
        });
        (self.cache_key, self.selected, self.at) = (None, None, 0);
    }

    fn is_highlighted(&self, at: usize, Context { model, highlight, .. }: Context) -> bool {
        let Some(highlight) = highlight else { return false };
        let Item::Task(id) = (self.spec.item)(model, self.rows[at]) else { return false };
        model.holder(&id).is_some_and(|(task, _)| highlight.covers(task))
    }
}

impl Component for Table {
    fn draw(&mut self, canvas: &mut Canvas, area: Rect, context: Context) {
        let (spec, theme, model, length) = (self.spec, canvas.theme, context.model, self.rows.len());
        let filtered = length < self.unfiltered;
        let note = filtered.then(|| theme.span(Tone::Accent, format!("{} shown", count(length as u64))));
        let subtitle = (spec.subtitle)(model, self.unfiltered);
        let inside = canvas.pane(area, context.focused, spec.title, &subtitle, note.as_slice());
        self.overflow = None;
        if self.rows.is_empty() {
            self.columns.forget_values();
            let text = if filtered { "nothing matches the filter" } else { (spec.empty)(model) };
            return canvas.placeholder(inside.padded(), Tone::Dim, text);
        }
        let body = inside.below(u16::from(inside.height > 1));
        self.page = body.height.into();
        self.top = scrolled(self.top, self.at, length, self.page);
        let values_of = |&row| spec.columns.iter().map(|column| (column.cell)(model, row)).collect();
        let rows: Vec<Vec<Cell>> = self.rows.iter().skip(self.top).take(self.page).map(values_of).collect();
        self.columns.fit(&rows, inside.padded().width);
        if inside.height > 1 {
            self.columns.draw_headings(canvas, inside.row(0).padded(), self.sort);
        }
        let (mut y, mut spare_lines) = (0, self.page.saturating_sub(length));
        for (at, values) in (self.top..).zip(&rows) {
            // Prose that would be cut runs on, while the table has lines to spare.
            let overlong = self.columns.overlong(values);
            let running_on = overlong.as_ref().filter(|prose| prose.lines.len() <= spare_lines + 1);
            let extra_lines = running_on.map_or(0, |prose| prose.lines.len().saturating_sub(1));
            let line = body.band(y, 1 + cells(extra_lines));
            (y, spare_lines) = (y + line.height, spare_lines - extra_lines);
            self.columns.draw_cells(canvas, line.padded(), values, running_on);
            if context.focused && at == self.at {
                self.overflow = overlong.as_ref().filter(|_| running_on.is_none()).map(|prose| prose.text.to_owned());
                canvas.text(line, Tone::Accent, "▸");
                canvas.tint(line, theme.selected());
            } else if self.is_highlighted(at, context) {
                canvas.text(line, Tone::Accent, "›");
                canvas.tint(line, theme.style(Tone::Accent).bold());
            }
            self.columns.draw_marks(canvas, line.padded(), values);
            canvas.on_click(line, Hit::Row(at));
        }
        canvas.scrollbar(area, self.top, self.page, length);
    }

    fn act(&mut self, action: Action, model: &ViewModel) -> bool {
        let (from, sorted) = (self.at, self.sort.map(|(column, _)| column));
        match action {
            Action::Sort => self.sort_by(self.columns.next_sortable(sorted.map_or(0, |column| column + 1))),
            Action::Reverse => self.sort_by(sorted.or(Some(0))),
            _ => self.select_row(moved(action, self.at, self.rows.len(), self.page), model),
        }
        self.at != from
    }

    fn actions(&self) -> Actions {
        let TableSpec { hints, open_label, .. } = *self.spec;
        Actions { own: &[Action::Filter, Action::Sort, Action::Reverse], hints, open_label }
    }

    fn selection(&self, model: &ViewModel) -> Option<Item> {
        self.rows.get(self.at).map(|&row| (self.spec.item)(model, row))
    }

    fn overflow(&self) -> Option<&str> {
        self.overflow.as_deref()
    }

    fn subscriptions(&self, filter: &Filter) -> Vec<Subscription> {
        (self.spec.subscription)(filter).into_iter().collect()
    }

    fn refresh(&mut self, model: &ViewModel, filter: &Filter) {
        if self.cache_key.as_ref().is_some_and(|(version, old)| *version == model.version && old == filter) {
            return;
        }
        self.cache_key = Some((model.version, filter.clone()));
        self.rows = (self.spec.rows)(model);
        self.unfiltered = self.rows.len();
        self.rows.retain(|&row| filter.passes(|text| self.spec.describe(model, row, text)));
        if let Some((column, reversed)) = self.sort {
            let cell = self.spec.columns[column].cell;
            let mut keyed: Vec<_> = self.rows.iter().map(|&row| (cell(model, row), row)).collect();
            keyed.sort_by(|(one, _), (other, _)| one.order(other, reversed));
            self.rows = keyed.into_iter().map(|(_, row)| row).collect();
        }
        if let Some(selected) = self.selected.take() {
            self.select_item(&selected, model);
        }
    }

    fn click(&mut self, hit: Hit, _: u16, model: &ViewModel) {
        match hit {
            Hit::Heading(column) => self.sort_by(Some(column)),
            Hit::Row(at) => self.select_row(at, model),
            _ => {}
        }
    }

    fn select_task(&mut self, task: &str, model: &ViewModel) {
        self.select_item(&Item::Task(task.into()), model);
    }

    /// The headings, and the rows or a line that says there are none.
    fn measure(&mut self, _: u16, _: u16, _: Context) -> u16 {
        cells(self.rows.len().max(1) + 1)
    }

    fn is_visible(&self, model: &ViewModel) -> bool {
        (self.spec.visible)(model)
    }
}
