//! How the console is set up: the settings, and the user's themes and keys.

use super::keys::Keymap;
use super::render::Themes;
use super::render::fallback::{Depth, Fallback};
use crate::config::{Config, Home};
use crate::mirror::alerts::Patience;
use crate::model::Error;

pub struct Options {
    pub read_only: bool,
    pub fallback: Fallback,
    pub(super) mouse: bool,
    pub(super) themes: Themes,
    pub(super) keys: Keymap,
    pub(super) patience: Patience,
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
