//! Discovery and telemetry: NVML, AMD, `/dev` and scripts.

mod amd;
mod card;
mod check;
mod find;
mod host;
mod inventory;
mod listing;
mod nvidia;
mod resolver;
mod script;
mod strict;
mod survey;
mod telemetry;
mod topology;

pub use check::{Checked, check};
pub use find::{Found, find};
pub use host::{has_gpus, visible};
pub use inventory::discover;
pub use listing::Listing;
pub use strict::check_strictly;
pub use survey::{Survey, survey};
pub use telemetry::Telemetry;
