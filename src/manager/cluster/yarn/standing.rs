//! What YARN's answers mean: which requests it could ever grant, and how each one stands.

use std::collections::BTreeSet;
use std::time::Duration;

use super::files::{Amounts, Entry, MEMORY, Seen, Wanted};
use crate::manager::cluster::{explained, last_words};
use crate::manager::{AllocationReport, AllocationState};
use crate::model::text::joined;
use crate::model::{ExecutorId, Time};

/// The exit statuses that the ResourceManager gives by itself, before the node has acted:
/// aborted, pre-empted, and killed by the ResourceManager.
const UNCONFIRMED: [i32; 3] = [-100, -102, -106];

fn queue(seen: &Seen) -> &str {
    seen.queue.as_deref().unwrap_or("default")
}

/// Refuses what is above the queue's largest container.
pub fn admit(resources: &Amounts, seen: &Seen) -> Result<(), String> {
    for (name, &amount) in resources {
        let key = match name.as_str() {
            MEMORY => "executor.memory".into(),
            "vcores" => "executor.cores".into(),
            other => format!("executor.resource.{}.amount", other.trim_start_matches("yarn.io/")),
        };
        match seen.maximum.get(name) {
            None => return Err(format!("this YARN has no resource {name}; it must be in yarn.resource-types")),
            Some(&most) if amount > most => {
                return Err(format!(
                    "an executor needs {amount} {name}, but a container in YARN queue {} has at most {most}; lower \
                     {key} or set yarn.queue",
                    queue(seen)
                ));
            }
            Some(_) => {}
        }
    }
    Ok(())
}

pub fn reports(wanted: &Wanted, seen: &Seen, now: Time, settle: Duration) -> Vec<AllocationReport> {
    let open = seen.entries.iter().filter(|(_, entry)| entry.ended_at.is_none()).map(|(id, _)| id);
    let ids: BTreeSet<u64> = wanted.requests.keys().chain(open).copied().collect();
    let sight = |id| {
        let entry = seen.entries.get(&id);
        let origin = entry.and_then(|entry| entry.container.as_ref()).or(seen.application.as_ref());
        let standing = match entry {
            None => AllocationState::Waiting("being passed to YARN".into()),
            Some(Entry { ended_at: None, container: None, resources, .. }) => {
                AllocationState::Waiting(shortage(resources, seen))
            }
            Some(Entry { ended_at: None, .. }) => AllocationState::Granted,
            Some(Entry { ended_at: Some(at), exit: Some(exit), .. })
                if UNCONFIRMED.contains(exit) && now.since(Time(*at)) < settle =>
            {
                AllocationState::Granted
            }
            Some(entry) => AllocationState::Ended(diagnostics(entry)),
        };
        AllocationReport { id: ExecutorId(id), origin: origin.unwrap_or(&wanted.name).clone(), standing }
    };
    ids.into_iter().map(sight).collect()
}

/// YARN gives no reason for a wait, only the room that the queue has left.
fn shortage(resources: &Amounts, seen: &Seen) -> String {
    let short = resources.iter().filter_map(|(name, &amount)| {
        let room = seen.headroom.get(name).copied().filter(|&room| room < amount)?;
        Some(format!("{} of {amount} {name}", room.max(0)))
    });
    match joined(short, " and ") {
        short if short.is_empty() => format!("YARN has not found it a node in queue {}", queue(seen)),
        short => format!("YARN queue {} has room for {short}", queue(seen)),
    }
}

fn diagnostics(entry: &Entry) -> String {
    // After a failure a node writes the same report twice, with the end of the output last.
    let text = entry.diagnostics.as_deref().unwrap_or_default();
    let output = text.rsplit_once(" bytes of stderr :").map(|(_, output)| output);
    let status = entry.exit.map(|exit| format!("exit status {exit}"));
    let words = match output.filter(|output| !output.trim().is_empty()) {
        Some(output) => last_words(output),
        None if entry.exit > Some(0) => last_words(text.lines().next().unwrap_or_default()),
        // A node's own cause comes first, and may be followed by a dump of the process tree.
        None => text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default().chars().take(600).collect(),
    };
    explained([status.unwrap_or_default(), words])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpus(count: i64) -> Amounts {
        [("yarn.io/gpu".into(), count)].into()
    }

    fn standings(entry: Entry, is_wanted: bool, now: i64) -> Vec<AllocationState> {
        let wanted = Wanted { requests: is_wanted.then(Default::default).into_iter().collect(), ..Wanted::default() };
        let seen = Seen { headroom: gpus(1), entries: [(0, entry)].into(), ..Seen::default() };
        reports(&wanted, &seen, Time(now), Duration::from_secs(12)).into_iter().map(|it| it.standing).collect()
    }

    fn ended(exit: i32, text: &str) -> Entry {
        Entry { ended_at: Some(0), exit: Some(exit), diagnostics: Some(text.into()), ..Entry::default() }
    }

    #[test]
    fn a_resource_that_yarn_does_not_count_is_refused() {
        assert!(admit(&gpus(1), &Seen::default()).unwrap_err().contains("no resource yarn.io/gpu"));
        assert_eq!(admit(&gpus(4), &Seen { maximum: gpus(4), ..Seen::default() }), Ok(()));
    }

    #[test]
    fn a_wait_names_what_is_short() {
        let reason = AllocationState::Waiting("YARN queue default has room for 1 of 2 yarn.io/gpu".into());
        assert_eq!(standings(Entry { resources: gpus(2), ..Entry::default() }, true, 0), [reason]);
    }

    #[test]
    fn a_released_container_is_shown_until_it_has_stopped() {
        let running = Entry { container: Some("container_1".into()), ..Entry::default() };
        assert_eq!(standings(running, false, 0), [AllocationState::Granted]);
        assert_eq!(standings(ended(-105, "killed"), false, 0), []);
    }

    #[test]
    fn a_preempted_container_has_ended_only_once_its_node_has_had_time_to_kill_it() {
        let at = |now| standings(ended(-102, "Container preempted by scheduler"), true, now);
        assert_eq!(at(11_999), [AllocationState::Granted]);
        assert_eq!(at(12_000), [AllocationState::Ended("exit status -102: Container preempted by scheduler".into())]);
    }
}
