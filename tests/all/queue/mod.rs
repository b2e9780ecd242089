//! The core, executors and tasks, as real processes.

mod crashes;
mod executors;
mod inheritance;
mod leases;
mod life;
mod limits;
mod processes;
mod run;
mod starter;
mod state;
mod stopping;
mod tasks;
