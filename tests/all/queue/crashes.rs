//! Rule 5 with real processes: the core dies, and no task is lost, stopped or run twice.

use std::collections::BTreeMap;

use rustix::process::Signal;

use gpudeck::store::Storage;

use crate::harness::{BINARY, Deck, Ran, eventually, gate, is_alive, row, signal};

/// Each task appends its start and its end to one file, whose order is therefore the true one.
fn survives_crashes(config: &str, kills: usize, tasks: usize) {
    let deck = Deck::started(4, config);
    let script = |quarters: u32| {
        let note = |sign: char| format!("echo $GPUDECK_TASK {sign}{quarters} $CUDA_VISIBLE_DEVICES >> record");
        format!("{}; sleep 0.02; {}", note('+'), note('-'))
    };
    let sizes = [("1", 4), ("1/2", 2), ("1/4", 1), ("2", 4), ("1/2", 2)];
    let mut random = fastrand::Rng::with_seed(1);
    for kill in 0..kills {
        let (gpus, quarters) = sizes[kill % sizes.len()];
        let before = deck.read("record").lines().count();
        deck.submit(&format!("--gpus {gpus} --array 1-{}", tasks / kills), &script(quarters));
        // Somewhere within the job that was just acknowledged.
        let moment = before + random.usize(..tasks / kills);
        eventually("progress", || (deck.read("record").lines().count() >= moment).then_some(()));
        deck.crash();
        deck.sh("core start").ok();
    }
    deck.sh("wait").ok();
    assert_eq!(deck.snapshot()["counts"]["succeeded"], tasks);

    let (record, mut starts, mut held) = (deck.read("record"), BTreeMap::new(), BTreeMap::new());
    for line in record.lines() {
        let [task, quarters, addresses] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let quarters: i32 = quarters.parse().unwrap();
        *starts.entry(task).or_insert(0) += u32::from(quarters > 0);
        for address in addresses.split(',') {
            let held = held.entry(address).or_insert(0);
            *held += quarters;
            assert!(*held <= 4, "GPU {address} is shared beyond its whole at {line}");
        }
    }
    assert_eq!(starts.len(), tasks);
    assert_eq!(starts.iter().find(|(_, count)| **count != 1), None);
}

#[test]
fn fifty_kills_of_the_core_leave_two_thousand_tasks_each_run_once() {
    survives_crashes("", 50, 2000);
}

#[test]
fn kills_of_the_core_run_no_task_twice_on_several_executors() {
    survives_crashes("executor.resource.gpu.amount = 2", 15, 600);
}

#[test]
fn running_tasks_carry_on_and_results_from_the_meantime_arrive() {
    let deck = Deck::started(2, "");
    deck.submit("", &format!("echo $$ > first; {}; exit 3", gate("one")));
    deck.submit("", &format!("echo $$ > second; {}", gate("two")));
    let (first, second) = (deck.pids("first", 1)[0], deck.pids("second", 1)[0]);
    deck.crash();
    deck.write("one", "");
    eventually("the first's end", || (!is_alive(first)).then_some(()));
    deck.sh("core start").ok();
    assert_eq!(deck.reaches("1.0", "failed")["exit_code"], 3);
    assert!(is_alive(second) && row(&deck.snapshot(), "tasks", "2.0")["state"] == "running");
    deck.write("two", "");
    assert_eq!(deck.reaches("2.0", "succeeded")["attempts"], 1);
}

#[test]
fn an_executor_whose_core_stays_away_exits_and_leaves_its_results() {
    let deck = Deck::started(1, "executor.orphanTimeout = \"200ms\"");
    deck.submit("", &format!("echo $$ >> pid; {}", gate("go")));
    deck.pids("pid", 1);
    let executor = deck.snapshot()["executors"][0]["pid"].as_i64().unwrap() as i32;
    deck.crash();
    deck.write("go", "");
    eventually("the executor's exit", || (!is_alive(executor)).then_some(()));
    deck.sh("core start").ok();
    deck.sh("wait 1").ok();
    assert_eq!(deck.pids("pid", 1).len(), 1);
}

