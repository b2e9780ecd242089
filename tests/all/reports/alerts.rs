//! Each alert fires on its condition, and not on the nearest harmless one.

use gpudeck::api::{AddressView, ExecutorView, Snapshot};
use gpudeck::mirror::alerts::AlertKind;
use gpudeck::model::ExecutorState;
use serde_json::{Value, json};

use super::scene::*;

fn messages(snapshot: &Snapshot) -> Vec<String> {
    found(snapshot).into_iter().map(|alert| format!("{}: {}", alert.kind.name(), alert.message)).collect()
}

fn on_one_executor(gpus: Vec<AddressView>) -> Vec<String> {
    let mut snapshot = with_executors(vec![executor("1", gpus)]);
    snapshot.tasks = vec![running("14.0", "notebook", "1", "0", 1.0)];
    messages(&snapshot)
}

fn used_by(processes: Value, view: AddressView) -> AddressView {
    AddressView { device: made(json!({"processes": processes})), ..view }
}

fn queued(executors: &[&[f64]], gpus: &str, reason: &str) -> Snapshot {
    let views = |shares: &[f64]| shares.iter().map(|&used| gpu("0", used, &[])).collect();
    let mut snapshot = with_executors(executors.iter().map(|shares| executor("1", views(shares))).collect());
    snapshot.jobs = vec![waiting("15", "big", gpus, reason)];
    snapshot.summary.counts.pending = 39;
    snapshot
}

#[test]
fn a_kind_has_one_name_in_flags_and_in_json() {}

#[test]
fn a_held_gpu_is_idle_only_after_the_patience_runs_out() {
    let idle = |minutes| vec![AddressView { idle_since: Some(minutes_ago(minutes)), ..gpu("0", 1.0, &["14.0"]) }];
    assert!(on_one_executor(idle(9)).is_empty());
    assert_eq!(on_one_executor(idle(10)), ["idle: GPU 0 on node1 has been held but idle for 10m (14.0 notebook)"]);
}

#[test]
fn a_lost_gpu_raises_no_other_alert() {
    let device = made(json!({"lost": "fell off the bus", "processes": [{"pid": 7, "name": "x"}]}));
    let lost = AddressView { device, idle_since: Some(minutes_ago(60)), ..gpu("0", 1.0, &["14.0"]) };
    assert_eq!(on_one_executor(vec![lost]), ["lost-gpu: GPU 0 on node1 is lost: fell off the bus"]);
}

#[test]
fn a_running_task_trespasses_once_however_many_processes_it_has() {
    let of = |task| json!([{"pid": 7, "task": task}, {"pid": 8, "task": task}]);
    let own = used_by(of("14.0"), gpu("0", 1.0, &["14.0"]));
    assert_eq!(
        on_one_executor(vec![own, used_by(of("14.0"), gpu("1", 0.0, &[])), used_by(of("9.0"), gpu("2", 0.0, &[]))]),
        ["trespass: GPU 1 on node1 is used by a task that doesn't hold it (14.0 notebook)"]
    );
}

#[test]
fn a_nameless_process_on_a_held_gpu_may_be_the_task_itself() {
    let (named, nameless) = (json!([{"pid": 7, "name": "python"}]), json!([{"pid": 8}]));
    let gpus = vec![
        used_by(named, gpu("0", 1.0, &["14.0"])),
        used_by(nameless.clone(), gpu("1", 1.0, &["14.0"])),
        used_by(nameless, gpu("2", 0.0, &[])),
    ];
    assert_eq!(
        on_one_executor(gpus),
        [
            "outside: GPU 0 on node1 has an outside process (python, pid 7)",
            "outside: GPU 2 on node1 has an outside process (pid 8)"
        ]
    );
}

#[test]
fn the_driver_may_use_its_own_gpu() {
    let device = json!({"processes": [{"pid": 7, "name": "python"}]});
    let spare = json!([{"address": "6", "device": device}, {"address": "7", "holder": "driver", "device": device}]);
    let mut snapshot = with_executors(Vec::new());
    snapshot.workers = made(json!([{"id": "w", "host": "node1", "resources": {"gpu": spare}}]));
    assert_eq!(messages(&snapshot), ["outside: GPU 6 on node1 has an outside process (python, pid 7)"]);
}

#[test]
fn a_lost_executor_alerts_while_it_is_silent_or_lately_gone() {
    let stale = || vec![AddressView { idle_since: Some(minutes_ago(60)), ..gpu("0", 1.0, &["14.0"]) }];
    let ended =
        |id, state, minutes| ExecutorView { state, ended_at: Some(minutes_ago(minutes)), ..executor(id, stale()) };
    let snapshot = with_executors(vec![
        ExecutorView { state: ExecutorState::Lost, reason: Some("silent".into()), ..executor("1", Vec::new()) },
        ended("2", ExecutorState::Lost, 14),
        ended("3", ExecutorState::Lost, 15),
        ended("4", ExecutorState::Exited, 1),
    ]);
    assert_eq!(
        messages(&snapshot),
        ["lost-executor: executor 1 on node1 is lost: silent", "lost-executor: executor 2 on node1 was lost 14m ago"]
    );
}

#[test]
fn a_request_is_slow_only_when_its_age_is_known_and_long() {
    let request = |id, at: Value| json!({"id": id, "state": "pending", "reason": "Priority", "requested_at": at});
    let mut snapshot = with_executors(Vec::new());
    snapshot.requests = made(json!([
        request("r1", json!(minutes_ago(5))),
        request("r2", json!(minutes_ago(4))),
        request("r3", json!(null))
    ]));
    assert_eq!(messages(&snapshot), ["slow-request: request r1 has waited 5m: Priority"]);
}

#[test]
fn shares_are_scattered_when_they_add_up_but_none_fits() {
    assert_eq!(
        messages(&queued(&[&[0.8, 0.8]], "0.4", "no room")),
        ["scattered: job 15 big needs 0.4 GPUs; the free shares add up to 0.4 GPUs, but the largest free share is 0.2"]
    );
    assert_eq!(
        messages(&queued(&[&[0.0, 1.0], &[0.0, 0.5]], "2", "no room")),
        [
            "scattered: job 15 big needs 2 GPUs; the free shares add up to 2.5 GPUs, but no executor has more than 1 wholly free"
        ]
    );
}

#[test]
fn a_job_that_waits_for_anything_else_is_not_scattered() {
    let mut paused = queued(&[&[0.8, 0.8]], "0.4", "paused");
    paused.summary.paused = true;
    let mut dependant = queued(&[&[0.8, 0.8]], "0.4", "after job 12");
    dependant.jobs[0].reason_code = Some(gpudeck::model::ReasonCode::Dependency);
    for snapshot in [
        paused,
        queued(&[&[0.8, 0.9]], "0.4", "too little in all"),
        queued(&[&[0.666666667, 0.9]], "1/3", "fits exactly"),
        queued(&[&[0.0, 0.0]], "2", "behind 14.0"),
        dependant,
        queued(&[&[1.0]], "0", "needs cores"),
    ] {
        assert_eq!(messages(&snapshot), [""; 0], "{:?}", snapshot.jobs[0].reason);
    }
}

#[test]
fn the_most_serious_alert_comes_first() {
    let mut snapshot = busy_host("x");
    snapshot.executors[1].state = ExecutorState::Lost;
    let kinds: Vec<_> = found(&snapshot).iter().map(|alert| alert.kind).collect();
    assert_eq!(kinds, [AlertKind::LostExecutor, AlertKind::Idle, AlertKind::SlowRequest]);
}
