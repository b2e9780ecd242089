//! A cgroup for each supervisor, which its tasks' processes can't leave by any ordinary means.
//!
//! The cgroup is a child of the one that the supervisor was started in, so the limits and the accounting of systemd
//! or Slurm still cover it. Its name is `HOLDER.PID`. `device_filter` and `memory_limit` build on such cgroups.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use procfs::ProcessCGroup;
use procfs::process::{MountInfo, Process};
use rustix::fs::{Access, access};

use super::tree::{self, SUPERVISOR_NAME};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hierarchy {
    /// Version 2.
    Unified,
    /// The hierarchy of version 1 that has this controller.
    Legacy(&'static str),
}

pub(super) const DEVICES: Hierarchy = Hierarchy::Legacy("devices");
pub(super) const MEMORY: Hierarchy = Hierarchy::Legacy("memory");
/// The hierarchies that can track processes, best first.
const TRACKING: [Hierarchy; 3] = [Hierarchy::Unified, Hierarchy::Legacy("freezer"), Hierarchy::Legacy("pids")];

/// The cgroups that this process is in.
#[derive(Default)]
pub(super) struct Memberships {
    cgroups: Vec<ProcessCGroup>,
    mounts: Vec<MountInfo>,
}

impl Memberships {
    pub fn read() -> Self {
        let read = |myself: Process| Ok(Self { cgroups: myself.cgroups()?.0, mounts: myself.mountinfo()?.0 });
        Process::myself().and_then(read).unwrap_or_default()
    }

    /// The folder of this process's cgroup, then that of its parent, and so on.
    pub fn ancestors(&self, hierarchy: Hierarchy) -> Vec<PathBuf> {
        let own = self.cgroups.iter().find(|own| match hierarchy {
            Hierarchy::Unified => own.hierarchy == 0,
            Hierarchy::Legacy(controller) => own.controllers.iter().any(|name| name == controller),
        });
        let mount = self.mounts.iter().rfind(|mount| match hierarchy {
            Hierarchy::Unified => mount.fs_type == "cgroup2",
            Hierarchy::Legacy(controller) => mount.fs_type == "cgroup" && mount.super_options.contains_key(controller),
        });
        let (Some(own), Some(mount)) = (own, mount) else { return Vec::new() };
        let Ok(path) = Path::new(&own.pathname).strip_prefix(&mount.root) else { return Vec::new() };
        path.ancestors().map(|path| mount.mount_point.join(path)).collect()
    }

    /// The folder of this process's cgroup, if it may make children there.
    pub fn writable(&self, hierarchy: Hierarchy) -> Option<PathBuf> {
        self.ancestors(hierarchy).into_iter().next().filter(|folder| is_writable(folder))
    }
}

pub(super) fn is_writable(folder: &Path) -> bool {
    access(folder, Access::WRITE_OK).and_then(|()| access(folder.join("cgroup.procs"), Access::WRITE_OK)).is_ok()
}

/// The folder of this process's cgroup in the first hierarchy where it may make children.
pub fn writable_parent() -> Option<PathBuf> {
    let own = Memberships::read();
    TRACKING.into_iter().find_map(|hierarchy| own.writable(hierarchy))
}

/// The holder and the supervisor's pid, which are the first and last parts of a cgroup's name.
fn parse(name: &str) -> Option<(&str, u32)> {
    let ((holder, _), (_, pid)) = (name.split_once('.')?, name.rsplit_once('.')?);
    Some((holder, pid.parse().ok()?)).filter(|_| holder.starts_with("gpudeck-"))
}

/// The holders whose cgroups a process is in, outermost first.
pub fn holders(pid: i32) -> Vec<String> {
    let memberships = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    memberships.split(['/', '\n']).filter_map(parse).map(|(holder, _)| holder.into()).collect()
}

/// Removed when it is dropped.
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// This supervisor's cgroup. `None` where none can be made.
    pub fn create(holder: &str) -> Option<Self> {
        Self::at(writable_parent()?.join(format!("{holder}.{}", std::process::id()))).ok()
    }

    /// Makes the cgroup if it is missing.
    pub(super) fn at(folder: PathBuf) -> io::Result<Self> {
        if !folder.exists() {
            std::fs::create_dir(&folder)?;
            // Whatever the umask, another user's task may read its limits.
            std::fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        }
        Ok(Self(folder))
    }

    pub(super) fn folder(&self) -> &Path {
        &self.0
    }

    pub(super) fn write(&self, file: &str, value: impl ToString) -> io::Result<()> {
        std::fs::write(self.0.join(file), value.to_string())
    }

    pub(super) fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.0.join(file)).unwrap_or_default()
    }

    /// Takes the kernel some milliseconds. The process's later children are in the cgroup at no cost.
    pub fn add(&self, pid: i32) -> io::Result<()> {
        self.write("cgroup.procs", pid)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if std::fs::remove_dir(&self.0).is_ok() {
            return;
        }
        let myself = std::process::id().to_string();
        if self.read("cgroup.procs").lines().any(|pid| pid == myself) {
            let _ = self.write("../cgroup.procs", myself);
        }
        remove(&self.0);
    }
}

/// The kernel refuses to remove a cgroup that has a process.
fn remove(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove(&entry.path());
        }
    }
    let _ = std::fs::remove_dir(folder);
}

/// Removes the empty cgroups that killed supervisors have left beside or above this process.
pub fn remove_stale() {
    let is_supervisor =
        |pid: i32| tree::stat(pid).is_some_and(|found| tree::is_running(&found) && found.comm == SUPERVISOR_NAME);
    let own = Memberships::read();
    let parents = TRACKING.into_iter().chain([DEVICES, MEMORY]).flat_map(|hierarchy| own.ancestors(hierarchy));
    for parent in parents.filter(|parent| is_writable(parent)) {
        for entry in std::fs::read_dir(parent).into_iter().flatten().flatten() {
            let supervisor = entry.file_name().to_str().and_then(parse).map(|(_, pid)| pid as i32);
            if supervisor.is_some_and(|pid| !is_supervisor(pid)) {
                remove(&entry.path());
            }
        }
    }
}
