//! The core, executors and tasks, as real processes.

mod crashes;
mod executors;
mod full_disk;
mod inheritance;
mod leases;
mod life;
mod limits;
pub mod memory;
mod processes;
mod run;
mod small_disk;
mod soak;
mod starter;
mod state;
mod steering;
mod stopping;
mod tasks;
mod variables;
