//! One device's telemetry. A reading that the device doesn't give is `None`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reading {
    pub model: Option<String>,
    pub uuid: Option<String>,
    /// Percent.
    pub utilisation: Option<u32>,
    /// Bytes.
    pub memory_used: Option<u64>,
    /// Bytes.
    pub memory_total: Option<u64>,
    /// Degrees Celsius.
    pub temperature: Option<u32>,
    /// Watts.
    pub power: Option<u32>,
    /// Watts.
    pub power_limit: Option<u32>,
    /// Compute processes. A desktop's display server is not one.
    pub processes: Option<Vec<DeviceProcess>>,
    /// The driver's words, when the device is lost.
    pub lost: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceProcess {
    pub pid: u32,
    /// `None` when the process can't be seen from here, as from inside a container.
    pub name: Option<String>,
    /// Bytes.
    pub memory: Option<u64>,
    /// The task that it belongs to. `None` for an outside process.
    pub task: Option<String>,
}

impl Reading {
    pub fn outsiders(&self) -> impl Iterator<Item = &DeviceProcess> {
        self.processes.iter().flatten().filter(|process| process.task.is_none())
    }
}
