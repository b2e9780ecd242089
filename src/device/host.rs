//! Built-in discovery: the GPUs and cores that this process may use on this host.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

use super::card::{self, Card, may_open, numbered};
use super::{amd, nvidia};
use crate::config::{self, ResourceSettings};
use crate::model::check::Findings;
use crate::model::visibility::{CUDA, DeviceNode, HIP, ROCR, Vendor, Visibility};
use crate::model::{Address, Cores, GPU};

/// How long the driver is waited for when the addresses are known without it.
const SHORT_TIMEOUT: Duration = Duration::from_secs(3);

type Nvidia = Result<Option<nvidia::CardList>, String>;

/// Addresses, and where they came from, in words that fit "… gives 2".
#[derive(Clone, Debug)]
pub struct Supply {
    pub addresses: Vec<Address>,
    pub source: String,
}

pub struct Host {
    timeout: Duration,
    /// The vendor that the settings name.
    vendor: Option<Vendor>,
    /// The N of each `/dev/nvidiaN` that this process may open.
    nodes: Vec<u32>,
    /// The settings list the GPUs, which may then be pretend ones.
    is_declared: bool,
    amd: Vec<Card>,
    nvidia: OnceCell<Nvidia>,
}

pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// The cores that the CPU affinity and the cgroup leave to this process.
pub fn cores() -> Cores {
    Cores::whole(std::thread::available_parallelism().map_or(1, |count| count.get() as u32))
}

/// Whether the host shows any GPU, whatever this process's variables say.
pub fn has_gpus() -> bool {
    let host = Host::new(&ResourceSettings::default());
    !host.nodes.is_empty()
        || !host.amd.is_empty()
        || host.listed(SHORT_TIMEOUT).is_some_and(|found| !found.cards.is_empty())
}

/// The devices that a value of `CUDA_VISIBLE_DEVICES` leaves visible.
pub fn visible(value: &str) -> Vec<Address> {
    // CUDA stops at the first entry that names no device. These are the usual ways to hide them all.
    let ends =
        |entry: &str| entry.is_empty() || entry.starts_with('-') || ["nodevfiles", "none", "void"].contains(&entry);
    config::addresses(value).into_iter().take_while(|address| !ends(&address.0.to_lowercase())).collect()
}

impl Host {
    pub fn new(settings: &ResourceSettings) -> Self {
        let root = card::root();
        let named =
            [&settings.worker, &settings.executor, &settings.driver].into_iter().find_map(|part| part.vendors.get(GPU));
        Self {
            timeout: settings.timeout,
            vendor: named.map(|name| if name.to_lowercase().starts_with("amd") { Vendor::Amd } else { Vendor::Nvidia }),
            nodes: numbered(&root.join("dev"), "nvidia")
                .into_iter()
                .filter_map(|(minor, node)| may_open(&node).then_some(minor))
                .collect(),
            is_declared: settings.worker.addresses.contains_key(GPU),
            amd: amd::list_cards(&root),
            nvidia: OnceCell::new(),
        }
    }

    /// Asks the driver once, on a thread that is left behind if the driver hangs.
    fn nvidia(&self, limit: Duration) -> &Nvidia {
        self.nvidia.get_or_init(|| {
            let (answer, answered) = mpsc::channel();
            std::thread::spawn(move || answer.send(nvidia::list_cards()).is_ok());
            let silent = |_| Err(format!("no answer within {}", humantime::format_duration(limit)));
            answered.recv_timeout(limit).unwrap_or_else(silent)
        })
    }

    fn listed(&self, limit: Duration) -> Option<&nvidia::CardList> {
        self.nvidia(limit).as_ref().ok()?.as_ref()
    }

    /// NVIDIA where a host has both, since the AMD one is then mostly part of the processor.
    fn vendor(&self) -> Vendor {
        let is_set = |name| std::env::var_os(name).is_some();
        let hinted = !self.amd.is_empty() || (!is_set(CUDA) && (is_set(ROCR) || is_set(HIP)));
        let nvidia = || {
            !self.nodes.is_empty()
                || self.listed(self.timeout.min(SHORT_TIMEOUT)).is_some_and(|found| !found.cards.is_empty())
        };
        self.vendor.unwrap_or_else(|| if hinted && !nvidia() { Vendor::Amd } else { Vendor::Nvidia })
    }

    fn cards(&self) -> &[Card] {
        match self.vendor() {
            Vendor::Amd => &self.amd,
            Vendor::Nvidia => self.listed(self.timeout.min(SHORT_TIMEOUT)).map_or(&[], |found| &found.cards),
        }
    }

