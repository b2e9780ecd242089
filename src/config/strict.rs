//! The settings as Spark 4 itself reads them, for `check --strict`: its keys, its numbers, none of our defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::sources::{Entry, Written};
use super::{Home, Key, Sources, spelling, values};
use crate::model::check::{CPUS, Component, Findings};
use crate::model::{Amount, Cores, Needs, Shape};

/// Spark counts a task's cores in billionths.
const BILLION: u64 = 1_000_000_000;

/// What Spark's executor, driver or worker is set to have.
#[derive(Debug, Default)]
pub struct SparkPart {
    /// Only those above zero.
    pub amounts: BTreeMap<String, u32>,
    pub scripts: BTreeMap<String, PathBuf>,
    pub file: Option<PathBuf>,
}

/// Spark's default resource profile.
#[derive(Debug)]
pub struct Profile {
    pub executor: Shape,
    pub task: Needs,
    /// The slots that cores and each resource allow, by Spark's own rounding.
    pub bounds: BTreeMap<String, u64>,
}

/// The winning entry for each key that Spark would see.
pub struct SparkSettings(BTreeMap<String, Entry>);

fn text(entry: &Entry) -> &str {
    match &entry.value {
        Written::Text(text) => text,
        Written::List(_) => "",
    }
}

fn refuse(findings: &mut Findings, code: &'static str, entry: &Entry, why: &str) {
    let (origin, hint) = (&entry.origin, values::hint(entry));
    findings.refuse(code, format!("{origin}: spark.{}: {:?} {why}{hint}", entry.key, text(entry)));
}

/// A number as Java reads it, but for the suffixes, NaN and the infinities that it also takes.
fn decimal(entry: &Entry) -> Option<f64> {
    text(entry).trim_ascii().parse().ok().filter(|number: &f64| number.is_finite())
}

impl SparkSettings {
    pub fn load(sources: &Sources, home: &Home, findings: &mut Findings) -> Self {
        let mut seen = BTreeMap::new();
        for entry in sources.entries(home, findings) {
            let (origin, key) = (&entry.origin, &entry.key);
            if Key::find(key).is_none() {
                spelling::unknown(&entry).into_iter().for_each(|problem| findings.warn(problem.message));
            } else if entry.shared && !entry.prefixed {
                findings.warn(format!("{origin}: Spark ignores {key}, which does not start with `spark.`"));
            } else if key.ends_with(".addresses") {
                findings.warn(format!(
                    "{origin}: Spark does not read {key}; it needs a discoveryScript or a resources file"
                ));
            }
            if entry.prefixed || !entry.shared {
                seen.insert(entry.key.clone(), entry);
            }
        }
        Self(seen)
    }

    /// As it was written, unless it is relative to a TOML file.
    fn path(&self, key: &str) -> Option<PathBuf> {
        let entry = self.0.get(key)?;
        Some(entry.folder.clone().unwrap_or_default().join(text(entry)))
    }

    /// The amount of each resource that has any key at all under `owner`, which Spark insists on.
    fn amounts(&self, owner: &str, findings: &mut Findings) -> BTreeMap<&str, &Entry> {
        let mut amounts = BTreeMap::new();
        for (key, entry) in &self.0 {
            let Some(rest) = key.strip_prefix(&format!("{owner}.resource.")) else { continue };
            let name = rest.split('.').next().unwrap_or(rest);
            let wanted = format!("{owner}.resource.{name}.amount");
            match self.0.get(&wanted).filter(|_| name != rest) {
                Some(amount) => drop(amounts.insert(name, amount)),
                None if name == rest => {
                    refuse(findings, "amount-missing", entry, &format!("belongs in spark.{wanted}"))
                }
                None => findings
                    .refuse("amount-missing", format!("{}: spark.{key} needs spark.{wanted} beside it", entry.origin)),
            }
        }
        amounts
    }

