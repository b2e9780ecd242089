//! This process's own signals: masks, actions, and a socket on which a loop can wait for them with its other input.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caught {
    pub number: i32,
    /// The terminal sent it, to the whole foreground group.
    pub from_terminal: bool,
}

const FROM_TERMINAL: u8 = 0x80;

impl From<u8> for Caught {
    fn from(byte: u8) -> Self {
        Self { number: (byte & !FROM_TERMINAL).into(), from_terminal: byte & FROM_TERMINAL != 0 }
    }
}

/// A non-blocking socket that yields one `Caught` byte for each of these signals.
pub fn signal_pipe(signals: &[i32]) -> io::Result<UnixStream> {
    let (reader, writer) = UnixStream::pair()?;
    reader.set_nonblocking(true)?;
    writer.set_nonblocking(true)?;
    let writer = Arc::new(writer);
    for &number in signals {
        let writer = writer.clone();
        let handler = move |info: &libc::siginfo_t| {
            let origin = if info.si_code == libc::SI_KERNEL { FROM_TERMINAL } else { 0 };
            // A full socket already holds enough to wake its reader.
            let _ = (&*writer).write(&[number as u8 | origin]);
        };
        // SAFETY: the handler makes one system call, and neither allocates nor locks.
        unsafe { signal_hook_registry::register_sigaction(number, handler) }?;
    }
    Ok(reader)
}

/// The signals whose action a program may set.
pub fn settable() -> impl Iterator<Item = i32> {
    let all = (1..=libc::SIGSYS).chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    all.filter(|number| ![libc::SIGKILL, libc::SIGSTOP].contains(number))
}

/// Blocks just these signals in this thread. Safe between fork and exec.
pub fn block_only(signals: &[i32]) {
    // SAFETY: the set is initialised before it is used.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&raw mut set);
        for &number in signals {
            libc::sigaddset(&raw mut set, number);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const set, std::ptr::null_mut());
    }
}

/// Ignores just these signals, and gives every other its default action. Safe between fork and exec.
pub fn ignore_only(signals: &[i32]) {
    for number in settable() {
        // SAFETY: neither action runs any code of this program.
        unsafe { libc::signal(number, if signals.contains(&number) { libc::SIG_IGN } else { libc::SIG_DFL }) };
    }
}

/// Ends this process as the signal would have, had it not been caught.
pub fn die_of(number: i32) {
    ignore_only(&[]);
    block_only(&[]);
    // SAFETY: only sends a signal.
    unsafe { libc::raise(number) };
}
