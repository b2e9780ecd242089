//! The terms of dynamic allocation, which the settings give and the scheduler follows.

use std::time::Duration;

/// Each has the meaning of Spark's key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dynamic {
    pub min: u32,
    pub max: Option<u32>,
    pub initial: u32,
    pub ratio: f64,
    pub backlog: Duration,
    pub sustained: Duration,
    pub idle: Duration,
}
