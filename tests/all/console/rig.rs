//! The console's state machine on a made-up snapshot, with its questions answered at once.

use std::time::{Duration, Instant};

use crossterm::event::{Event as Input, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use gpudeck::api::{Command, Frame, LogChunk, SettingView, Snapshot};
use gpudeck::config::{Config, Home};
use gpudeck::model::{Error, Stream};
use gpudeck::tui::{App, Effect, Event, Fallback, Options, Subscription, key_named};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use super::scenes;

pub fn options(theme: &str, fallback: Fallback) -> Options {
    let home = tempfile::tempdir().unwrap();
    Options::load(&Config::from_pairs(&Default::default()).unwrap(), &Home::at(home.path()), Some(theme), fallback)
        .unwrap()
}

pub struct Rig {
    pub app: App,
    pub snapshot: Snapshot,
    pub size: (u16, u16),
    /// The task output that the source has.
    pub log: String,
    pub sent: Vec<Command>,
    pub quit: bool,
    now: Instant,
}

impl Rig {
    pub fn new(snapshot: Snapshot) -> Self {
        Self::with(snapshot, options("default", Fallback::FULL), (80, 24))
    }

    pub fn with(snapshot: Snapshot, options: Options, size: (u16, u16)) -> Self {
        let line = |step| format!("step {step:>3}\tloss \x1b[32m{:.4}\x1b[0m\n", 3.0 / f64::from(step));
        let (now, log) = (Instant::now(), (1..=60).map(line).collect::<String>() + "saving  40%\rsaving  85%");
        let mut rig = Self { app: App::new(options, now), snapshot, size, log, sent: Vec::new(), quit: false, now };
        rig.change(|_| {});
        rig
    }

    pub fn event(&mut self, event: Event) {
        self.app.handle(event, self.now);
        for effect in self.app.effects() {
            match effect {
                Effect::Send(_, command) => self.sent.push(command),
                Effect::Timeline(_) => self.app.handle(Event::Timeline(Ok(scenes::timeline(&self.snapshot))), self.now),
                other => self.quit |= other == Effect::Quit,
            }
        }
        for subscription in self.app.subscriptions() {
            let answer = match subscription {
                Subscription::Log(task, Stream::Stdout) => Event::Log(
                    task,
                    Stream::Stdout,
                    Ok(LogChunk { bytes: self.log.clone().into(), ..LogChunk::default() }),
                ),
                Subscription::Details(id) => {
                    let details = scenes::details(&self.snapshot, &id).ok_or(Error::unknown("no such job"));
                    Event::Details(id, Box::new(details))
                }
                Subscription::Settings => {
                    let name = self.snapshot.summary.source.name.as_str();
                    let all = [
                        ("core.advertise", name, "--conf"),
                        ("executor.resource.gpu.amount", "2", "config.toml"),
                        ("manager", "local", "default"),
                    ];
                    Event::Settings(Ok(all
                        .map(|(key, value, origin)| SettingView {
                            key: key.into(),
                            value: value.into(),
                            origin: origin.into(),
                        })
                        .into()))
                }
                Subscription::Log(..) | Subscription::Search(_) => continue,
            };
            self.app.handle(answer, self.now);
        }
    }

    /// Changes the source's state, and paints.
    pub fn change(&mut self, edit: impl FnOnce(&mut Snapshot)) -> &mut Self {
        edit(&mut self.snapshot);
        self.event(Event::Frame(Ok(Frame::Snapshot(Box::new(self.snapshot.clone())))));
        self.buffer();
        self
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.now += Duration::from_secs(seconds);
        self.event(Event::Tick);
        self
    }

    /// Keys by name, between spaces. Each is followed by a frame, as on a terminal.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        for name in keys.split_whitespace() {
            self.event(Event::Input(Input::Key(key_named(name).unwrap())));
            self.buffer();
        }
        self
    }

    pub fn write(&mut self, text: &str) -> &mut Self {
        text.chars().for_each(|letter| self.event(Event::Input(Input::Key(KeyCode::Char(letter).into()))));
        self
    }

    pub fn mouse(&mut self, kind: MouseEventKind, column: u16, row: u16) -> &mut Self {
        self.event(Event::Input(Input::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE })));
        self
    }

    /// Where `words` first appear on the screen.
    #[track_caller]
    pub fn find(&mut self, words: &str) -> (u16, u16) {
        let screen = self.screen();
        let found = screen.lines().zip(0..).find_map(|(line, y)| Some((line[..line.find(words)?].width() as u16, y)));
        found.unwrap_or_else(|| panic!("no {words:?} in\n{screen}"))
    }

    #[track_caller]
    pub fn click(&mut self, words: &str) -> &mut Self {
        let (x, y) = self.find(words);
        self.mouse(MouseEventKind::Down(MouseButton::Left), x, y)
    }

    pub fn buffer(&mut self) -> Buffer {
        let mut buffer = Buffer::empty(Rect::new(0, 0, self.size.0, self.size.1));
        self.app.draw(&mut buffer);
        buffer
    }

    pub fn screen(&mut self) -> String {
        let buffer = self.buffer();
        let line = |cells: &[ratatui::buffer::Cell]| {
            let shown = cells.iter().enumerate().filter(|(x, _)| *x == 0 || cells[x - 1].symbol().width() < 2);
            shown.map(|(_, cell)| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n"
        };
        buffer.content.chunks(self.size.0.max(1).into()).map(line).collect()
    }

    #[track_caller]
    pub fn sees(&mut self, words: &str) -> &mut Self {
        self.find(words);
        self
    }

    #[track_caller]
    pub fn lacks(&mut self, words: &str) -> &mut Self {
        let screen = self.screen();
        assert!(!screen.contains(words), "{words:?} is in\n{screen}");
        self
    }
}
