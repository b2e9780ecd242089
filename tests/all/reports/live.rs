//! `snapshot` on the real binary and a real core.

use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::judges::*;
use super::scene::HOSTILE;
use crate::harness::{Deck, eventually};

/// Two GPUs: job 1 failed, four tasks of job 2 run, and its other 96 wait with shares too scattered for them.
fn busy(name: &str) -> Deck {
    let deck = Deck::started(2, "");
    assert_eq!(deck.sh("submit --wait --name Broken -- false").code, 1);
    deck.run(["submit", "--name", name, "--gpus", "0.4", "--array", "1-100", "--", "sh", "-c", "sleep 600", name]).ok();
    deck.until("four tasks running", |now| now["counts"]["running"] == 4);
    deck
}

fn json_of(deck: &Deck, options: &str) -> Value {
    serde_json::from_str(&deck.sh(&format!("snapshot --format json {options}")).ok()).unwrap()
}

/// Its standard error goes to the file `notes`.
fn watching(deck: &Deck, format: &str) -> (Child, Lines<BufReader<ChildStdout>>) {
    let mut command = deck.command(["snapshot", "--watch", "20ms", "--format", format]);
    let notes = std::fs::File::create(deck.dir().join("notes")).unwrap();
    let mut child = command.stdout(Stdio::piped()).stderr(notes).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    (child, lines)
}

#[test]
fn with_no_core_it_exits_3_and_starts_none() {
    let deck = Deck::new("");
    deck.sh("snapshot").fails(3, "no core");
    deck.sh("snapshot --watch 1s").fails(3, "no core");
    assert!(!deck.home.join("core.sock").exists());
}

#[test]
fn bad_options_are_refused_with_the_right_ones() {
    let deck = Deck::new("");
    for (options, words) in [
        ("--watch 0", "shortest interval is 10ms"),
        ("--watch often", "like 5s"),
        ("--fail-on idel", "'idle'"),
        ("--state done", "succeeded"),
        ("--table jobs --format json", "--format csv"),
        ("--size 0x10", "like 120x36"),
        ("--size 80", "like 120x36"),
        ("--theme light --format json", "for --format svg"),
        ("--all --limit 3", "cannot be used with"),
    ] {
        deck.sh(&format!("snapshot {options}")).fails(2, words);
    }
}

