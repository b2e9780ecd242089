//! What must hold on every cluster, and the steps that the clusters' own tests are made of.

use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Deck, Ran, eventually, is_alive, row, signal};

/// In the environment of the core and of no job, pod or container.
const SECRET: &str = "s3cret-of-whoever-started-the-core";
/// In the environment of a submitter, and in no batch script or manifest.
const OWN: &str = "s3cret-of-whoever-submitted";

pub trait Cluster: Sized {
    /// How many executors of two GPUs fit.
    const ROOM: usize;
    /// Part of the cluster's reason when none more does.
    const FULL: &str;
    const PROMISE: &str;
    /// Whether a task gets its submitter's environment, and not the container's.
    const INHERITS: bool = false;

    /// Prepares the cluster, and returns the lines of `config.toml` that choose it.
    fn prepare(deck: &Deck) -> (Self, String);
    /// Points a core at the cluster.
    fn equip(&self, _core: &mut Command) {}
    /// The jobs, pods or containers that wait or run.
    fn alive(&self) -> usize;
    /// How many have ever been asked for. Only differences count, and only while none is withdrawn.
    fn asked(&self) -> usize;
    /// All that the cluster's other users or its administrators can read about them.
    fn records(&self) -> String;
    /// Whatever else a core has left in the cluster or on disk.
    fn traces(&self, deck: &Deck) -> Vec<String>;
    /// Ends an executor behind the core's back, and returns words of the cluster's account of it.
    fn evict(&self, executor: &Value) -> &'static str;
    /// Calls `ask`, and then `meanwhile` when the request has left the core but has had no answer.
    fn interrupt(&self, deck: &Deck, ask: impl FnOnce(), meanwhile: impl FnOnce());
}

/// A core on a cluster.
pub struct Site<C> {
    pub deck: Deck,
    pub cluster: C,
    asked_before: usize,
}

impl<C: Cluster> Site<C> {
    /// `more` is further lines of `config.toml`.
    pub fn new(more: &str) -> Self {
        let deck = Deck::new("");
        let (cluster, own) = C::prepare(&deck);
        deck.write(
            "home/config.toml",
            format!("{own}\nexecutor.resource.gpu.amount = 2\ntask.killGrace = '1s'\n{more}"),
        );
        Self { asked_before: cluster.asked(), deck, cluster }
    }

    pub fn started(more: &str) -> Self {
        let site = Self::new(more);
        site.start();
        site
    }

    pub fn start(&self) {
        let mut command = self.deck.command(["core", "start"]);
        self.cluster.equip(command.env("MY_API_KEY", SECRET));
        Ran::from(command.output().unwrap()).ok();
    }

    pub fn asked(&self) -> usize {
        self.cluster.asked() - self.asked_before
    }

    pub fn kill_core(&self) {
        kill(self.deck.core_pid());
    }

    /// The first snapshot with exactly so many running executors, and requests that the cluster has no room for.
    #[track_caller]
    pub fn settled(&self, executors: usize, requests: usize) -> Value {
        let snapshot = self.deck.until(&format!("{executors} executors and {requests} waiting requests"), |snapshot| {
            let waiting = list(snapshot, "requests");
            let live = list(snapshot, "executors").iter().filter(|executor| executor["ended_at"].is_null());
            (live.count(), running(snapshot).len(), waiting.len()) == (executors, executors, requests)
                && waiting
                    .iter()
                    .all(|request| request["state"] == "pending" && text(&request["reason"]).contains(C::FULL))
        });
        eventually("the cluster to agree with the ledger", || {
            (self.cluster.alive() == executors + requests).then_some(())
        });
        snapshot
    }

    /// Submits job 1, which notes each of its starts and runs until `finish`. Returns its executor.
    pub fn begin_task(&self) -> Value {
        let script =
            r#"echo $GPUDECK_EXECUTOR >>"$0/starts"; until [ -e "$0/go" ]; do sleep 0.1; done; echo >"$0/done""#;
        self.deck.run(["submit", "--", "sh", "-c", script, self.deck.dir().to_str().unwrap()]).ok();
        let executor =
            |snapshot: &Value| row(snapshot, "executors", text(&row(snapshot, "tasks", "1.0")["executor"])).clone();
        // An executor can register before a poll has told the core its job, pod or container.
        let snapshot = self.deck.until("the task running", |snapshot| {
            row(snapshot, "tasks", "1.0")["state"] == "running" && executor(snapshot)["origin"].is_string()
        });
        eventually("the task's first start", || (self.starts() == 1).then_some(()));
        executor(&snapshot)
    }

