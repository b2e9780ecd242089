//! The supervisor: a small process that runs one task at a time and outlasts all of its processes.
//!
//! It is a subreaper, so every orphan of its task becomes its child, whatever session or group the
//! orphan moved to. "No child is left" therefore means that the task's addresses are free. If its
//! owner dies, it stops the task before it exits. It is reused from task to task.

mod environment;
mod output;
mod spawn;

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, WaitStatus, getpid, kill_process, set_child_subreaper, wait};
use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;

use crate::api::Program;
use crate::channel;
use crate::link::{Cause, End, Launch, Relay, Terms};
use crate::process::{Caught, POLL_INTERVAL, Signal, Table, Termination, signal_pipe};
use output::Streams;
pub use output::open_log;

#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub launch: Launch,
    pub terms: Terms,
    pub mode: Mode,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Mode {
    /// The task's output goes to logs in this folder. In a container, the task gets the container's
    /// directory and environment.
    Logged { folder: PathBuf, container: bool },
    /// The task shares the input, output and process group of the `run` that forked the supervisor.
    Caller { group: i32 },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToSupervisor {
    Run(Box<Order>),
    Stop,
    Relay(Relay),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromSupervisor {
    Ended(End),
    /// A relayed task has new output.
    Wrote,
    Fed,
}

/// When a whole job or host is sent SIGTERM, the task may get its own first.
const SIGNAL_LAG: Duration = Duration::from_millis(50);

/// Large enough that the allocator maps it, so only the pages that are used cost anything.
const BUFFER: usize = 1 << 18;

struct Supervisor {
    owner: UnixStream,
    unread: Vec<u8>,
    signals: UnixStream,
    /// Why it will exit after this task: its owner is gone, or it was told to by a signal.
    quitting: Option<&'static str>,
    buffer: Vec<u8>,
    prepared: Option<spawn::Prepared>,
}

/// Serves `owner` until that hangs up, or one of `endings` arrives. An `expected` program is
/// prepared while it waits.
pub fn serve(owner: UnixStream, endings: &[i32], expected: Option<&Program>) -> io::Result<()> {
    set_child_subreaper(Some(getpid()))?;
    let signals = signal_pipe(&[endings, &[libc::SIGCHLD]].concat())?;
    let prepared = expected.and_then(|program| spawn::Prepared::new(to_raw_value(program).ok()?.into(), false).ok());
    let mut supervisor =
        Supervisor { owner, unread: Vec::new(), signals, quitting: None, buffer: vec![0; BUFFER], prepared };
    while supervisor.quitting.is_none() {
        match supervisor.message()? {
            Some(ToSupervisor::Run(order)) => {
                let end = supervisor.run(&order)?;
                supervisor.say(&FromSupervisor::Ended(end));
                if matches!(order.mode, Mode::Caller { .. }) {
                    break;
                }
            }
            // Meant for a task that has just ended.
            Some(_) => {}
            None => supervisor.wait(&mut Streams::default(), None)?,
        }
    }
    Ok(())
}

impl Supervisor {
    fn message(&mut self) -> io::Result<Option<ToSupervisor>> {
        let Some(end) = memchr::memchr(b'\n', &self.unread) else { return Ok(None) };
        let message = serde_json::from_slice(&self.unread[..end])?;
        self.unread.drain(..=end);
        Ok(Some(message))
    }

    fn say(&mut self, message: &FromSupervisor) {
        // An owner that is gone shows as the end of its input.
        let _ = channel::line(message).and_then(|line| self.owner.write_all(&line));
    }

    /// Waits for anything to happen, and takes it in.
    fn wait(&mut self, streams: &mut Streams, timeout: Option<Duration>) -> io::Result<()> {
        let mut waits = vec![PollFd::new(&self.signals, PollFlags::IN)];
        // A closed socket is always readable.
        waits.push(PollFd::from_borrowed_fd(
            if self.quitting.is_none() { self.owner.as_fd() } else { self.signals.as_fd() },
            PollFlags::IN,
        ));
        waits.extend(streams.waits());
        match poll(&mut waits, timeout.and_then(|timeout| timeout.try_into().ok()).as_ref()) {
            Ok(_) => {}
            // A signal: its byte is there to read.
            Err(Errno::INTR) => {
                self.read_signals();
                return Ok(());
            }
            Err(error) => return Err(error.into()),
        }
        let ready: Vec<bool> = waits.iter().map(|wait| !wait.revents().is_empty()).collect();
        if ready[1] && self.quitting.is_none() {
            match self.owner.read(&mut self.buffer) {
                Ok(0) | Err(_) => self.quitting = Some("its process died"),
                Ok(count) => self.unread.extend(&self.buffer[..count]),
            }
        }
        if ready[0] {
            self.read_signals();
        }
        streams.pump(&ready[2..], &mut self.buffer).iter().for_each(|news| self.say(news));
        Ok(())
    }

    fn read_signals(&mut self) {
        let count = self.signals.read(&mut self.buffer).unwrap_or(0);
        if self.buffer[..count].iter().any(|&byte| Caught::from(byte).number != libc::SIGCHLD) {
            self.quitting = Some("it was told to stop by a signal");
        }
    }

    fn run(&mut self, order: &Order) -> io::Result<End> {
        let began = Instant::now();
        let (code, cause, log_error) = match spawn::start(order, &mut self.prepared) {
            Ok((child, mut streams)) => {
                let (code, cause) = self.supervise(order, child, &mut streams)?;
                (code, cause, streams.finish(&mut self.buffer))
            }
            Err((code, why)) => (code, Cause::NotStarted(why), None),
        };
        Ok(End { run: order.launch.run.clone(), lasted_ms: began.elapsed().as_millis() as u64, code, cause, log_error })
    }

    fn supervise(&mut self, order: &Order, child: Pid, streams: &mut Streams) -> io::Result<(i32, Cause)> {
        let deadline = order.launch.time_limit.and_then(|limit| Instant::now().checked_add(limit));
        let (mut status, mut stopped_for, mut termination) = (None, None, None::<Termination>);
        loop {
            let mut stop = deadline.is_some_and(|deadline| Instant::now() >= deadline).then_some(Cause::TimeLimit);
            while let Some(message) = self.message()? {
                match message {
                    ToSupervisor::Stop => stop = Some(Cause::Stopped),
                    // The child is not reaped yet, so its pid is still its own.
                    ToSupervisor::Relay(Relay::Signal(number)) if status.is_none() => {
                        Signal::from_named_raw(number).into_iter().for_each(|signal| _ = kill_process(child, signal));
                    }
                    ToSupervisor::Relay(relay) => streams.relay(relay).iter().for_each(|news| self.say(news)),
                    ToSupervisor::Run(_) => {}
                }
            }
            if status.is_none() {
                stopped_for = stopped_for.or(stop).or(self.quitting.map(|why| Cause::Abandoned(why.into())));
            }
            if status.is_some() || stopped_for.is_some() {
                let termination = termination.get_or_insert_with(|| Termination::new(order.terms.kill_grace));
                termination.advance(|| Table::read().descendants(|_| false));
            }
            let until_deadline = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            self.wait(streams, termination.as_ref().map(|_| POLL_INTERVAL).or(until_deadline))?;
            if let (true, Some(status)) = (reap(child, &mut status)?, status) {
                return self.account(status, stopped_for, order);
            }
        }
    }

    fn account(&mut self, status: WaitStatus, stopped_for: Option<Cause>, order: &Order) -> io::Result<(i32, Cause)> {
        let signal = status.terminating_signal();
        let code = signal.map(|number| 128 + number).or(status.exit_status()).unwrap_or_default();
        if code == 128 + libc::SIGTERM && stopped_for.is_none() && matches!(order.mode, Mode::Logged { .. }) {
            if self.quitting.is_none() {
                self.wait(&mut Streams::default(), Some(SIGNAL_LAG))?;
            }
            if let Some(why) = self.quitting {
                return Ok((code, Cause::Abandoned(why.into())));
            }
        }
        Ok((code, stopped_for.or(signal.map(|number| Cause::Signal(signal_name(number)))).unwrap_or(Cause::Exit)))
    }
}

/// Reaps every child that has ended, and says whether none is left.
fn reap(main: Pid, status: &mut Option<WaitStatus>) -> io::Result<bool> {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, ended))) if pid == main && status.is_none() => *status = Some(ended),
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => return Ok(false),
            Err(Errno::CHILD) => return Ok(true),
            Err(error) => return Err(error.into()),
        }
    }
}

/// `signal: 9 (SIGKILL)`, without its colon.
fn signal_name(number: i32) -> String {
    <std::process::ExitStatus as std::os::unix::process::ExitStatusExt>::from_raw(number)
        .to_string()
        .replacen(':', "", 1)
}
