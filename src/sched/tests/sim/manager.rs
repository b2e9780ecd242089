//! A manager at any of the four levels of promise. It takes one call at a time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;

use super::core::Input as ToCore;
use super::executor::Process;
use super::{Happening, World, secs};
use crate::model::{AllocationReport, AllocationState, AskError, ExecutorId, Promise, Time};
use crate::sched::Event;
use crate::sched::tests::{HOME, findings, gpus};

#[derive(Debug)]
pub enum Call {
    Ask(ExecutorId, u32),
    Release(ExecutorId),
    Poll,
}

#[derive(Debug)]
pub enum Input {
    NextCall,
    Grant(ExecutorId),
}

pub struct Request {
    pub gpus: u32,
    /// The ledger can't be expected to count it: it vanished, or came after it was taken back.
    pub late: bool,
    listed_from: Time,
    process: Option<usize>,
    dropped: bool,
}

pub struct Manager {
    pub promise: Promise,
    pub calls: VecDeque<Call>,
    pub requests: BTreeMap<ExecutorId, Request>,
    busy: bool,
    asked: BTreeSet<ExecutorId>,
    /// How many it grants at once during the storm.
    capacity: usize,
    isolates: bool,
    /// It may drop what has ended from its list without being told to.
    forgets: bool,
}

impl Manager {
    pub fn new(promise: Promise, rng: &mut Rng) -> Self {
        let (calls, requests, asked) = Default::default();
        let forgets = rng.get_seed().is_multiple_of(3);
        Self { forgets, promise, calls, requests, busy: false, asked, capacity: rng.usize(1..6), isolates: rng.bool() }
    }
}

impl World {
    pub fn call_manager(&mut self, call: Call) {
        self.manager.calls.push_back(call);
        if !std::mem::replace(&mut self.manager.busy, true) {
            self.soon(10, Happening::Manager(Input::NextCall));
        }
    }

    pub fn is_outstanding(&self, request: &Request) -> bool {
        !request.dropped && request.process.is_none_or(|number| !self.processes[number].is_gone())
    }

    pub fn manage(&mut self, input: Input) {
        if let Input::Grant(id) = input {
            return self.grant(id);
        }
        let Some(call) = self.manager.calls.pop_front() else { return self.manager.busy = false };
        self.log(format_args!("    {call:?}"));
        let done = self.arrival();
        match call {
            Call::Ask(id, gpus) => {
                let answer = Event::Answered(id, self.ask(id, gpus));
                self.post(done, ToCore::Event(answer.clone()));
                if self.fault(10) {
                    self.post(done + secs(1), ToCore::Event(answer));
                }
            }
            Call::Release(_) if self.fault(8) => {}
            Call::Release(id) => self.release(id),
            Call::Poll => {
                let reports = if self.fault(10) { Err("timed out".into()) } else { Ok(self.list()) };
                self.post(done, ToCore::Polled(self.manager.promise, reports));
            }
        }
        self.at(done, Happening::Manager(Input::NextCall));
    }

    fn ask(&mut self, id: ExecutorId, gpus: u32) -> Result<(), AskError> {
        assert!(self.manager.asked.insert(id), "rule 6: r{id} was asked for twice");
        if self.fault(12) {
            return Err(AskError::Refused("no such partition".into()));
        }
        let (promise, mut request) =
            (self.manager.promise, Request { gpus, late: false, listed_from: self.now, process: None, dropped: false });
        let mut answer = Ok(());
        if promise != Promise::Instant && self.fault(6) {
            answer = Err(AskError::Unsure("timed out".into()));
            request.listed_from = self.within(5000);
            if self.rng.bool() {
                return answer;
            }
        } else if promise == Promise::BestEffort && self.fault(4) {
            (request.late, request.listed_from) = (true, self.within(60_000));
            if self.rng.bool() {
                return answer;
            }
        }
        let granted = request.listed_from + self.within(3000).since(self.now);
        self.manager.requests.insert(id, request);
        self.check_manager();
        match promise {
            Promise::Instant => self.grant(id),
            _ => self.at(granted, Happening::Manager(Input::Grant(id))),
        }
        answer
    }

    fn grant(&mut self, id: ExecutorId) {
        let Some(count) = self.manager.requests.get(&id).map(|request| request.gpus) else { return };
        let granted = self.manager.requests.values().filter(|one| one.process.is_some() && self.is_outstanding(one));
        let process = match (self.manager.promise, granted.count()) {
            (Promise::Instant, _) => Process::new(Some(id), HOME.into(), None),
            (Promise::Acknowledged | Promise::BestEffort, _) if self.fault(12) => {
                return self.manager.requests.get_mut(&id).unwrap().dropped = true;
            }
            (_, granted) if self.stormy && granted >= self.manager.capacity => {
                return self.at(self.now + secs(5), Happening::Manager(Input::Grant(id)));
            }
            _ => {
                // One that doesn't isolate shows each executor the whole node, and may overfill it.
                let isolated = self.manager.isolates;
                let node = if self.stormy { self.rng.u64(..2) } else { 2 + id.0 };
                let found = findings(gpus(0..if isolated { count } else { 4 }), isolated);
                let mut process = Process::new(Some(id), format!("node{node}"), Some(found));
                process.expires = self.rules.lifetime.map(|life| self.now + life);
                process
            }
        };
        let number = self.spawn(process);
        self.manager.requests.get_mut(&id).unwrap().process = Some(number);
        if self.fault(15) {
            self.kill(number);
        }
    }

    fn release(&mut self, id: ExecutorId) {
        let too_late = self.manager.promise == Promise::Eventual && self.fault(3);
        let (now, reappears) = (self.now, self.within(20_000));
        let Some(request) = self.manager.requests.get_mut(&id).filter(|request| request.listed_from <= now) else {
            return;
        };
        match request.process {
            Some(number) if !self.processes[number].is_gone() => {
                self.check_may_end(number);
                self.kill(number);
            }
            // A container can arrive after its request was removed.
            None if too_late => (request.late, request.listed_from) = (true, reappears),
            _ => drop(self.manager.requests.remove(&id)),
        }
    }

    fn list(&mut self) -> Vec<AllocationReport> {
        let listed =
            self.manager.requests.iter().filter(|(_, one)| one.process.is_some() || one.listed_from <= self.now);
        let report = |(&id, request): (&ExecutorId, &Request)| {
            let standing = match (self.is_outstanding(request), request.process) {
                (false, _) => AllocationState::Ended("it ended".into()),
                (true, Some(_)) => AllocationState::Granted,
                (true, None) => AllocationState::Waiting("Resources".into()),
            };
            AllocationReport { id, origin: "job".into(), standing }
        };
        let reports: Vec<AllocationReport> = listed.map(report).collect();
        for seen in reports.iter().filter(|seen| matches!(seen.standing, AllocationState::Ended(_))) {
            if self.manager.promise == Promise::Instant || (self.rng.bool() && self.manager.forgets) {
                self.manager.requests.remove(&seen.id);
            }
        }
        reports
    }
}
