use std::fs::File;

use crate::harness::{Deck, eventually, gate};
use crate::remote::{Joined, listening};

/// What `logs` prints where both streams go to one place, as on a terminal.
fn merged(deck: &Deck, options: &str) -> String {
    let file = File::create(deck.dir().join("merged")).unwrap();
    let mut logs = deck.command(format!("logs {options}").split(' '));
    assert!(logs.stdout(file.try_clone().unwrap()).stderr(file).status().unwrap().success());
    deck.read("merged")
}

#[test]
fn both_streams_are_replayed_in_order_across_attempts() {
    let deck = Deck::started(1, "");
    // Each line is written once the one before is in its file.
    let script = r#"say() { echo $1$GPUDECK_ATTEMPT >&$2; until grep -qs $1 home/logs/1/0.$GPUDECK_ATTEMPT.std*; do sleep 0.01; done; }
        say a 2; say b 1; say c 2; say d 1; say e 2; exit 1"#;
    deck.submit("--retries 1", script);
    deck.sh("wait 1").fails(1, "1 failed");
    assert_eq!(merged(&deck, "1").replace('\n', " "), "a1 b1 c1 d1 e1 a2 b2 c2 d2 e2 ");
    assert_eq!(merged(&deck, "1.0 --tail 3"), "c2\nd2\ne2\n");
    assert_eq!(merged(&deck, "1 --stdout --tail 3"), "d1\nb2\nd2\n");
    assert_eq!(merged(&deck, "1 --tail 0"), "");
    assert_eq!(deck.sh("logs 1").out, "b1\nd1\nb2\nd2\n");
    // Logs of 0.1.0 have no order.
    std::fs::remove_file(deck.home.join("logs/1/0.1.order")).unwrap();
    assert!(merged(&deck, "1").starts_with("b1\nd1\na1\nc1\ne1\na2\nb2\n"));
}

#[test]
fn a_remote_tasks_order_reaches_the_core() {
    let deck = listening("");
    let _executor = Joined::start(&deck, "GPU-far");
    deck.submit("", &format!("echo a >&2; {}; echo b", gate("go")));
    eventually("its first line", || (merged(&deck, "1") == "a\n").then_some(()));
    deck.write("go", "");
    deck.sh("wait 1").ok();
    assert_eq!(merged(&deck, "1"), "a\nb\n");
}

#[test]
fn a_long_tail_is_whole_and_why_shows_a_failures_last_lines() {
    let deck = Deck::started(1, "");
    deck.submit("", r"seq 100000; printf '10%%\r55%%\r\033[31m99%%\033[0m\n' >&2; exit 1");
    deck.sh("wait 1").fails(1, "1 failed");
    assert!(
        deck.sh("logs 1 --stdout --tail 50000")
            .ok()
            .lines()
            .map(|line| line.parse::<u32>().unwrap())
            .eq(50_001..=100_000)
    );
    deck.submit("", r"printf '10%%\r55%%\r\033[31m99%%\033[0m\nError: no\n' >&2; exit 1");
    deck.sh("wait 2").fails(1, "1 failed");
    assert!(deck.sh("why 2").ok().ends_with("Last lines of 2.0\n  99%\n  Error: no"));
    deck.sh("run echo hello").ok();
    deck.sh("logs 3").fails(0, "its output went to that command");
}

#[test]
fn following_a_sweep_shows_every_task_at_once_with_its_id() {
    let deck = Deck::started(2, "");
    deck.submit("--array 1-3", &format!(r"printf '1%%\r100%%\n'; {}; printf end >&2", gate("go")));
    let (out, err) = (File::create(deck.dir().join("out")).unwrap(), File::create(deck.dir().join("err")).unwrap());
    let mut follower = deck.command(["logs", "1", "-f"]).stdout(out).stderr(err).spawn().unwrap();
    eventually("two tasks' lines", || (deck.read("out").lines().count() == 2).then_some(()));
    deck.write("go", "");
    assert!(follower.wait().unwrap().success());
    let text = deck.read("out") + &deck.read("err");
    let mut lines: Vec<&str> = text.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["1.1: 100%", "1.1: end", "1.2: 100%", "1.2: end", "1.3: 100%", "1.3: end"]);
}

#[test]
fn output_goes_to_a_file_in_its_folder_until_a_cancelled_tasks_last_words() {
    let deck = Deck::started(1, "");
    deck.sh("submit --wait --grid to=../up,.. --output out/{to}/{job}.{index} echo {to}").ok();
    assert_eq!([deck.read("out/.._up/1.0"), deck.read("out/__/1.1")], ["../up\n", "..\n"]);
    assert_eq!(deck.sh("logs 1.1").ok(), "..");

    deck.submit("--output last", &format!("trap 'sleep 0.2; echo saved; exit' TERM; echo up; {} & wait", gate("go")));
    eventually("its first line", || (deck.read("last") == "up\n").then_some(()));
    deck.sh("cancel 2").ok();
    deck.reaches("2.0", "cancelled");
    assert_eq!([deck.read("last"), deck.sh("logs 2").out], ["up\nsaved\n"; 2]);

    deck.sh("submit --wait --output last/file true").fails(1, "did not succeed");
    assert!(deck.sh("why 3").ok().contains("its output can't be written to"));
}
