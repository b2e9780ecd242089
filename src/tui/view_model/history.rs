//! The last minutes of each address, for graphs. It holds only addresses that exist now, so its
//! size doesn't grow with time.

use std::collections::{HashMap, VecDeque};

use super::slots::{Slot, Slots};
use crate::api::Snapshot;
use crate::model::Time;

const KEPT: usize = 256;

/// Percentages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub busy: Option<u8>,
    pub memory: Option<u8>,
    pub held: Option<u8>,
}

#[derive(Default)]
pub struct History {
    /// By owner, and whether that is a worker. Newest first.
    groups: HashMap<(String, bool), Vec<VecDeque<Sample>>>,
    last: Time,
}

impl History {
    pub fn sample(&mut self, snapshot: &Snapshot, slots: &Slots, now: Time) {
        let before = std::mem::replace(&mut self.last, now);
        if snapshot.summary.replay.is_some() && now <= before {
            // Paused, or taken back to a time that these samples came after.
            return self.groups.retain(|_, _| now == before);
        }
        let mut old = std::mem::take(&mut self.groups);
        for group in &slots.groups {
            let key = (group.id(snapshot).to_owned(), group.spare);
            // A worker's spare addresses come and go, and then their places mean others.
            let kept = old.remove(&key).filter(|series| series.len() == group.slots.len());
            let mut series = kept.unwrap_or_else(|| vec![VecDeque::new(); group.slots.len()]);
            for (samples, at) in series.iter_mut().zip(group.slots.clone()) {
                let slot = slots.get(snapshot, at);
                let percent = |part: f64| (part * 100.0).round().clamp(0.0, 100.0) as u8;
                samples.truncate(KEPT - 1);
                samples.push_front(Sample {
                    busy: slot.busy().map(|busy| busy.min(100) as u8),
                    memory: slot.memory_fraction().map(percent),
                    held: slot.used.map(percent),
                });
            }
            self.groups.insert(key, series);
        }
    }

    /// One a second, newest first.
    pub fn of(&self, slot: &Slot) -> impl Iterator<Item = Sample> + '_ {
        let group = self.groups.get(&(slot.owner.to_owned(), slot.executor.is_none()));
        group.and_then(|series| series.get(slot.place)).into_iter().flatten().copied()
    }
}
