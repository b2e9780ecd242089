//! Executors and their links, as in `crate::executor`.

use std::collections::VecDeque;

use super::core::Input as ToCore;
use super::{Happening, World, secs};
use crate::link::{Cause, End, Findings, FromExecutor, Hello, Step};
use crate::model::{ExecutorId, Run, TaskId, Time};
use crate::sched::tests::hello;

#[derive(Debug)]
pub enum Down {
    Welcome(ExecutorId),
    Refused(String),
    Start(Run),
    Prefetch(Run),
    Revoke(u64),
    Stop(TaskId),
    Stored(usize),
    Exit,
}

#[derive(Debug)]
pub enum Input {
    Dial,
    Heard(usize, Down),
    Closed(usize),
    Finished(TaskId, u32, Cause),
    Terminate,
    /// It was killed, and its supervisors have cleared its tasks.
    Cleared,
}

/// Each way keeps its order.
pub struct Link {
    process: usize,
    life: u32,
    up: Time,
    down: Time,
    open: bool,
}

#[derive(Default)]
pub struct Process {
    pub id: Option<ExecutorId>,
    pub host: String,
    pub found: Option<Findings>,
    pub expires: Option<Time>,
    pub dead: bool,
    /// The operator has vouched for its death, so what it still runs is their affair.
    pub disowned: bool,
    pub running: Vec<Run>,
    link: Option<usize>,
    welcomed: bool,
    heard: Time,
    cut_until: Time,
    offers: VecDeque<Run>,
    results: VecDeque<End>,
    result_spool: VecDeque<End>,
    steps: Vec<Step>,
    leaving: Option<String>,
    refused: bool,
}

impl Process {
    pub fn new(id: Option<ExecutorId>, host: String, found: Option<Findings>) -> Self {
        Self { id, host, found, ..Self::default() }
    }

    pub fn is_gone(&self) -> bool {
        self.dead && self.running.is_empty()
    }

    pub fn is_working(&self) -> bool {
        !self.dead && self.leaving.is_none()
    }

    fn is_new(&self, run: &Run) -> bool {
        let ended = self.results.iter().map(|end| &end.run);
        self.leaving.is_none() && !self.running.iter().chain(ended).any(|known| known.is(run))
    }

    fn bequeath(&mut self) {
        if self.found.is_none() && !self.results.is_empty() {
            self.result_spool = self.results.clone();
        }
    }
}

pub fn result_spool(processes: &[Process], id: ExecutorId) -> Vec<Step> {
    processes
        .iter()
        .filter(|one| one.id == Some(id))
        .flat_map(|one| one.result_spool.clone())
        .map(Step::Ended)
        .collect()
}

impl World {
    pub fn spawn(&mut self, process: Process) -> usize {
        let number = self.processes.len();
        process.expires.into_iter().for_each(|end| self.at(end, Happening::Process(number, Input::Terminate)));
        self.processes.push(Process { heard: self.now, ..process });
        self.soon(500, Happening::Process(number, Input::Dial));
        number
    }

    pub fn send_down(&mut self, link: usize, message: Down) {
        if self.links[link].open {
            self.links[link].down = self.links[link].down.max(self.arrival());
            self.at(self.links[link].down, Happening::Process(self.links[link].process, Input::Heard(link, message)));
        }
    }

    fn send_up(&mut self, link: usize, message: FromExecutor) {
        if self.links[link].open {
            self.links[link].up = self.links[link].up.max(self.arrival());
            self.at(self.links[link].up, Happening::Core(self.links[link].life, ToCore::Heard(link, message)));
        }
    }

    /// Both ends hear of it after what was already sent.
    pub fn close(&mut self, link: usize) {
        if std::mem::take(&mut self.links[link].open) {
            let Link { process, life, up, down, .. } = self.links[link];
            self.at(down, Happening::Process(process, Input::Closed(link)));
            self.at(up, Happening::Core(life, ToCore::Closed(link, up.max(self.now))));
        }
    }

    /// Nothing more gets through, and each end finds out by its heartbeat.
    pub fn partition(&mut self, number: usize) {
        self.processes[number].cut_until = self.within(50_000);
        let Some(link) = self.processes[number].link.filter(|&link| self.links[link].open) else { return };
        self.links[link].open = false;
        let timeout = self.rules.heartbeat_timeout;
        let [ours, theirs] = [(); 2].map(|()| self.within(timeout.as_millis() as u64 / 4) - timeout / 4);
        self.processes[number].heard = theirs;
        self.at(theirs + timeout, Happening::Process(number, Input::Closed(link)));
        self.at(ours + timeout, Happening::Core(self.links[link].life, ToCore::Closed(link, ours)));
    }

    pub fn kill(&mut self, number: usize) {
        if !self.processes[number].dead {
            self.exit(number, true);
            self.soon(2000, Happening::Process(number, Input::Cleared));
        }
    }

    fn exit(&mut self, number: usize, ended_from_outside: bool) {
        let process = &mut self.processes[number];
        process.dead = true;
        // Whoever ends an executor takes the results that only it had.
        let only_copy = |end: &&End| ended_from_outside && !process.result_spool.contains(end);
        process.results.iter().filter(only_copy).for_each(|end| self.truth.excuse(end.run.task));
        process.link.into_iter().for_each(|link| self.close(link));
    }

    fn tell_core(&mut self, number: usize, message: FromExecutor) {
        let process = &self.processes[number];
        process.link.filter(|_| process.welcomed).into_iter().for_each(|link| self.send_up(link, message.clone()));
    }

