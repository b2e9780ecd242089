//! The process behind `gpudeck run`.
//!
//! On the core's own host it is the executor of its one task: the command is started by a supervisor
//! forked from this process, so it has the caller's terminal, open files, limits and process group,
//! just as it would alone. If this process dies, the supervisor clears the command's processes.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions, setpgid, waitpid};
use tokio::io::AsyncReadExt;

use super::relay::{self, Elsewhere};
use super::result_spool;
use super::supervisor::{self, FromSupervisor, Mode, Order, ToSupervisor};
use crate::api::{Program, Submission};
use crate::channel::{self, Inbox, Outbox};
use crate::config::Home;
use crate::link::{Call, Cause, End, FromRunClient, PROTOCOL, Relay, ToRunClient};
use crate::model::{Error, TaskId};
use crate::process::{self, Caught};
use crate::source::core::Client;

/// How long a `run` that has no command on this host waits for a lost core to come back.
const PATIENCE: Duration = Duration::from_secs(300);
const REDIAL: Duration = Duration::from_millis(100);
const FORWARDED: &[i32] =
    &[libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2, libc::SIGWINCH];

type Link = (Inbox<ToRunClient>, Outbox<FromRunClient>);

/// A `run` whose supervisor is forked, and which has yet to reach its core.
pub struct Run {
    home: Home,
    call: Call,
    supervisor: (Pid, UnixStream),
}

fn fork_supervisor(program: &Program) -> io::Result<(Pid, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    // SAFETY: with one thread, the child is a whole copy of this process and may do anything.
    let forked = unsafe { libc::fork() };
    if forked != 0 {
        return Ok((Pid::from_raw(forked.max(0)).ok_or_else(io::Error::last_os_error)?, ours));
    }
    drop(ours);
    // Out of the caller's group, so that it survives whatever is sent to that.
    let alone = setpgid(None, None).map_err(io::Error::from);
    let kept = alone.and_then(|()| supervisor::serve(theirs, &[libc::SIGTERM], Some(program)));
    // SAFETY: ends the copy without running the exit handlers that belong to the original.
    unsafe { libc::_exit(kept.is_err().into()) }
}

fn dial(home: &Home, call: &Call) -> io::Result<UnixStream> {
    let mut core = UnixStream::connect(&home.socket()?.path)?;
    core.write_all(&channel::line(call)?).map(|()| core)
}

/// How the command ended.
pub struct Finish {
    pub code: i32,
    /// Set when the command's own output would not explain it.
    pub reason: Option<String>,
}

struct Caller<'a> {
    home: Home,
    call: Call,
    link: Option<Link>,
    lost_at: Instant,
    supervisor: (Inbox<FromSupervisor>, Outbox<ToSupervisor>),
    signals: Option<tokio::net::UnixStream>,
    /// Where the result goes if no core takes it, once the command runs on this host.
    here: Option<PathBuf>,
    elsewhere: Option<Elsewhere>,
    waits: &'a dyn Fn(TaskId, &str),
}

impl Run {
    /// Must be called while this process has one thread.
    pub fn new(home: Home, submission: Submission) -> io::Result<Self> {
        let supervisor = fork_supervisor(&submission.program)?;
        let (pid, input) = (std::process::id(), relay::input());
        let call = Call {
            protocol: PROTOCOL,
            submission,
            task: None,
            pid,
            supervisor: supervisor.0.as_raw_pid() as u32,
            input,
        };
        Ok(Self { home, call, supervisor })
    }

    /// Needs no runtime, so the core can be at work while that starts.
    pub fn dial(&self) -> io::Result<UnixStream> {
        dial(&self.home, &self.call)
    }

    /// Waits for room, runs the command, and returns how it ended. `waits` is told why it has to wait.
    pub async fn finish(self, core: UnixStream, waits: &dyn Fn(TaskId, &str)) -> Result<Finish, Error> {
        let Self { home, call, supervisor: (pid, supervisor) } = self;
        let mut caller = Caller {
            home,
            call,
            link: Some(channel::adopt(core).map_err(Error::failed)?),
            lost_at: Instant::now(),
            supervisor: channel::adopt(supervisor).map_err(Error::failed)?,
            signals: None,
            here: None,
            elsewhere: None,
            waits,
        };
        let finish = caller.converse().await;
        let Caller { supervisor: (mut inbox, outbox), .. } = caller;
        drop(outbox);
        while inbox.receive().await.is_ok() {}
        let _ = waitpid(Some(pid), WaitOptions::empty());
        finish
    }
}

