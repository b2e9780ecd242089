//! The three-way check: what a task asks for, what an executor is set to have, and what was found.
//!
//! It collects every problem, so that one run shows all that must be mended.

use serde::Serialize;

use super::text::{joined, plural};
use super::{Address, Cores, Error, GPU, Needs, Shape, counted};

/// What [`Fit::limit`] says when cores bound the tasks. The name is Spark's.
pub const CPUS: &str = "cpus";

/// A part of the system that has addresses of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Component {
    Executor,
    Driver,
    Worker,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[rustfmt::skip]
pub struct Problem {
    /// Stable, for scripts. `docs/settings.md` lists them.
    #[serde(rename = "code")] pub code: &'static str,
    #[serde(rename = "message")] pub message: String,
}

impl Problem {
    pub fn new(code: &'static str, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }
}

/// How many tasks an idle executor runs at once, and the resource that sets that number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fit {
    pub slots: u64,
    pub limit: String,
}

/// All that a check has found wrong or wasteful so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub problems: Vec<Problem>,
    pub warnings: Vec<String>,
}

impl Findings {
    pub fn refuse(&mut self, code: &'static str, message: impl ToString) {
        self.keep::<()>(Err(Problem::new(code, message)));
    }

    pub fn warn(&mut self, message: String) {
        if !self.warnings.contains(&message) {
            self.warnings.push(message);
        }
    }

    /// Notes a failure, so that the check can go on.
    pub fn keep<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(problem) if !self.problems.contains(&problem) => self.problems.push(problem),
            Err(_) => {}
        }
        None
    }

    /// Every problem as one refusal.
    pub fn verdict(&self) -> Result<(), Error> {
        const SHOWN: usize = 50;
        match self.problems.as_slice() {
            [] => Ok(()),
            [only] => Err(Error::refused(&only.message)),
            all => {
                let lines = joined(all.iter().take(SHOWN).map(|problem| format!("\n  - {}", problem.message)), "");
                let cut = if all.len() > SHOWN { format!(", of which the first {SHOWN} are") } else { String::new() };
                Err(Error::refused(format!("{} problems{cut}:{lines}", all.len())))
            }
        }
    }

    /// Compares an amount with the addresses that `source` gave.
    pub fn supply(&mut self, component: Component, resource: &str, amount: u32, found: &[Address], source: &str) {
        if found.len() < amount as usize {
            let gave =
                if found.is_empty() { "none".into() } else { format!("{} ({})", found.len(), joined(found, ", ")) };
            self.refuse(
                "too-few-addresses",
                format!(
                    "the {component} is set to have {} ({component}.resource.{resource}.amount), but {source} gives \
                     {gave}; lower the amount or supply more",
                    counted(amount, resource)
                ),
            );
        }
    }

    /// Compares a task with an executor. `None` when the task doesn't fit or nothing bounds it.
    pub fn fit(&mut self, task: &Needs, executor: &Shape) -> Option<Fit> {
        let by_cores = executor.cores.and_then(|cores| task.cores.fits_in(cores)).map(|slots| (CPUS, slots));
        let by_devices = task.resources.iter();
        let by_devices =
            by_devices.filter_map(|(name, amount)| Some((name.as_str(), amount.fits_on(executor.count(name))?)));
        self.fit_within(by_cores.into_iter().chain(by_devices).collect(), task, executor)
    }

    /// As `fit`, given the slots that cores and each resource alone would allow.
    pub fn fit_within(&mut self, mut bounds: Vec<(&str, u64)>, task: &Needs, executor: &Shape) -> Option<Fit> {
        // The order in which Spark settles a tie.
        bounds.sort_by_key(|&(name, _)| (name != CPUS, name != GPU));
        for (resource, _) in bounds.iter().filter(|&&(_, slots)| slots == 0) {
            self.keep::<()>(Err(shortfall(resource, task, executor)));
        }
        let &(limit, slots) = bounds.iter().min_by_key(|&&(_, slots)| slots).filter(|&&(_, slots)| slots > 0)?;
        let fit = Fit { slots, limit: limit.into() };
        self.waste(task, executor, &fit);
        Some(fit)
    }

    fn waste(&mut self, task: &Needs, executor: &Shape, fit: &Fit) {
        for (resource, &count) in &executor.resources {
            let Some(&amount) = task.resources.get(resource) else {
                if count > 0 {
                    self.warn(format!(
                        "executors have {}, but a task gets none unless it asks (task.resource.{resource}.amount)",
                        counted(count, resource)
                    ));
                }
                continue;
            };
            let room = amount.fits_on(count).unwrap_or(0);
            let each = amount.fits_on(amount.devices()).unwrap_or(1);
            let unused = u64::from(count).saturating_sub(fit.slots.div_ceil(each) * u64::from(amount.devices()));
            let outcome = match unused {
                0 if room <= fit.slots => continue,
                0 => format!("its {} could serve {room}", counted(count, resource)),
                _ => format!("{unused} of its {} can't be used", counted(count, resource)),
            };
            let (cause, remedy) = match fit.limit.as_str() {
                _ if room == fit.slots => (
                    format!("tasks of {}", counted(amount, resource)),
                    format!("make its amount a multiple of {amount}"),
                ),
                CPUS => ("cores".into(), "raise executor.cores or lower task.cpus".into()),
                other => (format!("its {other} addresses"), format!("raise executor.resource.{other}.amount")),
            };
            let tasks = plural(fit.slots, "task");
            self.warn(format!("{cause} hold an executor to {tasks} at once, so {outcome}; {remedy}"));
        }
    }
}

