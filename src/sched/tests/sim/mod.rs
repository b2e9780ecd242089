//! The scheduler in a pretend world, with a store, executors, callers and a manager that follow the
//! real protocol. A storm of commands and faults is followed by a calm in which all must end.
//!
//! `GPUDECK_SEED=17 cargo test --lib sim::` replays one seed and prints every step.
//! `GPUDECK_SEEDS=100000` runs more.

mod caller;
mod core;
mod disk;
mod executor;
mod manager;
mod operator;
mod truth;

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::time::Duration;

use fastrand::Rng;

pub use disk::Disk;

use super::{cluster, dynamic, local, secs};
use crate::model::{GPU, JobId, Promise, Time};
use crate::sched::{Dynamic, Rules};

const SEEDS: u64 = 2000;
/// Later seeds that have found a bug.
const RARE: [u64; 8] = [5916, 10997, 11080, 11268, 28000, 32724, 34744, 35284];

/// A fault in the code around the scheduler, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Plant {
    StartOnTheFirstGpu,
    ForgetRunningTasks,
    ForgetAJob,
    ForgetRequests,
    ConfirmBeforeStoring,
    NeverRelease,
}

#[derive(Debug)]
enum Happening {
    /// For the core of this life only.
    Core(u32, self::core::Input),
    Boot,
    Process(usize, executor::Input),
    Caller(JobId, caller::Input),
    Manager(manager::Input),
    Operator,
}

struct World {
    rng: Rng,
    now: Time,
    agenda: BTreeMap<(Time, u64), Happening>,
    planned: u64,
    rules: Rules,
    plant: Option<Plant>,
    /// Faults happen only during the storm.
    stormy: bool,
    core: Option<self::core::Core>,
    lives: u32,
    disk: Disk,
    processes: Vec<executor::Process>,
    links: Vec<executor::Link>,
    callers: BTreeMap<JobId, caller::Caller>,
    manager: manager::Manager,
    operator: operator::Operator,
    truth: truth::Truth,
    trace: bool,
}

fn settings(rng: &mut Rng, promise: Promise) -> Rules {
    let mut rules = match promise {
        Promise::Instant if rng.bool() => local(2, 2),
        Promise::Instant => local(rng.u32(2..7), 2),
        _ => Rules { instances: Some(rng.u32(0..3)), lifetime: (rng.u8(..4) == 0).then(|| secs(90)), ..cluster(2) },
    };
    if rng.u8(..3) == 0 {
        rules.caps.insert(GPU.into(), rng.u32(2..7));
    }
    if rng.bool() {
        let (min, max) = (rng.u32(..4) / 3, rng.bool().then(|| rng.u32(1..4)));
        let ratio = if rng.bool() { 1.0 } else { 0.5 };
        rules.dynamic = Some(Dynamic { min, max, initial: min, ratio, sustained: secs(5), idle: secs(6), ..dynamic() });
    }
    rules
}

impl World {
    fn new(seed: u64, plant: Option<Plant>, trace: bool) -> Self {
        let (mut rng, promise) = (Rng::with_seed(seed), Promise::ALL[seed as usize % 4]);
        Self {
            rules: settings(&mut rng, promise),
            manager: manager::Manager::new(promise, &mut rng),
            operator: operator::Operator::new(&mut rng),
            rng,
            now: Time(1_000_000),
            agenda: BTreeMap::new(),
            planned: 0,
            plant,
            stormy: true,
            core: None,
            lives: 0,
            disk: Default::default(),
            processes: Vec::new(),
            links: Vec::new(),
            callers: BTreeMap::new(),
            truth: Default::default(),
            trace,
        }
    }

    fn at(&mut self, moment: Time, happening: Happening) {
        self.planned += 1;
        self.agenda.insert((moment.max(self.now), self.planned), happening);
    }

    fn within(&mut self, millis: u64) -> Time {
        self.now + Duration::from_millis(self.rng.u64(..=millis))
    }

    fn soon(&mut self, millis: u64, happening: Happening) {
        let moment = self.within(millis);
        self.at(moment, happening);
    }

    /// True once in `odds` times, and never in the calm.
    fn fault(&mut self, odds: u32) -> bool {
        self.stormy && self.rng.u32(..odds) == 0
    }

    /// When a message that is sent now arrives.
    fn arrival(&mut self) -> Time {
        let most = if self.fault(10) { 1500 } else { 20 };
        self.within(most)
    }

    fn log(&self, line: std::fmt::Arguments) {
        if self.trace {
            println!("{:>8} {line}", self.now.0 - 1_000_000);
        }
    }

    fn run(mut self) {
        self.log(format_args!("{:?}", self.rules));
        self.boot();
        self.soon(100, Happening::Operator);
        while !self.operator.is_done() {
            let ((moment, _), happening) = self.agenda.pop_first().unwrap();
            self.now = moment;
            self.log(format_args!("{happening:?}"));
            match happening {
                Happening::Core(life, input) if life == self.lives && self.core.is_some() => self.serve(input),
                Happening::Core(..) => {}
                Happening::Boot => self.boot(),
                Happening::Process(number, input) => self.execute(number, input),
                Happening::Caller(job, input) => self.call(job, input),
                Happening::Manager(input) => self.manage(input),
                Happening::Operator => self.operate(),
            }
        }
    }
}

/// What the seed's world found wrong.
fn verdict(seed: u64, plant: Option<Plant>, trace: bool) -> Option<String> {
    let panic = catch_unwind(|| World::new(seed, plant, trace).run()).err()?;
    Some(panic.downcast_ref::<String>().cloned().or(panic.downcast_ref::<&str>().map(|text| text.to_string())).unwrap())
}

fn simulate(promise: Promise) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let replay = number("GPUDECK_SEED");
    let seeds = replay.map_or(0..number("GPUDECK_SEEDS").unwrap_or(SEEDS), |seed| seed..seed + 1);
    let failures: Vec<String> = seeds
        .chain(RARE.into_iter().filter(|_| replay.is_none()))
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
        (Plant::ForgetAJob, "rule 5"),
        (Plant::ConfirmBeforeStoring, "rule 5"),
        (Plant::ForgetRequests, "rule 6"),
        (Plant::NeverRelease, "never came to rest"),
    ] {
        let caught = |seed: &u64| verdict(*seed, Some(plant), false).is_some_and(|why| why.contains(rule));
        let seed = (0..SEEDS).find(caught).unwrap_or_else(|| panic!("no seed catches {plant:?}"));
        assert_eq!(verdict(seed, None, false), None, "seed {seed} fails without {plant:?}");
    }
}
