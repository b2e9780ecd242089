//! From keys and the mouse to actions, and the actions that only move the view.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;
use tui_input::Input;

use super::{App, Effect, Page, Tab};
use crate::api::{Command, ViewCommand};
use crate::model::Time;
use crate::tui::action::{Action, Group};
use crate::tui::board::Item;
use crate::tui::dialog::{Dialog, edit};
use crate::tui::hit::{Hit, Pane};
use crate::tui::look::theme::Tone;
use crate::tui::pages::{details::Details, logs::Logs, scroll::Scroll};
use crate::tui::table::Sheet;

/// Each tab, with its title and the action that shows it.
pub(super) const TABS: [(Action, Tab, &str); 10] = [
    (Action::Deck, Tab::Deck, "Deck"),
    (Action::Gpus, Tab::Table(Sheet::Gpus), "GPUs"),
    (Action::Tasks, Tab::Table(Sheet::Tasks), "Tasks"),
    (Action::Jobs, Tab::Table(Sheet::Jobs), "Jobs"),
    (Action::Executors, Tab::Table(Sheet::Executors), "Executors"),
    (Action::Timeline, Tab::Timeline, "Timeline"),
    (Action::Events, Tab::Table(Sheet::Events), "Events"),
    (Action::Settings, Tab::Table(Sheet::Settings), "Settings"),
    (Action::Alerts, Tab::Table(Sheet::Alerts), "Alerts"),
    (Action::Applications, Tab::Table(Sheet::Applications), "Applications"),
];

impl App {
    pub(super) fn input(&mut self, event: &Event) {
        let action = match event {
            Event::Mouse(mouse) => return self.mouse(*mouse),
            Event::Key(key) if key.kind != KeyEventKind::Release => self.keys.action(*key),
            Event::Paste(_) => None,
            _ => return,
        };
        // Over a slow link Esc and the next key arrive as one, which reads as Alt. In text, Alt moves by words.
        let in_text = self.typing.is_some() || matches!(self.dialog, Some(Dialog::Form(_)));
        if let Event::Key(key) = *event
            && key.modifiers.contains(KeyModifiers::ALT)
            && matches!(key.code, KeyCode::Char(_))
            && action.is_none()
            && !in_text
        {
            for key in [KeyCode::Esc.into(), KeyEvent { modifiers: key.modifiers - KeyModifiers::ALT, ..key }] {
                self.input(&Event::Key(key));
            }
            return;
        }
        let control = event.as_key_event().is_some_and(|key| key.modifiers.contains(KeyModifiers::CONTROL));
        self.message.take_if(|message| message.tone != Tone::Good);
        match action {
            Some(action @ (Action::Suspend | Action::Redraw)) if control => self.act(action),
            _ if self.dialog.is_some() => self.answer(|dialog| dialog.input(event)),
            _ if self.typing.is_some() => self.type_filter(event, control),
            Some(action) => self.act(action),
            None => {}
        }
    }

    fn type_filter(&mut self, event: &Event, control: bool) {
        let Some(mut input) = self.typing.take() else { return };
        match event.as_key_event().map(|key| key.code) {
            Some(KeyCode::Enter | KeyCode::Down | KeyCode::Up | KeyCode::Tab) => {}
            Some(KeyCode::Esc) => self.set_filter(""),
            Some(KeyCode::Char('c')) if control => self.set_filter(""),
            _ => {
                edit(&mut input, event);
                self.set_filter(input.value());
                self.typing = Some(input);
            }
        }
    }

