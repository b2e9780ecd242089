//! Draws the groups of the map that are in view.

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::plan::{READINGS, Zoom};
use super::{Map, bar, card};
use crate::model::ExecutorState;
use crate::model::text::{brief, plural};
use crate::tui::board::{Board, Group, Item, Slot};
use crate::tui::hit::{Hit, Pane};
use crate::tui::look::canvas::{Canvas, Parts, cells, dots};
use crate::tui::look::theme::{Theme, Tone};
use crate::tui::look::words::{addresses, bytes, executor_tone};

/// What the cursor is on, here or in another pane.
struct Focus<'a> {
    board: &'a Board,
    cursor: Option<(usize, usize)>,
    lit: Option<&'a Item>,
    /// The executor of a lit task.
    lit_executor: Option<&'a str>,
}

impl Focus<'_> {
    fn lights(&self, slot: &Slot) -> bool {
        let Some(lit) = self.lit else { return false };
        slot.tasks.iter().any(|id| self.board.holder(id).is_some_and(|(task, _)| lit.covers(task)))
    }
}

impl Map {
    /// Follows `lay_out`. `lit` is the selection of another pane, whose addresses are lit up.
    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, board: &Board, focused: bool, lit: Option<&Item>) {
        let item = self.item(board);
        let slot = item.as_ref().and_then(|item| item.slot(board)).filter(|_| focused && self.plan.zoom != Zoom::Cards);
        let note = slot.map_or_else(Vec::new, |slot| describe(canvas.theme, board, &slot));
        let kept = board
            .summary()
            .driver
            .resources
            .as_ref()
            .map(addresses)
            .filter(|kept| !kept.is_empty() && board.snapshot.workers.is_empty());
        let tally =
            board.executor_tally() + &kept.map(|kept| format!(" · the driver keeps {kept}")).unwrap_or_default();
        let inside = canvas.pane(area, focused, "Executors", &tally, &note);
        canvas.hits.push((area, Hit::Pane(Pane::Map)));
        if self.groups.is_empty() {
            let words = match board.slots.groups.len() {
                0 if board.is_over() => "the log ends here, with no executor left",
                0 => "no executor is running",
                _ => "nothing matches the filter",
            };
            return canvas.placard(inside.padded(), Tone::Dim, words);
        }
        self.scroll(inside.height.into());
        let lit = lit.filter(|_| !focused);
        let lit_task = lit.and_then(|lit| if let Item::Task(id) = lit { board.holder(id) } else { None });
        let lit_executor = lit_task.and_then(|(task, _)| task.executor.as_deref());
        let focus = Focus { board, cursor: focused.then_some(self.at), lit, lit_executor };
        let (plan, body) = (&self.plan, if self.plan.zoom == Zoom::Cells { inside.padded() } else { inside });
        let first = plan.tops.partition_point(|&top| top <= self.top).saturating_sub(1) * plan.columns;
        for place in
            (first..self.groups.len()).take_while(|place| plan.tops[place / plan.columns] < self.top + self.page)
        {
            let column = body.part(cells(place % plan.columns) * plan.column_width, plan.column_width);
            self.draw_group(canvas, column, place, &focus);
        }
        if plan.zoom == Zoom::Cells && plan.height() < self.page {
            let entry = |&(symbol, tone, meaning)| {
                [canvas.theme.say(tone, symbol), canvas.theme.say(Tone::Dim, format!(" {meaning}  "))]
            };
            let legend: Vec<_> = bar::LEGEND[..6].iter().flat_map(entry).collect();
            canvas.line(body.below(body.height - 1), &legend);
        }
        canvas.scrollbar(area, self.top, self.page, plan.height());
    }

    fn scroll(&mut self, page: usize) {
        let (plan, (group, slot)) = (&self.plan, self.at);
        let line = plan.line(group, slot);
        let start = if slot < plan.per_line { plan.tops[group / plan.columns] } else { line };
        let end = (line + usize::from(plan.slot_height)).min(plan.height());
        self.page = page;
        self.top = self.top.max(end.saturating_sub(page)).min(start).min(plan.height().saturating_sub(page));
    }

    fn draw_group(&self, canvas: &mut Canvas, column: Rect, place: usize, focus: &Focus) {
        let (plan, board) = (&self.plan, focus.board);
        let group = &board.slots.groups[self.groups[place]];
        let band = |line: usize, height| line.checked_sub(self.top).map(|y| column.band(cells(y), height));
        if let Some(line) = band(plan.tops[place / plan.columns], 1) {
            canvas.hits.push((line, Hit::Address(place, 0)));
            self.draw_label(canvas, line, group, focus.cursor.is_some_and(|(group, _)| group == place), focus);
        }
        for (index, at) in group.slots.clone().enumerate() {
            let Some(band) = band(plan.line(place, index), plan.slot_height) else { continue };
            if band.is_empty() || band.height < plan.slot_height.min(3) {
                break;
            }
            let area = band.part(plan.label_width + cells(index % plan.per_line) * plan.slot_width, plan.slot_width);
            let (slot, cursor) = (board.slot(at), focus.cursor == Some((place, index)));
            match plan.zoom {
                Zoom::Cards => card::draw(canvas, area, board, &slot, cursor, focus.lights(&slot)),
                Zoom::Bars => self.draw_bar(canvas, area, &slot, cursor, focus),
                Zoom::Lines => draw_brief(canvas, area, &slot, cursor, focus),
                Zoom::Cells => draw_cell(canvas, area, bar::symbol(&slot), cursor || focus.lights(&slot)),
            }
            canvas.hits.push((area, Hit::Address(place, index)));
        }
    }

    fn draw_label(&self, canvas: &mut Canvas, line: Rect, group: &Group, cursor: bool, focus: &Focus) {
        let (theme, plan, board) = (canvas.theme, &self.plan, focus.board);
        let (executor, host) = (group.executor(&board.snapshot), group.host(&board.snapshot));
        if plan.zoom == Zoom::Cells {
            return if group.slots.is_empty() {
                draw_cell(canvas, line.part(0, 1), ("–", Tone::Dim), cursor)
            };
        }
        let lit = executor.is_some_and(|executor| focus.lit_executor == Some(&executor.id));
        canvas.text(
            line,
            Tone::Accent,
            if cursor {
                "▸"
            } else if lit {
                "›"
            } else {
                ""
            },
        );
        let (line, name_tone) = (line.after(1), if cursor || lit { Tone::Accent } else { Tone::Strong });
        let (state, tone) = executor.map_or(("spare", Tone::Dim), |one| (one.state.name(), executor_tone(one.state)));
        if plan.zoom == Zoom::Cards {
            let name = executor.map_or(" No executor".into(), |executor| format!(" Executor {}", executor.id));
            let mut spans = vec![theme.say(name_tone, name), theme.say(Tone::Text, format!("  {host}  "))];
            if let Some(executor) = executor {
                let up = executor.started_at.map(|started| format!(" · up {}", brief(board.now.since(started))));
                let why = executor.reason.as_ref().map(|reason| format!(" · {reason}"));
                let tasks = format!("  {}", plural(executor.running, "task"));
                let facts: String = [Some(tasks), up, why].into_iter().flatten().collect();
                spans.extend([theme.say(tone, format!("● {state}")), theme.say(Tone::Dim, facts)]);
            }
            canvas.line(line.part(0, line.width.saturating_sub(1)), &spans);
            return;
        }
        let (id_width, state_width) = (self.contents.id_width, if plan.zoom == Zoom::Bars { 10 } else { 2 });
        let host_width = plan.label_width.saturating_sub(id_width + state_width + 3);
        canvas.text(line.part(0, id_width), name_tone, executor.map_or("", |executor| &executor.id));
        canvas.text(line.part(id_width + 1, host_width), if group.spare { Tone::Dim } else { Tone::Text }, host);
        let short = match executor.map(|executor| executor.state) {
            Some(ExecutorState::Running) => "●",
            Some(ExecutorState::Draining) => "↓",
            Some(_) => "×",
            None => "",
        };
        let state = if plan.zoom == Zoom::Bars { state } else { short };
        canvas.text(line.part(id_width + host_width + 2, state_width - 1), tone, state);
        if let Some(executor) = executor.filter(|_| group.slots.is_empty()) {
            let words = format!("no GPU · {}", plural(executor.running, "task"));
            canvas.text(line.after(plan.label_width.saturating_sub(1)), Tone::Dim, &words);
        }
    }

    fn draw_bar(&self, canvas: &mut Canvas, area: Rect, slot: &Slot, cursor: bool, focus: &Focus) {
        let theme = canvas.theme;
        let name = area.part(0, self.contents.address_width);
        let label = slot.label();
        canvas.right(name, &[if cursor { theme.chip(Tone::Accent, label) } else { theme.say(Tone::Dim, label) }]);
        let (rest, readings) = (area.after(name.width + 1), if self.contents.measured { READINGS } else { 0 });
        let length = rest.width.saturating_sub(readings + 3);
        let own = cursor.then(|| Item::from(*slot));
        bar::draw(canvas, rest.part(0, length), focus.board, slot, false, own.as_ref().or(focus.lit));
        if self.contents.measured {
            let quiet = slot.busy().unwrap_or(0) == 0;
            let tone = if slot.is_wasted() {
                Tone::Warn
            } else if quiet {
                Tone::Dim
            } else {
                Tone::Text
            };
            let busy = slot.busy().map_or("?".into(), |busy| format!("{busy}%"));
            let memory = slot.memory().map_or("?".into(), bytes);
            let spans = [theme.say(tone, format!("{busy:>5}")), theme.say(Tone::Dim, format!("{memory:>5}"))];
            canvas.line(rest.part(length, readings), &spans);
        }
        draw_flag(canvas, rest.part(length + readings + 1, 1), slot);
    }
}