    pub fn starts(&self) -> usize {
        self.deck.read("starts").lines().count()
    }

    /// Lets job 1 end, and checks how often it was started.
    #[track_caller]
    pub fn finish_task(&self, starts: usize) {
        self.deck.write("go", "");
        self.deck.until("the task's success", |snapshot| row(snapshot, "tasks", "1.0")["state"] == "succeeded");
        assert_eq!(self.starts(), starts);
    }

    /// Waits until the core shows these words, as a reason, a notice or an event.
    #[track_caller]
    pub fn shows(&self, words: &str) -> Value {
        self.deck.until(words, |snapshot| snapshot.to_string().contains(words))
    }

    #[track_caller]
    pub fn stop(&self) {
        let core = self.deck.core_pid();
        self.deck.sh("core stop --force").ok();
        eventually("the core's exit", || (!is_alive(core)).then_some(()));
        eventually("nothing left", || {
            let left = (self.cluster.alive(), self.cluster.traces(&self.deck));
            (left == (0, Vec::new())).then_some(()).or_else(|| {
                eprintln!("left: {left:?}");
                None
            })
        });
    }
}

pub fn kill(pid: i32) {
    signal(pid, Signal::KILL);
    eventually("a killed process to go", || (!is_alive(pid)).then_some(()));
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn list<'a>(snapshot: &'a Value, name: &str) -> &'a [Value] {
    snapshot[name].as_array().unwrap()
}

pub fn running(snapshot: &Value) -> Vec<&Value> {
    list(snapshot, "executors").iter().filter(|executor| executor["state"] == "running").collect()
}

/// A variable that the cluster's rig has set.
pub fn rig(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is unset; run this test with .ci/clusters"))
}

#[track_caller]
pub fn shell(line: &str) -> String {
    Ran::from(Command::new("sh").args(["-ec", line]).output().unwrap()).ok()
}

/// The files of this name, or pattern, anywhere in a core's home.
pub fn files(deck: &Deck, name: &str) -> Vec<PathBuf> {
    shell(&format!("find {} -type f -name '{name}'", deck.home.display())).lines().map(PathBuf::from).collect()
}

pub fn a_backlog_brings_executors_and_idleness_gives_them_back<C: Cluster>() {
    let site = Site::<C>::started("dynamicAllocation.enabled = true\ndynamicAllocation.executorIdleTimeout = '2s'");
    let deck = &site.deck;
    assert_eq!(site.asked(), 0);
    let script = r#"echo "$CUDA_VISIBLE_DEVICES $NAMED"; env; until [ -e "$0/go" ]; do sleep 0.1; done"#;
    let folder = deck.dir().display();
    let line = format!("submit --array 1-4 --env NAMED=named-{OWN} -- sh -c '{script}' {folder}");
    Ran::from(deck.command(shlex::split(&line).unwrap()).env("UNNAMED", OWN).output().unwrap()).ok();
    let snapshot = deck.until("four tasks running", |snapshot| snapshot["counts"]["running"] == 4);
    assert_eq!((running(&snapshot).len(), site.asked()), (2, 2));

    let records = site.cluster.records();
    let token = std::fs::read_to_string(&files(deck, "executor*token")[0]).unwrap();
    let leak = [SECRET, OWN, token.trim()].into_iter().find(|secret| records.contains(secret));
    assert!(records.contains("--connect") && leak.is_none(), "{leak:?} in {records}");

    deck.write("go", "");
    deck.sh("wait 1").ok();
    for task in list(&snapshot, "tasks") {
        let log = deck.run(["logs", text(&task["id"])]).ok();
        assert_eq!(log.lines().next().unwrap(), format!("{} named-{OWN}", text(&task["addresses"]["gpu"][0])));
        assert_eq!(log.contains(&format!("UNNAMED={OWN}")), C::INHERITS);
        assert!(!log.contains(SECRET) && !log.contains(token.trim()), "{log}");
    }
    let idle = site.settled(0, 0);
    assert!(list(&idle, "executors").iter().all(|executor| executor["state"] == "exited"), "{idle:#}");
    site.stop();
}

pub fn run_passes_input_output_and_the_exit_code_through<C: Cluster>() {
    let site = Site::<C>::started("");
    let input = std::fs::File::open(site.deck.write("input", "in\n")).unwrap();
    let mut command = site.deck.command(["run", "--", "sh", "-c", "cat; echo err >&2; exit 7"]);
    let ran = Ran::from(command.stdin(input).output().unwrap());
    assert_eq!(ran.out, "in\n");
    ran.fails(7, "err\n");
    site.stop();
}

