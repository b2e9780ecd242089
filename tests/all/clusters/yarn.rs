//! `manager=yarn`, on the ResourceManager and two NodeManagers of `.ci/rigs/with-yarn`.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::Value;

use super::scenario::{self, Cluster, Site, files, kill, list, rig, running, shell, text};
use crate::harness::{Deck, eventually, row, signal};

struct Yarn;

const REST: &str = "http://head:8088/ws/v1/cluster";

fn get(url: &str) -> Value {
    let line = format!("curl -sf --retry 120 --retry-delay 1 --retry-all-errors '{url}'");
    serde_json::from_str(&shell(&line)).unwrap()
}

/// An administrator's change. `path` ends where a parameter can follow.
fn call(method: &str, path: &str, body: &str) {
    shell(&format!(
        "curl -sSf -X {method} -H 'Content-Type: application/json' -d '{body}' '{REST}/{path}user.name=root'"
    ));
}

/// The sum of some of the cluster's present counts. JMX has more, but its answers are up to 10 s old.
fn counts(names: &[&str]) -> usize {
    let metrics = get(&format!("{REST}/metrics"));
    names.iter().map(|name| metrics["clusterMetrics"][name].as_u64().unwrap() as usize).sum()
}

fn applications() -> Vec<String> {
    let listed = get(&format!("{REST}/apps?states=NEW,NEW_SAVING,SUBMITTED,ACCEPTED,RUNNING"));
    listed["apps"]["app"].as_array().into_iter().flatten().map(|app| text(&app["id"]).into()).collect()
}

/// The pid of a core's YARN master.
fn master(deck: &Deck) -> Option<i32> {
    let mut processes = procfs::process::all_processes().unwrap().flatten();
    let is_it = |words: Vec<String>| words.join(" ").contains(&format!("gpudeck.yarn.Main {}", deck.home.display()));
    processes.find(|process| process.cmdline().is_ok_and(is_it)).map(|process| process.pid)
}

fn kill_daemon(host: &str) {
    kill(shell(&format!("cat \"$CLUSTER_STATE\"/{host}.pid")).parse().unwrap());
}

fn start_daemon(host: &str) {
    shell(&format!("yarn-daemon {host} >/dev/null 2>&1 &"));
    eventually("both nodes", || (counts(&["activeNodes"]) == 2).then_some(()));
}

impl Cluster for Yarn {
    const ROOM: usize = 4;
    const FULL: &str = "has room for 0 of 2 yarn.io/gpu";
    const PROMISE: &str = "eventual";

    fn prepare(_: &Deck) -> (Self, String) {
        let config = format!(
            "manager = 'yarn'\nworker.resource.gpu.addresses = '0,1,2,3'\nyarn.stagingDir = '{}/staging'",
            rig("CLUSTER_STATE")
        );
        (Self, config)
    }

    fn alive(&self) -> usize {
        counts(&["containersAllocated", "containersPending"])
    }

    fn asked(&self) -> usize {
        let log = std::fs::read_to_string(format!("{}/log/head.log", rig("CLUSTER_STATE"))).unwrap();
        let grants =
            log.lines().filter(|line| line.contains("Container Transitioned") && line.ends_with("to ALLOCATED"));
        grants.count() + counts(&["containersPending"])
    }

    fn records(&self) -> String {
        let token = shell("ls \"$CLUSTER_STATE\"/staging/.gpudeck-*/*/token");
        assert_eq!(std::fs::metadata(token).unwrap().permissions().mode() & 0o077, 0);
        shell("cat \"$CLUSTER_STATE\"/node?/logs/*/*/launch_container.sh")
    }

    fn traces(&self, deck: &Deck) -> Vec<String> {
        let mut left = applications();
        left.extend(shell("ls -A \"$CLUSTER_STATE\"/staging; pgrep -fa '^./gpudeck' || :").lines().map(String::from));
        left.extend(master(deck).map(|pid| format!("master {pid}")));
        left
    }

    fn evict(&self, _: &Value) -> &'static str {
        call("PUT", &format!("apps/{}/state?", applications()[0]), r#"{"state": "KILLED"}"#);
        "is KILLED"
    }

