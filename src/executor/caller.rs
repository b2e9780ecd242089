//! The process behind `gpudeck run`.
//!
//! On the core's own host it is the executor of its one task: the command is started by a keeper
//! forked from this process, so it has the caller's terminal, open files, limits and process group,
//! just as it would alone. If this process dies, the keeper clears the command's processes.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions, setpgid, waitpid};
use tokio::io::AsyncReadExt;

use super::keeper::{self, FromKeeper, Order, Setting, ToKeeper};
use super::legacy;
use super::relay::{self, Elsewhere};
use crate::channel::{self, Inbox, Outbox};
use crate::config::Home;
use crate::model::{Fault, TaskId};
use crate::process::{self, Caught};
use crate::source::core::Client;
use crate::wire::{Call, Cause, End, FromCaller, PROTOCOL, Program, Relay, Submission, ToCaller};

/// How long a `run` that has no command on this host waits for a lost core to come back.
const PATIENCE: Duration = Duration::from_secs(300);
const REDIAL: Duration = Duration::from_millis(100);
const FORWARDED: &[i32] =
    &[libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2, libc::SIGWINCH];

type Link = (Inbox<ToCaller>, Outbox<FromCaller>);

/// A `run` whose keeper is forked, and which has yet to reach its core.
pub struct Run {
    home: Home,
    call: Call,
    keeper: (Pid, UnixStream),
}

fn fork_keeper(program: &Program) -> io::Result<(Pid, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    // SAFETY: with one thread, the child is a whole copy of this process and may do anything.
    let forked = unsafe { libc::fork() };
    if forked != 0 {
        return Ok((Pid::from_raw(forked.max(0)).ok_or_else(io::Error::last_os_error)?, ours));
    }
    drop(ours);
    // Out of the caller's group, so that it survives whatever is sent to that.
    let alone = setpgid(None, None).map_err(io::Error::from);
    let kept = alone.and_then(|()| keeper::keep(theirs, &[libc::SIGTERM], Some(program)));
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
    keeper: (Inbox<FromKeeper>, Outbox<ToKeeper>),
    signals: Option<tokio::net::UnixStream>,
    /// Where the result goes if no core takes it, once the command runs on this host.
    here: Option<PathBuf>,
    elsewhere: Option<Elsewhere>,
    waits: &'a dyn Fn(TaskId, &str),
}

impl Run {
    /// Must be called while this process has one thread.
    pub fn new(home: Home, submission: Submission) -> io::Result<Self> {
        let keeper = fork_keeper(&submission.program)?;
        let (pid, input) = (std::process::id(), relay::input());
        let call =
            Call { protocol: PROTOCOL, submission, task: None, pid, keeper: keeper.0.as_raw_pid() as u32, input };
        Ok(Self { home, call, keeper })
    }

    /// Needs no runtime, so the core can be at work while that starts.
    pub fn dial(&self) -> io::Result<UnixStream> {
        dial(&self.home, &self.call)
    }

    /// Waits for room, runs the command, and returns how it ended. `waits` is told why it has to wait.
    pub async fn finish(self, core: UnixStream, waits: &dyn Fn(TaskId, &str)) -> Result<Finish, Fault> {
        let Self { home, call, keeper: (pid, keeper) } = self;
        let mut caller = Caller {
            home,
            call,
            link: Some(channel::adopt(core).map_err(Fault::failed)?),
            lost_at: Instant::now(),
            keeper: channel::adopt(keeper).map_err(Fault::failed)?,
            signals: None,
            here: None,
            elsewhere: None,
            waits,
        };
        let finish = caller.converse().await;
        let Caller { keeper: (mut inbox, outbox), .. } = caller;
        drop(outbox);
        while inbox.receive().await.is_ok() {}
        let _ = waitpid(Some(pid), WaitOptions::empty());
        finish
    }
}

