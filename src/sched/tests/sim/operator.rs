//! The storm's commands and faults, and the calm in which everything must come to rest.

use fastrand::Rng;

use super::core::Input as ToCore;
use super::executor::{self, Process};
use super::{Happening, World, caller, secs};
use crate::api::{Command, Selection, Submission};
use crate::model::{Cores, GPU, JobId, TaskSelector, Time};
use crate::record::ExecutorOrigin;
use crate::sched::Event;
use crate::sched::executor::Executor;
use crate::sched::roster::Group;
use crate::sched::tests::{findings, gpus, lost_card, tasks, used_outside};

const AMOUNTS: [&str; 7] = ["1", "1", "0.5", "2", "1/3", "0", "3"];
const DEEDS: usize = 19;

#[derive(Debug, PartialEq)]
enum Stage {
    Storm { deeds_left: u32 },
    Finishing,
    Idling,
    Stopping,
    Done,
}

pub struct Operator {
    stage: Stage,
    /// Each world has only some kinds of trouble, so that each kind comes thick in some.
    habits: Vec<usize>,
    amounts: usize,
    give_up: Time,
}

impl Operator {
    pub fn new(rng: &mut Rng) -> Self {
        let habits = (0..DEEDS).filter(|&deed| deed < 2 || rng.bool()).collect();
        let stage = Stage::Storm { deeds_left: rng.u32(8..28) };
        Self { stage, habits, amounts: rng.usize(1..=AMOUNTS.len()), give_up: Time(i64::MAX) }
    }

    pub fn is_done(&self) -> bool {
        self.stage == Stage::Done
    }
}

impl World {
    pub fn operate(&mut self) {
        if let Stage::Storm { deeds_left: left @ 1.. } = &mut self.operator.stage {
            *left -= 1;
            let deed = self.operator.habits[self.rng.usize(..self.operator.habits.len())];
            self.act(deed);
            let pause = [20, 1000, 6000][self.rng.usize(..3)];
            self.soon(pause, Happening::Operator);
        } else {
            if self.core.is_some() {
                self.calm();
            }
            self.at(self.now + secs(5), Happening::Operator);
        }
        if self.core.is_some() {
            self.turn();
            if self.stormy && self.rng.u8(..2) == 0 && self.sched().devices.is_some() {
                self.sched().audit_reasons();
            }
        }
    }

    fn act(&mut self, deed: usize) {
        let process = self.rng.choice(0..self.processes.len()).filter(|&number| !self.processes[number].dead);
        self.log(format_args!("    deed {deed}, process {process:?}"));
        match (deed, process) {
            (2, Some(number)) => self.kill(number),
            (3, Some(number)) => self.execute(number, executor::Input::Terminate),
            (4 | 5, Some(number)) if self.processes[number].found.is_some() => self.partition(number),
            (6, _) if self.rng.bool() => {
                let host = format!("desk{}", self.rng.u8(..2));
                self.spawn(Process::new(None, host, Some(findings(gpus(0..2), false))));
            }
            (7, _) => {
                let job = self.rng.choice(self.callers.keys().copied().collect::<Vec<_>>());
                job.into_iter().for_each(|job| self.call(job, caller::Input::Killed));
            }
            _ if self.core.is_none() => {}
            (0 | 1, _) => self.queue_job(),
            (8 | 9, _) => {
                let downtime = [100, 100, 3000, 45_000][self.rng.usize(..4)];
                self.crash(downtime);
            }
            (10, _) => self.report_devices(),
            (11.., _) => {
                let command = self.any_command(deed);
                self.command(command.clone());
                if let (Command::Cancel { ids }, true) = (command, self.rng.u8(..3) == 0) {
                    let moment = self.arrival();
                    self.post(moment, ToCore::Command(Command::Retry { ids }));
                }
            }
            _ => {}
        }
    }

    fn any_subject(&mut self) -> TaskSelector {
        let last = self.disk.jobs.len() as u64;
        let job = JobId(self.rng.u64(last.saturating_sub(2).max(1)..=last.max(1)));
        TaskSelector { job, index: self.rng.bool().then(|| self.rng.u32(..3)) }
    }

    fn queue_job(&mut self) {
        let with_caller = self.rng.u8(..6) == 0;
        let count = if with_caller { 1 } else { self.rng.u32(1..7) };
        let submission = Submission {
            priority: self.rng.i32(0..5) / 4,
            retries: self.rng.u32(..2),
            cpus: (self.rng.u8(..8) == 0).then(|| Cores::whole(3)),
            time_limit_ms: (self.rng.u8(..6) == 0).then_some(40_000),
            after: (self.rng.u8(..4) == 0).then(|| self.any_subject()).into_iter().collect(),
            ..tasks(count, AMOUNTS[self.rng.usize(..self.operator.amounts)])
        };
        if let Some(job) = self.submit(&submission, with_caller).filter(|_| with_caller) {
            self.take_call(job);
        }
    }