    pub fn part(&self, component: Component, findings: &mut Findings) -> SparkPart {
        let file = self.path(&format!("{component}.resourcesFile")).filter(|_| component != Component::Executor);
        let mut part = SparkPart { file, ..SparkPart::default() };
        for (name, entry) in self.amounts(&component.to_string(), findings) {
            match text(entry).parse::<i32>() {
                Ok(amount @ 1..) => drop(part.amounts.insert(name.into(), amount.unsigned_abs())),
                Ok(0) => {}
                Ok(_) => findings.warn(format!("{}: Spark takes a negative spark.{} for 0", entry.origin, entry.key)),
                Err(_) => refuse(findings, "amount-unparsable", entry, "is not a whole number; write 2"),
            }
            part.scripts.extend(
                self.path(&format!("{component}.resource.{name}.discoveryScript")).map(|path| (name.into(), path)),
            );
        }
        part
    }

    pub fn profile(&self, executor: &SparkPart, findings: &mut Findings) -> Profile {
        let (cores, cpus) = (self.executor_cores(findings), self.task_cpus(findings));
        let mut profile = Profile {
            executor: Shape { resources: executor.amounts.clone(), cores: cores.map(Cores::whole) },
            task: Needs { cores: format!("{cpus}/{BILLION}").parse().unwrap_or_default(), ..Needs::default() },
            bounds: cores.map(|cores| (CPUS.into(), u64::from(cores) * BILLION / cpus)).into_iter().collect(),
        };
        for (name, entry) in self.amounts("task", findings) {
            let (devices, parts) = match decimal(entry) {
                Some(0.0) => continue,
                Some(amount) if amount > 0.0 && amount <= 0.5 => (1, (1.0 / amount) as i32 as u64),
                Some(amount) if amount > 0.0 && amount.fract() == 0.0 => (amount as u32, 1),
                Some(amount) if amount > 0.0 => {
                    refuse(
                        findings,
                        "task-amount-bad-fraction",
                        entry,
                        "is refused by Spark; write 0.5 or less, or a whole number",
                    );
                    continue;
                }
                _ => {
                    refuse(findings, "amount-unparsable", entry, "is not an amount; write 2, 1, 0.5 or 0");
                    continue;
                }
            };
            let key = format!("executor.resource.{name}.amount");
            if self.0.get(&key).is_some_and(|amount| text(amount).parse::<i32>().is_err()) {
                continue;
            }
            let nearest = || format!("1/{}", parts.min(Amount::FINEST)).parse();
            let amount =
                if parts == 1 { Ok(Amount::whole(devices)) } else { text(entry).parse().or_else(|_| nearest()) };
            profile.task.resources.extend(amount.map(|amount| (name.into(), amount)));
            profile.bounds.insert(name.into(), u64::from(profile.executor.count(name)) * parts / u64::from(devices));
        }
        profile
    }

    /// Unset, an executor has one core on YARN and Kubernetes, and elsewhere an unknown number.
    fn executor_cores(&self, findings: &mut Findings) -> Option<u32> {
        let Some(entry) = self.0.get("executor.cores") else {
            let master = text(self.0.get("master")?);
            return (master.eq_ignore_ascii_case("yarn") || master.starts_with("k8s://")).then_some(1);
        };
        let cores = text(entry).parse::<i32>().ok().filter(|&cores| cores > 0);
        if cores.is_none() {
            refuse(findings, "setting-invalid", entry, "is not a whole number above 0");
        }
        cores.map(i32::unsigned_abs)
    }

    /// In billionths of a core.
    fn task_cpus(&self, findings: &mut Findings) -> u64 {
        let Some(entry) = self.0.get("task.cpus") else { return BILLION };
        let billionths = |cpus: f64| (cpus * BILLION as f64).round();
        match decimal(entry).filter(|&cpus| cpus > 0.0 && billionths(cpus) / BILLION as f64 == cpus) {
            Some(cpus) => billionths(cpus) as u64,
            None => {
                refuse(findings, "task-cpus-invalid", entry, "is not a number above 0 with at most 9 decimals");
                BILLION
            }
        }
    }
}
