//! Snapshots made to order.

use std::time::Duration;

use gpudeck::api::{AddressView, ExecutorView, JobView, Snapshot, Summary, TaskView};
use gpudeck::mirror::alerts::{Alert, Patience, alerts};
use gpudeck::model::{Counts, Reading, Time};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub const NOW: Time = Time(1_798_884_000_000);

/// Escape sequences, markup, a formula and the characters that end a cell, a label or a line.
pub const HOSTILE: &str = "=1+1\u{1b}[2J\u{9b}31m\u{7f}\u{202e}</text><b a=\"x\">&,\\\r\n# HELP x\t";

pub fn made<T: DeserializeOwned>(fields: Value) -> T {
    serde_json::from_value(fields).unwrap()
}

pub fn minutes_ago(minutes: u64) -> Time {
    NOW - Duration::from_secs(minutes * 60)
}

pub fn found(snapshot: &Snapshot) -> Vec<Alert> {
    alerts(snapshot, NOW, Patience { idle: Duration::from_secs(600), request: Duration::from_secs(300) })
}

pub fn gpu(address: &str, used: f64, tasks: &[&str]) -> AddressView {
    made(json!({"address": address, "used": used, "tasks": tasks}))
}

pub fn reading(utilisation: u32) -> Option<Reading> {
    made(json!({"utilisation": utilisation, "memory_used": 30u64 << 30, "memory_total": 80u64 << 30, "model": "H100"}))
}

pub fn executor(id: &str, gpus: Vec<AddressView>) -> ExecutorView {
    let running = gpus.iter().flat_map(|gpu| gpu.tasks.iter().flatten()).count();
    made(json!({
        "id": id, "host": "node1", "state": "running", "running": running, "resources": {"gpu": gpus},
        "pid": 4242, "started_at": minutes_ago(200),
    }))
}

pub fn running(id: &str, name: &str, executor: &str, address: &str, gpus: f64) -> TaskView {
    made(json!({
        "id": id, "job": id.split('.').next(), "name": name, "state": "running", "executor": executor,
        "addresses": {"gpu": [address]}, "gpus": gpus, "attempts": 1, "started_at": minutes_ago(192),
    }))
}

pub fn waiting(id: &str, name: &str, gpus: &str, reason: &str) -> JobView {
    made(json!({
        "id": id, "name": name, "needs": {"resources": {"gpu": gpus}, "cores": "0"}, "reason": reason,
        "counts": Counts { pending: 39, ..Counts::default() }, "waiting": "6-44", "submitted_at": minutes_ago(8),
    }))
}

pub fn with_executors(executors: Vec<ExecutorView>) -> Snapshot {
    Snapshot { executors, ..Snapshot::new(NOW, Summary::default()) }
}

/// Something in every list. `name` stands wherever text comes from outside.
pub fn busy_host(name: &str) -> Snapshot {
    let idle = AddressView { idle_since: Some(minutes_ago(25)), device: reading(0), ..gpu("2", 1.0, &["14.0"]) };
    let mut snapshot = with_executors(vec![
        executor("1", vec![AddressView { device: reading(98), ..gpu("0", 0.5, &["13.4"]) }, gpu("1", 0.0, &[])]),
        ExecutorView {
            origin: Some(name.into()),
            reason: Some(name.into()),
            host: name.into(),
            ..executor("2", vec![idle])
        },
    ]);
    snapshot.tasks = vec![running("13.4", "sweep", "1", "0", 0.5), running("14.0", name, "2", "2", 1.0)];
    let sweep = waiting("13", "sweep", "0.5", name);
    snapshot.jobs = vec![
        JobView { gpu_hours_held: Some(1.6), gpu_hours_used: Some(1.2), priority: Some(-1), ..sweep },
        made(json!({
            "id": "14", "name": name, "command": name, "counts": Counts { running: 1, ..Counts::default() },
            "gpu_hours_held": 3.2, "gpu_hours_used": 0,
        })),
    ];
    snapshot.requests = made(json!([{"id": "r4", "state": "pending", "reason": name, "requested_at": minutes_ago(6)}]));
    let spare = json!([{"address": name, "blocked": name}, {"address": "7", "holder": "driver"}]);
    snapshot.workers = made(json!([{"id": "w", "host": "node1", "resources": {"gpu": spare}}]));
    snapshot.events = made(json!([{"number": 1, "at": NOW, "severity": "info", "text": name}]));
    let summary = &mut snapshot.summary;
    (summary.source.name, summary.source.manager) = (name.into(), Some("local".into()));
    summary.target = Some(3);
    summary.counts = Counts { pending: 39, running: 2, ..Counts::default() };
    summary.usage = made(json!({"gpu_hours_held": 4.8, "gpu_hours_used": 1.2, "gpu_hours_without_task": 3}));
    summary.notices = vec![name.into()];
    snapshot
}
