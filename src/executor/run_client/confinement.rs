//! What a shared core does as root for a `run`, whose supervisor is its user's own process.

use std::io;

use crate::link::{Launch, Terms};
use crate::model::ProcessId;
use crate::process::{self, DeviceFilter, MemoryLimit};

/// The cgroups of a `run`. To be dropped once its supervisor has exited.
pub struct Confinement {
    _devices: Option<DeviceFilter>,
    _memory: Option<MemoryLimit>,
}

impl Confinement {
    /// Limits the supervisor, and so the command that it will start, to the task's GPUs and memory. The caller must know
    /// the supervisor to be the process at the other end of the `run`'s socket. Blocks for some milliseconds.
    pub fn impose(supervisor: &ProcessId, launch: &Launch, terms: &mut Terms) -> io::Result<Self> {
        if !process::is_alive(supervisor) {
            return Err(io::Error::other("its supervisor has exited"));
        }
        let mut devices = DeviceFilter::around(&terms.holder, supervisor.pid);
        if let Some(filter) = &mut devices {
            filter.allow_only(launch.run.gpus(), &mut terms.visibility)?;
        }
        let memory = MemoryLimit::create(&terms.holder, supervisor.pid, launch.needs.memory)?;
        if let Some(limit) = &memory {
            if let Some(filter) = &devices {
                filter.extend_to(limit)?;
            }
            limit.add(supervisor.pid)?;
        }
        Ok(Self { _devices: devices, _memory: memory })
    }
}
