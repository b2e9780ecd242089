//! The core's side of each `gpudeck run`.
//!
//! A caller is known by its supervisor's process. When its link is down, its addresses stay held until
//! that supervisor and every marked process are gone.

use std::collections::BTreeMap;

use tokio::task::AbortHandle;

use super::access::mismatch;
use super::commands::payload;
use super::{Core, Handle};
use crate::channel::{Inbox, Outbox};
use crate::executor::read_result_spool;
use crate::link::{Call, FromRunClient, Input, PROTOCOL, ToExecutor, ToRunClient};
use crate::model::{Error, JobId, ProcessId, TaskId};
use crate::process::{self, Signal};
use crate::record::ExecutorOrigin;
use crate::sched::Event;

type Link = Outbox<ToRunClient>;

#[derive(Default)]
struct Caller {
    link: Option<(Link, Input)>,
    /// Waits for its supervisor to go.
    vigil: Option<AbortHandle>,
}

#[derive(Default)]
pub struct Callers(BTreeMap<JobId, Caller>);

impl Callers {
    fn send(&self, job: JobId, message: ToRunClient) {
        if let Some((link, _)) = self.0.get(&job).and_then(|caller| caller.link.as_ref()) {
            link.send(message);
        }
    }

    pub fn input(&self, job: JobId) -> Option<Input> {
        Some(self.0.get(&job)?.link.as_ref()?.1)
    }

    pub fn fed(&self, job: JobId) {
        self.send(job, ToRunClient::Fed);
    }

    pub fn grew(&self, task: TaskId) {
        self.send(task.job, ToRunClient::Elsewhere(task));
    }
}

pub async fn serve(handle: Handle, (mut inbox, link): (Inbox<Call>, Link)) {
    let Some(call) = inbox.receive().await.ok().filter(|call| call.protocol == PROTOCOL) else {
        return link.send(ToRunClient::Refused(mismatch("another")));
    };
    let mut inbox = inbox.then::<FromRunClient>();
    let theirs = link.clone();
    let job = match handle.ask(move |core| core.take_call(call, theirs)).await {
        Ok(job) => job,
        Err(error) => return link.send(ToRunClient::Refused(error)),
    };
    while let Ok(message) = inbox.receive().await {
        handle.post(move |core| match message {
            FromRunClient::Ended(end) if end.run.task.job == job => {
                core.change().handle(Event::CallerEnded(end));
                // The caller keeps no copy once it is answered. A failure shows in the notices.
                let _ = core.write();
            }
            FromRunClient::Relay(relay) => {
                if let Some(id) = core.sched.holding(job.task(0)).map(|holding| holding.executor) {
                    core.send(id, ToExecutor::Relay(job.task(0), relay));
                }
            }
            FromRunClient::Ended(_) => {}
        });
    }
    handle.post(move |core| {
        if core
            .callers
            .0
            .get_mut(&job)
            .is_some_and(|caller| caller.link.take_if(|(current, _)| current.is(&link)).is_some())
        {
            core.change().handle(Event::Caller(job, false));
            core.keep_vigil(job);
        }
    });
}

impl Core {
    fn supervisor_of(&self, job: JobId) -> Option<ProcessId> {
        self.sched.job(job)?.record.caller.clone()
    }

    fn take_call(&mut self, call: Call, link: Link) -> Result<JobId, Error> {
        let supervisor = process::identify(call.supervisor as i32)
            .filter(|&(_, parent)| parent == call.pid as i32)
            .map(|(supervisor, _)| supervisor);
        let known =
            self.callers.0.keys().copied().find(|&job| supervisor.is_some() && self.supervisor_of(job) == supervisor);
        let job = match (known, call.task, supervisor) {
            // Its program was never stored.
            (Some(job), ..) => {
                self.payloads.insert(job, payload(call.submission)?);
                job
            }
            // It ended while its caller was out of contact.
            (None, Some(task), _) => {
                self.recall([task.job])?;
                self.sched.known(task.into())?.record.id
            }
            (None, None, Some(supervisor)) => self.submit(call.submission, Some(supervisor))?,
            (None, None, None) => {
                return Err(Error::refused(
                    "the core can't see this process, as from inside a container; use `gpudeck submit`",
                ));
            }
        };
        let stopping = self.sched.holding(job.task(0)).is_some_and(|holding| holding.stopping.is_some());
        let caller = self.callers.0.entry(job).or_default();
        caller.link = Some((link, call.input));
        caller.vigil.take_if(|_| !stopping).into_iter().for_each(|vigil| vigil.abort());
        let was_running = self.sched.holding(job.task(0)).is_some();
        self.change().handle(Event::Caller(job, true));
        self.settle();
        if was_running {
            self.after_write(move |core| core.greet_caller(job));
        } else if self.sched.holding(job.task(0)).is_none() {
            let reason = self.sched.task_view(job.task(0)).and_then(|task| task.reason);
            self.callers.send(job, ToRunClient::Queued { task: job.task(0), reason });
        }
        Ok(job)
    }

