//! A supervisor's line to the executor or the `run` that started it, and the signals that tell it to exit.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use serde::Serialize;

use super::protocol::{Lines, ToSupervisor};
use crate::process::signals::{self, Caught};

/// Large enough that the allocator maps it, so only the pages that are used cost anything.
const BUFFER: usize = 1 << 18;
/// Caught only to wake the supervisor, and so that a log past a limit on file size doesn't kill it.
const HARMLESS: [i32; 2] = [libc::SIGCHLD, libc::SIGXFSZ];

pub struct Owner {
    lines: Lines,
    signals: UnixStream,
    is_gone: bool,
    shutdown: Option<String>,
    buffer: Vec<u8>,
}

impl Owner {
    /// Each of the signals `endings` tells the supervisor to shut down.
    pub fn new(socket: UnixStream, endings: &[i32]) -> io::Result<Self> {
        signals::ignore_only(&[libc::SIGPIPE]);
        let signals = signals::signal_pipe(&[endings, &HARMLESS].concat())?;
        signals::block_only(&[]);
        Ok(Self { lines: Lines::new(socket), signals, is_gone: false, shutdown: None, buffer: vec![0; BUFFER] })
    }

    /// Why the supervisor was told to shut down, if it was.
    pub fn shutdown(&self) -> Option<&str> {
        self.shutdown.as_deref()
    }

    /// Why the supervisor must stop its task and exit, if it must.
    pub fn exit_reason(&self) -> Option<&str> {
        self.shutdown().or(self.is_gone.then_some("its process died"))
    }

    /// Scratch space for reads.
    pub fn buffer(&mut self) -> &mut [u8] {
        &mut self.buffer
    }

    pub fn send(&mut self, message: &impl Serialize) {
        // An owner that is gone shows as the end of its input.
        let _ = self.lines.send(message);
    }

    /// The next message among those that have arrived.
    pub fn take(&mut self) -> io::Result<Option<ToSupervisor>> {
        match self.lines.take()? {
            Some(ToSupervisor::Shutdown(why)) => {
                self.shutdown.get_or_insert(why);
                self.take()
            }
            // An executor that shuts down also stops each task, and such an end is no cancellation.
            Some(ToSupervisor::Stop) if self.shutdown.is_some() => self.take(),
            other => Ok(other),
        }
    }

    /// Waits for a message, a signal, a child's end, one of `others` or the timeout. Says which of `others` are ready.
    pub fn wait<'a>(
        &mut self,
        others: impl IntoIterator<Item = PollFd<'a>>,
        timeout: Option<Duration>,
    ) -> io::Result<Vec<bool>> {
        // A closed socket is always readable, so the signals stand in for it.
        let lines = if self.is_gone { self.signals.as_fd() } else { self.lines.as_fd() };
        let mut waits = vec![PollFd::new(&self.signals, PollFlags::IN), PollFd::from_borrowed_fd(lines, PollFlags::IN)];
        for other in others {
            waits.push(other);
        }
        let is_interrupted = match poll(&mut waits, timeout.and_then(|timeout| timeout.try_into().ok()).as_ref()) {
            Ok(_) => false,
            Err(Errno::INTR) => true,
            Err(error) => return Err(error.into()),
        };
        let mut ready: Vec<bool> = waits.iter().map(|wait| !wait.revents().is_empty()).collect();
        if ready[0] || is_interrupted {
            let count = self.signals.read(&mut self.buffer).unwrap_or(0);
            if self.buffer[..count].iter().any(|&byte| !HARMLESS.contains(&Caught::from(byte).number)) {
                self.shutdown.get_or_insert_with(|| "it was told to stop by a signal".into());
            }
        }
        if ready[1] && !self.is_gone {
            self.is_gone = self.lines.fill(&mut self.buffer).is_err();
        }
        ready.drain(..2);
        Ok(ready)
    }
}
