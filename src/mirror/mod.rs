//! A viewer's copy of the state, kept by deltas, and the alerts that are read off it.

pub mod alerts;
mod patch;
pub mod places;

pub use patch::{apply, diff};
