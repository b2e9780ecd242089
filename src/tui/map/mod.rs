//! The address map: who owns each address, who holds it, and whether it is really used.

mod bar;
mod card;
mod layout;
mod painter;

pub use bar::LEGEND;

use layout::{Contents, MapLayout, Zoom};
use painter::Painter;

use crate::tui::prelude::*;

#[derive(Default)]
pub struct Map {
    /// `None` until the user chooses: the closest that fits.
    zoom: Option<Zoom>,
    /// The groups that pass the filter.
    groups: Vec<usize>,
    contents: Contents,
    cache_key: Option<(u64, Filter)>,
    layout: MapLayout,
    /// The cursor: a place in `groups`, and an address of that group.
    at: (usize, usize),
    /// The owner that the cursor follows as groups come and go, and whether the owner is a worker.
    selected: Option<(String, bool)>,
    top: usize,
    page: usize,
}

fn describe(model: &ViewModel, group: usize, text: &mut String) {
    let group = &model.slots.groups[group];
    let state = group.executor(&model.snapshot).map_or("spare", |executor| executor.state.name());
    text.extend([group.id(&model.snapshot), " ", group.host(&model.snapshot), " ", state]);
    for slot in group.slots.clone().map(|at| model.slot(at)) {
        text.extend([" ", slot.address, " ", if slot.tasks.is_empty() { slot.status() } else { "" }]);
        for (task, _) in slot.tasks.iter().filter_map(|id| model.holder(id)) {
            text.extend([" ", &task.id, " ", &task.name]);
        }
    }
}

impl Map {
    fn place_of(&self, model: &ViewModel, id: &str, spare: bool) -> Option<usize> {
        self.groups.binary_search(&model.slots.find_group(id, spare)?).ok()
    }

    fn select(&mut self, model: &ViewModel, group: usize, slot: usize) {
        let group = group.min(self.groups.len().saturating_sub(1));
        self.at = (group, slot.min(self.size(group).saturating_sub(1)));
        let selected = self.groups.get(group).map(|&group| &model.slots.groups[group]);
        self.selected = selected.map(|group| (group.id(&model.snapshot).to_owned(), group.spare));
    }

    /// Puts the cursor on the next address that is held but idle, going round.
    fn select_next_idle(&mut self, model: &ViewModel) {
        let mut idle = Vec::new();
        for (place, &group) in self.groups.iter().enumerate() {
            let slots = model.slots.groups[group].slots.clone().map(|at| model.slot(at));
            idle.extend(slots.filter(Slot::is_idle).map(|slot| (place, slot.place)));
        }
        if let Some(&(group, slot)) = idle.iter().find(|&&at| at > self.at).or(idle.first()) {
            self.select(model, group, slot);
        }
    }

    fn size(&self, group: usize) -> usize {
        self.contents.sizes.get(group).copied().unwrap_or(0)
    }

    /// Past the farthest zoom comes the closest again.
    fn zoom(&mut self, out: bool) {
        let count = Zoom::ALL.len();
        let now = self.zoom.unwrap_or(self.layout.zoom) as usize;
        self.zoom = Some(Zoom::ALL[if out { (now + 1) % count } else { now.saturating_sub(1) }]);
    }

    fn move_cursor(&mut self, model: &ViewModel, action: Action) {
        let (from, count) = (self.at, self.groups.len());
        let ((group, slot), columns, per_line) = (from, self.layout.columns.max(1), self.layout.per_line.max(1));
        let last_line = |group| self.size(group).saturating_sub(1) / per_line * per_line;
        let (group, slot) = match action {
            Action::Left if slot > 0 => (group, slot - 1),
            Action::Left if group > 0 => (group - 1, usize::MAX),
            Action::Right if slot + 1 < self.size(group) => (group, slot + 1),
            Action::Right if group + 1 < count => (group + 1, 0),
            Action::Up if slot >= per_line => (group, slot - per_line),
            Action::Up if group >= columns => (group - columns, last_line(group - columns) + slot),
            Action::Down if slot < last_line(group) => (group, slot + per_line),
            Action::Down if (group / columns + 1) * columns < count => (group + columns, slot % per_line),
            Action::Left | Action::Right | Action::Up | Action::Down => from,
            _ => (moved(action, group, count, self.page * count / self.layout.height().max(1)), 0),
        };
        self.select(model, group, slot);
    }

