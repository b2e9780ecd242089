//! What YARN's answers mean: which requests it could ever grant, and the state of each.

use std::collections::BTreeSet;
use std::time::Duration;

use super::files::{Amounts, DesiredState, Entry, MEMORY, ObservedState};
use crate::manager::cluster::{join_causes, tail};
use crate::manager::{AllocationReport, AllocationState};
use crate::model::text::joined;
use crate::model::{ExecutorId, Time};

/// The exit statuses that the ResourceManager gives by itself, before the node has acted:
/// aborted, pre-empted, and killed by the ResourceManager.
const UNCONFIRMED: [i32; 3] = [-100, -102, -106];

fn queue(observed: &ObservedState) -> &str {
    observed.queue.as_deref().unwrap_or("default")
}

/// Refuses what is above the queue's largest container.
pub fn admit(resources: &Amounts, observed: &ObservedState) -> Result<(), String> {
    for (name, &amount) in resources {
        let key = match name.as_str() {
            MEMORY => "executor.memory".into(),
            "vcores" => "executor.cores".into(),
            other => format!("executor.resource.{}.amount", other.trim_start_matches("yarn.io/")),
        };
        match observed.maximum.get(name) {
            None => return Err(format!("this YARN has no resource {name}; it must be in yarn.resource-types")),
            Some(&most) if amount > most => {
                return Err(format!(
                    "an executor needs {amount} {name}, but a container in YARN queue {} has at most {most}; lower \
                     {key} or set yarn.queue",
                    queue(observed)
                ));
            }
            Some(_) => {}
        }
    }
    Ok(())
}

pub fn reports(
    desired: &DesiredState,
    observed: &ObservedState,
    now: Time,
    kill_delay: Duration,
) -> Vec<AllocationReport> {
    let open = observed.entries.iter().filter(|(_, entry)| entry.ended_at.is_none()).map(|(id, _)| id);
    let ids: BTreeSet<u64> = desired.requests.keys().chain(open).copied().collect();
    let report = |id| {
        let entry = observed.entries.get(&id);
        let origin = entry.and_then(|entry| entry.container.as_ref()).or(observed.application.as_ref());
        let standing = match entry {
            None => AllocationState::Waiting("being passed to YARN".into()),
            Some(Entry { ended_at: None, container: None, resources, .. }) => {
                AllocationState::Waiting(shortage(resources, observed))
            }
            Some(Entry { ended_at: None, .. }) => AllocationState::Granted,
            Some(Entry { ended_at: Some(at), exit: Some(exit), .. })
                if UNCONFIRMED.contains(exit) && now.since(Time(*at)) < kill_delay =>
            {
                AllocationState::Granted
            }
            Some(entry) => AllocationState::Ended(diagnostics(entry)),
        };
        AllocationReport { id: ExecutorId(id), origin: origin.unwrap_or(&desired.name).clone(), standing }
    };
    ids.into_iter().map(report).collect()
}

/// YARN gives no reason for a wait, only the room that the queue has left.
fn shortage(resources: &Amounts, observed: &ObservedState) -> String {
    let short = resources.iter().filter_map(|(name, &amount)| {
        let room = observed.headroom.get(name).copied().filter(|&room| room < amount)?;
        Some(format!("{} of {amount} {name}", room.max(0)))
    });
    match joined(short, " and ") {
        short if short.is_empty() => format!("YARN has not found it a node in queue {}", queue(observed)),
        short => format!("YARN queue {} has room for {short}", queue(observed)),
    }
}

fn diagnostics(entry: &Entry) -> String {
    // After a failure a node writes the same report twice, with the end of the output last.
    let text = entry.diagnostics.as_deref().unwrap_or_default();
    let output = text.rsplit_once(" bytes of stderr :").map(|(_, output)| output);
    let status = entry.exit.map(|exit| format!("exit status {exit}"));
    let words = match output.filter(|output| !output.trim().is_empty()) {
        Some(output) => tail(output),
        None if entry.exit > Some(0) => tail(text.lines().next().unwrap_or_default()),
        // A node's own cause comes first, and may be followed by a dump of the process tree.
        None => text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default().chars().take(600).collect(),
    };
    let cause = join_causes([status.unwrap_or_default(), words]);
    // The status doesn't tell: an executor that stops in good order on SIGTERM turns -103 into 0.
    if cause.to_lowercase().replace('\'', "").contains("virtual memory limit") {
        return format!("{cause} Set yarn.nodemanager.vmem-check-enabled=false on the nodes, or raise executor.memory");
    }
    cause
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpus(count: i64) -> Amounts {
        [("yarn.io/gpu".into(), count)].into()
    }

    fn states(entry: Entry, is_desired: bool, now: i64) -> Vec<AllocationState> {
        let desired = DesiredState {
            requests: is_desired.then(Default::default).into_iter().collect(),
            ..DesiredState::default()
        };
        let observed = ObservedState { headroom: gpus(1), entries: [(0, entry)].into(), ..ObservedState::default() };
        reports(&desired, &observed, Time(now), Duration::from_secs(12)).into_iter().map(|it| it.standing).collect()
    }

    fn ended(exit: i32, text: &str) -> Entry {
        Entry { ended_at: Some(0), exit: Some(exit), diagnostics: Some(text.into()), ..Entry::default() }
    }

    #[test]
    fn a_resource_that_yarn_does_not_count_is_refused() {
        assert!(admit(&gpus(1), &ObservedState::default()).unwrap_err().contains("no resource yarn.io/gpu"));
        assert_eq!(admit(&gpus(4), &ObservedState { maximum: gpus(4), ..ObservedState::default() }), Ok(()));
    }

    #[test]
    fn a_wait_names_what_is_short() {
        let reason = AllocationState::Waiting("YARN queue default has room for 1 of 2 yarn.io/gpu".into());
        assert_eq!(states(Entry { resources: gpus(2), ..Entry::default() }, true, 0), [reason]);
    }

    #[test]
    fn a_released_container_is_shown_until_it_has_stopped() {
        let running = Entry { container: Some("container_1".into()), ..Entry::default() };
        assert_eq!(states(running, false, 0), [AllocationState::Granted]);
        assert_eq!(states(ended(-105, "killed"), false, 0), []);
    }

    #[test]
    fn a_preempted_container_has_ended_only_once_its_node_has_had_time_to_kill_it() {
        let at = |now| states(ended(-102, "Container preempted by scheduler"), true, now);
        assert_eq!(at(11_999), [AllocationState::Granted]);
        assert_eq!(at(12_000), [AllocationState::Ended("exit status -102: Container preempted by scheduler".into())]);
    }
}
