//! A task's input and output.
//!
//! Output passes through pipes, so a task that prints nothing costs no file, one that reopens
//! `/dev/stdout` can't truncate its log, and a full disk doesn't fail its writes.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Access, access, fstat};
use rustix::io::ioctl_fionbio;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use super::protocol::{FromSupervisor, Mode, Order};
use crate::api::limits;
use crate::link::{Input, Relay};
use crate::model::{LogFile, LogId, LogMark, Stream};

/// More reads than a full pipe or terminal takes. A process outside the task may have opened the pipe, and never stop.
const LAST_READS: usize = 256;

/// Opens a log for writing, with its job's folder, for the owner alone.
pub fn open_log(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Whether the log of a shared core's user may grow to `size` bytes, on a disk that the other users need too.
pub fn check_log_limits(log: &File, size: u64) -> io::Result<()> {
    if size > limits::USER_LOG {
        return Err(io::Error::other(format!("it reached a shared core's limit of {} GiB", limits::USER_LOG >> 30)));
    }
    let is_nearly_full =
        |disk: rustix::fs::StatVfs| disk.f_blocks > 0 && disk.f_bavail * disk.f_frsize < limits::DISK_RESERVE;
    if size > limits::SHORT_LOG && rustix::fs::fstatvfs(log).is_ok_and(is_nearly_full) {
        return Err(io::Error::other("the disk is nearly full, and what is left is kept for the other users"));
    }
    Ok(())
}

/// One file of a log, which is opened at its first byte.
#[derive(Default)]
struct LogWriter {
    path: PathBuf,
    file: Option<File>,
    size: u64,
    /// The task is a shared core's.
    has_limits: bool,
    /// Once a limit is met nothing more is written, so that the log has no gap.
    has_met_limit: bool,
}

impl LogWriter {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.has_met_limit {
            return Ok(());
        }
        let open = || open_log(&self.path).and_then(|log| log.set_len(0).map(|()| log));
        let file = self.file.take().map_or_else(open, Ok)?;
        let file = self.file.insert(file);
        if self.has_limits {
            check_log_limits(file, self.size + bytes.len() as u64).inspect_err(|_| self.has_met_limit = true)?;
        }
        file.write_all_at(bytes, self.size)?;
        self.size += bytes.len() as u64;
        Ok(())
    }
}

struct Capture {
    from: File,
    log: LogWriter,
}

#[derive(Default)]
pub struct Streams {
    /// In the order of `Stream`.
    captures: Vec<Capture>,
    order: LogWriter,
    /// The capture that was logged last.
    last_logged: usize,
    /// Where a relayed task's input goes, and what is still to go there.
    feed: Option<File>,
    unfed: Vec<u8>,
    input_inode: Option<u64>,
    relay: Option<Input>,
    error: Option<String>,
    /// The task's standard input, output and error. They are held open, so that only its exit wakes the supervisor.
    task_ends: [Option<OwnedFd>; 3],
}

fn resize(terminal: &File, rows: u16, columns: u16) -> io::Result<()> {
    Ok(tcsetwinsize(terminal, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })?)
}

impl Streams {
    pub fn open(order: &Order) -> io::Result<Self> {
        let mut streams = Self { relay: order.launch.relay, ..Self::default() };
        let Mode::Logged { folder, .. } = &order.mode else { return Ok(streams) };
        // Logs are made at their first byte, so this is the last moment at which the task can be spared.
        if access(folder.join("."), Access::WRITE_OK).is_err() {
            let made = DirBuilder::new().mode(0o700).create(folder);
            made.map_err(|_| io::Error::other(format!("the log folder {} can't be written", folder.display())))?;
        }
        let run = &order.launch.run;
        let writer = |stream: LogFile| LogWriter {
            path: folder.join(LogId { task: run.task, attempt: run.attempt, stream }.file()),
            has_limits: order.launch.user.is_some(),
            ..LogWriter::default()
        };
        streams.order = writer(LogFile::Order);
        let mut capture = |from: OwnedFd, stream: Stream| -> io::Result<()> {
            ioctl_fionbio(&from, true)?;
            streams.captures.push(Capture { from: from.into(), log: writer(stream.into()) });
            Ok(())
        };
        if let Some(Input::Terminal { rows, columns }) = order.launch.relay {
            let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
            let master = File::from(openpt(flags)?);
            unlockpt(&master)?;
            resize(&master, rows, columns)?;
            let terminal = ioctl_tiocgptpeer(&master, flags)?;
            streams.task_ends = [Some(terminal.try_clone()?), Some(terminal.try_clone()?), Some(terminal)];
            capture(master.try_clone()?.into(), Stream::Stdout)?;
            streams.feed = Some(master);
            return Ok(streams);
        }
        let (out, err) = (io::pipe()?, io::pipe()?);
        capture(out.0.into(), Stream::Stdout)?;
        capture(err.0.into(), Stream::Stderr)?;
        streams.task_ends = [None, Some(out.1.into()), Some(err.1.into())];
        if order.launch.relay.is_some() {
            let (reader, writer) = io::pipe()?;
            ioctl_fionbio(&writer, true)?;
            streams.input_inode = Some(fstat(&reader)?.st_ino);
            streams.task_ends[0] = Some(reader.into());
            streams.feed = Some(OwnedFd::from(writer).into());
        }
        Ok(streams)
    }