pub fn a_request_beyond_capacity_waits_is_made_once_and_is_granted_when_room_appears<C: Cluster>() {
    let site = Site::<C>::started("");
    site.deck.sh(&format!("executor target {}", C::ROOM + 3)).ok();
    let full = site.settled(C::ROOM, 3);
    assert_eq!((site.asked(), text(&list(&full, "requests")[0]["promise"])), (C::ROOM + 3, C::PROMISE));

    site.deck.run(["executor", "kill", text(&running(&full)[0]["id"])]).ok();
    let after = site.settled(C::ROOM, 2);
    assert_eq!(row(&after, "executors", text(&running(&full)[0]["id"]))["state"], "exited");
    let was_waiting = |executor: &&&Value| !row(&full, "requests", &format!("r{}", text(&executor["id"]))).is_null();
    assert_eq!((running(&after).iter().filter(was_waiting).count(), site.asked()), (1, C::ROOM + 3));

    site.deck.run(["executor", "withdraw", text(&list(&after, "requests")[0]["id"])]).ok();
    site.settled(C::ROOM, 1);
    site.stop();
}

pub fn a_core_killed_in_mid_request_neither_doubles_nor_leaks<C: Cluster>() {
    let site = Site::<C>::started("executor.instances = 1");
    site.begin_task();
    let ask = || drop(site.deck.sh(&format!("executor target {}", C::ROOM + 1)).ok());
    site.cluster.interrupt(&site.deck, ask, || site.kill_core());
    site.start();
    let snapshot = site.settled(C::ROOM, 1);
    assert_eq!(site.asked(), C::ROOM + 1);
    assert!(!row(&snapshot, "executors", "2").is_null() || !row(&snapshot, "requests", "r2").is_null(), "{snapshot:#}");
    site.finish_task(1);
    site.stop();
}

pub fn an_executor_that_the_cluster_ends_is_replaced_and_its_task_runs_again<C: Cluster>() {
    let site = Site::<C>::started("executor.instances = 1");
    let executor = site.begin_task();
    let words = site.cluster.evict(&executor);
    site.deck.until("the executor lost, in the cluster's words", |snapshot| {
        let executor = row(snapshot, "executors", text(&executor["id"]));
        executor["state"] == "lost" && text(&executor["reason"]).contains(words)
    });
    eventually("the task's second start", || (site.starts() == 2).then_some(()));
    site.settled(1, 0);
    site.finish_task(2);
    site.stop();
}

pub fn an_executor_whose_core_stays_away_exits_unless_it_holds_a_result<C: Cluster>() {
    let site = Site::<C>::started("executor.instances = 2\nexecutor.orphanTimeout = '3s'");
    site.settled(2, 0);
    site.begin_task();
    site.kill_core();
    eventually("the idle executor's exit", || (site.cluster.alive() == 1).then_some(()));
    site.deck.write("go", "");
    eventually("the task's end", || (site.deck.read("done") == "\n").then_some(()));
    site.start();
    site.finish_task(1);
    site.stop();
}

/// For a site whose two executors each ask for two GPUs, and get a part of card `GPU-a0`.
pub fn both_executors_run_a_task_on_the_one_card<C: Cluster>(site: &Site<C>) {
    site.deck.sh("submit --array 1-3 -- sleep 600").ok();
    let snapshot = site.deck.until("two tasks running", |snapshot| snapshot["counts"]["running"] == 2);
    let uuids: Vec<&str> = running(&snapshot)
        .into_iter()
        .flat_map(|it| list(&it["resources"], "gpu"))
        .map(|gpu| text(&gpu["device"]["uuid"]))
        .collect();
    assert_eq!((uuids, site.asked()), (vec!["GPU-a0"; 2], 2), "{snapshot:#}");
    site.stop();
}

/// Makes each scenario above a test of one cluster.
macro_rules! on {
    ($cluster:ty) => {
        $crate::clusters::scenario::on!(
            $cluster: a_backlog_brings_executors_and_idleness_gives_them_back,
            run_passes_input_output_and_the_exit_code_through,
            a_request_beyond_capacity_waits_is_made_once_and_is_granted_when_room_appears,
            a_core_killed_in_mid_request_neither_doubles_nor_leaks,
            an_executor_that_the_cluster_ends_is_replaced_and_its_task_runs_again,
            an_executor_whose_core_stays_away_exits_unless_it_holds_a_result
        );
    };
    ($cluster:ty: $($name:ident),*) => {$(
        #[test]
        #[ignore = "needs a cluster"]
        fn $name() {
            $crate::clusters::scenario::$name::<$cluster>();
        }
    )*};
}
pub(super) use on;
