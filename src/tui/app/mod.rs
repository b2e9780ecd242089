//! The console as a state machine: events go in, and effects and pictures come out. It does no
//! I/O, so it never waits.

mod commands;
mod draw;
mod footer;
mod header;
mod input;

use std::time::{Duration, Instant};

use ratatui::layout::Rect;
use tui_input::Input;

use super::board::{Board, Item};
use super::dialog::Dialog;
use super::hit::{Hit, Pane};
use super::keys::Keymap;
use super::look::fallback::Fallback;
use super::look::theme::{Themes, Tone};
use super::look::words::Filter;
use super::map::Map;
use super::pages::{details::Details, logs::Logs, scroll::Scroll, timeline::Timeline};
use super::table::{Sheet, Table, Tables};
use super::{Options, watched};
use crate::api::{Command, Frame, LogChunk, Reply, Selection, SettingView, TimelineQuery};
use crate::model::{Error, Stream, TaskState};

/// A live source sends a frame every 5 seconds, so this much silence means that it is gone.
const SILENCE: Duration = Duration::from_secs(12);

pub enum Event {
    Input(crossterm::event::Event),
    /// Once a second.
    Tick,
    Frame(Result<Frame, Error>),
    /// A frame of `Feed::Search`.
    Found(Frame),
    Replied(u64, Result<Reply, Error>),
    Log(String, Stream, Result<LogChunk, Error>),
    Details(String, Box<Result<crate::api::Details, Error>>),
    Timeline(Result<crate::api::Timeline, Error>),
    Settings(Result<Vec<SettingView>, Error>),
}

/// Something to do once.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Answered by `Event::Replied` with the same number.
    Send(u64, Command),
    Timeline(TimelineQuery),
    Repaint,
    Suspend,
    Quit,
}

/// Something to keep fetching for as long as it is wanted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Feed {
    /// The tasks and jobs that a filter names, which the bounded lists may lack.
    Search(Selection),
    Log(String, Stream),
    Details(String),
    Settings,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tab {
    Deck,
    Timeline,
    Table(Sheet),
}

/// A view that lies over the tab until Esc.
enum Page {
    Details(Box<Details>),
    Logs(Box<Logs>),
    Help(Scroll),
}

struct Message {
    tone: Tone,
    text: String,
    until: Instant,
}

pub struct App {
    board: Board,
    themes: Themes,
    keys: Keymap,
    fallback: Fallback,
    read_only: bool,
    /// Drawn as a picture of one moment, for which keys mean nothing.
    still: bool,
    clock: Instant,
    /// When the last frame came, and why none has since.
    heard: Option<Instant>,
    outage: Option<String>,
    tab: Tab,
    focus: Pane,
    maximised: bool,
    pages: Vec<Page>,
    map: Map,
    tables: Tables,
    /// The events on the first screen, which stay at the newest whatever is done in their own view.
    latest: Table,
    timeline: Timeline,
    filter: Filter,
    /// The filter being typed.
    typing: Option<Input>,
    dialog: Option<Dialog>,
    message: Option<Message>,
    /// Commands that have had no answer, by number, in words.
    flights: Vec<(u64, String)>,
    sent: u64,
    hits: Vec<(Rect, Hit)>,
    effects: Vec<Effect>,
}

impl App {
    pub fn new(options: Options, now: Instant) -> Self {
        Self {
            board: Board::new(options.patience),
            themes: options.themes,
            keys: options.keys,
            fallback: options.fallback,
            read_only: options.read_only,
            still: false,
            clock: now,
            heard: None,
            outage: None,
            tab: Tab::Deck,
            focus: Pane::Map,
            maximised: false,
            pages: Vec::new(),
            map: Map::default(),
            tables: Tables::default(),
            latest: Table::of(Sheet::Events),
            timeline: Timeline::default(),
            filter: Filter::default(),
            typing: None,
            dialog: None,
            message: None,
            flights: Vec::new(),
            sent: 0,
            hits: Vec::new(),
            effects: Vec::new(),
        }
    }

