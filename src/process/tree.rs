//! Walking the tree of processes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use procfs::process::Stat;

/// A supervisor's name in `ps` and `top`.
pub const SUPERVISOR_NAME: &str = "gpudeck-super";

/// Whether the kernel lists each thread's children, which saves reading every process of the host.
static LISTS_CHILDREN: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/thread-self/children").exists());

/// Also for a zombie.
pub fn stat(pid: i32) -> Option<Stat> {
    procfs::FromRead::from_file(format!("/proc/{pid}/stat")).ok()
}

/// A leader that has exited shows as a zombie while its other threads run on.
pub fn is_running(stat: &Stat) -> bool {
    stat.state != 'Z' || stat.num_threads > 1
}

/// Whether the process was started by this process's user. Another user's may bear any name or mark.
pub fn is_own_users(pid: i32) -> bool {
    let status = procfs::process::Process::new(pid).and_then(|process| process.status());
    status.is_ok_and(|status| status.ruid == rustix::process::getuid().as_raw())
}

pub fn all() -> impl Iterator<Item = Stat> {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    processes.filter_map(|process| process.stat().ok()).filter(is_running)
}

/// The process itself, then its parent, and so on.
pub fn ancestors(pid: i32) -> impl Iterator<Item = Stat> {
    std::iter::successors(stat(pid), |child| stat(child.ppid)).take(256)
}

pub fn children(parent: i32) -> Vec<Stat> {
    if !*LISTS_CHILDREN {
        return all().filter(|process| process.ppid == parent).collect();
    }
    let mut children = Vec::new();
    for thread in std::fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten() {
        let pids = std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        let found = pids.split_whitespace().filter_map(|pid| stat(pid.parse().ok()?));
        children.extend(found.filter(|child| child.ppid == parent && is_running(child)));
    }
    children
}

/// These processes and all of their descendants.
pub fn with_descendants(mut roots: Vec<Stat>) -> Vec<Stat> {
    let mut found = BTreeMap::new();
    while let Some(process) = roots.pop() {
        found.entry(process.pid).or_insert_with(|| {
            roots.extend(children(process.pid));
            process
        });
    }
    found.into_values().collect()
}

pub fn own_descendants() -> Vec<Stat> {
    with_descendants(children(std::process::id() as i32))
}
