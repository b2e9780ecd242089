//! The real binary in a pty, on a real core.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::pty::Pty;
use super::terminal::console;
use crate::harness::{Deck, eventually, is_alive, row, signal};
use crate::resources::machine::{Machine, cards};

const PAIRS: &str = "executor.resource.gpu.amount = 2\nexecutor.instances = 1";

/// Whether one line holds all of `words`, in their order.
fn line_with(words: &[&str]) -> impl Fn(&str) -> bool {
    |screen| {
        screen.lines().any(|line| words.iter().try_fold(line, |rest, word| Some(rest.split_once(word)?.1)).is_some())
    }
}

fn state(snapshot: &Value, list: &str, id: &str) -> String {
    row(snapshot, list, id)["state"].as_str().unwrap_or("absent").into()
}

#[test]
fn tasks_executors_and_requests_show_as_they_come_and_go() {
    let deck = Deck::started(4, PAIRS);
    let pty = console(&deck, &[]);
    deck.sh("submit --name trainer -- sleep 600").ok();
    pty.until("the task on the map", line_with(&["A 1.0 trainer", "free"]));
    pty.send("2").until("the task on GPU 0", line_with(&[" 0 ", " 1 ", "1.0 trainer"]));

    pty.send("1n").sees("Request executors").send("\r").sees("Executors  2 of 2 wanted");
    pty.loses("Request executors").send("n").sees("Request executors").send("\r");
    pty.until("the request and its reason", line_with(&["r3", "pending", "has 0 of 2 GPUs free"]));
    pty.send("\tW").sees("Withdraw request r3?").send("y").sees("2 of 2 wanted").loses("Requests");

    pty.send("2g\x04").sees("Kill executor 1 on").sees("1.0 trainer  running for").send("y").sees("GPUs  4");
    pty.until("four free addresses", |screen| screen.matches(" free").count() == 4).sees("0/2 GPUs held");
    let after = deck.snapshot();
    assert_eq!([state(&after, "executors", "1"), state(&after, "executors", "2")], ["exited", "running"]);
    assert_eq!(after["workers"][0]["resources"]["gpu"][0]["address"], "0");
}

#[test]
fn the_keys_for_executors_reach_the_core() {
    let deck = Deck::started(4, PAIRS);
    let pty = console(&deck, &[]);
    pty.send("5R")
        .sees("Kill and replace executor 1")
        .send("y")
        .until("its successor", line_with(&["2     ", " running  "]));
    pty.sees(" exited ");
    pty.send("gD").sees("Drain executor 2").send("y").sees("0 of 0 wanted");
    pty.send("t").sees("Set the target").send("2\r").loses("Set the target").sees("2 of 2 wanted");
    pty.send("n1\t9\r").sees("9 GPUs").sees("Request executors");
    assert_eq!(deck.snapshot()["target"], 2);
}

#[test]
fn the_keys_for_the_queue_reach_the_core() {
    let deck = Deck::started(1, "");
    let pty = console(&deck, &[]);
    pty.send("P").sees("PAUSED").send("a").sees("Submit a job");
    pty.send("sh -c 'echo out $((6 * 7)); echo err >&2; sleep 600'\t1/2\ttyped\r");
    pty.loses("Submit a job").send("3").until("the waiting task", line_with(&["1.0", "typed", "pending"]));
    pty.send("p").sees("Priority of job").send("7\r").loses("Priority of job");
    deck.until("the priority", |now| now["jobs"][0]["priority"] == 7);
    pty.send("P").until("the running task", line_with(&["1.0", "typed", "running"]));
    pty.send("L").sees("out 42").send("e").loses("out 42").sees("│ err");
    pty.send("3c").sees("Cancel task 1.0 (typed)?").send("y").until("its end", line_with(&["1.0", "typed  cancelled"]));
    pty.send("r").sees("Retry task 1.0").send("y").until("its return", line_with(&["1.0", "typed", "running"]));
    pty.send("\r").sees("Attempts").send("6").until("its lane", line_with(&["▸", " 0 ", "█"]));
    pty.send("8/addresses\r").until("the setting", line_with(&["worker.resource.gpu.addresses", "0"]));
}