    fn interrupt(&self, deck: &Deck, ask: impl FnOnce(), meanwhile: impl FnOnce()) {
        let master = master(deck).unwrap();
        signal(master, Signal::STOP);
        ask();
        let wanted = files(deck, "wanted.json").remove(0);
        eventually("a request passed on", || {
            std::fs::read_to_string(&wanted).unwrap().contains("\"2\":").then_some(())
        });
        meanwhile();
        signal(master, Signal::CONT);
    }
}

scenario::on!(Yarn);

#[test]
#[ignore = "needs a cluster"]
fn what_a_queue_can_never_grant_is_refused_with_the_numbers() {
    for (setting, words) in [
        ("yarn.queue = 'small'", "needs 2 yarn.io/gpu, but a container in YARN queue root.small has at most 1"),
        ("yarn.queue = 'nowhere'", "unknown queue: nowhere"),
    ] {
        let site = Site::<Yarn>::started(&format!("{setting}\nexecutor.instances = 1"));
        site.shows(words);
        assert_eq!(site.asked(), 0);
        site.stop();
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_node_label_chooses_the_nodes() {
    call("POST", "add-node-labels?", r#"{"nodeLabelInfo": [{"name": "big"}]}"#);
    call("POST", "nodes/node2:0/replace-labels?labels=big&", "");
    let site = Site::<Yarn>::started("yarn.executor.nodeLabelExpression = 'big'\nexecutor.instances = 3");
    let snapshot = site.deck.until("the node full", |snapshot| {
        running(snapshot).len() == 2 && list(snapshot, "requests").iter().any(|it| text(&it["reason"]).contains("YARN"))
    });
    assert!(running(&snapshot).iter().all(|executor| executor["host"] == "node2"), "{snapshot:#}");
    site.stop();
    call("POST", "nodes/node2:0/replace-labels?", "");
}

#[test]
#[ignore = "needs a cluster"]
fn a_card_that_two_containers_see_is_booked_once() {
    let site = Site::<Yarn>::new("executor.instances = 3");
    let config = site.deck.read("home/config.toml").replace("0,1,2,3", "0,1");
    site.deck.write("home/config.toml", config);
    site.start();
    site.shows("yarn is not isolating devices");
    let snapshot = site.deck.until("two executors", |snapshot| running(snapshot).len() == 2);
    assert_ne!(running(&snapshot)[0]["host"], running(&snapshot)[1]["host"]);
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn a_killed_master_or_resource_manager_neither_doubles_nor_leaks() {
    let site = Site::<Yarn>::started("executor.instances = 6");
    let before = site.settled(4, 2);
    site.begin_task();
    site.kill_core();
    kill(master(&site.deck).unwrap());
    site.start();
    site.deck.run(["executor", "withdraw", text(&list(&before, "requests")[0]["id"])]).ok();
    site.settled(4, 1);
    assert_eq!((site.asked(), applications().len()), (5, 1));

    kill_daemon("head");
    site.shows("can't be reached");
    start_daemon("head");
    site.deck.sh("executor target 7").ok();
    let after = site.settled(4, 3);
    assert!(running(&before).iter().all(|it| row(&after, "executors", text(&it["id"]))["state"] == "running"));
    site.finish_task(1);
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn preemption_shows_in_yarns_words() {
    let site = Site::<Yarn>::started("executor.instances = 4");
    site.settled(4, 0);
    let rival = Site::<Yarn>::started("yarn.queue = 'small'");
    rival.deck.sh("executor request --gpus 1").ok();
    site.shows("Container preempted by scheduler");
    drop(rival);
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn the_loss_of_a_node_shows_in_yarns_words() {
    let site = Site::<Yarn>::started("executor.instances = 1");
    let executor = site.begin_task();
    let node = text(&executor["host"]);
    kill_daemon(node);
    kill(executor["pid"].as_i64().unwrap() as i32);
    site.shows("Container released on a *lost* node");
    eventually("the task's second start", || (site.starts() == 2).then_some(()));
    start_daemon(node);
    site.finish_task(2);
    site.stop();
}
