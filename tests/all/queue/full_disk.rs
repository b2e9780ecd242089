//! A disk that is really full.

use std::path::Path;

use super::small_disk::SmallDisk;
use crate::harness::{BINARY, Deck, Ran, eventually, gate, is_alive};

struct Rig {
    deck: Deck,
    disk: SmallDisk,
}

impl Rig {
    fn new() -> Self {
        let deck = Deck::new("");
        let disk = SmallDisk::mount(&deck.home, 8).expect("a user namespace");
        let settings = "worker.resource.gpu.addresses = \"0,1\"\nretention.age = \"36500d\"";
        std::fs::write(disk.path.join("config.toml"), settings).unwrap();
        Self { deck, disk }
    }

    fn sh(&self, line: &str) -> Ran {
        let mut command = self.disk.inside(Path::new(BINARY), self.deck.dir());
        command.args(shlex::split(line).unwrap()).env("GPUDECK_HOME", &self.deck.home).output().unwrap().into()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.disk.make_room();
        self.sh("core stop --force");
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_core_starts_with_no_room_at_all_and_shows_and_stops_tasks() {
    let rig = Rig::new();
    rig.sh("submit -- sh -c 'echo $$ > pid; exec sleep 600'").ok();
    let (task, core) = (rig.deck.pids("pid", 1)[0], rig.sh("core status --format json").ok());
    let core = serde_json::from_str::<serde_json::Value>(&core).unwrap()["pid"].as_i64().unwrap() as i32;
    crate::harness::signal(core, rustix::process::Signal::TERM);
    eventually("the core's end", || (!is_alive(core)).then_some(()));
    rig.disk.fill();
    rig.sh("core start").fails(0, "the store can't be written");
    assert!(rig.sh("why 1").ok().contains("running"));
    rig.sh("cancel 1").fails(1, "not stored yet");
    eventually("the task's end", || (!is_alive(task)).then_some(()));
    rig.disk.make_room();
    assert_eq!(rig.sh("submit --wait true").ok(), "2");
    rig.sh("core restart").ok();
    assert!(rig.sh("why 1").ok().contains("cancelled"));
}

#[test]
#[ignore = "needs user namespaces"]
fn a_store_of_format_1_is_shown_and_is_upgraded_when_there_is_room() {
    let rig = Rig::new();
    let old = rig.deck.dir().join("old.db");
    let sql = format!("{} PRAGMA journal_mode = WAL;", include_str!("format-1.sql"));
    rusqlite::Connection::open(&old).unwrap().execute_batch(&sql).unwrap();
    std::fs::copy(old, rig.disk.path.join("gpudeck.db")).unwrap();
    rig.disk.fill();
    rig.sh("core start").fails(0, "the store can't be written");
    assert!(rig.sh("why 2").ok().contains("flaky"));
    rig.disk.make_room();
    rig.sh("resume").ok();
    assert_eq!(rig.sh("submit --wait --after 5 true").ok(), "6");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_log_that_was_cut_short_says_so_while_its_task_runs_and_ever_after() {
    let rig = Rig::new();
    rig.sh(&format!("submit -- sh -c 'echo $$ > pid; {}; seq 100000; {}'", gate("print"), gate("end"))).ok();
    rig.deck.pids("pid", 1);
    rig.disk.fill();
    rig.deck.write("print", "");
    let says_so = || rig.sh("logs 1.0").err.contains("is incomplete: No space left").then_some(());
    eventually("the notice", says_so);
    rig.deck.write("end", "");
    rig.sh("wait 1").ok();
    assert!(says_so().is_some(), "with its end not stored");
    rig.disk.make_room();
    rig.sh("core restart").ok();
    eventually("the stored notice", says_so);
}
