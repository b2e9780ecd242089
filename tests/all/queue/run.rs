//! `run` behaves as its command would alone, on the core's host and on another.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;

use crate::console::pty::Pty;
use crate::harness::{BINARY, Deck, Ran, eventually, gate, is_alive, signal};
use crate::remote::{Joined, listening};

fn here_and_elsewhere(check: impl Fn(&Deck)) {
    check(&Deck::started(2, "task.killGrace = \"200ms\""));
    let deck = listening("task.killGrace = \"200ms\"");
    let _executor = Joined::start(&deck, "0,1");
    check(&deck);
}

#[test]
fn input_output_and_the_exit_code_are_the_commands() {
    here_and_elsewhere(|deck| {
        let mut run =
            deck.command(["run", "--gpus", "2", "--", "sh", "-c", "cat; echo $CUDA_VISIBLE_DEVICES >&2; exit 42"]);
        let mut run = run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut input, text) = (run.stdin.take().unwrap(), "a line\n".repeat(50_000));
        let ran = std::thread::scope(|scope| {
            let text = &text;
            scope.spawn(move || input.write_all(text.as_bytes()).unwrap());
            Ran::from(run.wait_with_output().unwrap())
        });
        assert_eq!((ran.code, ran.out == text, ran.err.as_str()), (42, true, "0,1\n"));
        assert_eq!(deck.sh("run sh -c 'kill -USR1 $$'").code, 128 + libc::SIGUSR1);
        deck.sh("run --time-limit 100ms sleep 600").fails(128 + libc::SIGTERM, "over its time limit");
    });
}

#[test]
fn an_interactive_command_has_the_terminal_its_size_and_ctrl_c() {
    here_and_elsewhere(|deck| {
        let script =
            "printf 'name? '; read name; echo hello $name $(stty size); trap 'echo caught; exit 9' INT; echo armed
                      while :; do sleep 0.05; done";
        let mut terminal = Pty::spawn(&deck.command(["run", "sh", "-c", script]));
        terminal.sees("name?").send("world\r").sees("hello world 40 120").sees("armed").send("\x03").sees("caught");
        assert_eq!((terminal.exit_code(), terminal.is_restored()), (Some(9), true));
    });
}

#[test]
fn ctrl_z_and_fg_work_as_for_any_job() {
    let deck = Deck::started(1, "");
    let mut shell = std::process::Command::new("bash");
    shell.args(["--norc", "-i"]).env("GPUDECK_HOME", &deck.home).env("HISTFILE", "/dev/null").env("DECK", BINARY);
    let terminal = Pty::spawn(&shell);
    terminal
        .send("$DECK run sh -c 'echo ready$((1+1)); read x; echo got-$x'\r")
        .sees("ready2")
        .send("\x1a")
        .sees("Stopped");
    terminal.send("fg; echo code-$?\r").send("it\n").sees("got-it").sees("code-0");
}

#[test]
fn a_caller_that_dies_frees_its_gpus_and_leaves_no_process() {
    here_and_elsewhere(|deck| {
        let script = "setsid sh -c 'trap \"\" TERM; echo $$ > pid; exec sleep 600' & wait";
        let mut running = deck.command(["run", "--gpus", "2", "sh", "-c", script]).spawn().unwrap();
        let pid = deck.pids("pid", 1)[0];
        let mut waiting = deck.command(["run", "touch", "ran"]).stderr(Stdio::piped()).spawn().unwrap();
        deck.until("its wait", |all| all["tasks"][1]["reason"] == "needs 1 GPU; none is free");
        for (caller, task) in [(&mut waiting, "2.0"), (&mut running, "1.0")] {
            caller.kill().unwrap();
            caller.wait().unwrap();
            deck.reaches(task, "cancelled");
        }
        assert!(!is_alive(pid) && !deck.dir().join("ran").exists());
        deck.sh("run --gpus 2 true").ok();
    });
}

