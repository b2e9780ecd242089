//! What a command's surroundings mean for its task and for a core that it starts.

use std::io::Read;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};

use crate::harness::{BINARY, Deck, Ran, gate, signal};
use crate::resources::machine::{Machine, cards};

const ONE: &str = "worker.resource.gpu.addresses = \"0\"\n";

#[test]
fn an_edited_settings_file_gets_a_notice_and_blocks_nothing() {
    for (file, flag) in [("home/config.toml", ""), ("own.toml", "--config own.toml")] {
        let deck = Deck::new("");
        deck.write(file, ONE);
        deck.sh(&format!("{flag} core start")).ok();
        deck.write(file, format!("{ONE}# no setting changes"));
        assert_eq!(deck.sh(&format!("{flag} run true")).err, "");
        for (edit, notice) in [("retention.age = \"90d\"", "reads the new retention.age"), ("oops", "would be refused")]
        {
            deck.write(file, format!("{ONE}{edit}"));
            for line in ["run true", "submit --wait true", "--conf manager=local run true", "snapshot", "core start"] {
                deck.sh(&format!("{flag} {line}")).fails(0, notice);
            }
            let differing = deck.sh(&format!("{flag} --conf retention.age=90d submit true"));
            differing.fails(2, "retention.age is 30d in the running core");
            deck.sh(&format!("{flag} --conf retention.age=soon submit true")).fails(2, "is not a time");
        }
    }
}

#[test]
fn a_choice_of_devices_is_answered_unless_it_changes_nothing() {
    let machine = Machine::new("", &cards(2));
    machine.sh("core start").ok();
    for command in ["run", "submit --wait"] {
        for name in ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"] {
            machine.sh(&format!("{name}=1 {command} true")).fails(0, &format!("{name}=1 is not passed on"));
            let given = machine.sh(&format!("{command} --env {name}=1 true"));
            assert!(given.code != 0 && given.err.contains("can't be honoured"), "{}", given.err);
        }
        machine.sh(&format!("CUDA_VISIBLE_DEVICES= {command} true")).fails(0, "is not passed on");
        for (value, gpus) in [("1,0", 1), ("", 0), ("-1", 0)] {
            let ran = machine.sh(&format!("CUDA_VISIBLE_DEVICES={value} {command} --gpus {gpus} true"));
            assert!(ran.code == 0 && !ran.err.contains("VISIBLE"), "{}", ran.err);
        }
    }
    let inside = |set: &str| machine.sh(&format!("run env {set} {BINARY} submit true")).err;
    assert!(!inside("").contains("VISIBLE") && inside("CUDA_VISIBLE_DEVICES=7").contains("=7 is not passed on"));
}

#[test]
fn a_core_keeps_to_a_standing_grant_and_not_to_one_commands_variable() {
    for (profile, driver, gpus) in
        [("", cards(3), 3), ("export CUDA_VISIBLE_DEVICES=1", cards(3), 1), ("", "".into(), 1)]
    {
        let machine = Machine::new("", &driver);
        machine.file(".bashrc", profile);
        machine.sh(&format!("HOME={} CUDA_VISIBLE_DEVICES=1 run true", machine.deck.dir().display())).ok();
        assert_eq!(machine.deck.snapshot()["executors"][0]["resources"]["gpu"].as_array().unwrap().len(), gpus);
    }
}

#[test]
fn no_core_is_started_in_a_task_or_a_slurm_job_unless_the_user_accepts_its_end() {
    let (outer, machine) = (Deck::started(1, ""), Machine::bare(ONE));
    let in_task = format!("run env GPUDECK_HOME={} {BINARY} submit true", machine.deck.home.display());
    outer.sh(&in_task).fails(2, "would end with task 1.0");
    let in_job = |line: &str| machine.sh(&format!("SLURM_JOB_ID=71 SLURMD_NODENAME=n1 {line}"));
    in_job("core start").fails(2, "would end with Slurm job 71");
    in_job("run true").fails(125, "would end with Slurm job 71");
    machine.sh("core status").fails(3, "no core");
    in_job("core start --here").ok();
    let core = machine.deck.core_pid();
    in_job("submit --wait true").ok();
    in_job("core restart").fails(2, "would end with Slurm job 71");
    assert_eq!(machine.deck.core_pid(), core);
}

#[test]
#[ignore = "needs user and pid namespaces"]
fn no_job_is_left_with_a_core_whose_pid_namespace_ends_with_the_command() {
    let deck = Deck::new(ONE);
    let contained = |words: &[&str]| {
        let mut unshare = Command::new("unshare");
        unshare.args(["--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]).args(words);
        Ran::from(unshare.env("GPUDECK_HOME", &deck.home).output().unwrap())
    };
    contained(&[BINARY, "submit", "true"]).fails(2, "ends its container");
    contained(&["timeout", "60", BINARY, "core", "start"]).fails(2, "ends its container");
    assert_eq!(contained(&[BINARY, "submit", "--wait", "true"]).ok(), "1");
}

#[test]
fn a_core_starts_though_its_log_and_its_owner_file_cannot_be_written() {
    let deck = Deck::started(1, "");
    deck.submit("", &gate("never"));
    deck.reaches("1.0", "running");
    deck.crash();
    for name in ["core.log", "core.owner"] {
        std::fs::remove_file(deck.home.join(name)).unwrap();
        std::os::unix::fs::symlink("no-such-folder/file", deck.home.join(name)).unwrap();
    }
    deck.sh("core start").ok();
    deck.sh("cancel 1").ok();
    deck.reaches("1.0", "cancelled");
}

/// The test stands in for the socket once: it passes the request on, and kills the core in place of the answer.
#[test]
fn a_submission_whose_answer_is_lost_is_queued_once() {
    let deck = Deck::started(1, "");
    deck.sh("pause").ok();
    let (core, socket) = (deck.core_pid(), deck.home.join("core.sock"));
    let relay = UnixListener::bind(deck.home.join("relay.sock")).unwrap();
    let mut to_core = UnixStream::connect(&socket).unwrap();
    std::fs::rename(deck.home.join("relay.sock"), &socket).unwrap();
    let submit = deck.command(["submit", "true"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (client, _) = relay.accept().unwrap();
    drop(relay);
    let mut pipe = (client.try_clone().unwrap(), to_core.try_clone().unwrap());
    std::thread::spawn(move || std::io::copy(&mut pipe.0, &mut pipe.1));
    to_core.read_exact(&mut [0]).unwrap();
    signal(core, rustix::process::Signal::KILL);
    client.shutdown(std::net::Shutdown::Both).unwrap();
    assert_eq!(Ran::from(submit.wait_with_output().unwrap()).ok(), "1");
    assert_eq!(deck.snapshot()["counts"]["pending"], 1);
}