    fn report(&mut self, number: usize) {
        let process = &mut self.processes[number];
        if process.welcomed && !process.steps.is_empty() {
            let steps = std::mem::take(&mut process.steps);
            self.tell_core(number, FromExecutor::Steps(steps));
        }
    }

    pub fn execute(&mut self, number: usize, input: Input) {
        let process = &mut self.processes[number];
        match input {
            Input::Cleared => process.running.drain(..).for_each(|run| self.truth.excuse(run.task)),
            _ if process.dead => return,
            Input::Dial => self.dial(number),
            Input::Heard(link, message) if process.link == Some(link) => self.obey(number, message),
            Input::Closed(link) if process.link == Some(link) => {
                if process.welcomed && process.cut_until < process.heard {
                    process.heard = self.now;
                }
                (process.link, process.welcomed) = (None, false);
                process.offers.clear();
                process.bequeath();
                self.soon(500, Happening::Process(number, Input::Dial));
            }
            Input::Finished(task, attempt, cause) => self.finished(number, task, attempt, cause),
            Input::Terminate => self.leave(number, "it was sent SIGTERM".into()),
            Input::Heard(..) | Input::Closed(_) => {}
        }
        let process = &self.processes[number];
        let done = match process.leaving {
            Some(_) => process.refused || process.link.is_none() || process.results.is_empty(),
            None => process.link.is_none() && process.heard + self.rules.orphan_timeout <= self.now,
        };
        if done && process.running.is_empty() && !process.dead {
            let terminated = process.leaving.is_some();
            self.tell_core(number, FromExecutor::Goodbye);
            self.exit(number, terminated);
        }
    }

    fn dial(&mut self, number: usize) {
        let process = &mut self.processes[number];
        if self.core.is_none() || process.cut_until > self.now {
            return self.at(self.now + secs(2), Happening::Process(number, Input::Dial));
        }
        process.steps.clear();
        process.link = Some(self.links.len());
        let greeting = Hello {
            running: process.running.clone(),
            results: process.results.iter().cloned().collect(),
            lifetime: process.expires.map(|end| end.since(self.now)),
            ..hello(process.id, number, &process.host, process.found.clone())
        };
        self.links.push(Link { process: number, life: self.lives, up: self.now, down: self.now, open: true });
        self.send_up(self.links.len() - 1, FromExecutor::Hello(greeting.into()));
    }

    fn obey(&mut self, number: usize, message: Down) {
        let process = &mut self.processes[number];
        process.heard = self.now;
        match message {
            Down::Welcome(id) => {
                (process.id, process.welcomed) = (Some(id), true);
                if process.leaving.is_some() {
                    self.tell_core(number, FromExecutor::Leaving);
                }
                self.report(number);
            }
            Down::Refused(why) => {
                process.refused = true;
                self.check_may_end(number);
                self.leave(number, why);
            }
            Down::Start(run) => {
                process.offers.retain(|offer| offer.task != run.task);
                if process.is_new(&run) {
                    self.start(number, run);
                }
            }
            Down::Prefetch(run) if process.is_new(&run) => process.offers.push_back(run),
            Down::Prefetch(_) => {}
            Down::Revoke(epoch) => {
                process.offers.clear();
                self.report(number);
                self.tell_core(number, FromExecutor::Revoked(epoch));
            }
            Down::Stop(task) => {
                if let Some(run) = process.running.iter().find(|run| run.task == task).cloned() {
                    self.check_may_stop(number, task);
                    self.stop(number, &run);
                }
            }
            Down::Stored(count) => drop(process.results.drain(..count.min(process.results.len()))),
            Down::Exit => {
                self.check_may_end(number);
                self.leave(number, String::new());
            }
        }
    }

    fn start(&mut self, number: usize, run: Run) {
        let finished = Happening::Process(number, Input::Finished(run.task, run.attempt, Cause::Exit));
        let most = [100, 3000, 15_000][self.rng.usize(..3)];
        self.soon(most, finished);
        self.check_start(run.task);
        self.processes[number].running.push(run);
        self.check_shares();
    }

    fn stop(&mut self, number: usize, run: &Run) {
        let most = if self.rng.bool() { 10 } else { 2000 };
        self.soon(most, Happening::Process(number, Input::Finished(run.task, run.attempt, Cause::Stopped)));
    }

    fn finished(&mut self, number: usize, task: TaskId, attempt: u32, mut cause: Cause) {
        let process = &mut self.processes[number];
        let Some(place) = process.running.iter().position(|run| (run.task, run.attempt) == (task, attempt)) else {
            return;
        };
        if let (Some(why), Cause::Stopped) = (process.leaving.as_ref().filter(|why| !why.is_empty()), &cause) {
            cause = Cause::Abandoned(why.clone());
        }
        let run = process.running.remove(place);
        let (addresses, end) = (run.addresses.clone(), self.end(run, cause));
        let process = &mut self.processes[number];
        process.steps.push(Step::Ended(end.clone()));
        process.results.push_back(end);
        if !process.welcomed {
            process.bequeath();
        }
        if let Some(heir) = process.offers.pop_front_if(|offer| self.truth.needs(offer.task) == self.truth.needs(task))
        {
            let run = Run { addresses, started: self.now, ..heir };
            process.steps.push(Step::Started(run.clone()));
            self.start(number, run);
        }
        self.report(number);
    }

    fn leave(&mut self, number: usize, why: String) {
        if self.processes[number].leaving.is_none() {
            self.processes[number].offers.clear();
            self.report(number);
            self.tell_core(number, FromExecutor::Leaving);
            self.processes[number].running.clone().iter().for_each(|run| self.stop(number, run));
            self.processes[number].leaving = Some(why);
        }
    }
}
