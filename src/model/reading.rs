//! One device's telemetry. A reading that the device doesn't give is `None`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct Reading {
    #[serde(rename = "model")] pub model: Option<String>,
    #[serde(rename = "uuid")] pub uuid: Option<String>,
    /// Percent.
    #[serde(rename = "utilisation")] pub utilisation: Option<u32>,
    /// Bytes.
    #[serde(rename = "memory_used")] pub memory_used: Option<u64>,
    /// Bytes.
    #[serde(rename = "memory_total")] pub memory_total: Option<u64>,
    /// Degrees Celsius.
    #[serde(rename = "temperature")] pub temperature: Option<u32>,
    /// Watts.
    #[serde(rename = "power")] pub power: Option<u32>,
    /// Watts.
    #[serde(rename = "power_limit")] pub power_limit: Option<u32>,
    /// The groups of cards that it is in, closest first: NVLink island, PCIe switch, NUMA node. Empty if unknown.
    #[serde(rename = "groups", default)] pub groups: Vec<u32>,
    /// Compute processes. A desktop's display server is not one.
    #[serde(rename = "processes")] pub processes: Option<Vec<DeviceProcess>>,
    /// The driver's words, when the device is lost.
    #[serde(rename = "lost")] pub lost: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct DeviceProcess {
    #[serde(rename = "pid")] pub pid: u32,
    /// `None` when the process can't be seen from here, as from inside a container.
    #[serde(rename = "name")] pub name: Option<String>,
    /// Bytes.
    #[serde(rename = "memory")] pub memory: Option<u64>,
    /// The task that it belongs to. `None` for an outside process.
    #[serde(rename = "task")] pub task: Option<String>,
}

impl Reading {
    pub fn outsiders(&self) -> impl Iterator<Item = &DeviceProcess> {
        self.processes.iter().flatten().filter(|process| process.task.is_none())
    }
}
