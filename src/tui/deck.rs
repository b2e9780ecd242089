//! The first tab: the map, above the requests and the running and pending tasks.

use super::map::Map;
use super::prelude::*;
use super::table::Table;
use super::tables::{machines, records, work};
use super::view::{Layout, Stack, View};

const MAP: usize = 0;
const REQUESTS: usize = 1;
const RUNNING: usize = 2;
const PENDING: usize = 3;

/// From this width on, the running and the pending tasks lie side by side.
const WIDE: u16 = 150;

pub fn view() -> View {
    let table = |spec| Box::new(Table::new(spec));
    let panes: Vec<Box<dyn Component>> =
        vec![Box::new(Map::default()), table(&machines::REQUESTS), table(&work::RUNNING), table(&work::PENDING)];
    View::new(panes, Deck { events: Table::new(&records::EVENTS), events_area: None })
}

struct Deck {
    /// The latest events take room that the pending tasks don't need. A click on them opens the Events tab.
    events: Table,
    events_area: Option<Rect>,
}

impl Layout for Deck {
    fn arrange(&mut self, panes: &mut [Box<dyn Component>], area: Rect, context: Context) -> Vec<(usize, Rect)> {
        let (wide, has_requests) = (area.width >= WIDE, panes[REQUESTS].is_visible(context.model));
        let mut measure = |pane: usize, height| panes[pane].measure(area.width.saturating_sub(2), height, context);
        let mut stack = Stack::new(area);
        // Every height here counts the lines inside a box.
        let mut room = stack.room(3 + u16::from(has_requests) - u16::from(wide));
        let requests = if has_requests { measure(REQUESTS, room).min(2 + room / 10) } else { 0 };
        room -= requests;
        let budget = room * if wide { 68 } else { 55 } / 100;
        let map = measure(MAP, budget).clamp(budget.min(3), budget);
        room -= map;
        let (running, pending) = (measure(RUNNING, room), measure(PENDING, room));

        let mut areas = vec![(MAP, stack.push(map))];
        if has_requests {
            areas.push((REQUESTS, stack.push(requests)));
        }
        let (running_area, mut pending_area) = if wide {
            let (both, left) = (stack.push(room), area.width * 45 / 100);
            (both.part(0, left), both.after(left - stack.overlap()))
        } else {
            // The two split evenly, unless one overflows while the other has room to spare.
            let upper = running.clamp(room / 2, room.saturating_sub(pending).max(room.div_ceil(2)));
            let upper = upper.min(room.saturating_sub(pending).max(running).max(2)).min(room);
            (stack.push(upper), stack.push(room - upper))
        };
        let half = pending_area.height / 2;
        self.events_area = (half >= 7 && pending <= half - 2).then(|| pending_area.below(half));
        if self.events_area.is_some() {
            pending_area.height = half;
        }
        areas.extend([(RUNNING, running_area), (PENDING, pending_area)]);
        areas
    }

    fn draw(&mut self, canvas: &mut Canvas, filter: &Filter, context: Context) {
        if let Some(area) = self.events_area {
            self.events.refresh(context.model, filter);
            self.events.draw(canvas, area, context);
            canvas.on_click(area, Hit::Action(Action::Events));
        }
    }

    fn beside(&self, pane: usize, direction: Action) -> Option<usize> {
        match (pane, direction) {
            (RUNNING, Action::Right) => Some(PENDING),
            (PENDING, Action::Left) => Some(RUNNING),
            _ => None,
        }
    }

    fn follower(&self, pane: usize) -> Option<usize> {
        match pane {
            MAP => Some(RUNNING),
            RUNNING => Some(MAP),
            _ => None,
        }
    }
}
