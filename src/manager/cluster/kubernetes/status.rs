//! What a pod's status says of its executor.
//!
//! Only the kubelet's word that the container has stopped counts as an end. A pod that is being
//! deleted, or whose node is unreachable, may still be running tasks.

use k8s_openapi::api::core::v1::{ContainerState, Pod, PodStatus};

use super::manifest::CONTAINER;
use crate::manager::AllocationState;
use crate::manager::cluster::{join_causes, tail};

pub fn is_starting(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    pod.metadata.deletion_timestamp.is_none() && phase == Some("Pending")
}

pub fn of(pod: &Pod) -> AllocationState {
    let unknown = PodStatus::default();
    let status = pod.status.as_ref().unwrap_or(&unknown);
    let executor = status.container_statuses.iter().flatten().find(|container| container.name == CONTAINER);
    let state = executor.and_then(|container| container.state.as_ref());
    let has_finished = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
    let is_scheduled = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
    match state {
        Some(ContainerState { running: Some(_), .. }) => AllocationState::Granted,
        Some(ContainerState { terminated: Some(_), .. }) => AllocationState::Ended(diagnostics(status)),
        _ if has_finished => AllocationState::Ended(diagnostics(status)),
        _ if !is_scheduled => AllocationState::Waiting(unscheduled_reason(status)),
        _ => {
            start_error(status).filter(|_| is_starting(pod)).map_or(AllocationState::Granted, AllocationState::Waiting)
        }
    }
}

fn states(status: &PodStatus) -> impl Iterator<Item = (&str, &ContainerState)> {
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    containers.filter_map(|container| Some((container.name.as_str(), container.state.as_ref()?)))
}

fn describe(reason: &Option<String>, message: &Option<String>) -> String {
    join_causes(reason.iter().chain(message))
}

fn unscheduled_reason(status: &PodStatus) -> String {
    match status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled" && it.status == "False") {
        Some(condition) => describe(&condition.reason, &condition.message),
        None => "Kubernetes has not considered it yet".into(),
    }
}

/// Why a pod that has its node can't start, such as an image that can't be pulled.
fn start_error(status: &PodStatus) -> Option<String> {
    let mut waits = states(status).filter_map(|(_, state)| state.waiting.as_ref());
    let stuck =
        waits.find(|wait| !matches!(wait.reason.as_deref(), None | Some("ContainerCreating" | "PodInitializing")));
    stuck.map(|wait| describe(&wait.reason, &wait.message))
}

fn diagnostics(status: &PodStatus) -> String {
    let disruption =
        status.conditions.iter().flatten().find(|it| it.type_ == "DisruptionTarget" && it.status == "True");
    let of_pod =
        disruption.map_or_else(|| describe(&status.reason, &status.message), |it| describe(&it.reason, &it.message));
    let mut ends = states(status).filter_map(|(name, state)| Some((name, state.terminated.as_ref()?)));
    let of_container = ends.find(|(name, end)| end.exit_code != 0 || *name == CONTAINER).map(|(name, end)| {
        let (reason, output) = (end.reason.as_deref().unwrap_or("Ended"), end.message.as_deref().unwrap_or_default());
        join_causes([format!("{reason} (container {name}, exit code {})", end.exit_code), tail(output)])
    });
    join_causes([of_pod, of_container.unwrap_or_default()])
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn placed(phase: &str, state: Value) -> Value {
        json!({
            "spec": {"nodeName": "n1"},
            "status": {"phase": phase, "containerStatuses": [{"name": "executor", "state": state}]},
        })
    }

    fn state_of(pod: &Value) -> AllocationState {
        of(&serde_json::from_value(pod.clone()).unwrap())
    }

    #[test]
    fn a_pod_that_may_still_run_is_never_ended() {
        for phase in ["Running", "Unknown", "Failed"] {
            let mut pod = placed(phase, json!({"running": {}}));
            pod["metadata"] = json!({"deletionTimestamp": "2027-01-02T10:00:00Z"});
            pod["status"]["reason"] = "NodeLost".into();
            assert_eq!(state_of(&pod), AllocationState::Granted);
        }
    }

    #[test]
    fn an_executor_has_ended_though_a_sidecar_keeps_its_pod_running() {
        let pod =
            placed("Running", json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "a\nb\n"}}));
        assert_eq!(
            state_of(&pod),
            AllocationState::Ended("OOMKilled (container executor, exit code 137): a; b".into())
        );
    }

    #[test]
    fn a_pod_that_its_node_rejected_has_ended_with_the_nodes_reason() {
        let pod =
            json!({"spec": {"nodeName": "n1"}, "status": {"phase": "Failed", "reason": "OutOfcpu", "message": "full"}});
        assert_eq!(state_of(&pod), AllocationState::Ended("OutOfcpu: full".into()));
    }

    #[test]
    fn only_an_error_in_starting_shows_as_a_wait() {
        let waiting = |reason| state_of(&placed("Pending", json!({"waiting": {"reason": reason, "message": "why"}})));
        assert_eq!(waiting("ContainerCreating"), AllocationState::Granted);
        assert_eq!(waiting("ErrImagePull"), AllocationState::Waiting("ErrImagePull: why".into()));
    }
}