#[test]
fn a_hostile_name_stays_text_in_every_format() {
    let deck = busy(HOSTILE);
    let print = |options: &str| {
        let text = deck.sh(&format!("snapshot {options}")).ok();
        is_plain(&text);
        assert!(text.contains("=1+1"), "{options}: {text}");
        text + "\n"
    };
    print("--all");
    assert_eq!(schema_faults(&serde_json::from_str(&print("--format json")).unwrap()), None);
    print("--format prometheus");
    assert!(!print("--format svg").contains("<b a="));
    for table in ["tasks", "jobs"] {
        assert!(records(print(&format!("--table {table}"))).iter().flatten().all(|cell| !cell.starts_with('=')));
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_a_live_cores_metrics() {
    promtool_accepts(&(busy(HOSTILE).sh("snapshot --format prometheus").ok() + "\n"));
}

#[test]
fn the_core_serves_the_metrics_that_snapshot_prints() {
    let deck = busy(HOSTILE);
    let mut socket = UnixStream::connect(deck.home.join("core.sock")).unwrap();
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let response = std::io::read_to_string(socket).unwrap();
    let served = response.split_once("\r\n\r\n").unwrap().1;
    let series = |text: &str| Vec::from_iter(text.lines().map(|line| line.rsplit_once(' ').unwrap().0.to_owned()));
    assert_eq!(series(served), series(&deck.sh("snapshot --format prometheus").ok()));
    assert!(served.contains("gpudeck_tasks{state=\"pending\"} 96"), "{served}");
}

#[test]
fn the_picture_has_the_size_and_theme_asked_for_and_shows_any_source() {
    let deck = busy("sweep");
    let usual = deck.sh("snapshot --format svg").ok();
    assert!(
        usual.contains(r#"width="1104" height="672""#) && usual.contains(">2.4<") && usual.contains(">2.5-100<"),
        "{usual}"
    );
    let chosen = deck.sh("snapshot --size 80x24 --theme Light").ok();
    assert!(chosen.contains(r##"<rect width="744" height="456" rx="8" fill="#fbfaf7""##), "{chosen}");
    deck.sh("snapshot --theme lihgt").fails(2, "choose default, dark, light");
    let log = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/all/spark/recordings/4.3.0/eventlog/in-progress/eventlog_v2_app-20270102181950-0000"
    );
    let spark = deck.run(["snapshot", "--format", "svg", "--spark", log]).ok();
    assert!(spark.contains(">Executor 0<") && spark.contains(">Running<"), "{spark}");
}

#[test]
fn limits_and_filters_narrow_the_lists_but_not_the_counts_or_the_alerts() {
    let deck = busy("sweep");
    for (options, tasks, cut) in [
        ("", 101, false),
        ("--all", 101, false),
        ("--limit 3", 3, true),
        ("--limit 0", 0, true),
        ("--state RUNNING", 4, false),
        ("--state failed --limit 1", 1, false),
        ("--job 2", 100, false),
        ("--name broken", 1, false),
        ("--executor 1 --job 2", 4, false),
        ("--executor 9", 0, false),
    ] {
        let seen = json_of(&deck, options);
        assert_eq!(seen["tasks"].as_array().unwrap().len(), tasks, "{options}");
        assert_eq!(seen["cut"].as_array().unwrap().contains(&json!("tasks")), cut, "{options}");
        assert_eq!(
            (&seen["counts"]["pending"], &seen["alerts"][0]["kind"]),
            (&json!(96), &json!("scattered")),
            "{options}"
        );
    }
    let cut = deck.sh("snapshot --format csv --limit 3");
    assert!(records(&cut.out).len() == 4 && cut.err.contains("--all"), "{}{}", cut.out, cut.err);
}

#[test]
fn the_text_has_one_line_for_a_waiting_array_and_lists_tasks_when_asked() {
    let deck = busy("sweep");
    let text = deck.sh("snapshot").ok();
    assert!(text.contains("2.5-100") && text.contains("1.6 of 2 held") && text.lines().count() < 40, "{text}");
    assert!(!text.contains("0.000"), "{text}");
    let failed = deck.sh("snapshot --state failed").ok();
    assert!(failed.lines().any(|line| line.contains("1.0") && line.contains("Broken  failed")), "{failed}");
}

#[test]
fn a_script_fails_only_on_the_kinds_that_it_names() {
    let deck = busy("sweep");
    deck.sh("snapshot --fail-on idle,lost-gpu").ok();
    for options in ["--fail-on", "--fail-on any", "--fail-on idle,Scattered", "--fail-on scattered --watch 1h"] {
        let ran = deck.sh(&format!("snapshot {options}"));
        assert!(ran.out.contains("Waiting"));
        ran.fails(1, "scattered: job 2 sweep needs 0.4 GPUs");
    }
    deck.sh("cancel 2").ok();
    deck.sh("snapshot --fail-on").ok();
}

#[test]
fn a_job_that_waits_for_another_is_not_called_scattered() {
    let deck = Deck::started(2, "");
    deck.sh("submit --gpus 0.4 --array 1-4 -- sleep 600").ok();
    deck.sh("submit --gpus 0.4 --after 1 -- true").ok();
    assert_eq!(deck.until("four tasks running", |now| now["counts"]["running"] == 4)["alerts"], json!([]));
}

#[test]
fn a_watch_outlives_its_core_and_ends_quietly_with_its_pipe() {
    let deck = Deck::started(1, "");
    let (mut child, mut lines) = watching(&deck, "json");
    lines.next().unwrap().unwrap();
    let reader = std::thread::spawn(move || {
        lines.any(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["counts"]["succeeded"] == 1)
    });
    deck.sh("core stop").ok();
    eventually("a note of the loss", || deck.read("notes").contains("still watching").then_some(()));
    deck.sh("core start").ok();
    deck.sh("submit -- true").ok();
    assert!(reader.join().unwrap(), "{}", deck.read("notes"));
    assert!(child.wait().unwrap().success());
    assert_eq!(deck.read("notes").lines().count(), 2, "{}", deck.read("notes"));
}

#[test]
fn watched_csv_has_one_header() {
    let deck = Deck::started(1, "");
    deck.sh("submit -- sleep 600").ok();
    let (mut child, lines) = watching(&deck, "csv");
    let rows = records(lines.take(4).map(|line| line.unwrap() + "\n").collect::<String>());
    assert_eq!(rows.iter().map(|row| &row[0]).collect::<Vec<_>>(), ["id", "1.0", "1.0", "1.0"]);
    assert!(child.wait().unwrap().success());
}
