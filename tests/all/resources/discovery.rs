//! Finding addresses: NVIDIA's library, `/dev`, AMD's files, inherited variables and scripts.

use super::machine::{Machine, cards};
use crate::harness::{BINARY, eventually, is_alive};

const SCRIPTED: &str = "worker.resource.gpu.discoveryScript = '../gpu.sh'";

/// Adds a CPU node and `count` cards to the machine's AMD topology.
pub fn add_amd(machine: &Machine, count: u32) {
    let nodes = "sys/class/kfd/kfd/topology/nodes";
    machine.file(&format!("{nodes}/0/properties"), "cpu_cores_count 64\nsimd_count 0\ndrm_render_minor 0\n");
    for card in 0..count {
        // The nodes are numbered past 9, where the order of their names is the wrong one.
        let (node, minor) = (card + 9, card + 128);
        let properties = format!("simd_count 416\ndrm_render_minor {minor}\nunique_id {}\n", 0xab00 + card);
        machine.file(&format!("{nodes}/{node}/properties"), &properties);
        machine.file(&format!("{nodes}/{node}/gpu_id"), &format!("{}\n", 5000 + card));
        machine.file(&format!("dev/dri/renderD{minor}"), "");
        machine.file(&format!("sys/class/drm/renderD{minor}/device/product_name"), "Stand-in MI210\n");
    }
}

