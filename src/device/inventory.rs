//! Splits what the core's host has into what the driver keeps and what the worker offers.

use super::host::{self, Host};
use super::resolver::{self, Resolver, Supplies};
use super::{Listing, script};
use crate::config::Config;
use crate::model::check::{Component, Findings};
use crate::model::text::joined;
use crate::model::{Address, Cores, Error, GPU, Resources};

pub struct Inventory {
    pub offered: Supplies,
    pub driver: Resources,
    pub cores: Cores,
    /// The source that was asked for GPUs, if it gave none.
    pub empty_source: Option<String>,
}

/// A host that `offers` nothing is looked at only if the driver needs something of it.
pub fn inventory(resolver: &mut Resolver<'_>, offers: bool) -> Inventory {
    let (mut kept, mut offered) = (Supplies::new(), Supplies::new());
    resolver.add_configured(Component::Driver, &mut kept);
    if offers || resolver.settings.driver.amounts.keys().any(|name| !kept.contains_key(name)) {
        resolver.add_configured(Component::Worker, &mut offered);
        // A Spark application's settings name only the executor's script, and here it runs on this host.
        resolver.add_configured(Component::Executor, &mut offered);
        warn_of_hidden_cards(resolver, &offered);
        resolver.add_host_gpus(&mut offered);
    }
    let empty_source = resolver::empty_source(&offered, GPU).map(String::from);
    let cores = if offers { resolver.worker_cores(&offered) } else { host::cores() };
    let driver = driver(resolver, kept, &offered, cores);
    if offers {
        resolver.limit_to_offered(&mut offered, cores, |host, name, address| is_kept(host, &driver, name, address));
    } else {
        offered.clear();
    }
    Inventory { offered, driver, cores, empty_source }
}

/// The addresses of one resource that this host offers. Having none is an error that gives the cause.
pub fn discover(config: &Config, resource: &str, findings: &mut Findings) -> Result<Listing, Error> {
    let mut settings = config.resources.clone();
    if std::env::var_os(script::INSIDE).is_some() {
        // This is the script that the settings name. Its caller takes out what is not to be offered.
        settings.worker.scripts.clear();
        settings.worker.amounts.clear();
        (settings.executor, settings.driver) = Default::default();
    }
    let offered = inventory(&mut Resolver::new(&settings, findings), true).offered;
    findings.verdict()?;
    match resolver::addresses(&offered, resource) {
        [] => Err(Error::failed(format!(
            "no {resource} address was found: {}; to declare some, set worker.resource.{resource}.addresses",
            resolver::empty_source(&offered, resource)
                .map_or("only GPUs are found without a setting".into(), |source| format!("{source} gives none")),
        ))),
        found => Ok(Listing { name: resource.into(), addresses: found.to_vec() }),
    }
}

/// Settings may name any card, but one that the environment hides is likely someone else's.
fn warn_of_hidden_cards(resolver: &mut Resolver<'_>, offered: &Supplies) {
    let (Some(Some(supply)), Some(granted)) = (offered.get(GPU), resolver.host.granted()) else { return };
    let outside: Vec<_> = supply.addresses.iter().filter(|address| !granted.addresses.contains(address)).collect();
    if !outside.is_empty() {
        let (source, list) = (&supply.source, joined(outside, ", "));
        resolver.findings.warn(format!("{source} overrides the inherited {}, which leaves out {list}", granted.source));
    }
}

/// The driver's addresses: from its own sources, else the first of the host's.
fn driver(resolver: &mut Resolver<'_>, mut kept: Supplies, found: &Supplies, cores: Cores) -> Resources {
    let size = resolver::size(if found.is_empty() { &kept } else { found }, cores);
    let amounts = resolver.counts(Component::Driver, size);
    for (name, supply) in found.iter().filter(|(name, _)| amounts.contains_key(*name)) {
        kept.entry(name.clone()).or_insert_with(|| supply.clone());
    }
    resolver.check_amounts(Component::Driver, &amounts, &kept);
    for (name, &amount) in &amounts {
        if let Some(Some(supply)) = kept.get_mut(name) {
            supply.addresses.truncate(amount as usize);
        }
    }
    resolver::resources(&kept)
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
