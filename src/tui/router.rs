//! Navigation: the current tab, the pages that lie over it until Esc, and which actions can be taken there.

use super::commands;
use super::pages::{DetailsPage, HelpPage, LogPage};
use super::prelude::*;
use super::tabs::TABS;
use super::view::View;
use crate::api::{Command, ViewCommand};

#[derive(PartialEq)]
enum Route {
    Help,
    Details(Item),
    Log(String),
}

pub struct Router {
    /// In the order of `TABS`.
    tabs: Vec<View>,
    current: usize,
    pages: Vec<(Route, View)>,
    /// The tab and the number of pages in the last frame.
    drawn: (usize, usize),
}

impl Router {
    pub fn new() -> Self {
        Self { tabs: TABS.iter().map(|tab| (tab.build)()).collect(), current: 0, pages: Vec::new(), drawn: (0, 0) }
    }

    /// The action that shows the current tab.
    pub fn tab(&self) -> Action {
        TABS[self.current].action
    }

    pub fn show(&mut self, tab: Action) {
        self.current = TABS.iter().position(|known| known.action == tab).unwrap_or(self.current);
        self.tabs[self.current].reset();
        self.pages.clear();
    }

    /// The top page, or else the tab.
    pub fn front(&self) -> &View {
        self.pages.last().map_or(&self.tabs[self.current], |(_, page)| page)
    }

    pub fn front_mut(&mut self) -> &mut View {
        self.pages.last_mut().map_or(&mut self.tabs[self.current], |(_, page)| page)
    }

    /// Brings the model, the current tab and the top page up to date. Other tabs cost nothing.
    pub fn refresh(&mut self, model: &mut ViewModel) {
        let is_search = |subscription: &Subscription| matches!(subscription, Subscription::Search(_));
        if !self.tabs[self.current].subscriptions().iter().any(is_search) {
            model.clear_search_results();
        }
        model.refresh();
        self.tabs[self.current].refresh(model);
        if let Some((_, page)) = self.pages.last_mut() {
            page.refresh(model);
        }
    }

    /// Why an action can't be taken now. `selection` is that of the component in front.
    pub fn refusal(&self, action: Action, selection: Option<&Item>, model: &ViewModel) -> Option<String> {
        let entry = action.entry();
        if let Some(reason) = commands::unsupported(action, model) {
            return Some(reason.into());
        }
        if let Some(reason) = commands::forbidden(action, selection, model) {
            return Some(format!("{}: {reason}", entry.name));
        }
        if entry.group.changes_source() && !matches!(model.connection, Connection::Live { .. }) {
            return Some("the source is not answering; nothing can be changed until it is back".into());
        }
        let reason = match action {
            Action::Open | Action::Logs => self.route(action, selection, model).err(),
            Action::Idle if model.slots.totals.busy.is_none() => Some("no GPU says how busy it is"),
            Action::Idle if model.slots.totals.idle == 0 => Some("every held GPU is busy"),
            _ if entry.group.is_command() => commands::resolve(action, selection, model).err(),
            _ => action.when_unhandled().filter(|_| !self.front().handles(action, model)),
        };
        Some(format!("{}: {}", entry.name, reason?))
    }

    /// The page that an action opens.
    fn route(&self, action: Action, selection: Option<&Item>, model: &ViewModel) -> Result<Route, &'static str> {
        let top = self.pages.last().map(|(route, _)| route);
        let task = || selection?.task(model);
        let (route, otherwise) = match (action, top) {
            (Action::Help, _) => return Ok(Route::Help),
            (Action::Logs, _) => (task().map(Route::Log), "select a task, or an address that one holds"),
            // From the details of an address or job, on to those of its task.
            (_, Some(Route::Details(_))) => (task().map(Item::Task).map(Route::Details), "there is no more to open"),
            _ => (selection.cloned().map(Route::Details), "nothing is selected"),
        };
        route.filter(|route| Some(route) != top).ok_or(otherwise)
    }

    /// Takes an action that has no `refusal`. Only the choice of an application returns a command.
    pub fn act(&mut self, action: Action, selection: Option<&Item>, model: &ViewModel) -> Option<Command> {
        match (action, selection) {
            (Action::Open, Some(Item::Application(id))) => {
                self.show(Action::Deck);
                return Some(Command::View(ViewCommand::Application(id.clone())));
            }
            (Action::Help, _) if matches!(self.pages.last(), Some((Route::Help, _))) => self.back(),
            (Action::Open | Action::Logs | Action::Help, _) => self.open(self.route(action, selection, model).ok()?),
            (Action::Back, _) => self.back(),
            (Action::Idle, _) => self.go_to_idle(model),
            _ if action.entry().group == Group::Views => self.show(action),
            _ => self.front_mut().act(action, model),
        }
        None
    }

    /// Going back and forth between a log and its details returns to the page that is open.
    fn open(&mut self, route: Route) {
        if let Some(at) = self.pages.iter().position(|(open, _)| *open == route) {
            return self.pages.truncate(at + 1);
        }
        let page = match &route {
            Route::Help => View::single(HelpPage::default()),
            Route::Details(item) => View::single(DetailsPage::new(item.clone())),
            Route::Log(task) => View::single(LogPage::new(task.clone())),
        };
        self.pages.push((route, page));
    }

    fn back(&mut self) {
        if !self.front_mut().undo() && self.pages.pop().is_none() && self.tab() != Action::Deck {
            self.show(Action::Deck);
        }
    }

    fn go_to_idle(&mut self, model: &ViewModel) {
        let was_on_map = self.tab() == Action::Deck && self.tabs[self.current].is_on_main_pane();
        self.show(Action::Deck);
        let deck = &mut self.tabs[self.current];
        deck.refresh(model);
        let slot = deck.focused().selection(model).and_then(|item| item.slot(model));
        if was_on_map || !slot.is_some_and(|slot| slot.is_idle()) {
            deck.act(Action::Idle, model);
        }
        deck.update_follower(model);
    }

    /// Returns whether the click was on what was selected already.
    pub fn mouse(&mut self, mouse: Mouse, model: &ViewModel) -> bool {
        self.drawn == (self.current, self.pages.len()) && self.front_mut().mouse(mouse, model)
    }

    pub fn subscriptions(&self) -> Vec<Subscription> {
        let mut subscriptions = self.tabs[self.current].subscriptions();
        subscriptions.extend(self.pages.iter().flat_map(|(_, page)| page.subscriptions()));
        subscriptions
    }

    pub fn query(&mut self, model: &ViewModel) -> Option<Effect> {
        self.tabs[self.current].query(model).or_else(|| self.pages.last_mut()?.1.query(model))
    }

    /// Offers an answer to every component, since the tab that asked may no longer be the current one.
    pub fn receive(&mut self, mut answer: Event, model: &ViewModel) -> Option<Event> {
        for view in self.pages.iter_mut().rev().map(|(_, page)| page).chain(&mut self.tabs) {
            answer = view.receive(answer, model)?;
        }
        Some(answer)
    }

    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, context: Context) {
        self.drawn = (self.current, self.pages.len());
        match &context.model.connection {
            Connection::Connecting { error } if self.pages.is_empty() => {
                let retrying = error.as_ref().map(|error| format!("{error}\n\nTrying again…"));
                canvas.placeholder(area.padded(), Tone::Dim, retrying.as_deref().unwrap_or("connecting…"));
            }
            _ => self.front_mut().draw(canvas, area, context),
        }
    }
}
