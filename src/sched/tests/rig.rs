//! A scheduler that a test drives by hand.

use super::{HOME, findings, gpus, hello, secs};
use crate::api::{Command, Selection, Snapshot, Submission};
use crate::link::{Cause, End, Step};
use crate::model::{
    AllocationReport, AllocationState, ExecutorId, GPU, JobId, ProcessId, Promise, TaskId, TaskState, Time,
};
use crate::record::Outcome;
use crate::sched::{Effect, Event, Refusal, Scheduler, Settings};
use crate::store::{Payload, Storage, Store};

pub struct Rig {
    pub sched: Scheduler,
    store: Store,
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
    pub fn new(settings: Settings, grants: bool) -> Self {
        let sched = Scheduler::restore(settings, Default::default(), false, Time(1_000_000));
        let mut rig = Self { sched, store: Store::in_memory(), grants, effects: Vec::new() };
        rig.tell(Event::NoReadings);
        rig
    }

    pub fn store(&mut self) {
        self.store.write(&self.sched.changes()).unwrap();
        self.sched.mark_stored();
    }

    /// A new core, from what is stored.
    pub fn restart(&mut self) {
        self.restart_with(self.sched.settings().clone());
    }

    pub fn restart_with(&mut self, settings: Settings) {
        self.sched = Scheduler::restore(settings, self.store.load().unwrap(), false, self.sched.now());
        self.tell(Event::NoReadings);
    }

    pub fn last_outcome(&mut self, job: u64) -> Outcome {
        self.store();
        self.store.job(JobId(job)).unwrap().unwrap().outcomes.pop().unwrap()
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
    pub fn arrive(&mut self, id: ExecutorId) -> Result<ExecutorId, Refusal> {
        let count = self.sched.shape_of(id).map_or(1, |shape| shape.count(GPU));
        let found = (!self.sched.settings().is_local()).then(|| findings(gpus(0..count), true));
        let result = self.sched.register(hello(Some(id), id, HOME, found));
        self.settle();
        result
    }

    pub fn tell(&mut self, event: Event) {
        self.sched.handle(event);
        self.settle();
    }

    pub fn wait(&mut self, seconds: u64) {
        self.sched.advance(self.sched.now() + secs(seconds));
        self.settle();
    }

    pub fn submit(&mut self, submission: Submission) -> Result<JobId, Refusal> {
        self.submit_for(submission, None)
    }

    pub fn submit_for(&mut self, submission: Submission, run_client: Option<ProcessId>) -> Result<JobId, Refusal> {
        let job = self.sched.admit(&submission, run_client)?;
        let id = job.record.id;
        self.store.add_job(&job, &Payload::default()).unwrap();
        self.sched.enqueue(job);
        self.settle();
        Ok(id)
    }

    pub fn command(&mut self, command: Command) -> Result<String, String> {
        let reply = self.sched.command(&command);
        self.settle();
        reply.map(|reply| reply.message).map_err(|refusal| refusal.to_string())
    }

    pub fn end(&mut self, task: TaskId, code: i32) {
        let assignment = self.sched.assignment(task).unwrap_or_else(|| panic!("{task} is not running")).clone();
        let lasted_ms = self.sched.now().since(assignment.run.started).as_millis() as u64;
        let end = End { run: assignment.run, lasted_ms, code, cause: Cause::Exit, log_error: None };
        self.tell(Event::Steps(assignment.executor, vec![Step::Ended(end)]));
    }

    pub fn poll(&mut self, promise: Promise, listed: &[(u64, AllocationState)]) {
        let report = |(id, standing): (u64, AllocationState)| AllocationReport {
            id: ExecutorId(id),
            origin: "job".into(),
            standing,
        };
        self.tell(Event::Polled(promise, Ok(listed.iter().cloned().map(report).collect())));
    }

    /// The executor's link closes, and its manager lists only the others.
    pub fn lose(&mut self, id: u64) {
        self.tell(Event::Disconnected(ExecutorId(id), self.sched.now()));
        let others = (1..=self.sched.provision().ledger().last_id().0)
            .filter(|&other| other != id && self.sched.shape_of(ExecutorId(other)).is_ok());
        self.poll(Promise::Acknowledged, &others.map(|other| (other, AllocationState::Granted)).collect::<Vec<_>>());
    }

    pub fn running(&self) -> Vec<TaskId> {
        self.sched.cluster().tasks(..).map(|task| task.assignment.run.task).collect()
    }

    pub fn place_of(&self, name: &str) -> String {
        let assignment = self.sched.assignment(task(name)).unwrap_or_else(|| panic!("{name} is not running"));
        crate::model::text::joined(&assignment.run.addresses[GPU], ",")
    }

    pub fn state(&self, name: &str) -> TaskState {
        self.sched.jobs().get(task(name).job).unwrap().state(task(name).index).unwrap()
    }

    pub fn why(&self, name: &str) -> String {
        self.sched.view().task(task(name)).unwrap().reason.unwrap()
    }

    pub fn snapshot(&self) -> Snapshot {
        self.sched.view().snapshot(&Selection::default()).snapshot
    }

    pub fn target(&self) -> u32 {
        self.sched.provision().target()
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
