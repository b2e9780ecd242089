//! An amount that is either a number or arithmetic on what the host has: `${max(1, gpus - 1)}`.

use std::fmt;
use std::str::FromStr;

use crate::model::Amount;

/// The numbers that arithmetic may use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HostSize {
    pub gpus: usize,
    pub cores: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Quantity<T> {
    Fixed(T),
    Formula(Formula),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Formula(String);

impl Formula {
    const WORDS: [&str; 6] = ["gpus", "cores", "min", "max", "floor", "ceil"];

    fn new(text: &str) -> Result<Self, String> {
        let help = "it may use gpus, cores, numbers, + - * /, brackets, min, max, floor and ceil";
        // The evaluator knows more than this, such as `print` and the suffix in `2k`.
        let mut words = text.split(|c: char| c.is_ascii_digit() || " .,+-*/()".contains(c));
        if let Some(word) = words.find(|word| !word.is_empty() && !Self::WORDS.contains(word)) {
            return Err(format!("${{{text}}} has {word:?} in it; {help}"));
        }
        let formula = Self(text.split_whitespace().collect::<Vec<_>>().join(" "));
        match formula.exact(HostSize { gpus: 1, cores: 1.0 }) {
            Some(_) => Ok(formula),
            None => Err(format!("${{{text}}} is not arithmetic; {help}")),
        }
    }

    fn exact(&self, host: HostSize) -> Option<f64> {
        let mut names = |name: &str, arguments: Vec<f64>| match name {
            "gpus" if arguments.is_empty() => Some(host.gpus as f64),
            "cores" if arguments.is_empty() => Some(host.cores),
            _ => None,
        };
        fasteval::ez_eval(&self.0, &mut names).ok()
    }

    /// Its value on this host, rounded down.
    pub fn on(&self, host: HostSize) -> Result<u32, String> {
        // The nudge keeps 49 * (1 / 49) from rounding down to 0.
        let value = self.exact(host).map_or(f64::NAN, |value| (value + 1e-9).floor());
        let error = match value {
            _ if !value.is_finite() => "divides by zero".into(),
            _ if value < 0.0 || value > Amount::MOST as f64 => format!("comes to {value}"),
            _ => return Ok(value as u32),
        };
        Err(format!(
            "{self} {error} where gpus is {} and cores is {}; bound it with max() or min()",
            host.gpus, host.cores
        ))
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(to, "${{{}}}", self.0)
    }
}

impl<T: FromStr<Err = String>> FromStr for Quantity<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) {
            Some(inner) => Formula::new(inner).map(Self::Formula),
            None if text.contains("gpus") || text.contains("cores") || text.contains('$') => {
                Err(format!("{text:?} is not a number; arithmetic is written whole inside ${{ }}, as in ${{gpus / 2}}"))
            }
            None => text.parse().map(Self::Fixed),
        }
    }
}

impl<T: fmt::Display> fmt::Display for Quantity<T> {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(value) => value.fmt(to),
            Self::Formula(formula) => formula.fmt(to),
        }
    }
}
