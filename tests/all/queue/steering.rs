//! Changing jobs, GPUs and settings under a running core.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;

use crate::harness::{Deck, gate, row};

#[test]
fn a_running_task_gets_more_time_or_less() {
    let deck = Deck::started(2, "");
    deck.submit("--time-limit 5s", &gate("go"));
    deck.sh("update 1 --time-limit 1h").ok();
    deck.reaches("1.0", "running");
    deck.submit("--time-limit 1h", &gate("never"));
    deck.reaches("2.0", "running");
    deck.sh("update 2 --time-limit 6s").ok();
    assert_eq!(deck.reaches("2.0", "failed")["reason"], "over its time limit of 6s");
    deck.write("go", "");
    deck.sh("wait 1").ok();
    deck.sh("update 1 --name late").fails(2, "job 1 has ended");
}

#[test]
fn new_gpus_apply_to_the_tasks_that_have_not_started_though_they_were_prefetched() {
    let deck = Deck::started(2, "");
    deck.submit("--array 1-4", &format!("echo $CUDA_VISIBLE_DEVICES >> got; {}", gate("go")));
    deck.pids("got", 2);
    deck.sh("update 1 --gpus 2").ok();
    deck.write("go", "");
    deck.sh("wait 1").ok();
    assert!(deck.read("got").ends_with("0,1\n0,1\n"), "{}", deck.read("got"));
}

#[test]
fn a_retry_mends_a_chain_that_has_left_memory() {
    let deck = Deck::started(1, "");
    deck.submit("--hold", "test -e fixed");
    deck.submit("--after 1", "echo 2 >> ran");
    deck.submit("--after 2", "echo 3 >> ran");
    deck.sh("release 1").ok();
    deck.sh("wait 3").fails(1, "cancelled");
    deck.sh("core restart").ok();
    deck.sh("submit --after 1 true").fails(2, "job 1 did not succeed");
    deck.write("fixed", "");
    assert!(deck.sh("retry 1").ok().ends_with("what was to follow: 2, 3"));
    deck.sh("wait 3").ok();
    assert_eq!(deck.read("ran"), "2\n3\n");
}

#[test]
fn a_rerun_has_the_old_lines_and_variables_and_the_new_options() {
    let deck = Deck::started(2, "");
    deck.write("lines", "a\nb\n");
    deck.submit(
        "--each-line lines --env ONE=1 --env TWO=2 --wait",
        "echo $GPUDECK_LINE $ONE $TWO $CUDA_VISIBLE_DEVICES",
    );
    assert_eq!(deck.sh("rerun 1.1 --gpus 2 --env TWO=two --wait").ok(), "2");
    assert_eq!(deck.sh("logs 2").ok(), "b 1 two 0,1");
    deck.sh("rerun 1 --gpus 3").fails(2, "executors have 2");
    deck.sh("rerun 9").fails(2, "there is no job 9");
}

#[test]
fn jobs_are_chosen_by_their_whole_name_and_a_wait_says_what_holds_it_up() {
    let deck = Deck::started(1, "");
    for name in ["sweep", "sweep2", "sweep"] {
        deck.submit(&format!("--hold --name {name}"), "true");
    }
    deck.sh("cancel --name sweep --user nobody-here").fails(2, "has no unfinished job named \"sweep\"");
    assert_eq!(deck.sh("cancel --name sweep").ok(), "cancelled 2 tasks of 1, 3");
    let mut wait = deck.command(["wait", "2"]).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(wait.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(said.next().unwrap().contains("job 2 is held"));
    deck.sh("release --name sweep2").ok();
    assert!(wait.wait().unwrap().success());
    deck.sh("retry --name sweep").ok();
    deck.sh("release 1 3").ok();
    deck.sh("wait 1 3").ok();
}

#[test]
fn a_gpu_stays_disabled_across_a_stop() {
    let deck = Deck::started(2, "");
    deck.sh("gpu disable 0 --reason hot").ok();
    deck.sh("core stop").ok();
    deck.submit("--array 1-3 --wait", "[ $CUDA_VISIBLE_DEVICES = 1 ]");
    let gpus: Value = serde_json::from_str(&deck.sh("gpu list --format json").ok()).unwrap();
    assert_eq!(
        [&gpus[0]["state"], &gpus[0]["reason"], &gpus[1]["state"]],
        ["disabled", "it is disabled (hot)", "free"]
    );
}

#[test]
fn a_reload_applies_what_it_can_names_the_rest_and_stops_no_task() {
    let deck = Deck::started(1, "");
    deck.submit("--gpus 1/2", &gate("go"));
    deck.reaches("1.0", "running");
    let core = deck.core_pid();
    deck.write("home/config.toml", "oops");
    deck.sh("core reload").fails(2, "config.toml");
    let edited = "worker.resource.gpu.addresses = \"0,1\"\ntask.resource.gpu.amount = 0.5\ntask.killGrace = \"1s\"";
    deck.write("home/config.toml", edited);
    let said = deck.sh("core reload").ok();
    assert!(said.starts_with("applied task.killGrace, task.resource.gpu.amount;"), "{said}");
    assert!(said.contains("restart` is needed for worker.resource.gpu.addresses"), "{said}");
    deck.submit("--wait", "[ $CUDA_VISIBLE_DEVICES = 0 ]");
    assert_eq!((deck.core_pid(), &row(&deck.snapshot(), "tasks", "1.0")["state"]), (core, &"running".into()));
}
