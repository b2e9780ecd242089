//! All that a supervisor does as root in order to start another user's task.
//!
//! The supervisor stays root, so its task can't signal or trace it, or reach its sockets and logs. It never parses the
//! task's program. It forks, and the child becomes the user before it looks at anything that the user sent.

use std::ffi::CString;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::unistd::{ForkResult, Gid, Uid, fchown, fork, getgrouplist, setgroups, setresgid, setresuid};
use rustix::io::ioctl_fionbio;
use rustix::process::{DumpableBehavior, Pid, geteuid, set_dumpable_behavior, setpriority_process, setsid};

use crate::api::OsText;
use crate::model::{JobId, User};
use crate::process::{self, signals};

/// How long the later tasks of a job go by the groups that its user had.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(60);
/// The most that is kept of a child's reason for not starting.
const REASON_SIZE: u64 = 4096;

/// Whether this process must become `user` for a task of theirs. The error says that it can't.
pub fn must_switch_to(user: &User) -> Result<bool, String> {
    match geteuid() {
        own if own.is_root() => Ok(true),
        own if own.as_raw() == user.uid => Ok(false),
        _ => Err(format!("it was not started by root, so it can't run a task of user {}", user.name)),
    }
}

/// A job's user, as this host knows them.
pub struct Account {
    entry: nix::unistd::User,
    groups: Vec<Gid>,
    job: JobId,
    looked_up: Instant,
}

impl Account {
    /// May wait for a directory service, which holds up this supervisor's task alone.
    pub fn look_up(user: &User, job: JobId) -> Result<Self, String> {
        let User { uid, name } = user;
        let failed = |error: &dyn std::fmt::Display| format!("the account {name} can't be looked up here: {error}");
        let entry = nix::unistd::User::from_name(name).map_err(|error| failed(&error))?;
        let entry = entry.ok_or_else(|| format!("there is no account {name} here"))?;
        if entry.uid.as_raw() != *uid {
            return Err(format!("the account {name} has uid {} here, but {uid} on the core's host", entry.uid));
        }
        let c_name = CString::new(name.as_str()).map_err(|error| failed(&error))?;
        let groups = getgrouplist(&c_name, entry.gid).map_err(|error| failed(&error))?;
        Ok(Self { entry, groups, job, looked_up: Instant::now() })
    }

    pub fn is_current_for(&self, user: &User, job: JobId) -> bool {
        (self.entry.uid.as_raw(), self.job) == (user.uid, job) && self.looked_up.elapsed() < LOOKUP_INTERVAL
    }

    pub fn home(&self) -> OsText {
        OsText(self.entry.dir.clone().into())
    }

    /// For a task whose submitter sent no environment.
    pub fn variables(&self) -> [OsText; 4] {
        [
            OsText::variable("HOME", &self.entry.dir),
            OsText::variable("USER", &self.entry.name),
            OsText::variable("LOGNAME", &self.entry.name),
            OsText::variable("SHELL", &self.entry.shell),
        ]
    }

    /// Forks a child that calls `as_root`, becomes the user and calls `exec`. If `exec` returns, it gives an exit code and
    /// the reason. Of the supervisor's open files, `exec` may use `streams` alone, which become the user's.
    ///
    /// The supervisor doesn't wait for the child, whose files may be on a server that hangs.
    pub fn start(
        &self,
        streams: &[BorrowedFd<'_>],
        as_root: impl FnOnce() -> io::Result<()>,
        exec: impl FnOnce() -> (i32, String),
    ) -> io::Result<(Pid, StartFailure)> {
        // A task could not otherwise open its pipe or terminal again as `/dev/stdout`.
        for stream in streams {
            fchown(stream, Some(self.entry.uid), Some(self.entry.gid))?;
        }
        let (reader, mut writer) = io::pipe()?;
        ioctl_fionbio(&reader, true)?;
        ioctl_fionbio(&writer, true)?;
        // In the child, the supervisor's handlers would pass the user's signals on to the supervisor.
        signals::block_only(&signals::settable().collect::<Vec<i32>>());
        // SAFETY: a supervisor has one thread, so the child is a whole copy of it and may do anything.
        let forked = unsafe { fork() };
        if let Ok(ForkResult::Child) = forked {
            signals::ignore_only(&[]);
        }
        signals::block_only(&[]);
        if let ForkResult::Parent { child } = forked? {
            return Ok((Pid::from_raw(child.as_raw()).ok_or(io::ErrorKind::InvalidData)?, StartFailure(reader)));
        }
        let kept: Vec<i32> = streams.iter().map(AsRawFd::as_raw_fd).chain([writer.as_raw_fd()]).collect();
        // A path such as `/dev/fd/5` must lead to none of the supervisor's files.
        // SAFETY: the child uses no other file, and never returns to the code that owns them.
        unsafe { process::close_own_files(&kept) };
        let (code, why) = match as_root().and_then(|()| self.assume()) {
            Ok(()) => exec(),
            Err(error) => (126, format!("cannot run as {}: {error}", self.entry.name)),
        };
        let _ = writer.write(why.as_bytes());
        // SAFETY: ends the copy without running the destructors and exit handlers that belong to the supervisor.
        unsafe { libc::_exit(code) }
    }

    /// Gives up root for good, and all that this process has from root's session.
    fn assume(&self) -> io::Result<()> {
        // A task in the executor's session could type on root's terminal.
        setsid()?;
        // SAFETY: with no name, the call reads no memory. A kernel or sandbox with no keyrings has none to leave.
        unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, std::ptr::null::<u8>()) };
        process::expose_to_oom_killer();
        setpriority_process(None, 0)?;
        let (uid, gid): (Uid, Gid) = (self.entry.uid, self.entry.gid);
        setgroups(&self.groups)?;
        setresgid(gid, gid, gid)?;
        setresuid(uid, uid, uid)?;
        // Until it execs, this process has other users' tasks in its memory.
        Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
    }
}

/// Where a child leaves its reason for not starting the command.
pub struct StartFailure(PipeReader);

impl StartFailure {
    /// To be called once the child has ended. `None` if it started the command.
    pub fn read(self) -> Option<String> {
        let mut reason = Vec::new();
        let _ = self.0.take(REASON_SIZE).read_to_end(&mut reason);
        (!reason.is_empty()).then(|| String::from_utf8_lossy(&reason).into())
    }
}
