//! Wording that every interface shares, and the guard that keeps outside text plain.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

/// Text with nothing that a terminal would act on: controls and bidirectional overrides are
/// written out as escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| {
        c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(acts) {
        return text.into();
    }
    let mut plain = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if acts(c) {
            plain.extend(c.escape_default());
        } else {
            plain.push(c);
        }
    }
    plain.into()
}

/// `42s`, `14m`, `3h12m`, `2d4h`.
pub fn brief(span: Duration) -> String {
    let seconds = span.as_secs();
    let two = |large: u64, unit: char, small: u64, part: char| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small}{part}"),
    };
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m", seconds / 60),
        3600..86_400 => two(seconds / 3600, 'h', seconds / 60 % 60, 'm'),
        _ => two(seconds / 86_400, 'd', seconds / 3600 % 24, 'h'),
    }
}

/// `1 task`, `2 tasks`.
pub fn plural(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

pub fn joined<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<String>>().join(separator)
}

/// The first few, and how many more there are.
pub fn some_of<T: Display>(items: impl ExactSizeIterator<Item = T>) -> String {
    const SHOWN: usize = 8;
    match items.len().saturating_sub(SHOWN) {
        0 => joined(items, ", "),
        more => format!("{} and {more} more", joined(items.take(SHOWN), ", ")),
    }
}

/// An error with its causes, which libraries keep out of their own messages.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    joined(std::iter::successors(Some(error), |error| error.source()), ": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_written_out_and_letters_are_kept() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}学"), "é\\u{1b}[2J\\n\\u{202e}学");
    }

    #[test]
    fn spans_keep_their_two_largest_units() {
        let spans = [42, 840, 7200, 11_520, 187_200].map(|seconds| brief(Duration::from_secs(seconds)));
        assert_eq!(spans, ["42s", "14m", "2h", "3h12m", "2d4h"]);
    }
}
