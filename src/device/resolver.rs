//! Gets a component's addresses from the sources that its settings name, and works out its amounts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::host::{self, Host, Supply};
use super::{listing, script};
use crate::config::{self, HostSize, Part, Quantity, ResourceSettings};
use crate::model::check::{self, Component, Findings, Problem};
use crate::model::{Address, Amount, Cores, GPU};

/// By resource name. `None` where the source failed, which has been reported.
pub type Supplies = BTreeMap<String, Option<Supply>>;

pub struct Resolver<'a> {
    pub settings: &'a ResourceSettings,
    pub findings: &'a mut Findings,
    pub host: Host,
    /// What each script gave for each resource. Components often share one, and it may be slow.
    ran: BTreeMap<(PathBuf, String), Option<Vec<Address>>>,
}

impl<'a> Resolver<'a> {
    pub fn new(settings: &'a ResourceSettings, findings: &'a mut Findings) -> Self {
        Self { settings, findings, host: Host::new(settings), ran: BTreeMap::new() }
    }

    /// Adds what the component's own sources give to the resources that `supplies` lacks: its
    /// `.addresses`, then its resources file, then its scripts.
    pub fn add_configured(&mut self, component: Component, supplies: &mut Supplies) {
        let part = self.settings.of(component);
        for (name, addresses) in &part.addresses {
            let source = format!("{component}.resource.{name}.addresses");
            supplies.entry(name.clone()).or_insert(Some(Supply { addresses: addresses.clone(), source }));
        }
        if let Some(path) = &part.file {
            self.add_from_file(component, path, supplies);
        }
        for (name, path) in &part.scripts {
            if !supplies.contains_key(name) && part.amounts.get(name) != Some(&Quantity::Fixed(Amount::ZERO)) {
                let key = format!("{component}.resource.{name}.discoveryScript");
                let run = || self.findings.keep(script::discover(path, name, &key, self.settings.timeout));
                let addresses = self.ran.entry((path.clone(), name.clone())).or_insert_with(run).clone();
                let source = format!("the script {}", path.display());
                supplies
                    .insert(name.clone(), addresses.and_then(|addresses| self.validate(Supply { addresses, source })));
            }
        }
    }

    pub fn add_from_file(&mut self, component: Component, path: &Path, supplies: &mut Supplies) {
        let text = config::read_text(path).map_err(|error| Problem::new("resources-file-missing", error));
        let Some(resources) = self.findings.keep(text.and_then(|text| listing::allocated(&text, path, component)))
        else {
            for name in self.settings.of(component).names().map(String::as_str).chain([GPU]) {
                supplies.entry(name.into()).or_insert(None);
            }
            return;
        };
        if resources.is_empty() {
            self.findings.warn(format!("{} has no entry whose componentName is spark.{component}", path.display()));
        }
        for (name, addresses) in resources {
            let named = config::resource_name(&name)
                .map_err(|why| Problem::new("resources-file-bad-json", format!("{}: {why}", path.display())));
            let supply = Supply { addresses, source: path.display().to_string() };
            let supply = self.findings.keep(named).and_then(|()| self.validate(supply));
            supplies.entry(name).or_insert(supply);
        }
    }

    /// Adds the host's own GPUs, unless another source has given some.
    pub fn add_host_gpus(&mut self, supplies: &mut Supplies) {
        if !supplies.contains_key(GPU) {
            let found = self.host.gpus(self.findings);
            supplies.insert(GPU.into(), self.validate(found));
        }
    }

    pub fn validate(&mut self, supply: Supply) -> Option<Supply> {
        self.findings.keep(check::distinct(&supply.addresses, &supply.source))?;
        if let Some(odd) = supply.addresses.iter().find(|address| !config::is_plain(address)) {
            let message = format!("{} gives {:?}, which is not one address; list each by itself", supply.source, odd.0);
            self.findings.refuse("address-invalid", message);
            return None;
        }
        Some(supply)
    }

    /// Checks each amount against its supply.
    pub fn check_amounts(&mut self, component: Component, amounts: &BTreeMap<String, u32>, supplies: &Supplies) {
        for (name, &amount) in amounts.iter().filter(|&(_, &amount)| amount > 0) {
            match supplies.get(name) {
                Some(Some(supply)) => self.findings.supply(component, name, amount, &supply.addresses, &supply.source),
                Some(None) => {}
                None => self.findings.refuse(
                    "script-not-configured",
                    format!(
                        "{component}.resource.{name}.amount is {amount}, but nothing lists this host's {name} addresses; \
                         set worker.resource.{name}.addresses or {component}.resource.{name}.discoveryScript"
                    ),
                ),
            }
        }
    }

