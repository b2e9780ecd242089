//! `manager=yarn`, on the ResourceManager and two NodeManagers of `.ci/rigs/with-yarn`.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::scenario::{self, Cluster, Site, files, kill, list, rig, running, shell, text};
use crate::harness::{Deck, eventually, row, signal};

struct Yarn;

const REST: &str = "http://head:8088/ws/v1/cluster";

/// Enough for the node that checks virtual memory.
const MEMORY: &str = "executor.memory = '16g'";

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

fn daemon(host: &str) -> i32 {
    shell(&format!("cat \"$CLUSTER_STATE\"/{host}.pid")).parse().unwrap()
}

fn kill_daemon(host: &str) {
    kill(daemon(host));
}

/// Gives a site's masters a Hadoop configuration of their own, in which this setting differs from the cluster's.
fn configure_master(site: &Site<Yarn>, name: &str, value: &str) {
    let folder = site.deck.dir().join("hadoop");
    std::fs::create_dir_all(&folder).unwrap();
    let property = format!("<property><name>{name}</name><value>{value}</value></property></configuration>");
    let shared = std::fs::read_to_string(format!("{}/conf/yarn-site.xml", rig("CLUSTER_STATE"))).unwrap();
    site.deck.write("hadoop/yarn-site.xml", shared.replace("</configuration>", &property));
    let classpath = format!("yarn.classpath = '{}:{}'", folder.display(), shell("hadoop classpath"));
    site.deck.write("home/config.toml", format!("{classpath}\n{}", site.deck.read("home/config.toml")));
}

/// What the master last saved.
fn observed(site: &Site<Yarn>) -> Value {
    serde_json::from_slice(&std::fs::read(&files(&site.deck, "seen.json")[0]).unwrap()).unwrap()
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
            "manager = 'yarn'\nworker.resource.gpu.addresses = '0,1,2,3'\nyarn.stagingDir = '{}/staging'\n{MEMORY}",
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
        let desired = files(deck, "wanted.json").remove(0);
        eventually("a request passed on", || {
            std::fs::read_to_string(&desired).unwrap().contains("\"2\":").then_some(())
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
fn a_master_killed_before_it_saved_a_start_leaves_the_container_running() {
    let site = Site::<Yarn>::started("executor.instances = 3");
    site.settled(3, 0);
    site.begin_task();
    site.kill_core();
    kill(master(&site.deck).unwrap());
    // The last save came before the start, before the grant, and before the request.
    let mut saved = observed(&site);
    saved["entries"]["1"]["launched"] = false.into();
    saved["entries"]["2"] = json!({"resources": saved["entries"]["2"]["resources"]});
    saved["entries"].as_object_mut().unwrap().remove("3");
    std::fs::write(&files(&site.deck, "seen.json")[0], saved.to_string()).unwrap();

    site.start();
    eventually("each container found running", || {
        let entries = &observed(&site)["entries"];
        assert!(!entries.to_string().contains("\"diagnostics\":\""), "{entries:#}");
        ["1", "2", "3"].iter().all(|id| entries[id]["launched"] == true).then_some(())
    });
    site.settled(3, 0);
    assert_eq!(site.asked(), 3);
    site.finish_task(1);
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn nodes_that_report_late_after_each_of_two_restarts_keep_their_containers() {
    let site = Site::<Yarn>::new("executor.instances = 1");
    // The master gives a container up when it has been missing for this long, which is less than a restart takes.
    configure_master(&site, "yarn.nm.liveness-monitor.expiry-interval-ms", "1000");
    site.start();
    site.begin_task();
    let nodes = ["node1", "node2"].map(daemon);
    for _ in 0..2 {
        nodes.iter().for_each(|&node| signal(node, Signal::STOP));
        kill_daemon("head");
        eventually("the master's error", || observed(&site)["trouble"].is_string().then_some(()));
        shell("yarn-daemon head >/dev/null 2>&1 &");
        eventually("the master registered", || observed(&site)["trouble"].is_null().then_some(()));
        nodes.iter().for_each(|&node| signal(node, Signal::CONT));
        eventually("both nodes", || (counts(&["activeNodes"]) == 2).then_some(()));
    }
    assert_eq!(observed(&site)["entries"]["1"]["diagnostics"], Value::Null);
    site.finish_task(1);
    site.stop();
}

/// An expired Kerberos ticket shuts a user out of the clients' port, and leaves the masters' port open to its token.
#[test]
#[ignore = "needs a cluster"]
fn a_master_carries_on_with_its_token_alone() {
    let site = Site::<Yarn>::started("executor.instances = 1");
    site.begin_task();
    site.kill_core();
    kill(master(&site.deck).unwrap());
    configure_master(&site, "yarn.resourcemanager.address", "head:1");
    site.start();
    site.deck.sh("executor target 2").ok();
    site.settled(2, 0);
    site.finish_task(1);
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn a_node_that_checks_virtual_memory_is_found_out_and_the_setting_is_named() {
    let site = Site::<Yarn>::new("executor.instances = 4");
    site.deck.write("home/config.toml", site.deck.read("home/config.toml").replace(MEMORY, ""));
    site.start();
    site.shows(
        "node2 would kill the container at 8601 MiB of virtual memory, too little for CUDA; \
         set yarn.nodemanager.vmem-check-enabled=false on the nodes, or executor.memory to 16g or more",
    );
    let snapshot = site.deck.until("two executors", |snapshot| running(snapshot).len() == 2);
    assert!(running(&snapshot).iter().all(|executor| executor["host"] == "node1"), "{snapshot:#}");
    site.stop();

    let site = Site::<Yarn>::started("executor.instances = 3");
    let maps = "import mmap, time; space = mmap.mmap(-1, 80 << 30, mmap.MAP_PRIVATE, 0); time.sleep(600)";
    site.deck.run(["submit", "--array", "1-3", "--gpus", "2", "--", "python3", "-c", maps]).ok();
    site.shows("Set yarn.nodemanager.vmem-check-enabled=false on the nodes, or raise executor.memory");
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
