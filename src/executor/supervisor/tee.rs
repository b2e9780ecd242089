//! `--output` and `--error`. Each stream goes to the log through a `tee` that is one of the task's own processes, so
//! the files are opened and written with the task's rights, and a disk that hangs holds up no supervisor.

use std::fs::{self, OpenOptions};
use std::io::{self, PipeWriter};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::attributes::Changes;

/// Makes the file and its folder, so that a path that can't be written fails the task before it starts.
fn create(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    OpenOptions::new().append(true).create(true).custom_flags(libc::O_NONBLOCK).open(path).map(drop)
}

/// For standard output and standard error, where each has a path, the pipe that the command is to write to.
pub fn start(
    tee: &Path,
    paths: [Option<&Path>; 2],
    logs: [BorrowedFd<'_>; 2],
    changes: &Changes,
) -> Result<[Option<PipeWriter>; 2], String> {
    let start = |path: Option<&Path>, log| {
        let failed = |path: &Path, error| format!("its output can't be written to {}: {error}", path.display());
        path.map(|path| start_one(tee, path, log, logs[1], changes).map_err(|error| failed(path, error))).transpose()
    };
    Ok([start(paths[0], logs[0])?, start(paths[1], logs[1])?])
}

/// Returns a pipe whose bytes are appended to `path` and passed on to `log`. A failed write is reported on `errors`.
fn start_one(
    tee: &Path,
    path: &Path,
    log: BorrowedFd<'_>,
    errors: BorrowedFd<'_>,
    changes: &Changes,
) -> io::Result<PipeWriter> {
    create(path)?;
    let (reader, writer) = io::pipe()?;
    let mut command = Command::new(tee);
    command.args(["-a", "--"]).arg(path).env_clear();
    command.stdin(reader).stdout(log.try_clone_to_owned()?).stderr(errors.try_clone_to_owned()?);
    // The tee is found in the task's `PATH`, so it gets no higher limits than the task.
    changes.apply_to(&mut command);
    // The tee outlives SIGTERM, to pass on the task's last words. It is an orphan, so the command never waits for it.
    let detach = || {
        // SAFETY: `signal`, `fork` and `_exit` may be called between fork and exec.
        unsafe {
            libc::signal(libc::SIGTERM, libc::SIG_IGN);
            match libc::fork() {
                -1 => Err(io::Error::last_os_error()),
                0 => Ok(()),
                _ => libc::_exit(0),
            }
        }
    };
    // SAFETY: `detach` makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(detach) };
    command.spawn()?.wait()?;
    Ok(writer)
}