#[test]
fn signals_reach_the_command_and_a_cancel_stops_it() {
    here_and_elsewhere(|deck| {
        let start = |script: &str| deck.command(["run", "sh", "-c", script]).stderr(Stdio::piped()).spawn().unwrap();
        let mut warned = start(&format!("trap 'exit 7' TERM; echo up >&2; {}", gate("never")));
        std::io::Read::read_exact(warned.stderr.as_mut().unwrap(), &mut [0; 3]).unwrap();
        signal(warned.id() as i32, Signal::TERM);
        assert_eq!(warned.wait().unwrap().code(), Some(7));
        let cancelled = start(&format!("echo $$ > second; {}", gate("never")));
        deck.pids("second", 1);
        deck.sh("cancel 2").ok();
        Ran::from(cancelled.wait_with_output().unwrap()).fails(128 + libc::SIGTERM, "cancelled by the operator");
    });
}

#[test]
fn a_run_outlasts_a_crash_of_the_core_whether_it_runs_or_waits() {
    here_and_elsewhere(|deck| {
        let start = |script: &str| {
            deck.command(["run", "--gpus", "2", "sh", "-c", script]).stderr(Stdio::null()).spawn().unwrap()
        };
        let mut first = start(&format!("echo $$ >> pids; {}; exit 5", gate("go")));
        deck.pids("pids", 1);
        let mut second = start("echo $$ >> pids");
        deck.reaches("2.0", "pending");
        deck.crash();
        deck.sh("core start").ok();
        assert_eq!(deck.snapshot()["counts"]["running"], 1);
        deck.write("go", "");
        assert_eq!([&mut first, &mut second].map(|run| run.wait().unwrap().code()), [Some(5), Some(0)]);
        assert_eq!(deck.pids("pids", 2).len(), 2);
    });
}

#[test]
fn a_run_that_ends_while_the_core_is_away_is_recorded_later() {
    let deck = Deck::started(1, "");
    let mut run = deck.command(["run", "sh", "-c", &format!("echo $$ > pid; {}", gate("go"))]).spawn().unwrap();
    deck.pids("pid", 1);
    deck.crash();
    deck.write("go", "");
    assert!(eventually("its end", || run.try_wait().unwrap()).success());
    deck.sh("core start").ok();
    deck.reaches("1.0", "succeeded");
}

#[test]
fn wait_draws_progress_and_kill_asks_on_a_terminal() {
    let deck = Deck::started(1, "");
    deck.submit("--array 1-2", &format!("[ $GPUDECK_INDEX = 1 ] || {}", gate("never")));
    let mut waiting = Pty::spawn(&deck.command(["wait", "1"]));
    waiting.sees("1/2").sees("1 running");
    for (answer, code) in [("\r", 2), ("y\r", 0)] {
        let mut kill = Pty::spawn(&deck.command(["executor", "kill", "1"]));
        kill.sees("1 task would die (1.2). Kill anyway?").send(answer);
        assert_eq!(kill.exit_code(), Some(code));
    }
    assert_eq!(waiting.exit_code(), Some(1));
}

#[test]
#[ignore = "needs user and pid namespaces; .ci/run runs it where the host allows them"]
fn it_works_in_a_sandbox_whose_process_group_is_led_from_outside() {
    let deck = Deck::new("worker.resource.gpu.addresses = \"0\"");
    let sandboxed = |script: &str| {
        let mut unshare = std::process::Command::new("unshare");
        unshare.args(["--user", "--map-root-user", "--pid", "--fork", "--mount-proc", "sh", "-ec", script, BINARY]);
        unshare.env("GPUDECK_HOME", &deck.home).output().map(Ran::from)
    };
    assert_eq!(sandboxed("$0 run printenv CUDA_VISIBLE_DEVICES; $0 core stop").unwrap().ok(), "0");
}

