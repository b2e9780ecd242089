//! gpudeck: a terminal console with its own GPU scheduler.
//!
//! The library exists for the binary, its tests and its benchmarks. The stable interfaces are the
//! command line and the HTTP API. `docs/architecture.md` says which module may import which.

pub mod api;
pub mod channel;
pub mod cli;
pub mod config;
pub mod core;
pub mod device;
pub mod executor;
pub mod link;
pub mod manager;
pub mod mirror;
pub mod model;
pub mod process;
pub mod record;
pub mod report;
pub mod sched;
pub mod server;
#[cfg(test)]
mod simulation;
pub mod source;
pub mod store;
pub mod tui;
pub mod view;
