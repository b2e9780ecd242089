//! Numbers, times and text, in the few cells that the console has for them.

use std::cmp::Ordering;

use chrono::Local;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::theme::Tone;
use crate::api::RequestState;
use crate::mirror::alerts::AlertKind;
use crate::model::text::{joined, printable};
use crate::model::{ExecutorState, GPU, Resources, TaskState, Time};

/// The cells that `text` takes on the canvas.
pub fn width(text: &str) -> u16 {
    u16::try_from(printable(text).width()).unwrap_or(u16::MAX)
}

/// `1,000,000`.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    joined(digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy), ",")
}

/// At most two decimals, with no zeros at the end.
pub fn decimal(number: f64) -> String {
    ((number * 100.0).round() / 100.0 + 0.0).to_string()
}

/// `2`, `1/3` or `0.4`.
pub fn share(gpus: f64) -> String {
    let parts = 1.0 / gpus;
    if gpus < 1.0 && (parts - parts.round()).abs() < 1e-3 { format!("1/{}", parts.round()) } else { decimal(gpus) }
}

/// `512M`, `9.5G`, `71G`: at most four cells.
pub fn bytes(number: u64) -> String {
    let mut size = number as f64;
    for unit in ['B', 'K', 'M', 'G', 'T', 'P'] {
        match size {
            0.0 => return "0".into(),
            ..9.95 if unit != 'B' => return format!("{size:.1}{unit}"),
            ..999.5 => return format!("{size:.0}{unit}"),
            _ => size /= 1024.0,
        }
    }
    format!("{size:.0}E")
}

/// A moment in local time, in a `strftime` format.
pub fn clock(time: Time, format: &str) -> String {
    time.utc().with_timezone(&Local).format(format).to_string()
}

/// A GPU goes by its address alone, and any other device by its resource too.
pub fn address(resource: &str, address: &str) -> String {
    if resource == GPU { address.into() } else { format!("{resource}:{address}") }
}

pub fn addresses(resources: &Resources) -> String {
    joined(resources.iter().flat_map(|(name, list)| list.iter().map(move |one| address(name, &one.0))), ",")
}

pub fn task_tone(state: TaskState) -> Tone {
    match state {
        TaskState::Running => Tone::Accent,
        TaskState::Pending => Tone::Warn,
        TaskState::Succeeded => Tone::Good,
        TaskState::Cancelled => Tone::Dim,
        TaskState::Failed | TaskState::Lost => Tone::Bad,
    }
}

pub fn executor_tone(state: ExecutorState) -> Tone {
    match state {
        ExecutorState::Running => Tone::Good,
        ExecutorState::Draining => Tone::Warn,
        ExecutorState::Lost => Tone::Bad,
        ExecutorState::Exited => Tone::Dim,
    }
}

pub fn alert_tone(kind: AlertKind) -> Tone {
    if matches!(kind, AlertKind::LostGpu | AlertKind::LostExecutor) { Tone::Bad } else { Tone::Warn }
}

pub fn request_state(state: RequestState) -> &'static str {
    if state == RequestState::Pending { "pending" } else { "starting" }
}

/// Lines of at most `room` cells, broken between words where they can be.
pub fn wrapped(text: &str, room: u16) -> Vec<String> {
    let room = usize::from(room.max(2));
    let mut lines = Vec::new();
    for paragraph in text.lines() {
        let (mut line, mut used) = (String::new(), 0);
        for word in printable(paragraph).split_inclusive(' ') {
            let mut fresh = used + word.trim_end().width() > room && word.width() <= room;
            for letter in word.graphemes(true) {
                if std::mem::take(&mut fresh) || (used + letter.width() > room && letter != " ") {
                    lines.push(std::mem::take(&mut line).trim_end().to_owned());
                    used = 0;
                }
                line.push_str(letter);
                used += letter.width();
            }
        }
        lines.push(line.trim_end().to_owned());
    }
    lines
}

/// Orders text with its runs of digits as numbers, so that `12.9` comes before `12.10`.
pub fn natural(one: &str, other: &str) -> Ordering {
    let (one, other) = (one.as_bytes(), other.as_bytes());
    let same = one.iter().zip(other).take_while(|(a, b)| a == b).count();
    let digits = |text: &[u8]| text[same..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (a, b) = (digits(one), digits(other));
    let in_number = (a > 0 && b > 0) || one[..same].last().is_some_and(u8::is_ascii_digit);
    (if in_number { a.cmp(&b) } else { Ordering::Equal }).then_with(|| one[same..].cmp(&other[same..]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn numbers_are_short_and_true() {
        assert_eq!([0, 999, 1_000_000].map(count), ["0", "999", "1,000,000"]);
        assert_eq!([2.0, 0.333_333_333, 0.4, 0.001, 0.0].map(share), ["2", "1/3", "0.4", "1/1000", "0"]);
        assert_eq!([0, 7, 1023 << 20, 71 << 30].map(bytes), ["0", "7B", "1.0G", "71G"]);
        assert_eq!(natural("12.9", "12.10"), Ordering::Less);
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn wrapping_fits_and_loses_no_letter(text in "[a学 ]{0,60}", room in 2u16..20) {
            let lines = wrapped(&text, room);
            prop_assert!(lines.iter().all(|line| width(line) <= room));
            prop_assert_eq!(lines.concat().replace(' ', ""), text.replace(' ', ""));
        }

        #[test]
        fn the_natural_order_is_total(mut texts in prop::collection::vec("[01a.]{0,4}", 0..30)) {
            texts.sort_by(|a, b| natural(a, b));
            for (at, one) in texts.iter().enumerate() {
                prop_assert!(texts[at..].iter().all(|other| natural(one, other).is_le()));
            }
        }
    }
}
