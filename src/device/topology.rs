//! Which of NVIDIA's cards are close to each other.

use nvml_wrapper::enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus, TopologyLevel};
use nvml_wrapper::{Device, Nvml};

/// The card's NVLink island, PCIe switch and NUMA node, each named by the lowest index in it. Empty if the driver tells
/// nothing of the card's way to any other.
pub fn groups(nvml: &Nvml, index: u32) -> Vec<u32> {
    let count = nvml.device_count().unwrap_or(0);
    let cards: Vec<Option<Device>> = (0..count).map(|index| nvml.device_by_index(index).ok()).collect();
    let pair = |one: u32, other: u32| cards.get(one as usize)?.as_ref().zip(cards.get(other as usize)?.as_ref());
    let level =
        |one: u32, other: u32| pair(one, other).and_then(|(one, other)| nvml.topology_common_ancestor(one, other).ok());
    if (0..count).all(|other| other == index || level(index, other).is_none()) {
        return Vec::new();
    }
    let has_nvlink = |one: u32, other: u32| {
        let status = pair(one, other).and_then(|(one, other)| one.p2p_status(other, P2pCapabilitiesIndex::NvLink).ok());
        status == Some(P2pStatus::Ok)
    };
    use TopologyLevel::{Internal, Multiple, Single, System};
    let shares_switch = |one: u32, other: u32| matches!(level(one, other), Some(Internal | Single | Multiple));
    let shares_node = |one: u32, other: u32| level(one, other).is_some_and(|level| level != System);
    vec![lowest(index, count, has_nvlink), lowest(index, count, shares_switch), lowest(index, count, shares_node)]
}

/// The lowest index that a chain of links leads to.
fn lowest(start: u32, count: u32, is_linked: impl Fn(u32, u32) -> bool) -> u32 {
    let (mut reached, mut unexplored) = (vec![start], vec![start]);
    while let Some(card) = unexplored.pop() {
        for other in 0..count {
            if !reached.contains(&other) && is_linked(card, other) {
                reached.push(other);
                unexplored.push(other);
            }
        }
    }
    reached.into_iter().min().unwrap_or(start)
}