#[test]
fn a_confirmation_hits_its_id_or_nothing_when_rows_move() {
    let deck = Deck::started(3, "executor.resource.gpu.amount = 1");
    let pty = console(&deck, &[]);
    pty.send("5jK").sees("Kill executor 2");
    deck.sh("executor kill 1").ok();
    pty.sees("2 of 2 wanted").send("y").sees("1 of 1 wanted").send("gK").sees("Kill executor 3");
    deck.sh("executor kill 3 --replace").ok();
    deck.until("its successor", |now| state(now, "executors", "4") == "running");
    pty.sees("It ended while").send("yP").sees("PAUSED");
    assert_eq!(state(&deck.snapshot(), "executors", "4"), "running");
}

#[test]
fn read_only_changes_nothing_for_any_key_in_any_view() {
    let deck = Deck::started(2, PAIRS);
    deck.sh("submit --wait -- false");
    deck.sh("submit --array 1-3 -- sleep 600").ok();
    deck.sh("executor request").ok();
    let standing = |now: Value| json!([now["events"], now["counts"], now["target"], now["paused"], now["requests"]]);
    let before =
        deck.until("a busy core", |now| now["counts"]["running"] == 2 && now["requests"][0]["reason"].is_string());
    let mut pty = console(&deck, &["--read-only"]);
    // The filter would take the keys after it as text.
    let keys = ('!'..='~').filter(|key| !"q/".contains(*key)).chain(['\x04']);
    for view in ["1", "1\t", "1\t\t", "2", "3", "4", "5", "6", "7", "8", "9", "3\r", "3L"] {
        pty.send(&keys.clone().map(|key| format!("{view}{key}y\r")).collect::<String>());
    }
    pty.send("1n").sees("this console is read-only").send("q");
    assert_eq!(pty.exit_code(), Some(0));
    assert_eq!(standing(deck.snapshot()), standing(before));
}

#[test]
fn a_killed_core_leaves_the_last_picture_until_it_is_back() {
    let deck = Deck::started(2, "");
    deck.sh("submit --name survivor -- sleep 600").ok();
    let pty = console(&deck, &[]);
    pty.sees("1.0 survivor");
    let core = deck.core_pid();
    signal(core, Signal::KILL);
    pty.sees("STALE").sees("Reconnecting").sees("1.0 survivor").send("n").sees("nothing can be changed");
    eventually("the core's end", || (!is_alive(core)).then_some(()));
    deck.sh("submit --name newcomer -- sleep 600").ok();
    pty.sees("● live").sees("2.0 newcomer").sees("1.0 survivor").loses("STALE");
}

#[test]
fn a_wasted_gpus_log_is_two_keys_away() {
    let state = cards(3) + "0.utilisation 90\n1.utilisation 80\n";
    let machine = Machine::new("telemetry.interval = \"50ms\"\nalerts.idleAfter = \"0s\"", &state);
    machine.sh("submit --array 1-3 -- sh -c 'echo words of $GPUDECK_TASK; sleep 600'").ok();
    let pty = Pty::spawn(&machine.command(""));
    pty.sees("held but idle for").send("iL").sees("Log of 1.3").sees("words of 1.3");
}

#[test]
fn hostile_names_arguments_and_logs_stay_text_in_every_view() {
    let hostile = "\x1b]0;owned\x07\x1b[?1049l\u{9b}2J\u{202e}\x1bc";
    let deck = Deck::started(1, "");
    let script = r#"printf '%s\nlast line\n' "$0"; sleep 600"#;
    deck.run(["submit", "--name", hostile, "--array", "1-2", "--", "sh", "-c", script, hostile]).ok();
    deck.run(["submit", "--gpus", "0", "--", hostile]);
    let pty = console(&deck, &[]);
    pty.sees("1 running");
    for (keys, title) in [
        ("1", "Pending"),
        ("2", "HELD BY"),
        ("3", "Tasks  "),
        ("4", "Jobs  "),
        ("6", "Timeline  "),
        ("3\r", "directory"),
        ("1\r", "share held"),
        ("5\r", "Addresses"),
        ("1c", "will be killed"),
        ("nL", "last line"),
    ] {
        pty.send(keys).sees(title).sees("\\u{1b}]0;");
    }
    pty.send("7").sees("WHAT");
    let written = pty.written();
    for sequence in ["\x1b]", "\x07", "\x1b[?1049l", "\u{9b}", "\u{202e}", "\x1bc"] {
        assert!(!written.contains(sequence), "{sequence:?} reached the terminal");
    }
}

