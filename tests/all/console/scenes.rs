//! Snapshots to draw. Their times are local, so screens read the same in every time zone.

use chrono::{Local, TimeZone};
use gpudeck::api::{Details, Snapshot, Timeline};
use gpudeck::model::Time;
use serde_json::{Value, from_value, json};

pub fn ago(seconds: i64) -> Time {
    Time(Local.with_ymd_and_hms(2027, 1, 15, 10, 0, 0).unwrap().timestamp_millis() - seconds * 1000)
}

fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

fn counts(pending: u64, running: u64, succeeded: u64, failed: u64) -> Value {
    json!({"pending": pending, "running": running, "succeeded": succeeded, "failed": failed, "cancelled": 0, "lost": 0})
}

fn device(busy: u64, gigabytes: u64, tasks: &[&str]) -> Value {
    let memory = (gigabytes << 30) / tasks.len().max(1) as u64;
    let processes =
        tasks.iter().map(|task| json!({"pid": 4300 + busy, "name": "python", "memory": memory, "task": task}));
    json!({"model": "NVIDIA H100 80GB", "utilisation": busy, "memory_used": gigabytes << 30, "memory_total": 80u64 << 30,
        "temperature": 34 + busy / 3, "power": 70 + busy * 6, "power_limit": 700, "processes": Vec::from_iter(processes)})
}

fn gpu(address: usize, used: f64, tasks: &[&str], busy: u64, gigabytes: u64) -> Value {
    json!({"address": address.to_string(), "used": used, "tasks": tasks, "device": device(busy, gigabytes, tasks)})
}

fn executor(id: usize, host: &str, state: &str, running: usize, gpus: Vec<Value>) -> Value {
    json!({"id": id.to_string(), "host": host, "state": state, "pid": 4200 + id, "resources": {"gpu": gpus},
        "cores": 8, "running": running, "started_at": ago(14_400)})
}

fn task(id: &str, name: &str, executor: usize, addresses: &[usize], gpus: f64, age: i64) -> Value {
    json!({"id": id, "job": id.split('.').next(), "name": name, "state": "running", "executor": executor.to_string(),
        "addresses": {"gpu": Vec::from_iter(addresses.iter().map(usize::to_string))}, "gpus": gpus, "attempts": 1,
        "submitted_at": ago(age + 5), "started_at": ago(age)})
}

fn job(id: &str, name: &str, gpus: &str, counts: Value, age: i64) -> Value {
    json!({"id": id, "name": name, "command": format!("python {name}.py --seed {{}}"), "priority": 0, "counts": counts,
        "needs": {"resources": {"gpu": gpus}, "cores": "0"}, "submitted_at": ago(age),
        "gpu_hours_held": age as f64 / 3600.0, "gpu_hours_used": age as f64 / 5000.0})
}

fn empty(source: Value) -> Value {
    with(
        json!(Snapshot::new(ago(0), Default::default())),
        json!({"source": with(json!({"cannot": {}, "applications": []}), source)}),
    )
}

/// One host of eight GPUs, with something in every pane.
pub fn node() -> Snapshot {
    let idle = with(gpu(4, 1.0, &["14.0"], 0, 12), json!({"idle_since": ago(1500)}));
    let outside =
        with(device(22, 3, &[]), json!({"processes": [{"pid": 977, "name": "blender", "memory": 3u64 << 30}]}));
    let waits = |indices, reason| json!({"waiting": indices, "reason": reason});
    let ended = |state, code, reason: Option<&str>| json!({"state": state, "exit_code": code, "ended_at": ago(500), "reason": reason});
    let lists = json!({
        "target": 4, "driver": {"resources": {"gpu": ["7"]}}, "counts": counts(41, 7, 3, 1),
        "executor_shape": {"resources": {"gpu": 2}},
        "usage": {"gpu_hours_held": 9.4, "gpu_hours_used": 6.81, "gpu_hours_without_task": 14.6},
        "workers": [{"id": "node1", "host": "node1", "resources": {"gpu": [
            {"address": "6", "device": outside}, {"address": "7", "holder": "driver", "device": device(0, 0, &[])}]}}],
        "executors": [
            executor(1, "node1", "running", 1, vec![gpu(0, 1.0, &["12.0"], 98, 71), gpu(1, 1.0, &["12.0"], 97, 71)]),
            executor(2, "node1", "running", 4, vec![gpu(2, 1.0, &["13.4", "13.5"], 88, 30), gpu(3, 0.5, &["17.0", "17.1"], 35, 9)]),
            executor(3, "node1", "draining", 2, vec![idle, gpu(5, 0.25, &["17.2"], 46, 2)]),
        ],
        "requests": [{"id": "r4", "state": "pending", "reason": "node1 has 1 of 2 GPUs free", "promise": "instant",
            "shape": {"resources": {"gpu": 2}}, "requested_at": ago(42)}],
        "tasks": [
            task("12.0", "finetune", 1, &[0, 1], 2.0, 11_520), task("13.4", "sweep", 2, &[2], 0.5, 480),
            task("13.5", "sweep", 2, &[2], 0.5, 420), task("14.0", "notebook", 3, &[4], 1.0, 2400),
            task("17.0", "embed", 2, &[3], 0.25, 300), task("17.1", "embed", 2, &[3], 0.25, 290),
            task("17.2", "embed", 3, &[5], 0.25, 200),
            {"id": "15.0", "job": "15", "name": "pretrain", "state": "pending", "addresses": {}, "gpus": 2, "attempts": 0,
                "reason": "next in line: no executor has 2 GPUs free"},
            with(task("13.3", "sweep", 2, &[2], 0.5, 1300), ended("failed", 1, Some("exited with code 1"))),
            with(task("13.2", "sweep", 2, &[2], 0.5, 1400), ended("succeeded", 0, None)),
        ],
        "jobs": [
            with(job("15", "pretrain", "2", counts(1, 0, 0, 0), 840), waits("0", "next in line: no executor has 2 GPUs free")),
            with(job("13", "sweep", "1/2", counts(39, 2, 3, 1), 2600), waits("6-44", "behind 15.0")),
            with(job("16", "eval", "1", counts(1, 0, 0, 0), 120), waits("0", "after job 12")),
            job("12", "finetune", "2", counts(0, 1, 0, 0), 11_525), job("14", "notebook", "1", counts(0, 1, 0, 0), 2405),
            job("17", "embed", "1/4", counts(0, 3, 0, 0), 305),
        ],
        "events": [
            {"number": 1, "at": ago(500), "severity": "warning", "text": "task 13.3 (sweep) failed: exited with code 1"},
            {"number": 2, "at": ago(90), "severity": "info", "text": "executor 3 is draining"},
            {"number": 3, "at": ago(42), "severity": "info", "text": "requested r4"},
        ],
    });
    from_value(with(empty(json!({"kind": "core", "name": "node1", "manager": "local"})), lists)).unwrap()
}

