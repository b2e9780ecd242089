//! The check at core start: what this host offers, what the driver keeps, and the default executor and task.

use std::collections::BTreeMap;

use super::host;
use super::inventory::{Inventory, inventory};
use super::resolver::{self, Resolver, Supplies};
use crate::config::{Config, HostSize, ManagerKind, Part, Quantity};
use crate::model::check::{Component, Findings, Fit};
use crate::model::text::plural;
use crate::model::visibility::Visibility;
use crate::model::{Amount, Cores, Error, GPU, Needs, Resources, Shape, counted};

#[derive(Clone, Debug)]
pub struct Survey {
    pub host: String,
    /// The worker's.
    pub cores: Cores,
    /// Cores hold back a task that has a GPU.
    pub cores_counted: bool,
    /// What is offered: without the driver's, and nothing under a cluster manager.
    pub worker: Resources,
    pub driver: Resources,
    /// The default executor.
    pub executor: Shape,
    /// The default task.
    pub task: Needs,
    /// How default tasks fill a default executor, where something bounds them.
    pub fit: Option<Fit>,
    pub visibility: Visibility,
    pub warnings: Vec<String>,
    /// Set when no GPU was found and none was configured: the cause, and how to go on.
    pub no_gpus: Option<String>,
}

pub fn survey(config: &Config) -> Result<Survey, Error> {
    let mut findings = Findings::default();
    let survey = examine(config, &mut findings);
    findings.verdict().map(|()| survey)
}

/// As `survey`, but goes on past each problem.
pub fn examine(config: &Config, findings: &mut Findings) -> Survey {
    let (settings, local) = (&config.resources, config.manager == ManagerKind::Local);
    let mut resolver = Resolver::new(settings, findings);
    let Inventory { offered, driver, mut cores, empty_source } = inventory(&mut resolver, local);
    let no_gpus = empty_source.filter(|_| local).map(|source| {
        format!(
            "no GPU was found: {source} gives none. Tasks with --gpus 0 can run. To declare GPUs by hand, set \
             worker.resource.gpu.addresses=0,1; to look around with pretend ones, run `gpudeck demo`"
        )
    });
    if !local {
        refuse_arithmetic(config, resolver.findings);
    }
    let size = resolver::size(&offered, cores);
    let task = default_task(&mut resolver, size);
    let executor = default_executor(&mut resolver, config, &offered, &task, size);
    let worker = resolver::resources(&offered);
    if let Some(each) = executor.cores.filter(|&each| local && each > cores && settings.worker.cores.is_none()) {
        let message =
            format!("executor.cores is {each}, but this host has {cores}; one executor fits, and overloads them");
        resolver.findings.warn(message);
        cores = each;
    }
    if local {
        check_executors_fit(config, &Shape::of(&worker, cores), &executor, resolver.findings);
    }
    let sized = Shape { cores: executor.cores.or(local.then_some(cores)), ..executor.clone() };
    let fit = fit(&mut resolver, &task, &sized, &offered);
    Survey {
        host: host::name(),
        cores,
        cores_counted: settings.counts_cores(),
        visibility: resolver.host.visibility(resolver::addresses(&offered, GPU)),
        warnings: resolver.findings.warnings.clone(),
        worker,
        driver,
        executor,
        task,
        fit,
        no_gpus,
    }
}

/// A request needs its numbers before any host is chosen.
fn refuse_arithmetic(config: &Config, findings: &mut Findings) {
    let mut check = |owner: &str, part: &Part, cores: &str| {
        let amounts = part.amounts.iter().filter(|(_, amount)| matches!(amount, Quantity::Formula(_)));
        let cores = matches!(part.cores, Some(Quantity::Formula(_))).then(|| cores.to_owned());
        for key in amounts.map(|(name, _)| format!("resource.{name}.amount")).chain(cores) {
            let manager = config.manager.name();
            let message =
                format!("{owner}.{key} is arithmetic, but {manager} is asked before any host is known; give a number");
            findings.refuse("amount-unparsable", message);
        }
    };
    check("executor", &config.resources.executor, "cores");
    check("task", &config.resources.task, "cpus");
}

pub(super) fn default_task(resolver: &mut Resolver<'_>, size: HostSize) -> Needs {
    let part = &resolver.settings.task;
    let mut resources = resolver.amounts("task", part, size);
    resources.entry(GPU.into()).or_insert(Amount::ONE);
    resources.retain(|_, amount| !amount.is_zero());
    Needs { resources, cores: resolver.cores("task.cpus", part, size).unwrap_or(Cores::NONE), ..Needs::default() }
}

