//! Splits what the core's host has into what the driver keeps and what the worker offers.

use super::gather::{self, Gatherer, Supplies};
use super::host::{self, Host};
use super::{Listing, script};
use crate::config::Config;
use crate::model::check::{Component, Findings};
use crate::model::text::joined;
use crate::model::{Address, Cores, Error, GPU, Resources};

pub struct Stock {
    pub offered: Supplies,
    pub driver: Resources,
    pub cores: Cores,
    /// The source that was asked for GPUs, if it gave none.
    pub none: Option<String>,
}

/// A host that `offers` nothing is looked at only if the driver needs something of it.
pub fn stock(gatherer: &mut Gatherer<'_>, offers: bool) -> Stock {
    let (mut kept, mut offered) = (Supplies::new(), Supplies::new());
    gatherer.own(Component::Driver, &mut kept);
    if offers || gatherer.settings.driver.amounts.keys().any(|name| !kept.contains_key(name)) {
        gatherer.own(Component::Worker, &mut offered);
        // A Spark application's settings name only the executor's script, and here it runs on this host.
        gatherer.own(Component::Executor, &mut offered);
        outside_grant(gatherer, &offered);
        gatherer.built_in(&mut offered);
    }
    let none = gather::lacking(&offered, GPU).map(String::from);
    let cores = if offers { gatherer.worker_cores(&offered) } else { host::cores() };
    let driver = driver(gatherer, kept, &offered, cores);
    if offers {
        gatherer.offer(&mut offered, cores, |host, name, address| is_kept(host, &driver, name, address));
    } else {
        offered.clear();
    }
    Stock { offered, driver, cores, none }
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
    let offered = stock(&mut Gatherer::new(&settings, findings), true).offered;
    findings.verdict()?;
    match gather::addresses(&offered, resource) {
        [] => Err(Error::failed(format!(
            "no {resource} address was found: {}; to declare some, set worker.resource.{resource}.addresses",
            gather::lacking(&offered, resource)
                .map_or("only GPUs are found without a setting".into(), |source| format!("{source} gives none")),
        ))),
        found => Ok(Listing { name: resource.into(), addresses: found.to_vec() }),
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
