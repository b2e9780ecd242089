//! Whose each task is, wherever that is shown.

use std::collections::BTreeSet;

use gpudeck::model::Time;
use serde_json::Value;

use super::lab::Lab;
use crate::harness::{Ran, gate, row};

#[test]
#[ignore = "needs root"]
fn each_task_is_its_submitters_has_its_own_gpu_and_is_shown_as_theirs() {
    let lab = Lab::started(3, "");
    let accounts = [&lab.ada, &lab.bob, &lab.carol];
    let jobs = accounts.map(|account| account.submit("--name trial", "id; echo $CUDA_VISIBLE_DEVICES; sleep 600"));
    let all = lab.root.until("three running", |all| all["counts"]["running"] == 3);
    let mut gpus = BTreeSet::new();
    for (account, job) in accounts.into_iter().zip(&jobs) {
        let read = || Some(account.sh(&format!("logs {job}")).ok()).filter(|log| log.lines().count() == 2);
        let log = crate::harness::eventually("its log", read);
        let (id, gpu) = log.split_once('\n').unwrap();
        assert_eq!(id, Ran::from(account.program("id").output().unwrap()).ok());
        gpus.insert(gpu.to_owned());
        assert_eq!(
            [&row(&all, "jobs", job)["user"], &row(&all, "tasks", &format!("{job}.0"))["user"]],
            [&*account.name; 2]
        );
        let formats = ["snapshot", "snapshot --table tasks", "snapshot --table jobs", "snapshot --format prometheus"];
        for line in formats.into_iter().chain(["usage", "usage --format csv", &format!("why {job}")]) {
            assert!(lab.bob.sh(line).ok().contains(&account.name), "{line}");
        }
    }
    assert_eq!(gpus.len(), 3);

    lab.carol.sh("cancel 1 2 3").ok();
    let all = lab.root.until("their end", |all| all["counts"]["cancelled"] == 3);
    let usage: Vec<Value> = serde_json::from_str(&lab.bob.sh("usage --format json").ok()).unwrap();
    for (account, job) in accounts.into_iter().zip(&jobs) {
        let own = usage.iter().find(|usage| usage["user"] == account.name).unwrap();
        assert_eq!(own["gpu_hours_held"], row(&all, "jobs", job)["gpu_hours_held"]);
    }
    assert_eq!(lab.bob.sh("usage --since 0s --format json").ok(), "[]");
}

#[test]
#[ignore = "needs root"]
fn a_second_user_gets_half_of_the_gpus_from_the_next_ends_on() {
    let lab = Lab::started(4, "");
    let script = gate("go.{}");
    lab.ada.submit("--array 1-400", &script);
    lab.root.until("Ada's sweep on every GPU", |all| all["counts"]["running"] == 4);
    lab.bob.submit("--array 1-20", &script);
    // Ends one task at a time, the oldest first, and counts Bob's once its GPU has been handed on.
    let (mut all, mut bobs) = (lab.root.snapshot(), Vec::new());
    let running = |all: &Value| -> Vec<Value> {
        all["tasks"].as_array().unwrap().iter().filter(|task| task["state"] == "running").cloned().collect()
    };
    for ends in 1..=36 {
        let started = |task: &Value| task["started_at"].as_str().unwrap().parse::<Time>().unwrap();
        let oldest = running(&all).into_iter().min_by_key(started).unwrap();
        let account = if oldest["user"] == lab.bob.name { &lab.bob } else { &lab.ada };
        let index = oldest["id"].as_str().unwrap().split_once('.').unwrap().1;
        std::fs::write(account.dir.join(format!("go.{index}")), "").unwrap();
        all =
            lab.root.until("the next start", |all| all["counts"]["succeeded"] == ends && all["counts"]["running"] == 4);
        bobs.push(running(&all).iter().filter(|task| task["user"] == lab.bob.name).count());
    }
    assert_eq!(bobs, [vec![1], vec![2; 35]].concat());
}
