//! Discovery and telemetry: NVML, AMD, `/dev` and scripts.

mod amd;
mod card;
mod check;
mod find;
mod gather;
mod host;
mod listing;
mod nvidia;
mod script;
mod stock;
mod strict;
mod survey;
mod telemetry;

pub use check::{Checked, check};
pub use find::{Found, find};
pub use listing::Listing;
pub use stock::discover;
pub use strict::check_strictly;
pub use survey::{Survey, survey};
pub use telemetry::Telemetry;
