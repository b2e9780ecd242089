//! The operator's commands. Each returns what it did in words, and a refused command changes nothing.

pub mod executors;
pub mod gpus;
pub mod jobs;
pub mod steer;
