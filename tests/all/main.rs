//! Tests of the real binary. They share one harness, and wait on conditions, not on sleeps.

mod clusters;
mod console;
mod daily;
mod harness;
mod project;
mod queue;
mod remote;
mod reports;
mod resources;
mod shared;
mod spark;
