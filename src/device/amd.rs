//! AMD's cards, through the files that the amdgpu kernel driver keeps under `/sys`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::card::{Card, Sensor, may_open, numbered};
use crate::model::visibility::DeviceNode;
use crate::model::{Address, DeviceProcess, Reading};

struct Files {
    /// The card's own folder.
    device: PathBuf,
    /// Has a folder for each compute process.
    processes: PathBuf,
    /// The number by which those folders name this card.
    id: Option<u64>,
}

fn text(path: PathBuf) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

fn number(path: PathBuf) -> Option<u64> {
    text(path)?.parse().ok()
}

/// The cards that this process may open, numbered as ROCr numbers them: in the order of the topology.
pub fn list_cards(root: &Path) -> Vec<Card> {
    let kfd = root.join("sys/class/kfd/kfd");
    let nodes = numbered(&kfd.join("topology/nodes"), "").into_iter().filter_map(|(_, node)| {
        let properties = text(node.join("properties"))?;
        let property = |name: &str| {
            let value = properties.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
            value?.trim().parse::<u64>().ok().filter(|&value| value != 0)
        };
        // A node with no SIMD units is a CPU.
        property("simd_count")?;
        let minor = u32::try_from(property("drm_render_minor")?).ok()?;
        let render = format!("renderD{minor}");
        let files = Files {
            device: root.join("sys/class/drm").join(&render).join("device"),
            processes: kfd.join("proc"),
            id: number(node.join("gpu_id")),
        };
        may_open(&root.join("dev/dri").join(render))
            .then(|| (property("unique_id").map(|id| format!("GPU-{id:016x}")), minor, files))
    });
    let card = |(index, (uuid, minor, files)): (usize, _)| Card {
        address: Address(index.to_string()),
        uuid,
        node: Some(DeviceNode { minor, index: Some(index as u32) }),
        sensor: Arc::<Files>::new(files),
    };
    nodes.enumerate().map(card).collect()
}

impl Sensor for Files {
    fn read(&self) -> Reading {
        let monitor = numbered(&self.device.join("hwmon"), "hwmon").into_iter().next().map(|(_, folder)| folder);
        // Which of the files exist depends on the card's generation.
        let sensor = |names: &[&str], unit: u64| {
            let value = names.iter().find_map(|name| number(monitor.as_ref()?.join(name)))?;
            u32::try_from(value.saturating_add(unit / 2) / unit).ok()
        };
        Reading {
            model: text(self.device.join("product_name")),
            utilisation: number(self.device.join("gpu_busy_percent"))
                .filter(|&percent| percent <= 100)
                .map(|percent| percent as u32),
            memory_used: number(self.device.join("mem_info_vram_used")),
            memory_total: number(self.device.join("mem_info_vram_total")),
            temperature: sensor(&["temp1_input", "temp2_input"], 1000),
            power: sensor(&["power1_average", "power1_input"], 1_000_000),
            power_limit: sensor(&["power1_cap"], 1_000_000),
            lost: (!self.device.exists()).then(|| "the amdgpu driver no longer lists it".into()),
            ..Reading::default()
        }
    }

    fn processes(&self) -> Option<Vec<DeviceProcess>> {
        let file = format!("vram_{}", self.id.filter(|_| self.processes.is_dir())?);
        // A process has such a file for every card that it can see, used or not.
        let using = numbered(&self.processes, "").into_iter().filter_map(|(pid, folder)| {
            let memory = number(folder.join(&file)).filter(|&bytes| bytes > 0)?;
            Some(DeviceProcess { pid, name: None, memory: Some(memory), task: None })
        });
        Some(using.collect())
    }
}
