//! Shares the screen out among the header, the panes and the footer.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use super::{App, Page, Tab};
use crate::tui::action::{ACTIONS, Action};
use crate::tui::hit::{Hit, Pane};
use crate::tui::look::canvas::{Canvas, Parts, cells};
use crate::tui::look::theme::Tone;
use crate::tui::pages::help;
use crate::tui::table::Sheet;

/// From this width on, the running and the pending tasks lie side by side.
const WIDE: u16 = 150;
/// Below this height, stacked panes share their borders.
const ROOMY: u16 = 36;

impl App {
    /// Draws the whole screen, and returns where the user is typing.
    pub fn draw(&mut self, buffer: &mut Buffer) -> Option<Position> {
        self.settle();
        let (area, theme) = (buffer.area, self.themes.current.clone());
        let mut canvas = Canvas::new(buffer, &theme);
        let rest = area.below(self.draw_header(&mut canvas, area));
        let below =
            if rest.height >= 12 { 2 - u16::from(self.still) } else { u16::from(rest.height >= 4 && !self.still) };
        let body = rest.band(0, rest.height - below);
        self.draw_body(&mut canvas, body);
        if rest.height >= 4 {
            self.draw_status(&mut canvas, rest.band(0, rest.height - u16::from(!self.still)), below > 1 || self.still);
        }
        let footer = rest.below(rest.height - u16::from(below > 0 && !self.still));
        if let Some(dialog) = &mut self.dialog {
            dialog.draw(&mut canvas, area.band(0, area.height - footer.height), &self.board);
        }
        self.draw_footer(&mut canvas, footer);
        let caret = canvas.caret;
        self.hits = canvas.hits;
        self.fallback.apply(buffer, theme.background);
        caret
    }

    fn draw_body(&mut self, canvas: &mut Canvas, area: Rect) {
        let offered: Vec<_> =
            ACTIONS.iter().map(|entry| entry.action).filter(|&action| self.bar(action).is_none()).collect();
        match self.pages.last_mut() {
            Some(Page::Help(scroll)) => help::draw(canvas, area, scroll, &self.board, &self.keys, &offered),
            Some(Page::Details(page)) => page.draw(canvas, area, &self.board),
            Some(Page::Logs(logs)) => logs.draw(canvas, area, &self.board),
            None if self.heard.is_none() => {
                let waiting = self.outage.as_ref().map(|reason| format!("{reason}\n\nTrying again…"));
                canvas.placard(area.padded(), Tone::Dim, waiting.as_deref().unwrap_or("connecting…"));
            }
            None => {
                let (lit, focus) = (self.item().filter(|_| !self.still), Some(self.focus).filter(|_| !self.still));
                let mut places = self.arrange(area);
                self.draw_events(canvas, &mut places);
                for (pane, area) in places {
                    let (board, focused) = (&self.board, focus == Some(pane));
                    let lit = lit.as_ref().filter(|_| !focused);
                    match pane {
                        Pane::Map => self.map.draw(canvas, area, board, focused, lit),
                        Pane::Timeline => self.timeline.draw(canvas, area, board),
                        Pane::Table(sheet) => self.tables[sheet].draw(canvas, area, board, focused, lit),
                    }
                }
            }
        }
    }

    /// The latest events take room that the pending tasks don't need. They are only to look at: a click opens their view.
    fn draw_events(&mut self, canvas: &mut Canvas, places: &mut [(Pane, Rect)]) {
        let [_, .., (Pane::Table(Sheet::Pending), pending)] = places else { return };
        let kept = pending.height / 2;
        if kept < 7 || self.tables[Sheet::Pending].len() + 3 > kept.into() {
            return;
        }
        let (area, hits) = (pending.below(kept), canvas.hits.len());
        pending.height = kept;
        self.latest.refresh(&self.board, &self.filter);
        self.latest.draw(canvas, area, &self.board, false, None);
        canvas.hits.splice(hits.., [(area, Hit::Action(Action::Events))]);
    }

    fn arrange(&mut self, area: Rect) -> Vec<(Pane, Rect)> {
        let panes = self.panes();
        if self.maximised || panes.len() == 1 || area.height < 14 {
            if self.focus == Pane::Map {
                self.map.lay_out(area.width.saturating_sub(2), area.height.saturating_sub(2), !self.still);
            }
            return vec![(self.focus, area)];
        }
        let shared = u16::from(area.height < ROOMY);
        let wide = self.tab == Tab::Deck && area.width >= WIDE;
        let stacked = cells(panes.len()) - u16::from(wide);
        let room = area.height - stacked * (2 - shared) - shared;
        let wants = |sheet| cells(self.tables[sheet].len()).saturating_add(1).max(2);
        // The lines inside each box, from the top.
        let heights = if self.tab == Tab::Deck {
            let requests =
                panes.contains(&Pane::Table(Sheet::Requests)).then(|| wants(Sheet::Requests).min(2 + room / 10));
            let (running, pending, room) = (wants(Sheet::Running), wants(Sheet::Pending), room - requests.unwrap_or(0));
            let budget = room * if wide { 68 } else { 55 } / 100;
            let map = self.map.lay_out(area.width.saturating_sub(2), budget, !self.still).clamp(budget.min(3), budget);
            let rest = room - map;
            // They split evenly, unless one overflows while the other has room to spare.
            let upper = running.clamp(rest / 2, rest.saturating_sub(pending).max(rest.div_ceil(2)));
            let upper = upper.min(rest.saturating_sub(pending).max(running).max(2)).min(rest);
            let tasks = if wide { vec![rest] } else { vec![upper, rest - upper] };
            [map].into_iter().chain(requests).chain(tasks).collect()
        } else {
            let profiles = wants(Sheet::Profiles).min(room / 3);
            vec![room - profiles, profiles]
        };
        let mut y = 0;
        let mut areas = Vec::new();
        for height in heights {
            areas.push(area.band(y, height + 2));
            y += height + 2 - shared;
        }
        if let Some(last) = areas.pop_if(|_| wide) {
            let left = last.width * 45 / 100;
            areas.extend([last.part(0, left), last.after(left - shared)]);
        }
        panes.into_iter().zip(areas).collect()
    }
}