#[test]
fn with_no_settings_the_gpus_are_found_and_one_executor_has_them_all() {
    let machine = Machine::new("", &cards(3));
    assert_eq!(machine.sh("discover").ok(), r#"{"name":"gpu","addresses":["0","1","2"]}"#);
    let printed = machine.sh("check --format json").ok();
    assert_eq!(printed, r#"{"accepted":true,"slots":3,"limiting_resource":"gpu","addresses":{"gpu":["0","1","2"]}}"#);
}

#[test]
fn an_inherited_list_is_what_is_offered_and_more_than_that_is_refused() {
    let machine = Machine::new("", &cards(8));
    assert_eq!(machine.gpus("CUDA_VISIBLE_DEVICES=4,5,6 check"), "4,5,6");
    let four = machine.sh("CUDA_VISIBLE_DEVICES=4,5,6 check --conf executor.resource.gpu.amount=4");
    four.fails(2, "4 GPUs (executor.resource.gpu.amount), but CUDA_VISIBLE_DEVICES gives 3 (4, 5, 6)");
    assert_eq!(machine.codes("CUDA_VISIBLE_DEVICES=1,1 check"), ["address-repeated"]);
}

#[test]
fn an_inherited_list_that_hides_every_card_leaves_none() {
    let machine = Machine::new("", &cards(2));
    for hidden in ["", "-1", "NoDevFiles", "-1,0"] {
        machine.sh(&format!("CUDA_VISIBLE_DEVICES={hidden} discover")).fails(1, "CUDA_VISIBLE_DEVICES gives none");
    }
}

#[test]
fn a_split_card_offers_its_instances_and_not_itself() {
    let split = "0.mig\n0.0.uuid MIG-a\n0.1.uuid MIG-b\n0.3.uuid MIG-c\n0.6.uuid MIG-d\n";
    assert_eq!(Machine::new("", &(cards(2) + split)).gpus("check"), "MIG-a,MIG-b,MIG-c,MIG-d,1");
    let empty = Machine::new("", &(cards(2) + "0.mig\n"));
    assert_eq!(empty.gpus("check"), "1");
    assert!(empty.sh("check").err.contains("GPU 0 is in MIG mode with no instances"));
}

#[test]
fn dev_nodes_are_counted_and_their_minor_numbers_are_not_addresses() {
    let machine = Machine::new("", "init 18");
    for node in [
        "nvidia2",
        "nvidia5",
        "nvidiactl",
        "nvidia-uvm",
        "nvidia-uvm-tools",
        "nvidia-modeset",
        "nvidia-caps/nvidia-cap1",
    ] {
        machine.file(&format!("dev/{node}"), "");
    }
    assert_eq!(machine.gpus("check"), "0,1");
    assert!(machine.sh("check").err.contains("version mismatch; the GPUs were counted in /dev"));
}

#[test]
fn a_driver_that_fails_or_hangs_is_named_and_is_never_a_quiet_zero() {
    for (state, cause) in [("init 9", "driver is not loaded"), ("hang", "no answer within 200ms")] {
        let machine = Machine::new("discovery.timeout = '200ms'", state);
        machine.sh("discover").fails(1, cause);
        machine.sh("check").fails(0, cause);
        machine.sh("check --conf worker.resource.gpu.amount=1").fails(2, cause);
        machine.sh("check --conf task.resource.gpu.amount=1").fails(2, cause);
    }
}

#[test]
fn declared_addresses_do_not_wait_for_the_driver() {
    let machine = Machine::new("discovery.timeout = '1h'\nworker.resource.gpu.addresses = [0, 1]", "hang");
    assert_eq!(machine.gpus("check"), "0,1");
}

#[test]
fn amd_cards_are_numbered_among_those_that_can_be_opened() {
    let machine = Machine::bare("");
    add_amd(&machine, 4);
    assert_eq!(machine.gpus("check"), "0,1,2,3");
    assert_eq!(machine.gpus("ROCR_VISIBLE_DEVICES=2,3 check"), "2,3");
    assert_eq!(machine.gpus("HIP_VISIBLE_DEVICES=1 check"), "1");
    assert_eq!(machine.gpus("ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=1 check"), "3");
    assert_eq!(machine.gpus("ROCR_VISIBLE_DEVICES=1,0 CUDA_VISIBLE_DEVICES=1,0 check"), "1,0");
    std::fs::remove_file(machine.deck.dir().join("dev/dri/renderD128")).unwrap();
    assert_eq!(machine.gpus("check"), "0,1,2");
}

#[test]
fn nvidia_cards_come_before_the_graphics_in_an_amd_processor() {
    let machine = Machine::new("", &cards(2));
    add_amd(&machine, 1);
    assert_eq!(machine.gpus("check"), "0,1");
    assert_eq!(machine.gpus("check --conf worker.resource.gpu.vendor=amd.com"), "0");
}

#[test]
fn a_script_that_goes_wrong_is_refused_with_its_own_words() {
    let machine = Machine::new(SCRIPTED, &cards(2));
    for (script, code, words) in [
        (
            "#!/bin/sh\necho 'nvidia-smi: not found' >&2; exit 1",
            "script-exit-nonzero",
            "it said: nvidia-smi: not found",
        ),
        ("#!/bin/sh\necho NVIDIA-SMI has failed; exit 9", "script-exit-nonzero", "NVIDIA-SMI has failed"),
        ("#!/bin/sh\nprintf 'junk \\033[2J'", "script-bad-json", "printed `junk \\u{1b}[2J`"),
        ("#!/bin/sh\nyes", "script-output-too-large", "more than 1 MiB"),
        ("#!/bin/sh\nyes >&2", "script-output-too-large", "y y … "),
        ("#!/bin/sh\r\necho\r\n", "script-not-executable", "Windows line endings"),
        (r#"echo '{"name":"gpu","addresses":["0,1"]}'"#, "address-invalid", "\"0,1\", which is not one address"),
    ] {
        machine.script("gpu.sh", script);
        assert_eq!(machine.codes("check"), [code]);
        machine.sh("discover").fails(2, words);
    }
}

#[test]
fn a_script_that_hangs_is_stopped_with_its_children() {
    let machine = Machine::bare(SCRIPTED);
    machine.script("gpu.sh", "#!/bin/sh\necho probing >&2\nsleep 600 &\necho $! > child\nwait\n");
    // On a slow machine the script may be stopped before it has started its child.
    let (ran, child) = eventually("the script's child", || {
        let ran = machine.sh("check --conf discovery.timeout=500ms");
        Some((ran, machine.deck.read("child").trim().parse().ok()?))
    });
    ran.fails(2, "did not end within 500ms (discovery.timeout) and was stopped; it said: probing");
    eventually("the child's end", || (!is_alive(child)).then_some(()));
}

#[test]
fn a_script_is_not_waited_for_once_it_has_ended_though_its_output_stays_open() {
    let machine = Machine::bare(SCRIPTED);
    let linger = "while [ -e gpu.sh ]; do sleep 0.1; done &";
    machine.script("gpu.sh", &format!("#!/bin/sh\n{linger}\necho '{{\"name\":\"gpu\",\"addresses\":[7]}}'\n"));
    assert_eq!(machine.gpus("check"), "7");
}

#[test]
fn discover_serves_as_a_discovery_script_and_does_not_run_itself_again() {
    let machine = Machine::new(&format!("{SCRIPTED}\ndriver.resource.gpu.amount = 1"), &cards(3));
    machine.script("gpu.sh", &format!("#!/bin/sh\nexec '{BINARY}' discover\n"));
    assert_eq!(machine.gpus("check"), "1,2");
}

#[test]
fn discover_lists_any_resource_and_fails_on_one_that_the_host_lacks() {
    let machine = Machine::bare("worker.resource.fpga.addresses = ['f0', 'f1']");
    assert_eq!(machine.sh("discover fpga").ok(), r#"{"name":"fpga","addresses":["f0","f1"]}"#);
    machine.sh("discover tpu").fails(1, "set worker.resource.tpu.addresses");
}
