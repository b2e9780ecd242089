//! Devices and telemetry, through a running core and its tasks.

use serde_json::{Value, json};

use super::machine::{Machine, cards};
use crate::harness::{gate, row};

const OFTEN: &str = "telemetry.interval = \"50ms\"\n";

fn gpu(all: &Value, place: usize) -> &Value {
    &all["executors"][0]["resources"]["gpu"][place]
}

#[test]
fn a_task_opens_the_very_card_that_the_map_shows() {
    let show = "sh -c 'echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER'";
    for (inherited, wanted) in [("", "0,1 PCI_BUS_ID"), ("CUDA_VISIBLE_DEVICES=GPU-a5,GPU-a2", "GPU-a5,GPU-a2")] {
        let machine = Machine::new("", &cards(8));
        machine.sh(&format!("{inherited} core start")).ok();
        let seen = machine.sh(&format!("CUDA_DEVICE_ORDER=FASTEST_FIRST run --gpus 2 {show}")).ok();
        assert!(seen.starts_with(wanted), "{seen}");
    }
    let machine = Machine::new("", &cards(8));
    machine.sh("CUDA_VISIBLE_DEVICES=4,5,6 core start").ok();
    assert!(machine.sh(&format!("run --gpus 3 {show}")).ok().starts_with("4,5,6"));
    assert_eq!(gpu(&machine.deck.snapshot(), 0)["device"]["uuid"], "GPU-a4");
    machine.sh("submit --gpus 4 true").fails(2, "executors have 3");
}

#[test]
fn only_one_variable_filters_an_amd_task() {
    let machine = Machine::bare("[worker.resource.gpu]\naddresses = \"1\"\nvendor = \"amd.com\"");
    let show = "sh -c 'echo $ROCR_VISIBLE_DEVICES ${HIP_VISIBLE_DEVICES-unset} ${CUDA_VISIBLE_DEVICES-unset}'";
    machine.sh("core start").ok();
    assert_eq!(machine.sh(&format!("HIP_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=1 run {show}")).ok(), "1 unset unset");
}

#[test]
fn a_lost_card_gets_no_task_and_unknown_readings_stay_unknown() {
    let state = format!("{}0.error 15\n", cards(2)).replace("1.power 61400\n", "");
    let machine = Machine::new(OFTEN, &cards(2));
    machine.sh("core start").ok();
    machine.set(&state);
    let all = machine
        .deck
        .until("a lost card", |all| gpu(all, 0)["blocked"].is_string() && gpu(all, 1)["device"]["power"].is_null());
    assert_eq!(gpu(&all, 1)["device"]["temperature"], 31);
    assert_eq!(machine.sh("run printenv CUDA_VISIBLE_DEVICES").ok(), "1");
    machine.deck.submit("--gpus 2", "true");
    assert!(
        machine.deck.reaches("2.0", "pending")["reason"].as_str().unwrap().contains("GPU 0 gets no tasks: it is lost")
    );
}

#[test]
fn an_outside_process_keeps_tasks_away_and_a_tasks_own_does_not() {
    let outsider = format!("{}0.processes {} {}\n", cards(1), std::process::id(), u64::MAX);
    let machine = Machine::new(OFTEN, &outsider);
    let deck = &machine.deck;
    machine.sh("core start").ok();
    deck.submit("--gpus 1/2", &format!("echo $$ > pid; {}", gate("go")));
    let all = deck.snapshot();
    assert!(row(&all, "tasks", "1.0")["reason"].as_str().unwrap().contains("an outside process is using it"));
    assert_eq!(gpu(&all, 0)["device"]["processes"][0]["memory"], Value::Null);
    machine.set(&cards(1));
    machine.set(&format!("{}0.processes {} 1024\n0.utilisation 90\n", cards(1), deck.pids("pid", 1)[0]));
    let all = deck.until("its process", |all| gpu(all, 0)["device"]["processes"][0]["task"] == "1.0");
    assert_eq!(gpu(&all, 0)["blocked"], json!(null));
    machine.sh("run --gpus 1/2 true").ok();
}

#[test]
fn a_driver_that_hangs_stops_no_scheduling() {
    let machine = Machine::new(OFTEN, &cards(1));
    machine.sh("core start").ok();
    machine.set(&format!("{}0.hang\n", cards(1)));
    machine.deck.until("no reading", |all| gpu(all, 0)["device"]["utilisation"].is_null());
    machine.sh("run true").ok();
}

#[test]
fn the_drivers_addresses_are_shown_and_never_handed_out() {
    let machine = Machine::new("driver.resource.gpu.addresses = \"1\"", &cards(3));
    assert_eq!(machine.sh("run --gpus 2 printenv CUDA_VISIBLE_DEVICES").ok(), "0,2");
    assert_eq!(machine.deck.snapshot()["driver"], json!({"resources": {"gpu": ["1"]}}));
}

#[test]
fn a_declared_size_and_model_stand_in_where_the_driver_gives_none() {
    let declared = "[worker.resource.gpu]\naddresses = \"7,0\"\nmemory = [\"24g\", \"40G\"]\nmodel = \"RTX 4090\"";
    for (state, first) in [(String::new(), ("RTX 4090", 40u64 << 30)), (cards(1), ("Stand-in 80GB", 80 << 30))] {
        let machine = Machine::new(declared, &state);
        machine.sh("core start").ok();
        let all = machine.deck.until("readings", |all| gpu(all, 0)["device"].is_object());
        for (address, (model, memory)) in [("7", ("RTX 4090", 24 << 30)), ("0", first)] {
            let card =
                [0, 1].map(|place| gpu(&all, place)).into_iter().find(|card| card["address"] == address).unwrap();
            assert_eq!((&card["device"]["model"], &card["device"]["memory_total"]), (&json!(model), &json!(memory)));
        }
    }
    Machine::bare(&declared.replace("7,0", "0,1,2")).sh("check").fails(2, "has 2 values");
    Machine::bare(&declared.replace("40G", "big")).sh("check").fails(2, "is not a size");
}

#[test]
fn cards_are_grouped_by_how_close_the_driver_shows_them_to_be() {
    // 0 and 1 share a switch, and 2 their NUMA node. NVLinks lead from 1 by way of 3 to 2.
    let levels = "0.level.1 10\n0.level.2 40\n1.level.2 40\n0.level.3 50\n1.level.3 50\n2.level.3 50\n";
    let machine = Machine::new("", &format!("{}{levels}1.nvlink.3\n2.nvlink.3\n", cards(4)));
    machine.sh("core start").ok();
    let all = machine.deck.until("readings", |all| gpu(all, 3)["device"]["groups"][0].is_number());
    let groups = [0, 1, 2, 3].map(|card| gpu(&all, card)["device"]["groups"].clone());
    assert_eq!(json!(groups), json!([[0, 0, 0], [1, 0, 0], [1, 2, 0], [1, 3, 3]]));
}
