//! Bad input and the stated limits: each is refused by name, and nothing is queued.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use gpudeck::api::limits;
use serde_json::json;

use crate::harness::{Deck, Ran, eventually};

#[test]
fn bad_input_is_refused_with_its_cause() {
    let deck = Deck::started(2, "");
    deck.sh("submit --wait true").ok();
    for (line, words) in [
        ("submit --gpus 3 true", "needs 3 GPUs, but executors have 2"),
        ("submit --gpus 1.5 true", "whole"),
        ("submit --gpus -1 true", "-1"),
        ("submit --gpus two true", "two"),
        ("submit --gpus 1 --resource gpu=2 true", "given twice"),
        ("submit --resource tpu=1 true", "1 tpu"),
        ("submit --cpus 100000 true", "100000 cores"),
        ("submit --array 9-1 true", "backwards"),
        ("submit --array , true", "no tasks"),
        ("submit --array 0-10000000 true", "above the limit of 10000000"),
        ("submit --time-limit 5 true", "with its unit"),
        ("submit --after 9 true", "there is no job 9"),
        ("submit --env NOT_SET_ANYWHERE true", "not set here"),
        ("submit --env =x true", "NAME=value"),
        ("submit --retries 1001 true", "limit of 1000"),
        ("submit --each-line missing true", "missing"),
        ("submit ''", "no command"),
        ("cancel 1 9", "there is no job 9"),
        ("cancel x", "not an id"),
        ("wait 1.5", "there is no task 1.5"),
        ("wait 9", "there is no job 9"),
        ("logs 1.5", "there is no task 1.5"),
        ("logs 9", "there is no job 9"),
        ("why 9.0", "there is no task 9.0"),
        ("executor kill 9", "there is no executor 9"),
        ("executor withdraw r1", "was granted"),
        ("executor request --gpus 3", "can never be had"),
        ("executor target 10001", "limit of 10000"),
        ("--read-only cancel 1", "for the console"),
    ] {
        deck.sh(line).fails(2, words);
    }
    deck.sh("run --gpus 3 true").fails(125, "needs 3 GPUs");
    deck.sh(&format!("submit --name {} true", "n".repeat(limits::NAME + 1))).fails(2, "name's size");
    deck.write("long", "x".repeat(limits::ARGUMENT + 1));
    deck.sh("submit --each-line long true").fails(2, "one argument, variable or line");
    assert_eq!(deck.snapshot()["jobs"].as_array().unwrap().len(), 1);
}

#[test]
fn force_queues_an_impossible_task_with_its_reason() {
    let deck = Deck::started(2, "");
    deck.submit("--force --gpus 3", "true");
    assert!(deck.reaches("1.0", "pending")["reason"].as_str().unwrap().contains("executors have 2"));
    deck.sh("run --gpus 2 true").ok();
}

#[test]
fn the_largest_array_is_counted_exactly_and_cancelling_it_pushes_out_no_older_job() {
    let deck = Deck::started(1, "");
    deck.submit("--wait", "echo older");
    deck.sh("pause").ok();
    deck.submit("--array 1-10000000", "true");
    let all = deck.snapshot();
    assert_eq!((&all["counts"]["pending"], &all["cut"]), (&json!(limits::TASKS), &json!(["tasks"])));
    deck.sh("cancel 2.5").ok();
    assert!(deck.sh("cancel 2").ok().contains("9999999 tasks"));
    deck.sh("core stop").ok();
    let (mut store, ..) = gpudeck::store::Store::open(&deck.home).unwrap();
    let (now, age) = (Default::default(), std::time::Duration::MAX);
    let pruned = store.prune(gpudeck::store::Policy { started: now, now, age, tasks: 1000, keep: [].into() }).unwrap();
    assert_eq!(pruned.jobs, []);
}

#[test]
fn an_oversized_request_is_refused_by_the_core() {
    let deck = Deck::started(1, "");
    let program = json!({"submit": {"program": {"args": vec!["x".repeat(100_000); 30]}}}).to_string();
    for (body, words) in
        [(program, "arguments and environment"), (" ".repeat(limits::REQUEST + 1), "at most 67108864 bytes")]
    {
        let mut curl = std::process::Command::new("curl");
        curl.args(["-sS", "http://core/v1/commands", "--unix-socket"]).arg(deck.home.join("core.sock"));
        let answer =
            Ran::from(curl.arg("--json").arg(format!("@{}", deck.write("body", body).display())).output().unwrap());
        assert!(answer.out.contains(words), "{}{}", answer.out, answer.err);
    }
}

#[test]
fn viewers_past_the_limit_are_refused_until_one_leaves() {
    let deck = Deck::started(1, "");
    let watch = || {
        let mut socket = UnixStream::connect(deck.home.join("core.sock")).unwrap();
        socket.write_all(b"GET /v1/watch HTTP/1.1\r\nHost: core\r\n\r\n").unwrap();
        let status = BufReader::new(&socket).lines().next().unwrap().unwrap();
        status.contains("200").then_some(socket)
    };
    let mut viewers: Vec<UnixStream> = (0..limits::VIEWERS).map(|_| watch().unwrap()).collect();
    assert!(watch().is_none());
    deck.sh("run true").ok();
    viewers.pop();
    eventually("a free seat", watch);
}