fn draw_flag(canvas: &mut Canvas, area: Rect, slot: &Slot) {
    if slot.alert.is_some() {
        canvas.line(area, &[canvas.theme.chip(if slot.is_lost() { Tone::Bad } else { Tone::Warn }, "!")]);
    }
}

/// A short bar, and a column as high as the device is busy.
fn draw_brief(canvas: &mut Canvas, area: Rect, slot: &Slot, cursor: bool, focus: &Focus) {
    let own = cursor.then(|| Item::from(*slot));
    let length = area.width.saturating_sub(1 + u16::from(focus.board.slots.measured));
    bar::draw(canvas, area.part(0, length), focus.board, slot, false, own.as_ref().or(focus.lit));
    if let Some(busy) = slot.busy().filter(|&busy| busy > 0 || slot.is_held()) {
        let tone = if slot.is_wasted() { Tone::Warn } else { Tone::Text };
        canvas.text(area.part(length, 1), tone, &dots((busy as usize).div_ceil(25).max(1), 0).to_string());
    }
    draw_flag(canvas, area.part(length, 1), slot);
    if cursor && slot.tasks.is_empty() {
        canvas.tint(area.part(0, length), canvas.theme.chip(Tone::Accent, "").style);
    }
}

fn draw_cell(canvas: &mut Canvas, area: Rect, (symbol, tone): (&'static str, Tone), lit: bool) {
    let theme = canvas.theme;
    let chip = lit.then_some(Tone::Accent).or((symbol == "!").then_some(tone));
    canvas.fill(area, symbol, chip.map_or(theme.style(tone), |tone| theme.chip(tone, "").style));
}

/// The selected address in words, for the zooms that have no room for them.
fn describe<'a>(theme: &Theme, board: &Board, slot: &Slot) -> Vec<Span<'a>> {
    let owner = slot.executor.map(|executor| format!("executor {} · ", executor.id)).unwrap_or_default();
    let place = format!("{owner}{} · ", slot.title());
    vec![theme.say(Tone::Dim, place), theme.say(Tone::Text, board.holders(slot))]
}