    pub fn task_ends(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.task_ends.iter().flatten().map(AsFd::as_fd)
    }

    /// Where a logged task writes its standard output and its standard error.
    pub fn log_ends(&self) -> Option<[BorrowedFd<'_>; 2]> {
        Some([self.task_ends[1].as_ref()?.as_fd(), self.task_ends[2].as_ref()?.as_fd()])
    }

    /// Gives a logged command its input and output.
    pub fn attach(&self, command: &mut Command) -> io::Result<()> {
        let end = |number: usize| match &self.task_ends[number] {
            Some(end) => end.try_clone().map(Stdio::from),
            None => Ok(Stdio::null()),
        };
        command.stdin(end(0)?).stdout(end(1)?).stderr(end(2)?);
        if self.is_terminal() {
            let adopt = || {
                // Fails where the process has its own session already.
                let _ = rustix::process::setsid();
                Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
            };
            // SAFETY: between fork and exec it makes two system calls, and allocates nothing.
            unsafe { command.pre_exec(adopt) };
        }
        Ok(())
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self.relay, Some(Input::Terminal { .. }))
    }

    /// The inode of the task's standard input, where that may be a pipe.
    pub fn input_inode(&self) -> Option<u64> {
        self.input_inode.or_else(|| fstat(rustix::stdio::stdin()).ok().map(|input| input.st_ino))
    }

    /// Why some output was not logged, so far.
    pub fn error(&self) -> Option<&String> {
        self.error.as_ref()
    }

    pub fn waits(&self) -> impl Iterator<Item = PollFd<'_>> {
        let feed = self.feed.iter().filter(|_| !self.unfed.is_empty()).map(|feed| PollFd::new(feed, PollFlags::OUT));
        self.captures.iter().map(|capture| PollFd::new(&capture.from, PollFlags::IN)).chain(feed)
    }

    /// Moves bytes for those of `waits` that are ready, and returns what the owner should hear.
    pub fn pump(&mut self, ready: &[bool], buffer: &mut [u8]) -> Vec<FromSupervisor> {
        let mut news = Vec::new();
        for capture in (0..self.captures.len()).filter(|&capture| ready[capture]) {
            if self.drain(capture, buffer) && self.relay.is_some() {
                news.push(FromSupervisor::Wrote);
            }
        }
        if let (Some(true), Some(feed)) = (ready.get(self.captures.len()), &mut self.feed) {
            self.unfed.drain(..feed.write(&self.unfed).unwrap_or(0));
            news.extend(self.unfed.is_empty().then_some(FromSupervisor::Fed));
        }
        news
    }

    /// One read's worth. Says whether there was any.
    fn drain(&mut self, capture: usize, buffer: &mut [u8]) -> bool {
        let count = self.captures[capture].from.read(buffer).unwrap_or(0);
        if count > 0 {
            if capture < std::mem::replace(&mut self.last_logged, capture) {
                let mark = LogMark { stdout: self.captures[0].log.size, stderr: self.captures[1].log.size };
                // With a mark missing, the log is whole but less well ordered.
                let _ = self.order.append(&mark.to_bytes());
            }
            if let Err(error) = self.captures[capture].log.append(&buffer[..count]) {
                self.error = Some(error.to_string());
            }
        }
        count > 0
    }

    pub fn relay(&mut self, relay: Relay) -> Option<FromSupervisor> {
        match (relay, &self.feed) {
            (Relay::Resize { rows, columns }, Some(terminal)) => _ = resize(terminal, rows, columns),
            (Relay::Feed(bytes), Some(_)) if !bytes.0.is_empty() => self.unfed.extend(bytes.0),
            (Relay::Feed(_), _) => return self.feed.take().map(|_| FromSupervisor::Fed),
            _ => {}
        }
        None
    }

    /// Takes the last of the output, once its writers are gone. Returns why some was not logged.
    pub fn finish(mut self, buffer: &mut [u8]) -> Option<String> {
        self.task_ends = Default::default();
        for capture in 0..self.captures.len() {
            for _ in 0..LAST_READS {
                if !self.drain(capture, buffer) {
                    break;
                }
            }
        }
        self.error
    }
}
