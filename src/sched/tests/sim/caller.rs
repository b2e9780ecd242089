//! The callers of `gpudeck run`, and the core's side of them.

use super::core::{Deferred, Input as ToCore};
use super::{Happening, World, secs};
use crate::link::{Cause, End};
use crate::model::{JobId, Run};
use crate::record::ExecutorOrigin;
use crate::sched::Event;

#[derive(Debug)]
pub enum Input {
    Dial,
    Granted(Run),
    Finished(Cause),
    Killed,
}

#[derive(Default)]
pub struct Caller {
    pub running: Option<Run>,
    linked: bool,
    /// Its supervisor has gone, or will with its command.
    ending: bool,
    result_spool: Option<End>,
}

impl World {
    pub fn call(&mut self, job: JobId, input: Input) {
        let caller = self.callers.get_mut(&job).unwrap();
        match input {
            Input::Dial if caller.ending => {}
            Input::Dial if self.core.is_none() => self.at(self.now + secs(2), Happening::Caller(job, Input::Dial)),
            Input::Dial => self.post(self.now, ToCore::Called(job)),
            Input::Granted(run) if !caller.ending && caller.running.is_none() => {
                self.check_start(run.task);
                self.callers.get_mut(&job).unwrap().running = Some(run);
                self.check_shares();
                self.soon(8000, Happening::Caller(job, Input::Finished(Cause::Exit)));
            }
            Input::Granted(_) => {}
            Input::Finished(cause) => self.hang_up(job, cause),
            Input::Killed => {
                self.truth.allow_stop(job.task(0));
                self.signal(job);
            }
        }
    }

    fn signal(&mut self, job: JobId) {
        self.callers.get_mut(&job).unwrap().ending = true;
        self.soon(2000, Happening::Caller(job, Input::Finished(Cause::Stopped)));
    }

    fn hang_up(&mut self, job: JobId, cause: Cause) {
        let end = self.callers.get_mut(&job).unwrap().running.take().map(|run| self.end(run, cause));
        let caller = self.callers.get_mut(&job).unwrap();
        caller.ending = true;
        if std::mem::take(&mut caller.linked) {
            let moment = self.arrival();
            end.into_iter().for_each(|end| self.post(moment, ToCore::Event(Event::CallerEnded(end))));
            self.post(moment, ToCore::HungUp(job));
        } else {
            caller.result_spool = caller.result_spool.take().or(end);
            self.post(self.now, ToCore::Wake);
        }
    }

    pub fn strand_callers(&mut self) {
        for job in self.callers.keys().copied().collect::<Vec<_>>() {
            if std::mem::take(&mut self.callers.get_mut(&job).unwrap().linked) {
                self.soon(2000, Happening::Caller(job, Input::Dial));
            }
        }
    }

    pub fn take_call(&mut self, job: JobId) {
        self.callers.entry(job).or_default().linked = true;
        self.recall([job]);
        self.change().handle(Event::Caller(job, true));
        if self.sched().holding(job.task(0)).is_some() {
            self.defer(Deferred::Greet(job));
        }
    }

    pub fn greet_caller(&mut self, job: JobId) {
        let sched = self.sched();
        if let Some(holding) = sched.holding(job.task(0)).cloned()
            && sched.executor(holding.executor).is_some_and(|record| record.launched_by == ExecutorOrigin::Local)
            && holding.stopping.is_none()
            && self.callers[&job].linked
        {
            let moment = self.arrival();
            self.at(moment, Happening::Caller(job, Input::Granted(holding.run)));
        }
    }

    pub fn stop_caller(&mut self, job: JobId) {
        self.signal(job);
        self.core().vigils.insert(job);
    }

    pub fn keep_vigils(&mut self) {
        for job in self.core().vigils.clone() {
            let caller = &self.callers[&job];
            if caller.ending && caller.running.is_none() {
                caller.result_spool.clone().into_iter().for_each(|end| self.change().handle(Event::CallerEnded(end)));
                self.change().handle(Event::CallerGone(job));
                self.core().vigils.remove(&job);
            }
        }
    }
}
