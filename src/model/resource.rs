//! Addresses, and the three ways to count them: what is held, what an executor has, what a task needs.

use std::collections::BTreeMap;
use std::fmt;

use derive_more::{Display, From};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Amount, Cores};

/// The resource that gets the flags and the telemetry.
pub const GPU: &str = "gpu";

/// An opaque name for one device. Never parsed as a number.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema, Display, From)]
#[serde(transparent)]
#[from(&str)]
pub struct Address(pub String);

/// Addresses by resource name, each list in the order found.
pub type Resources = BTreeMap<String, Vec<Address>>;

/// The size of an executor.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct Shape {
    #[serde(rename = "resources")] pub resources: BTreeMap<String, u32>,
    /// `None` where no setting fixes it: the executor then has what its host or manager gives.
    #[serde(rename = "cores")] pub cores: Option<Cores>,
}

impl Shape {
    pub fn of(resources: &Resources, cores: Cores) -> Self {
        let counts = resources.iter().map(|(name, addresses)| (name.clone(), addresses.len() as u32));
        Self { resources: counts.collect(), cores: Some(cores) }
    }

    pub fn count(&self, resource: &str) -> u32 {
        self.resources.get(resource).copied().unwrap_or(0)
    }

    /// How many such tasks an idle executor runs at once. `u64::MAX` when nothing limits them.
    pub fn slots(&self, needs: &Needs) -> u64 {
        let by_devices = needs.resources.iter().filter_map(|(name, amount)| amount.fits_on(self.count(name)));
        let by_cores = self.cores.and_then(|cores| needs.cores.fits_in(cores));
        by_devices.chain(by_cores).min().unwrap_or(u64::MAX)
    }
}

/// What one task holds while it runs. Zero amounts are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct Needs {
    #[serde(rename = "resources")] pub resources: BTreeMap<String, Amount>,
    /// Zero when cores don't hold this task back.
    #[serde(rename = "cores")] pub cores: Cores,
    /// The limit on its main memory, in bytes. Zero for none.
    #[serde(rename = "memory", default, skip_serializing_if = "super::size::is_zero")] pub memory: u64,
}

impl Needs {
    pub fn gpus(&self) -> Amount {
        self.resources.get(GPU).copied().unwrap_or(Amount::ZERO)
    }
}

/// `1 GPU`, `0.5 GPUs`, `2 fpga`.
pub fn counted(number: impl fmt::Display, resource: &str) -> String {
    let number = number.to_string();
    match (resource, number.as_str()) {
        (GPU, "1") => "1 GPU".into(),
        (GPU, _) => format!("{number} GPUs"),
        _ => format!("{number} {resource}"),
    }
}

fn listed(to: &mut fmt::Formatter<'_>, devices: impl Iterator<Item = String>, cores: Option<Cores>) -> fmt::Result {
    let cores = cores.filter(|&cores| cores > Cores::NONE).map(|cores| super::text::plural(cores, "core"));
    let parts: Vec<String> = devices.chain(cores).collect();
    to.write_str(&if parts.is_empty() { counted(0, GPU) } else { parts.join(", ") })
}

impl fmt::Display for Shape {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        listed(to, self.resources.iter().map(|(name, count)| counted(count, name)), self.cores)
    }
}

impl fmt::Display for Needs {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        listed(to, self.resources.iter().map(|(name, amount)| counted(amount, name)), Some(self.cores))?;
        if self.memory > 0 {
            write!(to, ", {} of memory", super::size::brief(self.memory))?;
        }
        Ok(())
    }
}