    /// The UUID of each of these addresses that the driver knows.
    pub fn uuids(&self, addresses: &[Address]) -> BTreeMap<Address, String> {
        let uuid = |address: &Address| Some((address.clone(), card::named(self.cards(), address)?.uuid.clone()?));
        addresses.iter().filter_map(uuid).collect()
    }

    /// How to show these addresses to tasks.
    pub fn visibility(&self, addresses: &[Address]) -> Visibility {
        let vendor = self.vendor();
        let renumbered = matches!(self.nvidia.get(), Some(Ok(Some(found))) if found.renumbered);
        // An inherited list is in CUDA's own numbers already.
        let mut uuids = if renumbered && self.granted().is_none() { self.uuids(addresses) } else { BTreeMap::new() };
        uuids.retain(|address, uuid| !uuid.starts_with(&address.0));
        let nodes = addresses.iter().filter_map(|address| Some((address.clone(), self.node(address)?))).collect();
        Visibility { vendor, uuids, cards: self.lease_names(addresses), nodes }
    }

    /// What the driver says, or else `/dev`. A pretend address N stands for the vendor's Nth minor number.
    fn node(&self, address: &Address) -> Option<DeviceNode> {
        if let Some(node) = card::named(self.cards(), address).and_then(|card| card.node) {
            return Some(node);
        }
        let (vendor, index) = (self.vendor(), address.0.parse::<u32>().ok()?);
        Some(match self.nodes.get(index as usize).filter(|_| vendor == Vendor::Nvidia) {
            Some(&minor) => DeviceNode { minor, index: Some(index) },
            None => DeviceNode { minor: vendor.device_numbers().1.nth(index as usize)?, index: None },
        })
    }

    /// A plain address that was declared by hand has none. A pretend machine's cards are apart from the real host's.
    fn lease_names(&self, addresses: &[Address]) -> BTreeMap<Address, String> {
        let is_uuid = |address: &Address| ["GPU-", "MIG-"].iter().any(|kind| address.0.starts_with(kind));
        let cards: Vec<Address> =
            addresses.iter().filter(|address| !self.is_declared || is_uuid(address)).cloned().collect();
        let mut uuids = self.uuids(&cards);
        for address in cards.into_iter().filter(is_uuid) {
            uuids.entry(address.clone()).or_insert(address.0);
        }
        let root = card::root();
        uuids.into_iter().map(|(address, uuid)| (address, root.join(uuid).display().to_string())).collect()
    }

    /// The GPUs to which the environment confines this process, if it does.
    pub fn granted(&self) -> Option<Supply> {
        let read = |name: &str| {
            Some(Supply { addresses: visible(&std::env::var_os(name)?.to_string_lossy()), source: name.into() })
        };
        if self.vendor() == Vendor::Nvidia {
            return read(CUDA);
        }
        let (Some(outer), inner) = (read(ROCR), read(HIP).or_else(|| read(CUDA))) else {
            return read(HIP).or_else(|| read(CUDA));
        };
        // HIP's list counts within ROCr's. Slurm sets both alike, and then means the same devices.
        let within = |address: &Address| outer.addresses.get(address.0.parse::<usize>().ok()?).cloned();
        let narrowed = inner.filter(|inner| inner.addresses != outer.addresses).and_then(|inner| {
            let addresses = inner.addresses.iter().map(within).collect::<Option<_>>()?;
            Some(Supply { addresses, source: format!("{} within {ROCR}", inner.source) })
        });
        narrowed.or(Some(outer))
    }

    /// The GPUs of this host. Where there are none, the source says why.
    pub fn gpus(&self, findings: &mut Findings) -> Supply {
        if let Some(granted) = self.granted() {
            return granted;
        }
        let supply = |cards: &[Card], source: &str| Supply {
            addresses: cards.iter().map(|card| card.address.clone()).collect(),
            source: source.into(),
        };
        if self.vendor() == Vendor::Amd {
            return supply(&self.amd, "the amdgpu driver");
        }
        let cause = match self.nvidia(self.timeout) {
            Ok(Some(found)) => {
                found.warnings.iter().for_each(|warning| findings.warn(warning.clone()));
                return supply(&found.cards, "the NVIDIA driver");
            }
            Ok(None) => "NVIDIA's library libnvidia-ml.so.1 is not installed".into(),
            Err(cause) => format!("NVIDIA's library failed: {cause}"),
        };
        if self.nodes.is_empty() {
            let source = format!("this host ({cause}; no /dev/nvidiaN or AMD device can be opened)");
            return supply(&[], &source);
        }
        findings.warn(format!("{cause}; the GPUs were counted in /dev, and have no telemetry"));
        // The N of /dev/nvidiaN is a minor number. CUDA counts the cards that it can open from 0.
        Supply {
            addresses: (0..self.nodes.len()).map(|index| Address(index.to_string())).collect(),
            source: "/dev".into(),
        }
    }
}
