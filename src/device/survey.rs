//! The check at core start: what this host offers, what the driver keeps, and the default executor and task.

use std::collections::BTreeMap;

use super::gather::{self, Gatherer, Supplies};
use super::host::{self, Host};
use crate::config::{Config, HostSize, ManagerKind, Part, Quantity};
use crate::model::check::{Component, Findings, Fit};
use crate::model::text::{joined, plural};
use crate::model::visibility::Visibility;
use crate::model::{Address, Amount, Cores, Fault, GPU, Needs, Resources, Shape, counted};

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

pub fn survey(config: &Config) -> Result<Survey, Fault> {
    let mut findings = Findings::default();
    let survey = examine(config, &mut findings);
    findings.verdict().map(|()| survey)
}

/// As `survey`, but goes on past each problem.
pub fn examine(config: &Config, findings: &mut Findings) -> Survey {
    let (settings, local) = (&config.resources, config.manager == ManagerKind::Local);
    let mut gatherer = Gatherer::new(settings, findings);
    let mut kept = Supplies::new();
    gatherer.own(Component::Driver, &mut kept);
    let mut offered = Supplies::new();
    if local || settings.driver.amounts.keys().any(|name| !kept.contains_key(name)) {
        gatherer.own(Component::Worker, &mut offered);
        // A Spark application's settings name only the executor's script, and here it runs on this host.
        gatherer.own(Component::Executor, &mut offered);
        outside_grant(&mut gatherer, &offered);
        gatherer.built_in(&mut offered);
    }
    let no_gpus = offered.get(GPU).and_then(Option::as_ref).filter(|found| local && found.addresses.is_empty());
    let no_gpus = no_gpus.map(|found| {
        format!(
            "no GPU was found: {} gives none. Tasks with --gpus 0 can run. To declare GPUs by hand, set \
             worker.resource.gpu.addresses=0,1; to look around with pretend ones, run `gpudeck demo`",
            found.source
        )
    });
    let cores = if local { gatherer.worker_cores(&offered) } else { host::cores() };
    let driver = driver(&mut gatherer, kept, &offered, cores);
    if local {
        gatherer.offer(&mut offered, cores, |host, name, address| is_kept(host, &driver, name, address));
    } else {
        offered.clear();
        refuse_arithmetic(config, gatherer.findings);
    }
    let size = gather::size(&offered, cores);
    let task = default_task(&mut gatherer, size);
    let executor = default_executor(&mut gatherer, config, &offered, &task, size);
    let worker = gather::resources(&offered);
    if local {
        share_out(config, &Shape::of(&worker, cores), &executor, gatherer.findings);
    }
    let sized = Shape { cores: executor.cores.or(local.then_some(cores)), ..executor.clone() };
    let fit = fit(&mut gatherer, &task, &sized, &offered);
    Survey {
        host: host::name(),
        cores,
        cores_counted: settings.counts_cores(),
        visibility: gatherer.host.visibility(gather::addresses(&offered, GPU)),
        warnings: gatherer.findings.warnings.clone(),
        worker,
        driver,
        executor,
        task,
        fit,
        no_gpus,
    }
}

/// Settings may name any card, but one that the environment hides is likely someone else's.
fn outside_grant(gatherer: &mut Gatherer<'_>, offered: &Supplies) {
    let (Some(Some(supply)), Some(granted)) = (offered.get(GPU), gatherer.host.granted()) else { return };
    let outside: Vec<_> = supply.addresses.iter().filter(|address| !granted.addresses.contains(address)).collect();
    if !outside.is_empty() {
        let (source, list) = (&supply.source, joined(outside, ", "));
        gatherer.findings.warn(format!("{source} overrides the inherited {}, which leaves out {list}", granted.source));
    }
}

