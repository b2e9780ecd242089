//! Discovery and telemetry: NVML, AMD, `/dev` and scripts.

mod amd;
mod card;
mod find;
mod gather;
mod host;
mod listing;
mod nvidia;
mod script;
mod survey;
mod telemetry;

pub use find::{Found, find};
pub use listing::Listing;
pub use survey::{Survey, survey};
pub use telemetry::Telemetry;