#[test]
fn after_every_process_dies_as_in_a_reboot_the_queue_resumes() {
    let deck = Deck::started(1, "");
    deck.submit("--array 1-3", &format!("printf '%s\\n' $PPID $$ > pids; {}", gate("go")));
    let mut pids = deck.pids("pids", 2);
    pids.insert(0, deck.snapshot()["executors"][0]["pid"].as_i64().unwrap() as i32);
    deck.crash();
    [Signal::STOP, Signal::KILL].iter().for_each(|&each| pids.iter().for_each(|&pid| signal(pid, each)));
    deck.write("go", "");
    deck.sh("core start").ok();
    deck.sh("wait 1").ok();
    let all = deck.snapshot();
    assert_eq!(["1.1", "1.2", "1.3"].map(|id| &row(&all, "tasks", id)["attempts"]), [2, 1, 1]);
}

#[test]
fn an_upgrade_that_replaces_the_binary_stops_no_task() {
    let deck = Deck::new("worker.resource.gpu.addresses = \"0,1\"");
    let installed = deck.dir().join("gpudeck");
    let run = |args: &[&str]| {
        let mut command = std::process::Command::new(&installed);
        Ran::from(command.args(args).env("GPUDECK_HOME", &deck.home).output().unwrap()).ok()
    };
    let install =
        || Ran::from(std::process::Command::new("install").arg(BINARY).arg(&installed).output().unwrap()).ok();
    install();
    run(&["core", "start"]);
    deck.submit("", &gate("go"));
    deck.reaches("1.0", "running");
    install();
    // The old executor has to start a second keeper, from a file that is gone.
    deck.sh("submit --wait true").ok();
    run(&["core", "restart"]);
    deck.write("go", "");
    assert_eq!(deck.reaches("1.0", "succeeded")["attempts"], 1);
}

#[test]
fn a_job_that_follows_a_failed_one_never_runs_however_soon_the_core_dies() {
    let deck = Deck::started(1, "");
    deck.sh("submit --wait false").fails(1, "did not succeed");
    deck.sh("core stop").ok();
    // Just what a submission stores before it is acknowledged.
    let (mut store, ..) = gpudeck::store::Store::open(&deck.home).unwrap();
    let mut job = store.job("1".parse().unwrap()).unwrap().unwrap();
    let payload = store.payload(job.record.id).unwrap();
    (job.record.after, job.record.id) = (vec![job.record.id.into()], "2".parse().unwrap());
    (job.record.ended_at, job.record.counts) = (None, Default::default());
    store.add_job(&job, &payload).unwrap();
    drop(store);
    deck.sh("core start").ok();
    assert_eq!(deck.reaches("2.0", "cancelled")["attempts"], 0);
}

#[test]
fn an_executor_that_cannot_leave_its_results_on_disk_stays_for_the_next_core() {
    let deck = Deck::started(1, "executor.orphanTimeout = \"100ms\"");
    deck.submit("", &format!("echo $$ >> pid; {}", gate("go")));
    let task = deck.pids("pid", 1)[0];
    deck.crash();
    std::fs::remove_dir_all(deck.home.join("results")).unwrap();
    deck.write("go", "");
    eventually("the task's end", || (!is_alive(task)).then_some(()));
    // Nothing shows that it has decided to stay, so it is given ample time to go.
    std::thread::sleep(std::time::Duration::from_secs(1));
    deck.sh("core start").ok();
    assert_eq!(deck.reaches("1.0", "succeeded")["attempts"], 1);
}

#[test]
fn prefetched_runs_that_no_core_heard_of_are_recorded_though_their_executor_is_killed() {
    let deck = Deck::started(1, "");
    let waits = format!("case $GPUDECK_INDEX.$GPUDECK_ATTEMPT in 1.1) {};; 3.1) {};; esac", gate("go"), gate("never"));
    deck.submit("--array 1-3", &format!("echo $GPUDECK_INDEX >> ran; {waits}"));
    deck.pids("ran", 1);
    let (core, executor) = (deck.core_pid(), deck.snapshot()["executors"][0]["pid"].as_i64().unwrap() as i32);
    signal(core, Signal::STOP);
    deck.write("go", "");
    deck.pids("ran", 3);
    signal(executor, Signal::KILL);
    signal(core, Signal::KILL);
    eventually("the core's end", || (!is_alive(core)).then_some(()));
    deck.sh("core start").ok();
    deck.sh("wait 1").ok();
    let all = deck.snapshot();
    assert_eq!(deck.pids("ran", 4), [1, 2, 3, 3]);
    assert_eq!(["1.1", "1.2", "1.3"].map(|id| &row(&all, "tasks", id)["attempts"]), [1, 1, 2]);
}
