//! YARN may or may not confine a container to its own cards, and says nothing either way.

use std::process::Command;

use crate::harness::{Deck, Ran};
use crate::remote::{Joined, afar, listening};
use crate::resources::machine::{Machine, cards};

/// An executor as YARN starts it, on a machine whose driver shows it one card.
fn container(deck: &Deck, machine: &Machine) -> Command {
    let mut command = afar(deck, "executor", "executor start --container --host node1 --log-dir logs");
    command.envs(machine.variables()).args(["--conf", "executor.resource.gpu.amount=1"]);
    command
}

#[test]
fn containers_that_each_see_a_gpu_0_clash_only_if_it_is_the_same_card() {
    let deck = listening("");
    let (one, other) = (Machine::new("", &cards(1)), Machine::new("", &format!("{}0.uuid GPU-b0\n", cards(1))));
    let _both = [&one, &other].map(|machine| Joined::spawn(&deck, container(&deck, machine)));
    Ran::from(container(&deck, &other).output().unwrap()).fails(2, "0 is held by executor 2");
}
