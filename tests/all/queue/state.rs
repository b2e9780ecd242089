//! The store: a full disk, damage, retention, its format, and who may read it.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::harness::{BINARY, Deck, Ran, eventually, gate, row};

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { [files(&path), vec![path]].concat() } else { vec![path] }).collect()
}

#[test]
fn a_token_in_the_environment_is_the_owners_alone_and_in_no_view() {
    let deck = Deck::new("worker.resource.gpu.addresses = \"0\"\ncore.listen = \"127.0.0.1:0\"");
    let mut careless = Command::new("sh");
    careless.args([
        "-c",
        "umask 000; exec \"$0\" submit --wait --env NAMED=hush-named sh -c 'echo out; umask > mask'",
        BINARY,
    ]);
    careless.env("GPUDECK_HOME", &deck.home).env("API_KEY", "hush-inherited").current_dir(deck.dir());
    Ran::from(careless.output().unwrap()).ok();
    assert_eq!(deck.read("mask"), "0000\n");
    for file in files(&deck.home).iter().filter(|file| !file.ends_with("config.toml")) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", file.display());
    }
    let formats = ["text", "json", "csv", "prometheus"].map(|format| format!("snapshot --all --format {format}"));
    for line in formats.iter().map(String::as_str).chain(["why 1", "why 1.0", "settings", "core status --format json"])
    {
        assert!(!deck.sh(line).ok().contains("hush"), "{line}");
    }
    assert!(!deck.read("home/core.log").contains("hush"));
}

