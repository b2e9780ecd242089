//! An executor's process: the real machine, with pretend tasks, links and spool.

use std::time::Duration;

use super::agenda::{Happening, ToCore, ToProcess};
use super::network::Endpoint;
use super::surroundings::Surroundings;
use crate::executor::machine::{Input, Location, Machine, Output};
use crate::link::{Cause, End, Findings, Hello, ToExecutor};
use crate::model::{Error, ExecutorId, Run, Time};
use crate::sched::tests::hello;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Working,
    /// A signal has asked it to exit.
    Terminated,
    Dead,
}

pub struct Process {
    number: usize,
    id: Option<ExecutorId>,
    host: String,
    found: Option<Findings>,
    expires: Option<Time>,
    machine: Machine,
    state: State,
    /// The operator has vouched for its death, so what it still runs is their affair.
    is_disowned: bool,
    running: Vec<Run>,
    link: Option<usize>,
    cut_until: Time,
    spool: Vec<End>,
    tick_at: Option<Time>,
}

impl Process {
    /// `found` is `None` for a local executor.
    pub fn start(
        number: usize,
        id: Option<ExecutorId>,
        (host, found): (String, Option<Findings>),
        lifetime: Option<Duration>,
        world: &mut Surroundings,
    ) -> Self {
        let (now, location) = (world.agenda.now(), if found.is_some() { Location::Remote } else { Location::Local });
        let expires = lifetime.map(|life| now + life);
        if let Some(end) = expires {
            world
                .agenda
                .at(end, Happening::Process(number, ToProcess::Machine(Input::Terminate("its time is up".into()))));
        }
        world.agenda.soon(500, Happening::Process(number, ToProcess::Machine(Input::Tick)));
        let (machine, state, (is_disowned, running, link, cut_until, spool, tick_at)) =
            (Machine::new(location, now), State::Working, Default::default());
        Self { number, id, host, found, expires, machine, state, is_disowned, running, link, cut_until, spool, tick_at }
    }

    pub fn id(&self) -> Option<ExecutorId> {
        self.id
    }

    pub fn is_dead(&self) -> bool {
        self.state == State::Dead
    }

    pub fn is_gone(&self) -> bool {
        self.is_dead() && self.running.is_empty()
    }

    pub fn spool(&mut self) -> &mut Vec<End> {
        &mut self.spool
    }

    pub fn partition(&mut self, timeout: Duration, world: &mut Surroundings) {
        if self.found.is_some() {
            self.cut_until = world.agenda.within(50_000);
            self.link.into_iter().for_each(|link| world.network.cut(link, timeout, &mut world.agenda));
        }
    }

    pub fn disown(&mut self, world: &mut Surroundings) {
        self.is_disowned = true;
        self.running.iter().chain(self.machine.results().map(|end| &end.run)).for_each(|run| world.truth.lose(run));
    }

    /// Its manager ends it, at the core's word.
    pub fn release(&mut self, world: &mut Surroundings) {
        if self.state == State::Working {
            self.running.iter().for_each(|run| world.truth.check_may_stop(self.id, run.task));
        }
        self.kill(world);
    }

    pub fn kill(&mut self, world: &mut Surroundings) {
        if !self.is_dead() {
            self.exit(true, world);
            world.agenda.soon(2000, Happening::Process(self.number, ToProcess::Cleared));
        }
    }

    fn exit(&mut self, is_ended_from_outside: bool, world: &mut Surroundings) {
        self.state = State::Dead;
        world.truth.went_down(self.id);
        for end in self.machine.results().filter(|end| is_ended_from_outside && !self.spool.contains(end)) {
            world.truth.lose(&end.run);
        }
        if let Some(link) = self.link {
            world.network.close(link, &mut world.agenda);
        }
    }

