//! How a task is told which GPUs are its own.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Address;
use super::text::joined;

pub const CUDA: &str = "CUDA_VISIBLE_DEVICES";
pub const ROCR: &str = "ROCR_VISIBLE_DEVICES";
pub const HIP: &str = "HIP_VISIBLE_DEVICES";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum Vendor {
    #[default]
    #[serde(rename = "nvidia")] Nvidia,
    #[serde(rename = "amd")] Amd,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Visibility {
    #[serde(rename = "vendor")] pub vendor: Vendor,
    /// The UUID to give in place of an address, on a host where CUDA's numbers differ from the driver's.
    #[serde(rename = "uuids")] pub uuids: BTreeMap<Address, String>,
    /// The name under which each card that is known by a UUID is leased for the whole host.
    #[serde(rename = "cards", default)] pub cards: BTreeMap<Address, String>,
}

impl Visibility {
    /// What to set (`Some`) or unset (`None`) in a task's environment so that it opens exactly these cards.
    pub fn variables(&self, gpus: &[Address]) -> Vec<(&'static str, Option<String>)> {
        let list = Some(joined(gpus.iter().map(|address| self.uuids.get(address).unwrap_or(&address.0)), ","));
        match self.vendor {
            // Left alone, CUDA numbers the fastest card first. The driver and the map go by bus.
            Vendor::Nvidia => vec![(CUDA, list), ("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID".into()))],
            // HIP applies the other three to what ROCr has left, so a second filter would leave nothing.
            Vendor::Amd => vec![(ROCR, list), (HIP, None), (CUDA, None), ("GPU_DEVICE_ORDINAL", None)],
        }
    }
}