impl Caller<'_> {
    async fn converse(&mut self) -> Result<Finish, Fault> {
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
                message = self.keeper.0.receive() => match message {
                    Ok(FromKeeper::Ended(end)) => return Ok(self.report(end).await),
                    Ok(_) => {}
                    // The core clears what is left, by the mark in its environment.
                    Err(_) => return Err(Fault::failed("the task's keeper was killed")),
                },
                Some(caught) = caught => self.forward(caught),
                Some(bytes) = typed => self.relay(bytes),
            }
        }
    }

    fn relay(&self, relay: Relay) {
        self.link.iter().for_each(|(_, core)| core.send(FromCaller::Relay(relay.clone())));
    }

    fn forward(&self, caught: Caught) {
        match (&self.here, caught.number) {
            // The command is in the terminal's group too, and has had its own.
            (Some(_), _) if caught.from_terminal => {}
            (Some(_), number) => self.keeper.1.send(ToKeeper::Relay(Relay::Signal(number))),
            (None, libc::SIGWINCH) => relay::size().into_iter().for_each(|size| self.relay(size)),
            (None, number) => self.relay(Relay::Signal(number)),
        }
    }

    /// Until the command starts, signals end this process as they would any other.
    fn catch_signals(&mut self) -> Result<(), Fault> {
        if self.signals.is_none() {
            self.signals = Some(
                process::signal_pipe(FORWARDED).and_then(tokio::net::UnixStream::from_std).map_err(Fault::failed)?,
            );
        }
        Ok(())
    }

    async fn hear(&mut self, message: ToCaller) -> Result<Option<Finish>, Fault> {
        match message {
            ToCaller::Queued { task, reason } => {
                if let (None, Some(reason)) = (self.call.task.replace(task), reason) {
                    (self.waits)(task, &reason);
                }
            }
            ToCaller::Granted { launch, terms, legacy } if self.here.is_none() => {
                self.catch_signals()?;
                (self.call.task, self.here) = (Some(launch.run.task), Some(legacy));
                // SAFETY: it only returns a number. That is 0, which rustix won't have, where the
                // group's leader is outside this pid namespace; the command then gets its own group.
                let setting = Setting::Caller { group: unsafe { libc::getpgrp() } };
                self.keeper.1.send(ToKeeper::Run(Order { launch: *launch, terms, setting }.into()));
            }
            // The keeper decides when a command on this host is over.
            _ if self.here.is_some() => {}
            ToCaller::Refused(fault) => return Err(fault),
            ToCaller::Elsewhere(task) => {
                self.catch_signals()?;
                self.call.task = Some(task);
                let elsewhere = match &mut self.elsewhere {
                    Some(elsewhere) => elsewhere,
                    none => none.insert(Elsewhere::new(Client::local(&self.home)?, task, self.call.input)),
                };
                elsewhere.show().await?;
            }
            ToCaller::Fed => self.elsewhere.iter_mut().for_each(Elsewhere::fed),
            ToCaller::Over { code, reason } => {
                if let Some(mut elsewhere) = self.elsewhere.take() {
                    elsewhere.show().await?;
                }
                let unrun = || {
                    Fault::failed(format!("the task did not run to its end: {}", reason.clone().unwrap_or_default()))
                };
                let code = code.ok_or_else(unrun)?;
                let is_plain =
                    |reason: &String| *reason == format!("exit code {code}") || reason.starts_with("killed by signal");
                return Ok(Some(Finish { code, reason: reason.filter(|reason| !is_plain(reason)) }));
            }
            ToCaller::Granted { .. } => {}
        }
        Ok(None)
    }

    /// One try. A command on this host runs on, however long the core is away.
    async fn redial(&mut self) -> Result<(), Fault> {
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
                return Err(Fault::unreachable(format!("the core went away, and has not come back: {error}")));
            }
            Err(_) => {}
        }
        Ok(())
    }

    async fn report(&mut self, end: End) -> Finish {
        let mut verdict = None;
        if let Some((inbox, core)) = &mut self.link {
            core.send(FromCaller::Ended(end.clone()));
            let answer = async {
                loop {
                    if let ToCaller::Over { reason, .. } = inbox.receive().await.ok()? {
                        return Some(reason);
                    }
                }
            };
            verdict = tokio::time::timeout(Duration::from_secs(5), answer).await.ok().flatten();
        }
        if let (None, Some(legacy)) = (&verdict, &self.here) {
            legacy::write(legacy, [&end].into_iter());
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
