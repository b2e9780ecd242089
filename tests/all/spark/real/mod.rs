//! Real Spark with the plugin. `.ci/clusters spark` installs it and runs these.

mod rig;

use std::io::Read;

use gpudeck::api::{Ability, Command, Snapshot};
use gpudeck::model::{Address, ErrorKind, ExecutorState, GPU, TaskState};

use super::{Viewer, snapshot};
use crate::harness::eventually;
use rig::{Rig, TOKEN};

fn live(shown: &Snapshot) -> Vec<&str> {
    shown.executors.iter().filter(|executor| executor.ended_at.is_none()).map(|executor| executor.id.as_str()).collect()
}

fn kill(id: &str, force: bool, replace: bool) -> Command {
    Command::Kill { ids: vec![id.into()], force, replace }
}

fn request(count: u32) -> Command {
    Command::Request { count, gpus: None }
}

#[track_caller]
fn assert_refused(viewer: &Viewer, command: Command, words: &str) {
    let fault = viewer.act(command).unwrap_err();
    assert!(fault.exit_code() == 2 && fault.message.contains(words), "{fault}");
}

/// Waits for `count` running tasks. Each must be shown, in the list and on the map, where it saw itself.
#[track_caller]
fn assert_true_addresses(rig: &Rig, viewer: &Viewer, count: usize) -> Snapshot {
    let running = |shown: &Snapshot| {
        shown.tasks.iter().filter(|task| task.state == TaskState::Running).cloned().collect::<Vec<_>>()
    };
    let shown = viewer.until("the tasks' addresses", |shown| {
        running(shown).len() == count && running(shown).iter().all(|task| task.addresses.is_some())
    });
    for task in running(&shown) {
        let seen: Vec<Address> =
            eventually("the task's report", || serde_json::from_str(&rig.deck.read(&format!("seen/{}", task.id))).ok());
        assert_eq!(task.addresses.unwrap()[GPU], seen, "task {}", task.id);
        let executor = shown.executors.iter().find(|executor| Some(&executor.id) == task.executor.as_ref()).unwrap();
        let on_map = executor.resources[GPU].iter().filter(|it| it.tasks.as_ref().unwrap().contains(&task.id));
        assert_eq!(on_map.map(|it| it.address.clone()).collect::<Vec<_>>(), seen);
    }
    shown
}

fn page(viewer: &Viewer, url: &str) -> String {
    viewer.wait(async { reqwest::Client::builder().no_proxy().build()?.get(url).send().await?.text().await }).unwrap()
}

