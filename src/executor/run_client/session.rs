//! The supervisor of a `run`: it asks the core for GPUs, runs the command, and keeps the result until it is safe.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};

use super::nested::Parent;
use crate::api::Submission;
use crate::config::Home;
use crate::executor::result_spool;
use crate::executor::supervisor::{self, Lines, Mode, Order, Owner, Supervisor, ToSupervisor, folder_id};
use crate::link::{Call, Cause, End, FromRunClient, Input, PROTOCOL, ToRunClient};
use crate::model::{Error, ReasonCode, TaskId};
use crate::process;

/// How long a `run` that has no command on this host waits for a lost core to come back.
const PATIENCE: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_millis(100);
/// How long the core has to take a message or to confirm a result.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// How the command ended.
#[derive(Serialize, Deserialize)]
pub struct Finish {
    pub code: i32,
    /// Set when the command's own output would not explain its end.
    pub reason: Option<String>,
}

/// From the supervisor to the `run` that forked it.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// To be answered with `ToSupervisor::Connect`.
    NoCore,
    Waits(TaskId, String),
    /// The command is about to start on this host.
    Starting,
    /// The command runs on another host, and may have new output.
    Elsewhere(TaskId),
    Fed,
    /// The supervisor is exiting.
    Over(Result<Finish, Error>),
    /// The supervisor stays behind, until a core or the spool has the result.
    Unrecorded(Finish),
}

struct Session<'a> {
    home: &'a Home,
    call: Call,
    core: Option<Lines>,
    owner: Owner,
    /// The process group that the command joins.
    group: i32,
}

pub fn serve(socket: UnixStream, home: &Home, mut submission: Submission, input: Input, group: i32) -> io::Result<()> {
    submission.set_threads();
    let program = submission.program.clone();
    let parent = Parent::find(home, &submission);
    let pid = std::os::unix::process::parent_id();
    let call = Call { protocol: PROTOCOL, submission, task: None, pid, supervisor: std::process::id(), input };
    // The core works on the call while the supervisor gets ready.
    let core = if matches!(parent, Ok(None)) { dial(home, &call).ok() } else { None };
    let mut session = Session { home, call, core, owner: Owner::new(socket, &[libc::SIGTERM])?, group };
    let mut supervisor = Supervisor::new()?;
    supervisor.prepare(program);
    let outcome = match parent {
        Ok(Some(parent)) => session.run_nested(&parent, &mut supervisor).map(Some),
        Ok(None) => session.run_queued(&mut supervisor),
        Err(error) => Err(error),
    };
    if let Some(outcome) = outcome.transpose() {
        session.owner.send(&Report::Over(outcome));
    }
    Ok(())
}

fn dial(home: &Home, call: &Call) -> io::Result<Lines> {
    let socket = UnixStream::connect(&home.socket()?.path)?;
    socket.set_write_timeout(Some(ANSWER_WITHIN))?;
    let mut core = Lines::new(socket);
    core.send(call).map(|()| core)
}

/// `verdict` is the core's reason for the end.
fn finish(end: End, verdict: Option<String>) -> Finish {
    let reason = match end.cause {
        Cause::Exit | Cause::Signal(_) => None,
        Cause::NotStarted(why) => Some(why),
        Cause::TimeLimit => verdict.or(Some("over its time limit".into())),
        Cause::OutOfMemory { .. } => verdict.or(Some("out of memory".into())),
        Cause::Stopped | Cause::Abandoned(_) => verdict.or(Some("stopped".into())),
    };
    Finish { code: end.code, reason }
}

enum Turn {
    /// Run the command on this host, and leave the result in this file if no core takes it.
    Granted(Box<Order>, PathBuf),
    /// The command has ended on another host.
    Over(Finish),
}

