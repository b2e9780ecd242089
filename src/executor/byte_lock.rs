//! Locks on ranges of a file's bytes. They belong to the open file, so a child that inherits it holds them too, and
//! the kernel releases them when its last holder has gone.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

fn control(file: &File, command: i32, kind: i32, bytes: Range<u64>) -> io::Result<libc::flock> {
    // SAFETY: zero is a valid value for every field, and the call touches nothing but `lock`.
    unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        (lock.l_type, lock.l_start, lock.l_len) = (kind as _, bytes.start as _, (bytes.end - bytes.start) as _);
        if libc::fcntl(file.as_raw_fd(), command, &raw mut lock) == 0 {
            Ok(lock)
        } else {
            Err(io::Error::last_os_error())
        }
    }
}

pub fn lock_shared(file: &File, bytes: Range<u64>) -> io::Result<()> {
    control(file, libc::F_OFD_SETLK, libc::F_RDLCK, bytes).map(drop)
}

/// Fails at once if another open file has a lock there.
pub fn lock_exclusive(file: &File, bytes: Range<u64>) -> io::Result<()> {
    control(file, libc::F_OFD_SETLK, libc::F_WRLCK, bytes).map(drop)
}

pub fn unlock_all(file: &File) {
    // A length of zero reaches to the end.
    let _ = control(file, libc::F_OFD_SETLK, libc::F_UNLCK, 0..0);
}

/// The first byte of some lock that another open file has within `bytes`.
pub fn find(file: &File, bytes: Range<u64>) -> Option<u64> {
    if bytes.is_empty() {
        return None;
    }
    let lock = control(file, libc::F_OFD_GETLK, libc::F_WRLCK, bytes).ok()?;
    (i32::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_start as u64)
}
