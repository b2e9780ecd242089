//! Takes the terminal over, and gives it back however the console ends.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::event::{DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste, EnableMouseCapture};
use crossterm::style::ResetColor;
use crossterm::terminal::{DisableLineWrap, EnableLineWrap, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, queue, terminal};
use rustix::event::{PollFd, PollFlags, poll};

static TAKEN: AtomicBool = AtomicBool::new(false);

pub fn is_taken() -> bool {
    TAKEN.load(Ordering::SeqCst)
}

pub fn take(mouse: bool) -> io::Result<()> {
    // The shell may have changed the modes while the console was stopped.
    terminal::disable_raw_mode().and_then(|()| terminal::enable_raw_mode())?;
    let mut out = io::stdout();
    if !TAKEN.swap(true, Ordering::SeqCst) {
        queue!(out, EnterAlternateScreen)?;
    }
    queue!(out, DisableLineWrap, EnableBracketedPaste, cursor::Hide)?;
    if mouse {
        queue!(out, EnableMouseCapture)?;
    }
    out.flush()
}

/// Errors are passed over: a terminal that has gone needs no restoring.
pub fn restore() {
    if TAKEN.swap(false, Ordering::SeqCst) {
        let _ = terminal::disable_raw_mode();
        let mut out = io::stdout();
        let _ = queue!(out, DisableMouseCapture, DisableBracketedPaste, EnableLineWrap, ResetColor);
        let _ = queue!(out, LeaveAlternateScreen, cursor::Show).and_then(|()| out.flush());
    }
}

/// A release build aborts on a panic, so no destructor could do this.
pub fn restore_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        restore();
        report(panic);
    }));
}

/// Stops the whole job as Ctrl-Z would, and returns when the shell continues it. With no shell to
/// do that, the kernel drops the signal and this returns at once.
pub fn suspend() {
    restore();
    // SAFETY: only the disposition of SIGTSTP is changed, and the one that was there is put back
    // whole. An all-zero `sigaction` is a valid place for the kernel to write to.
    unsafe {
        let mut before: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGTSTP, std::ptr::null(), &raw mut before);
        // The rest of the job first. A signal to this thread alone stops it before the call returns.
        libc::signal(libc::SIGTSTP, libc::SIG_IGN);
        libc::kill(0, libc::SIGTSTP);
        libc::signal(libc::SIGTSTP, libc::SIG_DFL);
        libc::raise(libc::SIGTSTP);
        libc::sigaction(libc::SIGTSTP, &raw const before, std::ptr::null_mut());
    }
}

/// Blocks until the terminal hangs up. No SIGHUP need come with that, and crossterm's reader then
/// spins without an error.
pub fn wait_for_hangup() {
    let out = io::stdout();
    while poll(&mut [PollFd::new(&out, PollFlags::empty())], None) == Err(rustix::io::Errno::INTR) {}
}
