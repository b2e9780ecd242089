//! Clients that wait for jobs or tasks to end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::output::Peer;
use crate::model::{JobId, TaskSelector, Time};

/// Well below the silence after which a client gives a core up.
const LONGEST: Duration = Duration::from_secs(10);
/// A client that waits asks again well within this.
const REMEMBERED: Duration = Duration::from_secs(60);

struct Waiter {
    peer: Peer,
    selectors: Vec<TaskSelector>,
    /// How many of them, from the first, are known to have ended.
    ended: usize,
    deadline: Time,
}

#[derive(Default)]
pub struct Waiters {
    waiting: Vec<Waiter>,
    /// When each job was last waited for by a client that will ask again.
    last_wanted: BTreeMap<JobId, Time>,
}

impl Waiters {
    pub fn add(&mut self, peer: Peer, selectors: Vec<TaskSelector>, patience: Duration, now: Time) {
        self.waiting.push(Waiter { peer, selectors, ended: 0, deadline: now + patience.min(LONGEST) });
    }

    pub fn deadline(&self) -> Option<Time> {
        self.waiting.iter().map(|waiter| waiter.deadline).min()
    }

    /// Removes the waiters that are to be answered now.
    pub fn take_due(&mut self, has_ended: impl Fn(TaskSelector) -> bool, now: Time) -> Vec<(Peer, Vec<TaskSelector>)> {
        let due = self.waiting.extract_if(.., |waiter| {
            waiter.ended +=
                waiter.selectors[waiter.ended..].iter().take_while(|&&selector| has_ended(selector)).count();
            waiter.ended == waiter.selectors.len() || waiter.deadline <= now
        });
        let mut answers = Vec::new();
        for waiter in due {
            if waiter.ended < waiter.selectors.len() {
                self.last_wanted.extend(waiter.selectors.iter().map(|selector| (selector.job, now)));
            }
            answers.push((waiter.peer, waiter.selectors));
        }
        answers
    }

    /// The jobs that clients wait for, or are about to ask for again.
    pub fn wanted(&mut self, now: Time) -> BTreeSet<JobId> {
        self.last_wanted.retain(|_, asked| now.since(*asked) < REMEMBERED);
        let waited_for = self.waiting.iter().flat_map(|waiter| &waiter.selectors).map(|selector| selector.job);
        self.last_wanted.keys().copied().chain(waited_for).collect()
    }
}
