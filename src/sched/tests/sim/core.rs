//! The server around the scheduler: what it sends at once, and what waits for a write.

use std::collections::{BTreeMap, BTreeSet};

use super::executor::{self, Down};
use super::manager::Call;
use super::{Happening, Plant, World, secs};
use crate::api::{Command, Submission};
use crate::link::{FromExecutor, Hello, Step};
use crate::model::{AllocationReport, AllocationState, ExecutorId, GPU, JobId, Promise, Time};
use crate::record::{ExecutorOrigin, Phase};
use crate::sched::{Effect, Event, Sched};

#[derive(Debug)]
pub enum Input {
    Event(Event),
    Command(Command),
    Heard(usize, FromExecutor),
    /// The link closed, or has been silent since then.
    Closed(usize, Time),
    Polled(Promise, Result<Vec<AllocationReport>, String>),
    Called(JobId),
    HungUp(JobId),
    Write,
    Synced(Vec<Deferred>),
    Wake,
}

#[derive(Debug)]
pub enum Deferred {
    Send(usize, Down),
    Greet(JobId),
    Manager(Call),
    /// Waits for a sync too.
    Safe(Box<Deferred>),
}

pub struct Core {
    pub sched: Sched,
    links: BTreeMap<ExecutorId, usize>,
    until_written: Vec<Deferred>,
    write_planned: bool,
    wake: Option<Time>,
    alarm: Option<Time>,
    unsettled: bool,
    /// `None` while a poll is under way.
    polled: Option<Time>,
    pub vigils: BTreeSet<JobId>,
}

impl World {
    pub fn core(&mut self) -> &mut Core {
        self.core.as_mut().unwrap()
    }

    pub fn sched(&self) -> &Sched {
        &self.core.as_ref().unwrap().sched
    }

    pub fn change(&mut self) -> &mut Sched {
        let (now, core) = (self.now, self.core());
        core.unsettled = true;
        core.sched.advance(now);
        &mut core.sched
    }

    pub fn post(&mut self, moment: Time, input: Input) {
        self.at(moment, Happening::Core(self.lives, input));
    }

    pub fn boot(&mut self) {
        let mut saved = self.disk.load();
        match self.plant {
            Some(Plant::ForgetRunningTasks) => saved.holdings.clear(),
            Some(Plant::ForgetAJob) => drop(saved.jobs.pop()),
            Some(Plant::ForgetRequests) => saved.executors.retain(|record| record.phase != Phase::Asked),
            _ => {}
        }
        let resettled = self.fault(10);
        let sched = Sched::restore(self.rules.clone(), saved, resettled, self.now);
        self.lives += 1;
        self.core = Some(Core {
            vigils: sched.jobs().filter(|job| job.record.caller.is_some()).map(|job| job.record.id).collect(),
            sched,
            links: BTreeMap::new(),
            until_written: Vec::new(),
            write_planned: false,
            wake: None,
            alarm: None,
            unsettled: true,
            polled: Some(Time(0)),
        });
        self.check_restored();
        self.report_devices();
        self.turn();
    }

    pub fn crash(&mut self, downtime: u64) {
        self.core = None;
        self.manager.calls.clear();
        (0..self.links.len()).for_each(|link| self.close(link));
        self.strand_callers();
        self.soon(downtime, Happening::Boot);
    }

    pub fn serve(&mut self, input: Input) {
        match input {
            Input::Event(event @ Event::CallerEnded(_)) => {
                self.change().handle(event);
                self.write();
            }
            Input::Event(event) => {
                self.truth.witness(&event);
                self.change().handle(event);
            }
            Input::Command(command) => self.command(command),
            Input::Heard(link, FromExecutor::Hello(hello)) => self.register(link, *hello),
            Input::Heard(link, message) => self.hear(link, message),
            Input::Closed(link, heard) => {
                if let Some(id) = self.owner(link) {
                    self.core().links.remove(&id);
                    self.change().handle(Event::Disconnected(id, heard));
                }
            }
            Input::Polled(promise, reports) => self.polled(promise, reports),
            Input::Called(job) => self.take_call(job),
            Input::HungUp(job) => {
                self.change().handle(Event::Caller(job, false));
                self.core().vigils.insert(job);
            }
            Input::Write => {
                self.core().write_planned = false;
                // A full disk.
                if self.fault(20) {
                    assert!(self.core().sched.store(|_| Err(())).is_err());
                } else {
                    self.write();
                    let waiting = std::mem::take(&mut self.core().until_written);
                    self.release_gate(waiting);
                }
            }
            Input::Synced(waiting) => self.release_gate(waiting),
            Input::Wake => {}
        }
        // What arrives together is one batch.
        let next = self.agenda.first_key_value();
        if !matches!(next, Some(((at, _), Happening::Core(life, _))) if (*at, *life) == (self.now, self.lives)) {
            self.turn();
        }
    }

