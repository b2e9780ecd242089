//! The supervisor: a small process that runs one task at a time and outlasts all of its processes.
//!
//! A supervisor is a subreaper, so every orphan of its task becomes its child, whatever session or group the orphan
//! moved to. "No child is left" therefore means that the task's addresses are free. If its owner dies, it stops the
//! task before it exits. An executor's supervisor is reused from task to task.

mod attributes;
mod containment;
mod environment;
pub mod journal;
mod output;
mod owner;
mod privilege;
mod protocol;
mod rendezvous;
mod script;
mod spawn;
mod task;
mod tee;

use std::io;
use std::os::unix::net::UnixStream;

use rustix::process::{getpid, set_child_subreaper};

pub use output::{check_log_limits, open_log};
pub(super) use owner::Owner;
pub(super) use protocol::{FromSupervisor, Lines, Mode, Order, ToSupervisor, folder_id};

use super::lease::Lease;
use crate::api::Program;
use crate::link::{Cause, End, Step};
use crate::process::{self, Label, LabelFile, MemoryLimit};
use containment::Containment;
use journal::JournalWriter;
use privilege::Account;
use spawn::{Prepared, StartError, Started};
use task::Task;

pub(super) struct Supervisor {
    containment: Containment,
    label: LabelFile,
    /// Saves preparing the same program for each of a job's tasks.
    prepared: Option<Prepared>,
    /// The user of the last task, on a shared core.
    account: Option<Account>,
}

/// Serves the executor at the other end of `socket`, until that hangs up or a signal ends the supervisor.
pub fn serve(socket: UnixStream) -> io::Result<()> {
    process::reset_limits();
    process::withhold_inherited_files();
    let mut owner = Owner::new(socket, &[libc::SIGTERM, libc::SIGHUP, libc::SIGINT, libc::SIGQUIT])?;
    let mut supervisor = Supervisor::new()?;
    let mut journal = JournalWriter::default();
    owner.send(&FromSupervisor::Ready);
    loop {
        match owner.take()? {
            Some(ToSupervisor::Run(mut order, slot)) => {
                let lease = match owner.exit_reason() {
                    Some(why) => Err(format!("its supervisor is exiting: {why}")),
                    None => supervisor.isolate(&mut order).and_then(|()| lease(&order)),
                };
                let (run, slot) = (&order.launch.run, slot.as_ref());
                let lease = lease.and_then(|held| journal.write(slot, &Step::Started(run.clone())).map(|()| held));
                let outcome = match lease {
                    Ok(_held) => supervisor.run(&order, &mut owner)?,
                    Err(why) => Err(why),
                };
                // If this fails, the result is still reported.
                let _ = journal
                    .write(slot, &outcome.clone().map_or_else(|why| Step::Declined(run.clone(), why), Step::Ended));
                let declined = |why| FromSupervisor::Declined(run.clone(), why);
                owner.send(&outcome.map_or_else(declined, FromSupervisor::Ended));
            }
            // Meant for a task that has just ended.
            Some(_) => {}
            None if owner.exit_reason().is_some() => return Ok(()),
            None => drop(owner.wait([], None)?),
        }
    }
}

pub(super) fn lease(order: &Order) -> Result<Lease, String> {
    Lease::take(&order.terms, order.launch.run.gpus())
}

impl Supervisor {
    pub fn new() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        process::take_name(process::SUPERVISOR_NAME);
        Ok(Self { containment: Containment::Unused, label: LabelFile::new()?, prepared: None, account: None })
    }

    /// Prepares the one program of a `run`, whose order then need not carry it.
    pub fn prepare(&mut self, program: Program) {
        self.prepared = Some(Prepared::attached(program));
    }

    fn isolate(&mut self, order: &mut Order) -> Result<(), String> {
        self.containment.isolate(order).map_err(|error| format!("a task's GPUs can't be isolated: {error}"))
    }

    /// Runs a task to its end. The inner error says why it could not be started, through no fault of its own.
    pub fn run(&mut self, order: &Order, owner: &mut Owner) -> io::Result<Result<End, String>> {
        match self.start(order) {
            Ok(started) => Task::new(order, started).supervise(owner, &mut self.containment).map(Ok),
            Err(StartError::Executor(why)) => Ok(Err(why)),
            Err(StartError::Task { code, why }) => Ok(Ok(End {
                run: order.launch.run.clone(),
                lasted_ms: 0,
                code,
                cause: Cause::NotStarted(why),
                log_error: None,
            })),
        }
    }

    fn start(&mut self, order: &Order) -> Result<Started, StartError> {
        let (launch, terms) = (&order.launch, &order.terms);
        self.containment.before_start(order);
        let label = Label {
            holder: terms.holder.clone(),
            executor: terms.executor,
            run: launch.run.clone(),
            needs: launch.needs.clone(),
            visibility: terms.visibility.clone(),
            kill_grace: terms.kill_grace,
            state: order.state,
        };
        // With no label, the task's use of its GPUs shows as an outside process's.
        let _ = self.label.write(&label);
        let limit_memory = || {
            let unlimited = |error| StartError::Executor(format!("a task's memory can't be limited: {error}"));
            self.containment.limit_memory(order).map_err(unlimited)
        };
        match (&launch.user, &order.mode) {
            (Some(_), Mode::Attached { .. }) => {
                let memory = (launch.needs.memory > 0).then(|| MemoryLimit::imposed(&terms.holder)).flatten();
                Ok(Started { memory, ..spawn::start(order, &mut self.prepared, None)? })
            }
            (Some(user), Mode::Logged { .. }) if privilege::must_switch_to(user).map_err(StartError::Executor)? => {
                let job = launch.run.task.job;
                let known = self.account.take().filter(|account| account.is_current_for(user, job));
                let account = known.map_or_else(|| Account::look_up(user, job), Ok).map_err(spawn::unfit)?;
                spawn::start_as(self.account.insert(account), order, &label, limit_memory()?)
            }
            _ => spawn::start(order, &mut self.prepared, limit_memory()?),
        }
    }
}