    /// Returns the runs that it has started.
    pub fn handle(&mut self, input: ToProcess, world: &mut Surroundings) -> Vec<Run> {
        let now = world.agenda.now();
        let input = match input {
            ToProcess::Cleared => {
                self.running.drain(..).for_each(|run| world.truth.lose(&run));
                return Vec::new();
            }
            _ if self.is_dead() => return Vec::new(),
            ToProcess::Connect if !world.agenda.is_core_up || self.cut_until > now => {
                Input::ConnectFailed(Error::unreachable("no core"))
            }
            ToProcess::Connect => {
                self.link = Some(world.network.open(Endpoint::Process(self.number), &world.agenda));
                let lifetime = self.expires.map(|end| end.since(now));
                Input::Connected(
                    Hello { lifetime, ..hello(self.id, self.number, &self.host, self.found.clone()) }.into(),
                )
            }
            ToProcess::Link(link, input) if self.link == Some(link) => input,
            ToProcess::Machine(input) => input,
            ToProcess::Finished(run, cause) if self.running.contains(&run) => return self.finish(run, cause, world),
            ToProcess::Link(..) | ToProcess::Finished(..) => return Vec::new(),
        };
        match &input {
            Input::Core(ToExecutor::Welcome(welcome)) => self.id = Some(welcome.terms.executor),
            Input::Disconnected => self.link = None,
            Input::Terminate(_) => {
                self.state = State::Terminated;
                world.truth.went_down(self.id);
            }
            _ => {}
        }
        self.feed(input, world)
    }

    fn finish(&mut self, run: Run, cause: Cause, world: &mut Surroundings) -> Vec<Run> {
        self.running.retain(|other| *other != run);
        let end = world.end(run.clone(), cause);
        // The machine turns the stops of a shutdown into losses.
        if self.is_disowned || (self.state == State::Terminated && end.cause == Cause::Stopped) {
            world.truth.lose(&run);
        }
        if self.found.is_some() {
            world.agenda.soon(50, Happening::Process(self.number, ToProcess::Machine(Input::LogsShipped(run))));
        }
        self.feed(Input::Ended(end), world)
    }

    fn feed(&mut self, input: Input, world: &mut Surroundings) -> Vec<Run> {
        let (now, number, mut started) = (world.agenda.now(), self.number, Vec::new());
        let later = move |input: ToProcess| Happening::Process(number, input);
        for output in self.machine.handle(input, now) {
            match output {
                Output::Connect => {
                    let delay = if world.agenda.is_core_up { 20 } else { 2000 };
                    world.agenda.soon(delay, later(ToProcess::Connect));
                }
                Output::Disconnect => world.network.close(self.link.take().unwrap(), &mut world.agenda),
                Output::Send(message) => {
                    let link = self.link.unwrap();
                    world.network.send_up(link, ToCore::Executor(link, message), &mut world.agenda);
                }
                Output::Start(launch) if world.agenda.fault(20) => {
                    world.agenda.soon(5, later(ToProcess::Machine(Input::Declined(launch.run, "no files".into()))));
                }
                Output::Start(launch) => {
                    let own_names = self.found.as_ref().is_some_and(|found| found.isolated).then_some(number);
                    world.truth.start((self.host.clone(), own_names), &launch.run);
                    let most = [100, 3000, 15_000][world.agenda.rng.usize(..3)];
                    world.agenda.soon(most, later(ToProcess::Finished(launch.run.clone(), Cause::Exit)));
                    self.running.push(launch.run.clone());
                    started.push(launch.run);
                }
                Output::Stop(task) => {
                    let Some(run) = self.running.iter().find(|run| run.task == task) else { continue };
                    if self.state == State::Working {
                        world.truth.check_may_stop(self.id, task);
                    }
                    let most = if world.agenda.rng.bool() { 10 } else { 2000 };
                    world.agenda.soon(most, later(ToProcess::Finished(run.clone(), Cause::Stopped)));
                }
                Output::Spool(_) if world.agenda.fault(10) => {}
                Output::Spool(results) => {
                    self.spool = results.clone();
                    world.agenda.at(now, later(ToProcess::Machine(Input::Spooled(results))));
                }
                Output::Stored(_) => {}
                Output::Exit(_) => {
                    self.exit(self.is_disowned || self.id.is_some_and(|id| world.truth.is_killed(id)), world)
                }
            }
        }
        if let Some(deadline) = self.machine.deadline()
            && self.tick_at.is_none_or(|planned| planned <= now || deadline < planned)
        {
            self.tick_at = Some(deadline);
            world.agenda.at(deadline, later(ToProcess::Machine(Input::Tick)));
        }
        started
    }
}
