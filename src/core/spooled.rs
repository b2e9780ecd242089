//! What a dead local executor has left on disk.

use crate::link::{End, Step};
use crate::model::Run;

#[derive(Default)]
pub struct Spooled {
    /// The results that the executor saved for want of a core.
    pub results: Vec<End>,
    /// The last step of every run whose result may not be stored, if the executor kept a journal.
    pub journal: Option<Vec<Step>>,
}

impl Spooled {
    /// The results, oldest first, and the runs that have none, if those are known.
    pub fn into_runs(self) -> (Vec<End>, Option<Vec<Run>>) {
        let Self { mut results, journal } = self;
        let Some(journal) = journal else { return (results, None) };
        let mut unfinished = Vec::new();
        for step in journal {
            match step {
                Step::Ended(end) => results.push(end),
                Step::Started(run) => unfinished.push(run),
                Step::Declined(..) => {}
            }
        }
        // The order is stable, so where both have a result, the executor's own account of it counts.
        results.sort_by_key(|end| (end.run.attempt, end.run.started));
        (results, Some(unfinished))
    }
}
