//! A table's values. They sort as what they are, and become text only when they are in view.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::time::Duration;

use crate::model::{Counts, Time};
use crate::tui::prelude::*;

const METER: u16 = 10;

pub enum Value<'a> {
    /// Nothing to say.
    Blank,
    /// The source can't know.
    Unknown,
    Text(Cow<'a, str>),
    Mark(Mark),
    Count(u64),
    Number(f64),
    Hours(f64),
    Share(f64),
    Span(Duration),
    Clock(Time),
    Bytes(u64),
    /// A number and its unit.
    Reading(u32, &'static str),
    /// From 0 to 1, as a bar.
    Meter(f64),
    Progress(Counts),
}

pub struct Cell<'a> {
    pub value: Value<'a>,
    pub tone: Tone,
}

pub fn text<'a>(text: impl Into<Cow<'a, str>>) -> Cell<'a> {
    Value::Text(text.into()).into()
}

pub fn known(value: Option<Value>) -> Cell {
    value.unwrap_or(Value::Unknown).into()
}

pub fn maybe(value: Option<Value>) -> Cell {
    value.unwrap_or(Value::Blank).into()
}

pub fn known_text(value: Option<impl ToString>) -> Cell<'static> {
    known(value.map(|value| Value::Text(value.to_string().into())))
}

pub fn optional_text(words: Option<&str>) -> Cell<'_> {
    maybe(words.map(|words| Value::Text(words.into())))
}

impl<'a> From<Value<'a>> for Cell<'a> {
    fn from(value: Value<'a>) -> Self {
        Self { value, tone: Tone::Text }
    }
}

fn ended(counts: Counts) -> u64 {
    counts.total() - counts.unfinished()
}

impl Cell<'_> {
    pub fn toned(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }

    pub fn is_mark(&self) -> bool {
        matches!(self.value, Value::Mark(_))
    }

    fn number(&self) -> Option<f64> {
        Some(match self.value {
            Value::Blank | Value::Unknown | Value::Text(_) => return None,
            Value::Mark(mark) => mark.0 as f64,
            Value::Count(count) | Value::Bytes(count) => count as f64,
            Value::Number(number) | Value::Hours(number) | Value::Share(number) | Value::Meter(number) => number,
            Value::Span(span) => span.as_secs_f64(),
            Value::Clock(time) => time.0 as f64,
            Value::Reading(number, _) => number.into(),
            Value::Progress(counts) => ended(counts) as f64 / counts.total().max(1) as f64,
        })
    }

    /// A missing value comes last in either direction.
    pub fn order(&self, other: &Self, reversed: bool) -> Ordering {
        let missing = |cell: &Self| matches!(cell.value, Value::Blank | Value::Unknown);
        let order = match (&self.value, &other.value) {
            (Value::Text(one), Value::Text(other)) => format::natural(one, other),
            _ => self.number().unwrap_or(f64::MAX).total_cmp(&other.number().unwrap_or(f64::MAX)),
        };
        missing(self).cmp(&missing(other)).then(if reversed { order.reverse() } else { order })
    }

    fn words(&self) -> Cow<'_, str> {
        match &self.value {
            Value::Blank => "".into(),
            Value::Unknown => "?".into(),
            Value::Text(text) => text.as_ref().into(),
            Value::Mark(mark) => format!(" {} ", mark.letter()).into(),
            Value::Count(count) => format::count(*count).into(),
            Value::Number(number) => format::decimal(*number).into(),
            Value::Hours(hours) => format!("{hours:.2}").into(),
            Value::Share(share) => format::share(*share).into(),
            Value::Span(span) => brief(*span).into(),
            Value::Clock(time) => format::clock(*time, "%b %d %H:%M:%S").into(),
            Value::Bytes(bytes) => format::bytes(*bytes).into(),
            Value::Reading(number, unit) => format!("{number}{unit}").into(),
            Value::Meter(_) | Value::Progress(_) => format!("{:4.0}%", self.percent()).into(),
        }
    }

    fn percent(&self) -> f64 {
        // Rounded down, so that 100% means all.
        (self.number().unwrap_or(0.0) * 100.0 + 1e-9).floor()
    }

    pub fn width(&self) -> u16 {
        let bar = if matches!(self.value, Value::Meter(_) | Value::Progress(_)) { METER } else { 0 };
        format::width(&self.words()).saturating_add(bar)
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect, right: bool) {
        let theme = canvas.theme;
        let bar = area.part(0, area.width.saturating_sub(5));
        let style = match self.value {
            Value::Unknown | Value::Count(0) | Value::Hours(..0.005) => theme.style(Tone::Dim),
            Value::Mark(mark) => theme.on(theme.task_colour(mark.0)).bold(),
            Value::Meter(fraction) => {
                canvas.meter(bar, fraction, self.tone);
                theme.style(Tone::Text)
            }
            Value::Progress(counts) => {
                let tone = if counts.unsuccessful() > 0 { Tone::Bad } else { Tone::Good };
                canvas.meter(bar, self.percent() / 100.0, tone);
                let succeeded = counts.succeeded as f64 / counts.total().max(1) as f64;
                canvas.tint(bar.part(0, (succeeded * f64::from(bar.width)) as u16), theme.style(Tone::Good));
                theme.style(Tone::Text)
            }
            _ => theme.style(self.tone),
        };
        let words = self.words();
        let indent = if right { area.width.saturating_sub(format::width(&words)) } else { 0 };
        canvas.put(area.after(indent), &words, style);
    }
}