/// The driver's addresses: from its own sources, else the first of the host's.
fn driver(gatherer: &mut Gatherer<'_>, mut kept: Supplies, found: &Supplies, cores: Cores) -> Resources {
    let size = gather::size(if found.is_empty() { &kept } else { found }, cores);
    let amounts = gatherer.counts(Component::Driver, size);
    for (name, supply) in found.iter().filter(|(name, _)| amounts.contains_key(*name)) {
        kept.entry(name.clone()).or_insert_with(|| supply.clone());
    }
    gatherer.enough(Component::Driver, &amounts, &kept);
    for (name, &amount) in &amounts {
        kept.get_mut(name).into_iter().flatten().for_each(|supply| supply.addresses.truncate(amount as usize));
    }
    gather::resources(&kept)
}

/// The driver may name a card by its UUID and the worker by its index.
fn is_kept(host: &Host, driver: &Resources, name: &str, address: &Address) -> bool {
    let Some(kept) = driver.get(name) else { return false };
    let is_uuid = |address: &Address| address.0.starts_with("GPU-");
    let same_card = || {
        let uuid = host.uuids(std::slice::from_ref(address)).into_values().next();
        host.uuids(kept).into_values().any(|other| Some(other) == uuid)
    };
    kept.contains(address) || (name == GPU && (is_uuid(address) || kept.iter().any(is_uuid)) && same_card())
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

pub(super) fn default_task(gatherer: &mut Gatherer<'_>, size: HostSize) -> Needs {
    let part = &gatherer.settings.task;
    let mut resources = gatherer.amounts("task", part, size);
    resources.entry(GPU.into()).or_insert(Amount::ONE);
    resources.retain(|_, amount| !amount.is_zero());
    Needs { resources, cores: gatherer.cores("task.cpus", part, size).unwrap_or(Cores::NONE) }
}

fn default_executor(
    gatherer: &mut Gatherer<'_>,
    config: &Config,
    offered: &Supplies,
    task: &Needs,
    size: HostSize,
) -> Shape {
    let mut resources = gatherer.counts(Component::Executor, size);
    let unset: BTreeMap<String, u32> = if config.manager == ManagerKind::Local {
        gatherer.enough(Component::Executor, &resources, offered);
        let capped = |name: &String| config.caps.get(name).copied().unwrap_or(u32::MAX);
        offered
            .keys()
            .map(|name| (name.clone(), capped(name).min(gather::addresses(offered, name).len() as u32)))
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
            gatherer.findings.refuse("executor-exceeds-cap", message);
        }
    }
    Shape { resources, cores: gatherer.cores("executor.cores", &config.resources.executor, size) }
}

/// Compares the local worker with the executors that it is to be cut into.
fn share_out(config: &Config, worker: &Shape, executor: &Shape, findings: &mut Findings) {
    let resources = executor.resources.iter().map(|(name, &count)| (name.clone(), Amount::whole(count))).collect();
    let room = worker.slots(&Needs { resources, cores: executor.cores.unwrap_or(Cores::NONE) });
    if let Some((each, all)) = executor.cores.zip(worker.cores).filter(|(each, all)| each > all) {
        let each = plural(each, "core");
        let message = format!(
            "an executor is set to have {each} (executor.cores), but this host offers {all}; lower it, or set worker.cores"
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
pub(super) fn fit(gatherer: &mut Gatherer<'_>, task: &Needs, executor: &Shape, supplies: &Supplies) -> Option<Fit> {
    let (settings, mut task) = (gatherer.settings, task.clone());
    // A source that failed has been reported already.
    task.resources.retain(|name, _| executor.count(name) > 0 || !matches!(supplies.get(name), Some(None)));
    // Nobody asked for the default GPU, so a host with none is no error.
    if executor.count(GPU) == 0 && !settings.task.amounts.contains_key(GPU) {
        task.resources.remove(GPU);
        if !gather::addresses(supplies, GPU).is_empty() {
            let why = "executors have no GPU (executor.resource.gpu.amount, resource.gpu.max), so only tasks with --gpus 0 can run";
            gatherer.findings.warn(why.into());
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
        gatherer.findings.refuse("task-exceeds-executor", message);
        false
    });
    if task.cores == Cores::NONE && (settings.counts_cores() || task.gpus().is_zero()) {
        task.cores = Cores::ONE;
    }
    gatherer.findings.fit(&task, executor)
}