/// A limit on the size of the core's files fails its writes as a full disk does, and needs no root.
#[test]
fn with_a_full_disk_new_work_is_refused_and_no_result_is_lost() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let deck = Deck::started(1, "");
    deck.submit("", &format!("echo $$ >> ran; {}", gate("go")));
    deck.reaches("1.0", "running");
    let limit =
        |current| prlimit(Pid::from_raw(deck.core_pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    limit(Some(0));
    deck.sh("submit true").fails(2, "the job was not queued");
    deck.write("go", "");
    deck.sh("wait 1").ok();
    assert!(deck.sh("snapshot").ok().contains("the store can't be written"));
    deck.sh("core stop").fails(2, "could lose results");
    limit(None);
    assert_eq!(deck.sh("submit --wait true").ok(), "2");
    deck.until("no notice", |all| all["notices"] == json!([]));
    deck.crash();
    deck.sh("core start").ok();
    deck.reaches("1.0", "succeeded");
    assert_eq!(deck.pids("ran", 1).len(), 1);
}

#[test]
fn a_damaged_store_is_kept_and_what_is_readable_is_recovered() {
    type Damage = fn(&fs::File, u64);
    let cut: Damage = |file, size| file.set_len(size - 10_000).unwrap();
    let zeroed: Damage = |file, size| file.write_all_at(&[0; 10_000], size - 10_000).unwrap();
    for damage in [cut, zeroed] {
        let deck = Deck::started(2, "");
        deck.submit("--force --gpus 3 --name early", "true");
        deck.submit("--wait --array 1-300", "echo $GPUDECK_INDEX >> ran");
        deck.sh("core stop").ok();
        let path = deck.home.join("gpudeck.db");
        damage(&fs::File::options().write(true).open(&path).unwrap(), path.metadata().unwrap().len());
        let damaged = fs::read(&path).unwrap();
        deck.sh("core start").fails(0, "the store was damaged");
        let kept = files(&deck.home).into_iter().find(|file| *file != path && file.ends_with("gpudeck.db"));
        assert!(fs::read(kept.unwrap()).unwrap() == damaged);
        let all = deck.snapshot();
        assert_eq!(row(&all, "tasks", "1.0")["name"], "early");
        assert!(all["counts"]["succeeded"].as_u64() > Some(200) && all["counts"]["pending"] == 1, "{}", all["counts"]);
        assert_eq!(deck.sh("submit --wait true").ok(), "3");
        assert_eq!(deck.read("ran").lines().count(), 300);
    }
}

#[test]
fn retention_removes_the_oldest_jobs_with_their_logs_and_gives_the_disk_back() {
    let deck = Deck::started(2, "retention.tasks = 3");
    deck.sh("pause").ok();
    deck.write("lines", format!("{}\n", "x".repeat(1000)).repeat(3000));
    deck.sh("submit --each-line lines true").ok();
    deck.sh("cancel 1").ok();
    deck.sh("resume").ok();
    (0..5).for_each(|_| drop(deck.submit("--wait", "echo kept")));
    deck.until("three ended tasks", |all| all["counts"]["succeeded"] == 3 && all["counts"]["cancelled"] == 0);
    eventually("old logs to go", || (!deck.home.join("logs/3").exists()).then_some(()));
    deck.sh("logs 3").fails(2, "no job 3 any more (retention)");
    assert_eq!(deck.sh("logs 4").ok(), "kept");
    deck.sh("core stop").ok();
    assert!(deck.home.join("gpudeck.db").metadata().unwrap().len() < 500_000);
}

fn restored(sql: &str) -> Deck {
    let deck = Deck::new("worker.resource.gpu.addresses = \"0,1\"\nretention.age = \"36500d\"");
    rusqlite::Connection::open(deck.home.join("gpudeck.db")).unwrap().execute_batch(sql).unwrap();
    deck
}

/// The sample is a dump of a store whose core and executor were killed with task 4.0 running.
#[test]
fn a_store_of_format_1_opens_whole() {
    let deck = restored(include_str!("format-1.sql"));
    let started = deck.sh("core start");
    assert!(started.code == 0 && !started.err.contains("damaged"), "{}", started.err);
    assert_eq!(row(&deck.snapshot(), "tasks", "5.0")["reason"], "after job 4");
    deck.sh("resume").ok();
    deck.sh("wait 4 5").ok();
    let all = deck.snapshot();
    let counts = json!({"pending": 0, "running": 0, "succeeded": 7, "failed": 1, "cancelled": 4, "lost": 0});
    assert_eq!(all["counts"], counts);
    let failed = row(&all, "tasks", "2.0");
    assert_eq!([&failed["name"], &failed["attempts"], &failed["exit_code"]], [&json!("flaky"), &json!(2), &json!(3)]);
    assert_eq!(deck.sh("logs 4").ok(), "first line kept\nsecond line kept\nthird line kept");
    assert_eq!(row(&all, "tasks", "4.0")["attempts"], 2);
    assert_eq!(deck.sh("submit true").ok(), "6");
}

#[test]
fn a_store_from_a_later_version_is_refused_and_left_alone() {
    let deck = restored("CREATE TABLE future (x); PRAGMA user_version = 99");
    let before = fs::read(deck.home.join("gpudeck.db")).unwrap();
    deck.sh("core start").fails(1, "format 99, from a later gpudeck");
    assert!(fs::read(deck.home.join("gpudeck.db")).unwrap() == before);
}

#[test]
fn a_deleted_socket_comes_back() {
    let deck = Deck::started(1, "");
    let core = deck.core_pid();
    for _ in 0..2 {
        fs::remove_file(deck.home.join("core.sock")).unwrap();
        eventually("an answer", || (deck.sh("core status").code == 0).then_some(()));
    }
    assert_eq!(deck.core_pid(), core);
}

#[test]
fn the_core_of_a_wiped_home_ends_its_tasks_and_leaves_the_next_core_alone() {
    let card =
        format!("worker.resource.gpu.addresses = \"GPU-{:08x}-0000-0000-0000-000000000000\"", std::process::id());
    let deck = Deck::new(&card);
    deck.submit("", "echo $$ > first; exec sleep 600");
    let (first, old_core) = (deck.pids("first", 1)[0], deck.core_pid());
    fs::rename(&deck.home, deck.dir().join("wiped")).unwrap();
    fs::create_dir(&deck.home).unwrap();
    deck.write("home/config.toml", card);
    deck.submit("--wait", &format!("! kill -0 {first}"));
    let new_core = deck.core_pid();
    eventually("the old core's end", || (!crate::harness::is_alive(old_core)).then_some(()));
    assert_eq!(deck.core_pid(), new_core);
}

#[test]
fn a_core_on_a_copy_of_a_store_leaves_the_originals_executors_alone() {
    let (deck, copy) = (Deck::started(1, ""), Deck::new(""));
    deck.submit("", &gate("go"));
    deck.reaches("1.0", "running");
    deck.sh("pause").ok();
    for name in ["config.toml", "gpudeck.db", "gpudeck.db-wal"] {
        fs::copy(deck.home.join(name), copy.home.join(name)).unwrap();
    }
    copy.sh("core start").ok();
    copy.sh("core stop --force").ok();
    deck.write("go", "");
    assert_eq!(deck.reaches("1.0", "succeeded")["attempts"], 1);
}