    pub(super) fn still(options: Options, snapshot: crate::api::Snapshot) -> Self {
        let mut app = Self { still: true, ..Self::new(options, Instant::now()) };
        app.handle(Event::Frame(Ok(Frame::Snapshot(Box::new(snapshot)))), app.clock);
        app
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        self.clock = now;
        let words = |error: Error| error.message;
        match event {
            Event::Input(input) => {
                // A letter of a filter acts on no row, and the rows are about to be chosen anew.
                if self.typing.is_none() || self.dialog.is_some() || !input.is_key() {
                    self.settle();
                }
                self.input(&input);
            }
            Event::Tick => self.tick(),
            Event::Frame(Ok(frame)) => self.take(frame),
            Event::Frame(Err(error)) => self.lose(error.message),
            Event::Found(frame) => self.board.take_found(self.search().map(|_| frame)),
            Event::Replied(number, reply) => self.replied(number, reply),
            Event::Timeline(answer) => self.timeline.take(&self.board, answer.map_err(words)),
            Event::Settings(answer) => {
                self.board.settings = Some(answer.map_err(words));
                self.board.version += 1;
            }
            Event::Log(task, stream, answer) => {
                if let Some(Page::Logs(logs)) = self.pages.iter_mut().find(|page| page.shows_log(&task)) {
                    logs.take(stream, answer.map_err(words));
                }
            }
            Event::Details(id, answer) => {
                if let Some(Page::Details(page)) = self.pages.iter_mut().find(|page| page.work() == Some(&id)) {
                    // What was known is kept through an outage.
                    let known = page.fetched.take().filter(|known| known.is_ok() && answer.is_err());
                    page.fetched = known.or(Some(answer.map_err(words)));
                }
            }
        }
    }

    fn take(&mut self, frame: Frame) {
        let first = self.heard.replace(self.clock).is_none();
        self.outage = None;
        self.board.take(frame);
        if first {
            self.board.tick(self.board.now);
            let applications = &self.board.summary().source.applications;
            if !applications.is_empty() && !applications.iter().any(|application| application.chosen) {
                self.show(Tab::Table(Sheet::Applications));
            } else if self.board.is_over() && !self.still {
                self.show(Tab::Timeline);
            }
        }
    }

    fn lose(&mut self, reason: String) {
        self.outage = Some(reason);
        // After a reconnection the same id could be another thing.
        self.dialog.take_if(|dialog| matches!(dialog, Dialog::Confirm(_)));
    }

    fn tick(&mut self) {
        self.message.take_if(|message| message.until <= self.clock);
        let Some(age) = self.age().filter(|_| self.outage.is_none()) else { return };
        if self.board.summary().replay.is_some() {
            self.board.tick(self.board.snapshot.taken_at);
        } else if age > SILENCE {
            self.lose("the source has stopped answering".into());
        } else {
            self.board.tick(self.board.snapshot.taken_at + age);
        }
    }

    /// How old the picture is.
    fn age(&self) -> Option<Duration> {
        self.heard.map(|heard| self.clock.saturating_duration_since(heard))
    }

    /// The panes of the tab, in the order that the focus goes through them.
    fn panes(&self) -> Vec<Pane> {
        let table = |sheet, present: bool| present.then_some(Pane::Table(sheet));
        let panes = match self.tab {
            Tab::Deck => {
                let requests = table(Sheet::Requests, !self.board.snapshot.requests.is_empty());
                vec![Some(Pane::Map), requests, table(Sheet::Running, true), table(Sheet::Pending, true)]
            }
            Tab::Timeline => vec![Some(Pane::Timeline)],
            Tab::Table(sheet) => {
                let profiles = sheet == Sheet::Executors && !self.board.summary().profiles.is_empty();
                vec![table(sheet, true), table(Sheet::Profiles, profiles)]
            }
        };
        panes.into_iter().flatten().collect()
    }

