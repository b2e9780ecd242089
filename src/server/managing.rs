//! The manager's thread, and when it is polled.

use std::sync::mpsc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Core, Handle};
use crate::executor::read_result_spool;
use crate::link::Step;
use crate::manager::{AllocationReport, AllocationState, Manager};
use crate::model::{Error, ExecutorId, Promise, Shape};
use crate::sched::Event;

/// A poll that is asked for sooner than the manager's pace still waits this long after the last.
const BREATHER: Duration = Duration::from_secs(1);
/// With nothing outstanding, a cluster is still looked at this often, for late grants.
const IDLE_PACE: Duration = Duration::from_secs(300);

type Call = Box<dyn FnOnce(&mut dyn Manager, &Handle) + Send>;

pub struct Managing {
    calls: mpsc::Sender<Call>,
    pace: Duration,
    is_local: bool,
    /// `None` while a poll is under way.
    polled: Option<Instant>,
    soon: bool,
}

impl Managing {
    /// Returns it with the executors' lifetime, or why the manager can't be used.
    pub fn start(
        open: impl FnOnce() -> Result<Box<dyn Manager>, Error> + Send + 'static,
        handle: Handle,
    ) -> Result<(Self, Option<Duration>), Error> {
        let ((calls, inbox), (opened, outcome)) = (mpsc::channel::<Call>(), mpsc::channel());
        std::thread::spawn(move || match open() {
            Ok(mut manager) => {
                let _ = opened.send(Ok((manager.pace(), manager.lifetime(), manager.promise())));
                inbox.into_iter().for_each(|call| call(&mut *manager, &handle));
            }
            Err(error) => _ = opened.send(Err(error)),
        });
        let (pace, lifetime, promise) = outcome.recv().map_err(Error::failed)??;
        let polled = Instant::now().checked_sub(BREATHER).or(Some(Instant::now()));
        Ok((Self { calls, pace, is_local: promise == Promise::Instant, polled, soon: true }, lifetime))
    }

    fn call(&self, call: impl FnOnce(&mut dyn Manager, &Handle) + Send + 'static) {
        // The thread ends only with the process.
        let _ = self.calls.send(Box::new(call));
    }

    pub fn poll_soon(&mut self) {
        self.soon = true;
    }

    pub async fn close(&self) -> Result<(), Error> {
        let (closed, outcome) = oneshot::channel();
        self.call(|manager, _| _ = closed.send(manager.close()));
        outcome.await.map_err(Error::failed)?.map_err(Error::failed)
    }
}

impl Core {
    pub(super) fn ask_manager(&mut self, id: ExecutorId, shape: Shape) {
        let ask = move |manager: &mut dyn Manager, handle: &Handle| {
            let answer = manager.ask(id, &shape);
            handle.post(move |core| {
                core.change().handle(Event::Answered(id, answer));
                core.managing.poll_soon();
            });
        };
        self.when_safe(true, Box::new(|core| core.managing.call(ask)));
    }

    pub(super) fn release(&mut self, id: ExecutorId) {
        // One that fails is still there at the next poll, and is released again.
        self.managing.call(move |manager, _| {
            manager.release(id).unwrap_or_else(|error| tracing::warn!("cannot release {id}: {error}"))
        });
    }

    /// Starts a poll if one is due, and says when the next will be.
    pub(super) fn manage(&mut self) -> Option<Instant> {
        let managing = &mut self.managing;
        let pause = match (self.sched.needs_polls(), managing.soon || self.sched.is_stopping()) {
            (true, true) => managing.pace.min(BREATHER),
            (true, false) => managing.pace,
            (false, _) if managing.is_local => return None,
            (false, _) => IDLE_PACE,
        };
        let due = managing.polled? + pause;
        if due > Instant::now() {
            return Some(due);
        }
        (managing.polled, managing.soon) = (None, false);
        managing.call(|manager, handle| {
            let (reports, promise, lifetime) = (manager.poll(), manager.promise(), manager.lifetime());
            handle.post(move |core| {
                core.change().handle(Event::Lifetime(lifetime));
                core.polled(promise, reports);
            });
        });
        None
    }

    fn polled(&mut self, promise: Promise, reports: Result<Vec<AllocationReport>, String>) {
        self.managing.polled = Some(Instant::now());
        if let Ok(reports) = &reports {
            let lives = |id: &ExecutorId| {
                reports.iter().any(|seen| seen.id == *id && seen.standing == AllocationState::Granted)
            };
            for id in self.sched.awaited().into_iter().filter(|id| !lives(id)) {
                let results = read_result_spool(&self.home.result_spool(&self.holder(id)));
                self.change().handle(Event::Steps(id, results.into_iter().map(Step::Ended).collect()));
                self.spend_legacy(&self.holder(id));
            }
        }
        self.change().handle(Event::Polled(promise, reports));
    }
}