    /// One pass of the core's loop.
    pub fn turn(&mut self) {
        self.keep_vigils();
        let (now, core) = (self.now, self.core());
        core.unsettled |= core.alarm.is_some_and(|alarm| alarm <= now);
        self.settle();
        let core = self.core();
        if !core.write_planned && (core.sched.is_dirty() || !core.until_written.is_empty()) {
            core.write_planned = true;
            let moment = self.within(300);
            self.post(moment, Input::Write);
        }
        let pace = match (self.sched().needs_polls(), self.rules.launched_by) {
            (true, ExecutorOrigin::Local) => Some(secs(1)),
            (true, _) => Some(secs(6)),
            (false, ExecutorOrigin::Local) => None,
            (false, _) => Some(secs(300)),
        };
        let mut poll = self.core().polled.zip(pace).map(|(polled, pace)| polled + pace);
        if poll.take_if(|due| *due <= now).is_some() {
            self.core().polled = None;
            self.call_manager(Call::Poll);
        }
        let core = self.core();
        if let Some(wake) = [poll, core.alarm].into_iter().flatten().min()
            && core.wake.is_none_or(|planned| planned <= now || wake < planned)
        {
            core.wake = Some(wake);
            self.post(wake, Input::Wake);
        }
    }

    pub fn settle(&mut self) {
        if !self.core().unsettled {
            return;
        }
        let alarm = self.change().settle();
        assert!(alarm.is_none_or(|alarm| alarm > self.now), "the scheduler spins");
        (self.core().alarm, self.core().unsettled) = (alarm, false);
        for effect in self.core().sched.take_effects() {
            self.log(format_args!("    {effect:?}"));
            self.check_effect(&effect);
            self.carry_out(effect);
        }
        self.check_books();
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Start(id, mut run) => {
                if self.plant == Some(Plant::StartOnTheFirstGpu) {
                    run.addresses.values_mut().for_each(|all| all[0] = "0".into());
                }
                self.send(id, Down::Start(run));
            }
            Effect::Prefetch(id, run) => self.send(id, Down::Prefetch(run)),
            Effect::Revoke(id, epoch) => self.send(id, Down::Revoke(epoch)),
            Effect::Stop(id, task) => self.send(id, Down::Stop(task)),
            Effect::Exit(id) => self.send(id, Down::Exit),
            Effect::Grant(_, run) => self.defer(Deferred::Greet(run.task.job)),
            Effect::StopCaller(job) => self.stop_caller(job),
            Effect::Ask(id, shape) => self.when_safe(Deferred::Manager(Call::Ask(id, shape.count(GPU)))),
            Effect::Release(_) if self.plant == Some(Plant::NeverRelease) => {}
            Effect::Release(id) => self.call_manager(Call::Release(id)),
        }
    }

    pub fn defer(&mut self, action: Deferred) {
        self.core().until_written.push(action);
    }

    fn when_safe(&mut self, action: Deferred) {
        self.defer(Deferred::Safe(action.into()));
    }

    fn release_gate(&mut self, waiting: Vec<Deferred>) {
        let mut unsynced = Vec::new();
        for action in waiting {
            match action {
                Deferred::Send(link, message) => self.send_down(link, message),
                Deferred::Greet(job) => self.greet_caller(job),
                Deferred::Manager(call) => self.call_manager(call),
                Deferred::Safe(action) => unsynced.push(*action),
            }
        }
        if !unsynced.is_empty() {
            let moment = self.arrival();
            self.post(moment, Input::Synced(unsynced));
        }
    }

    fn write(&mut self) {
        let (sched, disk) = (&mut self.core.as_mut().unwrap().sched, &mut self.disk);
        if sched.is_dirty() {
            sched.advance(self.now);
            disk.store(sched);
        }
    }

    fn send(&mut self, id: ExecutorId, message: Down) {
        let Some(&link) = self.core().links.get(&id) else { return };
        if self.sched().executor(id).is_some_and(|record| record.launched_by == ExecutorOrigin::Local) {
            self.send_down(link, message);
        } else {
            self.defer(Deferred::Send(link, message));
        }
    }

    fn owner(&mut self, link: usize) -> Option<ExecutorId> {
        self.core().links.iter().find(|(_, current)| **current == link).map(|(id, _)| *id)
    }

    fn register(&mut self, link: usize, hello: Hello) {
        self.settle();
        let results = hello.results.len();
        match self.change().register(hello) {
            Ok(id) => {
                self.core().links.insert(id, link);
                self.send(id, Down::Welcome(id));
                self.confirm(link, results);
            }
            Err(why) => self.send_down(link, Down::Refused(why)),
        }
    }

    fn confirm(&mut self, link: usize, results: usize) {
        if results > 0 && self.plant == Some(Plant::ConfirmBeforeStoring) {
            self.send_down(link, Down::Stored(results));
        } else if results > 0 {
            self.when_safe(Deferred::Send(link, Down::Stored(results)));
        }
    }

    fn hear(&mut self, link: usize, message: FromExecutor) {
        let Some(id) = self.owner(link) else { return };
        let event = match message {
            FromExecutor::Steps(steps) => {
                let ends: Vec<Step> = steps.iter().filter(|step| matches!(step, Step::Ended(_))).cloned().collect();
                self.confirm(link, ends.len());
                if self.fault(8) {
                    let late = self.within(5000);
                    self.post(late, Input::Event(Event::Steps(id, ends)));
                }
                Event::Steps(id, steps)
            }
            FromExecutor::Revoked(epoch) => Event::Revoked(id, epoch),
            FromExecutor::Leaving => Event::Leaving(id),
            FromExecutor::Goodbye => Event::Goodbye(id),
            other => panic!("the model never sends {other:?}"),
        };
        self.change().handle(event);
    }

    fn polled(&mut self, promise: Promise, reports: Result<Vec<AllocationReport>, String>) {
        self.core().polled = Some(self.now);
        if let Ok(reports) = &reports {
            for id in self.sched().awaited() {
                if !reports.iter().any(|seen| seen.id == id && seen.standing == AllocationState::Granted) {
                    let result_spool = executor::result_spool(&self.processes, id);
                    self.change().handle(Event::Steps(id, result_spool));
                }
            }
        }
        self.change().handle(Event::Polled(promise, reports));
    }

    pub fn recall(&mut self, jobs: impl IntoIterator<Item = JobId>) {
        for id in jobs {
            if let Some(history) = self.disk.jobs.get(&id).filter(|_| self.sched().job(id).is_none()).cloned() {
                self.change().enqueue(history);
            }
        }
    }

    pub fn submit(&mut self, submission: &Submission, with_caller: bool) -> Option<JobId> {
        self.recall(submission.after.iter().map(|selector| selector.job));
        let supervisor = with_caller.then(|| crate::model::ProcessId { pid: 1, started: 1, boot: String::new() });
        let job = self.change().admit(submission, supervisor).ok()?;
        let id = job.record.id;
        self.log(format_args!("submit {:?} {:?}", job.indices, job.record));
        assert!(self.disk.jobs.insert(id, job.clone()).is_none(), "rule 5: the id of job {id} is used twice");
        self.truth.acknowledge(&job);
        self.change().enqueue(job);
        Some(id)
    }

    pub fn command(&mut self, command: Command) {
        self.recall(Sched::mentioned(&command));
        self.recall(self.sched().followed(&command));
        let leave = self.leave_given_by(&command);
        let reply = self.change().command(&command);
        self.log(format_args!("{command:?}: {reply:?}"));
        if reply.is_ok() {
            self.grant_leave(leave);
            self.check_books();
            self.settle();
            self.write();
        }
    }
}
