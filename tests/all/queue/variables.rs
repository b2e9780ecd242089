//! The variables for training on several processes, and the signal before a time limit.

use std::collections::BTreeSet;

use crate::harness::{Deck, Ran, gate};

const SHOW: &str = "echo $MASTER_ADDR $PET_MASTER_ADDR $PET_NPROC_PER_NODE";

#[test]
fn each_task_has_a_port_of_its_own_and_torchruns_defaults() {
    let deck = Deck::started(4, "");
    let script = format!("{SHOW}; [ $MASTER_PORT = $PET_MASTER_PORT ] && echo $MASTER_PORT >> ports; {}", gate("go"));
    deck.submit("--gpus 2", &script);
    deck.submit("--gpus 1/2 --array 0-3", &script);
    assert_eq!(deck.pids("ports", 5).into_iter().collect::<BTreeSet<i32>>().len(), 5);
    deck.write("go", "");
    deck.sh("wait").ok();
    assert_eq!(deck.sh("logs 1").ok(), "127.0.0.1 127.0.0.1 2");
    assert_eq!(deck.sh("logs 2.3").ok(), "127.0.0.1 127.0.0.1 1");
}

#[test]
fn the_submitters_own_rendezvous_stands_but_a_parent_tasks_does_not() {
    let deck = Deck::started(1, "");
    for line in ["run", "submit --wait"] {
        let seen = |more: &[(&str, &str)]| {
            let mut command = deck.command(line.split(' '));
            command.args(["sh", "-c", "echo $MASTER_ADDR $MASTER_PORT $PET_MASTER_PORT > seen"]);
            command.envs([("MASTER_ADDR", "mine"), ("MASTER_PORT", "7")]).envs(more.iter().copied());
            Ran::from(command.output().unwrap()).ok();
            deck.read("seen")
        };
        assert_eq!(seen(&[]), "mine 7 7\n");
        let child = seen(&[("GPUDECK_TASK", "9.0")]);
        assert!(child.starts_with("127.0.0.1 ") && !child.contains(" 7 "), "{child}");
    }
}

#[test]
fn runs_that_share_a_tasks_gpus_have_ports_of_their_own() {
    let deck = Deck::started(2, "");
    let inner = format!("{} run sh -c 'echo $MASTER_PORT >> ports; {}'", crate::harness::BINARY, gate("go"));
    deck.submit("--gpus 2", &format!("echo $MASTER_PORT >> ports; {inner} & {inner}; wait"));
    assert_eq!(deck.pids("ports", 3).into_iter().collect::<BTreeSet<i32>>().len(), 3);
}

#[test]
fn cpus_set_the_number_of_threads_unless_the_submitter_has() {
    let deck = Deck::started(1, "worker.cores = 8");
    let cases = [("--cpus 3", None, "3"), ("--cpus 0.5", None, "1"), ("--cpus 3", Some("5"), "5"), ("", None, "unset")];
    for (options, own, wanted) in cases {
        for line in ["run", "submit --wait"] {
            let mut command = deck.command(format!("{line} {options}").split_whitespace());
            command.args(["sh", "-c", "echo ${OMP_NUM_THREADS-unset} > seen"]).env_remove("OMP_NUM_THREADS");
            Ran::from(command.envs(own.map(|own| ("OMP_NUM_THREADS", own))).output().unwrap()).ok();
            assert_eq!(deck.read("seen").trim(), wanted, "{line} {options}");
        }
    }
}

#[test]
fn the_signal_before_a_time_limit_reaches_the_trainer_behind_a_wrapper_and_not_its_workers() {
    let deck = Deck::started(1, "");
    let worker = "sh -c 'trap \"touch worker\" USR1; touch ready; while :; do sleep 0.1; done'";
    deck.write("trainer", format!("trap 'echo saved; exit 0' USR1; {worker} & wait"));
    let job = deck.submit("--time-limit 2h --signal USR1@1h", "sh trainer; echo wrapped");
    crate::harness::eventually("the worker", || deck.dir().join("ready").exists().then_some(()));
    deck.sh(&format!("update {job} --time-limit 1h")).ok();
    deck.sh(&format!("wait {job}")).ok();
    assert_eq!(deck.sh(&format!("logs {job}")).ok(), "saved\nwrapped");
    assert!(!deck.dir().join("worker").exists());
}

#[test]
fn a_task_gets_only_cards_that_meet_its_constraints() {
    let cards = "worker.resource.gpu.memory = \"24G,24G,80G\"\nworker.resource.gpu.model = \"RTX 4090,RTX 4090,A100\"";
    let deck = Deck::started(3, cards);
    let place = |flags: &str| deck.sh(&format!("run {flags} printenv CUDA_VISIBLE_DEVICES"));
    assert_eq!(place("--gpu-model a100").ok(), "2");
    assert_eq!(place("--gpus 1 --gpu-memory 40G").ok(), "2");
    assert_eq!(place("--gpu-id 1,2").ok(), "1,2");
    deck.submit("--gpu-memory 20G --gpu-model a100 --array 1-5", &gate("go"));
    deck.until("four tasks on the card", |all| all["tasks"][3]["state"] == "running");
    assert!(deck.sh("why 4.5").ok().contains("--gpu-model a100"));
    for flags in ["--gpu-model h100", "--gpu-memory 81G", "--host elsewhere", "--gpus 2 --gpu-model a100"] {
        let ran = Ran::from(deck.command(format!("submit {flags} true").split(' ')).output().unwrap());
        assert_ne!(ran.code, 0, "{flags}");
    }
}
