//! Whose each task is, wherever that is shown.

use std::collections::BTreeSet;

use serde_json::Value;

use super::lab::Lab;
use crate::harness::{Ran, row};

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