    fn mouse(&mut self, mouse: MouseEvent) {
        let position = Position::new(mouse.column, mouse.row);
        let under = || self.hits.iter().rev().filter(|(area, _)| area.contains(position)).map(|(_, hit)| *hit);
        let (hit, pane) =
            (under().next(), under().find_map(|hit| if let Hit::Pane(pane) = hit { Some(pane) } else { None }));
        let wheel = match mouse.kind {
            MouseEventKind::ScrollUp => Some(Action::Up),
            MouseEventKind::ScrollDown => Some(Action::Down),
            MouseEventKind::Down(MouseButton::Left) => None,
            MouseEventKind::Drag(MouseButton::Left) if matches!(hit, Some(Hit::Seek(_) | Hit::Lane(..))) => None,
            _ => return,
        };
        if self.dialog.is_some() {
            return hit.filter(|_| wheel.is_none()).into_iter().for_each(|hit| self.answer(|dialog| dialog.click(hit)));
        }
        // The last frame may show a pane that has gone since.
        if pane.is_some_and(|pane| !self.panes().contains(&pane)) {
            return;
        }
        let before = (self.focus, self.item());
        (self.focus, self.typing) = (pane.unwrap_or(self.focus), None);
        match (wheel, hit) {
            (Some(action), _) => (0..3).for_each(|_| _ = self.step(action)),
            (_, Some(Hit::Action(action))) => self.act(action),
            (_, Some(Hit::Heading(sheet, column))) => self.tables[sheet].sort_by(Some(column)),
            (_, Some(Hit::Row(sheet, at))) => self.tables[sheet].choose(&self.board, at),
            (_, Some(Hit::Address(group, slot))) => self.map.choose(&self.board, group, slot),
            (_, Some(Hit::Lane(lane, axis))) => {
                self.timeline.choose(&self.board, lane, mouse.column.saturating_sub(axis.x))
            }
            (_, Some(Hit::Seek(bar))) => {
                let part = f64::from(mouse.column - bar.x) / f64::from(bar.width.max(2) - 1);
                let seek = |replay: crate::api::ReplayView| {
                    Time(replay.start.0 + ((replay.end.0 - replay.start.0) as f64 * part) as i64)
                };
                self.board
                    .summary()
                    .replay
                    .map(seek)
                    .into_iter()
                    .for_each(|to| self.send(Command::View(ViewCommand::Seek(to))));
            }
            _ => {}
        }
        if wheel.is_none()
            && matches!(hit, Some(Hit::Row(..) | Hit::Address(..)))
            && before == (self.focus, self.item())
        {
            self.act(Action::Open);
        }
        self.follow_cursor();
    }

    pub(super) fn act(&mut self, action: Action) {
        if let Some(reason) = self.obstacle(action) {
            return self.say(Tone::Warn, reason);
        }
        match (action, self.focus) {
            (Action::Quit, _) => self.effects.push(Effect::Quit),
            (Action::Suspend, _) => self.effects.push(Effect::Suspend),
            (Action::Redraw, _) => self.effects.push(Effect::Repaint),
            (Action::Back, _) => self.back(),
            (Action::Help, _) if matches!(self.pages.last(), Some(Page::Help(_))) => self.back(),
            (Action::Help, _) => self.pages.push(Page::Help(Scroll::default())),
            (Action::Theme, _) => match self.themes.switch().map(|name| format!("theme: {name}")) {
                Ok(name) => self.say(Tone::Accent, name),
                Err(error) => self.say(Tone::Bad, error.message),
            },
            (Action::Open | Action::Logs, _) => self.open(action),
            (Action::Idle, _) => self.go_to_idle(),
            (Action::Filter, _) => self.typing = self.filter().map(|filter| Input::new(filter.text.clone())),
            (Action::Sort, Pane::Table(sheet)) => self.tables[sheet].sort_by_next(),
            (Action::Reverse, Pane::Table(sheet)) => self.tables[sheet].reverse(),
            (Action::ZoomOut | Action::ZoomIn, Pane::Timeline) => {
                self.timeline.zoom(&self.board, action == Action::ZoomOut)
            }
            (Action::ZoomOut | Action::ZoomIn, _) => self.map.zoom(action == Action::ZoomOut),
            (Action::Maximise, _) => self.maximised = !self.maximised,
            (Action::NextPane | Action::PreviousPane, _) => self.shift_focus(action == Action::NextPane, true),
            _ => match action.entry().group {
                Group::Views => TABS.iter().filter(|tab| tab.0 == action).for_each(|tab| self.show(tab.1)),
                Group::Move | Group::Look => self.travel(action),
                _ => self.command(action),
            },
        }
    }

