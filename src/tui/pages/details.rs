//! The details of one item, kept live, with graphs of the addresses that it holds.

use ratatui::layout::Rect;

use super::facts::{Fact, Facts};
use super::scroll::{Lines, Scroll};
use crate::api;
use crate::tui::board::{Board, Item, Sample, Slot};
use crate::tui::look::canvas::{Canvas, Parts, cells};
use crate::tui::look::theme::{Theme, Tone};
use crate::tui::look::words::{width, wrapped};

pub struct Details {
    pub item: Item,
    pub scroll: Scroll,
    /// What the source told of a task or job, or why it didn't.
    pub fetched: Option<Result<api::Details, String>>,
}

fn lines(theme: &Theme, facts: Vec<Fact>, room: u16) -> Lines {
    let labels = facts.iter().map(|fact| if let Fact::Pair(label, ..) = fact { width(label) } else { 0 });
    let indent = labels.max().filter(|&widest| widest > 0).map_or(0, |widest| widest.min(room / 3) + 2);
    let mut lines = Lines::new();
    for fact in facts {
        match fact {
            Fact::Heading(title) => lines.extend([Vec::new(), vec![theme.say(Tone::Strong, title)]]),
            Fact::Pair(mut label, value, tone) => {
                for line in wrapped(&value, room.saturating_sub(indent.max(width(&label)))) {
                    label += &" ".repeat(indent.saturating_sub(width(&label)).max(indent.min(1)).into());
                    lines.push(vec![theme.say(Tone::Dim, std::mem::take(&mut label)), theme.say(tone, line)]);
                }
            }
        }
    }
    lines
}

type Series = (&'static str, Tone, fn(Sample) -> Option<u8>);
const SERIES: [Series; 3] =
    [("busy", Tone::Good, |s| s.busy), ("memory", Tone::Accent, |s| s.memory), ("held", Tone::Dim, |s| s.held)];

impl Details {
    pub fn new(item: Item) -> Self {
        Self { item, scroll: Scroll::default(), fetched: None }
    }

    fn title(&self, board: &Board) -> String {
        match &self.item {
            Item::Task(id) => format!("Task {id}"),
            Item::Job(id) => format!("Job {id}"),
            Item::Executor(id) => format!("Executor {id}"),
            Item::Request(id) => format!("Request {id}"),
            Item::Address { address, .. } => self
                .item
                .slot(board)
                .map_or_else(|| address.clone(), |slot| format!("{} on {}", slot.title(), slot.host)),
            Item::Note(title, _) | Item::Application(title) => title.clone(),
        }
    }

    /// Every series of a single address, or the first of each of several.
    fn graphs<'a>(&self, board: &'a Board) -> Vec<(Slot<'a>, Series)> {
        let slots: Vec<Slot> = match &self.item {
            Item::Task(id) => board.holder(id).into_iter().flat_map(|(task, _)| board.slots_of(task)).collect(),
            Item::Executor(id) => {
                let group = board.slots.group_named(id, false).map(|group| &board.slots.groups[group]);
                group.into_iter().flat_map(|group| group.slots.clone()).map(|at| board.slot(at)).collect()
            }
            item => item.slot(board).into_iter().collect(),
        };
        let each = if slots.len() == 1 { SERIES.len() } else { 1 };
        let series_of = |slot: Slot<'a>| {
            let latest = board.history.of(&slot).next();
            SERIES
                .into_iter()
                .filter(move |series| latest.and_then(series.2).is_some())
                .take(each)
                .map(move |one| (slot, one))
        };
        slots.into_iter().flat_map(series_of).collect()
    }

    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, board: &Board) {
        let graphs = self.graphs(board);
        let (text, charts) = match graphs.len() {
            0 => (area, Rect::ZERO),
            _ if area.width >= 130 => (area.part(0, area.width / 2), area.after(area.width / 2)),
            _ if area.height >= 18 => (area.band(0, area.height - 5), area.below(area.height - 5)),
            _ => (area, Rect::ZERO),
        };
        let body = canvas.pane(text, true, &self.title(board), "", &[]).padded();
        let fetched = self.fetched.as_ref().map(Result::as_ref);
        let facts = Facts::of(board, &self.item, fetched.and_then(Result::ok)).list;
        if facts.is_empty() {
            let waiting = fetched.is_none() && matches!(self.item, Item::Task(_) | Item::Job(_));
            let gone = if waiting { "asking…" } else { "it is gone" };
            canvas.placard(body, Tone::Dim, fetched.and_then(Result::err).map_or(gone, String::as_str));
        }
        self.scroll.draw(canvas, text, body, &lines(canvas.theme, facts, body.width));

        let stacked = charts.y == area.y;
        let count = cells(graphs.len()).min(if stacked { charts.height / 4 } else { charts.width / 24 });
        for (at, (slot, (name, tone, read))) in (0..count).zip(graphs) {
            let cut = |length: u16| (length / count * at, if at + 1 == count { length } else { length / count });
            let ((y, height), (x, width)) = (cut(charts.height), cut(charts.width));
            let place = if stacked { charts.band(y, height) } else { charts.part(x, width) };
            let latest = board.history.of(&slot).next().and_then(read).unwrap_or(0);
            let inside = canvas.pane(place, false, &slot.title(), &format!("{name} {latest}%"), &[]).padded();
            canvas.graph(inside, board.history.of(&slot).map(read), canvas.theme.style(tone));
        }
    }
}