fn with_a_fixed_number_of_executors(version: &str) {
    let mut rig = Rig::start(version);
    let ui =
        rig.submit(10, &["executor.resource.gpu.amount=2", "eventLog.compress=true", "eventLog.rolling.enabled=false"]);
    // Through the master, which leads to the driver, which leads to the plugin.
    let viewer = rig.view(&rig.master_ui, Some(TOKEN));
    let shown = assert_true_addresses(&rig, &viewer, 8);
    assert_eq!((live(&shown), shown.summary.counts.pending), (vec!["0", "1"], 2));
    let application = &shown.summary.source.applications[0].id;
    let environment = page(&viewer, &format!("{ui}/api/v1/applications/{application}/environment"));
    assert!(environment.contains(r#""spark.gpudeck.url", "http://127.0.0.1:"#) && !environment.contains(TOKEN));

    let reader = rig.view(&ui, None);
    assert!(assert_true_addresses(&rig, &reader, 8).summary.source.cannot[&Ability::Kill].contains("token"));
    assert_eq!(rig.view(&ui, Some("wrong")).act(kill("0", true, false)).unwrap_err().kind, ErrorKind::Forbidden);
    assert_refused(&viewer, kill("1", false, false), "is running tasks");
    assert_refused(&viewer, kill("7", true, false), "is not running");
    assert_refused(&viewer, Command::Request { count: 1, gpus: Some(1) }, "have 2 GPUs");

    viewer.act(kill("1", true, false)).unwrap();
    let free = |shown: &Snapshot| shown.workers[0].resources[GPU].iter().filter(|spare| spare.holder.is_none()).count();
    let shown = viewer.until("the kill", |shown| live(shown) == ["0"] && free(shown) == 2);
    assert_eq!((shown.summary.target, shown.executors[1].state), (Some(1), ExecutorState::Exited));

    viewer.act(request(2)).unwrap();
    let shown = viewer.until("a new executor", |shown| live(shown) == ["0", "2"]);
    assert_eq!((shown.summary.target, shown.requests[0].reason.as_str()), (Some(3), "no worker has 2 GPUs free"));
    viewer.act(Command::Withdraw { ids: vec![shown.requests[0].id.clone()] }).unwrap();
    viewer.until("the withdrawal", |shown| shown.summary.target == Some(2) && shown.requests.is_empty());
    assert_true_addresses(&rig, &viewer, 8);

    viewer.act(kill("0", true, true)).unwrap();
    viewer.until("the replacement", |shown| live(shown) == ["2", "3"]);
    assert_true_addresses(&rig, &viewer, 8);

    rig.finish();
    assert!(eventually("the driver to be gone", || reader.snapshot().err()).message.contains("open its event log"));
    assert_log_and_history_agree(&mut rig);
}

fn assert_log_and_history_agree(rig: &mut Rig) {
    let files = rig.events().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let log = files.into_iter().find(|path| path.extension().is_some_and(|it| it == "zstd")).unwrap();
    let mut text = String::new();
    zstd::Decoder::new(std::fs::File::open(&log).unwrap()).unwrap().read_to_string(&mut text).unwrap();
    assert!(text.contains("spark.gpudeck.tokenFile") && !text.contains(TOKEN));

    let history = rig.history_server();
    rig.view(&history, None).until("the History Server's copy", |shown| !shown.tasks.is_empty());
    let (from_log, from_history) = (snapshot(log, ""), snapshot(history, ""));
    assert_eq!([&from_log["counts"]["succeeded"], &from_log["counts"]["failed"]], [10, 8]);
    assert_eq!(from_log["notices"], serde_json::json!([]));
    for part in ["counts", "profiles", "jobs"] {
        assert_eq!(from_log[part], from_history[part]);
    }
    assert_eq!(super::column(&from_log["tasks"], "id"), super::column(&from_history["tasks"], "id"));
}

fn with_dynamic_allocation(version: &str) {
    let mut rig = Rig::start(version);
    let settings = [
        "executor.resource.gpu.amount=2",
        "dynamicAllocation.enabled=true",
        "dynamicAllocation.shuffleTracking.enabled=true",
        "dynamicAllocation.maxExecutors=3",
        "dynamicAllocation.executorIdleTimeout=1h",
    ];
    let ui = rig.submit(3, &settings);
    let viewer = rig.view(&ui, Some(TOKEN));
    let shown = assert_true_addresses(&rig, &viewer, 3);
    assert_eq!((live(&shown), shown.summary.target), (vec!["0"], Some(1)));
    assert_refused(&viewer, request(3), "maxExecutors");

    // The tasks need one executor, so left alone Spark would take the request back. Once it is met, Spark does.
    viewer.act(request(1)).unwrap();
    viewer.until("the request met", |shown| live(shown) == ["0", "1"] && shown.summary.target == Some(1));
    viewer.act(kill("1", false, true)).unwrap();
    viewer.until("the replacement", |shown| live(shown) == ["0", "2"]);
    viewer.act(kill("0", true, false)).unwrap();
    viewer.until("the kill", |shown| live(shown) == ["2"] && shown.summary.counts.failed == 3);
    assert_eq!(assert_true_addresses(&rig, &viewer, 3).summary.target, Some(1));
    rig.finish();
}

#[test]
#[ignore = "needs Spark"]
fn spark_3_shows_true_addresses_and_takes_requests_and_kills() {
    with_a_fixed_number_of_executors("3.5.10");
}

#[test]
#[ignore = "needs Spark"]
fn spark_4_shows_true_addresses_and_takes_requests_and_kills() {
    with_a_fixed_number_of_executors("4.3.0");
}

#[test]
#[ignore = "needs Spark"]
fn spark_3_does_the_same_with_dynamic_allocation() {
    with_dynamic_allocation("3.5.10");
}

#[test]
#[ignore = "needs Spark"]
fn spark_4_does_the_same_with_dynamic_allocation() {
    with_dynamic_allocation("4.3.0");
}

#[test]
#[ignore = "needs Spark"]
fn a_plugin_that_cannot_listen_fails_no_task() {
    let mut rig = Rig::start("4.3.0");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = format!("gpudeck.port={}", taken.local_addr().unwrap().port());
    let ui = rig.submit(1, &["executor.resource.gpu.amount=4", &port]);
    let shown = rig.view(&ui, Some(TOKEN)).until("the task", |shown| shown.summary.counts.running == 1);
    assert!(shown.tasks[0].addresses.is_none() && shown.summary.source.cannot.contains_key(&Ability::Kill));
    rig.finish();
    assert!(rig.deck.read("driver.log").contains("gpudeck's plugin is off"));
    assert_eq!(snapshot(rig.events(), "")["counts"]["failed"], 0);
}
