//! The check for an executor that was started by hand or by a cluster manager, on its own host.

use std::collections::BTreeMap;
use std::path::Path;

use super::resolver::{self, Resolver, Supplies};
use super::{host, survey};
use crate::config::Config;
use crate::model::check::{Component, Findings, Fit};
use crate::model::visibility::Visibility;
use crate::model::{Address, Error, GPU, Needs, Resources, Shape};

#[derive(Clone, Debug)]
pub struct Found {
    pub host: String,
    /// All that was found, which is at least the shape. The core picks among them.
    pub resources: Resources,
    /// How many to take. The cores are always set.
    pub shape: Shape,
    /// The UUID of each GPU, where the driver gives one.
    pub cards: BTreeMap<Address, String>,
    pub visibility: Visibility,
}

impl Found {
    /// Whether every address is a GPU whose UUID is known.
    pub fn has_uuids(&self) -> bool {
        self.resources.iter().all(|(name, all)| all.iter().all(|one| name == GPU && self.cards.contains_key(one)))
    }
}

/// `wanted` is the shape that was requested for this executor. Without one, the settings size it.
pub fn find(config: &Config, wanted: Option<&Shape>, resources_file: Option<&Path>) -> Result<Found, Error> {
    let mut findings = Findings::default();
    let (found, ..) = examine(config, wanted, resources_file, &mut findings);
    findings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    findings.verdict().map(|()| found)
}

/// As `find`, but goes on past each problem, and with no `wanted` says how default tasks would fill the executor.
pub fn examine(
    config: &Config,
    wanted: Option<&Shape>,
    file: Option<&Path>,
    findings: &mut Findings,
) -> (Found, Needs, Option<Fit>) {
    let settings = &config.resources;
    let mut resolver = Resolver::new(settings, findings);
    let mut supplies = Supplies::new();
    if let Some(path) = file {
        resolver.add_from_file(Component::Executor, path, &mut supplies);
    }
    // A grant comes before scripts and declarations, which would list other people's cards too.
    if let Some(granted) = resolver.host.granted().filter(|_| !supplies.contains_key(GPU)) {
        supplies.insert(GPU.into(), resolver.validate(granted));
    }
    resolver.add_configured(Component::Executor, &mut supplies);
    resolver.add_configured(Component::Worker, &mut supplies);
    resolver.add_host_gpus(&mut supplies);
    let cores = resolver.worker_cores(&supplies);
    let (shape, task, fit) = match wanted {
        Some(wanted) => {
            resolver.check_amounts(Component::Executor, &wanted.resources, &supplies);
            (Shape { cores: wanted.cores.or(Some(cores)), ..wanted.clone() }, Needs::default(), None)
        }
        None => {
            resolver.limit_to_offered(&mut supplies, cores, |_, _, _| false);
            let size = resolver::size(&supplies, cores);
            let amounts = resolver.counts(Component::Executor, size);
            resolver.check_amounts(Component::Executor, &amounts, &supplies);
            let cores = resolver.cores("executor.cores", &settings.executor, size).unwrap_or(cores);
            let mut shape = Shape::of(&resolver::resources(&supplies), cores);
            shape.resources.extend(amounts);
            shape.resources.retain(|_, count| *count > 0);
            if let Some(source) = resolver::empty_source(&supplies, GPU) {
                resolver.findings.warn(format!("this executor has no GPU: {source} gives none"));
            }
            let task = survey::default_task(&mut resolver, size);
            let fit = survey::fit(&mut resolver, &task, &shape, &supplies);
            (shape, task, fit)
        }
    };
    let gpus = resolver::addresses(&supplies, GPU);
    let cards = resolver.host.uuids(gpus);
    let visibility = resolver.host.visibility(gpus);
    (Found { host: host::name(), resources: resolver::resources(&supplies), shape, cards, visibility }, task, fit)
}
