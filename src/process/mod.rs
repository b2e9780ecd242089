//! Finding, containing, signalling and ending processes.

pub mod cgroup;
mod daemon;
mod device_filter;
mod identity;
mod label;
mod marks;
mod memory_limit;
pub mod signals;
mod termination;
pub mod tree;

pub use rustix::process::Signal;

pub use daemon::{
    USUAL_LIMITS, close_inherited_files, close_own_files, detached, expose_to_oom_killer, inheritable, myself,
    protect_from_oom_killer, reset_limits, take_input, take_name, withhold_inherited_files,
};
pub use device_filter::DeviceFilter;
pub use identity::{identify, is_alive, signal};
pub use label::{Label, LabelFile, task_of};
pub use marks::{GUARD, HOLDER, TASK, by_holder, is_guard, mark_limit, sweep, variable};
pub use memory_limit::MemoryLimit;
pub use termination::{POLL_INTERVAL, Termination, catches_term, reads_a_pipe, warn};
pub use tree::SUPERVISOR_NAME;
