//! The process behind `gpudeck run`.
//!
//! It forks a supervisor, which deals with the core and so goes on while this process is suspended. On the core's own
//! host the supervisor starts the command, with the caller's terminal, open files, limits and process group, just as
//! the command would have alone. This process passes signals on, and relays the input and output of a command that
//! runs on another host.

mod confinement;
mod nested;
mod relay;
mod session;

use std::io;
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, WaitOptions, setpgid, waitpid};
use tokio::io::AsyncReadExt;

use super::supervisor::ToSupervisor;
use crate::api::Submission;
use crate::channel::{self, Outbox};
use crate::config::Home;
use crate::link::{Input, Relay};
use crate::model::{Error, TaskId};
use crate::process::signals::{self, Caught};
use crate::source::core::Client;
pub use confinement::Confinement;
use relay::RemoteCommand;
pub use session::Finish;
use session::Report;

const FORWARDED: &[i32] =
    &[libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2, libc::SIGWINCH];

/// A `run` whose supervisor is forked, and is on its way to the core.
pub struct Run {
    home: Home,
    input: Input,
    supervisor: (Pid, UnixStream),
    signals: UnixStream,
}

enum Command {
    Waiting,
    Here,
    Remote(Box<RemoteCommand>),
}

impl Run {
    /// Must be called while this process has one thread.
    pub fn new(home: Home, submission: Submission) -> io::Result<Self> {
        let input = relay::input();
        let ignored = submission.program.attributes.as_ref().map_or(&[][..], |own| &own.ignored_signals);
        let caught: Vec<i32> = FORWARDED.iter().copied().filter(|number| !ignored.contains(number)).collect();
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: it only returns a number. That is 0, which rustix won't have, where the group's leader is outside
        // this pid namespace; the command then gets its own group.
        let group = unsafe { libc::getpgrp() };
        // The command may be running before this process has its handlers.
        signals::block_only(FORWARDED);
        // SAFETY: with one thread, the child is a whole copy of this process and may do anything.
        let forked = unsafe { libc::fork() };
        if forked == 0 {
            drop(ours);
            // Out of the caller's group, so that the supervisor survives whatever is sent to that.
            let alone = setpgid(None, None).map_err(io::Error::from);
            let served = alone.and_then(|()| session::serve(theirs, &home, submission, input, group));
            // SAFETY: ends the copy without running the exit handlers that belong to the original.
            unsafe { libc::_exit(served.is_err().into()) }
        }
        let pid = Pid::from_raw(forked.max(0)).ok_or_else(io::Error::last_os_error)?;
        let signals = signals::signal_pipe(&caught)?;
        signals::block_only(&[]);
        Ok(Self { home, input, supervisor: (pid, ours), signals })
    }

    /// Waits for room, runs the command, and returns how it ended. `start_core` is called if there is no core, and
    /// `waits` is told why the command has to wait.
    pub async fn finish(
        self,
        start_core: impl AsyncFn() -> Result<(), Error>,
        waits: &dyn Fn(TaskId, &str),
    ) -> Result<Finish, Error> {
        let (mut reports, supervisor) = channel::adopt(self.supervisor.1).map_err(Error::failed)?;
        let mut signals = tokio::net::UnixStream::from_std(self.signals).map_err(Error::failed)?;
        let mut command = Command::Waiting;
        let outcome = loop {
            let typed = async {
                let Command::Remote(remote) = &mut command else { return None };
                remote.typed().await
            };
            let report = tokio::select! {
                // A signal that follows the command's start must find the command started.
                biased;
                // If the supervisor is gone, the core ends what is left of the command.
                report = reports.receive() => report.map_err(|_| Error::failed("the task's supervisor was killed"))?,
                Ok(byte) = signals.read_u8() => {
                    command.signal(byte.into(), &supervisor);
                    continue;
                }
                Some(bytes) = typed => {
                    supervisor.send(ToSupervisor::Relay(bytes));
                    continue;
                }
            };
            match (report, &mut command) {
                (Report::NoCore, _) => {
                    let signalled = async {
                        loop {
                            command.signal(signals.read_u8().await.map_err(Error::failed)?.into(), &supervisor);
                        }
                    };
                    tokio::select! {
                        started = start_core() => started,
                        failed = signalled => failed,
                    }?;
                    supervisor.send(ToSupervisor::Connect);
                }
                (Report::Waits(task, reason), _) => waits(task, &reason),
                (Report::Starting, _) => command = Command::Here,
                (Report::Elsewhere(_), Command::Remote(remote)) => remote.show().await?,
                (Report::Elsewhere(task), _) => {
                    let mut remote = RemoteCommand::new(Client::local(&self.home)?, task, self.input);
                    remote.show().await?;
                    command = Command::Remote(remote.into());
                }
                (Report::Fed, Command::Remote(remote)) => remote.fed(),
                (Report::Fed, _) => {}
                (Report::Unrecorded(finish), _) => return Ok(finish),
                (Report::Over(outcome), _) => break outcome,
            }
        };
        if let Command::Remote(remote) = &mut command {
            remote.show().await?;
        }
        let _ = waitpid(Some(self.supervisor.0), WaitOptions::empty());
        outcome
    }
}

impl Command {
    fn signal(&self, caught: Caught, supervisor: &Outbox<ToSupervisor>) {
        let relay = match (self, caught.number) {
            (Self::Waiting, libc::SIGWINCH) => None,
            // Until the command starts, a signal ends this process as it would any other.
            (Self::Waiting, number) => return signals::die_of(number),
            // The command is in the terminal's group too, and has had its own.
            (Self::Here, _) if caught.from_terminal => None,
            (Self::Remote(_), libc::SIGWINCH) => relay::size(),
            (_, number) => Some(Relay::Signal(number)),
        };
        if let Some(relay) = relay {
            supervisor.send(ToSupervisor::Relay(relay));
        }
    }
}
