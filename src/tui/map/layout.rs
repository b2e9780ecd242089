//! Where the map's groups and addresses go at each zoom. Groups flow through a grid of equal
//! columns, and a group's addresses wrap inside its column.

use crate::api::Ability;
use crate::tui::prelude::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Zoom {
    /// A card with a graph for each address.
    Cards,
    /// A bar with readings for each address.
    #[default]
    Bars,
    /// A line for each executor.
    Lines,
    /// A cell for each address.
    Cells,
}

impl Zoom {
    pub const ALL: [Self; 4] = [Self::Cards, Self::Bars, Self::Lines, Self::Cells];
}

/// The cells beside a bar: ` 98%  71G`.
pub const READINGS: u16 = 10;
const CARD: u16 = 25;

/// What a layout must make room for.
#[derive(Default)]
pub struct Contents {
    /// How many addresses each group has.
    pub sizes: Vec<usize>,
    /// The most addresses that any executor has.
    pub largest_executor: Option<usize>,
    pub id_width: u16,
    pub host_width: u16,
    pub address_width: u16,
    pub measured: bool,
    /// Whether the source knows anything that a graph could show.
    pub graphable: bool,
}

impl Contents {
    pub fn of(model: &ViewModel, groups: &[usize]) -> Self {
        let groups = || groups.iter().map(|&group| &model.slots.groups[group]);
        let ids = groups().filter(|group| !group.spare).map(|group| width(group.id(&model.snapshot)));
        Self {
            sizes: groups().map(|group| group.slots.len()).collect(),
            largest_executor: groups().filter(|group| !group.spare).map(|group| group.slots.len()).max(),
            id_width: ids.max().unwrap_or(1).min(10),
            host_width: groups().map(|group| width(group.host(&model.snapshot))).max().unwrap_or(0).min(20),
            address_width: model.slots.label_width.min(12),
            measured: model.slots.measured,
            graphable: model.slots.measured || !model.summary().source.cannot.contains_key(&Ability::TaskAddresses),
        }
    }
}

#[derive(Default)]
pub struct MapLayout {
    pub zoom: Zoom,
    pub columns: usize,
    pub column_width: u16,
    /// Cells to the left of a group's addresses.
    pub label_width: u16,
    /// Lines above a group's addresses.
    pub label_height: u16,
    pub per_line: usize,
    pub slot_width: u16,
    pub slot_height: u16,
    /// The first line of each row of groups, and then the height of all.
    pub tops: Vec<usize>,
}

impl MapLayout {
    /// The closest zoom that fits, or the one that the user chose.
    pub fn best(contents: &Contents, chosen: Option<Zoom>, room: u16, height: u16, tallest_graph: u16) -> Self {
        let largest = contents.sizes.iter().copied().fold(1, usize::max);
        // Columns as wide as the executors, with a worker's spares wrapped to match, unless that is too tall.
        let layout = |zoom| {
            let sized_for = |addresses| Self::new(contents, zoom, addresses, room, height.into(), tallest_graph);
            let narrow = contents.largest_executor.filter(|size| (1..largest).contains(size)).map(sized_for);
            narrow.filter(|layout| layout.height() <= height.into()).unwrap_or_else(|| sized_for(largest))
        };
        let fitting = || Zoom::ALL.into_iter().map(layout).find(|layout| layout.height() <= height.into());
        chosen.map(layout).or_else(fitting).unwrap_or_else(|| layout(Zoom::Cells))
    }

    fn new(contents: &Contents, zoom: Zoom, largest: usize, room: u16, height: usize, tallest_graph: u16) -> Self {
        let names = contents.id_width + contents.host_width.min(room / 5) + 3;
        let beside_bar = contents.address_width + 4 + if contents.measured { READINGS } else { 0 };
        // The label beside a group, the least and most width of an address, and the gap between columns.
        let (label_width, least, most, gap) = match zoom {
            Zoom::Cards => (1, CARD, 2 * CARD, 1),
            Zoom::Bars => (names + 10, beside_bar + 8, beside_bar + 48, 1),
            Zoom::Lines => (names + 2, 4 + u16::from(contents.measured), 18, 1),
            Zoom::Cells => (0, 1, 1, 1),
        };
        let label_width = label_width.min(room / 2);
        let fitting = usize::from(((room - label_width) / least).max(1));
        let per_line = largest.div_ceil(largest.div_ceil(fitting));
        let narrowest = label_width + cells(per_line) * least;
        let with = |columns: usize, graph: u16, gap: u16| {
            let column_width = ((room + gap) / cells(columns)).min(label_width + cells(per_line) * most + gap);
            let slot_width = (column_width.saturating_sub(label_width + gap) / cells(per_line)).max(1);
            let (label_height, slot_height) = if zoom == Zoom::Cards { (1, 4 + graph) } else { (0, 1) };
            let mut tops = vec![0];
            for row in contents.sizes.chunks(columns) {
                let lines = row.iter().map(|size| size.div_ceil(per_line)).max().unwrap_or(0);
                tops.push(tops[tops.len() - 1] + (usize::from(label_height) + lines * usize::from(slot_height)).max(1));
            }
            Self { zoom, columns, column_width, label_width, label_height, per_line, slot_width, slot_height, tops }
        };
        let most_columns =
            |gap: u16| usize::from((room + gap) / (narrowest + gap)).clamp(1, contents.sizes.len().max(1));
        let widest = most_columns(gap);
        let fits = |layout: &Self| layout.height() <= height;
        let found = match zoom {
            // The tallest graphs, then the widest cards.
            Zoom::Cards => {
                let graphs = (tallest_graph.min(1)..=tallest_graph).rev();
                let choices = graphs.flat_map(|graph| (1..=widest).map(move |columns| (columns, graph)));
                choices.map(|(columns, graph)| with(columns, graph, gap)).find(fits)
            }
            Zoom::Bars | Zoom::Lines => (1..=widest).map(|columns| with(columns, 0, gap)).find(fits),
            Zoom::Cells => [with(widest, 0, gap), with(most_columns(0), 0, 0)].into_iter().find(fits),
        };
        found.unwrap_or_else(|| with(widest, 1, gap))
    }

    pub fn height(&self) -> usize {
        self.tops.last().copied().unwrap_or(0)
    }

    /// The line on which an address starts.
    pub fn line(&self, group: usize, slot: usize) -> usize {
        let within = usize::from(self.label_height) + slot / self.per_line * usize::from(self.slot_height);
        self.tops[group / self.columns] + within
    }
}
