//! The real core, store and executors in a pretend world of links, tasks, `run` clients and a manager. A storm of commands
//! and faults is followed by a calm in which all must end.
//!
//! `GPUDECK_SEED=17 cargo test --lib simulation::the_rules -- --nocapture` replays one seed and prints every step.
//! `GPUDECK_SEEDS=100000` runs more.

mod agenda;
mod client;
mod disk;
mod manager;
mod network;
mod operator;
mod order;
mod process;
mod surroundings;
mod truth;
mod world;

use std::panic::catch_unwind;

use agenda::{Agenda, Happening};
use fastrand::Rng;
use operator::Operator;
use world::{Plant, World};

use crate::model::{Dynamic, GPU, Promise};
use crate::sched::Settings;
use crate::sched::tests::{cluster, dynamic, local, secs};

const SEEDS: u64 = 1000;

fn settings(rng: &mut Rng, promise: Promise) -> Settings {
    let mut settings = match promise {
        Promise::Instant if rng.bool() => local(2, 2),
        Promise::Instant => local(rng.u32(2..7), 2),
        _ => Settings { instances: Some(rng.u32(0..3)), lifetime: (rng.u8(..4) == 0).then(|| secs(90)), ..cluster(2) },
    };
    if rng.u8(..3) == 0 {
        settings.caps.insert(GPU.into(), rng.u32(2..7));
    }
    if rng.bool() {
        let (min, max) = (rng.u32(..4) / 3, rng.bool().then(|| rng.u32(1..4)));
        let ratio = if rng.bool() { 1.0 } else { 0.5 };
        settings.dynamic =
            Some(Dynamic { min, max, initial: min, ratio, sustained: secs(5), idle: secs(6), ..dynamic() });
    }
    settings
}

fn run(seed: u64, plant: Option<Plant>, trace: bool) {
    let (mut rng, promise) = (Rng::with_seed(seed), Promise::ALL[seed as usize % 4]);
    let (settings, mut operator) = (settings(&mut rng, promise), Operator::new(&mut rng));
    let mut agenda = Agenda::new(rng, trace);
    agenda.log(format_args!("{settings:?}"));
    agenda.at(agenda.now() + secs(1), Happening::Operator);
    let mut world = World::new(settings, promise, plant, agenda);
    while !operator.is_done() {
        match world.surroundings.agenda.pop() {
            Happening::Operator => operator.operate(&mut world),
            other => world.happen(other),
        }
    }
}

/// What the seed's world found wrong.
fn verdict(seed: u64, plant: Option<Plant>, trace: bool) -> Option<String> {
    let panic = catch_unwind(|| run(seed, plant, trace)).err()?;
    Some(panic.downcast_ref::<String>().cloned().or(panic.downcast_ref::<&str>().map(|text| text.to_string())).unwrap())
}

fn simulate(promise: Promise) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let replay = number("GPUDECK_SEED");
    let seeds = replay.map_or(0..number("GPUDECK_SEEDS").unwrap_or(SEEDS), |seed| seed..seed + 1);
    let failures: Vec<String> = seeds
        .filter(|seed| seed % 4 == promise as u64)
        .filter_map(|seed| Some(format!("GPUDECK_SEED={seed}: {}", verdict(seed, None, replay.is_some())?)))
        .take(8)
        .collect();
    assert!(failures.is_empty(), "replay with\n{}", failures.join("\n"));
}

#[test]
fn the_rules_hold_with_an_instant_manager() {
    simulate(Promise::Instant);
}

#[test]
fn the_rules_hold_with_an_eventual_manager() {
    simulate(Promise::Eventual);
}

#[test]
fn the_rules_hold_with_an_acknowledging_manager() {
    simulate(Promise::Acknowledged);
}

#[test]
fn the_rules_hold_with_a_best_effort_manager() {
    simulate(Promise::BestEffort);
}

#[test]
fn each_planted_bug_is_caught_by_the_rule_that_it_breaks() {
    for (plant, rule) in [
        (Plant::StartOnTheFirstGpu, "rule 1"),
        (Plant::ForgetRunningTasks, "rule 5"),
        (Plant::ForgetAJob, "never came to rest"),
        (Plant::ConfirmBeforeStoring, "rule 5"),
        (Plant::ForgetRequests, "rule 6"),
        (Plant::NeverRelease, "never came to rest"),
    ] {
        let caught = |seed: &u64| verdict(*seed, Some(plant), false).is_some_and(|why| why.contains(rule));
        let seed = (0..SEEDS).find(caught).unwrap_or_else(|| panic!("no seed catches {plant:?}"));
        assert_eq!(verdict(seed, None, false), None, "seed {seed} fails without {plant:?}");
    }
}
