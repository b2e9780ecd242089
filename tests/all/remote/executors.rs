//! Executors that are started by hand.

use rustix::process::Signal;

use super::{Joined, listening};
use crate::harness::{Ran, gate, row, signal};

#[test]
fn a_remote_tasks_log_reaches_the_core_whole_and_leaves_the_executors_disk() {
    let deck = listening("");
    let mut executor = Joined::start(&deck, "GPU-far");
    deck.submit("", &format!("echo $CUDA_VISIBLE_DEVICES >&2; {}; seq 300000", gate("go")));
    crate::harness::eventually("its first line", || (deck.sh("logs 1 --stderr").ok() == "GPU-far").then_some(()));
    deck.crash();
    deck.write("go", "");
    deck.sh("core start").ok();
    deck.sh("wait 1").ok();
    assert!(deck.sh("logs 1").ok().lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=300_000));
    deck.sh("executor kill 1").ok();
    assert!(executor.0.wait().unwrap().success());
    assert_eq!(std::fs::read_dir(deck.dir().join("far-logs")).unwrap().count(), 0);
}

#[test]
fn a_card_is_never_booked_twice_unless_each_executor_has_its_own_numbering() {
    let deck = listening("");
    let _first = Joined::start(&deck, "0");
    Ran::from(Joined::command(&deck, "0").output().unwrap()).fails(2, "0 is held by executor 1");
    let mut isolated = Joined::command(&deck, "0");
    isolated.arg("--isolated");
    let _second = Joined::spawn(&deck, isolated);
    deck.submit("--array 1-2", &gate("go"));
    deck.until("both running", |all| all["counts"]["running"] == 2);
}

#[test]
fn an_executor_that_finds_too_few_addresses_is_refused_with_the_numbers() {
    let deck = listening("");
    let mut short = Joined::command(&deck, "0,1");
    Ran::from(short.args(["--conf", "executor.resource.gpu.amount=3"]).output().unwrap()).fails(2, "3");
    assert_eq!(deck.snapshot()["executors"], serde_json::json!([]));
}

#[test]
fn an_executor_that_is_sent_sigterm_hands_its_task_back() {
    let deck = listening("");
    let mut first = Joined::start(&deck, "0");
    deck.submit("", &format!("echo $$ >> pids; {}", gate("go")));
    deck.pids("pids", 1);
    signal(first.0.id() as i32, Signal::TERM);
    first.0.wait().unwrap();
    let _second = Joined::start(&deck, "0");
    deck.pids("pids", 2);
    deck.write("go", "");
    deck.sh("wait 1").ok();
    assert_eq!(row(&deck.snapshot(), "tasks", "1.0")["executor"], "2");
}

#[test]
fn a_task_in_a_container_gets_only_the_variables_that_were_named() {
    let deck = listening("");
    let mut command = Joined::command(&deck, "0");
    command.arg("--container").env("IMAGE", "own");
    let _executor = Joined::spawn(&deck, command);
    let mut submit =
        deck.command(["submit", "--wait", "--env", "NAMED", "sh", "-c", "echo $IMAGE $NAMED $OTHER $GPUDECK_TOKEN"]);
    Ran::from(submit.env("NAMED", "named").env("OTHER", "other").output().unwrap()).ok();
    assert_eq!(deck.sh("logs 1").ok(), "own named");
}

#[test]
fn a_remote_log_that_the_core_had_no_room_for_says_so() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let deck = listening("");
    let _executor = Joined::start(&deck, "0");
    deck.submit("", &format!("echo $$ > pid; {}; echo lost; {}", gate("print"), gate("end")));
    deck.pids("pid", 1);
    let limit = |current| prlimit(Pid::from_raw(deck.core_pid()), Resource::Fsize, Rlimit { current, maximum: None });
    limit(Some(0)).unwrap();
    deck.write("print", "");
    crate::harness::eventually("the notice", || deck.sh("logs 1").err.contains("is incomplete").then_some(()));
    limit(None).unwrap();
    deck.write("end", "");
    deck.sh("wait 1").ok();
    deck.sh("core restart").ok();
    deck.sh("logs 1").fails(0, "is incomplete");
}
