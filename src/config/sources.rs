//! The three places where settings are written, read into one list in which later entries win.

use std::path::{Path, PathBuf};

use java_properties::{LineContent, PropertiesIter};
use serde::{Deserialize, Serialize};
use toml::de::{DeTable, DeValue};

use super::{Home, read_text};
use crate::model::check::{Findings, Problem};

const MOST_KEYS: usize = 5000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Sources {
    /// Read in place of the home's `config.toml`.
    #[serde(rename = "config")] pub config: Option<PathBuf>,
    #[serde(rename = "properties_file")] pub properties_file: Option<PathBuf>,
    /// Each is `key=value`.
    #[serde(rename = "conf")] pub conf: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Written {
    Text(String),
    /// A TOML array.
    List(Vec<String>),
}

/// One key and its value as the user wrote them.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    /// Without `spark.`.
    pub key: String,
    pub prefixed: bool,
    pub value: Written,
    /// A file and line, or `--conf`.
    pub origin: String,
    /// It comes from a properties file, which other programs read too.
    pub shared: bool,
    /// What a relative path starts from, if not the working directory.
    pub folder: Option<PathBuf>,
}

impl Entry {
    pub fn new(key: &str, value: Written, origin: String) -> Self {
        let bare = key.strip_prefix("spark.");
        Self { key: bare.unwrap_or(key).into(), prefixed: bare.is_some(), value, origin, shared: false, folder: None }
    }
}

impl Sources {
    pub fn on_top_of(self, earlier: Self) -> Self {
        Self {
            config: self.config.or(earlier.config),
            properties_file: self.properties_file.or(earlier.properties_file),
            conf: [earlier.conf, self.conf].concat(),
        }
    }

    /// The files that are read.
    pub fn files(&self, home: &Home) -> Vec<PathBuf> {
        [self.config.clone().unwrap_or(home.config_file())].into_iter().chain(self.properties_file.clone()).collect()
    }

    pub(super) fn entries(&self, home: &Home, findings: &mut Findings) -> Vec<Entry> {
        let mut entries = Vec::new();
        // A link that leads nowhere is reported, not taken for an absent file.
        let usual = || Some(home.config_file()).filter(|path| path.symlink_metadata().is_ok());
        if let Some(path) = self.config.clone().or_else(usual) {
            entries.extend(findings.keep(toml_file(&path)).into_iter().flatten());
        }
        if let Some(path) = &self.properties_file {
            entries.extend(findings.keep(properties_file(path)).into_iter().flatten());
        }
        for pair in &self.conf {
            match pair.split_once('=') {
                Some((key, value)) => {
                    entries.push(Entry::new(key.trim(), Written::Text(value.into()), "--conf".into()))
                }
                None => {
                    findings.refuse("setting-invalid", format!("--conf {pair} has no value; write --conf KEY=VALUE"))
                }
            }
        }
        if entries.len() > MOST_KEYS {
            findings.keep::<()>(Err(unreadable(format!(
                "the settings have {} keys; the limit is {MOST_KEYS}",
                entries.len()
            ))));
            entries.clear();
        }
        entries
    }
}

fn unreadable(message: impl ToString) -> Problem {
    Problem::new("settings-file-unreadable", message)
}

fn properties_file(path: &Path) -> Result<Vec<Entry>, Problem> {
    if path.extension().is_some_and(|extension| extension == "toml") {
        return Err(unreadable(format!("{} is TOML; give it with --config", path.display())));
    }
    // The parser drops a last line that ends in a backslash and has no line break.
    let text = read_text(path).map_err(unreadable)? + "\n";
    let comments: Vec<bool> = text.lines().map(|line| line.trim_start().starts_with(['#', '!'])).collect();
    let mut entries = Vec::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        match line.map(|line| (line.line_number(), line.consume_content())) {
            Ok((number, LineContent::KVPair(key, value))) => {
                let (value, origin) =
                    (Written::Text(value.trim_ascii().into()), format!("{}:{number}", path.display()));
                entries.push(Entry { shared: true, ..Entry::new(&key, value, origin) });
            }
            Ok(_) => {}
            // Unlike Java, it also reads the escapes in a comment, and trips on `C:\users`.
            Err(error) if error.line_number().and_then(|number| comments.get(number - 1)) == Some(&true) => {}
            Err(error) => return Err(unreadable(format!("{}: {error}; write a backslash as \\\\", path.display()))),
        }
    }
    Ok(entries)
}

fn toml_file(path: &Path) -> Result<Vec<Entry>, Problem> {
    let text = read_text(path).map_err(unreadable)?;
    let breaks: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
    let line = |offset: usize| breaks.partition_point(|&at| at < offset);
    let origin = |offset: usize| format!("{}:{}", path.display(), line(offset) + 1);
    let table = DeTable::parse(&text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let words: String = text.lines().nth(line(offset)).unwrap_or_default().trim().chars().take(100).collect();
        let hint = match words.chars().find(|&c| c.is_whitespace() && !c.is_ascii()) {
            Some(odd) => format!("replace the {} with a plain space", odd.escape_unicode()),
            None => "TOML is `key = value`, with text in straight quotes".into(),
        };
        unreadable(format!("{}: {} in `{words}`; {hint}", origin(offset), error.message()))
    })?;
    let mut leaves = Vec::new();
    flatten("", table.get_ref(), &mut leaves);
    leaves.sort_by_key(|&(offset, ..)| offset);
    let folder = path.parent().map(Path::to_path_buf);
    let entry = |(offset, key, value): (usize, String, Written)| Entry {
        folder: folder.clone(),
        ..Entry::new(&key, value, origin(offset))
    };
    Ok(leaves.into_iter().map(entry).collect())
}

fn flatten(prefix: &str, table: &DeTable<'_>, leaves: &mut Vec<(usize, String, Written)>) {
    for (name, value) in table {
        let (offset, key) = (value.span().start, format!("{prefix}{}", name.get_ref()));
        match value.get_ref() {
            DeValue::Table(inner) => flatten(&format!("{key}."), inner, leaves),
            DeValue::Array(items) => {
                // An item that is no single value becomes an empty one, which no key takes.
                let items = items.iter().map(|item| scalar(item.get_ref()).unwrap_or_default());
                leaves.push((offset, key, Written::List(items.collect())));
            }
            single => leaves.push((offset, key, Written::Text(scalar(single).unwrap_or_default()))),
        }
    }
}

/// Numbers keep their digits, so that 0.1 is exactly a tenth.
fn scalar(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => Some(number.to_string()),
        DeValue::Float(number) => Some(number.as_str().into()),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        DeValue::Datetime(time) => Some(time.to_string()),
        DeValue::Array(_) | DeValue::Table(_) => None,
    }
}