impl Caller<'_> {
    async fn converse(&mut self) -> Result<Finish, Error> {
        loop {
            let from_core = async { self.link.as_mut()?.0.receive().await.ok() };
            let caught = async { self.signals.as_mut()?.read_u8().await.ok().map(Caught::from) };
            let typed = async { self.elsewhere.as_mut()?.typed().await };
            tokio::select! {
                message = from_core => match message {
                    Some(message) => if let Some(finish) = self.hear(message).await? {
                        return Ok(finish);
                    },
                    None => self.redial().await?,
                },
                message = self.supervisor.0.receive() => match message {
                    Ok(FromSupervisor::Ended(end)) => return Ok(self.report(end).await),
                    Ok(_) => {}
                    // The core clears what is left, by the mark in its environment.
                    Err(_) => return Err(Error::failed("the task's supervisor was killed")),
                },
                Some(caught) = caught => self.forward(caught),
                Some(bytes) = typed => self.relay(bytes),
            }
        }
    }

    fn relay(&self, relay: Relay) {
        self.link.iter().for_each(|(_, core)| core.send(FromRunClient::Relay(relay.clone())));
    }

    fn forward(&self, caught: Caught) {
        match (&self.here, caught.number) {
            // The command is in the terminal's group too, and has had its own.
            (Some(_), _) if caught.from_terminal => {}
            (Some(_), number) => self.supervisor.1.send(ToSupervisor::Relay(Relay::Signal(number))),
            (None, libc::SIGWINCH) => relay::size().into_iter().for_each(|size| self.relay(size)),
            (None, number) => self.relay(Relay::Signal(number)),
        }
    }

    /// Until the command starts, signals end this process as they would any other.
    fn catch_signals(&mut self) -> Result<(), Error> {
        if self.signals.is_none() {
            self.signals = Some(
                process::signal_pipe(FORWARDED).and_then(tokio::net::UnixStream::from_std).map_err(Error::failed)?,
            );
        }
        Ok(())
    }

    async fn hear(&mut self, message: ToRunClient) -> Result<Option<Finish>, Error> {
        match message {
            ToRunClient::Queued { task, reason } => {
                if let (None, Some(reason)) = (self.call.task.replace(task), reason) {
                    (self.waits)(task, &reason);
                }
            }
            ToRunClient::Granted { launch, terms, result_spool } if self.here.is_none() => {
                self.catch_signals()?;
                (self.call.task, self.here) = (Some(launch.run.task), Some(result_spool));
                // SAFETY: it only returns a number. That is 0, which rustix won't have, where the
                // group's leader is outside this pid namespace; the command then gets its own group.
                let mode = Mode::Caller { group: unsafe { libc::getpgrp() } };
                self.supervisor.1.send(ToSupervisor::Run(Order { launch: *launch, terms, mode }.into()));
            }
            // The supervisor decides when a command on this host is over.
            _ if self.here.is_some() => {}
            ToRunClient::Refused(error) => return Err(error),
            ToRunClient::Elsewhere(task) => {
                self.catch_signals()?;
                self.call.task = Some(task);
                let elsewhere = match &mut self.elsewhere {
                    Some(elsewhere) => elsewhere,
                    none => none.insert(Elsewhere::new(Client::local(&self.home)?, task, self.call.input)),
                };
                elsewhere.show().await?;
            }
            ToRunClient::Fed => self.elsewhere.iter_mut().for_each(Elsewhere::fed),
            ToRunClient::Over { code, reason } => {
                if let Some(mut elsewhere) = self.elsewhere.take() {
                    elsewhere.show().await?;
                }
                let unrun = || {
                    Error::failed(format!("the task did not run to its end: {}", reason.clone().unwrap_or_default()))
                };
                let code = code.ok_or_else(unrun)?;
                let is_plain =
                    |reason: &String| *reason == format!("exit code {code}") || reason.starts_with("killed by signal");
                return Ok(Some(Finish { code, reason: reason.filter(|reason| !is_plain(reason)) }));
            }
            ToRunClient::Granted { .. } => {}
        }
        Ok(None)
    }

    /// One try. A command on this host runs on, however long the core is away.
    async fn redial(&mut self) -> Result<(), Error> {
        if self.link.take().is_some() {
            self.lost_at = Instant::now();
        }
        tokio::time::sleep(REDIAL).await;
        match dial(&self.home, &self.call).and_then(channel::adopt) {
            Ok(link) => {
                self.link = Some(link);
                self.elsewhere.iter_mut().for_each(Elsewhere::fed);
            }
            Err(error) if self.here.is_none() && self.lost_at.elapsed() > PATIENCE => {
                return Err(Error::unreachable(format!("the core went away, and has not come back: {error}")));
            }
            Err(_) => {}
        }
        Ok(())
    }

    async fn report(&mut self, end: End) -> Finish {
        let mut verdict = None;
        if let Some((inbox, core)) = &mut self.link {
            core.send(FromRunClient::Ended(end.clone()));
            let answer = async {
                loop {
                    if let ToRunClient::Over { reason, .. } = inbox.receive().await.ok()? {
                        return Some(reason);
                    }
                }
            };
            verdict = tokio::time::timeout(Duration::from_secs(5), answer).await.ok().flatten();
        }
        if let (None, Some(result_spool)) = (&verdict, &self.here) {
            result_spool::write(result_spool, std::slice::from_ref(&end));
        }
        let reason = match end.cause {
            Cause::Exit | Cause::Signal(_) => None,
            Cause::NotStarted(why) => Some(why),
            Cause::TimeLimit => verdict.flatten().or(Some("over its time limit".into())),
            Cause::Stopped | Cause::Abandoned(_) => verdict.flatten().or(Some("stopped".into())),
        };
        Finish { code: end.code, reason }
    }
}
