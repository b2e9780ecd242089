//! What has really happened, and the product's rules checked against it.

use std::collections::{BTreeMap, BTreeSet};

use super::World;
use crate::api::Command;
use crate::link::{Cause, End};
use crate::model::{Address, Counts, ExecutorId, GPU, JobId, Needs, Run, Share, TaskId, TaskSelector, TaskState};
use crate::record::{ExecutorOrigin, JobHistory, JobRecord, Leaving};
use crate::sched::tests::HOME;
use crate::sched::{Effect, Event, Job};

#[derive(Default)]
struct Past {
    starts: u32,
    /// Its last run failed with retries left, or went down with its executor.
    may_repeat: bool,
    retries_by_hand: u32,
    failures: u32,
    succeeded: bool,
    /// Somebody has asked, at some time, that it stop.
    may_stop: bool,
    /// The operator's last word on it was to cancel or kill it.
    halted: bool,
}

#[derive(Default)]
pub struct Truth {
    jobs: BTreeMap<JobId, JobRecord>,
    tasks: BTreeMap<TaskId, Past>,
    /// The core's own GPUs that its last readings showed as lost or in outside use.
    barred: BTreeSet<Address>,
    killed: BTreeSet<ExecutorId>,
    /// The size of the ledger at the last check.
    entries: usize,
}

/// What a command allows, if it is accepted.
#[derive(Default)]
pub struct Leave {
    halted: Vec<TaskId>,
    retried: Vec<TaskId>,
    killed: Vec<ExecutorId>,
}

impl Truth {
    pub fn acknowledge(&mut self, job: &JobHistory) {
        self.tasks.extend(job.indices.iter().map(|index| (job.record.id.task(index), Past::default())));
        self.jobs.insert(job.record.id, job.record.clone());
    }

    pub fn witness(&mut self, event: &Event) {
        if let Event::Readings(None, readings) = event {
            let barred = readings.iter().filter(|(_, reading)| **reading != Default::default());
            self.barred = barred.map(|(address, _)| address.clone()).collect();
        }
    }

    pub fn needs(&self, task: TaskId) -> &Needs {
        &self.jobs[&task.job].needs
    }

    fn past(&mut self, task: TaskId) -> &mut Past {
        self.tasks.get_mut(&task).unwrap()
    }

    pub fn excuse(&mut self, task: TaskId) {
        let past = self.past(task);
        (past.may_repeat, past.failures) = (true, past.failures.saturating_sub(1));
    }

    pub fn allow_stop(&mut self, task: TaskId) {
        self.past(task).may_stop = true;
    }
}

impl World {
    pub fn end(&mut self, run: Run, cause: Cause) -> End {
        let code = if cause == Cause::Exit { i32::from(self.rng.u8(..6) == 0) } else { 143 };
        let (retries, past) = (self.truth.jobs[&run.task.job].retries, self.truth.past(run.task));
        past.succeeded |= code == 0;
        past.failures += u32::from(code == 1);
        past.may_repeat = matches!(cause, Cause::Abandoned(_)) || (code == 1 && past.failures <= retries);
        End { lasted_ms: self.now.since(run.started).as_millis() as u64, run, code, cause, log_error: None }
    }

    pub fn leave_given_by(&self, command: &Command) -> Leave {
        let sched = self.sched();
        let named = |ids: &[String], states: &[TaskState]| {
            let selectors: Vec<TaskSelector> = ids.iter().map(|id| id.parse().unwrap()).collect();
            let state = |task: &TaskId| sched.job(task.job).and_then(|job| job.state(task.index));
            let covered =
                self.truth.tasks.keys().filter(|task| selectors.iter().any(|selector| selector.covers(**task)));
            covered.filter(|task| state(task).is_some_and(|state| states.contains(&state))).copied().collect()
        };
        match command {
            Command::Cancel { ids } => {
                Leave { halted: named(ids, &[TaskState::Pending, TaskState::Running]), ..Leave::default() }
            }
            Command::Retry { ids } => Leave {
                retried: named(ids, &[TaskState::Failed, TaskState::Cancelled, TaskState::Lost]),
                ..Leave::default()
            },
            Command::Kill { ids, .. } => {
                let killed: Vec<ExecutorId> = ids.iter().map(|id| id.parse().unwrap()).collect();
                let held = sched.running.values().filter(|holding| killed.contains(&holding.executor));
                Leave { halted: held.map(|holding| holding.run.task).collect(), killed, retried: Vec::new() }
            }
            _ => Leave::default(),
        }
    }

    pub fn grant_leave(&mut self, leave: Leave) {
        for task in leave.halted {
            (self.truth.past(task).may_stop, self.truth.past(task).halted) = (true, true);
        }
        for task in leave.retried {
            let past = self.truth.past(task);
            (past.halted, past.failures, past.retries_by_hand) = (false, 0, past.retries_by_hand + 1);
        }
        for id in leave.killed {
            self.truth.killed.insert(id);
            let vouched = self.sched().executor(id).is_none();
            self.processes.iter_mut().filter(|one| one.id == Some(id)).for_each(|one| one.disowned |= vouched);
        }
    }

    /// Every command that is running, with a name for the host that its addresses are on.
    fn runs(&self) -> impl Iterator<Item = ((&str, Option<usize>), &Run)> {
        let processes = self.processes.iter().enumerate().filter(|(_, process)| !process.disowned);
        let by_executors = processes.flat_map(|(number, process)| {
            let own_names = process.found.as_ref().is_some_and(|found| found.isolated).then_some(number);
            process.running.iter().map(move |run| ((process.host.as_str(), own_names), run))
        });
        by_executors.chain(self.callers.values().filter_map(|caller| Some(((HOME, None), caller.running.as_ref()?))))
    }

