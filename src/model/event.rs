//! One line of the event log.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub enum Severity {
    #[serde(rename = "info")] Info,
    #[serde(rename = "warning")] Warning,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct EventView {
    /// Rises with each event.
    #[serde(rename = "number")] pub number: u64,
    #[serde(rename = "at")] pub at: Time,
    #[serde(rename = "severity")] pub severity: Severity,
    #[serde(rename = "text")] pub text: String,
}
