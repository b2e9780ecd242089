//! One core for each home, also where several hosts share the home.
//!
//! `flock` is local to a host on GPFS and on some NFS and Lustre mounts, so a core also takes an open file
//! description lock. Some mounts keep both kinds local, so it also writes its host's name, and keeps that file fresh.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, SystemTime};

use rustix::fs::{Timespec, Timestamps, UTIME_NOW, futimens};

use super::Home;
use crate::model::Error;

const OWNER_FILE: &str = "core.owner";
const RENEW_EVERY: Duration = Duration::from_secs(10);
/// Another host's core that has not renewed its file for this long is taken for dead.
const LEASE: Duration = Duration::from_secs(60);

/// Held until it is dropped, or the process ends.
pub struct HomeLock {
    /// The only lock that a core of version 0.1.0 takes.
    _flock: File,
    /// `None` where a full disk has no room for the file.
    owner: Option<Arc<File>>,
    _renewing: mpsc::Sender<()>,
}

/// A host, as the owner file has it.
struct Host {
    name: String,
    boot: String,
}

impl Host {
    fn this() -> Self {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Self { name: rustix::system::uname().nodename().to_string_lossy().into(), boot: boot.trim().into() }
    }

    fn read(file: &File) -> Option<Self> {
        let text = io::read_to_string(file).ok()?;
        let (name, boot) = text.lines().next()?.rsplit_once(' ')?;
        Some(Self { name: name.into(), boot: boot.into() })
    }

    /// A reboot changes the boot id, and a container has another name on the same kernel, whose locks hold.
    fn is(&self, other: &Self) -> bool {
        self.name == other.name || self.boot == other.boot
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn try_description_lock(file: &File) -> io::Result<()> {
    // SAFETY: all zeros is a valid `flock`, and covers the whole file.
    let whole = libc::flock { l_type: libc::F_WRLCK as _, ..unsafe { std::mem::zeroed() } };
    // SAFETY: the file is open, and the call only reads `whole`.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &whole) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Sets the file's time by the file server's clock. A full disk may refuse, and the locks still hold.
fn touch(file: &File) {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let _ = futimens(file, &Timestamps { last_access: now, last_modification: now });
}

/// Whether the owner file was renewed within the lease, by the file server's clock, since hosts' clocks differ.
fn is_fresh(owner: &File, home: &Home) -> bool {
    let modified = |file: &File| file.metadata()?.modified();
    let now = tempfile::tempfile_in(&home.state).and_then(|new| modified(&new)).unwrap_or(SystemTime::now());
    modified(owner).is_ok_and(|renewed| renewed + LEASE > now)
}

impl HomeLock {
    /// `None` if a core on this host has the home. A core on another host is an error that names the host.
    pub fn acquire(home: &Home) -> Result<Option<Self>, Error> {
        Self::acquire_as(home, &Host::this())
    }

    fn acquire_as(home: &Home, host: &Host) -> Result<Option<Self>, Error> {
        let place = home.state.display();
        let unusable = |error: io::Error| Error::refused(format!("cannot lock {place}: {error}"));
        let flock = open(&home.lock_file()).map_err(unusable)?;
        let owner = open(&home.state.join(OWNER_FILE));
        let by_flock = flock.try_lock().map_err(io::Error::from);
        let by_description = owner.as_ref().map(try_description_lock);
        let is_held = |error: &io::Error| matches!(error.kind(), io::ErrorKind::WouldBlock);
        let held = by_flock.as_ref().is_err_and(is_held) || matches!(&by_description, Ok(Err(error)) if is_held(error));
        if let Ok(file) = &owner
            && let Some(other) = Host::read(file).filter(|other| !other.is(host))
            && (held || is_fresh(file, home))
        {
            return Err(Error::unreachable(format!(
                "the core of {place} runs on {}, or did within the last minute; work there, use --connect, or give \
                 this host its own {}",
                other.name,
                Home::VARIABLE
            )));
        }
        if held {
            return Ok(None);
        }
        // A file system may lack one kind of lock.
        if !matches!(by_description, Ok(Ok(()))) {
            by_flock.map_err(unusable)?;
        }
        touch(&flock);
        let owner = owner.ok().map(Arc::new);
        let (renewing, dropped) = mpsc::channel();
        if let Some(file) = &owner {
            let record = format!("{} {}\n", host.name, host.boot);
            // On a full disk the name is missing, and the locks still hold.
            let _ = file.set_len(0).and_then(|()| file.write_all_at(record.as_bytes(), 0)).and(file.sync_data());
            let file = Arc::downgrade(file);
            let renew = move || {
                while dropped.recv_timeout(RENEW_EVERY) == Err(RecvTimeoutError::Timeout) {
                    file.upgrade().as_deref().map(touch);
                }
            };
            std::thread::Builder::new().name("lease".into()).spawn(renew).map_err(unusable)?;
        }
        Ok(Some(Self { _flock: flock, owner, _renewing: renewing }))
    }
}

impl Drop for HomeLock {
    fn drop(&mut self) {
        // If this fails, another host waits for the lease to run out.
        let _ = self.owner.as_ref().map(|file| file.set_len(0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn acquire(home: &Home, name: &str, boot: &str) -> Result<Option<HomeLock>, Error> {
        HomeLock::acquire_as(home, &Host { name: name.into(), boot: boot.into() })
    }

    fn names_its_owner(home: &Home) -> bool {
        acquire(home, "login2", "b").is_err_and(|error| error.message.contains("runs on login1"))
    }

    #[test]
    fn either_lock_alone_excludes_a_second_core() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path());
        let old_core = open(&home.lock_file()).unwrap();
        old_core.lock().unwrap();
        assert!(acquire(&home, "login1", "a").unwrap().is_none());
        old_core.unlock().unwrap();
        let _core = acquire(&home, "login1", "a").unwrap().unwrap();
        assert!(old_core.try_lock().is_err());
        // With a new file, the first core's `flock` is as invisible as it is from another host.
        std::fs::remove_file(home.lock_file()).unwrap();
        assert!(acquire(&home, "login1", "a").unwrap().is_none());
        assert!(names_its_owner(&home));
    }

    #[test]
    fn with_no_lock_in_sight_another_hosts_name_counts_until_its_lease_ends() {
        for (name, boot, age, gets_it) in
            [("login2", "b", 5, false), ("login2", "b", 65, true), ("login1", "b", 5, true), ("pod", "a", 5, true)]
        {
            let folder = tempfile::tempdir().unwrap();
            let (home, path) = (Home::at(folder.path()), folder.path().join(OWNER_FILE));
            std::fs::write(&path, "login1 a\n").unwrap();
            open(&path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
            let lock = acquire(&home, name, boot);
            assert_eq!(matches!(lock, Ok(Some(_))), gets_it, "{name} after {age} s");
            drop(lock);
            assert_eq!(names_its_owner(&home), !gets_it);
            assert_eq!(std::fs::read(&path).unwrap().is_empty(), gets_it);
        }
    }
}
