//! A cgroup for each supervisor, which its tasks' processes can't leave by any ordinary means.
//!
//! The cgroup is a child of the one that the supervisor was started in, so the limits and the accounting of systemd
//! or Slurm still cover it. Its name is `HOLDER.PID`. No controller is enabled on it.

use std::io;
use std::path::{Path, PathBuf};

use procfs::process::Process;
use rustix::fs::{Access, access};

use super::tree::{self, SUPERVISOR_NAME};

/// The hierarchies that can track processes, best first: version 2, then these controllers of version 1.
const HIERARCHIES: [&str; 3] = ["", "freezer", "pids"];

/// The folder of this process's cgroup in the first hierarchy where it may make children.
pub fn writable_parent() -> Option<PathBuf> {
    let myself = Process::myself().ok()?;
    let (memberships, mounts) = (myself.cgroups().ok()?.0, myself.mountinfo().ok()?.0);
    let folder = |controller: &str| {
        let own = memberships.iter().find(|own| match controller {
            "" => own.hierarchy == 0,
            _ => own.controllers.iter().any(|name| name == controller),
        })?;
        let mount = mounts.iter().rfind(|mount| match controller {
            "" => mount.fs_type == "cgroup2",
            _ => mount.fs_type == "cgroup" && mount.super_options.contains_key(controller),
        })?;
        let folder = mount.mount_point.join(Path::new(&own.pathname).strip_prefix(&mount.root).ok()?);
        access(&folder, Access::WRITE_OK).and_then(|()| access(folder.join("cgroup.procs"), Access::WRITE_OK)).ok()?;
        Some(folder)
    };
    HIERARCHIES.into_iter().find_map(folder)
}

/// The holder and the supervisor's pid in a cgroup's name.
fn parse(name: &str) -> Option<(&str, u32)> {
    let (holder, pid) = name.rsplit_once('.')?;
    Some((holder, pid.parse().ok()?)).filter(|_| holder.starts_with("gpudeck-"))
}

/// The holders whose cgroups a process is in, outermost first.
pub fn holders(pid: i32) -> Vec<String> {
    let memberships = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    memberships.split(['/', '\n']).filter_map(parse).map(|(holder, _)| holder.into()).collect()
}

/// Removed when it is dropped.
pub struct Cgroup {
    parent: PathBuf,
    folder: PathBuf,
}

impl Cgroup {
    /// `None` where no cgroup can be made.
    pub fn create(holder: &str) -> Option<Self> {
        let parent = writable_parent()?;
        let folder = parent.join(format!("{holder}.{}", std::process::id()));
        std::fs::create_dir_all(&folder).ok()?;
        Some(Self { parent, folder })
    }

    /// Takes the kernel some milliseconds. The process's later children are in the cgroup at no cost.
    pub fn add(&self, pid: i32) -> io::Result<()> {
        std::fs::write(self.folder.join("cgroup.procs"), pid.to_string())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if std::fs::remove_dir(&self.folder).is_err() {
            let _ = std::fs::write(self.parent.join("cgroup.procs"), std::process::id().to_string());
            remove(&self.folder);
        }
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

/// Removes the empty cgroups that killed supervisors have left beside this process.
pub fn remove_stale() {
    let Some(Ok(entries)) = writable_parent().map(std::fs::read_dir) else { return };
    let is_supervisor =
        |pid: i32| tree::stat(pid).is_some_and(|found| tree::is_running(&found) && found.comm == SUPERVISOR_NAME);
    for entry in entries.flatten() {
        let supervisor = entry.file_name().to_str().and_then(parse).map(|(_, pid)| pid as i32);
        if supervisor.is_some_and(|pid| !is_supervisor(pid)) {
            remove(&entry.path());
        }
    }
}
