//! The core's side of each executor's link.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use tokio::time::timeout;

use super::{Core, Handle};
use crate::channel::{Inbox, Outbox};
use crate::executor::supervisor::open_log;
use crate::link::{Blob, FromExecutor, Hello, Launch, Step, ToExecutor, Welcome};
use crate::model::{Error, ExecutorId, LogId, Run};
use crate::record::ExecutorOrigin;
use crate::sched::Event;

const HELLO_WITHIN: Duration = Duration::from_secs(30);

type Link = Outbox<ToExecutor>;

/// `on_host` says that the link came through the owner's socket.
pub async fn serve(handle: Handle, mut inbox: Inbox<FromExecutor>, link: Link, on_host: bool) {
    let Ok(Ok(FromExecutor::Hello(hello))) = timeout(HELLO_WITHIN, inbox.receive()).await else { return };
    if hello.found.is_none() && !on_host {
        return link.send(ToExecutor::Refused("only the core starts local executors".into()));
    }
    let theirs = link.clone();
    let (id, patience) = match handle.ask(move |core| core.register(*hello, theirs)).await {
        Ok(welcomed) => welcomed,
        Err(error) if error.kind == crate::model::ErrorKind::Unreachable => return,
        Err(error) => return link.send(ToExecutor::Refused(error.message)),
    };
    let silence = loop {
        let message = match patience {
            Some(patience) => timeout(patience, inbox.receive()).await.map_err(|_| patience),
            None => Ok(inbox.receive().await),
        };
        let link = link.clone();
        match message {
            Ok(Ok(FromExecutor::Beat)) => link.send(ToExecutor::Beat),
            Ok(Ok(FromExecutor::Flush)) => link.send(ToExecutor::Flushed),
            // Waited for, so that a fast log backs up on its own host and not in this one's memory.
            Ok(Ok(message @ FromExecutor::Output { .. })) => drop(
                handle
                    .ask(move |core| {
                        core.hear(id, &link, message);
                        Ok(())
                    })
                    .await,
            ),
            Ok(Ok(message)) => handle.post(move |core| core.hear(id, &link, message)),
            Ok(Err(_)) => break Duration::ZERO,
            Err(silence) => break silence,
        }
    };
    handle.post(move |core| {
        if core.is_current(id, &link) {
            core.executors.remove(&id);
            let heard = core.clock.now() - silence;
            core.change().handle(Event::Disconnected(id, heard));
            core.managing.poll_soon();
        }
    });
}

impl Core {
    fn is_current(&self, id: ExecutorId, link: &Link) -> bool {
        self.executors.get(&id).is_some_and(|current| current.is(link))
    }

    pub(super) fn send(&mut self, id: ExecutorId, message: ToExecutor) {
        let Some(link) = self.executors.get(&id).cloned() else { return };
        if self.sched.executor(id).is_some_and(|record| record.launched_by == ExecutorOrigin::Local) {
            return link.send(message);
        }
        // A remote executor may be out of reach when the core restarts, so the store must know all
        // that it has been told. Everything waits, so that nothing overtakes a start.
        self.after_write(move |_| link.send(message));
    }

    pub(super) fn start_on(&mut self, id: ExecutorId, launch: Launch) {
        let job = launch.run.task.job;
        self.send(id, ToExecutor::Start(launch));
        if self.callers.input(job).is_some() {
            self.after_write(move |core| core.greet_caller(job));
        }
    }

    /// Returns its id, and how long it may be silent.
    fn register(&mut self, hello: Hello, link: Link) -> Result<(ExecutorId, Option<Duration>), Error> {
        // Whatever was decided for an earlier link of the same executor goes out on that one.
        self.settle();
        if self.sched.comes_early(&hello) {
            self.managing.poll_soon();
            return Err(Error::unreachable("its cards are not known to be free yet"));
        }
        let logs = hello.running.iter().flat_map(Run::logs);
        let shipped = logs
            .map(|log| (log, std::fs::metadata(self.home.logs().join(log.file())).map_or(0, |file| file.len())))
            .collect();
        let (results, remote) = (hello.results.len(), hello.found.is_some());
        let id = self.change().register(hello).map_err(Error::refused)?;
        self.executors.insert(id, link.clone());
        let welcome = Welcome {
            terms: self.terms(id, self.holder(id)),
            resources: self.sched.executor(id).map(|record| record.resources.clone()).unwrap_or_default(),
            heartbeat_timeout: self.config.heartbeat_timeout,
            orphan_timeout: self.config.orphan_timeout,
            shipped,
        };
        self.send(id, ToExecutor::Welcome(welcome.into()));
        self.confirm(link, results);
        if !remote && results > 0 {
            self.spend_legacy(&self.holder(id));
        }
        Ok((id, remote.then_some(self.config.heartbeat_timeout)))
    }

    pub(super) fn holder(&self, id: ExecutorId) -> String {
        id.under(&self.prefix)
    }

    /// Removes a file of results once they are safe in the store.
    pub(super) fn spend_legacy(&mut self, holder: &str) {
        let path = self.home.result_spool(holder);
        self.when_safe(false, Box::new(|_| _ = std::fs::remove_file(path)));
    }

    fn confirm(&mut self, link: Link, results: usize) {
        if results > 0 {
            self.when_safe(self.sched.is_stopping(), Box::new(move |_| link.send(ToExecutor::Stored(results))));
        }
    }

    fn hear(&mut self, id: ExecutorId, link: &Link, message: FromExecutor) {
        if !self.is_current(id, link) {
            return;
        }
        let event = match message {
            FromExecutor::Steps(steps) => {
                self.confirm(link.clone(), steps.iter().filter(|step| matches!(step, Step::Ended(_))).count());
                Event::Steps(id, steps)
            }
            FromExecutor::Revoked(epoch) => Event::Revoked(id, epoch),
            FromExecutor::Readings(readings) => Event::Readings(Some(id), readings),
            FromExecutor::Leaving => Event::Leaving(id),
            FromExecutor::Goodbye => Event::Goodbye(id),
            FromExecutor::Output { log, offset, bytes } => return self.append(id, log, offset, bytes),
            FromExecutor::Fed(task) => return self.callers.fed(task.job),
            FromExecutor::Hello(_) | FromExecutor::Leases(_) | FromExecutor::Flush | FromExecutor::Beat => return,
        };
        self.change().handle(event);
    }

    fn append(&mut self, id: ExecutorId, log: LogId, offset: u64, bytes: Blob) {
        if !self
            .sched
            .holding(log.task)
            .is_some_and(|holding| holding.executor == id && holding.run.attempt == log.attempt)
        {
            return;
        }
        match open_log(&self.home.logs().join(log.file())).and_then(|file| file.write_all_at(&bytes.0, offset)) {
            Ok(()) => self.callers.grew(log.task),
            Err(error) => self.warn(format!("the log of task {} is incomplete: {error}", log.task)),
        }
    }
}
