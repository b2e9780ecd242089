//! The kinds of value that keys take, and the one spelling to which each value is brought.

use std::path::Path;
use std::time::Duration;

use super::Quantity;
use super::sources::Written;
use crate::model::check::distinct;
use crate::model::{Address, Amount, Cores};

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// One line of text. An empty value unsets the key.
    Text,
    /// Text that a function checks and normalises. Its error says what to write instead.
    Checked(fn(&str) -> Result<String, String>),
    /// A path, made absolute. An empty value unsets the key.
    Path,
    /// Arguments: a TOML array, or text that is split as a shell would split it.
    Words,
    Flag,
    Choice(&'static [&'static str]),
    /// A whole number between these two, both included.
    Whole(u64, u64),
    /// A time of at least this many milliseconds. A bare number is seconds, as in Spark.
    Span(u64),
    /// Whole devices, or arithmetic.
    Devices,
    /// Whole devices or a fraction of one, or arithmetic.
    Share,
    /// More than zero cores, or arithmetic.
    Cores,
    /// A TOML array, or a list with commas.
    Addresses,
    /// One item, a TOML array or a list with commas. The function checks and normalises each item.
    List(fn(&str) -> Result<String, String>),
}

impl Kind {
    /// `None` when the value unsets its key.
    pub(super) fn normalise(self, value: &Written, folder: Option<&Path>) -> Result<Option<String>, String> {
        let text = match (value, self) {
            (Written::Text(text), _) => text.trim().to_owned(),
            (Written::List(items), _) if items.iter().any(String::is_empty) => {
                return Err("each item of a list must be text or a number, and not empty".into());
            }
            (Written::List(items), Self::Addresses | Self::List(_)) => items.join(","),
            (Written::List(items), Self::Words) => quoted(items)?,
            (Written::List(_), _) => return Err("it takes one value, not a list".into()),
        };
        if text.contains('\u{fffd}') {
            return Err("its value is not UTF-8; save the file as UTF-8".into());
        }
        if text.contains(char::is_control) {
            return Err(format!("{text:?} has a control character in it; in a file, write a backslash as \\\\"));
        }
        match self {
            Self::Text | Self::Path if text.is_empty() => Ok(None),
            _ => self.spell(&text, folder).map(Some),
        }
    }

    fn spell(self, text: &str, folder: Option<&Path>) -> Result<String, String> {
        match self {
            Self::Text => Ok(text.into()),
            Self::Checked(check) => check(text),
            Self::List(check) => {
                let items: Result<Vec<String>, String> = text.split(',').map(|item| check(item.trim())).collect();
                Ok(items?.join(","))
            }
            Self::Path => absolute(text, folder),
            Self::Words => quoted(&shlex::split(text).ok_or_else(|| format!("{text:?} has an unclosed quote"))?),
            Self::Flag => Self::Choice(&["true", "false"]).spell(text, folder),
            Self::Choice(choices) => (choices.iter().find(|choice| choice.eq_ignore_ascii_case(text)))
                .map(|choice| choice.to_string())
                .ok_or_else(|| format!("{text:?} is not one of {}", choices.join(", "))),
            Self::Whole(least, most) => (text.parse::<u64>().ok().filter(|number| (least..=most).contains(number)))
                .map(|number| number.to_string())
                .ok_or_else(|| format!("{text:?} is not a whole number from {least} to {most}")),
            Self::Span(least) => match span(text)? {
                span if span.as_millis() < least.into() => {
                    Err(format!("{text} is below the shortest, {}", spell_span(Duration::from_millis(least))))
                }
                span => Ok(spell_span(span)),
            },
            Self::Devices => match text.parse::<Quantity<Amount>>() {
                Ok(Quantity::Fixed(amount)) if amount.is_fraction() => {
                    Err(format!("{text} is not whole; only a task can have a fraction of a device"))
                }
                Err(_) if !text.contains('$') => {
                    Err(format!("{text:?} is not a number of devices; write 2, or arithmetic such as ${{gpus / 2}}"))
                }
                other => other.map(|quantity| quantity.to_string()),
            },
            Self::Share => text.parse::<Quantity<Amount>>().map(|quantity| quantity.to_string()),
            Self::Cores => match text.parse()? {
                Quantity::Fixed(Cores::NONE) => Err("it must be more than 0".into()),
                quantity => Ok(quantity.to_string()),
            },
            Self::Addresses => {
                let list = addresses(text);
                distinct(&list, "it").map_err(|problem| problem.message)?;
                match list.iter().find(|address| !is_plain(address)) {
                    Some(odd) => Err(format!("{:?} is not one address; write them as 0,1,2", odd.0)),
                    None => Ok(crate::model::text::joined(list, ",")),
                }
            }
        }
    }
}

/// False for text that is several addresses, or one with the punctuation of a list still on it.
pub fn is_plain(address: &Address) -> bool {
    let is_number = |text: &str| text.parse::<u16>().is_ok();
    let is_range = address.0.split_once('-').is_some_and(|(first, last)| is_number(first) && is_number(last));
    !is_range && !address.0.contains(|c: char| c.is_whitespace() || c.is_control() || ",;#[]\"'“”‘’".contains(c))
}

/// The addresses in a list with commas.
pub fn addresses(text: &str) -> Vec<Address> {
    text.trim().split_terminator(',').map(|address| address.trim().into()).collect()
}

fn quoted(words: &[String]) -> Result<String, String> {
    shlex::try_join(words.iter().map(String::as_str)).map_err(|error| error.to_string())
}

fn absolute(text: &str, folder: Option<&Path>) -> Result<String, String> {
    let path = match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => folder.unwrap_or(Path::new("")).join(text),
    };
    let path = std::path::absolute(path).map_err(|error| format!("{text}: {error}"))?;
    path.into_os_string().into_string().map_err(|path| format!("the path {path:?} is not UTF-8"))
}

pub(super) fn span(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(36_500 * 86_400);
    // In lower case, since `5M` is five minutes to Spark and five months to humantime.
    let read = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(&text.to_lowercase()));
    read.map(|span| span.min(LONGEST)).map_err(|_| format!("{text:?} is not a time; write 500ms, 30s, 5m, 2h or 7d"))
}

fn spell_span(span: Duration) -> String {
    let millis = span.as_millis();
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    match units.iter().find(|(size, _)| millis.is_multiple_of(*size)) {
        _ if millis == 0 => "0s".into(),
        Some((size, unit)) => format!("{}{unit}", millis / size),
        None => format!("{millis}ms"),
    }
}
