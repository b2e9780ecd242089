//! The filter of a tab or log.

use super::event::{Subscription, watched};
use crate::api::Selection;
use crate::model::TaskState;

/// What the user typed after `/`: words that must all appear, and `!words` that must not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub text: String,
    words: Vec<(String, bool)>,
}

impl Filter {
    pub fn new(text: &str) -> Self {
        let word = |word: &str| (word.trim_start_matches('!').to_lowercase(), !word.starts_with('!'));
        Self {
            text: text.into(),
            words: text.split_whitespace().map(word).filter(|(word, _)| !word.is_empty()).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// What the words that must appear ask of the source: a state, a job's id, and a part of a name.
    pub fn search(&self) -> Option<Subscription> {
        let mut selection = None;
        for (word, _) in self.words.iter().filter(|(_, wanted)| *wanted) {
            let selection = selection.get_or_insert_with(|| Selection { limit: 1000, per_state: None, ..watched() });
            match (word.parse::<TaskState>(), word.split('.').next().filter(|job| job.parse::<u64>().is_ok())) {
                (Ok(state), _) => selection.state = Some(state),
                (_, Some(job)) => selection.job = Some(job.into()),
                _ => _ = selection.name.get_or_insert_with(|| word.clone()),
            }
        }
        selection.map(Subscription::Search)
    }

    /// `describe` writes out the row's text, and is not called for an empty filter.
    pub fn passes(&self, describe: impl FnOnce(&mut String)) -> bool {
        self.is_empty() || {
            let mut text = String::with_capacity(128);
            describe(&mut text);
            let text = text.to_lowercase();
            self.words.iter().all(|(word, wanted)| text.contains(word) == *wanted)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_wants_every_word_and_none_that_is_negated() {
        let passes = |row: &str| Filter::new(" Sweep !failed ! node").passes(|text| text.push_str(row));
        assert_eq!(["SWEEP node1", "sweep node1 failed", "sweep"].map(passes), [true, false, false]);
    }
}