#[test]
fn the_mouse_a_long_paste_and_the_users_own_keys_work() {
    let deck = Deck::started(1, "");
    std::fs::write(deck.home.join("keys.toml"), "submit = \"ctrl-n\"").unwrap();
    let pty = console(&deck, &[]);
    let word = "q".repeat(5000);
    pty.send(&format!("\x0e\x1b[200~sh -c 'echo ${{#0}} letters' {word}\n\x1b[201~\r"))
        .sees("1 succeeded")
        .loses("Submit a job");
    // A click on the third tab.
    pty.send("\x1b[<0;22;2M\x1b[<0;22;2m").sees("STARTED").send("L").sees("5000 letters");
}

#[test]
fn a_log_that_outruns_the_console_shows_its_end_and_a_retry_its_new_output() {
    let deck = Deck::started(1, "");
    let pty = console(&deck, &[]);
    deck.sh("submit -- sh -c 'until [ -e go ]; do sleep 0.05; done; seq $(cat go); echo end of try $GPUDECK_ATTEMPT; false'").ok();
    pty.sees("A 1.0 ").send("L").sees("nothing on stdout");
    std::fs::rename(deck.write("count", "1000000"), deck.dir().join("go")).unwrap();
    pty.sees("end of try 1").sees("1 failed");
    deck.write("go", "3");
    pty.send("ry").sees("end of try 2");
}

#[test]
fn a_lost_card_and_an_outside_process_show_beside_the_readings_of_the_rest() {
    let machine = Machine::new("telemetry.interval = \"50ms\"", &cards(3));
    let pty = Pty::spawn(machine.command("").env("NO_COLOR", "1").env("LC_ALL", "C"));
    pty.sees("0/3 GPUs held");
    machine.set(&format!("{}0.utilisation 73\n1.error 15\n2.processes {} 1024\n", cards(3), std::process::id()));
    pty.sees("73% busy").send("!").until("the loss", line_with(&["lost-gpu", "GPU 1"]));
    pty.until("the outsider", line_with(&["outside", "GPU 2", &format!("pid {}", std::process::id())]));
    assert!(pty.written().is_ascii() && !pty.written().contains(";5;"));
}

#[test]
fn an_event_log_opens_and_plays() {
    let log = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/all/spark/recordings/3.5.10/eventlog/static");
    let deck = Deck::new("");
    let pty = Pty::spawn(&deck.command(["--spark", &format!("{log}/app-20270102181946-0000"), "--at", "0s"]));
    pty.sees("event log").sees("paused").send("n").sees("a record of the past").send("5>>> ").sees("exited");
    pty.send("3").sees("succeeded  ");
    assert!(!deck.home.join("core.sock").exists());
}

/// The live processes whose environment names this temporary folder.
fn processes_of(folder: &std::path::Path) -> Vec<i32> {
    let ours = |process: &procfs::process::Process| {
        process.environ().is_ok_and(|all| all.get(std::ffi::OsStr::new("TMPDIR")).is_some_and(|value| value == folder))
    };
    procfs::process::all_processes().unwrap().flatten().filter(ours).map(|process| process.pid).collect()
}

#[test]
fn the_demo_shows_live_tasks_and_leaves_nothing_behind() {
    for ending in [None, Some(Signal::TERM), Some(Signal::KILL)] {
        let (deck, folder) = (Deck::new(""), tempfile::tempdir().unwrap());
        let mut pty = Pty::spawn(deck.command(["demo"]).env("TMPDIR", folder.path()));
        pty.sees("3 of 3 wanted").sees("1.0 finetune").send("L").sees("step 1 of");
        assert!(processes_of(folder.path()).len() > 5);
        match ending {
            None => _ = pty.send("q"),
            Some(number) => signal(pty.pid(), number),
        }
        assert_eq!(pty.exit_code(), (ending != Some(Signal::KILL)).then_some(0));
        eventually("no process", || processes_of(folder.path()).is_empty().then_some(()));
        assert_eq!([folder.path(), &deck.home].map(|path| path.read_dir().unwrap().count()), [0, 1], "{ending:?}");
    }
}