    fn scroll(&mut self, page: usize) {
        let (layout, (group, slot)) = (&self.layout, self.at);
        let line = layout.line(group, slot);
        let start = if slot < layout.per_line { layout.tops[group / layout.columns] } else { line };
        let end = (line + usize::from(layout.slot_height)).min(layout.height());
        self.page = page;
        self.top = self.top.max(end.saturating_sub(page)).min(start).min(layout.height().saturating_sub(page));
    }
}

impl Component for Map {
    /// Follows `measure`.
    fn draw(&mut self, canvas: &mut Canvas, area: Rect, Context { model, focused, highlight, .. }: Context) {
        let selection = self.selection(model).filter(|_| focused && self.layout.zoom != Zoom::Cards);
        let slot = selection.and_then(|item| item.slot(model));
        let note = slot.map_or_else(Vec::new, |slot| painter::describe(canvas.theme, model, &slot));
        let mut subtitle = model.executor_summary();
        let kept = model.summary().driver.resources.as_ref().map(format::addresses).unwrap_or_default();
        if !kept.is_empty() && model.snapshot.workers.is_empty() {
            subtitle += &format!(" · the driver keeps {kept}");
        }
        let inside = canvas.pane(area, focused, "Executors", &subtitle, &note);
        if self.groups.is_empty() {
            let text = match model.slots.groups.len() {
                0 if model.is_replay_over() => "the log ends here, with no executor left",
                0 => "no executor is running",
                _ => "nothing matches the filter",
            };
            return canvas.placeholder(inside.padded(), Tone::Dim, text);
        }
        self.scroll(inside.height.into());
        let (layout, contents, groups, cursor) =
            (&self.layout, &self.contents, &self.groups, focused.then_some(self.at));
        Painter { model, layout, contents, groups, top: self.top, cursor, highlight }.draw(canvas, inside);
        canvas.scrollbar(area, self.top, self.page, layout.height());
    }

    fn act(&mut self, action: Action, model: &ViewModel) -> bool {
        let from = self.at;
        match action {
            Action::ZoomIn | Action::ZoomOut => self.zoom(action == Action::ZoomOut),
            Action::Idle => self.select_next_idle(model),
            _ => self.move_cursor(model, action),
        }
        self.at != from
    }

    fn actions(&self) -> Actions {
        let own = &[Action::Filter, Action::ZoomIn, Action::ZoomOut, Action::Idle];
        Actions { own, hints: MACHINE_HINTS, ..Actions::DEFAULT }
    }

    fn selection(&self, model: &ViewModel) -> Option<Item> {
        let group = &model.slots.groups[*self.groups.get(self.at.0)?];
        let slot = group.slots.clone().nth(self.at.1);
        Some(slot.map_or_else(|| Item::Executor(group.id(&model.snapshot).into()), |at| model.slot(at).into()))
    }

    fn refresh(&mut self, model: &ViewModel, filter: &Filter) {
        if self.cache_key.as_ref().is_some_and(|(version, old)| *version == model.version && old == filter) {
            return;
        }
        self.cache_key = Some((model.version, filter.clone()));
        let all = 0..model.slots.groups.len();
        self.groups = all.filter(|&group| filter.passes(|text| describe(model, group, text))).collect();
        self.contents = Contents::of(model, &self.groups);
        if let Some((id, spare)) = self.selected.take() {
            self.select(model, self.place_of(model, &id, spare).unwrap_or(self.at.0), self.at.1);
        }
    }

    fn click(&mut self, hit: Hit, _: u16, model: &ViewModel) {
        if let Hit::Address(group, slot) = hit {
            self.select(model, group, slot);
        }
    }

    fn select_task(&mut self, task: &str, model: &ViewModel) {
        let Some((task, _)) = model.holder(task) else { return };
        if let Some(group) = task.executor.as_deref().and_then(|id| self.place_of(model, id, false)) {
            self.select(model, group, model.slots_of(task).next().map_or(0, |slot| slot.place));
        }
    }

    fn measure(&mut self, width: u16, height: u16, context: Context) -> u16 {
        let tallest_graph = if self.contents.graphable && !context.screenshot { 5 } else { 0 };
        self.layout = MapLayout::best(&self.contents, self.zoom, width.min(10_000), height, tallest_graph);
        cells(self.layout.height())
    }
}
