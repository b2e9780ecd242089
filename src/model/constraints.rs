//! What a task asks of its place beyond amounts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Address;
use super::text::joined;
use super::{Reading, size};

/// Which GPUs and hosts will do.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[rustfmt::skip]
pub struct Constraints {
    /// Bytes. With no amount of GPUs, the share of one card that holds this much; otherwise the least size of each card.
    #[serde(rename = "gpu_memory", skip_serializing_if = "Option::is_none")] pub gpu_memory: Option<u64>,
    /// Only cards whose model contains this, in any letter case.
    #[serde(rename = "gpu_model", skip_serializing_if = "Option::is_none")] pub gpu_model: Option<String>,
    /// Only these addresses.
    #[serde(rename = "gpu_ids", skip_serializing_if = "Vec::is_empty")] pub gpu_ids: Vec<Address>,
    #[serde(rename = "host", skip_serializing_if = "Option::is_none")] pub host: Option<String>,
}

impl Constraints {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// A card whose size or model is not known meets no demand on it.
    pub fn allows_gpu(&self, address: &Address, reading: Option<&Reading>) -> bool {
        let is_large = |least: u64| reading.and_then(|reading| reading.memory_total) >= Some(least);
        let model = || reading.and_then(|reading| reading.model.as_deref()).unwrap_or_default().to_lowercase();
        (self.gpu_ids.is_empty() || self.gpu_ids.contains(address))
            && self.gpu_memory.is_none_or(is_large)
            && self.gpu_model.as_ref().is_none_or(|wanted| model().contains(&wanted.to_lowercase()))
    }
}

impl std::fmt::Display for Constraints {
    fn fmt(&self, to: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = [
            self.gpu_memory.map(|bytes| format!("--gpu-memory {}", size::brief(bytes))),
            self.gpu_model.as_ref().map(|model| format!("--gpu-model {model}")),
            (!self.gpu_ids.is_empty()).then(|| format!("--gpu-id {}", joined(&self.gpu_ids, ","))),
            self.host.as_ref().map(|host| format!("--host {host}")),
        ];
        to.write_str(&joined(parts.into_iter().flatten(), " "))
    }
}

/// A signal that a task gets some time before its time limit, so that it can save its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct WarningSignal {
    #[serde(rename = "number")] pub number: i32,
    #[serde(rename = "before_ms")] pub before_ms: u64,
}
