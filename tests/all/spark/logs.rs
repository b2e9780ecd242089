//! Event logs as they are found: rolled, compacted, damaged, resaved, or not logs at all.

use gpudeck::api::TimelineQuery;
use gpudeck::model::Time;
use serde_json::{Value, json};

use super::{Viewer, column, recording, run, snapshot};
use crate::harness::{Deck, row};

pub const LOSS: &str = "3.5.10/eventlog/executor-loss/app-20270102182019-0001";

fn lines() -> Vec<String> {
    std::fs::read_to_string(recording(LOSS)).unwrap().lines().map(|line| format!("{line}\n")).collect()
}

fn without_notices(mut shown: Value) -> (Value, String) {
    let notices = shown["notices"].take().to_string();
    (shown, notices)
}

fn clean() -> Value {
    without_notices(snapshot(recording(LOSS), "")).0
}

#[test]
fn a_resaved_log_gives_the_same_result() {
    let sorted_keys = lines().iter().map(|line| format!("{}\n", line.parse::<Value>().unwrap())).collect::<String>();
    let windows = format!("\u{feff}{}", lines().join("\n").replace('\n', "\r\n"));
    let deck = Deck::new("");
    for text in [sorted_keys, windows, lines().concat().trim_end().into()] {
        assert_eq!(without_notices(snapshot(deck.write("log", text), "")), (clean(), "[]".into()));
    }
}

#[test]
fn unknown_events_and_damaged_lines_are_passed_over_with_a_count() {
    let mut lines = lines();
    let strangers = [
        r#"{"Event":"com.acme.Tick"}"#,
        r#"{"Event":"com.acme.Tick"}"#,
        "\0\0junk",
        r#"{"Event":"SparkListenerTaskEnd"}"#,
        "[]",
    ];
    lines.splice(9..9, strangers.map(|line| format!("{line}\n")));
    let (shown, notices) = without_notices(snapshot(Deck::new("").write("log", lines.concat()), ""));
    assert_eq!(shown, clean());
    assert!(notices.contains("3 damaged lines") && notices.contains("2 events of unknown type, such as com.acme.Tick"));
}

