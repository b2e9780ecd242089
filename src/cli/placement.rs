//! The options that say which GPUs and hosts will do.

use clap::Args;

use crate::model::{Address, Constraints, size};

#[derive(Args)]
pub struct PlacementArgs {
    /// GPU memory, as in 20G. Alone: the share of a card that holds it. With --gpus: the least size of each card
    #[arg(long, value_name = "SIZE", value_parser = size::parse, help_heading = "Placement")]
    gpu_memory: Option<u64>,
    /// Only cards whose model contains this, as in a100
    #[arg(long, value_name = "TEXT", help_heading = "Placement")]
    gpu_model: Option<String>,
    /// Only these GPUs. Without --gpus: all of them
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', help_heading = "Placement")]
    gpu_id: Vec<String>,
    /// Only this host
    #[arg(long, value_name = "NAME", help_heading = "Placement")]
    host: Option<String>,
}

impl PlacementArgs {
    pub fn constraints(self) -> Constraints {
        let gpu_ids = self.gpu_id.iter().map(|id| Address::from(id.trim())).collect();
        Constraints { gpu_memory: self.gpu_memory, gpu_model: self.gpu_model, gpu_ids, host: self.host }
    }
}
