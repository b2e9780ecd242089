//! Finding, containing, signalling and ending processes.

pub mod cgroup;
mod daemon;
mod identity;
mod label;
mod marks;
pub mod signals;
mod termination;
pub mod tree;

pub use rustix::process::Signal;

pub use daemon::{USUAL_LIMITS, close_inherited_files, detached, myself, reset_limits, take_input, take_name};
pub use identity::{identify, is_alive, signal};
pub use label::{Label, LabelFile, SUPERVISOR_NAME, task_of};
pub use marks::{GUARD, HOLDER, TASK, by_holder, mark_limit, sweep, variable};
pub use termination::{POLL_INTERVAL, Termination, catches_term, reads_a_pipe};
