//! The settings that were given, each checked against its key and brought to one spelling.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use super::keys::ALIAS;
use super::sources::{Entry, Written};
use super::{Key, Kind, kind, spelling};
use crate::api::SettingView;
use crate::model::check::Findings;

/// The origin of a value that nobody gave.
pub(super) const DEFAULT: &str = "default";

#[derive(Clone, Debug, Default)]
pub struct Values(BTreeMap<String, SettingView>);

impl Values {
    /// A value with a problem is reported and left out.
    pub(super) fn new(entries: &[Entry], findings: &mut Findings) -> Self {
        // Only the winner is judged, so that a later source can mend an earlier one.
        let name = |entry: &Entry| if entry.key == ALIAS.0 { ALIAS.1.into() } else { entry.key.clone() };
        let winners: BTreeMap<String, &Entry> = entries.iter().map(|entry| (name(entry), entry)).collect();
        let mut values = BTreeMap::new();
        for (key, entry) in winners {
            let Some(known) = Key::find(&key) else {
                findings.problems.extend(spelling::unknown(entry));
                continue;
            };
            let resource = known.wildcard(&key).filter(|_| known.name.contains("NAME") && !known.is_per_user());
            let named = resource.map_or(Ok(()), spelling::resource_name);
            match named.and_then(|()| known.kind.normalise(&entry.value, entry.folder.as_deref())) {
                Ok(Some(value)) => {
                    drop(values.insert(key.clone(), SettingView { key, value, origin: entry.origin.clone() }))
                }
                Ok(None) => {}
                Err(why) => {
                    findings.refuse(code(known), format!("{}: {}: {why}{}", entry.origin, entry.key, hint(entry)))
                }
            }
        }
        Self(values)
    }

    /// Changes a key's default, where that depends on other keys.
    pub(super) fn assume(&mut self, key: &str, value: &str) {
        self.0.entry(key.into()).or_insert(SettingView {
            key: key.into(),
            value: value.into(),
            origin: DEFAULT.into(),
        });
    }

    pub(super) fn given(&self) -> impl Iterator<Item = &SettingView> {
        self.0.values()
    }

    /// The value in force: the given one, else the default.
    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|given| given.value.as_str()).or_else(|| Key::find(key)?.default)
    }

    /// The value in force, as any type that its kind's spelling parses to.
    pub fn get<T: FromStr>(&self, key: &str) -> Option<T> {
        debug_assert!(Key::find(key).is_some(), "{key} is not in the table");
        self.text(key)?.parse().ok()
    }

    /// For a key that has a default.
    pub fn or_default<T: FromStr + Default>(&self, key: &str) -> T {
        self.get(key).unwrap_or_default()
    }

    pub fn span(&self, key: &str) -> Option<Duration> {
        kind::span(&self.get::<String>(key)?).ok()
    }

    pub fn words(&self, key: &str) -> Vec<String> {
        shlex::split(&self.or_default::<String>(key)).unwrap_or_default()
    }

    /// The values of a key with `NAME` or `*` in it, by what stands there.
    pub fn each<T: FromStr>(&self, pattern: &str) -> BTreeMap<String, T> {
        let known = Key::all().find(|known| known.name == pattern);
        debug_assert!(known.is_some(), "{pattern} is not in the table");
        let read = |given: &SettingView| Some((known?.wildcard(&given.key)?.into(), given.value.parse().ok()?));
        self.given().filter_map(read).collect()
    }
}

fn code(key: &Key) -> &'static str {
    match key.kind {
        Kind::Devices | Kind::Share => "amount-unparsable",
        Kind::Addresses => "address-invalid",
        _ if key.name == "task.cpus" => "task-cpus-invalid",
        _ => "setting-invalid",
    }
}

/// Names the two habits from other formats that a properties file takes as part of the value.
pub(super) fn hint(entry: &Entry) -> &'static str {
    match &entry.value {
        Written::Text(text) if entry.shared && text.contains('#') => " (a comment needs a line of its own)",
        Written::Text(text) if entry.shared && text.contains(['"', '\'']) => " (values take no quotes in this file)",
        _ => "",
    }
}
