//! How a task ends: a shutdown is never its own result, its output is whole, and it can save its work.

use rustix::process::Signal;

use crate::harness::{Deck, eventually, gate, is_alive, signal};
use crate::remote::{Joined, listening};

/// Writes its pid and its supervisor's, and waits in its first attempt only.
fn once(trap: &str) -> String {
    format!(
        "[ $GPUDECK_ATTEMPT = 1 ] || exit 0; {trap} sleep 0.01; sleep 600 & echo $PPID > supervisor; echo $$ > pid; wait"
    )
}

#[test]
fn a_task_that_ends_of_a_shutdowns_sigterm_before_its_supervisor_gets_one_is_queued_again() {
    for trap in ["", "trap 'exit 0' TERM;", "trap 'exit 3' TERM;"] {
        let deck = Deck::started(1, "");
        deck.submit("", &once(trap));
        let (task, supervisor) = (deck.pids("pid", 1)[0], deck.pids("supervisor", 1)[0]);
        signal(task, Signal::TERM);
        eventually("the supervisor's seeing the end", || (!is_alive(task)).then_some(()));
        signal(supervisor, Signal::TERM);
        assert_eq!(deck.reaches("1.0", "succeeded")["attempts"], 2, "with {trap:?}");
    }
}

#[test]
fn the_same_holds_when_only_the_executor_gets_sigterm() {
    let deck = listening("");
    let executor = Joined::start(&deck, "0");
    deck.submit("", &once("trap 'exit 0' TERM;"));
    let task = deck.pids("pid", 1)[0];
    signal(task, Signal::TERM);
    eventually("its end", || (!is_alive(task)).then_some(()));
    signal(executor.0.id() as i32, Signal::TERM);
    deck.reaches("1.0", "pending");
}

#[test]
fn a_sigterm_to_the_task_alone_gives_the_tasks_own_result() {
    for (trap, state) in [("", "failed"), ("trap 'exit 0' TERM;", "succeeded")] {
        let deck = Deck::started(1, "");
        deck.submit("", &once(trap));
        signal(deck.pids("pid", 1)[0], Signal::TERM);
        assert_eq!(deck.reaches("1.0", state)["attempts"], 1);
    }
}

#[test]
fn filters_that_trail_the_main_process_finish() {
    let deck = Deck::started(2, "task.killGrace = \"2m\"");
    deck.write("slow", "exec > >(sleep 1.5; cat > kept); echo answer");
    // The helper holds the pipe open, and has to be stopped before gzip can end.
    deck.write("helped", "exec > >(exec gzip > kept.gz); sleep 600 & echo answer");
    for script in ["slow", "helped"] {
        deck.sh(&format!("submit --wait bash {script}")).ok();
    }
    assert_eq!(deck.read("kept"), "answer\n");
    assert_eq!(deck.sh("run gzip -dc kept.gz").ok(), "answer");
}

#[test]
fn a_filter_that_had_to_be_stopped_marks_the_log_as_incomplete() {
    let deck = Deck::started(1, "task.killGrace = \"200ms\"");
    deck.sh("submit --wait bash -c 'exec > >(sleep 600; cat); echo answer'").ok();
    deck.until("a warning", |all| all["events"].to_string().contains("had not finished within task.killGrace"));
}

#[test]
fn python_is_unbuffered_unless_the_user_chose() {
    let deck = Deck::started(1, "");
    for (options, wanted) in [("", "1"), ("--env PYTHONUNBUFFERED=", "")] {
        let words = format!("submit --wait {options} printenv PYTHONUNBUFFERED");
        let submitted = deck.command(words.split_whitespace()).env_remove("PYTHONUNBUFFERED").output().unwrap();
        let job = crate::harness::Ran::from(submitted).ok();
        assert_eq!(deck.sh(&format!("logs {job}")).ok(), wanted);
    }
}

#[test]
fn a_trainers_worker_outlives_its_checkpoint_behind_any_wrapper() {
    let trainer = r#"
        sleep 600 & worker=$!
        trap 'sleep 0.2; grep -q "^State:.[^Z]" /proc/$worker/status && echo saved; exit 1' TERM
        echo $$ > pid; wait
    "#;
    for wrapper in ["exec sh trainer", "sh trainer; true", "trap : TERM; sh trainer; true", "sh trainer | cat"] {
        let deck = Deck::started(1, "task.killGrace = \"1h\"");
        deck.write("trainer", trainer);
        deck.submit("", wrapper);
        deck.pids("pid", 1);
        deck.sh("cancel 1").ok();
        deck.reaches("1.0", "cancelled");
        assert_eq!(deck.sh("logs 1").ok(), "saved", "behind {wrapper:?}");
    }
}

#[test]
fn the_children_of_a_parent_that_stays_get_sigterm_before_sigkill() {
    let deck = Deck::started(1, "task.killGrace = \"4s\"");
    deck.write("child", "trap 'echo warned; exit' TERM; echo $$ > pid; sleep 600 & wait");
    deck.submit("", &format!("trap : TERM; sh child & {}", gate("never")));
    deck.pids("pid", 1);
    deck.sh("cancel 1").ok();
    deck.reaches("1.0", "cancelled");
    assert_eq!(deck.sh("logs 1").ok(), "warned");
}

#[test]
fn a_remote_executor_keeps_a_result_past_its_orphan_timeout() {
    let deck = listening("executor.orphanTimeout = \"100ms\"");
    let mut executor = Joined::start(&deck, "0");
    deck.submit("", &format!("echo $$ >> pid; {}; echo answer", gate("go")));
    let task = deck.pids("pid", 1)[0];
    deck.crash();
    deck.write("go", "");
    eventually("its end", || (!is_alive(task)).then_some(()));
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(executor.0.try_wait().unwrap(), None);
    deck.sh("core start").ok();
    assert_eq!(deck.reaches("1.0", "succeeded")["attempts"], 1);
    assert_eq!(deck.sh("logs 1").ok(), "answer");
}

#[test]
fn a_task_that_its_executors_shutdown_stopped_is_not_cancelled_when_only_the_journal_tells_of_it() {
    let deck = Deck::started(1, "");
    deck.submit("", &once(""));
    let supervisor = deck.pids("supervisor", 1)[0];
    let executor = deck.snapshot()["executors"][0]["pid"].as_i64().unwrap() as i32;
    // The supervisor then reads the shutdown and the order to stop together, and the executor never hears of the end.
    signal(supervisor, Signal::STOP);
    signal(executor, Signal::TERM);
    deck.until("the shutdown", |all| all["executors"][0]["state"] != "running");
    signal(executor, Signal::KILL);
    // The kernel may have continued the supervisor already, and it may have exited.
    let _ = rustix::process::kill_process(rustix::process::Pid::from_raw(supervisor).unwrap(), Signal::CONT);
    deck.sh("wait 1").ok();
}
