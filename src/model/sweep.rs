//! The parameters of a job's tasks. A task's values are worked out from its index, so a grid of any size stays small.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One task's values, by name.
pub type Params = BTreeMap<String, String>;

/// A task for each combination of one point from every axis. The last axis changes fastest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Sweep(pub Vec<Axis>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[rustfmt::skip]
pub enum Axis {
    /// Each row has a value for each name.
    #[serde(rename = "table")] Table {
        #[serde(rename = "names")] names: Vec<String>,
        #[serde(rename = "rows")] rows: Vec<Vec<String>>,
    },
    /// Whole numbers, with both ends included.
    #[serde(rename = "range")] Range {
        #[serde(rename = "name")] name: String,
        #[serde(rename = "first")] first: i64,
        #[serde(rename = "last")] last: i64,
        #[serde(rename = "step")] step: std::num::NonZeroU32,
        /// Shorter numbers get zeros in front.
        #[serde(rename = "digits", default)] digits: u8,
    },
}

impl Axis {
    pub fn list(name: &str, values: impl IntoIterator<Item = String>) -> Self {
        Self::Table { names: vec![name.into()], rows: values.into_iter().map(|value| vec![value]).collect() }
    }

    fn names(&self) -> &[String] {
        match self {
            Self::Table { names, .. } => names,
            Self::Range { name, .. } => std::slice::from_ref(name),
        }
    }

    fn size(&self) -> u64 {
        match self {
            Self::Table { rows, .. } => rows.len() as u64,
            Self::Range { first, last, .. } if first > last => 0,
            Self::Range { first, last, step, .. } => (last.abs_diff(*first) / u64::from(step.get())).saturating_add(1),
        }
    }

    fn point(&self, position: u64) -> Vec<String> {
        match self {
            Self::Table { rows, .. } => rows[position as usize].clone(),
            Self::Range { first, step, digits, .. } => {
                let number = first.saturating_add_unsigned(position * u64::from(step.get()));
                vec![format!("{number:0width$}", width = usize::from(*digits))]
            }
        }
    }
}

impl FromStr for Axis {
    type Err = String;

    /// Reads `lr=0.1,0.01`, `seed=1..3` or `step=0..90:10`. A comma inside brackets, or after a backslash, is text.
    fn from_str(text: &str) -> Result<Self, String> {
        let (name, values) = text.split_once('=').ok_or("write NAME=VALUES, as in lr=0.1,0.01 or seed=1..3")?;
        let (name, values) = (name.trim(), split_values(values));
        if values.iter().any(String::is_empty) {
            return Err(format!("{name} has an empty value; write its values with no spaces, as in {name}=1,2"));
        }
        let mut ranges = Vec::new();
        for value in &values {
            ranges.extend(range(name, value)?);
        }
        match ranges.pop() {
            None => Ok(Self::list(name, values)),
            Some(range) if values.len() == 1 => Ok(range),
            Some(_) => Err(format!("{name} mixes a range with other values; give one range, or list them all")),
        }
    }
}

