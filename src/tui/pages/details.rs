//! The details of one item, kept live, with graphs of the addresses that it holds.

use super::properties::{self, Property};
use super::scroll::{Lines, Scroll};
use crate::api;
use crate::tui::prelude::*;

pub struct DetailsPage {
    item: Item,
    scroll: Scroll,
    /// What the source told of a task or job, or why the source didn't.
    fetched: Option<Result<api::Details, String>>,
}

fn lines(theme: &Theme, properties: Vec<Property>, room: u16) -> Lines {
    let labels =
        properties.iter().map(|property| if let Property::Pair(label, ..) = property { width(label) } else { 0 });
    let indent = labels.max().filter(|&widest| widest > 0).map_or(0, |widest| widest.min(room / 3) + 2);
    let mut lines = Lines::new();
    for property in properties {
        match property {
            Property::Heading(title) => lines.extend([Vec::new(), vec![theme.span(Tone::Strong, title)]]),
            Property::Pair(mut label, value, tone) => {
                for line in wrapped(&value, room.saturating_sub(indent.max(width(&label)))) {
                    label += &" ".repeat(indent.saturating_sub(width(&label)).max(indent.min(1)).into());
                    lines.push(vec![theme.span(Tone::Dim, std::mem::take(&mut label)), theme.span(tone, line)]);
                }
            }
        }
    }
    lines
}

type Series = (&'static str, Tone, fn(Sample) -> Option<u8>);
const SERIES: [Series; 3] =
    [("busy", Tone::Good, |s| s.busy), ("memory", Tone::Accent, |s| s.memory), ("held", Tone::Dim, |s| s.held)];

impl DetailsPage {
    pub fn new(item: Item) -> Self {
        Self { item, scroll: Scroll::default(), fetched: None }
    }

    fn title(&self, model: &ViewModel) -> String {
        match &self.item {
            Item::Task(id) => format!("Task {id}"),
            Item::Job(id) => format!("Job {id}"),
            Item::Executor(id) => format!("Executor {id}"),
            Item::Request(id) => format!("Request {id}"),
            Item::Address { address, .. } => match self.item.slot(model) {
                Some(slot) => format!("{} on {}", slot.title(), slot.host),
                None => address.clone(),
            },
            Item::Note(title, _) | Item::Application(title) => title.clone(),
        }
    }

    /// Every series of a single address, or the first of each of several.
    fn graphs<'a>(&self, model: &'a ViewModel) -> Vec<(Slot<'a>, Series)> {
        let slots: Vec<Slot> = match &self.item {
            Item::Task(id) => model.holder(id).into_iter().flat_map(|(task, _)| model.slots_of(task)).collect(),
            Item::Executor(id) => {
                let group = model.slots.find_group(id, false).map(|group| &model.slots.groups[group]);
                group.into_iter().flat_map(|group| group.slots.clone()).map(|at| model.slot(at)).collect()
            }
            item => item.slot(model).into_iter().collect(),
        };
        let each = if slots.len() == 1 { SERIES.len() } else { 1 };
        let mut graphs = Vec::new();
        for slot in slots {
            let latest = model.history.of(&slot).next();
            let known = SERIES.into_iter().filter(|(_, _, read)| latest.and_then(read).is_some());
            graphs.extend(known.take(each).map(|series| (slot, series)));
        }
        graphs
    }
}

impl Component for DetailsPage {
    fn act(&mut self, action: Action, _: &ViewModel) -> bool {
        self.scroll.act(action)
    }

    fn actions(&self) -> Actions {
        Actions { open_label: "task", ..Actions::DEFAULT }
    }

    fn selection(&self, _: &ViewModel) -> Option<Item> {
        Some(self.item.clone())
    }

    fn subscriptions(&self, _: &Filter) -> Vec<Subscription> {
        self.item.work_id().map_or_else(Vec::new, |id| vec![Subscription::Details(id.into())])
    }

    fn receive(&mut self, answer: Event, _: &ViewModel) -> Option<Event> {
        match answer {
            Event::Details(id, details) if self.item.work_id() == Some(&id) => {
                // What was known is kept through an outage.
                let known = self.fetched.take().filter(|known| known.is_ok() && details.is_err());
                self.fetched = known.or(Some(details.map_err(|error| error.message)));
                None
            }
            other => Some(other),
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, Context { model, .. }: Context) {
        let graphs = self.graphs(model);
        let (text, charts) = match graphs.len() {
            0 => (area, Rect::ZERO),
            _ if area.width >= 130 => (area.part(0, area.width / 2), area.after(area.width / 2)),
            _ if area.height >= 18 => (area.band(0, area.height - 5), area.below(area.height - 5)),
            _ => (area, Rect::ZERO),
        };
        let body = canvas.pane(text, true, &self.title(model), "", &[]).padded();
        let fetched = self.fetched.as_ref().map(Result::as_ref);
        let properties = properties::of(model, &self.item, fetched.and_then(Result::ok));
        if properties.is_empty() {
            let waiting = fetched.is_none() && self.item.work_id().is_some();
            let gone = if waiting { "asking…" } else { "it is gone" };
            canvas.placeholder(body, Tone::Dim, fetched.and_then(Result::err).map_or(gone, String::as_str));
        }
        self.scroll.draw(canvas, text, body, &lines(canvas.theme, properties, body.width));

        let stacked = charts.y == area.y;
        let count = cells(graphs.len()).min(if stacked { charts.height / 4 } else { charts.width / 24 });
        for (at, (slot, (name, tone, read))) in (0..count).zip(graphs) {
            let cut = |length: u16| (length / count * at, if at + 1 == count { length } else { length / count });
            let ((y, height), (x, width)) = (cut(charts.height), cut(charts.width));
            let place = if stacked { charts.band(y, height) } else { charts.part(x, width) };
            let latest = model.history.of(&slot).next().and_then(read).unwrap_or(0);
            let inside = canvas.pane(place, false, &slot.title(), &format!("{name} {latest}%"), &[]).padded();
            canvas.graph(inside, model.history.of(&slot).map(read), canvas.theme.style(tone));
        }
    }
}
