//! Every recording agrees with what its job saw, as far as the recording can know.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::server::{Response, Server, recorded};
use super::{column, json_file, recording, run, snapshot};
use crate::harness::row;

fn all(kind: &str) -> Vec<PathBuf> {
    let folders = ["3.5.10", "4.3.0"].iter().flat_map(|version| recording(version).join(kind).read_dir().unwrap());
    folders.map(|folder| folder.unwrap().path()).collect()
}

/// With `lags`, the recording was taken before its truth, and knows only some of the tasks.
#[track_caller]
fn assert_agrees(shown: &Value, truth: &Value, lags: bool) {
    assert_eq!(shown["source"]["name"], truth["app_name"]);
    assert_eq!(row(shown, "executors", "driver"), &Value::Null);
    for (id, executor) in truth["executors"].as_object().unwrap() {
        let own = row(shown, "executors", id);
        assert_eq!(json!(column(&own["resources"]["gpu"], "address")), executor["addresses"], "executor {id}");
        assert_eq!(own["cores"].as_f64(), executor["cores"].as_f64());
        assert_eq!(own["state"] == "lost", executor["killed"] == true, "executor {id}");
    }
    let started: Vec<_> = shown["tasks"].as_array().unwrap().iter().filter(|task| task["state"] != "pending").collect();
    for task in &started {
        let seen = &truth["tasks"][task["id"].as_str().unwrap()];
        assert_eq!((&task["executor"], &task["job"]), (&seen["executor"], &json!(format!("s{}", seen["stage_id"]))));
        let choices = truth["executors"][seen["executor"].as_str().unwrap()]["addresses"].as_array().unwrap().len();
        let had_no_choice = choices == seen["addresses"].as_array().unwrap().len();
        assert_eq!(task["addresses"], if had_no_choice { json!({"gpu": seen["addresses"]}) } else { Value::Null });
        let state = json!({"finished": "succeeded", "running": "running", "lost": "failed"});
        assert!(
            task["state"] == state[seen["state"].as_str().unwrap()] || lags && task["state"] == "running",
            "{task}"
        );
    }
    if !lags {
        let (counts, seen) = (&shown["counts"], &truth["task_counts"]);
        assert_eq!(
            [&json!(started.len()), &counts["succeeded"], &counts["running"], &counts["failed"]],
            [&seen["started"], &seen["finished"], &seen["running"], &seen["lost"]]
        );
    }
}

#[test]
fn every_event_log_agrees_with_its_truth() {
    let logs = all("eventlog");
    assert_eq!(logs.len(), 9);
    for folder in logs {
        let (shown, lags) = (snapshot(&folder, ""), folder.ends_with("in-progress"));
        assert_eq!(shown["source"]["kind"], "spark-event-log");
        assert_agrees(&shown, &json_file(folder.join("truth.json")), lags);
        assert_eq!(shown["notices"] == json!([]), !lags, "{folder:?}: {}", shown["notices"]);
    }
}

#[test]
fn a_log_in_progress_gives_every_whole_event() {
    for (version, running, succeeded) in [("3.5.10", 9, 11), ("4.3.0", 0, 8)] {
        let counts = &snapshot(recording(version).join("eventlog/in-progress"), "")["counts"];
        assert_eq!((&counts["running"], &counts["succeeded"]), (&json!(running), &json!(succeeded)));
    }
}

#[test]
fn every_live_recording_agrees_with_its_truth() {
    let recordings = all("rest");
    assert_eq!(recordings.len(), 5);
    for folder in recordings {
        let server = Server::replaying(folder.to_str().unwrap());
        let shown = snapshot(&server.url, "");
        assert_eq!(shown["source"]["kind"], "spark");
        assert_agrees(&shown, &json_file(folder.join("truth.json")), false);
    }
}

#[test]
fn what_spark_does_not_say_is_unknown() {
    let server = Server::replaying("4.3.0/rest/half-gpu");
    let shown = snapshot(&server.url, "");
    let address = &row(&shown, "executors", "0")["resources"]["gpu"][0];
    assert_eq!([&address["used"], &address["tasks"], &shown["target"]], [&Value::Null; 3]);
    for ability in ["task-addresses", "request", "kill"] {
        assert!(shown["source"]["cannot"][ability].as_str().unwrap().contains("plugin"));
    }
    assert_eq!((&shown["counts"]["pending"], &row(&shown, "jobs", "s1")["waiting"]), (&json!(12), &json!("12-23")));
    assert_eq!(row(&shown, "tasks", "s1.12")["reason"], "no free slot: 8 in use on 2 executors");
    assert_eq!(shown["profiles"][0]["task"]["resources"], json!({"gpu": "0.5"}));
}

