//! What a supervisor and its owner tell each other. Both are always the same build.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::journal::JournalSlot;
use crate::channel;
use crate::link::{End, Launch, Relay, Terms};
use crate::model::Run;

#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub launch: Launch,
    pub terms: Terms,
    pub mode: Mode,
    /// The device and inode of the core's folder, if the core is on this host.
    pub state: Option<(u64, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Mode {
    /// The task's output goes to logs in this folder. In a container, the task gets the container's directory,
    /// environment and limits.
    Logged { folder: PathBuf, container: bool },
    /// The task shares the input, output and process group of the `run` that forked the supervisor.
    Attached { group: i32 },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToSupervisor {
    Run(Box<Order>, Option<JournalSlot>),
    Stop,
    /// The running task's new limit, from its start.
    TimeLimit(std::time::Duration),
    Relay(Relay),
    /// The executor was told to shut down, for this reason.
    Shutdown(String),
    /// To the supervisor of a `run`: there is a core now.
    Connect,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromSupervisor {
    /// The first message. A supervisor that dies before it has started no task.
    Ready,
    Ended(End),
    Declined(Run, String),
    /// A relayed task has new output.
    Wrote,
    /// Some of the running task's output could not be logged.
    LogError(String),
    Fed,
}

/// One JSON value a line, over a socket, for a process with no runtime.
pub struct Lines {
    socket: UnixStream,
    unread: Vec<u8>,
}

impl Lines {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, unread: Vec::new() }
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.socket.write_all(&channel::line(message)?)
    }

    /// Reads once. The end of the stream is an error too.
    pub fn fill(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        match self.socket.read(buffer) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => self.unread.extend(&buffer[..count]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The next message among those that have been read.
    pub fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some(end) = memchr::memchr(b'\n', &self.unread) else { return Ok(None) };
        let message = serde_json::from_slice(&self.unread[..end]);
        self.unread.drain(..=end);
        Ok(Some(message?))
    }
}

impl AsFd for Lines {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The device and inode of a folder, which are the same by whatever path it is reached.
pub fn folder_id(path: &std::path::Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|folder| (folder.dev(), folder.ino()))
}
