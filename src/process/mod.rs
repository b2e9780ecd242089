//! Finding, signalling and clearing processes, without ever touching a recycled pid.

mod daemon;
mod marks;
mod signals;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use procfs::process::Stat;
use rustix::io::Errno;
pub use rustix::process::Signal;
use rustix::process::{Pid, PidfdFlags, kill_process, pidfd_open, pidfd_send_signal};

pub use daemon::{detached, myself, take_input, take_name};
pub use marks::{GUARD, HOLDER, HolderProcesses, TASK, by_holder, sweep, task_of, variable};
pub use signals::{Caught, signal_pipe};

use crate::model::ProcessId;

/// How often to look again while waiting for processes to go.
pub const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The name that the core still uses.
pub const GLANCE: Duration = POLL_INTERVAL;

static BOOT: LazyLock<String> = LazyLock::new(|| procfs::sys::kernel::random::boot_id().unwrap_or_default());

fn stat(pid: i32) -> Option<Stat> {
    procfs::process::Process::new(pid).and_then(|process| process.stat()).ok().filter(is_running)
}

/// A leader that has exited shows as a zombie while its other threads run on.
fn is_running(stat: &Stat) -> bool {
    stat.state != 'Z' || stat.num_threads > 1
}

fn id_of(stat: &Stat) -> ProcessId {
    ProcessId { pid: stat.pid, started: stat.starttime, boot: BOOT.clone() }
}

/// The living process with this pid, and its parent's pid.
pub fn identify(pid: i32) -> Option<(ProcessId, i32)> {
    stat(pid).map(|stat| (id_of(&stat), stat.ppid))
}

pub fn is_alive(process: &ProcessId) -> bool {
    identify(process.pid).is_some_and(|(found, _)| found == *process)
}

/// Does nothing to a process that is gone, or that is not ours to signal.
pub fn signal(process: &ProcessId, signal: Signal) {
    let Some(pid) = Pid::from_raw(process.pid) else { return };
    // The handle is taken before the check, so the pid can't change hands in between.
    let handle = pidfd_open(pid, PidfdFlags::empty());
    if is_alive(process) {
        let _ = match handle {
            Ok(handle) => pidfd_send_signal(handle, signal),
            // Kernels before 5.3, and some container sandboxes.
            Err(Errno::NOSYS | Errno::PERM) => kill_process(pid, signal),
            Err(error) => Err(error),
        };
    }
}

/// Every living process, by parent.
pub struct Table(BTreeMap<i32, Vec<Stat>>);

impl Table {
    pub fn read() -> Self {
        let mut by_parent: BTreeMap<i32, Vec<Stat>> = BTreeMap::new();
        let all = procfs::process::all_processes().into_iter().flatten().flatten();
        for stat in all.filter_map(|process| process.stat().ok()).filter(is_running) {
            by_parent.entry(stat.ppid).or_default().push(stat);
        }
        Self(by_parent)
    }

    fn children(&self, parent: i32) -> impl Iterator<Item = &Stat> {
        self.0.get(&parent).into_iter().flatten()
    }

    fn trees<'a>(&'a self, roots: impl IntoIterator<Item = &'a Stat>) -> Vec<ProcessId> {
        let (mut found, mut next): (BTreeMap<i32, ProcessId>, Vec<&Stat>) =
            (BTreeMap::new(), roots.into_iter().collect());
        while let Some(stat) = next.pop() {
            if found.insert(stat.pid, id_of(stat)).is_none() {
                next.extend(self.children(stat.pid));
            }
        }
        found.into_values().collect()
    }

    /// This process's descendants, but for the trees of the children that are `spared`.
    pub fn descendants(&self, spared: impl Fn(i32) -> bool) -> Vec<ProcessId> {
        self.trees(self.children(std::process::id() as i32).filter(|child| !spared(child.pid)))
    }
}

/// The way to stop processes: SIGTERM once, and SIGKILL from the end of the grace on.
#[derive(Debug)]
pub struct Termination {
    kill_at: Instant,
    warned: bool,
}

impl Termination {
    pub fn new(grace: Duration) -> Self {
        Self { kill_at: Instant::now() + grace, warned: false }
    }

    /// Call until there are no victims. They are looked for only when there is something to send.
    pub fn advance(&mut self, victims: impl FnOnce() -> Vec<ProcessId>) {
        let signals: &[Signal] = match (self.warned, Instant::now() >= self.kill_at) {
            (false, _) => &[Signal::TERM, Signal::CONT],
            (true, true) => &[Signal::KILL],
            (true, false) => return,
        };
        self.warned = true;
        victims().iter().for_each(|victim| signals.iter().for_each(|&each| signal(victim, each)));
    }

    /// Blocks until there are no victims.
    pub fn finish(mut self, victims: impl Fn() -> Vec<ProcessId>) {
        while let found @ [_, ..] = victims().as_slice() {
            self.advance(|| found.to_vec());
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pid_with_another_start_is_never_signalled() {
        let mut child = std::process::Command::new("sleep").arg("600").spawn().unwrap();
        let (real, _) = identify(child.id() as i32).unwrap();
        signal(&ProcessId { started: real.started - 1, ..real.clone() }, Signal::KILL);
        signal(&ProcessId { boot: "an earlier boot".into(), ..real.clone() }, Signal::KILL);
        signal(&real, Signal::TERM);
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&child.wait().unwrap()), Some(libc::SIGTERM));
    }
}
