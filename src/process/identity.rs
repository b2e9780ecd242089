//! Naming and signalling a process without ever touching a recycled pid.

use std::sync::LazyLock;

use procfs::process::Stat;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

use super::tree;
use crate::model::ProcessId;

static BOOT: LazyLock<String> = LazyLock::new(|| procfs::sys::kernel::random::boot_id().unwrap_or_default());

pub fn id_of(stat: &Stat) -> ProcessId {
    ProcessId { pid: stat.pid, started: stat.starttime, boot: BOOT.clone() }
}

/// The living process with this pid, and its parent's pid.
pub fn identify(pid: i32) -> Option<(ProcessId, i32)> {
    tree::stat(pid).filter(tree::is_running).map(|stat| (id_of(&stat), stat.ppid))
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
