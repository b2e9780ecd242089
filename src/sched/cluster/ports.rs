//! The ports that tasks meet on. They are handed out in turn, so that one that has just been closed is not used at once.

use std::collections::BTreeSet;

use crate::model::Time;

/// Below the kernel's own range, Kubernetes' node ports and PyTorch's default.
const FIRST: u16 = 20_000;
const COUNT: u16 = 9_500;

#[derive(Default)]
pub struct Ports {
    held: BTreeSet<u16>,
    last: Option<u16>,
}

impl Ports {
    /// Starts at a place that depends on the time, so that two cores on one host are unlikely to meet.
    pub fn next(&mut self, now: Time) -> u16 {
        let last = self.last.unwrap_or(now.0.rem_euclid(COUNT.into()) as u16);
        let is_free = |offset: &u16| !self.held.contains(&(FIRST + offset));
        let offset = (1..=COUNT).map(|step| (last + step) % COUNT).find(is_free).unwrap_or((last + 1) % COUNT);
        self.last = Some(offset);
        FIRST + offset
    }

    pub fn hold(&mut self, port: u16) {
        // With more tasks than ports, the search for a free one would be long and in vain.
        if self.held.len() < usize::from(COUNT) * 9 / 10 {
            self.held.insert(port);
        }
    }

    pub fn release(&mut self, port: u16) {
        self.held.remove(&port);
    }
}
