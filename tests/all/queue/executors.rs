//! Requesting, killing and draining local executors.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Deck, gate, row, signal};

const PAIRS: &str = "executor.resource.gpu.amount = 2\n";

fn live(all: &Value) -> Vec<&str> {
    let executors = all["executors"].as_array().unwrap().iter();
    executors.filter(|one| one["ended_at"].is_null()).map(|one| one["id"].as_str().unwrap()).collect()
}

#[test]
fn a_request_that_cannot_be_granted_waits_with_its_reason_until_addresses_come_free() {
    let deck = Deck::started(5, PAIRS);
    assert_eq!(live(&deck.snapshot()), ["1", "2"]);
    assert_eq!(deck.sh("executor request").ok(), "r3");
    assert!(row(&deck.snapshot(), "requests", "r3")["reason"].as_str().unwrap().ends_with("has 1 of 2 GPUs free"));
    assert_eq!(deck.sh("executor request --gpus 1").ok(), "r4");
    deck.sh("executor kill 1").ok();
    let all = deck.until("both granted", |all| live(all) == ["2", "3", "4"]);
    assert_eq!((&all["target"], &row(&all, "executors", "1")["state"]), (&json!(3), &json!("exited")));
    deck.sh("executor request").ok();
    deck.sh("executor withdraw r5").ok();
    let listed: Value = serde_json::from_str(&deck.sh("executor list --format json").ok()).unwrap();
    assert_eq!((&listed["target"], &listed["requests"]), (&json!(3), &json!([])));
}

#[test]
fn kill_refuses_a_busy_executor_and_a_forced_one_never_queues_its_tasks_again() {
    let deck = Deck::started(2, "");
    deck.submit("--retries 3", &gate("never"));
    deck.reaches("1.0", "running");
    deck.sh("executor kill 1").fails(2, "1 task would die (1.0)");
    deck.sh("executor kill 1 --force --replace").ok();
    let all = deck.until("its replacement", |all| live(all) == ["2"]);
    let task = row(&all, "tasks", "1.0");
    assert_eq!((&task["state"], &task["reason"]), (&json!("lost"), &json!("executor 1 was killed by the operator")));
}

#[test]
fn a_lowered_target_and_a_drain_kill_no_task() {
    for command in ["executor target 0", "executor drain 1"] {
        let deck = Deck::started(2, "");
        deck.submit("", &gate("go"));
        deck.reaches("1.0", "running");
        deck.sh(command).ok();
        deck.submit("", "true");
        assert_eq!(row(&deck.snapshot(), "executors", "1")["state"], "draining");
        deck.write("go", "");
        let all = deck.until("no executor", |all| live(all).is_empty());
        assert_eq!([&all["target"], &all["counts"]["succeeded"], &all["counts"]["pending"]], [0, 1, 1]);
    }
}

#[test]
fn a_dead_executors_task_is_queued_again_visibly_and_a_bounded_number_of_times() {
    let deck = Deck::started(1, "task.maxLosses = 1");
    deck.submit("", &format!("echo $$ >> pids; {}", gate("never")));
    for attempt in 1..=2 {
        deck.pids("pids", attempt);
        let all = deck.snapshot();
        assert_eq!(row(&all, "tasks", "1.0")["attempts"], attempt);
        signal(all["executors"][0]["pid"].as_i64().unwrap() as i32, Signal::KILL);
    }
    assert!(deck.reaches("1.0", "lost")["reason"].as_str().unwrap().starts_with("lost with executor 2"));
    assert_eq!(deck.snapshot()["counts"]["failed"], 0);
    assert!(deck.sh("why 1.0").ok().contains("lost with executor 1"));
}

#[test]
fn dynamic_allocation_follows_the_backlog_under_the_cap_and_gives_everything_back() {
    let deck = Deck::started(
        4,
        "executor.resource.gpu.amount = 1\nresource.gpu.max = 3\n[dynamicAllocation]\nenabled = true
         schedulerBacklogTimeout = \"20ms\"\nexecutorIdleTimeout = \"100ms\"",
    );
    assert!(live(&deck.snapshot()).is_empty());
    deck.submit("--array 1-9", &gate("go"));
    deck.until("three tasks", |all| all["counts"]["running"] == 3);
    deck.write("go", "");
    deck.sh("wait 1").ok();
    let all = deck.until("no executor", |all| live(all).is_empty() && all["target"] == 0);
    assert_eq!(all["executors"].as_array().unwrap().len(), 3);
}
