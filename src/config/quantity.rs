//! An amount that is either a number or arithmetic on what the host has: `${max(1, gpus - 1)}`.

use std::str::FromStr;

use crate::model::Amount;

/// The numbers that arithmetic may use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HostSize {
    pub gpus: usize,
    pub cores: f64,
}

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Quantity<T> {
    Fixed(T),
    Formula(Formula),
}

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("${{{_0}}}")]
pub struct Formula(String);

impl Formula {
    const WORDS: [&str; 6] = ["gpus", "cores", "min", "max", "floor", "ceil"];
    /// The evaluator recurses, with no limit of its own.
    const LONGEST: usize = 500;

    fn new(text: &str) -> Result<Self, String> {
        let help = "it may use gpus, cores, numbers, + - * /, brackets, min, max, floor and ceil";
        if text.len() > Self::LONGEST {
            return Err(format!("the arithmetic is {} bytes long; the limit is {}", text.len(), Self::LONGEST));
        }
        // The evaluator knows more than this, such as strings and other functions.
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
        // To the evaluator these are comments, a power and a range.
        if ["//", "/*", "**", ".."].iter().any(|operator| self.0.contains(operator)) {
            return None;
        }
        let mut names = expr::Context::default();
        names.insert("gpus", host.gpus as f64);
        names.insert("cores", host.cores);
        let value = expr::eval(&self.0, &names).ok()?;
        value.as_float().or(value.as_integer().map(|whole| whole as f64))
    }

    /// The formula's value on this host, rounded down.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_documented_arithmetic_is_evaluated() {
        let value = |text: &str| Formula::new(text).and_then(|it| it.on(HostSize { gpus: 7, cores: 12.0 })).ok();
        let right = ["7 / 2 * 2", "max(1, min(gpus, 9, cores), 2)", "ceil(6.1)", "cores - 2 - 3", "-(.5 - 7.5)", "07"];
        assert_eq!(right.map(value), [Some(7); 6]);
        let wrong = ["gpus // 2", "2 /* 2 */", "2 ** 2", "1..9", "max()", "max", "gpus.cores", "", &"(".repeat(9999)];
        assert_eq!(wrong.map(value), [None; 9]);
    }
}
