//! Sets of array indices, kept as ranges so that a million tasks cost one entry.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use rangemap::RangeSet;
use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

#[derive(Clone, Debug, Default, PartialEq, Eq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", description = "Array indices: 1-100, 0,5,9 or 0-90:10")]
pub struct Indices {
    ranges: RangeSet<u32>,
    count: u64,
}

impl Indices {
    pub const HIGHEST: u32 = u32::MAX - 1;
    /// A step makes one range for each index, so stepped arrays are held to this size.
    const MOST_STEPPED: u64 = 100_000;

    pub fn len(&self) -> u64 {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn contains(&self, index: u32) -> bool {
        self.ranges.contains(&index)
    }

    pub fn first(&self) -> Option<u32> {
        self.ranges.first().map(|range| range.start)
    }

    pub fn ranges(&self) -> impl DoubleEndedIterator<Item = Range<u32>> + '_ {
        self.ranges.iter().cloned()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u32> + '_ {
        self.ranges().flatten()
    }

    fn within(&self, range: &Range<u32>) -> u64 {
        let shared = |own: &Range<u32>| u64::from(own.end.min(range.end) - own.start.max(range.start));
        self.ranges.overlapping(range).map(shared).sum()
    }

    pub fn add(&mut self, range: Range<u32>) {
        if !range.is_empty() {
            self.count += range.len() as u64 - self.within(&range);
            self.ranges.insert(range);
        }
    }

    pub fn subtract(&mut self, range: Range<u32>) {
        if !range.is_empty() {
            self.count -= self.within(&range);
            self.ranges.remove(range);
        }
    }

    pub fn insert(&mut self, index: u32) {
        self.add(index..index.saturating_add(1));
    }

    pub fn without(&self, others: &Self) -> Self {
        let mut rest = Self::default();
        self.ranges.iter().flat_map(|range| others.ranges.gaps(range)).for_each(|gap| rest.add(gap));
        rest
    }

    /// The lowest `most` indices.
    pub fn first_few(&self, most: usize) -> Self {
        let mut few = Self::default();
        for range in self.ranges() {
            let room = most - few.len() as usize;
            if room == 0 {
                break;
            }
            few.add(range.start..range.start + range.len().min(room) as u32);
        }
        few
    }

    /// The first `most` ranges, and an ellipsis if there are more.
    pub fn abridged(&self, most: usize) -> String {
        let mut parts: Vec<String> = (self.ranges().take(most))
            .map(|range| match range.len() {
                1 => range.start.to_string(),
                _ => format!("{}-{}", range.start, range.end - 1),
            })
            .collect();
        if self.ranges.len() > most {
            parts.push("...".into());
        }
        parts.join(",")
    }
}

impl From<Range<u32>> for Indices {
    fn from(range: Range<u32>) -> Self {
        let mut indices = Self::default();
        indices.add(range);
        indices
    }
}

impl FromStr for Indices {
    type Err = String;

    /// Reads `1-100`, `0,5,9` or `0-90:10`. Empty text is the empty set.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut indices = Self::default();
        let mut stepped = 0;
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let number = |digits: &str| -> Result<u32, String> {
                (digits.trim().parse().ok().filter(|&number| number <= Self::HIGHEST)).ok_or_else(|| {
                    format!("{part:?} is not a range; write 1-100, 0,5,9 or 0-90:10, up to {}", Self::HIGHEST)
                })
            };
            let (span, step) = part.split_once(':').unwrap_or((part, "1"));
            let (first, last) = span.split_once('-').unwrap_or((span, span));
            let (first, last, step) = (number(first)?, number(last)?, number(step)?);
            if first > last {
                return Err(format!("{part} runs backwards; write {last}-{first}"));
            }
            match step {
                0 => return Err(format!("{part} has a step of 0")),
                1 => indices.add(first..last + 1),
                _ => {
                    stepped += u64::from((last - first) / step) + 1;
                    if stepped > Self::MOST_STEPPED {
                        return Err(format!("an array with a step has at most {} tasks", Self::MOST_STEPPED));
                    }
                    (first..=last).step_by(step as usize).for_each(|index| indices.insert(index));
                }
            }
        }
        Ok(indices)
    }
}

impl fmt::Display for Indices {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        to.write_str(&self.abridged(usize::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    #[test]
    fn ranges_lists_and_steps_merge() {
        let indices: Indices = "5-7, 1,6-8,10-30:10".parse().unwrap();
        assert_eq!((indices.to_string().as_str(), indices.len()), ("1,5-8,10,20,30", 8));
    }

    #[test]
    fn bad_ranges_are_refused() {
        for text in ["9-1", "a", "-3", "1-", "1-5:0", "0-4294967295", "0-4000000000:2"] {
            assert!(text.parse::<Indices>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn it_agrees_with_a_plain_set(steps in prop::collection::vec((any::<bool>(), 0u32..40, 0u32..8), 0..40)) {
            let (mut indices, mut plain) = (Indices::default(), BTreeSet::new());
            for (add, start, length) in steps {
                let range = start..start + length;
                if add {
                    plain.extend(range.clone());
                    indices.add(range);
                } else {
                    plain.retain(|index| !range.contains(index));
                    indices.subtract(range);
                }
                prop_assert_eq!(indices.len(), plain.len() as u64);
                prop_assert!(indices.iter().eq(plain.iter().copied()));
                prop_assert_eq!(indices.to_string().parse(), Ok(indices.clone()));
            }
        }
    }
}
