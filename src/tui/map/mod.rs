//! The address map: who owns each address, who holds it, and whether it is really used.

mod bar;
mod card;
mod draw;
mod plan;

pub use bar::LEGEND;
use plan::{Contents, Plan, Zoom};

use super::action::Action;
use super::board::{Board, Item, Slot};
use super::hit::moved;
use super::look::canvas::cells;
use super::look::words::Filter;

#[derive(Default)]
pub struct Map {
    /// `None` until the user chooses: the closest that fits.
    zoom: Option<Zoom>,
    /// The groups that pass the filter.
    groups: Vec<usize>,
    contents: Contents,
    made_for: Option<(u64, Filter)>,
    plan: Plan,
    /// The cursor: a place in `groups`, and an address of that group.
    at: (usize, usize),
    /// The owner that the cursor follows as groups come and go, and whether it is a worker.
    chosen: Option<(String, bool)>,
    top: usize,
    page: usize,
}

fn describe(board: &Board, group: usize, text: &mut String) {
    let group = &board.slots.groups[group];
    let state = group.executor(&board.snapshot).map_or("spare", |executor| executor.state.name());
    text.extend([group.id(&board.snapshot), " ", group.host(&board.snapshot), " ", state]);
    for slot in group.slots.clone().map(|at| board.slot(at)) {
        text.extend([" ", slot.address, " ", if slot.tasks.is_empty() { slot.vacancy() } else { "" }]);
        for (task, _) in slot.tasks.iter().filter_map(|id| board.holder(id)) {
            text.extend([" ", &task.id, " ", &task.name]);
        }
    }
}

impl Map {
    pub fn refresh(&mut self, board: &Board, filter: &Filter) {
        if self.made_for.as_ref().is_some_and(|(version, old)| *version == board.version && old == filter) {
            return;
        }
        self.made_for = Some((board.version, filter.clone()));
        let all = 0..board.slots.groups.len();
        self.groups = all.filter(|&group| filter.passes(|text| describe(board, group, text))).collect();
        self.contents = Contents::of(board, &self.groups);
        if let Some((id, spare)) = self.chosen.take() {
            self.choose(board, self.place_of(board, &id, spare).unwrap_or(self.at.0), self.at.1);
        }
    }

    fn place_of(&self, board: &Board, id: &str, spare: bool) -> Option<usize> {
        self.groups.binary_search(&board.slots.group_named(id, spare)?).ok()
    }

    /// Lays the map out within `height` lines if it can, and returns how many it takes. With no
    /// `history` to show, cards have no graph.
    pub fn lay_out(&mut self, width: u16, height: u16, history: bool) -> u16 {
        self.contents.tallest_graph = if history && self.contents.graphable { 5 } else { 0 };
        self.plan = Plan::best(&self.contents, self.zoom, width.min(10_000), height);
        cells(self.plan.height())
    }

    pub fn choose(&mut self, board: &Board, group: usize, slot: usize) {
        let group = group.min(self.groups.len().saturating_sub(1));
        self.at = (group, slot.min(self.size(group).saturating_sub(1)));
        let chosen = self.groups.get(group).map(|&group| &board.slots.groups[group]);
        self.chosen = chosen.map(|group| (group.id(&board.snapshot).to_owned(), group.spare));
    }

    /// Puts the cursor on the first address of a running task.
    pub fn go_to(&mut self, board: &Board, task: &str) {
        let Some((task, _)) = board.holder(task) else { return };
        if let Some(group) = task.executor.as_deref().and_then(|id| self.place_of(board, id, false)) {
            self.choose(board, group, board.slots_of(task).next().map_or(0, |slot| slot.place));
        }
    }

    /// Puts the cursor on the next address that is `wanted`, going round. `moving_on` passes over the one that it is on.
    pub fn go_to_next(&mut self, board: &Board, moving_on: bool, wanted: impl Fn(&Slot) -> bool) {
        let addresses =
            self.groups.iter().enumerate().flat_map(|(place, &group)| {
                board.slots.groups[group].slots.clone().map(move |at| (place, board.slot(at)))
            });
        let found = addresses.filter(|(_, slot)| wanted(slot)).map(|(place, slot)| (place, slot.place));
        if let Some((group, slot)) = found.min_by_key(|&at| at < self.at || (moving_on && at == self.at)) {
            self.choose(board, group, slot);
        }
    }

    fn size(&self, group: usize) -> usize {
        self.contents.sizes.get(group).copied().unwrap_or(0)
    }

    pub fn item(&self, board: &Board) -> Option<Item> {
        let group = &board.slots.groups[*self.groups.get(self.at.0)?];
        let slot = group.slots.clone().nth(self.at.1);
        Some(slot.map_or_else(|| Item::Executor(group.id(&board.snapshot).into()), |at| board.slot(at).into()))
    }

    /// Past the farthest zoom comes the closest again.
    pub fn zoom(&mut self, out: bool) {
        let count = Zoom::ALL.len();
        let now = self.zoom.unwrap_or(self.plan.zoom) as usize;
        self.zoom = Some(Zoom::ALL[if out { (now + 1) % count } else { now.saturating_sub(1) }]);
    }

    /// Returns whether the cursor moved.
    pub fn step(&mut self, board: &Board, action: Action) -> bool {
        let (from, count) = (self.at, self.groups.len());
        let ((group, slot), columns, per_line) = (from, self.plan.columns.max(1), self.plan.per_line.max(1));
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
            _ => (moved(action, group, count, self.page * count / self.plan.height().max(1)), 0),
        };
        self.choose(board, group, slot);
        self.at != from
    }
}
