use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use super::{column, listed};
use crate::harness::{Deck, gate};

fn has_event(snapshot: &Value, words: &str) -> bool {
    snapshot["events"].as_array().unwrap().iter().any(|event| event["text"].as_str().unwrap().contains(words))
}

#[test]
fn on_end_runs_once_with_no_gpu_and_its_failure_is_reported() {
    let deck = Deck::started(1, "");
    deck.submit(
        "--array 1-2 --on-end 'echo $GPUDECK_JOB $GPUDECK_STATE >> told; exit 3'",
        &format!("{}; false", gate("fail")),
    );
    deck.submit("", &gate("go"));
    deck.write("fail", "");
    deck.until("the warning", |all| has_event(all, "the --on-end command of job 1 did not succeed"));
    // Commands that read the ended job back don't end it again.
    deck.sh("cancel 1").ok();
    deck.sh("core restart").ok();
    assert_eq!(deck.read("told"), "1 failed\n");
    let jobs = listed(&deck, "");
    assert_eq!(
        (column(&jobs, "state"), &jobs[2]["name"]),
        (vec!["failed", "running", "failed"], &json!("on-end of 1"))
    );
}

fn next_post(server: &TcpListener) -> (TcpStream, Value) {
    let (mut request, mut length) = (BufReader::new(server.accept().unwrap().0), 0);
    for line in request.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()) {
        length = line.strip_prefix("content-length: ").map_or(length, |number| number.parse().unwrap());
    }
    let mut body = vec![0; length];
    request.read_exact(&mut body).unwrap();
    (request.into_inner(), serde_json::from_slice(&body).unwrap())
}

#[test]
fn a_slow_or_failing_webhook_delays_nothing_and_its_address_is_not_shown() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/secret", server.local_addr().unwrap());
    let deck = Deck::new(&format!("worker.resource.gpu.addresses = \"0\"\nnotify.webhook = \"{url}\""));
    assert!(deck.command(["core", "start"]).env("NO_PROXY", "127.0.0.1").status().unwrap().success());
    deck.sh("submit --wait --name <!all> true").ok();
    let (mut unanswered, body) = next_post(&server);
    assert_eq!((&body["text"], &body["state"]), (&json!("job 1 (&lt;!all&gt;) succeeded"), &json!("succeeded")));
    deck.sh("submit --wait false").fails(1, "did not succeed");
    let _ = unanswered.write_all(b"HTTP/1.1 500 Oops\r\ncontent-length: 0\r\n\r\n");
    assert_eq!(next_post(&server).1["state"], "failed");
    let snapshot = deck.until("the warning", |all| has_event(all, "notify.webhook was not told of the end of job 1"));
    let shown = [snapshot.to_string(), deck.sh("settings").ok(), deck.sh("core status --format json").ok()];
    assert!(shown.iter().all(|text| !text.contains("secret")), "{shown:?}");
}

#[test]
fn a_job_that_a_failure_cancelled_does_not_end_again_when_it_is_cancelled_by_hand() {
    let deck = Deck::started(1, "");
    deck.submit("--hold", "false");
    deck.submit("--after 1 --on-end true", "true");
    deck.sh("release 1").ok();
    deck.reaches("3.0", "succeeded");
    deck.sh("cancel 2").ok();
    assert_eq!(deck.sh("submit true").ok(), "4");
}
