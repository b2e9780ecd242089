//! Starting this program again, as a process that owes nothing to the one that started it.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use super::{GUARD, HOLDER, TASK};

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
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    Ok(socket.into())
}

/// The name that `ps` and `top` show, which would otherwise be `exe`.
pub fn take_name(name: &str) {
    // Only a label: without it everything works the same.
    let _ = std::fs::write("/proc/self/comm", name);
}

/// `myself`, in a session of its own, and holding none of its starter's open files.
pub fn detached() -> Command {
    let mut command = myself();
    let inherited: Vec<i32> = (std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten())
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&descriptor| descriptor > 2)
        .collect();
    let leave = move || {
        for &descriptor in &inherited {
            // SAFETY: this sets a flag by number, and fails harmlessly for one that is closed.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        Ok(rustix::process::setsid().map(drop)?)
    };
    // SAFETY: between fork and exec it makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(leave) };
    command
}
