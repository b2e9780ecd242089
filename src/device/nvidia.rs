//! NVIDIA's cards, through the driver's management library (NVML), which is loaded at run time.

use std::sync::{Arc, OnceLock};

use nvml_wrapper::enum_wrappers::device::TemperatureSensor;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::card::{Card, Sensor};
use super::topology;
use crate::model::text::with_causes;
use crate::model::visibility::DeviceNode;
use crate::model::{Address, DeviceProcess, Reading};

/// What the driver lists.
pub struct CardList {
    pub cards: Vec<Card>,
    /// CUDA leaves out a card that is split or broken, so its numbers may differ from these.
    pub renumbered: bool,
    pub warnings: Vec<String>,
}

/// A whole card by its index, or one MIG instance of it.
struct NvmlCard {
    nvml: &'static Nvml,
    index: u32,
    instance: Option<u32>,
    /// Asked for once, at the first reading.
    groups: OnceLock<Vec<u32>>,
}

/// NVML is opened once, which can take seconds, and never closed, which could hang the caller.
fn library() -> Result<&'static Nvml, NvmlError> {
    static OPEN: OnceLock<Nvml> = OnceLock::new();
    OPEN.get().map_or_else(|| Nvml::init().map(|nvml| OPEN.get_or_init(|| nvml)), Ok)
}

/// Every card that this process may use. `None` when the library is not installed.
pub fn list_cards() -> Result<Option<CardList>, String> {
    let nvml = match library() {
        Ok(nvml) => nvml,
        // `dlopen` reports a failure only as text.
        Err(NvmlError::LibloadingError(error)) if with_causes(&error).contains("No such file") => return Ok(None),
        Err(error) => return Err(with_causes(&error)),
    };
    let mut found = CardList { cards: Vec::new(), renumbered: false, warnings: Vec::new() };
    for index in 0..nvml.device_count().map_err(|error| error.to_string())? {
        let device = nvml.device_by_index(index);
        let minor = device.as_ref().ok().and_then(|device| device.minor_number().ok());
        let card = |address: String, uuid, instance| Card {
            address: Address(address),
            uuid,
            node: minor.map(|minor| DeviceNode { minor, index: Some(index) }),
            sensor: Arc::new(NvmlCard { nvml, index, instance, groups: OnceLock::new() }),
        };
        match device {
            Ok(device) if device.mig_mode().is_ok_and(|mode| mode.current == 1) => {
                let slots = 0..device.mig_device_count().unwrap_or(0);
                let instances =
                    slots.filter_map(|slot| Some((slot, device.mig_device_by_index(slot).ok()?.uuid().ok()?)));
                let before = found.cards.len();
                found.cards.extend(instances.map(|(slot, uuid)| card(uuid.clone(), Some(uuid), Some(slot))));
                if found.cards.len() == before {
                    found.warnings.push(format!("GPU {index} is in MIG mode with no instances, so it is not offered"));
                }
                found.renumbered = true;
            }
            Ok(device) => found.cards.push(card(index.to_string(), device.uuid().ok(), None)),
            Err(error) => {
                found.renumbered = true;
                if is_loss(&error) {
                    // The card stays on the map, where its readings mark it as lost.
                    found.cards.push(card(index.to_string(), None, None));
                    found.warnings.push(format!("GPU {index} is lost: {error}"));
                } else {
                    found.warnings.push(format!("GPU {index} is not offered: {error}"));
                }
            }
        }
    }
    Ok(Some(found))
}

fn is_loss(error: &NvmlError) -> bool {
    matches!(error, NvmlError::GpuLost | NvmlError::ResetRequired)
}

impl NvmlCard {
    fn device(&self) -> Result<Device<'_>, NvmlError> {
        let card = self.nvml.device_by_index(self.index)?;
        match self.instance {
            Some(slot) => card.mig_device_by_index(slot),
            None => Ok(card),
        }
    }

    fn measure(&self) -> Result<Reading, NvmlError> {
        /// A reading that fails is unknown, unless it fails because the card is gone.
        fn known<T>(result: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
            match result {
                Err(error) if is_loss(&error) => Err(error),
                other => Ok(other.ok()),
            }
        }
        let watts = |milliwatts: u32| milliwatts.saturating_add(500) / 1000;
        // An instance has no sensors of its own for heat and power.
        let (card, device) = (self.nvml.device_by_index(self.index)?, self.device()?);
        let memory = known(device.memory_info())?;
        Ok(Reading {
            model: known(device.name())?,
            utilisation: known(device.utilization_rates())?.map(|rates| rates.gpu).filter(|&percent| percent <= 100),
            memory_used: memory.as_ref().map(|memory| memory.used),
            memory_total: memory.as_ref().map(|memory| memory.total),
            temperature: known(card.temperature(TemperatureSensor::Gpu))?,
            power: known(card.power_usage())?.map(watts),
            power_limit: known(card.enforced_power_limit())?.map(watts),
            groups: self.groups.get_or_init(|| topology::groups(self.nvml, self.index)).clone(),
            ..Reading::default()
        })
    }
}

impl Sensor for NvmlCard {
    fn read(&self) -> Reading {
        // A card that the driver listed and now won't open is of no more use to a task than a lost one.
        self.measure().unwrap_or_else(|error| Reading { lost: Some(error.to_string()), ..Reading::default() })
    }

    fn processes(&self) -> Option<Vec<DeviceProcess>> {
        let running = self.device().ok()?.running_compute_processes().ok()?;
        let processes = running.into_iter().map(|process| {
            let memory = match process.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => Some(bytes),
                UsedGpuMemory::Unavailable => None,
            };
            DeviceProcess { pid: process.pid, name: None, memory, task: None }
        });
        Some(processes.collect())
    }
}
