//! The difference between two snapshots, and its application.

use std::collections::HashMap;
use std::hash::Hash;

use crate::api::{Delta, Edit, Snapshot};

pub fn diff(old: &Snapshot, new: &Snapshot) -> Delta {
    Delta {
        taken_at: new.taken_at,
        summary: (old.summary != new.summary).then(|| new.summary.clone()),
        workers: edits(&old.workers, &new.workers, |row| &row.id),
        executors: edits(&old.executors, &new.executors, |row| &row.id),
        requests: edits(&old.requests, &new.requests, |row| &row.id),
        tasks: edits(&old.tasks, &new.tasks, |row| &row.id),
        jobs: edits(&old.jobs, &new.jobs, |row| &row.id),
        events: edits(&old.events, &new.events, |row| &row.number),
    }
}

/// Returns whether anything but the time changed.
pub fn apply(snapshot: &mut Snapshot, delta: Delta) -> bool {
    snapshot.taken_at = delta.taken_at;
    delta.summary.map(|summary| snapshot.summary = summary).is_some()
        | rebuild(&mut snapshot.workers, delta.workers)
        | rebuild(&mut snapshot.executors, delta.executors)
        | rebuild(&mut snapshot.requests, delta.requests)
        | rebuild(&mut snapshot.tasks, delta.tasks)
        | rebuild(&mut snapshot.jobs, delta.jobs)
        | rebuild(&mut snapshot.events, delta.events)
}

fn edits<T: Clone + PartialEq, K: Hash + Eq>(old: &[T], new: &[T], key: impl Fn(&T) -> &K) -> Option<Vec<Edit<T>>> {
    if old == new {
        return None;
    }
    let mut places: HashMap<&K, usize> = old.iter().enumerate().map(|(place, row)| (key(row), place)).collect();
    let mut edits = Vec::new();
    for row in new {
        match (places.remove(key(row)).filter(|&place| old[place] == *row), edits.last_mut()) {
            (Some(place), Some(Edit::Keep { from, count })) if *from + *count == place => *count += 1,
            (Some(from), _) => edits.push(Edit::Keep { from, count: 1 }),
            (None, _) => edits.push(Edit::Put(row.clone())),
        }
    }
    Some(edits)
}

fn rebuild<T>(rows: &mut Vec<T>, edits: Option<Vec<Edit<T>>>) -> bool {
    let Some(edits) = edits else { return false };
    let room = Vec::with_capacity(rows.len());
    let mut old: Vec<Option<T>> = std::mem::replace(rows, room).into_iter().map(Some).collect();
    for edit in edits {
        match edit {
            Edit::Keep { from, count } => rows.extend(old.iter_mut().skip(from).take(count).filter_map(Option::take)),
            Edit::Put(row) => rows.push(row),
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn edits_turn_any_list_into_any_other(
            mut old in prop::collection::vec((0u8..12, 0u8..2), 0..20),
            new in prop::collection::vec((0u8..12, 0u8..2), 0..20),
        ) {
            let (edits, differ) = (edits(&old, &new, |row| &row.0), old != new);
            prop_assert_eq!(rebuild(&mut old, edits), differ);
            prop_assert_eq!(old, new);
        }
    }
}