/// Executors of eight GPUs each, nearly all held, and a million tasks waiting.
pub fn fleet(size: usize) -> Snapshot {
    let (mut executors, mut tasks) = (Vec::new(), Vec::new());
    for id in 1..=size {
        let before = tasks.len();
        let mut address = |at: usize| {
            let (number, name) = (id * 8 + at, format!("1.{}", id * 8 + at));
            if number % 13 == 0 {
                return gpu(at, 0.0, &[], 0, 0);
            }
            let share = if number % 7 == 0 { 0.5 } else { 1.0 };
            tasks.push(task(&name, ["sweep", "render", "eval"][id % 3], id, &[at], share, (number * 37 % 900) as i64));
            gpu(at, share, &[&name], if number % 41 == 0 { 0 } else { 40 + number as u64 * 31 % 60 }, 40)
        };
        let gpus = (0..8).map(&mut address).collect();
        executors.push(executor(id, &format!("gpu{id:04}"), "running", tasks.len() - before, gpus));
    }
    let counts = counts(1_000_000, tasks.len() as u64, 0, 0);
    let waits = json!({"waiting": "9000-1008999", "reason": "no executor has 2 GPUs free"});
    let jobs = [with(job("1", "sweep", "2", counts.clone(), 900), waits)];
    let lists = json!({"target": size, "counts": counts, "executors": executors, "tasks": tasks, "jobs": jobs});
    from_value(with(empty(json!({"kind": "core", "name": "login1", "manager": "slurm"})), lists)).unwrap()
}

/// An event log, which knows no task's address and has no telemetry.
pub fn spark_log() -> Snapshot {
    let unknown = |id| executor(id, "10.0.0.7", "running", 1, vec![json!({"address": "0"}), json!({"address": "1"})]);
    let task =
        |id, executor| with(task(id, "train at Fit.scala:41", executor, &[], 1.0, 12), json!({"addresses": null}));
    let past = "an event log can't be changed";
    let source = json!({"kind": "spark-event-log", "name": "nightly-etl", "cannot": {
        "request": past, "kill": past, "drain": past, "withdraw": past, "queue": past, "logs": "an event log has no task output",
        "task-addresses": "Spark doesn't record a task's addresses"}});
    let lists = json!({
        "counts": counts(0, 2, 30, 0), "replay": {"start": ago(100), "end": ago(-300), "playing": false, "speed": 4},
        "profiles": [{"id": "0", "executor": {"resources": {"gpu": 2}, "cores": "4"}, "task": {"resources": {"gpu": "1"}, "cores": "1"}}],
        "executors": [unknown(1), unknown(2), with(unknown(0), json!({"state": "exited", "running": 0, "ended_at": ago(30)}))],
        "tasks": [task("3.1", 1), task("3.2", 2)],
    });
    from_value(with(empty(source), lists)).unwrap()
}

pub fn no_gpus() -> Snapshot {
    let notice = "no GPU was found: NVML is not installed, and /dev has none. Declare addresses with worker.resource.gpu.addresses, or try `gpudeck demo`";
    from_value(with(
        empty(json!({"kind": "core", "name": "laptop", "manager": "local"})),
        json!({"notices": [notice], "target": 0}),
    ))
    .unwrap()
}

pub fn details(snapshot: &Snapshot, id: &str) -> Option<Details> {
    let job = snapshot.jobs.iter().find(|job| id.split('.').next() == Some(&job.id))?.clone();
    let tasks = snapshot.tasks.iter().filter(|task| task.id == id || task.job == id).cloned().collect();
    Some(Details { job, tasks, facts: vec![("directory".into(), "/srv/models".into())] })
}

/// The snapshot's own tasks and executors, as spans.
pub fn timeline(snapshot: &Snapshot) -> Timeline {
    let mut spans = Vec::new();
    for executor in &snapshot.executors {
        for view in &executor.resources["gpu"] {
            let owned = json!({"host": executor.host, "executor": executor.id, "resource": "gpu", "address": view.address, "from": executor.started_at});
            let holds = |task: &&gpudeck::api::TaskView| {
                task.executor.as_ref() == Some(&executor.id)
                    && task.addresses.as_ref().is_some_and(|held| held["gpu"].contains(&view.address))
            };
            spans.extend(snapshot.tasks.iter().filter(holds).map(|task| {
                let held = json!({"task": task.id, "name": task.name, "state": task.state, "share": task.gpus, "from": task.started_at, "to": task.ended_at});
                with(owned.clone(), held)
            }));
            spans.push(owned);
        }
    }
    from_value(json!({"spans": spans})).unwrap()
}
