//! A task gets what its submitter had, and nothing from whoever started the core.

use std::process::Command;

use crate::harness::{BINARY, Deck, Ran};
use crate::remote::{afar, listening};

/// Prints its limits, niceness, CPUs and signal state. Signals above 31 are left out: the C library uses some.
const FACTS: &str = r#"grep -hv 'file locks' /proc/self/limits; nice; grep Cpus_allowed: /proc/self/status
    sed -nE 's/^(SigBlk|SigIgn):.*(.{7})$/\1 \2/p' /proc/self/status"#;

/// Runs a script in which `$0` is gpudeck.
fn shell(deck: &Deck, script: &str) -> String {
    let mut bash = Command::new("bash");
    bash.args(["-ec", script, BINARY]).current_dir(deck.dir()).env("GPUDECK_HOME", &deck.home);
    Ran::from(bash.output().unwrap()).ok()
}

#[test]
fn limits_niceness_cpus_and_signals_are_the_submitters_and_not_the_starters() {
    let deck = Deck::new("worker.resource.gpu.addresses = \"0\"");
    deck.write("facts", FACTS);
    let one_cpu = "taskset -pc $(sed -nE 's/^Cpus_allowed_list:\\s*([0-9]+).*/\\1/p' /proc/self/status) $$ >/dev/null";
    shell(&deck, &format!("ulimit -S -v 8000000 -s 2048 -n 300 -t 9999; trap '' USR1 INT; {one_cpu}; $0 core start"));
    let submitters = [
        ":",
        "ulimit -S -s 4096 -n 512",
        "ulimit -n 100 -f 100000; renice -n 19 $$ >/dev/null",
        "trap '' HUP TERM USR2",
        "trap '' INT QUIT TSTP",
        one_cpu,
        ":",
    ];
    for submitter in submitters {
        let alone = shell(&deck, &format!("{submitter}; bash facts; true"));
        let job = shell(&deck, &format!("{submitter}; $0 submit --wait bash facts; true"));
        assert_eq!(deck.sh(&format!("logs {job}")).ok(), alone, "submitted after {submitter:?}");
        assert_eq!(shell(&deck, &format!("{submitter}; $0 run bash facts; true")), alone, "run after {submitter:?}");
    }
    let job = shell(&deck, "env --block-signal=USR1 $0 submit --wait grep SigBlk /proc/self/status");
    assert_eq!(deck.sh(&format!("logs {job}")).ok(), "SigBlk:\t0000000000000200");
}

#[test]
fn a_token_is_neither_stored_nor_passed_on() {
    let deck = listening("");
    deck.sh("executor request").ok();
    let token = deck.sh("core token operator").ok();
    Ran::from(afar(&deck, "operator", "submit --wait env").output().unwrap()).ok();
    assert!(!deck.sh("logs 1").ok().contains(&token));
    for file in ["gpudeck.db", "gpudeck.db-wal"] {
        let stored = std::fs::read(deck.home.join(file)).unwrap();
        assert!(memchr::memmem::find(&stored, b"GPUDECK_TOKEN=").is_none(), "{file}");
    }
    let mut explicit = afar(&deck, "operator", "submit --env GPUDECK_TOKEN true");
    Ran::from(explicit.output().unwrap()).fails(2, "never passed to a task");
    let sent: gpudeck::api::Program = serde_json::from_str(r#"{"inherited": ["GPUDECK_TOKEN=x", "A=b"]}"#).unwrap();
    assert_eq!(sent.inherited, ["A=b".into()]);
}
