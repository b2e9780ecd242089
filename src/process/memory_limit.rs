//! A cgroup that limits one task's main memory, and tells whether the kernel killed a process there.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::cgroup::{Cgroup, Hierarchy, MEMORY, Memberships, is_writable};

/// Under a lower limit the kernel could fail to start any process, which would look like the host's fault.
const LOWEST: u64 = 4 << 20;

pub struct MemoryLimit {
    cgroup: Cgroup,
    hierarchy: Hierarchy,
}

fn name(holder: &str, supervisor: i32) -> String {
    format!("{holder}.memory.{supervisor}")
}

/// In version 2, a cgroup that has processes can't limit its children, so the parent may have to be further up.
fn parent(own: &Memberships) -> Option<(PathBuf, Hierarchy)> {
    if let Some(parent) = own.writable(MEMORY) {
        return Some((parent, MEMORY));
    }
    let can_limit = |folder: &Path| std::fs::write(folder.join("cgroup.subtree_control"), "+memory").is_ok();
    let parent = own.ancestors(Hierarchy::Unified).into_iter().find(|folder| is_writable(folder) && can_limit(folder));
    Some((parent?, Hierarchy::Unified))
}

impl MemoryLimit {
    /// An empty cgroup for this supervisor's task. `None` for zero bytes, and where this process can make no memory cgroup.
    pub fn create(holder: &str, supervisor: i32, bytes: u64) -> io::Result<Option<Self>> {
        if bytes == 0 {
            return Ok(None);
        }
        let Some((parent, hierarchy)) = parent(&Memberships::read()) else { return Ok(None) };
        let (cgroup, bytes) = (Cgroup::at(parent.join(name(holder, supervisor)))?, bytes.max(LOWEST));
        let (limit, swap_limit, swap) = match hierarchy {
            Hierarchy::Unified => ("memory.max", "memory.swap.max", 0),
            Hierarchy::Legacy(_) => ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", bytes),
        };
        cgroup.write(limit, bytes)?;
        // A kernel that doesn't count swap has no such file.
        let _ = cgroup.write(swap_limit, swap);
        Ok(Some(Self { cgroup, hierarchy }))
    }

    /// The limit that a shared core has put this supervisor under.
    pub fn imposed(holder: &str) -> Option<Self> {
        let (own, name) = (Memberships::read(), name(holder, std::process::id() as i32));
        [MEMORY, Hierarchy::Unified].into_iter().find_map(|hierarchy| {
            let folder = own.ancestors(hierarchy).into_iter().find(|folder| folder.ends_with(&name))?;
            Some(Self { cgroup: Cgroup::at(folder).ok()?, hierarchy })
        })
    }

    pub(super) fn unified_cgroup(&self) -> Option<&Cgroup> {
        (self.hierarchy == Hierarchy::Unified).then_some(&self.cgroup)
    }

    pub fn add(&self, pid: i32) -> io::Result<()> {
        self.cgroup.add(pid)
    }

    /// Has the command's process join the cgroup before it execs.
    pub fn apply_to(&self, command: &mut Command) -> io::Result<()> {
        let mut members = File::options().write(true).open(self.cgroup.folder().join("cgroup.procs"))?;
        // SAFETY: between fork and exec it makes one system call, and allocates nothing.
        unsafe { command.pre_exec(move || members.write_all(b"0")) };
        Ok(())
    }

    pub fn has_killed(&self) -> bool {
        let events = if self.hierarchy == Hierarchy::Unified { "memory.events" } else { "memory.oom_control" };
        self.cgroup.read(events).lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
    }

    /// The most bytes that the cgroup has held. Version 2 tells that from Linux 5.19 on.
    pub fn peak(&self) -> Option<u64> {
        let peak = if self.hierarchy == Hierarchy::Unified { "memory.peak" } else { "memory.max_usage_in_bytes" };
        self.cgroup.read(peak).trim().parse().ok()
    }
}
