//! Starting this program again, as a process that owes nothing to the one that started it.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::process::{Resource, Rlimit, getrlimit, setpriority_process, setrlimit};

use super::marks::{GUARD, HOLDER, TASK};
use super::signals;

/// The soft limits that Linux starts with, where they are below the hard ones.
pub const USUAL_LIMITS: [(Resource, u64); 3] =
    [(Resource::Nofile, 1024), (Resource::Stack, 8 << 20), (Resource::Core, 0)];

/// Above the descriptors that scripts use for their own redirections.
const LOWEST_INHERITED: i32 = 200;
const OOM_SCORE: &str = "/proc/self/oom_score_adj";

/// This very build, even if its file has since been replaced by an upgrade.
pub fn myself() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("gpudeck")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .env_remove(GUARD)
        .env_remove(HOLDER)
        .env_remove(TASK);
    command
}

/// The socket that this process was given as standard input, which no child will inherit.
pub fn take_input() -> io::Result<UnixStream> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(socket.into())
}

/// The name that `ps` and `top` show, which would otherwise be `exe`. To be called from the main thread.
pub fn take_name(name: &str) {
    if let Ok(name) = std::ffi::CString::new(name) {
        // SAFETY: the kernel reads the string up to its end.
        unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
    }
}

/// Replaces the soft limits that this process inherited with those that suit a daemon. Safe between fork and exec.
pub fn reset_limits() {
    use Resource::*;
    let all =
        [Cpu, Fsize, Data, Stack, Core, Rss, Nproc, Nofile, Memlock, As, Sigpending, Msgqueue, Nice, Rtprio, Rttime];
    for resource in all {
        let maximum = getrlimit(resource).maximum;
        let current = match USUAL_LIMITS.iter().find(|(usual, _)| *usual == resource && resource != Nofile) {
            Some(&(_, usual)) => Some(usual.min(maximum.unwrap_or(u64::MAX))),
            None => maximum,
        };
        let _ = setrlimit(resource, Rlimit { current, maximum });
    }
}

/// Makes this process and its later children the last that the kernel kills for memory. Only root may.
pub fn protect_from_oom_killer() {
    let _ = std::fs::write(OOM_SCORE, "-999");
}

/// Undoes `protect_from_oom_killer`. When root does so, the process can't lower its score again as another user.
pub fn expose_to_oom_killer() {
    let _ = std::fs::write(OOM_SCORE, "0");
}

/// The numbers of this process's open files, but for the standard three.
fn open_files() -> Vec<i32> {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|&descriptor| descriptor > 2).collect()
}

/// Safe between fork and exec.
fn close_on_exec(descriptors: &[i32]) {
    for &descriptor in descriptors {
        // SAFETY: this sets a flag by number, and fails harmlessly for one that is closed.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// Keeps the files that this process was started with, but for the standard three, from its children.
pub fn withhold_inherited_files() {
    close_on_exec(&open_files());
}

/// The same open file, which this process's children will inherit.
pub fn inheritable(file: File) -> File {
    let file = fcntl_dupfd_cloexec(&file, LOWEST_INHERITED).map_or(file, File::from);
    let _ = fcntl_setfd(&file, FdFlags::empty());
    file
}

/// Does now what an exec would do to this process's open files, but spares `kept`.
///
/// # Safety
///
/// Nothing may use or drop any of the other files afterwards.
pub unsafe fn close_own_files(kept: &[i32]) {
    for descriptor in open_files().into_iter().filter(|descriptor| !kept.contains(descriptor)) {
        // SAFETY: the caller has no more use for the file.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) == libc::FD_CLOEXEC {
                libc::close(descriptor);
            }
        }
    }
}

/// Lets go of the files that this process was started with, so that no reader of its output waits for it.
pub fn close_inherited_files() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null).and(rustix::stdio::dup2_stdout(&null)).and(rustix::stdio::dup2_stderr(&null))?;
    for descriptor in open_files() {
        // SAFETY: every file that this program opens is closed on exec, so nothing in it owns any other.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) == 0 {
                libc::close(descriptor);
            }
        }
    }
    Ok(())
}

/// `myself`, in a session of its own, with none of its starter's open files, soft limits, CPU affinity or signal
/// state. Only a privileged process can also get back the usual niceness.
pub fn detached() -> Command {
    let mut command = myself();
    let inherited = open_files();
    let detach = move || {
        close_on_exec(&inherited);
        reset_limits();
        signals::ignore_only(&[]);
        signals::block_only(&[]);
        let _ = setpriority_process(None, 0);
        let every_cpu = [u8::MAX; 1024];
        // SAFETY: the kernel reads no more than the given size, and leaves out the CPUs that it doesn't allow.
        unsafe { libc::sched_setaffinity(0, every_cpu.len(), every_cpu.as_ptr().cast()) };
        Ok(rustix::process::setsid().map(drop)?)
    };
    // SAFETY: between fork and exec it makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(detach) };
    command
}
