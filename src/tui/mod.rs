//! The console. `App` routes events to components and does no I/O; `run` connects `App` to a terminal and a source.

mod action;
mod app;
mod client;
mod commands;
mod component;
mod deck;
mod dialog;
mod event;
mod filter;
mod footer;
mod header;
mod input;
mod keys;
mod map;
mod options;
mod pages;
mod prelude;
mod render;
mod router;
mod run;
mod screen;
mod status;

mod table;
mod tables;
mod tabs;
mod terminal;
mod timeline;
mod toml_file;
mod view;
mod view_model;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

pub use app::App;
pub use event::{Effect, Event, Subscription, watched};
pub use keys::key_named;
pub use options::Options;
pub use render::fallback::{Depth, Fallback};
pub use render::svg::write as svg_of;
pub use run::run;
pub use screen::Screen;

use crate::api::Snapshot;

/// The console's first screen for one snapshot, as SVG, with no cursor and no keys.
pub fn svg(snapshot: &Snapshot, options: Options, (width, height): (u16, u16)) -> String {
    let (mut buffer, background) = (Buffer::empty(Rect::new(0, 0, width, height)), options.themes.current.background);
    App::for_screenshot(options, snapshot.clone()).draw(&mut buffer);
    svg_of(&buffer, background)
}
