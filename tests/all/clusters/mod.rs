//! The managers, on real clusters. `.ci/clusters NAME` starts one and runs its tests.

mod busy_server;
mod isolation;
mod kubernetes;
mod scenario;
mod setup;
mod slurm;
mod yarn;
