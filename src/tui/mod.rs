//! The console. `App` turns events into effects and pictures and does no I/O; `run` connects it
//! to a terminal and a source.

mod action;
mod app;
mod board;
mod dialog;
mod feeds;
mod hit;
mod keys;
mod look;
mod map;
mod pages;
mod run;
mod screen;
mod svg;
mod table;
mod terminal;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

pub use app::{App, Effect, Event, Feed};
pub use keys::key_named;
pub use look::fallback::{Depth, Fallback};
pub use run::run;
pub use screen::Screen;
pub use svg::write as svg_of;

use crate::api::{Selection, Snapshot};
use crate::config::{Config, Home};
use crate::mirror::alerts::Patience;
use crate::model::Error;
use keys::Keymap;
use look::theme::Themes;

/// What the console watches: every executor and running task, and the ends of the long lists.
pub fn watched() -> Selection {
    Selection { limit: 50_000, per_state: Some(500), history: Some(500), ..Selection::default() }
}

pub struct Options {
    pub read_only: bool,
    pub fallback: Fallback,
    mouse: bool,
    themes: Themes,
    keys: Keymap,
    patience: Patience,
}

impl Options {
    /// Reads the user's themes and keys. `theme` stands in for the one in the settings.
    pub fn load(config: &Config, home: &Home, theme: Option<&str>, mut fallback: Fallback) -> Result<Self, Error> {
        let usual = match (config.console.theme.as_str(), fallback.depth) {
            (_, Depth::None) => "monochrome",
            ("default", Depth::Sixteen) => "terminal",
            (name, _) => name,
        };
        fallback.ascii |= config.console.ascii;
        Ok(Self {
            read_only: false,
            fallback,
            mouse: config.console.mouse,
            themes: Themes::load(&home.config.join("themes"), theme.unwrap_or(usual))?,
            keys: Keymap::load(&home.config.join("keys.toml"))?,
            patience: Patience { idle: config.alert_idle, request: config.alert_request },
        })
    }
}

/// The console's first screen for one snapshot, as SVG, with no cursor and no keys.
pub fn svg(snapshot: &Snapshot, options: Options, (width, height): (u16, u16)) -> String {
    let (mut buffer, ground) = (Buffer::empty(Rect::new(0, 0, width, height)), options.themes.current.background);
    App::still(options, snapshot.clone()).draw(&mut buffer);
    svg_of(&buffer, ground)
}