#[test]
fn a_run_that_ends_just_after_a_restart_is_recorded() {
    let deck = Deck::started(1, "");
    let mut run = deck.command(["run", "sh", "-c", &format!("echo $$ > pid; {}", gate("go"))]).spawn().unwrap();
    deck.pids("pid", 1);
    deck.crash();
    deck.sh("core start").ok();
    deck.write("go", "");
    assert!(run.wait().unwrap().success());
    deck.reaches("1.0", "succeeded");
}

#[test]
fn a_run_that_ends_while_the_core_is_frozen_returns_and_is_recorded_by_the_next() {
    let deck = Deck::started(1, "");
    let mut run = deck.command(["run", "sh", "-c", &format!("echo $$ > pid; {}", gate("go"))]).spawn().unwrap();
    deck.pids("pid", 1);
    let core = deck.core_pid();
    signal(core, Signal::STOP);
    deck.write("go", "");
    assert!(run.wait().unwrap().success());
    signal(core, Signal::KILL);
    eventually("the core's end", || (!is_alive(core)).then_some(()));
    deck.sh("core start").ok();
    deck.reaches("1.0", "succeeded");
}

#[test]
fn a_result_that_can_be_neither_reported_nor_spooled_is_kept_after_the_run_returns() {
    let deck = Deck::started(1, "");
    let script = format!("echo $$ > pid; {}; echo answer", gate("go"));
    let run = deck.command(["run", "sh", "-c", &script]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    deck.pids("pid", 1);
    deck.crash();
    std::fs::remove_dir_all(deck.home.join("results")).unwrap();
    deck.write("go", "");
    assert_eq!(Ran::from(run.wait_with_output().unwrap()).ok(), "answer");
    deck.sh("core start").ok();
    deck.reaches("1.0", "succeeded");
}

#[test]
fn a_suspended_run_holds_up_nothing_and_finishes_when_it_is_continued() {
    let deck = Deck::started(1, "");
    deck.submit("", &gate("go"));
    let mut run = deck.command(["run", "sh", "-c", "exit 4"]).stderr(Stdio::null()).spawn().unwrap();
    deck.reaches("2.0", "pending");
    signal(run.id() as i32, Signal::STOP);
    deck.submit("", "true");
    deck.write("go", "");
    deck.reaches("3.0", "succeeded");
    signal(run.id() as i32, Signal::CONT);
    assert_eq!(run.wait().unwrap().code(), Some(4));
    assert_eq!(deck.reaches("2.0", "failed")["exit_code"], 4);
}

#[test]
fn a_signal_ends_a_run_that_still_waits() {
    let deck = Deck::started(1, "");
    deck.submit("", &gate("never"));
    let mut run = deck.command(["run", "true"]).stderr(Stdio::null()).spawn().unwrap();
    deck.reaches("2.0", "pending");
    signal(run.id() as i32, Signal::TERM);
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&run.wait().unwrap()), Some(libc::SIGTERM));
    deck.reaches("2.0", "cancelled");
}

#[test]
fn runs_inside_a_task_share_out_its_gpus() {
    here_and_elsewhere(|deck| {
        let step = format!("echo $CUDA_VISIBLE_DEVICES >> gpus; {}", gate("go"));
        deck.write("step", step);
        deck.submit("--gpus 2", &format!("for n in 1 2 3; do {BINARY} run sh step & done; wait"));
        let mut gpus = deck.pids("gpus", 2);
        gpus.sort();
        assert_eq!(gpus, [0, 1]);
        eventually("the third's wait", || deck.sh("logs 1 --stderr").ok().contains("other runs inside").then_some(()));
        deck.write("go", "");
        deck.reaches("1.0", "succeeded");
        assert_eq!(deck.pids("gpus", 3).len(), 3);
        let inner = |outer: &str, inner: &str| deck.sh(&format!("run --gpus {outer} {BINARY} run {inner} true"));
        inner("1/2", "").ok();
        inner("1", "--gpus 1/3").ok();
        inner("0", "--gpus 2").ok();
        inner("1", "--gpus 2").fails(125, "which holds 1 GPU, and needs 2 GPUs");
    });
}