    fn go_to_idle(&mut self) {
        let on_map = self.tab == Tab::Deck && self.focus == Pane::Map;
        self.show(Tab::Deck);
        self.map.go_to_next(&self.board, on_map, |slot| slot.is_wasted());
        self.follow_cursor();
    }

    fn back(&mut self) {
        if self.filter().is_some_and(|filter| !filter.text.is_empty()) {
            self.set_filter("");
        } else if self.pages.pop().is_none() && !std::mem::take(&mut self.maximised) && self.tab != Tab::Deck {
            self.show(Tab::Deck);
        }
    }

    fn open(&mut self, action: Action) {
        let Some(item) = self.item() else { return };
        let page = match (action, item) {
            (_, Item::Application(id)) => {
                self.send(Command::View(ViewCommand::Application(id)));
                return self.show(Tab::Deck);
            }
            (Action::Logs, item) => item.task(&self.board).map(|task| Page::Logs(Box::new(Logs::new(task)))),
            // From an address's details, on to its task's.
            (_, item) if matches!(self.pages.last(), Some(Page::Details(_))) => {
                item.task(&self.board).map(|task| Page::Details(Box::new(Details::new(Item::Task(task)))))
            }
            (_, item) => Some(Page::Details(Box::new(Details::new(item)))),
        };
        let Some(page) = page else { return };
        // Going back and forth between a log and its details returns to the open page.
        let same = |open: &Page| match &page {
            Page::Logs(logs) => open.shows_log(&logs.task),
            _ => open.work().is_some() && open.work() == page.work(),
        };
        match self.pages.iter().position(same) {
            Some(at) => self.pages.truncate(at + 1),
            None => self.pages.push(page),
        }
    }

    /// Moves in the view in front. Returns false where a pane's cursor is at its edge.
    fn step(&mut self, action: Action) -> bool {
        match (self.pages.last_mut(), self.focus) {
            (Some(Page::Logs(logs)), _) => logs.step(action),
            (Some(Page::Details(page)), _) => page.scroll.step(action),
            (Some(Page::Help(scroll)), _) => scroll.step(action),
            (None, Pane::Timeline) => self.timeline.step(&self.board, action),
            (None, Pane::Map) => return self.map.step(&self.board, action),
            (None, Pane::Table(sheet)) => return self.tables[sheet].step(&self.board, action),
        }
        true
    }

    /// At a pane's edge the arrows lead on to the next pane.
    fn travel(&mut self, action: Action) {
        if self.step(action) {
            return self.follow_cursor();
        }
        match (action, self.focus) {
            (Action::Right, Pane::Table(Sheet::Running)) => self.focus = Pane::Table(Sheet::Pending),
            (Action::Left, Pane::Table(Sheet::Pending)) => self.focus = Pane::Table(Sheet::Running),
            (Action::Up | Action::Down, _) if !self.maximised => self.shift_focus(action == Action::Down, false),
            _ => {}
        }
    }

    fn shift_focus(&mut self, forwards: bool, around: bool) {
        let panes = self.panes();
        let at = panes.iter().position(|&pane| pane == self.focus).unwrap_or(0);
        let to = if forwards { at + 1 } else { at.checked_sub(1).unwrap_or(2 * panes.len() - 1) };
        self.focus = panes.get(if around { to % panes.len() } else { to }).copied().unwrap_or(self.focus);
    }

    /// Keeps the map and the running tasks on the same thing, so that what is lit is in view.
    fn follow_cursor(&mut self) {
        let Some(task) = self.item().filter(|_| self.pages.is_empty()).and_then(|item| item.task(&self.board)) else {
            return;
        };
        match self.focus {
            Pane::Map => self.tables[Sheet::Running].go_to(&self.board, &Item::Task(task)),
            Pane::Table(Sheet::Running) => self.map.go_to(&self.board, &task),
            _ => {}
        }
    }
}
