//! The pretend clock, the dice, and what is going to happen.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::api::Command;
use crate::executor::machine::Input;
use crate::link::{Call, Cause, FromExecutor, FromRunClient, ToRunClient};
use crate::model::{AllocationReport, AskError, ExecutorId, JobId, Run, Time};
use crate::sched::Event;

const EPOCH: Time = Time(1_000_000_000);

#[derive(Debug)]
pub enum ToCore {
    Event(Event),
    Command(Command),
    Executor(usize, FromExecutor),
    Call(usize, Box<Call>),
    Client(usize, FromRunClient),
    /// The link closed, or has been silent for this long.
    Closed(usize, Duration),
    Answered(ExecutorId, Result<(), AskError>),
    Polled(Result<Vec<AllocationReport>, String>),
    Synced(u64),
    WatchClient(JobId, usize),
    Wake,
}

#[derive(Debug)]
pub enum ToProcess {
    Connect,
    /// What arrives on a link.
    Link(usize, Input),
    Machine(Input),
    Finished(Run, Cause),
    /// It was killed, and its supervisors have cleared its tasks.
    Cleared,
}

#[derive(Debug)]
pub enum ToClient {
    Connect,
    /// `None` when the link closes.
    Link(usize, Option<ToRunClient>),
    Finished(Cause),
    Terminate,
}

#[derive(Debug)]
pub enum Happening {
    /// For the core of this life only.
    Core(u32, ToCore),
    Boot,
    DiskHasRoom,
    Process(usize, ToProcess),
    Client(usize, ToClient),
    NextManagerCall,
    Grant(ExecutorId),
    Operator,
}

pub struct Agenda {
    pub rng: Rng,
    /// Faults happen only during the storm.
    pub stormy: bool,
    /// Which core this is, counting from 1, and whether it is running.
    pub life: u32,
    pub is_core_up: bool,
    now: Time,
    planned: BTreeMap<(Time, u64), Happening>,
    count: u64,
    trace: bool,
}

impl Agenda {
    pub fn new(rng: Rng, trace: bool) -> Self {
        Self { rng, stormy: true, life: 0, is_core_up: false, now: EPOCH, planned: BTreeMap::new(), count: 0, trace }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn pop(&mut self) -> Happening {
        let ((moment, _), happening) = self.planned.pop_first().unwrap();
        self.now = moment;
        self.log(format_args!("{happening:?}"));
        happening
    }

    /// Whether an executor's message arrives in this very moment too, and so joins the core's batch.
    pub fn batch_goes_on(&self) -> bool {
        let next = self.planned.first_key_value().filter(|((moment, _), _)| *moment == self.now);
        matches!(next, Some((_, Happening::Core(life, ToCore::Executor(_, FromExecutor::Steps(_))))) if *life == self.life)
    }

    pub fn at(&mut self, moment: Time, happening: Happening) {
        self.count += 1;
        self.planned.insert((moment.max(self.now), self.count), happening);
    }

    pub fn within(&mut self, millis: u64) -> Time {
        self.now + Duration::from_millis(self.rng.u64(..=millis))
    }

    pub fn soon(&mut self, millis: u64, happening: Happening) {
        let moment = self.within(millis);
        self.at(moment, happening);
    }

    pub fn tell_core(&mut self, moment: Time, input: ToCore) {
        self.at(moment, Happening::Core(self.life, input));
    }

    /// True once in `odds` times, and never in the calm.
    pub fn fault(&mut self, odds: u32) -> bool {
        self.stormy && self.rng.u32(..odds) == 0
    }

    /// When a message that is sent now arrives.
    pub fn arrival(&mut self) -> Time {
        let most = if self.fault(10) { 1500 } else { 20 };
        self.within(most)
    }

    pub fn log(&self, line: std::fmt::Arguments) {
        if self.trace {
            println!("{:>8} {line}", self.now.0 - EPOCH.0);
        }
    }
}
