//! Tokens and roles, on every route of the published API.

use std::process::Command;

use serde_json::Value;

use super::{afar, listening, status};
use crate::harness::{Deck, Ran};

fn http_status(deck: &Deck, path: &str, headers: &[String], body: Option<&str>) -> u16 {
    let mut curl = Command::new("curl");
    curl.args(["-s", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}", "--cacert"]);
    curl.arg(deck.home.join("tls/certificate.pem")).arg(format!("{}{path}", status(deck)["url"].as_str().unwrap()));
    headers.iter().for_each(|header| _ = curl.arg("-H").arg(header));
    body.into_iter().for_each(|body| _ = curl.arg("--json").arg(body));
    Ran::from(curl.output().unwrap()).out.parse().unwrap()
}

#[test]
fn every_route_lets_in_only_the_roles_that_it_names() {
    let deck = listening("");
    let token = |role: &str| deck.sh(&format!("core token {role}")).ok();
    let forged = format!("AAAA{}", &token("operator")[4..]);
    let bearers = [("missing", String::new()), ("wrong", forged)];
    let bearers = bearers
        .into_iter()
        .chain(["viewer", "operator", "executor"].map(|role| (role, token(role))))
        .collect::<Vec<_>>();
    let api: Value = gpudeck::server::openapi();
    assert_eq!(api["paths"].as_object().unwrap().len(), 15);
    for (path, methods) in api["paths"].as_object().unwrap() {
        let allowed: &[&str] = match path.as_str() {
            "/v1/commands" => &["operator"],
            "/v1/briefing" | "/v1/executor" => &["executor"],
            _ => &["operator", "viewer"],
        };
        for (who, token) in &bearers {
            let header: Vec<String> =
                (!token.is_empty()).then(|| format!("Authorization: Bearer {token}")).into_iter().collect();
            // A limit that is no number ends a watch at once, and only after the gate.
            let path = path.replace(['{', '}'], "") + "?limit=x";
            let code = http_status(&deck, &path, &header, methods.get("post").map(|_| "{}"));
            assert!(code != 0 && (code != 403) == allowed.contains(who), "{who} got {code} from {path}");
        }
    }
}

#[test]
fn a_viewer_reads_everything_and_changes_nothing() {
    let deck = listening("");
    deck.submit("", "true");
    let run = |role: &str, line: &str| Ran::from(afar(&deck, role, line).output().unwrap());
    for line in ["snapshot", "--read-only", "why 1", "logs 1", "executor list", "core status", "settings"] {
        run("viewer", line).ok();
    }
    let changes =
        ["submit true", "cancel 1", "retry 1", "priority 1 1", "pause", "executor request", "executor target 1"];
    for line in changes.into_iter().chain(["executor kill 1", "executor drain 1", "executor withdraw r1", "core stop"])
    {
        run("viewer", line).fails(2, "read-only");
    }
    run("viewer", "executor start").fails(2, "may not join");
    assert_eq!(deck.snapshot()["counts"]["pending"], 1);
    run("operator", "cancel 1").ok();
}

#[test]
fn a_read_only_request_is_refused_by_the_core_even_from_its_owner() {
    let deck = Deck::started(1, "");
    let mut curl = Command::new("curl");
    curl.args([
        "-s",
        "http://core/v1/commands",
        "-H",
        "gpudeck-read-only: true",
        "--json",
        r#"{"pause":{"paused":true}}"#,
    ]);
    assert!(
        Ran::from(curl.arg("--unix-socket").arg(deck.home.join("core.sock")).output().unwrap())
            .out
            .contains("forbidden")
    );
    assert_eq!(deck.snapshot()["paused"], false);
}

#[test]
fn tcp_is_off_unless_asked_for() {
    let deck = Deck::started(1, "");
    let core = procfs::process::Process::new(deck.core_pid()).unwrap();
    let listeners = [core.tcp(), core.tcp6()]
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| procfs::process::FDTarget::Socket(entry.inode));
    let held: Vec<_> = core.fd().unwrap().flatten().map(|file| file.target).collect();
    assert!(!listeners.into_iter().any(|socket| held.contains(&socket)) && status(&deck)["url"].is_null());
    deck.sh("core token viewer").fails(2, "core.listen");
}

#[test]
fn another_cores_token_no_token_and_plain_http_are_clear_errors() {
    let (deck, other) = (listening(""), listening(""));
    let with = |token: &str| Ran::from(afar(&deck, "viewer", "snapshot").env("GPUDECK_TOKEN", token).output().unwrap());
    with(&other.sh("core token viewer").ok()).fails(2, "the token is not from the core");
    with("").fails(2, "needs --token-file or GPUDECK_TOKEN");
    with("nonsense").fails(2, "not a whole token");
    deck.sh("snapshot --connect http://127.0.0.1:1").fails(2, "https://");
    let mut snapshot = afar(&deck, "viewer", "snapshot");
    deck.sh("core stop").ok();
    Ran::from(snapshot.output().unwrap()).fails(3, "no core answers");
}

#[test]
fn a_version_mismatch_names_both_sides() {
    let deck = listening("");
    let mut curl = Command::new("curl");
    curl.args(["-s", "http://core/v1/executor", "-H", "gpudeck-protocol: 99", "--unix-socket"])
        .arg(deck.home.join("core.sock"));
    let answer = Ran::from(curl.output().unwrap()).ok();
    assert!(answer.contains("version mismatch") && answer.contains("protocol 1, and this program 99"), "{answer}");
}
