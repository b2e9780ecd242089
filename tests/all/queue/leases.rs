//! A card that is known by its UUID is leased for the whole host.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;

use crate::harness::{Deck, gate, signal};

/// Two cores that each have the same card, which no other test has.
fn sharing_a_card() -> [Deck; 2] {
    let config = format!("worker.resource.gpu.addresses = \"GPU-{:032x}\"", fastrand::u128(..));
    [(); 2].map(|()| {
        let deck = Deck::new(&config);
        deck.sh("core start").ok();
        deck
    })
}

/// Starts a `run`, checks that it has to wait for the lease, calls `release`, and checks that it then runs.
fn run_waits_until(deck: &Deck, release: impl FnOnce()) {
    let mut run = deck.command(["run", "touch", "ran"]).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = String::new();
    BufReader::new(run.stderr.as_mut().unwrap()).read_line(&mut said).unwrap();
    assert!(said.contains("held by a task of another gpudeck core") && !deck.dir().join("ran").exists(), "{said}");
    release();
    assert!(run.wait().unwrap().success());
}

#[test]
fn the_fractions_of_one_core_share_a_card_that_another_core_waits_for() {
    let [one, other] = sharing_a_card();
    one.submit("--gpus 1/2 --array 1-2", &format!("echo $$ >> pids; {}", gate("go")));
    one.pids("pids", 2);
    run_waits_until(&other, || drop(one.write("go", "")));
}

#[test]
fn a_lease_lasts_while_the_task_lives_though_its_core_and_executor_are_dead() {
    let [one, other] = sharing_a_card();
    one.submit("", &format!("echo $PPID > supervisor; {}", gate("go")));
    let supervisor = one.pids("supervisor", 1)[0];
    let executor = one.snapshot()["executors"][0]["pid"].as_i64().unwrap() as i32;
    one.crash();
    for number in [Signal::STOP, Signal::KILL] {
        signal(supervisor, number);
        signal(executor, number);
    }
    run_waits_until(&other, || drop(one.write("go", "")));
}

#[test]
fn pretend_addresses_are_private_to_their_core() {
    let [one, other] = [(); 2].map(|()| Deck::started(1, ""));
    one.submit("", &format!("echo $$ > pid; {}", gate("never")));
    one.pids("pid", 1);
    other.sh("run true").ok();
}

#[test]
fn a_job_waits_with_the_reason_while_another_core_holds_its_card() {
    let [one, other] = sharing_a_card();
    one.submit("", &format!("echo $$ > pid; {}", gate("go")));
    one.pids("pid", 1);
    other.submit("", "touch ran");
    other.until("the reason", |all| all["tasks"][0]["reason"].to_string().contains("another gpudeck core"));
    assert!(!other.dir().join("ran").exists());
    one.write("go", "");
    assert_eq!(other.reaches("1.0", "succeeded")["attempts"], 1);
}