#[test]
fn a_dead_executor_runs_nothing_whatever_its_counter_says() {
    let server = Server::replaying("4.3.0/rest/after-kill");
    let shown = snapshot(&server.url, "");
    let dead = row(&shown, "executors", "1");
    assert_eq!((&dead["running"], &dead["ended_at"]), (&json!(0), &json!("2027-01-02T18:20:48.804Z")));
    assert_eq!(column(&shown["executors"], "id"), ["0", "2", "1"]);
}

#[test]
fn requests_are_the_target_less_the_live_executors() {
    for name in ["3.5.10/rest/dynamic-backlog", "4.3.0/rest/dynamic-backlog"] {
        let server = Server::replaying(name);
        let shown = snapshot(&server.url, "");
        assert_eq!((&shown["target"], column(&shown["requests"], "id")), (&json!(6), vec!["r1", "r2"]));
        assert_eq!((&shown["counts"]["pending"], &shown["dynamic_allocation"]["max"]), (&json!(14), &json!(6)));
    }
}

#[test]
fn missing_optional_replies_only_leave_things_unknown() {
    let server = Server::new(|request| match request.path.rsplit('/').next() {
        Some("" | "environment" | "taskList") => Response::Status(404),
        _ => recorded("4.3.0/rest/dynamic-backlog", &request.path).into(),
    });
    let shown = snapshot(&server.url, "");
    assert_eq!((&shown["target"], &shown["counts"]["running"]), (&Value::Null, &json!(8)));
    assert_eq!(row(&shown, "executors", "0")["resources"]["gpu"][0]["used"], Value::Null);
    assert_eq!(shown["cut"], json!(["tasks"]));
}

/// A master whose worker has a fifth GPU that is free and a sixth that is used, and that links to `driver`.
fn master(driver: Option<String>) -> Server {
    Server::new(move |request| match (request.path.as_str(), &driver) {
        ("/json/", _) => {
            let mut state = recorded("4.3.0/rest/dynamic-backlog", "/json/").unwrap();
            state["workers"][0]["resources"]["gpu"]["addresses"] = json!(["0", "1", "2", "3", "4", "5"]);
            state["workers"][0]["resourcesfree"]["gpu"]["addresses"] = json!(["4"]);
            Response::Body(state.to_string())
        }
        ("/app/", Some(url)) => {
            Response::Body(format!(r#"<a href="/">x</a><a href="{url}">Application Detail UI</a>"#))
        }
        _ => Response::Body("<html>Spark Master</html>".into()),
    })
}

fn spare(shown: &Value) -> Vec<(&str, bool)> {
    let addresses = shown["workers"][0]["resources"]["gpu"].as_array().unwrap();
    addresses.iter().map(|it| (it["address"].as_str().unwrap(), it["holder"].is_null())).collect()
}

#[test]
fn a_master_shows_its_running_application_and_the_addresses_left_over() {
    let driver = Server::replaying("4.3.0/rest/dynamic-backlog");
    let master = master(Some(driver.url.clone()));
    let shown = snapshot(&master.url, "");
    assert_agrees(&shown, &json_file(recording("4.3.0/rest/dynamic-backlog/truth.json")), false);
    assert_eq!(spare(&shown), [("4", true), ("5", false)]);
    assert_eq!(column(&shown["source"]["applications"], "state"), ["running", "finished", "finished"]);

    let ended = snapshot(&master.url, "--spark-app app-20270102181950-0000");
    assert!(ended["notices"][0].as_str().unwrap().contains("has ended"));
    assert_eq!(ended["source"]["applications"][2]["chosen"], true);
    run(&master.url, "--spark-app app-9").fails(2, "has no application app-9");
}

#[test]
fn a_master_shows_its_workers_when_the_driver_is_out_of_reach() {
    let master = master(None);
    let shown = snapshot(&master.url, "");
    assert_eq!(spare(&shown).iter().filter(|(_, is_free)| !is_free).count(), 5);
    assert!(shown["notices"][0].as_str().unwrap().contains("are unknown"));
}
