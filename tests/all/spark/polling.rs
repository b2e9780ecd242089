//! A live application that changes: paging, how little is asked again, and its end.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use gpudeck::api::{Frame, Selection};
use gpudeck::model::TaskState;
use gpudeck::source::spark::Access;
use serde_json::{Value, json};

use super::server::{Response, Server, recorded};
use super::{Viewer, column, snapshot};

const RECORDING: &str = "4.3.0/rest/half-gpu";

/// The recording's stage 1, grown to 5,000 tasks.
struct Stage {
    /// The indices that Spark still lists. A task's id is its index plus 100.
    listed: Range<u64>,
    running: Vec<u64>,
    heeds_queries: bool,
    is_gone: bool,
}

fn driver(listed: Range<u64>, running: &[u64]) -> (Server, Arc<Mutex<Stage>>) {
    let shared = Arc::new(Mutex::new(Stage { listed, running: running.into(), heeds_queries: true, is_gone: false }));
    let stage = shared.clone();
    let server = Server::new(move |request| {
        let stage = stage.lock().unwrap();
        let mut reply = recorded(RECORDING, &request.path);
        if stage.is_gone {
            return Response::Body("<html>the application has finished</html>".into());
        } else if let Some(stages) = reply.as_mut().filter(|_| request.path.ends_with("/stages")) {
            let (running, done) = (stage.running.len() as u64, stage.listed.end - stage.running.len() as u64);
            let counters = [
                ("numTasks", 5000),
                ("numActiveTasks", running),
                ("numCompleteTasks", done),
                ("numCompletedIndices", done),
            ];
            counters.into_iter().for_each(|(name, count)| stages[0][name] = count.into());
        } else if request.path.ends_with("/1/0/taskList") {
            let offset = request
                .query
                .split_once("offset=")
                .filter(|_| stage.heeds_queries)
                .map_or(0, |it| it.1.parse().unwrap());
            let row = |index: u64| {
                let status = if stage.running.contains(&index) { "RUNNING" } else { "SUCCESS" };
                json!({"taskId": index + 100, "index": index, "attempt": 0, "executorId": "0", "status": status,
                       "launchTime": "2027-01-02T18:20:10.000GMT", "duration": index})
            };
            reply = Some(stage.listed.clone().skip(offset).take(1000).map(row).collect::<Value>());
        }
        reply.into()
    });
    (server, shared)
}

fn pages_asked(server: &Server, stage: u32) -> Vec<String> {
    let asked = server.requests().into_iter().filter(|it| it.path.ends_with(&format!("/{stage}/0/taskList")));
    asked.map(|request| request.query).collect()
}

#[test]
fn every_page_of_tasks_is_read() {
    for started in [2000, 2500] {
        let (server, _) = driver(0..started, &[1999]);
        let shown = snapshot(&server.url, "--all --job s1");
        assert_eq!((column(&shown["tasks"], "id").len(), &shown["cut"]), (5000, &json!([])));
        assert_eq!(
            (&shown["tasks"][0]["id"], &shown["tasks"][1]["id"]),
            (&json!("2099"), &json!(format!("s1.{started}")))
        );
    }
}

#[test]
fn a_server_that_ignores_offsets_gives_exact_counts_and_a_cut_list() {
    let (server, stage) = driver(0..2500, &[7]);
    stage.lock().unwrap().heeds_queries = false;
    let shown = snapshot(&server.url, "--all");
    assert_eq!((&shown["counts"]["succeeded"], &shown["counts"]["pending"]), (&json!(2499 + 8), &json!(2500)));
    assert_eq!((&shown["cut"], &shown["usage"]["gpu_hours_held"]), (&json!(["tasks"]), &Value::Null));
}

#[test]
fn a_later_poll_asks_only_for_pages_that_can_have_changed() {
    let (server, stage) = driver(0..3500, &[1500, 3499]);
    let viewer = Viewer::live(&server.url, Access::default()).unwrap();
    viewer.snapshot().unwrap();
    server.requests();
    stage.lock().unwrap().running = vec![3499];
    viewer.until("the task end", |shown| shown.summary.counts.running == 1);
    let asked: Vec<_> = server.requests().into_iter().map(|it| format!("{}?{}", it.path, it.query)).collect();
    let parts: Vec<_> = asked.iter().filter_map(|url| url.split_once("-0000/")).map(|(_, part)| part).collect();
    let page = |offset| format!("stages/1/0/taskList?length=1000&offset={offset}");
    assert_eq!(parts, ["stages?", &page(1000), &page(3000), "allexecutors?"]);
}

#[test]
fn an_ended_stage_is_read_only_when_its_tasks_are_wanted() {
    let (server, _) = driver(0..10, &[9]);
    assert_eq!(snapshot(&server.url, "--state running")["counts"]["succeeded"], 9 + 8);
    assert!(pages_asked(&server, 0).is_empty());
    let viewer = Viewer::live(&server.url, Access::default()).unwrap();
    assert_eq!(viewer.wait(viewer.source.details("3".into())).unwrap().job.id, "s0");
    assert_eq!(pages_asked(&server, 0), ["length=1000"]);
}

#[test]
fn no_task_is_missed_when_spark_drops_old_ones() {
    let (server, stage) = driver(0..2100, &[2099]);
    let viewer = Viewer::live(&server.url, Access::default()).unwrap();
    viewer.snapshot().unwrap();
    *stage.lock().unwrap() = Stage { listed: 1500..2600, running: vec![2300], heeds_queries: true, is_gone: false };
    let shown = viewer.until("the new tasks", |shown| shown.summary.counts.pending == 2400);
    let running: Vec<_> =
        shown.tasks.iter().filter(|task| task.state == TaskState::Running).map(|task| &task.id).collect();
    assert_eq!(running, ["2400"]);
    assert_eq!(shown.jobs[0].waiting.as_deref(), Some("2600-4999"));
}

#[test]
fn a_watch_reports_the_end_of_the_application_and_recovers() {
    let (server, stage) = driver(0..10, &[9]);
    let viewer = Viewer::live(&server.url, Access::default()).unwrap();
    let mut frames = viewer.source.watch(Selection::default());
    let mut next = || viewer.wait(frames.next()).unwrap();
    assert!(matches!(next(), Ok(Frame::Snapshot(_))));
    assert!(matches!(next(), Ok(Frame::Delta(_))));
    stage.lock().unwrap().is_gone = true;
    let fault = std::iter::repeat_with(&mut next).find_map(Result::err).unwrap();
    assert!(fault.exit_code() == 3 && fault.message.contains("has ended, open its event log"), "{fault}");
    stage.lock().unwrap().is_gone = false;
    assert!(matches!(std::iter::repeat_with(next).find_map(Result::ok), Some(Frame::Snapshot(_))));
}