    fn resolve<T: Copy>(
        &mut self,
        key: &str,
        quantity: &Quantity<T>,
        size: HostSize,
        whole: fn(u32) -> T,
    ) -> Option<T> {
        match quantity {
            Quantity::Fixed(value) => Some(*value),
            Quantity::Formula(formula) => {
                let invalid = |why| Problem::new("amount-unparsable", format!("{key}: {why}"));
                let value = self.findings.keep(formula.on(size).map_err(invalid))?;
                // Rounding must not quietly leave a task with no device, or anything with no core.
                if value == 0 && (key.starts_with("task.") || !key.ends_with(".amount")) {
                    let why =
                        format!("{formula} rounds down to 0 on this host; write max(1, …), or a fraction such as 1/2");
                    return self.findings.keep(Err(invalid(why)));
                }
                Some(whole(value))
            }
        }
    }

    /// The amounts of a part, whose keys start with `owner`.
    pub fn amounts(&mut self, owner: &str, part: &Part, size: HostSize) -> BTreeMap<String, Amount> {
        let amount = |(name, quantity): (&String, _)| {
            Some((
                name.clone(),
                self.resolve(&format!("{owner}.resource.{name}.amount"), quantity, size, Amount::whole)?,
            ))
        };
        part.amounts.iter().filter_map(amount).collect()
    }

    pub fn counts(&mut self, component: Component, size: HostSize) -> BTreeMap<String, u32> {
        let amounts = self.amounts(&component.to_string(), self.settings.of(component), size);
        amounts.into_iter().map(|(name, amount)| (name, amount.devices())).collect()
    }

    pub fn cores(&mut self, key: &str, part: &Part, size: HostSize) -> Option<Cores> {
        self.resolve(key, part.cores.as_ref()?, size, Cores::whole)
    }

    /// The cores that the worker offers.
    pub fn worker_cores(&mut self, supplies: &Supplies) -> Cores {
        let machine = host::cores();
        self.cores("worker.cores", &self.settings.worker, size(supplies, machine)).unwrap_or(machine)
    }

    /// Checks the worker's amounts, then leaves it at most that many of each, and none of those `kept`.
    pub fn limit_to_offered(
        &mut self,
        supplies: &mut Supplies,
        cores: Cores,
        kept: impl Fn(&Host, &str, &Address) -> bool,
    ) {
        let amounts = self.counts(Component::Worker, size(supplies, cores));
        self.check_amounts(Component::Worker, &amounts, supplies);
        for (name, supply) in supplies.iter_mut().filter_map(|(name, supply)| Some((name, supply.as_mut()?))) {
            let found = supply.addresses.len();
            supply.addresses.retain(|address| !kept(&self.host, name, address));
            if supply.addresses.len() < found {
                supply.source += ", less what the driver keeps,";
            }
            if let Some(&amount) = amounts.get(name).filter(|&&amount| (amount as usize) < supply.addresses.len()) {
                supply.addresses.truncate(amount as usize);
                supply.source = format!("worker.resource.{name}.amount");
            }
        }
    }
}

pub fn addresses<'a>(supplies: &'a Supplies, name: &str) -> &'a [Address] {
    supplies.get(name).and_then(Option::as_ref).map_or(&[], |supply| &supply.addresses)
}

/// The source that was asked for this resource, if it answered with no addresses.
pub fn empty_source<'a>(supplies: &'a Supplies, name: &str) -> Option<&'a str> {
    supplies.get(name)?.as_ref().filter(|supply| supply.addresses.is_empty()).map(|supply| supply.source.as_str())
}

/// Every resource that has any addresses.
pub fn resources(supplies: &Supplies) -> crate::model::Resources {
    let lists = supplies.keys().map(|name| (name.clone(), addresses(supplies, name).to_vec()));
    lists.filter(|(_, list)| !list.is_empty()).collect()
}

pub fn size(supplies: &Supplies, cores: Cores) -> HostSize {
    HostSize { gpus: addresses(supplies, GPU).len(), cores: cores.as_f64() }
}