    /// Brings the panes of the tab up to date. Those of other tabs cost nothing.
    fn settle(&mut self) {
        self.board.settle();
        let panes = self.panes();
        if !panes.contains(&self.focus) {
            self.focus = panes[0];
        }
        for pane in panes {
            match pane {
                Pane::Map => self.map.refresh(&self.board, &self.filter),
                Pane::Timeline => self.timeline.refresh(&self.filter),
                Pane::Table(sheet) => self.tables[sheet].refresh(&self.board, &self.filter),
            }
        }
    }

    fn show(&mut self, tab: Tab) {
        (self.tab, self.maximised) = (tab, false);
        self.focus = self.panes()[0];
        self.pages.clear();
        self.set_filter("");
        self.settle();
    }

    fn set_filter(&mut self, text: &str) {
        if let Some(Page::Logs(logs)) = self.pages.last_mut() {
            logs.filter = Filter::new(text);
            return;
        }
        self.filter = Filter::new(text);
        if self.search().is_none() {
            self.board.take_found(None);
        }
    }

    /// The filter of the view in front.
    fn filter(&self) -> Option<&Filter> {
        match self.pages.last() {
            None => Some(&self.filter),
            Some(Page::Logs(logs)) => Some(&logs.filter),
            Some(_) => None,
        }
    }

    /// What the cursor is on, or what the page in front is about.
    fn item(&self) -> Option<Item> {
        match (self.pages.last(), self.focus) {
            (Some(Page::Details(page)), _) => Some(page.item.clone()),
            (Some(Page::Logs(logs)), _) => Some(Item::Task(logs.task.clone())),
            (Some(Page::Help(_)), _) => None,
            (None, Pane::Map) => self.map.item(&self.board),
            (None, Pane::Timeline) => self.timeline.item(&self.board),
            (None, Pane::Table(sheet)) => self.tables[sheet].item(&self.board),
        }
    }

    fn say(&mut self, tone: Tone, text: impl Into<String>) {
        let seconds = if tone == Tone::Bad { 30 } else { 6 };
        self.message = Some(Message { tone, text: text.into(), until: self.clock + Duration::from_secs(seconds) });
    }

    /// What the filter asks of the source: a state, a job's id, and a part of a name.
    fn search(&self) -> Option<Selection> {
        let mut selection = Selection { limit: 1000, per_state: None, ..watched() };
        for word in self.filter.wanted() {
            match (word.parse::<TaskState>(), word.split('.').next().filter(|job| job.parse::<u64>().is_ok())) {
                (Ok(state), _) => selection.state = Some(state),
                (_, Some(job)) => selection.job = Some(job.into()),
                _ => _ = selection.name.get_or_insert_with(|| word.into()),
            }
        }
        let lists_work = matches!(self.tab, Tab::Deck | Tab::Table(Sheet::Tasks | Sheet::Jobs));
        (lists_work && self.filter.wanted().next().is_some()).then_some(selection)
    }

    /// All that should be kept coming now.
    pub fn feeds(&self) -> Vec<Feed> {
        let mut feeds: Vec<Feed> = self.search().map(Feed::Search).into_iter().collect();
        feeds.extend((self.tab == Tab::Table(Sheet::Settings)).then_some(Feed::Settings));
        for page in &self.pages {
            feeds.extend(page.work().cloned().map(Feed::Details));
            if let Page::Logs(logs) = page {
                feeds.extend(Stream::ALL.iter().map(|&stream| Feed::Log(logs.task.clone(), stream)));
            }
        }
        feeds
    }

    /// Hands over what is to be done.
    pub fn effects(&mut self) -> Vec<Effect> {
        if self.tab == Tab::Timeline && self.heard.is_some() {
            self.effects.extend(self.timeline.query(&self.board).map(Effect::Timeline));
        }
        std::mem::take(&mut self.effects)
    }
}

impl Page {
    fn shows_log(&self, task: &str) -> bool {
        matches!(self, Self::Logs(logs) if logs.task == task)
    }

    /// The task or job whose details it shows.
    fn work(&self) -> Option<&String> {
        let Self::Details(page) = self else { return None };
        if let Item::Task(id) | Item::Job(id) = &page.item { Some(id) } else { None }
    }
}