    pub fn check_shares(&self) {
        let mut used = BTreeMap::<_, Share>::new();
        for (host, run) in self.runs() {
            let (amount, addresses) = (self.truth.needs(run.task).gpus(), run.addresses.values().flatten());
            assert_eq!(addresses.clone().count() as u32, amount.devices(), "rule 2: the GPUs of {}", run.task);
            for address in addresses {
                let sum = used.entry((host, address)).or_default();
                *sum += amount.share();
                assert!(*sum <= Share::WHOLE, "rule 1: GPU {address} on {} is shared beyond its whole", host.0);
            }
        }
    }

    pub fn check_start(&mut self, task: TaskId) {
        assert!(self.runs().all(|(_, run)| run.task != task), "rule 5: task {task} runs in two places");
        let job = &self.truth.jobs[&task.job];
        let mut before = self.truth.tasks.iter().filter(|(other, _)| job.after.iter().any(|on| on.covers(**other)));
        assert!(before.all(|(_, past)| past.succeeded), "task {task} started before what it was to follow");
        let (with_caller, past) = (job.caller.is_some(), self.truth.past(task));
        if past.starts > 0 && (with_caller || !past.may_repeat) {
            assert!(past.retries_by_hand > 0, "rule 5: task {task} runs twice");
            past.retries_by_hand -= 1;
        }
        (past.starts, past.may_repeat) = (past.starts + 1, false);
    }

    pub fn check_may_stop(&self, number: usize, task: TaskId) {
        let killed = self.processes[number].id.is_some_and(|id| self.truth.killed.contains(&id));
        assert!(killed || self.truth.tasks[&task].may_stop, "rule 5: task {task} was stopped, and nobody asked");
    }

    pub fn check_may_end(&self, number: usize) {
        let process = &self.processes[number];
        if process.is_working() {
            process.running.iter().for_each(|run| self.check_may_stop(number, run.task));
        }
    }

    pub fn check_effect(&self, effect: &Effect) {
        let (Effect::Start(id, run) | Effect::Grant(id, run) | Effect::Prefetch(id, run)) = effect else { return };
        let (task, record) = (run.task, self.sched().executor(*id).unwrap());
        assert!(!self.truth.tasks[&task].halted, "rule 5: task {task} was cancelled or killed, and is started");
        assert!(!self.sched().meta.paused, "task {task} is started while the queue is paused");
        assert!(record.leaving < Some(Leaving::Outdated), "task {task} goes to an executor that is leaving");
        for address in run.addresses.values().flatten() {
            assert!(record.resources[GPU].contains(address), "rule 1: executor {id} doesn't own GPU {address}");
            assert!(
                record.launched_by != ExecutorOrigin::Local || !self.truth.barred.contains(address),
                "GPU {address} is barred"
            );
        }
    }

    pub fn check_restored(&mut self) {
        for (id, job) in self.disk.jobs.iter().filter(|(_, job)| job.record.ended_at.is_none()) {
            assert!(self.sched().job(*id).is_some(), "rule 5: job {id} did not survive: {:?}", job.record.counts);
        }
        self.truth.entries = self.sched().executors.len();
    }

    pub fn check_books(&mut self) {
        let sched = self.sched();
        sched.audit();
        let (mut held, mut owned) = (0, Vec::new());
        for record in sched.executors.values().map(|executor| &executor.record) {
            held += record.shape.count(GPU);
            for address in record.resources.values().flatten().filter(|_| !record.isolated) {
                assert!(!owned.contains(&(&record.host, address)), "rule 1: GPU {address} has two executors");
                owned.push((&record.host, address));
            }
        }
        assert!(self.rules.caps.get(GPU).is_none_or(|&cap| held <= cap), "rule 6: {held} GPUs are past the cap");
        let (entries, target) = (sched.executors.len(), sched.target());
        let asked =
            sched.executors.values().last().is_some_and(|newest| newest.record.launched_by != ExecutorOrigin::Manual);
        assert!(entries <= self.truth.entries.max(target as usize) || !asked, "rule 6: {entries} is past the target");
        self.truth.entries = entries;
    }

    /// The ledger's limits bind only if it counts all that the manager really has.
    pub fn check_manager(&self) {
        let mut held = 0;
        for (id, request) in self.manager.requests.iter().filter(|(_, one)| !one.late && self.is_outstanding(one)) {
            if !self.truth.killed.contains(id) {
                assert!(self.sched().executor(*id).is_some(), "rule 6: r{id} is alive, and is not counted");
                held += request.gpus;
            }
        }
        assert!(self.rules.caps.get(GPU).is_none_or(|&cap| held <= cap), "rule 6: the manager has {held} GPUs");
    }

    /// What the store says in the end is what happened.
    pub fn check_results(&self) {
        let mut counts = Counts::default();
        for (task, past) in &self.truth.tasks {
            let history = &self.disk.jobs[&task.job];
            let state = Job::new(history.clone()).state(task.index).unwrap();
            *counts.of(state) += 1;
            let allowed = match state {
                TaskState::Pending | TaskState::Running => false,
                TaskState::Succeeded => past.succeeded,
                TaskState::Failed => past.starts > 0,
                TaskState::Cancelled => {
                    let record = &history.record;
                    past.may_stop
                        || !record.after.is_empty()
                        || record.caller.is_some()
                        || !self.truth.killed.is_empty()
                }
                TaskState::Lost => true,
            };
            assert!(allowed, "rule 5: task {task} is stored as {state}, after {} starts", past.starts);
        }
        assert_eq!(self.disk.meta.counts, counts, "the stored counts");
    }
}
