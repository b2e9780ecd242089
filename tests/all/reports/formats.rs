//! Each format, drawn from snapshots made to order.

use clap::ValueEnum;
use gpudeck::api::{AddressView, Details, Snapshot, TaskView};
use gpudeck::model::TaskState;
use gpudeck::report::{self, CsvTable, Length};
use serde_json::{Value, json};

use super::judges::*;
use super::scene::*;

fn text(snapshot: &Snapshot, length: Length) -> String {
    report::text(snapshot, snapshot, &found(snapshot), length)
}

fn json_line(snapshot: &Snapshot) -> String {
    String::from_utf8(report::json(snapshot, &found(snapshot)).unwrap()).unwrap()
}

fn sheet(snapshot: &Snapshot, table: CsvTable) -> Vec<Vec<String>> {
    records(report::csv(snapshot, &found(snapshot), table, true).unwrap())
}

fn retried(name: &str) -> Details {
    let mut snapshot = busy_host(name);
    let now = snapshot.tasks.remove(1);
    let reason = Some("exited with code 3".into());
    let (started_at, ended_at) = (Some(minutes_ago(199)), Some(minutes_ago(192)));
    let first = TaskView { state: TaskState::Failed, exit_code: Some(3), reason, started_at, ended_at, ..now.clone() };
    Details { job: snapshot.jobs.remove(1), tasks: vec![first, now], facts: vec![("directory".into(), name.into())] }
}

#[test]
fn the_text_shows_who_holds_what_and_what_waits() {
    insta::assert_snapshot!(text(&busy_host("words"), Length::Brief));
}

#[test]
fn the_executor_list_has_the_requests_too() {
    insta::assert_snapshot!(report::executors(&busy_host("words")));
}

#[test]
fn details_give_the_state_first_and_then_every_attempt() {
    insta::assert_snapshot!(report::details(&retried("words"), NOW));
}

#[test]
fn a_brief_text_folds_a_large_map_and_long_lists_and_says_so() {
    let gpus = || vec![gpu("0", 1.0, &["1.0"]), gpu("1", 0.5, &["2.0"]), gpu("2", 0.0, &[])];
    let mut snapshot = with_executors((0..30).map(|id| executor(&id.to_string(), gpus())).collect());
    snapshot.jobs = (0..30).map(|id| waiting(&id.to_string(), "sweep", "1", "its turn")).collect();
    let (brief, full) = (text(&snapshot, Length::Brief), text(&snapshot, Length::Full));
    assert_eq!((brief.matches("#+.  1.5 of 3").count(), brief.matches("its turn").count()), (30, 20), "{brief}");
    assert_eq!((full.matches("####.... 0.5").count(), full.matches("its turn").count()), (30, 30), "{full}");
    assert!(brief.contains("--all lists more") && !full.contains("--all"));
}

#[test]
fn an_unknown_share_is_never_shown_as_free() {
    let snapshot =
        with_executors(vec![executor("1", vec![AddressView { used: None, tasks: None, ..gpu("0", 0.0, &[]) }])]);
    let text = text(&snapshot, Length::Brief);
    assert!(text.contains("unknown") && !text.contains(" held"), "{text}");
    assert!(json_line(&snapshot).contains(r#""used":null,"tasks":null"#));
    assert!(!report::prometheus(&snapshot, &[]).contains("held_ratio"));
}

#[test]
fn hostile_text_stays_plain_and_adds_no_line() {
    let all = |name| {
        let snapshot = busy_host(name);
        [text(&snapshot, Length::Full), report::executors(&snapshot), report::details(&retried(name), NOW)]
    };
    for (hostile, tame) in all(HOSTILE).iter().zip(all("tame")) {
        is_plain(hostile);
        assert_eq!(hostile.lines().count(), tame.lines().count());
        assert_eq!(hostile.matches(r"=1+1\u{1b}[2J").count(), tame.matches("tame").count());
    }
}

#[test]
fn json_is_one_plain_line_that_reads_back_as_it_was() {
    let snapshot = busy_host(&format!("{HOSTILE} 訓練 🚀"));
    let line = json_line(&snapshot);
    is_plain(&line);
    assert_eq!(line.lines().count(), 1);
    assert_eq!(serde_json::from_str::<Snapshot>(&line).unwrap(), snapshot);
}

#[test]
fn whole_shares_print_without_a_fraction() {
    let line = json_line(&busy_host("x"));
    for share in [r#""used":0,"#, r#""used":0.5,"#, r#""used":1,"#] {
        assert!(line.contains(share), "{share} in {line}");
    }
}

#[test]
fn the_published_schema_is_the_one_that_the_types_give() {
    let schema = serde_json::to_string_pretty(&report::schema()).unwrap() + "\n";
    if std::env::var_os("GPUDECK_BLESS").is_some() {
        std::fs::write(SCHEMA_FILE, &schema).unwrap();
    }
    assert!(std::fs::read_to_string(SCHEMA_FILE).unwrap() == schema, "run this test with GPUDECK_BLESS=1");
}

#[test]
fn the_schema_accepts_a_snapshot_and_refuses_a_wrong_one() {
    let mut document: Value = serde_json::from_str(&json_line(&busy_host(HOSTILE))).unwrap();
    assert_eq!(schema_faults(&document), None);
    document["alerts"][0]["kind"] = json!("bored");
    assert!(schema_faults(&document).is_some());
}

#[test]
fn no_cell_of_any_table_opens_a_formula() {
    for name in [HOSTILE, "+1+1", "-1+1", "@SUM(1)", " =1", "\t=1", "\r=1", "＝1"] {
        for &table in CsvTable::value_variants() {
            let rows = sheet(&busy_host(name), table);
            assert!(rows.len() > 1, "{table:?}");
            for cell in rows.iter().flatten().filter(|cell| *cell != "-1") {
                is_plain(cell);
                assert!(!cell.trim_start().starts_with(['=', '+', '-', '@', '＝']), "{cell:?} in {table:?}");
            }
        }
    }
}

#[test]
fn csv_keeps_commas_quotes_and_negative_numbers() {
    let rows = sheet(&busy_host("a, \"b\""), CsvTable::Jobs);
    let column = |name: &str| rows[0].iter().position(|title| title == name).unwrap();
    assert_eq!([&rows[1][column("priority")], &rows[2][column("name")]], ["-1", "a, \"b\""]);
    assert_eq!(rows[2][column("gpu_hours_held")], "3.2");
}

#[test]
fn an_empty_table_still_has_its_header() {
    for &table in CsvTable::value_variants() {
        assert_eq!(sheet(&with_executors(Vec::new()), table), sheet(&busy_host("x"), table)[..1]);
    }
}

#[test]
fn metrics_carry_the_snapshots_numbers_in_base_units() {
    let snapshot = busy_host("words");
    insta::assert_snapshot!(report::prometheus(&snapshot, &found(&snapshot)));
}

#[test]
fn names_add_no_line_to_the_metrics() {
    let metrics = |snapshot: Snapshot| report::prometheus(&snapshot, &found(&snapshot));
    let hostile = metrics(busy_host(HOSTILE));
    is_plain(&hostile);
    assert_eq!(hostile.lines().count(), metrics(busy_host("tame")).lines().count());
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_whatever_the_names() {
    let metrics = |snapshot: Snapshot| report::prometheus(&snapshot, &found(&snapshot));
    promtool_accepts(&metrics(busy_host(HOSTILE)));
    promtool_accepts(&metrics(with_executors(Vec::new())));
}