#[test]
fn a_line_of_any_length_is_passed_over() {
    let mut lines = lines();
    let plan = |megabytes: usize| {
        let name = "org.apache.spark.sql.execution.ui.SparkListenerSQLExecutionStart";
        format!(r#"{{"Event":"{name}","plan":"{}"}}{}"#, "x".repeat(megabytes << 20), '\n')
    };
    lines.splice(9..9, [plan(1), plan(65)]);
    let shown = snapshot(Deck::new("").write("log", lines.concat()), "");
    assert_eq!(without_notices(shown), (clean(), r#"["passed over 1 damaged line"]"#.into()));
}

#[test]
fn rolled_files_are_read_in_order_of_number() {
    let deck = Deck::new("");
    let folder = deck.dir().join("eventlog_v2_app-1");
    std::fs::create_dir(&folder).unwrap();
    let part = |number: usize, end: &str| folder.join(format!("events_{number}_app-1.zstd{end}"));
    let write =
        |path, lines: &[String]| std::fs::write(path, zstd::encode_all(lines.concat().as_bytes(), 1).unwrap()).unwrap();
    let lines = lines();
    lines.chunks(6).enumerate().for_each(|(place, chunk)| write(part(place + 1, ""), chunk));
    assert!(part(11, "").exists());
    assert_eq!(without_notices(snapshot(&folder, "")), (clean(), "[]".into()));

    std::fs::remove_file(part(5, "")).unwrap();
    assert_eq!(snapshot(&folder, "")["notices"], json!(["this rolling log lacks 1 file"]));
    write(part(5, ".compact"), &lines[..30]);
    let compacted = snapshot(&folder, "");
    assert_eq!((&compacted["counts"], &compacted["usage"]["gpu_hours_held"]), (&clean()["counts"], &Value::Null));
    assert!(compacted["notices"].to_string().contains("compacted"));
}

#[test]
fn a_folder_of_logs_needs_a_choice() {
    let deck = Deck::new("");
    deck.write("app-1", lines().concat());
    deck.write("app-12.inprogress", lines()[..8].concat());
    run(deck.dir(), "").fails(2, "holds 2 event logs");
    assert_eq!(snapshot(deck.dir(), "--spark-app app-1")["counts"]["succeeded"], 20);
    run(deck.dir(), "--spark-app app-3").fails(2, "holds no Spark event log of app-3");
}

#[test]
fn what_is_not_a_log_is_named_as_such() {
    let deck = Deck::new("");
    let files: [(&[u8], &str); 4] = [
        (b"", "is not a Spark event log"),
        (b"{\"name\":\"gpu\"}\nhello\n", "is not a Spark event log"),
        (b"PK\x03\x04....", "unzip it first"),
        (b"ZV\x01.......", "lzf"),
    ];
    for (bytes, words) in files {
        run(deck.write("file", bytes), "").fails(2, words);
    }
    run(deck.dir().join("absent"), "").fails(3, "No such file");
    run(recording(LOSS), "--at noon").fails(2, "2027-01-02T10:00:00Z");
}

#[test]
fn tasks_whose_executor_died_have_failed_though_the_log_stops_there() {
    let mut lines = lines();
    lines.retain(|line| !line.contains("ExecutorLostFailure"));
    lines.truncate(lines.iter().position(|line| line.contains("ExecutorRemoved")).unwrap() + 1);
    let shown = snapshot(Deck::new("").write("log", lines.concat()), "--state failed");
    assert_eq!(column(&shown["tasks"], "executor"), ["1"; 4]);
}

#[test]
fn a_task_whose_output_is_lost_stays_succeeded_and_its_index_waits_again() {
    let mut lines = lines();
    let first_end = lines.iter().position(|line| line.contains("TaskEnd")).unwrap();
    lines.truncate(first_end + 1);
    lines.push(lines[first_end].replace(r#""Reason":"Success""#, r#""Reason":"Resubmitted""#));
    let shown = snapshot(Deck::new("").write("log", lines.concat()), "");
    assert_eq!([&row(&shown, "tasks", "1")["state"], &row(&shown, "tasks", "s0.1")["state"]], ["succeeded", "pending"]);
}

#[test]
fn no_damage_to_a_real_log_crashes_the_reader() {
    let (deck, mut random) = (Deck::new(""), fastrand::Rng::with_seed(1));
    let small: String = lines().into_iter().filter(|line| line.len() < 10_000).collect();
    let packed = [
        "3.5.10/eventlog/lz4/app-20270102182158-0003.lz4",
        "3.5.10/eventlog/snappy/app-20270102182212-0004.snappy",
        "4.3.0/eventlog/static/eventlog_v2_app-20270102181950-0000/events_1_app-20270102181950-0000.zstd",
    ];
    let mut opened = 0;
    for whole in packed.map(|name| std::fs::read(recording(name)).unwrap()).into_iter().chain([small.into_bytes()]) {
        for _ in 0..25 {
            let mut bytes = whole[..random.usize(whole.len() / 2..whole.len() * 2).min(whole.len())].to_vec();
            for _ in 0..random.usize(..4) {
                let place = random.usize(..bytes.len());
                bytes[place] = random.u8(..);
            }
            opened += survives(&deck, bytes);
        }
    }
    assert!(opened > 60, "{opened}");
}

#[test]
fn no_number_in_a_log_crashes_the_reader() {
    let (deck, mut random) = (Deck::new(""), fastrand::Rng::with_seed(2));
    let small: String = lines().into_iter().filter(|line| line.len() < 10_000 && !line.contains("Success")).collect();
    let extremes = ["0", "-1", "4294967295", "9223372036854775807", "-9223372036854775808", "1e300"];
    for _ in 0..60 {
        let parts = small.split_inclusive(':').map(|part| {
            let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
            let changes = rest.len() < part.len() && random.u8(..20) == 0;
            if changes { format!("{}{rest}", random.choice(extremes).unwrap()) } else { part.into() }
        });
        assert_eq!(survives(&deck, parts.collect::<String>()), 1);
    }
}

/// 1 if the log opens, and then every view of it must work.
fn survives(deck: &Deck, bytes: impl AsRef<[u8]>) -> u32 {
    let Ok(viewer) = Viewer::log(&deck.write("log", bytes)) else { return 0 };
    let shown = viewer.snapshot().unwrap();
    if let Some(task) = shown.tasks.first() {
        viewer.wait(viewer.source.details(task.id.clone())).unwrap();
    }
    viewer.wait(viewer.source.timeline(TimelineQuery { from: Time(0), to: shown.taken_at, limit: 10 })).unwrap();
    1
}
