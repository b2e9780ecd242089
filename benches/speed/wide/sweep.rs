//! Times one thing on two inputs, and prints how it grew.

use std::process::Stdio;

use crate::Plan;
use crate::deck::Deck;
use crate::figures::{Samples, Unit, interleaved, timed, verdict};

/// What a user may expect of the time, as the input grows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Growth {
    /// The answer has a bounded size.
    Flat,
    Linear,
}

/// A growth may be this many times the expected one, for noise and caches.
const SLACK: f64 = 2.0;
/// A difference of fewer seconds is too small to call growth.
const NOISE: f64 = 0.005;

pub struct Case {
    pub deck: Deck,
    pub size: usize,
    /// What `JOB` stands for in a command line or a route.
    pub job: String,
}

impl Case {
    pub fn new(deck: Deck, size: usize, job: String) -> Self {
        Self { deck, size, job }
    }

    pub fn run(&self, line: &str) -> String {
        self.deck.run(&line.replace("JOB", &self.job))
    }

    /// Runs a command that must succeed, and counts its output's bytes without keeping them.
    pub fn drain(&self, line: &str) -> u64 {
        let mut command = self.deck.command(&line.replace("JOB", &self.job));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let bytes = std::io::copy(child.stdout.as_mut().unwrap(), &mut std::io::sink()).unwrap();
        assert!(child.wait().unwrap().success(), "{command:?} failed");
        bytes
    }
}

pub struct Sweep<'a> {
    plan: &'a Plan,
    factor: f64,
    cases: [Case; 2],
}

impl<'a> Sweep<'a> {
    pub fn new(plan: &'a Plan, what: &str, sizes: [usize; 2], make: impl FnMut(usize) -> Case) -> Self {
        println!("{} against {} {what}", sizes[0], sizes[1]);
        let cases = sizes.map(make);
        println!("  {:<44}{:>9}{:>10}{:>11}", "", "small", "large", "growth");
        Self { plan, factor: sizes[1] as f64 / sizes[0] as f64, cases }
    }

    pub fn time(&self, label: &str, growth: Growth, work: impl Fn(&Case)) {
        let rounds = self.plan.size(if growth == Growth::Flat { 7 } else { 3 }, 1);
        self.print(label, growth, interleaved(rounds, 2, |which| timed(|| work(&self.cases[which]))));
    }

    pub fn command(&self, line: &str, growth: Growth) {
        self.time(line, growth, |case| _ = case.drain(line));
    }

    /// For work that changes the case for good.
    pub fn once(&mut self, label: &str, growth: Growth, work: impl Fn(&mut Case)) {
        let seconds = interleaved(1, 2, |which| timed(|| work(&mut self.cases[which])));
        self.print(label, growth, seconds);
    }

    #[track_caller]
    pub fn check(&self, holds: impl Fn(&Case) -> bool) {
        for case in &self.cases {
            assert!(holds(case), "the work was not done at size {}", case.size);
        }
    }

    fn print(&self, label: &str, growth: Growth, seconds: Vec<Vec<f64>>) {
        let [small, large] = [0, 1].map(|which| Samples(seconds[which].clone()));
        let (word, expected) = if growth == Growth::Flat { ("flat", 1.0) } else { ("linear", self.factor) };
        let ratio = large.over(&small);
        let met = ratio.median() <= expected * SLACK || large.median() - small.median() < NOISE;
        let [small, large] = [small, large].map(|samples| Unit::Seconds.write(samples.median()));
        let (ratio, verdict) = (ratio.written(Unit::Times), verdict(self.plan, met));
        println!("  {label:<44}{small:>9}{large:>10}  {ratio}  {word}: {verdict}");
    }
}
