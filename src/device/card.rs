//! One GPU as its driver shows it, whoever made it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::Access;

use crate::model::visibility::DeviceNode;
use crate::model::{Address, DeviceProcess, Reading};

/// Any call may hang for as long as the driver does.
pub trait Sensor: Send + Sync {
    /// All but the UUID and the processes.
    fn read(&self) -> Reading;
    /// The compute processes, with no names or tasks yet.
    fn processes(&self) -> Option<Vec<DeviceProcess>>;
}

#[derive(Clone)]
pub struct Card {
    pub address: Address,
    pub uuid: Option<String>,
    pub node: Option<DeviceNode>,
    pub sensor: Arc<dyn Sensor>,
}

/// The card that an address names: by its index, its UUID, or a start of its UUID that no other shares.
pub fn named<'a>(cards: &'a [Card], address: &Address) -> Option<&'a Card> {
    let by_uuid = || {
        let mut matching =
            cards.iter().filter(|card| card.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(&address.0)));
        matching.next().filter(|_| matching.next().is_none())
    };
    cards.iter().find(|card| card.address == *address).or_else(by_uuid)
}

/// The folder that holds `dev` and `sys`.
pub fn root() -> PathBuf {
    std::env::var_os("GPUDECK_DEVICE_ROOT").map_or_else(|| "/".into(), PathBuf::from)
}

/// Asks without opening, which can be slow. A cgroup's device rules count.
pub fn may_open(node: &Path) -> bool {
    rustix::fs::access(node, Access::READ_OK | Access::WRITE_OK).is_ok()
}

/// The entries of a folder that are named `prefix` and a number, in order of that number.
pub fn numbered(folder: &Path, prefix: &str) -> Vec<(u32, PathBuf)> {
    let entry = |entry: std::fs::DirEntry| {
        Some((entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?, entry.path()))
    };
    let mut entries: Vec<_> = std::fs::read_dir(folder).into_iter().flatten().flatten().filter_map(entry).collect();
    entries.sort();
    entries
}
