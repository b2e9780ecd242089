//! Which key does what: the defaults of the action table, and the user's `keys.toml` over them.

use std::collections::BTreeMap;
use std::path::Path;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use serde::Deserialize;
use toml::Spanned;

use super::action::{ACTIONS, Action};
use super::toml_file::{error_at, parse_toml};

use crate::config::read_text;
use crate::model::Error;

/// A key, with Shift folded into its character: terminals differ in whether they report it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key(KeyCode, KeyModifiers);

impl From<KeyEvent> for Key {
    fn from(event: KeyEvent) -> Self {
        let unshifted = event.modifiers - KeyModifiers::SHIFT;
        match event.code {
            KeyCode::Char(_) | KeyCode::BackTab => Self(event.code, unshifted),
            KeyCode::Tab if event.modifiers != unshifted => Self(KeyCode::BackTab, unshifted),
            code => Self(code, event.modifiers),
        }
    }
}

/// Reads `K`, `ctrl-d` or `pageup`.
pub fn key_named(name: &str) -> Option<KeyEvent> {
    match name.parse::<char>() {
        Ok(letter) => Some(KeyCode::Char(letter).into()),
        Err(_) => crokey::parse(&name.replace('+', "-")).ok().filter(|key| key.is_ansi_compatible()).map(Into::into),
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "give a key in quotes, like \"x\", or a list, like [\"x\", \"ctrl-k\"]")]
enum Keys {
    One(String),
    Many(Vec<String>),
}

struct Binding {
    key: Key,
    name: String,
    action: Action,
}

pub struct Keymap(Vec<Binding>);

impl Default for Keymap {
    fn default() -> Self {
        let named = ACTIONS.iter().flat_map(|entry| entry.keys.split(' ').map(|name| (name, entry.action)));
        let bind =
            |(name, action): (&str, _)| Some(Binding { key: key_named(name)?.into(), name: name.into(), action });
        Self(named.filter_map(bind).collect())
    }
}

impl Keymap {
    /// The defaults where the file is missing.
    pub fn load(path: &Path) -> Result<Self, Error> {
        if path.exists() { Self::parse(path, &read_text(path)?) } else { Ok(Self::default()) }
    }

    fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        let mut chosen = Vec::new();
        for (name, keys) in parse_toml::<BTreeMap<String, Spanned<Keys>>>(path, text)? {
            let (at, spelt) = (keys.span().start, name.to_lowercase().replace('_', "-"));
            let Some(entry) = ACTIONS.iter().find(|entry| entry.name == spelt) else {
                let nearest =
                    ACTIONS.iter().map(|entry| entry.name).min_by_key(|known| strsim::levenshtein(known, &spelt));
                let message = format!("no action is named {name:?}; the nearest is {}", nearest.unwrap_or_default());
                return Err(error_at(path, text, at, message));
            };
            chosen.push(match keys.into_inner() {
                Keys::One(key) => (at, entry, vec![key]),
                Keys::Many(keys) => (at, entry, keys),
            });
        }
        chosen.sort_by_key(|(at, ..)| *at);
        let mut map = Self::default();
        map.0.retain(|binding| chosen.iter().all(|(_, entry, _)| entry.action != binding.action));
        for (at, entry, names) in chosen {
            let error = |message: String| error_at(path, text, at, message);
            if names.is_empty() && entry.action == Action::Quit {
                return Err(error("quit needs a key".into()));
            }
            for name in names.iter().map(|name| if name == " " { "space" } else { name.trim() }) {
                let key = key_named(name)
                    .ok_or_else(|| error(format!("{name:?} is not a key; write x, X, ctrl-x, alt-x, f5 or pageup")))?;
                if let (KeyCode::Char('i' | 'm' | '[' | 'A'..='Z'), KeyModifiers::CONTROL) =
                    (key.code, key.modifiers - KeyModifiers::SHIFT)
                {
                    return Err(error(format!("a terminal sends {name} as another key; choose a different one")));
                }
                if let Some(other) = map.action(key).filter(|&other| other != entry.action) {
                    let other = other.entry().name;
                    return Err(error(format!(
                        "{name} is the key for {other}; give {other} another key, or [] for none"
                    )));
                }
                map.0.push(Binding { key: key.into(), name: name.into(), action: entry.action });
            }
        }
        Ok(map)
    }

    pub fn action(&self, event: KeyEvent) -> Option<Action> {
        self.0.iter().find(|binding| binding.key == event.into()).map(|binding| binding.action)
    }

    pub fn names(&self, action: Action) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |binding| binding.action == action).map(|binding| binding.name.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Keymap, Error> {
        Keymap::parse(Path::new("keys.toml"), text)
    }

    #[test]
    fn every_default_key_leads_to_its_own_action() {
        for entry in ACTIONS {
            for name in entry.keys.split(' ') {
                assert_eq!(Keymap::default().action(key_named(name).unwrap()), Some(entry.action), "{name}");
            }
        }
    }

    #[test]
    fn a_users_keys_replace_the_defaults_of_their_action() {
        let keys = parse("Logs = \"l\"\nright = [\"right\"]\nkill = [\"X\", \"Ctrl+K\"]\ndrain = []").unwrap();
        let actions = ["l", "L", "shift-x", "ctrl-k", "ctrl-d", "D"].map(|name| keys.action(key_named(name).unwrap()));
        assert_eq!(actions, [Some(Action::Logs), None, Some(Action::Kill), Some(Action::Kill), None, None]);
    }

    #[test]
    fn a_bad_binding_names_its_line() {
        for (line, words) in [
            ("kil = \"x\"", "the nearest is kill"),
            ("kill = \"hyper-x\"", "not a key"),
            ("kill = \"q\"", "the key for quit"),
            ("kill = \"y\"", "the key for drain"),
            ("kill = \"ctrl-i\"", "as another key"),
            ("kill = \"ctrl-shift-k\"", "as another key"),
            ("kill = 5", "in quotes"),
            ("quit = []", "needs a key"),
        ] {
            let error = parse(&format!("drain = \"y\"\n{line}")).err().unwrap().message;
            assert!(error.starts_with("keys.toml, line 2: ") && error.contains(words), "{error}");
        }
    }

    #[test]
    fn the_manual_lists_every_action() {
        let mut table = String::from("| group | action | keys | does |\n| --- | --- | --- | --- |\n");
        for entry in ACTIONS {
            let keys = entry.keys.replace(' ', "` `");
            table += &format!("| {} | `{}` | `{keys}` | {} |\n", entry.group.title(), entry.name, entry.help);
        }
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/console.md");
        let manual = std::fs::read_to_string(path).unwrap();
        let (before, rest) = manual.split_once("| group |").unwrap();
        let right = format!("{before}{table}\n{}", rest.split_once("\n\n").unwrap().1);
        if std::env::var_os("GPUDECK_BLESS").is_some() {
            return std::fs::write(path, right).unwrap();
        }
        assert_eq!(manual, right, "run this test with GPUDECK_BLESS=1 to rewrite the table");
    }
}