    /// Tells the caller of a running task where that runs.
    pub(super) fn greet_caller(&mut self, job: JobId) {
        let Some(holding) = self.sched.holding(job.task(0)).cloned() else { return };
        if self.sched.executor(holding.executor).is_some_and(|record| record.launched_by != ExecutorOrigin::Local) {
            return self.callers.grew(job.task(0));
        }
        let holder = self.caller_name(job);
        if let Some(mut launch) = self.launch(holding.run).filter(|_| holding.stopping.is_none()) {
            launch.relay = None;
            let result_spool = self.home.result_spool(&holder);
            self.callers.send(
                job,
                ToRunClient::Granted {
                    launch: launch.into(),
                    terms: self.terms(holding.executor, holder),
                    result_spool,
                },
            );
        }
    }

    fn caller_name(&self, job: JobId) -> String {
        format!("{}-run{job}", self.prefix)
    }

    /// The supervisor is signalled, because its caller may be suspended.
    pub(super) fn stop_caller(&mut self, job: JobId) {
        self.supervisor_of(job).iter().for_each(|supervisor| process::signal(supervisor, Signal::TERM));
        self.keep_vigil(job);
    }

    /// Ends the task once the supervisor and the command's processes are gone.
    pub(super) fn keep_vigil(&mut self, job: JobId) {
        let Some(supervisor) = self.supervisor_of(job) else { return };
        let (handle, holder, grace) = (self.handle.clone(), self.caller_name(job), self.config.kill_grace);
        let vigil = async move {
            while process::is_alive(&supervisor) {
                tokio::time::sleep(process::GLANCE * 2).await;
            }
            let swept = holder.clone();
            let _ = tokio::task::spawn_blocking(move || process::sweep(&swept, grace)).await;
            handle.post(move |core| {
                for end in read_result_spool(&core.home.result_spool(&holder)) {
                    core.change().handle(Event::CallerEnded(end));
                    core.spend_legacy(&holder);
                }
                core.change().handle(Event::CallerGone(job));
            });
        };
        self.callers.0.entry(job).or_default().vigil.get_or_insert_with(|| tokio::spawn(vigil).abort_handle());
    }

    /// Tells the callers of tasks that have ended.
    pub(super) fn answer_callers(&mut self) {
        let over = |job: &JobId| self.sched.job(*job).is_none_or(|job| job.record.ended_at.is_some());
        for job in self.callers.0.keys().copied().filter(over).collect::<Vec<JobId>>() {
            let last = self.sched.job(job).and_then(|job| job.last.as_ref());
            let (code, reason) = last
                .map(|last| (last.attempt.as_ref().and_then(|attempt| attempt.exit_code), last.reason.clone()))
                .unzip();
            self.callers.send(job, ToRunClient::Over { code: code.flatten(), reason: reason.flatten() });
            self.callers.0.remove(&job);
        }
    }

    /// The core is stopping, so those that still wait never will run.
    pub(super) fn dismiss_callers(&mut self) {
        for job in self.callers.0.keys().copied().collect::<Vec<JobId>>() {
            self.callers.send(job, ToRunClient::Over { code: None, reason: Some("the core was stopped".into()) });
            self.sched.handle(Event::CallerGone(job));
        }
        self.callers.0.clear();
    }
}
