//! What a task gets, and every option and command of the queue.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use serde_json::json;

use crate::harness::{Deck, Ran, eventually, gate, row};

#[test]
fn a_task_gets_its_addresses_its_ids_and_the_submitters_surroundings() {
    let deck = Deck::started(4, "worker.resource.fpga.addresses = \"f0\"");
    let script = "echo $CUDA_VISIBLE_DEVICES $GPUDECK_RESOURCES $GPUDECK_JOB $GPUDECK_TASK $GPUDECK_INDEX \
                  $GPUDECK_EXECUTOR $MINE $SET; pwd";
    let options = "submit --wait --gpus 2 --resource fpga=1 --array 7 --env SET=a=b -- sh -c";
    let mut submit = deck.command(options.split(' ').chain([script]));
    assert_eq!(Ran::from(submit.env("MINE", "kept").output().unwrap()).ok(), "1");
    let resources = r#"{"fpga":{"name":"fpga","addresses":["f0"]},"gpu":{"name":"gpu","addresses":["0","1"]}}"#;
    assert_eq!(deck.sh("logs 1").ok(), format!("0,1 {resources} 1 1.7 7 1 kept a=b\n{}", deck.dir().display()));
}

#[test]
fn a_task_with_no_gpu_sees_none_whatever_its_submitter_saw() {
    let deck = Deck::started(1, "");
    let mut run = deck.command(["run", "--gpus", "0", "sh", "-c", "echo \"[${CUDA_VISIBLE_DEVICES-unset}]\""]);
    assert_eq!(Ran::from(run.env("CUDA_VISIBLE_DEVICES", "0").output().unwrap()).ok(), "[]");
}

#[test]
fn arguments_arrive_exactly_and_no_shell_reads_them() {
    let deck = Deck::started(1, "");
    let args = [&b"a b"[..], b"$HOME;`id`", b"", b"{}", b"\xff\n--gpus"].map(OsStr::from_bytes);
    Ran::from(deck.command(["submit", "--wait", "--", "printf", "[%s]"]).args(args).output().unwrap()).ok();
    assert_eq!(deck.command(["logs", "1.0"]).output().unwrap().stdout, b"[a b][$HOME;`id`][][{}][\xff\n--gpus]");
}

