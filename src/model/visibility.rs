//! How a task is told which GPUs are its own.

use std::collections::BTreeMap;
use std::ops::Range;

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

impl Vendor {
    /// The major number of the cards' device nodes, and the minor numbers that can be a card's.
    pub fn device_numbers(self) -> (u32, Range<u32>) {
        match self {
            // 254 and 255 are `nvidia-modeset` and `nvidiactl`.
            Self::Nvidia => (195, 0..254),
            // The render nodes in `/dev/dri`.
            Self::Amd => (226, 128..256),
        }
    }
}

/// The file in `/dev` by which a card is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct DeviceNode {
    #[serde(rename = "minor")] pub minor: u32,
    /// The card's place in the driver's order. `None` for a pretend card.
    #[serde(rename = "index")] pub index: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Visibility {
    #[serde(rename = "vendor")] pub vendor: Vendor,
    /// The UUID or number to give in place of an address, where CUDA's numbers differ from the driver's.
    #[serde(rename = "uuids")] pub uuids: BTreeMap<Address, String>,
    /// The name under which each card that is known by a UUID is leased for the whole host.
    #[serde(rename = "cards", default)] pub cards: BTreeMap<Address, String>,
    #[serde(rename = "nodes", default)] pub nodes: BTreeMap<Address, DeviceNode>,
}

impl Visibility {
    /// For a task that can open these cards alone, which CUDA and ROCr then number from 0. A UUID stays right.
    pub fn renumber(&mut self, gpus: &[Address]) {
        let indices: Option<Vec<u32>> = gpus.iter().map(|gpu| self.nodes.get(gpu)?.index).collect();
        let Some(indices) = indices else { return };
        for (gpu, index) in gpus.iter().zip(&indices).filter(|(gpu, _)| gpu.0.parse::<u32>().is_ok()) {
            let number = indices.iter().filter(|&other| other < index).count();
            self.uuids.entry(gpu.clone()).or_insert(number.to_string());
        }
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn isolated_cards_are_numbered_in_the_drivers_order_and_pretend_ones_keep_their_names() {
        let nodes = [("1", Some(1)), ("GPU-b", Some(2)), ("5", Some(5)), ("10", Some(10)), ("11", None)];
        let nodes = nodes.map(|(address, index)| (address.into(), DeviceNode { minor: 7, index }));
        let shown = |gpus: &[&str]| {
            let mut visibility = Visibility { nodes: nodes.clone().into(), ..Visibility::default() };
            let gpus: Vec<Address> = gpus.iter().map(|&gpu| gpu.into()).collect();
            visibility.renumber(&gpus);
            visibility.variables(&gpus).remove(0).1.unwrap()
        };
        assert_eq!(shown(&["5"]), "0");
        assert_eq!(shown(&["10", "5"]), "1,0");
        assert_eq!(shown(&["1", "GPU-b", "5"]), "0,GPU-b,2");
        assert_eq!(shown(&["11"]), "11");
    }
}