fn split_values(text: &str) -> Vec<String> {
    let (mut values, mut value, mut depth) = (Vec::new(), String::new(), 0_u32);
    for letter in text.chars() {
        match letter {
            ',' if value.ends_with('\\') => _ = value.pop(),
            ',' if depth == 0 => {
                values.push(std::mem::take(&mut value).trim().to_owned());
                continue;
            }
            '[' | '(' | '{' => depth += 1,
            ']' | ')' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        value.push(letter);
    }
    values.push(value.trim().to_owned());
    values
}

/// `None` for a value that only has two dots in it, such as `../data`.
fn range(name: &str, text: &str) -> Result<Option<Axis>, String> {
    let (span, step) = text.split_once(':').unwrap_or((text, "1"));
    let is_number = |text: &str| text.parse::<f64>().is_ok();
    let Some((from, to)) = span.split_once("..").filter(|&(from, to)| is_number(from) && is_number(to)) else {
        return Ok(None);
    };
    let (Ok(first), Ok(last), Ok(step)) = (from.parse(), to.parse(), step.parse()) else {
        return Err(format!("{text} is not a range of whole numbers, such as 1..3 or 0..90:10; list other values"));
    };
    if first > last {
        return Err(format!("{text} runs backwards; write {to}..{from}"));
    }
    let digits = if from.starts_with('0') { from.len().try_into().unwrap_or(u8::MAX) } else { 0 };
    Ok(Some(Axis::Range { name: name.into(), first, last, step, digits }))
}

impl Sweep {
    /// Names that `--output` fills in itself.
    pub const RESERVED: [&str; 2] = ["job", "index"];

    /// The number of tasks.
    pub fn size(&self) -> u64 {
        self.0.iter().map(Axis::size).fold(1, u64::saturating_mul)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(Axis::names)
    }

    /// The values that are spelt out.
    pub fn values(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(|axis| match axis {
            Axis::Table { rows, .. } => rows.iter().flatten(),
            Axis::Range { .. } => [].iter().flatten(),
        })
    }

    pub fn params(&self, index: u32) -> Params {
        let (mut params, mut rest) = (Params::new(), u64::from(index));
        for axis in self.0.iter().rev().filter(|axis| axis.size() > 0) {
            params.extend(axis.names().iter().cloned().zip(axis.point(rest % axis.size())));
            rest /= axis.size();
        }
        params
    }

    pub fn check(&self) -> Result<(), String> {
        let mut seen = BTreeSet::new();
        for name in self.names() {
            if name.is_empty() || name.contains(|letter: char| letter.is_control() || "{}".contains(letter)) {
                return Err(format!("{name:?} can't be the name of a parameter"));
            }
            if Self::RESERVED.contains(&name.as_str()) {
                return Err(format!("{{{name}}} is gpudeck's own; give the parameter another name"));
            }
            if !seen.insert(name) {
                return Err(format!("the parameter {name} is given twice"));
            }
        }
        for axis in &self.0 {
            if let Axis::Table { names, rows } = axis
                && rows.iter().any(|row| row.len() != names.len())
            {
                return Err("each row of parameters needs one value for each name".into());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn grid(axes: &[&str]) -> Sweep {
        Sweep(axes.iter().map(|axis| axis.parse().unwrap()).collect())
    }

    #[test]
    fn values_are_kept_as_they_were_written() {
        let values = |axis: &str| {
            let sweep = grid(&[axis]);
            (0..sweep.size() as u32).map(|index| sweep.params(index)["a"].clone()).collect::<Vec<_>>()
        };
        assert_eq!(values("a=1e-3, 0.10,../x,b=c"), ["1e-3", "0.10", "../x", "b=c"]);
        assert_eq!(values(r"a=[1,2],x\,y"), ["[1,2]", "x,y"]);
        assert_eq!(values("a=-1..4:2"), ["-1", "1", "3"]);
        assert_eq!(values("a=08..10"), ["08", "09", "10"]);
    }

    #[test]
    fn doubtful_axes_are_refused() {
        for axis in ["a", "a=", "a=1,", "a=3..1", "a=0.1..0.5", "a=1..5:0", "a=1..3,7"] {
            assert!(axis.parse::<Axis>().is_err(), "{axis}");
        }
        for axes in [&["=1"][..], &["job=1"], &["a=1", "a=2"], &["{a}=1"]] {
            assert!(grid(axes).check().is_err(), "{axes:?}");
        }
        assert_eq!(grid(&["a=-9223372036854775808..9223372036854775807", "b=1,2"]).size(), u64::MAX);
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn indices_follow_nested_loops(outer in 1..6u32, inner in 1..6u32) {
            let sweep = grid(&[&format!("z=1..{outer}"), &format!("a=1..{inner}")]);
            prop_assert_eq!(sweep.size(), u64::from(outer * inner));
            let loops = (1..=outer).flat_map(|z| (1..=inner).map(move |a| (z, a)));
            for (index, (z, a)) in (0..).zip(loops) {
                prop_assert_eq!(sweep.params(index), [("z".into(), z.to_string()), ("a".into(), a.to_string())].into());
            }
        }
    }
}