#[test]
fn each_line_gives_the_clean_files_tasks_however_the_file_was_saved() {
    let deck = Deck::started(2, "");
    let utf16: Vec<u8> = "\u{feff}a b\r\n$é;'\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files =
        ["a b\n$é;'\n", "\u{feff}a b\r\n\r\n$é;'", " a b \r$é;'\t\r\r", "a b\n\u{feff}$é;'\n"].map(str::as_bytes);
    for file in files.into_iter().chain([&utf16[..]]) {
        deck.write("lines", file);
        let job = deck.sh(r#"submit --wait --each-line lines -- sh -c 'echo "$0|$GPUDECK_LINE"' <{}>"#).ok();
        assert_eq!(deck.sh(&format!("logs {job}")).ok(), "<a b>|a b\n<$é;'>|$é;'");
    }
    deck.write("lines", b"a\n\xe9\n");
    deck.sh("submit --each-line lines true").fails(2, "line 2 is not UTF-8");
    deck.write("lines", "\n \n");
    deck.sh("submit --each-line lines true").fails(2, "no lines");
}

#[test]
fn one_in_n_runs_exactly_n_at_once_and_leaves_the_gpu_whole() {
    let deck = Deck::started(1, "");
    for n in [3, 7] {
        let job = deck.submit(&format!("--gpus 1/{n} --array 0-{n}"), &gate(&format!("go{n}")));
        let full = deck.until("a full GPU", |all| all["counts"]["running"] == n);
        assert_eq!(
            (&full["counts"]["pending"], &full["executors"][0]["resources"]["gpu"][0]["used"]),
            (&json!(1), &json!(1))
        );
        deck.write(&format!("go{n}"), "");
        deck.sh(&format!("wait {job}")).ok();
        deck.sh("run --gpus 1 true").ok();
    }
}

#[test]
fn higher_priority_goes_first_even_past_tasks_that_wait_at_the_executor() {
    let deck = Deck::started(1, "");
    deck.submit("", &gate("go"));
    deck.reaches("1.0", "running");
    for (options, word) in
        [("", "plain"), ("--priority -1", "low"), ("--priority 5", "high"), ("", "raised"), ("", "dropped")]
    {
        deck.submit(options, &format!("echo {word} >> order"));
    }
    deck.sh("priority 5 9").ok();
    deck.sh("cancel 6").ok();
    deck.write("go", "");
    deck.sh("wait 2 3 4 5").ok();
    assert_eq!(deck.read("order"), "raised\nhigh\nplain\nlow\n");
}

#[test]
fn a_failed_dependency_ends_its_dependants_and_a_retry_of_both_runs_them() {
    let deck = Deck::started(2, "");
    deck.submit("", &format!("{}; test -e mended", gate("go")));
    deck.submit("--after 1", "echo second");
    assert_eq!(deck.reaches("2.0", "pending")["reason"], "after job 1");
    deck.write("go", "");
    deck.sh("wait 2").fails(1, "2 did not succeed");
    assert!(deck.sh("why 2").ok().contains("it was to follow job 1, which did not succeed"));
    // The failed job is in the store alone by now.
    deck.sh("retry 2").fails(2, "retry both");
    deck.write("mended", "");
    deck.sh("retry 1 2").ok();
    deck.sh("wait 1 2").ok();
    assert_eq!(deck.sh("logs 2").ok(), "second");
}

#[test]
fn retries_are_bounded_and_the_log_keeps_every_attempt() {
    let deck = Deck::started(1, "");
    deck.submit("--retries 2", "echo try $GPUDECK_ATTEMPT >&2; exit 7");
    deck.sh("wait 1").fails(1, "1 failed");
    let task = deck.reaches("1.0", "failed");
    assert_eq!((&task["attempts"], &task["exit_code"]), (&json!(3), &json!(7)));
    assert_eq!(deck.sh("logs 1.0 --stderr").ok(), "try 1\ntry 2\ntry 3");
}

#[test]
fn retry_runs_only_what_did_not_succeed() {
    let deck = Deck::started(2, "");
    deck.submit("--array 1-4", "echo $GPUDECK_INDEX >> ran; test $GPUDECK_INDEX != 3 -o -e mended");
    deck.sh("wait 1").fails(1, "3 succeeded, 1 failed");
    let failed = || deck.sh("snapshot --state failed --job 1 --format csv").ok().lines().count() - 1;
    assert_eq!(failed(), 1);
    deck.write("mended", "");
    deck.write("ran", "");
    deck.sh("retry 1").ok();
    deck.sh("wait 1").ok();
    assert_eq!((deck.read("ran").as_str(), failed()), ("3\n", 0));
    deck.sh("retry 1").fails(2, "no task of job 1 failed");
}

#[test]
fn a_paused_queue_starts_nothing_even_after_a_restart() {
    let deck = Deck::started(1, "");
    deck.sh("pause").ok();
    deck.submit("", "true");
    deck.sh("core restart").ok();
    assert_eq!(row(&deck.snapshot(), "tasks", "1.0")["reason"], "the queue is paused");
    deck.sh("resume").ok();
    deck.sh("wait 1").ok();
}

#[test]
fn a_followed_log_grows_through_a_crash_and_ends_with_its_task() {
    let deck = Deck::started(1, "");
    deck.submit("", &format!("echo one; {}; echo two > /dev/stdout", gate("go")));
    let file = std::fs::File::create(deck.dir().join("followed")).unwrap();
    let mut follower = deck.command(["logs", "1", "--follow"]).stdout(file).spawn().unwrap();
    eventually("the first line", || (deck.read("followed") == "one\n").then_some(()));
    deck.crash();
    deck.write("go", "");
    deck.sh("core start").ok();
    assert!(follower.wait().unwrap().success());
    assert_eq!(deck.read("followed"), "one\ntwo\n");
}

#[test]
fn a_log_of_several_pieces_is_whole_and_a_closed_pipe_ends_it_quietly() {
    let deck = Deck::started(1, "");
    deck.sh("submit --wait seq 1500000").ok();
    assert!(deck.sh("logs 1").ok().lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=1_500_000));
    let mut logs = deck.command(["logs", "1"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(logs.stdout.take());
    let ran = Ran::from(logs.wait_with_output().unwrap());
    assert_eq!((ran.code, ran.err.as_str()), (0, ""));
}

#[test]
fn a_command_that_cannot_start_fails_with_its_cause() {
    let deck = Deck::started(1, "");
    deck.write("plain", "echo hi");
    for (command, code, words) in [("no-such-thing", 127, "command not found"), ("./plain", 126, "Permission denied")] {
        let ran = deck.sh(&format!("submit --wait {command}"));
        assert!(ran.code == 1 && ran.err.contains("is not a command here"), "{}", ran.err);
        let task = deck.reaches(&format!("{}.0", ran.out.trim()), "failed");
        assert!(task["exit_code"] == code && task["reason"].as_str().unwrap().contains(words), "{task}");
        deck.sh(&format!("run {command}")).fails(code, words);
    }
}
