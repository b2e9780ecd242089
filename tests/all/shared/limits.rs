//! What one user may take of a shared core.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use super::lab::{Account, Lab};
use crate::harness::{Ran, eventually};

/// Opens connections, sends `request` on each, and keeps them until the child is dropped.
fn hold(account: &Account, count: usize, request: &str) -> Child {
    const SCRIPT: &str = "import os, socket, sys
links = [socket.socket(socket.AF_UNIX) for _ in range(int(sys.argv[1]))]
for link in links:
    link.connect(os.environ['GPUDECK_HOME'] + '/core.sock')
    link.sendall(sys.argv[2].encode())
    assert b' 200 ' in link.recv(16)
print('held', flush=True)
sys.stdin.read()";
    let mut python = account.program("python3");
    python.args(["-c", SCRIPT, &count.to_string(), &format!("GET {request} HTTP/1.1\r\nHost: core\r\n\r\n")]);
    let mut child = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "held");
    child
}

fn curl(account: &Account, lab: &Lab, arguments: &[&str]) -> String {
    let mut curl = account.program("curl");
    Ran::from(curl.args(["-s", "--unix-socket"]).arg(lab.root.home.join("core.sock")).args(arguments).output().unwrap())
        .ok()
}

#[test]
#[ignore = "needs root"]
fn a_user_at_the_limits_of_connections_and_viewers_is_refused_and_the_others_go_on() {
    let lab = Lab::started(1, "");
    let mut viewers = hold(&lab.ada, 16, "/v1/watch");
    assert!(curl(&lab.ada, &lab, &["-m", "60", "http://core/v1/watch"]).contains("16 consoles and watches"));
    hold(&lab.bob, 1, "/v1/watch").wait().unwrap();
    let mut connections = hold(&lab.bob, 512, "/v1/status");
    lab.bob.sh("snapshot").fails(2, "512 connections");
    lab.bob.sh("run true").fails(125, "512 connections");
    lab.ada.sh("submit --wait true").ok();
    viewers.wait().and(connections.wait()).unwrap();
    eventually("room for Bob", || (lab.bob.sh("snapshot").code == 0).then_some(()));
}

#[test]
#[ignore = "needs root"]
fn requests_that_are_too_large_and_jobs_that_are_too_many_are_refused() {
    let lab = Lab::started(1, "");
    lab.root.sh("pause").ok();
    let lines = lab.root.write("lines", format!("{}\n", "x".repeat(1023)).repeat(9 << 10));
    lab.ada.sh(&format!("submit --each-line {} true", lines.display())).fails(2, "at most 8388608 bytes");
    lab.ada.sh(&format!("cancel {}", "1 ".repeat(10_001))).fails(2, "limit of 10000");

    let job = r#"{"submit": {"program": {"args": ["true"]}}}"#;
    let answers = curl(&lab.ada, &lab, &["--parallel", "--json", job, "http://core/v1/commands?[1-10001]"]);
    assert_eq!((answers.matches("queued job").count(), answers.matches("over-limit").count()), (10_000, 1));
    lab.bob.sh("submit true").ok();
    lab.ada.sh("cancel 1").ok();
    lab.ada.sh("submit true").ok();
}

#[test]
#[ignore = "needs root"]
fn an_endless_log_is_cut_and_its_task_goes_on() {
    let lab = Lab::started(1, "");
    lab.ada.sh("submit --wait -- sh -c 'head -c 1100M /dev/zero; echo done >&2'").ok();
    let size = lab.root.home.join("logs/1/0.1.stdout").metadata().unwrap().len();
    assert!((1023 << 20..=1024 << 20).contains(&size), "{size}");
    let errors = lab.ada.sh("logs 1 --stderr");
    assert!(errors.err.contains("limit of 1 GiB"), "{}", errors.err);
    assert_eq!(errors.ok(), "done");
}
