//! Containment: however a task ends, all of its processes are gone before its address is reused.

use rustix::process::Signal;

use crate::harness::{Deck, eventually, gate, is_alive, signal};

/// Leaves four processes that try to stay: deaf to SIGTERM, in a session of its own, orphaned with
/// an empty environment, and stopped.
const STUBBORN: &str = r#"
    (trap '' TERM; exec sh -c 'echo $$ >> pids; exec sleep 600') &
    setsid sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 600' &
    (env -i setsid /bin/sh -c 'echo $$ >> pids; exec sleep 600' &)
    sh -c 'echo $$ >> pids; kill -STOP $$' &
    until [ "$(cat pids | wc -l)" -ge 4 ]; do sleep 0.02; done
"#;

/// Fails if any of those processes is still there.
const ALL_GONE: &str = "for pid in $(cat pids); do ! grep -qs '^State:.[^Z]' /proc/$pid/status || exit 1; done";

fn leaves_nothing(options: &str, then: &str, end: impl Fn(&Deck), state: &str) -> Deck {
    let deck = Deck::started(1, "task.killGrace = \"300ms\"\ntask.maxLosses = 0");
    deck.submit(options, &format!("echo $PPID > supervisor; {STUBBORN} {then}"));
    deck.submit("", ALL_GONE);
    let pids = deck.pids("pids", 4);
    end(&deck);
    deck.sh("wait 2").ok();
    deck.reaches("1.0", state);
    assert!(!pids.into_iter().any(is_alive));
    deck
}

fn executor(deck: &Deck) -> i32 {
    deck.snapshot()["executors"][0]["pid"].as_i64().unwrap() as i32
}

#[test]
fn a_normal_exit_clears_the_whole_tree() {
    leaves_nothing("", "", |_| {}, "succeeded");
}

#[test]
fn a_cancel_clears_the_whole_tree() {
    leaves_nothing("", "wait", |deck| drop(deck.sh("cancel 1").ok()), "cancelled");
}

#[test]
fn a_time_limit_clears_the_whole_tree() {
    let deck = leaves_nothing("--time-limit 5s", "wait", |_| {}, "failed");
    assert_eq!(deck.reaches("1.0", "failed")["reason"], "over its time limit of 5s");
}

#[test]
fn sigkill_of_the_executor_clears_the_whole_tree() {
    leaves_nothing("", "wait", |deck| signal(executor(deck), Signal::KILL), "lost");
}

#[test]
fn sigkill_of_the_supervisor_clears_the_whole_tree() {
    leaves_nothing("", "wait", |deck| signal(deck.pids("supervisor", 1)[0], Signal::KILL), "lost");
}

#[test]
fn sigkill_of_the_executor_while_the_core_is_down_clears_the_whole_tree() {
    let end = |deck: &Deck| {
        let executor = executor(deck);
        deck.crash();
        signal(executor, Signal::KILL);
        deck.sh("core start").ok();
    };
    leaves_nothing("", "wait", end, "lost");
}

#[test]
fn a_cancelled_task_gets_sigterm_and_holds_its_address_through_the_grace() {
    let deck = Deck::started(1, "task.killGrace = \"10m\"");
    deck.submit(
        "",
        &format!("trap 'echo $$ > warned; {}; echo saved; exit 1' TERM; echo $$ > pid; {}", gate("go"), gate("never")),
    );
    deck.submit("", "true");
    deck.pids("pid", 1);
    deck.sh("cancel 1").ok();
    deck.pids("warned", 1);
    assert_eq!(deck.reaches("1.0", "running")["reason"], "stopping: cancelled by the operator");
    assert_eq!(deck.snapshot()["counts"]["pending"], 1);
    deck.write("go", "");
    deck.sh("wait 2").ok();
    assert_eq!(deck.sh("logs 1").ok(), "saved");
}

#[test]
fn a_task_that_kills_its_own_group_harms_no_other() {
    let deck = Deck::started(2, "");
    deck.submit("", &gate("go"));
    deck.submit("", "kill -9 0");
    assert_eq!(deck.reaches("2.0", "failed")["exit_code"], 137);
    deck.write("go", "");
    assert_eq!(deck.reaches("1.0", "succeeded")["attempts"], 1);
}

/// Only the core is left to find the processes, of which one has no parent, session or environment of the task's.
fn kill_executor_and_supervisor(deck: &Deck) {
    let both = [deck.pids("supervisor", 1)[0], executor(deck)];
    for number in [Signal::STOP, Signal::KILL] {
        for pid in both {
            signal(pid, number);
        }
    }
}

#[test]
fn sigkill_of_both_executor_and_supervisor_clears_the_whole_tree() {
    leaves_nothing("", "exec env -i sleep 600", kill_executor_and_supervisor, "lost");
}

#[test]
fn a_task_is_in_a_cgroup_that_is_removed_afterwards_or_else_has_a_mark_in_its_limits() {
    let deck = Deck::started(1, "");
    deck.sh("submit --wait cat /proc/self/cgroup /proc/self/limits").ok();
    let seen = deck.sh("logs 1").ok();
    let Some(parent) = gpudeck::process::cgroup::writable_parent() else {
        let limit = seen.lines().find_map(|line| line.strip_prefix("Max file locks")?.split_whitespace().next());
        return assert!(limit.unwrap().parse::<u64>().is_ok(), "{seen}");
    };
    let cgroup = parent.join(seen.split(['/', '\n']).rfind(|name| name.starts_with("gpudeck-")).unwrap());
    assert!(cgroup.exists());
    deck.sh("core stop").ok();
    eventually("the cgroup's removal", || (!cgroup.exists()).then_some(()));
}

#[test]
fn a_run_and_its_supervisor_killed_together_leave_nothing() {
    let deck = Deck::started(1, "task.killGrace = \"300ms\"");
    let script = format!("echo $PPID > supervisor; {STUBBORN} sleep 0.5; echo $$ >> pids; exec env -i sleep 600");
    let mut run = deck.command(["run", "sh", "-c", &script]).spawn().unwrap();
    deck.pids("pids", 5);
    deck.submit("", ALL_GONE);
    signal(deck.pids("supervisor", 1)[0], Signal::KILL);
    run.wait().unwrap();
    deck.sh("wait 2").ok();
}

#[test]
fn an_executor_that_runs_out_of_files_fails_no_task_and_uses_no_attempt() {
    let deck = Deck::started(1, "");
    let few = rustix::process::Rlimit { current: Some(24), maximum: Some(24) };
    let pid = rustix::process::Pid::from_raw(executor(&deck));
    rustix::process::prlimit(pid, rustix::process::Resource::Nofile, few).unwrap();
    deck.submit("--gpus 1/30 --array 1-30", "echo $GPUDECK_ATTEMPT >> attempts; sleep 0.3");
    deck.sh("wait 1").ok();
    assert_eq!(deck.read("attempts"), "1\n".repeat(30));
}

#[test]
fn a_task_with_no_log_folder_waits_with_the_reason_and_uses_no_attempt() {
    let deck = Deck::started(1, "");
    let logs = deck.home.join("logs");
    std::fs::remove_dir(&logs).unwrap();
    std::fs::write(&logs, "").unwrap();
    deck.submit("", "echo $GPUDECK_ATTEMPT");
    deck.until("the reason", |all| all["tasks"][0]["reason"].to_string().contains("the log folder"));
    std::fs::remove_file(&logs).unwrap();
    deck.sh("wait 1").ok();
    assert_eq!(deck.sh("logs 1").ok(), "1");
}