impl Session<'_> {
    fn run_nested(&mut self, parent: &Parent, supervisor: &mut Supervisor) -> Result<Finish, Error> {
        let mode = Mode::Attached { group: self.group };
        let order = self.retry(parent.task(), || parent.take_share(&mode))?;
        Ok(finish(self.run(&order, supervisor)?, None))
    }

    /// `None` if the `run` has been told already.
    fn run_queued(&mut self, supervisor: &mut Supervisor) -> Result<Option<Finish>, Error> {
        let (order, spool) = match self.wait_for_turn()? {
            Turn::Granted(order, spool) => (order, spool),
            Turn::Over(finish) => return Ok(Some(finish)),
        };
        let end = self.run(&order, supervisor)?;
        // The core ends the task as cancelled once it finds the supervisor gone.
        if matches!(end.cause, Cause::Abandoned(_)) && self.owner.shutdown().is_none() {
            return Ok(None);
        }
        if let Some(verdict) = self.record(&end, &spool) {
            return Ok(Some(finish(end, verdict)));
        }
        self.owner.send(&Report::Unrecorded(finish(end.clone(), None)));
        let _ = process::close_inherited_files();
        while self.home.state.exists() && self.record(&end, &spool).is_none() {
            std::thread::sleep(RETRY * 5);
        }
        Ok(None)
    }

    fn run(&mut self, order: &Order, supervisor: &mut Supervisor) -> Result<End, Error> {
        let _lease = self.retry(order.launch.run.task, || supervisor::lease(order))?;
        self.owner.send(&Report::Starting);
        let outcome = supervisor.run(order, &mut self.owner).map_err(Error::failed)?;
        Ok(outcome.unwrap_or_else(|why| {
            let run = order.launch.run.clone();
            End { run, lasted_ms: 0, code: 126, cause: Cause::NotStarted(why), log_error: None }
        }))
    }

    /// Tries until `attempt` succeeds, and tells the user its first reason for failing.
    fn retry<T>(&mut self, task: TaskId, attempt: impl Fn() -> Result<T, String>) -> Result<T, Error> {
        let mut is_told = false;
        loop {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(why) if !std::mem::replace(&mut is_told, true) => self.owner.send(&Report::Waits(task, why)),
                Err(_) => {}
            }
            self.owner.wait([], Some(RETRY)).map_err(Error::failed)?;
            self.check_wanted()?;
        }
    }

    fn check_wanted(&self) -> Result<(), Error> {
        match self.owner.exit_reason() {
            Some(_) => Err(Error::failed("the task did not run to its end: it was stopped")),
            None => Ok(()),
        }
    }

    /// The core's next message, if one comes within the timeout. A broken link is dropped.
    fn receive(&mut self, timeout: Option<Duration>) -> io::Result<Option<ToRunClient>> {
        let Some(core) = &mut self.core else { return self.owner.wait([], timeout).map(|_| None) };
        let mut message = core.take();
        if matches!(message, Ok(None)) && self.owner.wait([PollFd::new(core, PollFlags::IN)], timeout)?[0] {
            message = core.fill(self.owner.buffer()).and_then(|()| core.take());
        }
        if message.is_err() {
            self.core = None;
        }
        Ok(message.unwrap_or_default())
    }

    fn send(&mut self, message: &FromRunClient) {
        self.core.take_if(|core| core.send(message).is_err());
    }

    fn wait_for_core(&mut self) -> Result<(), Error> {
        self.owner.send(&Report::NoCore);
        while !matches!(self.owner.take().map_err(Error::failed)?, Some(ToSupervisor::Connect)) {
            self.owner.wait([], None).map_err(Error::failed)?;
            self.check_wanted()?;
        }
        self.core = Some(dial(self.home, &self.call).map_err(Error::unreachable)?);
        Ok(())
    }

    /// Dials until a core is back, or has been away too long.
    fn reconnect(&mut self) -> Result<(), Error> {
        let lost_at = Instant::now();
        while self.core.is_none() {
            self.owner.wait([], Some(RETRY)).map_err(Error::failed)?;
            self.check_wanted()?;
            match dial(self.home, &self.call) {
                Ok(core) => self.core = Some(core),
                Err(error) if lost_at.elapsed() > PATIENCE => {
                    return Err(Error::unreachable(format!("the core went away, and has not come back: {error}")));
                }
                Err(_) => {}
            }
        }
        // Input that was on its way will never be confirmed.
        self.owner.send(&Report::Fed);
        Ok(())
    }

    fn wait_for_turn(&mut self) -> Result<Turn, Error> {
        if self.core.is_none() {
            self.wait_for_core()?;
        }
        loop {
            if self.core.is_none() {
                self.reconnect()?;
            }
            while let Some(message) = self.owner.take().map_err(Error::failed)? {
                if let ToSupervisor::Relay(relay) = message {
                    self.send(&FromRunClient::Relay(relay));
                }
            }
            self.check_wanted()?;
            let timeout = self.core.is_none().then_some(Duration::ZERO);
            let Some(message) = self.receive(timeout).map_err(Error::failed)? else { continue };
            match message {
                ToRunClient::Refused(error) => return Err(error),
                ToRunClient::Queued { task, reason } => {
                    if let (None, Some(reason)) = (self.call.task.replace(task), reason) {
                        self.owner.send(&Report::Waits(task, reason));
                    }
                }
                ToRunClient::Granted { launch, terms, result_spool } => {
                    self.call.task = Some(launch.run.task);
                    let (mode, state) = (Mode::Attached { group: self.group }, folder_id(&self.home.state));
                    return Ok(Turn::Granted(Order { launch: *launch, terms, mode, state }.into(), result_spool));
                }
                ToRunClient::Elsewhere(task) => {
                    self.call.task = Some(task);
                    self.owner.send(&Report::Elsewhere(task));
                }
                ToRunClient::Fed => self.owner.send(&Report::Fed),
                ToRunClient::Over { code: None, reason, .. } => {
                    return Err(Error::failed(format!(
                        "the task did not run to its end: {}",
                        reason.unwrap_or_default()
                    )));
                }
                ToRunClient::Over { code: Some(code), reason, reason_code } => {
                    let is_own_end = matches!(reason_code, Some(ReasonCode::ExitCode | ReasonCode::Signal));
                    return Ok(Turn::Over(Finish { code, reason: reason.filter(|_| !is_own_end) }));
                }
            }
        }
    }

    /// Gives the result to a core, or else to the spool, which the next core reads. Returns `None` if neither took it,
    /// and otherwise the core's reason for the end, if there is one.
    fn record(&mut self, end: &End, spool: &Path) -> Option<Option<String>> {
        // The first link may lead to a core that has since gone.
        for _ in 0..2 {
            if self.core.is_none() {
                self.call.pid = std::os::unix::process::parent_id();
                self.core = dial(self.home, &self.call).ok();
            }
            self.send(&FromRunClient::Ended(end.clone()));
            let deadline = Instant::now() + ANSWER_WITHIN;
            while self.core.is_some() && Instant::now() < deadline {
                let answer = self.receive(Some(deadline.saturating_duration_since(Instant::now())));
                if let Ok(Some(ToRunClient::Over { code: Some(_), reason, .. })) = answer {
                    return Some(reason);
                }
            }
            if self.core.is_some() {
                break;
            }
        }
        result_spool::write(spool, std::slice::from_ref(end)).then_some(None)
    }
}
