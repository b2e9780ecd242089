//! Samples, their ratios, and the verdict on each target.

use std::sync::Mutex;
use std::time::Instant;

use crate::Plan;

/// One value for each round.
#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Bytes,
    Percent,
    Times,
}

static VERDICTS: Mutex<Vec<bool>> = Mutex::new(Vec::new());

pub fn timed(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Each round runs every contender once, and starts with the next one, so that drift and order favour none.
pub fn interleaved<T>(rounds: usize, contenders: usize, mut run: impl FnMut(usize) -> T) -> Vec<Vec<T>> {
    let mut results: Vec<Vec<T>> = (0..contenders).map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for contender in (0..contenders).map(|turn| (round + turn) % contenders) {
            assert!(!crate::system::is_interrupted(), "interrupted");
            results[contender].push(run(contender));
        }
    }
    results
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl Samples {
    pub fn percentile(&self, percent: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = (sorted.len() - 1) as f64 * percent / 100.0;
        let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
        below + (above - below) * rank.fract()
    }

    pub fn median(&self) -> f64 {
        self.percentile(50.0)
    }

    fn paired(&self, other: &Self, with: fn(f64, f64) -> f64) -> Self {
        self.0.iter().zip(&other.0).map(|(&a, &b)| with(a, b)).collect()
    }

    /// Round by round. An excess of nothing in `other` gives a ratio that misses any target.
    pub fn over(&self, other: &Self) -> Self {
        self.paired(other, |a, b| a / b.max(1e-12))
    }

    pub fn less(&self, other: &Self) -> Self {
        self.paired(other, |a, b| a - b)
    }

    pub fn written(&self, unit: Unit) -> String {
        let [low, median, high] = [10.0, 50.0, 90.0].map(|percent| unit.write(self.percentile(percent)));
        format!("{median:>9}  {:<24}", format!("({low} to {high})"))
    }

    pub fn show(&self, label: &str, unit: Unit) {
        println!("  {label:<44}{}", self.written(unit).trim_end());
    }

    pub fn judge(&self, plan: &Plan, label: &str, unit: Unit, most: f64) {
        let verdict = verdict(plan, self.median() <= most);
        println!("  {label:<44}{}  at most {}: {verdict}", self.written(unit), unit.write(most));
    }
}

pub fn verdict(plan: &Plan, met: bool) -> &'static str {
    VERDICTS.lock().unwrap().push(met);
    match met {
        _ if plan.quick => "not judged",
        true => "met",
        false => "MISSED",
    }
}

pub fn score() -> String {
    let verdicts = VERDICTS.lock().unwrap();
    format!("{} of {} targets met", verdicts.iter().filter(|&&met| met).count(), verdicts.len())
}

impl Unit {
    pub fn write(self, value: f64) -> String {
        let (number, suffix) = match self {
            Self::Seconds if value.abs() < 1e-3 => (value * 1e6, " µs"),
            Self::Seconds if value.abs() < 1.0 => (value * 1e3, " ms"),
            Self::Seconds => (value, " s"),
            Self::Bytes => (value / f64::from(1 << 20), " MiB"),
            Self::Percent => (value * 100.0, "%"),
            Self::Times => (value, "×"),
        };
        let decimals = [100.0, 10.0, 1.0].iter().filter(|&&bound| number.abs() < bound).count();
        format!("{number:.decimals$}{suffix}")
    }
}
