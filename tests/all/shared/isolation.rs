//! A task's GPUs and memory. A device node with no driver behind it tells whether it may be opened by its error.

use std::process::Command;

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use super::lab::Lab;
use super::tasks::output;
use crate::harness::{Ran, eventually, gate};
use crate::queue::memory::holding;
use crate::resources::machine::{cards, library};

/// Prints what CUDA is told, and then the minor numbers that are not denied.
const PROBE: &str = "echo -n $CUDA_VISIBLE_DEVICES:; unset CUDA_VISIBLE_DEVICES; for n in 0 1 2 3 255; do \
                     head -c0 ../node$n 2>&1 | grep -q permitted || echo -n \" $n\"; done";

/// Three cards, whose minor numbers are not in the driver's order. `before` is run in the core's own mount namespace.
fn lab(before: &str) -> Lab {
    let lab = Lab::new("core.shared = true\ntelemetry.interval = \"50ms\"");
    for minor in [0, 1, 2, 3, 255] {
        let node = lab.root.dir().join(format!("node{minor}"));
        mknodat(CWD, &node, FileType::CharacterDevice, Mode::empty(), makedev(195, minor)).unwrap();
        rustix::fs::chmod(&node, Mode::from_bits_truncate(0o666)).unwrap();
    }
    let state = lab.root.write("nvml.state", format!("{}0.minor 2\n1.minor 0\n2.minor 1\n", cards(3)));
    let mut start = Command::new("unshare");
    start.args(["--mount", "sh", "-c", &format!("{before} exec \"$0\" core start")]).arg(&lab.ada.binary);
    start.env("GPUDECK_HOME", &lab.root.home).env("GPUDECK_DEVICE_ROOT", lab.root.dir());
    Ran::from(start.env("LD_LIBRARY_PATH", library()).env("NVML_STATE", state).output().unwrap()).ok();
    lab
}

fn opens_only_its_own_cards(lab: &Lab) {
    lab.bob.submit("", &gate("go"));
    lab.root.reaches("1.0", "running");
    for (options, wanted) in [("--gpus 1", "0: 0 255"), ("--gpus 2 --mem 1G", "0,1: 0 1 255"), ("--gpus 0", ": 255")] {
        assert_eq!(output(&lab.ada, options, PROBE), wanted, "{options}");
        let mut run = lab.ada.command(&format!("run {options} sh -c"));
        assert_eq!(Ran::from(run.arg(PROBE).output().unwrap()).ok(), wanted, "run {options}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_task_or_a_run_opens_only_its_own_cards() {
    opens_only_its_own_cards(&lab(""));
}

/// On a host that has only version 2, this hides nothing.
#[test]
#[ignore = "needs root"]
fn version_1_of_cgroups_isolates_as_well() {
    opens_only_its_own_cards(&lab("umount -q /sys/fs/cgroup/unified;"));
}

#[test]
#[ignore = "needs root"]
fn the_process_of_a_task_or_a_run_is_no_outsider() {
    let lab = lab("");
    let script = format!("echo $$ >> pids; {}", gate("go"));
    lab.ada.submit("", &script);
    lab.root.pids("ada/pids", 1);
    let mut run = lab.ada.command("run sh -c").arg(&script).spawn().unwrap();
    let pids = lab.root.pids("ada/pids", 2);
    lab.root.write("nvml.state", format!("{}0.processes {} 1\n1.processes {} 1\n", cards(3), pids[0], pids[1]));
    lab.root.until("whose they are", |all| {
        let owner = |card: usize| &all["executors"][0]["resources"]["gpu"][card]["device"]["processes"][0]["task"];
        owner(0) == "1.0" && owner(1) == "2.0"
    });
    lab.root.write("ada/go", "");
    assert!(run.wait().unwrap().success());
}

#[test]
#[ignore = "needs root"]
fn a_task_or_a_run_over_its_memory_is_killed_and_leaves_no_cgroup() {
    let lab = Lab::started(1, "");
    // The kernel kills the largest process, and counts its mapped code. A `run`'s supervisor is under the limit too, so
    // the limit must be well above the size of a debug build.
    let words = "out of memory: killed at its limit of 128M, with a peak of 128M";
    let script = format!("cat /proc/self/cgroup >> cgroups; {}", holding(400));
    lab.ada.submit("--mem 128M", &script);
    assert!(lab.root.reaches("1.0", "failed")["reason"].to_string().contains(words));
    Ran::from(lab.ada.command("run --mem 128M sh -c").arg(&script).output().unwrap()).fails(137, words);
    let seen = lab.root.read("ada/cgroups");
    let names: Vec<&str> = seen.split(['/', '\n']).filter(|name| name.contains(".memory.")).collect();
    assert_eq!(names.len(), 2, "{seen}");
    for name in names {
        let find = || Command::new("find").args(["/sys/fs/cgroup", "-name", name]).output().unwrap().stdout;
        eventually("the cgroup's removal", || find().is_empty().then_some(()));
    }
}
