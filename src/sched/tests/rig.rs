//! A scheduler that a test drives by hand.

use super::sim::Disk;
use super::{HOME, findings, gpus, hello, secs};
use crate::api::{Command, Selection, Snapshot, Submission};
use crate::link::{Cause, End, Step};
use crate::model::{
    AllocationReport, AllocationState, Error, ExecutorId, GPU, JobId, Promise, TaskId, TaskState, Time,
};
use crate::record::ExecutorOrigin;
use crate::sched::{Effect, Event, Rules, Sched};

pub struct Rig {
    pub sched: Sched,
    pub disk: Disk,
    /// Whether each request is granted, and registers, at once.
    pub grants: bool,
    pub effects: Vec<Effect>,
}

pub fn task(text: &str) -> TaskId {
    text.parse().unwrap()
}

pub fn ids(text: &str) -> Vec<String> {
    text.split(' ').map(String::from).collect()
}

impl Rig {
    pub fn new(rules: Rules, grants: bool) -> Self {
        let sched = Sched::restore(rules, Default::default(), false, Time(1_000_000));
        let mut rig = Self { sched, disk: Disk::default(), grants, effects: Vec::new() };
        rig.sched.go_without_readings();
        rig.settle();
        rig
    }

    /// A new core, from what is stored.
    pub fn restart(&mut self) {
        self.sched = Sched::restore(self.sched.rules.clone(), self.disk.load(), false, self.sched.now);
        self.sched.go_without_readings();
        self.settle();
    }

    pub fn settle(&mut self) {
        self.sched.settle();
        self.sched.audit();
        let effects = self.sched.take_effects();
        self.effects.extend(effects.clone());
        for effect in effects {
            if let (Effect::Ask(id, _), true) = (effect, self.grants) {
                self.sched.handle(Event::Answered(id, Ok(())));
                self.arrive(id).unwrap();
            }
        }
    }

    /// The executor of a request registers.
    pub fn arrive(&mut self, id: ExecutorId) -> Result<ExecutorId, String> {
        let count = self.sched.executor(id).map_or(1, |record| record.shape.count(GPU));
        let found = (self.sched.rules.launched_by != ExecutorOrigin::Local).then(|| findings(gpus(0..count), true));
        let result = self.sched.register(hello(Some(id), id, HOME, found));
        self.settle();
        result
    }

    pub fn tell(&mut self, event: Event) {
        self.sched.handle(event);
        self.settle();
    }

    pub fn wait(&mut self, seconds: u64) {
        self.sched.advance(self.sched.now + secs(seconds));
        self.settle();
    }

    pub fn submit(&mut self, submission: Submission) -> Result<JobId, Error> {
        let job = self.sched.admit(&submission, None)?;
        let id = job.record.id;
        self.disk.jobs.insert(id, job.clone());
        self.sched.enqueue(job);
        self.settle();
        Ok(id)
    }

    pub fn command(&mut self, command: Command) -> Result<String, String> {
        let reply = self.sched.command(&command);
        self.settle();
        reply.map(|reply| reply.message).map_err(|fault| fault.message)
    }

    pub fn end(&mut self, task: TaskId, code: i32) {
        let holding = self.sched.holding(task).unwrap_or_else(|| panic!("{task} is not running")).clone();
        let end = End { run: holding.run, lasted_ms: 0, code, cause: Cause::Exit, log_error: None };
        self.tell(Event::Steps(holding.executor, vec![Step::Ended(end)]));
    }

    pub fn poll(&mut self, promise: Promise, listed: &[(u64, AllocationState)]) {
        let seen = |(id, standing): (u64, AllocationState)| AllocationReport {
            id: ExecutorId(id),
            origin: "job".into(),
            standing,
        };
        self.tell(Event::Polled(promise, Ok(listed.iter().cloned().map(seen).collect())));
    }

    /// Its link closes, and its manager lists only the others.
    pub fn lose(&mut self, id: u64) {
        self.tell(Event::Disconnected(ExecutorId(id), self.sched.now));
        let others =
            self.sched.executors.keys().filter(|other| other.0 != id).map(|other| (other.0, AllocationState::Granted));
        self.poll(Promise::Acknowledged, &others.collect::<Vec<_>>());
    }

    pub fn running(&self) -> Vec<TaskId> {
        self.sched.running.keys().copied().collect()
    }

    pub fn place_of(&self, name: &str) -> String {
        let holding = self.sched.holding(task(name)).unwrap_or_else(|| panic!("{name} is not running"));
        crate::model::text::joined(&holding.run.addresses[GPU], ",")
    }

    pub fn state(&self, name: &str) -> TaskState {
        self.sched.job(task(name).job).unwrap().state(task(name).index).unwrap()
    }

    pub fn why(&self, name: &str) -> String {
        self.sched.task_view(task(name)).unwrap().reason.unwrap()
    }

    pub fn snapshot(&self) -> Snapshot {
        self.sched.view(&Selection::default()).snapshot
    }

    /// The requests that have been put to the manager.
    pub fn asked(&self) -> Vec<u64> {
        self.effects
            .iter()
            .filter_map(|effect| if let Effect::Ask(id, _) = effect { Some(id.0) } else { None })
            .collect()
    }

    pub fn has(&self, effect: fn(ExecutorId) -> Effect, id: u64) -> bool {
        self.effects.contains(&effect(ExecutorId(id)))
    }
}
