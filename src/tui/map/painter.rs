//! Draws the groups of the map that are in view.

use super::layout::{Contents, MapLayout, READINGS, Zoom};
use super::{bar, card};
use crate::model::ExecutorState;
use crate::tui::prelude::*;

/// All that one frame of the map is drawn from.
pub struct Painter<'a> {
    pub model: &'a ViewModel,
    pub layout: &'a MapLayout,
    pub contents: &'a Contents,
    /// The groups that pass the filter.
    pub groups: &'a [usize],
    /// The first line in view.
    pub top: usize,
    pub cursor: Option<(usize, usize)>,
    /// The selection of another pane.
    pub highlight: Option<&'a Item>,
}

impl Painter<'_> {
    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let (layout, theme, page) = (self.layout, canvas.theme, usize::from(area.height));
        let body = if layout.zoom == Zoom::Cells { area.padded() } else { area };
        let first = layout.tops.partition_point(|&top| top <= self.top).saturating_sub(1) * layout.columns;
        for place in
            (first..self.groups.len()).take_while(|place| layout.tops[place / layout.columns] < self.top + page)
        {
            self.draw_group(
                canvas,
                body.part(cells(place % layout.columns) * layout.column_width, layout.column_width),
                place,
            );
        }
        if layout.zoom == Zoom::Cells && layout.height() < page {
            let entry = |&(symbol, tone, name)| [theme.span(tone, symbol), theme.span(Tone::Dim, format!(" {name}  "))];
            canvas.line(body.last_row(), &bar::LEGEND[..6].iter().flat_map(entry).collect::<Vec<_>>());
        }
    }

    fn is_highlighted(&self, slot: &Slot) -> bool {
        let Some(highlight) = self.highlight else { return false };
        slot.tasks.iter().any(|id| self.model.holder(id).is_some_and(|(task, _)| highlight.covers(task)))
    }

    /// The executor of the highlighted task.
    fn highlighted_executor(&self) -> Option<&str> {
        let Item::Task(id) = self.highlight? else { return None };
        self.model.holder(id)?.0.executor.as_deref()
    }

    fn draw_group(&self, canvas: &mut Canvas, column: Rect, place: usize) {
        let (layout, model) = (self.layout, self.model);
        let group = &model.slots.groups[self.groups[place]];
        let band = |line: usize, height| line.checked_sub(self.top).map(|y| column.band(cells(y), height));
        if let Some(line) = band(layout.tops[place / layout.columns], 1) {
            canvas.on_click(line, Hit::Address(place, 0));
            self.draw_label(canvas, line, group, self.cursor.is_some_and(|(group, _)| group == place));
        }
        for (index, at) in group.slots.clone().enumerate() {
            let Some(band) = band(layout.line(place, index), layout.slot_height) else { continue };
            if band.is_empty() || band.height < layout.slot_height.min(3) {
                break;
            }
            let area =
                band.part(layout.label_width + cells(index % layout.per_line) * layout.slot_width, layout.slot_width);
            let (slot, cursor) = (model.slot(at), self.cursor == Some((place, index)));
            match layout.zoom {
                Zoom::Cards => card::draw(canvas, area, model, &slot, cursor, self.is_highlighted(&slot)),
                Zoom::Bars => self.draw_bar(canvas, area, &slot, cursor),
                Zoom::Lines => self.draw_short_bar(canvas, area, &slot, cursor),
                Zoom::Cells => draw_cell(canvas, area, bar::symbol(&slot), cursor || self.is_highlighted(&slot)),
            }
            canvas.on_click(area, Hit::Address(place, index));
        }
    }

    fn draw_label(&self, canvas: &mut Canvas, line: Rect, group: &SlotGroup, cursor: bool) {
        let (theme, layout, model) = (canvas.theme, self.layout, self.model);
        let (executor, host) = (group.executor(&model.snapshot), group.host(&model.snapshot));
        if layout.zoom == Zoom::Cells {
            if group.slots.is_empty() {
                draw_cell(canvas, line.part(0, 1), ("–", Tone::Dim), cursor);
            }
            return;
        }
        let highlight = executor.is_some_and(|executor| self.highlighted_executor() == Some(&executor.id));
        canvas.text(line, Tone::Accent, bar::pointer(cursor, highlight).unwrap_or(""));
        let (line, name_tone) = (line.after(1), if cursor || highlight { Tone::Accent } else { Tone::Strong });
        let (state, tone) =
            executor.map_or(("spare", Tone::Dim), |one| (one.state.name(), format::executor_tone(one.state)));
        if layout.zoom == Zoom::Cards {
            let name = executor.map_or(" No executor".into(), |executor| format!(" Executor {}", executor.id));
            let mut spans = vec![theme.span(name_tone, name), theme.span(Tone::Text, format!("  {host}  "))];
            if let Some(executor) = executor {
                let up = executor.started_at.map(|started| format!(" · up {}", brief(model.now.since(started))));
                let why = executor.reason.as_ref().map(|reason| format!(" · {reason}"));
                let tasks = format!("  {}", plural(executor.running, "task"));
                let detail: String = [Some(tasks), up, why].into_iter().flatten().collect();
                spans.extend([theme.span(tone, format!("● {state}")), theme.span(Tone::Dim, detail)]);
            }
            canvas.line(line.part(0, line.width.saturating_sub(1)), &spans);
            return;
        }
        let (id_width, state_width) = (self.contents.id_width, if layout.zoom == Zoom::Bars { 10 } else { 2 });
        let host_width = layout.label_width.saturating_sub(id_width + state_width + 3);
        canvas.text(line.part(0, id_width), name_tone, executor.map_or("", |executor| &executor.id));
        canvas.text(line.part(id_width + 1, host_width), if group.spare { Tone::Dim } else { Tone::Text }, host);
        let short = match executor.map(|executor| executor.state) {
            Some(ExecutorState::Running) => "●",
            Some(ExecutorState::Draining) => "↓",
            Some(_) => "×",
            None => "",
        };
        let state = if layout.zoom == Zoom::Bars { state } else { short };
        canvas.text(line.part(id_width + host_width + 2, state_width - 1), tone, state);
        if let Some(executor) = executor.filter(|_| group.slots.is_empty()) {
            let words = format!("no GPU · {}", plural(executor.running, "task"));
            canvas.text(line.after(layout.label_width.saturating_sub(1)), Tone::Dim, &words);
        }
    }

    fn draw_bar(&self, canvas: &mut Canvas, area: Rect, slot: &Slot, cursor: bool) {
        let theme = canvas.theme;
        let name = area.part(0, self.contents.address_width);
        let label = slot.label();
        canvas.right(name, &[if cursor { theme.badge(Tone::Accent, label) } else { theme.span(Tone::Dim, label) }]);
        let (rest, readings) = (area.after(name.width + 1), if self.contents.measured { READINGS } else { 0 });
        let length = rest.width.saturating_sub(readings + 3);
        let own = cursor.then(|| Item::from(*slot));
        bar::draw(canvas, rest.part(0, length), self.model, slot, false, own.as_ref().or(self.highlight));
        if self.contents.measured {
            let tone = if slot.busy().unwrap_or(0) == 0 { Tone::Dim } else { Tone::Text };
            let tone = if slot.is_idle() { Tone::Warn } else { tone };
            let busy = slot.busy().map_or("?".into(), |busy| format!("{busy}%"));
            let memory = slot.memory().map_or("?".into(), bytes);
            let spans = [theme.span(tone, format!("{busy:>5}")), theme.span(Tone::Dim, format!("{memory:>5}"))];
            canvas.line(rest.part(length, readings), &spans);
        }
        draw_flag(canvas, rest.part(length + readings + 1, 1), slot);
    }

    /// A short bar, and a column as high as the device is busy.
    fn draw_short_bar(&self, canvas: &mut Canvas, area: Rect, slot: &Slot, cursor: bool) {
        let own = cursor.then(|| Item::from(*slot));
        let length = area.width.saturating_sub(1 + u16::from(self.model.slots.measured));
        bar::draw(canvas, area.part(0, length), self.model, slot, false, own.as_ref().or(self.highlight));
        if let Some(busy) = slot.busy().filter(|&busy| busy > 0 || slot.is_held()) {
            let tone = if slot.is_idle() { Tone::Warn } else { Tone::Text };
            canvas.text(area.part(length, 1), tone, &dots((busy as usize).div_ceil(25).max(1), 0).to_string());
        }
        draw_flag(canvas, area.part(length, 1), slot);
        if cursor && slot.tasks.is_empty() {
            canvas.tint(area.part(0, length), canvas.theme.badge(Tone::Accent, "").style);
        }
    }
}

fn draw_flag(canvas: &mut Canvas, area: Rect, slot: &Slot) {
    if slot.alert.is_some() {
        canvas.line(area, &[canvas.theme.badge(if slot.is_lost() { Tone::Bad } else { Tone::Warn }, "!")]);
    }
}

fn draw_cell(canvas: &mut Canvas, area: Rect, (symbol, tone): (&'static str, Tone), highlight: bool) {
    let theme = canvas.theme;
    let badge = highlight.then_some(Tone::Accent).or((symbol == "!").then_some(tone));
    canvas.fill(area, symbol, badge.map_or(theme.style(tone), |tone| theme.badge(tone, "").style));
}

/// The selected address in words, for the zooms that have no room for them.
pub fn describe<'a>(theme: &Theme, model: &ViewModel, slot: &Slot) -> Vec<Span<'a>> {
    let owner = slot.executor.map(|executor| format!("executor {} · ", executor.id)).unwrap_or_default();
    let place = format!("{owner}{} · ", slot.title());
    vec![theme.span(Tone::Dim, place), theme.span(Tone::Text, model.holders(slot))]
}