    fn any_command(&mut self, deed: usize) -> Command {
        let (selector, (force, replace)) = (self.any_subject().to_string(), (self.rng.bool(), self.rng.bool()));
        let entries: Vec<_> = self.sched().executors.values().map(|one| (one.record.id, one.is_live())).collect();
        let entry = self.rng.choice(entries);
        let ids = entry.iter().map(|(id, _)| id.to_string()).collect();
        match deed {
            11 => Command::Cancel { ids: vec![selector] },
            12 => Command::Retry { ids: vec![selector] },
            13 if force => Command::Prioritise { id: selector, priority: self.rng.i32(-1..3) },
            13 => Command::Pause { paused: !self.sched().meta.paused },
            14 => Command::Request { count: self.rng.u32(1..3), gpus: force.then(|| self.rng.u32(1..4)) },
            15 => Command::Target { count: self.rng.u32(..4) },
            _ if entry.is_some_and(|(_, live)| !live) => Command::Withdraw { ids },
            16 => Command::Drain { ids },
            _ => Command::Kill { ids, force, replace },
        }
    }

    pub fn report_devices(&mut self) {
        let addresses = self.rules.worker[GPU].clone();
        let readings = addresses.into_iter().map(|address| match (self.fault(12), self.rng.bool()) {
            (true, true) => (address, lost_card()),
            (true, false) => (address, used_outside()),
            (false, _) => (address, Default::default()),
        });
        let event = Event::Readings(None, readings.collect());
        self.post(self.now, ToCore::Event(event));
    }

    fn calm(&mut self) {
        let sched = self.sched();
        let held = sched
            .executors
            .members(Group::Begun)
            .filter(|one| one.record.launched_by != ExecutorOrigin::Manual)
            .count() as u32;
        let next = match self.operator.stage {
            Stage::Storm { .. } => {
                (self.stormy, self.operator.give_up) = (false, self.now + secs(1500));
                self.report_devices();
                self.command(Command::Pause { paused: false });
                Stage::Finishing
            }
            Stage::Finishing if sched.counts().unfinished() > 0 => {
                self.follow_advice();
                Stage::Finishing
            }
            Stage::Finishing | Stage::Idling if self.rules.dynamic.is_some_and(|dynamic| held > dynamic.min) => {
                Stage::Idling
            }
            Stage::Finishing | Stage::Idling => {
                self.command(Command::Stop { force: false });
                Stage::Stopping
            }
            _ if sched.has_stopped()
                && !sched.is_dirty()
                && self.manager.requests.is_empty()
                && self.processes.iter().all(Process::is_gone) =>
            {
                self.check_results();
                Stage::Done
            }
            _ => Stage::Stopping,
        };
        self.operator.stage = next;
        assert!(self.now < self.operator.give_up, "it never came to rest: {}", self.leftovers());
    }

    /// What only an operator can mend: tasks too large for new executors, executors too small, and the
    /// tasks of a dead one that no manager knows.
    fn follow_advice(&mut self) {
        let sched = self.sched();
        let too_large = sched.jobs().filter(|job| job.record.counts.pending > 0 && job.kind.needs.gpus().devices() > 2);
        let too_large: Vec<String> = too_large.map(|job| job.record.id.to_string()).collect();
        let small = |one: &&Executor| one.record.shape.count(GPU) != 2 && one.is_staying();
        let is_static = self.rules.dynamic.is_none();
        let is_dead =
            |one: &Executor| self.processes[one.record.nonce.as_ref().unwrap().parse::<usize>().unwrap()].is_gone();
        let dead = sched
            .executors
            .members(Group::Absent)
            .filter(|one| one.record.launched_by == ExecutorOrigin::Manual && is_dead(one));
        let dead: Vec<String> = dead.map(|one| one.record.id.to_string()).collect();
        let command = match sched.executors.values().find(small) {
            _ if !too_large.is_empty() => Command::Cancel { ids: too_large },
            _ if !dead.is_empty() => Command::Kill { ids: dead, force: true, replace: false },
            Some(one) if is_static && one.is_live() => Command::Drain { ids: vec![one.record.id.to_string()] },
            Some(one) if is_static => Command::Withdraw { ids: vec![one.record.id.to_string()] },
            None if is_static && sched.target() == 0 => Command::Target { count: 1 },
            _ => return,
        };
        self.command(command);
    }

    fn leftovers(&self) -> String {
        let snapshot = self.sched().view(&Selection::default()).snapshot;
        let jobs: Vec<_> = snapshot.jobs.iter().map(|job| (&job.id, &job.reason)).collect();
        let entries = self.sched().executors.values().map(|one| &one.record);
        let entries: Vec<_> = entries.map(|one| (one.id.0, one.launched_by, one.phase, one.leaving)).collect();
        let (stage, requests) = (&self.operator.stage, self.manager.requests.keys());
        format!("{stage:?}, jobs {jobs:?}, ledger {entries:?}, manager {requests:?}")
    }
}