fn default_executor(
    resolver: &mut Resolver<'_>,
    config: &Config,
    offered: &Supplies,
    task: &Needs,
    size: HostSize,
) -> Shape {
    let mut resources = resolver.counts(Component::Executor, size);
    let unset: BTreeMap<String, u32> = if config.manager == ManagerKind::Local {
        resolver.check_amounts(Component::Executor, &resources, offered);
        let capped = |name: &String| config.caps.get(name).copied().unwrap_or(u32::MAX);
        offered
            .keys()
            .map(|name| (name.clone(), capped(name).min(resolver::addresses(offered, name).len() as u32)))
            .collect()
    } else {
        task.resources.iter().map(|(name, amount)| (name.clone(), amount.devices())).collect()
    };
    for (name, count) in unset {
        resources.entry(name).or_insert(count);
    }
    resources.retain(|_, count| *count > 0);
    for (name, cap) in &config.caps {
        if let Some(count) = resources.get(name).filter(|&count| count > cap) {
            let has = counted(count, name);
            let message = format!(
                "an executor has {has}, but resource.{name}.max allows {cap} in all; raise the cap or lower the amount"
            );
            resolver.findings.refuse("executor-exceeds-cap", message);
        }
    }
    Shape { resources, cores: resolver.cores("executor.cores", &config.resources.executor, size) }
}

/// Compares the local worker with the executors that it is to be cut into.
fn check_executors_fit(config: &Config, worker: &Shape, executor: &Shape, findings: &mut Findings) {
    let resources = executor.resources.iter().map(|(name, &count)| (name.clone(), Amount::whole(count))).collect();
    let room = worker.slots(&Needs { resources, cores: executor.cores.unwrap_or(Cores::NONE), ..Needs::default() });
    if let Some((each, all)) = executor.cores.zip(worker.cores).filter(|(each, all)| each > all) {
        let each = plural(each, "core");
        let message = format!(
            "an executor is set to have {each} (executor.cores), but worker.cores is {all}; change one of them"
        );
        findings.refuse("executor-exceeds-worker", message);
    }
    if room == 0 || room == u64::MAX {
        return;
    }
    let fits = format!("this host ({worker}) has room for {} of {executor}", plural(room, "executor"));
    for (name, &count) in &executor.resources {
        let unused = u64::from(worker.count(name)) - room * u64::from(count);
        if unused > 0 && !config.caps.contains_key(name) {
            findings.warn(format!("{fits}, which leaves {} unused", counted(unused, name)));
        }
    }
    if let Some(instances) = config.instances.filter(|&instances| u64::from(instances) > room) {
        findings.warn(format!(
            "executor.instances is {instances}, but {fits}; set executor.resource.gpu.amount to cut it finer"
        ));
    }
}

/// Compares the default task with an executor.
pub(super) fn fit(resolver: &mut Resolver<'_>, task: &Needs, executor: &Shape, supplies: &Supplies) -> Option<Fit> {
    let (settings, mut task) = (resolver.settings, task.clone());
    // A source that failed has been reported already.
    task.resources.retain(|name, _| executor.count(name) > 0 || !matches!(supplies.get(name), Some(None)));
    // Nobody asked for the default GPU, so a host with none is no error.
    if executor.count(GPU) == 0 && !settings.task.amounts.contains_key(GPU) {
        task.resources.remove(GPU);
        if !resolver::addresses(supplies, GPU).is_empty() {
            let why = "executors have no GPU (executor.resource.gpu.amount, resource.gpu.max), so only tasks with --gpus 0 can run";
            resolver.findings.warn(why.into());
        }
    }
    // Raising the executor's amount would not help where the host has too few.
    task.resources.retain(|name, amount| {
        let short = supplies
            .get(name)
            .and_then(Option::as_ref)
            .filter(|supply| supply.addresses.len() < amount.devices() as usize);
        let Some(supply) = short.filter(|_| !settings.executor.amounts.contains_key(name)) else { return true };
        let (needs, gives) = (counted(amount, name), supply.addresses.len());
        let message = format!(
            "a task needs {needs} (task.resource.{name}.amount), but {} gives {gives}; ask for fewer or supply more",
            supply.source
        );
        resolver.findings.refuse("task-exceeds-executor", message);
        false
    });
    if task.cores == Cores::NONE && (settings.counts_cores() || task.gpus().is_zero()) {
        task.cores = Cores::ONE;
    }
    resolver.findings.fit(&task, executor)
}
