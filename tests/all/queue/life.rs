//! Starting and stopping the core.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::{Deck, Ran, eventually, gate, is_alive, row, signal};
use crate::resources::machine::Machine;

const TWO: &str = "worker.resource.gpu.addresses = \"0,1\"\n";

#[test]
fn only_the_console_run_and_submit_start_a_core() {
    let deck = Deck::new(TWO);
    for line in ["--read-only", "wait", "logs 1", "cancel 1", "why 1", "executor list", "core status", "core stop"] {
        deck.sh(line).fails(3, "no core is running");
    }
    assert_eq!(std::fs::read_dir(&deck.home).unwrap().count(), 1);
    for line in ["", "run true", "submit --wait true"] {
        deck.sh(line).ok();
        deck.sh("core stop").ok();
    }
}

#[test]
fn racing_starts_give_one_core() {
    let deck = Deck::new(TWO);
    let start = |_| deck.command(["submit", "true"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let racers: Vec<_> = (0..8).map(start).collect();
    let jobs: BTreeSet<String> =
        racers.into_iter().map(|racer| Ran::from(racer.wait_with_output().unwrap()).ok()).collect();
    assert_eq!(jobs.len(), 8);
    let all = deck.until("every job done", |all| all["counts"]["succeeded"] == 8);
    let starts = all["events"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event["text"].as_str().unwrap().contains("core started"));
    assert_eq!((starts.count(), all["executors"].as_array().unwrap().len()), (1, 1));
    deck.sh("core start --foreground").fails(2, "already running");
}

#[test]
fn the_core_and_its_tasks_outlive_the_session_that_started_them() {
    let deck = Deck::new(TWO);
    let mut session = deck.command(["submit", "--wait", "sh", "-c", &gate("go")]);
    let mut session = session.process_group(0).stdout(Stdio::null()).spawn().unwrap();
    eventually("a core", || (deck.sh("core status").code == 0).then_some(()));
    deck.reaches("1.0", "running");
    let core = deck.core_pid();
    kill_process_group(Pid::from_child(&session), Signal::HUP).unwrap();
    signal(core, Signal::HUP);
    assert!(!session.wait().unwrap().success());
    deck.write("go", "");
    assert_eq!((&deck.reaches("1.0", "succeeded")["attempts"], deck.core_pid()), (&1.into(), core));
}

#[test]
fn stop_spares_running_tasks_unless_forced_and_keeps_the_queue() {
    let deck = Deck::started(1, "");
    deck.submit("", &format!("echo $$ > pid; {}", gate("never")));
    deck.submit("", "echo later");
    let pids =
        [deck.pids("pid", 1)[0], deck.core_pid(), deck.snapshot()["executors"][0]["pid"].as_i64().unwrap() as i32];
    deck.sh("core stop").fails(2, "1 running task would die (1.0)");
    deck.sh("core stop --force").ok();
    assert_eq!(pids.map(is_alive), [false; 3]);
    deck.sh("core start").ok();
    deck.sh("wait 2").ok();
    assert_eq!(row(&deck.snapshot(), "tasks", "1.0")["state"], "cancelled");
}

#[test]
fn different_settings_for_a_running_core_are_an_error() {
    let deck = Deck::new(TWO);
    deck.sh("core start --conf worker.resource.gpu.addresses=5,6,7").ok();
    // The file is as the core found it, and its flags overruled it.
    assert_eq!(deck.sh("run --gpus 3 printenv CUDA_VISIBLE_DEVICES").ok(), "5,6,7");
    assert!(deck.sh("settings").ok().contains("5,6,7"));
    for line in ["core start", "submit true", "snapshot", "executor request", ""] {
        deck.sh(&format!("--conf worker.resource.gpu.addresses=0,1 {line}"))
            .fails(2, "is 5,6,7 in the running core, not 0,1");
    }
    std::fs::write(deck.home.join("config.toml"), "task.resource.gpu.amount = 0.5").unwrap();
    deck.sh("submit true").fails(0, "reads the new task.resource.gpu.amount");
    deck.sh("core restart").ok();
    assert_eq!(deck.sh("run printenv CUDA_VISIBLE_DEVICES").ok(), "5");
}

#[test]
fn a_restart_with_new_sizes_lets_running_tasks_finish_and_one_with_bad_settings_changes_nothing() {
    let deck = Deck::started(2, "");
    deck.submit("", &gate("go"));
    deck.reaches("1.0", "running");
    let core = deck.core_pid();
    deck.sh("core restart --conf executor.resource.gpu.amount=3").fails(2, "3");
    assert_eq!(deck.core_pid(), core);
    deck.sh("core restart --conf executor.resource.gpu.amount=1").ok();
    assert_eq!(row(&deck.snapshot(), "executors", "1")["state"], "draining");
    deck.write("go", "");
    deck.sh("wait 1").ok();
    deck.until("two small executors", |all| {
        ["2", "3"].iter().all(|id| row(all, "executors", id)["state"] == "running")
    });
}

#[test]
fn a_very_long_home_works() {
    let mut deck = Deck::new("");
    deck.home = deck.home.join("long-".repeat(40)).join("deep-".repeat(40));
    assert_eq!(deck.sh("run --conf worker.resource.gpu.addresses=3 printenv CUDA_VISIBLE_DEVICES").ok(), "3");
    deck.sh("submit --wait true").ok();
}

#[test]
fn with_no_gpu_it_says_what_it_looked_for_and_how_to_go_on() {
    let machine = Machine::bare("");
    let ran = machine.sh("submit true");
    assert!(ran.err.contains("worker.resource.gpu.addresses") && ran.err.contains("gpudeck demo"), "{}", ran.err);
    ran.fails(2, "no GPU was found");
    machine.sh("run --gpus 0 true").ok();
}

#[test]
fn a_restart_with_new_addresses_returns_when_the_new_executor_has_them() {
    let machine = Machine::bare("");
    machine.sh("core start").fails(0, "no GPU was found");
    machine.sh("core restart --conf worker.resource.gpu.addresses=7").ok();
    assert_eq!(machine.deck.snapshot()["executors"][0]["resources"]["gpu"][0]["address"], "7");
}
