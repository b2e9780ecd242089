//! A manager at any of the four levels of promise. It takes one call at a time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::agenda::{Agenda, Happening, ToCore};
use super::process::Process;
use super::surroundings::Surroundings;
use crate::model::{AllocationReport, AllocationState, AskError, ExecutorId, Promise, Time};
use crate::sched::tests::{HOME, findings, gpus, secs};

#[derive(Debug)]
pub enum Call {
    Ask(ExecutorId, u32),
    Release(ExecutorId),
    Poll,
}

struct Request {
    gpus: u32,
    /// The ledger can't be expected to count it: it vanished, or came after it was taken back.
    is_late: bool,
    listed_from: Time,
    process: Option<usize>,
    is_dropped: bool,
}

impl Request {
    fn is_outstanding(&self, processes: &[Process]) -> bool {
        !self.is_dropped && self.process.is_none_or(|number| !processes[number].is_gone())
    }
}

pub struct Manager {
    promise: Promise,
    lifetime: Option<Duration>,
    calls: VecDeque<Call>,
    requests: BTreeMap<ExecutorId, Request>,
    is_busy: bool,
    asked: BTreeSet<ExecutorId>,
    /// How many it grants at once during the storm.
    capacity: usize,
    isolates: bool,
    /// It may drop what has ended from its list without being told to.
    forgets: bool,
}

impl Manager {
    pub fn new(promise: Promise, lifetime: Option<Duration>, rng: &mut fastrand::Rng) -> Self {
        let (calls, requests, is_busy, asked) = Default::default();
        let (capacity, isolates, forgets) = (rng.usize(1..6), rng.bool(), rng.u8(..3) == 0);
        Self { promise, lifetime, calls, requests, is_busy, asked, capacity, isolates, forgets }
    }

    pub fn promise(&self) -> Promise {
        self.promise
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// The GPUs of each request that the ledger has to count.
    pub fn outstanding(&self, processes: &[Process]) -> Vec<(ExecutorId, u32)> {
        let counted = self.requests.iter().filter(|(_, one)| !one.is_late && one.is_outstanding(processes));
        counted.map(|(&id, request)| (id, request.gpus)).collect()
    }

    pub fn call(&mut self, call: Call, agenda: &mut Agenda) {
        self.calls.push_back(call);
        if !std::mem::replace(&mut self.is_busy, true) {
            agenda.soon(10, Happening::NextManagerCall);
        }
    }

    /// The calls that a core had not made yet die with it.
    pub fn drop_calls(&mut self) {
        self.calls.clear();
    }

    pub fn next_call(&mut self, processes: &mut Vec<Process>, world: &mut Surroundings) {
        let Some(call) = self.calls.pop_front() else { return self.is_busy = false };
        world.agenda.log(format_args!("    {call:?}"));
        let done = world.agenda.arrival();
        match call {
            Call::Ask(id, gpus) => {
                let answer = self.ask(id, gpus, processes, world);
                world.agenda.tell_core(done, ToCore::Answered(id, answer));
            }
            Call::Release(_) if world.agenda.fault(8) => {}
            Call::Release(id) => self.release(id, processes, world),
            Call::Poll => {
                let reports = if world.agenda.fault(10) {
                    Err("timed out".into())
                } else {
                    Ok(self.list(processes, &mut world.agenda))
                };
                world.agenda.tell_core(done, ToCore::Polled(reports));
            }
        }
        world.agenda.at(done, Happening::NextManagerCall);
    }

    fn ask(
        &mut self,
        id: ExecutorId,
        gpus: u32,
        processes: &mut Vec<Process>,
        world: &mut Surroundings,
    ) -> Result<(), AskError> {
        let agenda = &mut world.agenda;
        assert!(self.asked.insert(id), "rule 6: r{id} was asked for twice");
        if agenda.fault(12) {
            return Err(AskError::Refused("no such partition".into()));
        }
        let mut request = Request { gpus, is_late: false, listed_from: agenda.now(), process: None, is_dropped: false };
        let mut answer = Ok(());
        if self.promise != Promise::Instant && agenda.fault(6) {
            (answer, request.listed_from) = (Err(AskError::Unsure("timed out".into())), agenda.within(5000));
        } else if self.promise == Promise::BestEffort && agenda.fault(4) {
            (request.is_late, request.listed_from) = (true, agenda.within(60_000));
        }
        if (answer.is_err() || request.is_late) && agenda.rng.bool() {
            return answer;
        }
        let granted = request.listed_from + Duration::from_millis(agenda.rng.u64(..3000));
        self.requests.insert(id, request);
        match self.promise {
            Promise::Instant => self.grant(id, processes, world),
            _ => agenda.at(granted, Happening::Grant(id)),
        }
        answer
    }

    pub fn grant(&mut self, id: ExecutorId, processes: &mut Vec<Process>, world: &mut Surroundings) {
        let granted =
            self.requests.values().filter(|one| one.process.is_some() && one.is_outstanding(processes)).count();
        let (Some(request), agenda) = (self.requests.get_mut(&id), &mut world.agenda) else { return };
        let place = match self.promise {
            Promise::Instant => (HOME.into(), None),
            Promise::Acknowledged | Promise::BestEffort if agenda.fault(12) => return request.is_dropped = true,
            _ if agenda.stormy && granted >= self.capacity => {
                return agenda.at(agenda.now() + secs(5), Happening::Grant(id));
            }
            _ => {
                // A manager that doesn't isolate shows each executor the whole node, and may overfill it.
                let node = if agenda.stormy { agenda.rng.u64(..2) } else { 2 + id.0 };
                (
                    format!("node{node}"),
                    Some(findings(gpus(0..if self.isolates { request.gpus } else { 4 }), self.isolates)),
                )
            }
        };
        request.process = Some(processes.len());
        let mut process = Process::start(processes.len(), Some(id), place, self.lifetime, world);
        if world.agenda.fault(15) {
            process.kill(world);
        }
        processes.push(process);
    }

    fn release(&mut self, id: ExecutorId, processes: &mut [Process], world: &mut Surroundings) {
        let is_too_late = self.promise == Promise::Eventual && world.agenda.fault(3);
        let Some(request) = self.requests.get_mut(&id).filter(|one| one.listed_from <= world.agenda.now()) else {
            return;
        };
        match request.process {
            Some(number) if !processes[number].is_gone() => processes[number].release(world),
            // A container can arrive after its request was removed.
            None if is_too_late => (request.is_late, request.listed_from) = (true, world.agenda.within(20_000)),
            _ => drop(self.requests.remove(&id)),
        }
    }

    fn list(&mut self, processes: &[Process], agenda: &mut Agenda) -> Vec<AllocationReport> {
        let mut reports = Vec::new();
        self.requests.retain(|&id, request| {
            if request.process.is_none() && request.listed_from > agenda.now() {
                return true;
            }
            let state = match (request.is_outstanding(processes), request.process) {
                (false, _) => AllocationState::Ended("it ended".into()),
                (true, Some(_)) => AllocationState::Granted,
                (true, None) => AllocationState::Waiting("Resources".into()),
            };
            reports.push(AllocationReport { id, origin: "job".into(), standing: state });
            request.is_outstanding(processes)
                || !(self.promise == Promise::Instant || (self.forgets && agenda.rng.bool()))
        });
        reports
    }
}
