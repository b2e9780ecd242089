//! Looking at an event log: earlier moments, filters, GPU-hours, the timeline and playing.

use futures_util::StreamExt;
use gpudeck::api::{Command, Frame, Selection, TimelineQuery, ViewCommand};
use gpudeck::model::{TaskState, Time};
use serde_json::{Value, json};

use super::logs::LOSS;
use super::{Viewer, column, recording, snapshot};
use crate::harness::Deck;

#[test]
fn at_shows_the_state_of_that_moment() {
    let shown = snapshot(recording(LOSS), "--at 2027-01-02T18:20:35Z");
    assert_eq!(column(&shown["executors"], "state"), ["running", "running"]);
    assert_eq!(
        shown["counts"],
        json!({"pending": 8, "running": 8, "succeeded": 4, "failed": 0, "cancelled": 0, "lost": 0})
    );
    assert_eq!(shown["tasks"][0]["ended_at"], Value::Null);
    assert_eq!(snapshot(recording(LOSS), "--at 16s995ms"), shown);
    assert_eq!(snapshot(recording(LOSS), "--at 1s")["executors"], json!([]));
    assert!(snapshot(recording(LOSS), "--at 1h")["notices"][0].as_str().unwrap().contains("outside the log"));
}

#[test]
fn filters_come_before_the_limit_and_a_cut_is_told() {
    let shown = snapshot(recording(LOSS), "--state failed --limit 4");
    assert_eq!((column(&shown["tasks"], "state"), &shown["cut"]), (vec!["failed"; 4], &json!(["events"])));
    let shown = snapshot(recording(LOSS), "--executor 1 --limit 5");
    assert_eq!((column(&shown["tasks"], "executor"), &shown["cut"][0]), (vec!["1"; 5], &json!("tasks")));
    assert_eq!((column(&shown["executors"], "id"), &shown["counts"]["succeeded"]), (vec!["1"], &json!(20)));

    let viewer = Viewer::log(&recording(LOSS)).unwrap();
    viewer.act(Command::View(ViewCommand::Seek("2027-01-02T18:20:35Z".parse().unwrap()))).unwrap();
    let shown = viewer.wait(viewer.source.snapshot(Selection { per_state: Some(1), ..Selection::default() })).unwrap();
    let states: Vec<_> = shown.tasks.iter().map(|task| task.state).collect();
    assert_eq!(states, [&[TaskState::Running; 8][..], &[TaskState::Pending, TaskState::Succeeded]].concat());
}

#[test]
fn gpu_hours_split_into_held_by_a_task_and_held_with_none() {
    let hour = 3_600_000;
    let events = [
        json!({"Event": "SparkListenerResourceProfileAdded", "Resource Profile Id": 0,
               "Executor Resource Requests": {"gpu": {"Amount": 2}}, "Task Resource Requests": {"gpu": {"Amount": 0.5}}}),
        json!({"Event": "SparkListenerExecutorAdded", "Timestamp": hour, "Executor ID": "0", "Executor Info":
               {"Host": "a", "Total Cores": 4, "Resources": {"gpu": {"addresses": ["0", "1"]}}}}),
        json!({"Event": "SparkListenerStageSubmitted", "Stage Info": {"Stage ID": 0, "Stage Attempt ID": 0,
               "Stage Name": "x", "Number of Tasks": 1, "Resource Profile Id": 0, "Submission Time": hour}}),
        json!({"Event": "SparkListenerTaskEnd", "Stage ID": 0, "Stage Attempt ID": 0, "Task End Reason": {"Reason": "Success"},
               "Task Info": {"Task ID": 0, "Index": 0, "Attempt": 0, "Executor ID": "0", "Launch Time": 2 * hour, "Finish Time": 5 * hour}}),
        json!({"Event": "SparkListenerApplicationEnd", "Timestamp": 6 * hour}),
    ];
    let deck = Deck::new("");
    let log = deck.write("log", events.map(|event| format!("{event}\n")).concat());
    for (at, held, without_task) in [("5h", 1.5, 8.5), ("2h", 0.5, 3.5)] {
        let usage = &snapshot(&log, &format!("--at {at}"))["usage"];
        assert_eq!([&usage["gpu_hours_held"], &usage["gpu_hours_without_task"]], [held, without_task]);
    }
}

#[test]
fn the_timeline_has_every_holding_and_keeps_the_latest() {
    let viewer = Viewer::log(&recording("4.3.0/eventlog/dynamic")).unwrap();
    let timeline = |limit| {
        viewer.wait(viewer.source.timeline(TimelineQuery { from: Time(0), to: Time(i64::MAX), limit })).unwrap()
    };
    let whole = timeline(35);
    let (owned, held): (Vec<_>, Vec<_>) = whole.spans.iter().partition(|span| span.task.is_none());
    assert_eq!((owned.len(), held.len(), whole.whole_from), (5, 30, None));
    for task in held {
        let owner = owned.iter().find(|span| span.executor == task.executor).unwrap();
        assert!(
            task.address == owner.address && task.share == Some(0.5) && owner.from <= task.from && task.to <= owner.to
        );
    }
    let latest = timeline(3);
    assert!(latest.whole_from.is_some() && latest.spans.iter().all(|span| span.executor == "4"));
}

#[test]
fn details_list_the_attempts_at_a_task() {
    let viewer = Viewer::log(&recording(LOSS)).unwrap();
    let details = |id: &str| viewer.wait(viewer.source.details(id.into()));
    let attempts = details("s0.5").unwrap().tasks;
    assert_eq!(attempts.iter().map(|task| task.state).collect::<Vec<_>>(), [TaskState::Failed, TaskState::Succeeded]);
    assert_eq!(attempts[0].reason.as_deref(), Some("ExecutorLostFailure: Command exited with code 137"));
    assert_eq!(details(&attempts[1].id).unwrap().tasks, attempts);
    assert_eq!(details("s0").unwrap().job.counts.succeeded, 20);
    assert!(details("99").unwrap_err().message.contains("no task or stage 99"));
}

#[test]
fn playing_runs_from_the_start_to_the_end_and_stops() {
    let viewer = Viewer::log(&recording(LOSS)).unwrap();
    let steer = |command| viewer.act(Command::View(command));
    let mut frames = viewer.source.watch(Selection::default());
    let mut picture = || loop {
        if let Frame::Snapshot(shown) = viewer.wait(frames.next()).unwrap().unwrap() {
            break (shown.taken_at, shown.summary.replay.unwrap());
        }
    };
    let (at, replay) = picture();
    assert!(at == replay.end && !replay.playing);
    steer(ViewCommand::Speed(0.001)).unwrap();
    steer(ViewCommand::Play).unwrap();
    let (at, replay) = picture();
    assert!(replay.playing && at.since(replay.start).as_secs() < 1);
    steer(ViewCommand::Pause).unwrap();
    assert!(!picture().1.playing);
    steer(ViewCommand::Speed(1000.0)).unwrap();
    steer(ViewCommand::Play).unwrap();
    assert_eq!(std::iter::repeat_with(picture).find(|(_, replay)| !replay.playing).unwrap().0, replay.end);

    assert!(steer(ViewCommand::Speed(f64::NAN)).is_err());
    assert!(viewer.act(Command::Target { count: 1 }).unwrap_err().message.contains("record of the past"));
}