fn shortfall(resource: &str, task: &Needs, executor: &Shape) -> Problem {
    let Some(amount) = task.resources.get(resource) else {
        let (asked, has) = (plural(task.cores, "core"), executor.cores.unwrap_or(Cores::NONE));
        return Problem::new(
            "task-cpus-exceed-cores",
            format!(
                "a task needs {asked} (task.cpus), but executors have {has} (executor.cores, else worker.cores); ask for fewer or raise it"
            ),
        );
    };
    let needs = format!("a task needs {} (task.resource.{resource}.amount)", counted(amount, resource));
    match executor.count(resource) {
        0 => Problem::new(
            "task-without-executor-amount",
            format!(
                "{needs}, but executors have none; set executor.resource.{resource}.amount to {} or more",
                amount.devices()
            ),
        ),
        count => Problem::new(
            "task-exceeds-executor",
            format!(
                "{needs}, but executors have {count} (executor.resource.{resource}.amount); ask for fewer or raise it"
            ),
        ),
    }
}

/// Refuses a list that would let two tasks hold one device, or one task hold none.
pub fn distinct(addresses: &[Address], source: &str) -> Result<(), Problem> {
    let mut seen = std::collections::BTreeSet::new();
    for address in addresses {
        if address.0.trim().is_empty() {
            return Err(Problem::new("address-invalid", format!("{source} gives an empty address; remove it")));
        }
        if !seen.insert(address) {
            let message = format!("{source} gives address {address} twice; name each device once");
            return Err(Problem::new("address-repeated", message));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Pool;

    proptest! {
            #![proptest_config(crate::model::seeded())]
            #[test]
            fn the_slots_and_the_waste_are_what_the_allocator_makes_of_an_idle_executor(
                amount in prop::sample::select(&["1", "2", "3", "1/2", "1/3", "0.4", "0.6"]),
                (gpus, cores, cpus) in (0u32..9, 1u32..20, 1u32..5),
            ) {
                let amount: crate::model::Amount = amount.parse().unwrap();
                let addresses: Vec<Address> = (0..gpus).map(|number| Address(number.to_string())).collect();
    let (mut pool, mut running) = (Pool::new(&addresses), 0);
                while let Some((chosen, _)) = pool.choose(amount, |_| true).filter(|_| (running + 1) * cpus <= cores) {
                    pool.acquire(crate::model::JobId(1).task(running), &chosen, amount.share());
                    running += 1;
                }
                let task = Needs { resources: [(GPU.into(), amount)].into(), cores: Cores::whole(cpus), ..Needs::default() };
                let executor = Shape { resources: [(GPU.into(), gpus)].into(), cores: Some(Cores::whole(cores)) };
                let mut findings = Findings::default();
                let fit = findings.fit(&task, &executor);
                prop_assert_eq!(fit.map_or(0, |fit| fit.slots), u64::from(running));
                prop_assert_eq!(findings.verdict().is_ok(), running > 0);
                let idle = pool.holders().filter(|(_, holders)| holders.is_empty()).count();
                let warned = findings.warnings.iter().any(|warning| warning.contains(&format!("so {idle} of its")));
                prop_assert_eq!(warned, running > 0 && idle > 0);
            }
        }
}
