//! The real core among its executors, `run` clients, manager and disk, and the checks after each of its turns.

use std::collections::BTreeSet;
use std::time::Duration;

use super::agenda::{Agenda, Happening, ToClient, ToCore, ToProcess};
use super::client::{Client, supervisor};
use super::disk::{Disk, Written};
use super::manager::{Call, Manager};
use super::network::Endpoint;
use super::order;
use super::process::Process;
use super::surroundings::Surroundings;
use crate::api::{Command, Submission};
use crate::core::{self, Core, Output, Peer};
use crate::link::{FromExecutor, Step, ToExecutor};
use crate::model::{Address, ErrorKind, ExecutorId, GPU, Promise, TaskId, TaskSelector, TaskState, Time};
use crate::record::{ExecutorOrigin, Phase};
use crate::sched::tests::{findings, gpus, lost_card, secs, used_outside};
use crate::sched::{Event, Scheduler, Settings};
use crate::store::{Storage, Store};

const PREFIX: &str = "gpudeck";
/// Replies go nowhere, so all commands share a peer.
const OPERATOR: Peer = Peer(u64::MAX);

/// A fault in the code around the core, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plant {
    StartOnTheFirstGpu,
    ForgetRunningTasks,
    ForgetAJob,
    ForgetRequests,
    ConfirmBeforeStoring,
    NeverRelease,
}

pub struct World {
    pub surroundings: Surroundings,
    settings: Settings,
    core_settings: core::Settings,
    plant: Option<Plant>,
    core: Option<Core<Disk>>,
    /// The disk, while no core has it.
    disk: Option<Disk>,
    /// How far the core's clock is from the true time, in milliseconds.
    skew: i64,
    wake_at: Option<Time>,
    processes: Vec<Process>,
    clients: Vec<Client>,
    manager: Manager,
    /// As of the last check: the attempts on the books, the requests and executors, and the core's version.
    booked: BTreeSet<(TaskId, u32, ExecutorId)>,
    entries: u32,
    version: u64,
    /// The core's own GPUs that its last readings showed as lost or in outside use.
    barred: BTreeSet<Address>,
    is_paused: bool,
}

impl World {
    pub fn new(settings: Settings, promise: Promise, plant: Option<Plant>, mut agenda: Agenda) -> Self {
        let keeps_little = agenda.rng.u8(..3) == 0;
        let core_settings = core::Settings {
            prefix: PREFIX.into(),
            spool_folder: Default::default(),
            visibility: Default::default(),
            manager_pace: secs(if promise == Promise::Instant { 1 } else { 6 }),
            retention_age: secs(if keeps_little { 20 } else { 100_000_000 }),
            retention_tasks: if keeps_little { 4 } else { 1000 },
        };
        agenda.soon(0, Happening::Boot);
        let (core, skew, wake_at, processes, clients, booked, entries, version, barred, is_paused) = Default::default();
        Self {
            manager: Manager::new(promise, settings.lifetime, &mut agenda.rng),
            surroundings: Surroundings { agenda, network: Default::default(), truth: Default::default() },
            disk: Some(Disk { store: Store::in_memory(), written: Vec::new() }),
            settings,
            core_settings,
            plant,
            core,
            skew,
            wake_at,
            processes,
            clients,
            booked,
            entries,
            version,
            barred,
            is_paused,
        }
    }

    pub fn scheduler(&self) -> Option<&Scheduler> {
        self.core.as_ref().map(Core::scheduler)
    }

    fn core(&mut self) -> &mut Core<Disk> {
        let (core, now) = (self.core.as_mut().unwrap(), self.surroundings.agenda.now());
        core.advance(Time(now.0 + self.skew));
        core
    }

    fn disk(&mut self) -> &mut Disk {
        self.core.as_mut().map(Core::storage).or(self.disk.as_mut()).unwrap()
    }

    pub fn is_process_gone(&self, nonce: &str) -> bool {
        self.processes[nonce.parse::<usize>().unwrap()].is_gone()
    }

    /// Nothing is left anywhere, and the store has all that happened.
    pub fn is_at_rest(&mut self) -> bool {
        let is_at_rest = self.scheduler().is_some_and(|scheduler| scheduler.has_stopped() && !scheduler.has_unstored())
            && self.manager.is_empty()
            && self.processes.iter().all(Process::is_gone);
        if is_at_rest {
            self.surroundings.truth.check_at_rest();
            let (mut counts, jobs) = (crate::model::Counts::default(), self.surroundings.truth.job_count());
            let store = &self.disk().store;
            (1..=jobs)
                .filter_map(|id| store.job_record(crate::model::JobId(id)).unwrap())
                .for_each(|job| counts += job.counts);
            assert_eq!(store.load().unwrap().meta.counts, counts, "the stored counts");
        }
        is_at_rest
    }

    pub fn happen(&mut self, happening: Happening) {
        let world = &mut self.surroundings;
        match happening {
            Happening::Core(life, input) if life == world.agenda.life && world.agenda.is_core_up => self.serve(input),
            Happening::Core(..) | Happening::Operator => {}
            Happening::Boot => self.boot(),
            Happening::DiskHasRoom => self.disk().store.set_full(false),
            Happening::Process(number, input) => {
                for run in self.processes[number].handle(input, world) {
                    self.core
                        .iter()
                        .for_each(|core| order::check_prefetched_start(core.scheduler(), &run, &world.truth));
                }
            }
            Happening::Client(number, input) => self.clients[number].handle(input, world),
            Happening::NextManagerCall => self.manager.next_call(&mut self.processes, world),
            Happening::Grant(id) => self.manager.grant(id, &mut self.processes, world),
        }
    }

    fn boot(&mut self) {
        let (disk, agenda) = (self.disk.take().unwrap(), &mut self.surroundings.agenda);
        let mut saved = disk.store.load().unwrap();
        match self.plant {
            Some(Plant::ForgetRunningTasks) => saved.assignments.clear(),
            Some(Plant::ForgetAJob) => drop(saved.jobs.pop()),
            Some(Plant::ForgetRequests) => saved.executors.retain(|record| record.phase != Phase::Asked),
            _ => {}
        }
        if agenda.fault(5) {
            self.skew = agenda.rng.i64(-10_000_000..10_000_000);
        }
        (agenda.life, agenda.is_core_up, self.is_paused) = (agenda.life + 1, true, saved.meta.paused);
        let scheduler =
            Scheduler::restore(self.settings.clone(), saved, agenda.fault(10), Time(agenda.now().0 + self.skew));
        self.booked = booked(&scheduler);
        (self.entries, self.version, self.wake_at) = (scheduler.provision().len(scheduler.cluster()), 0, None);
        self.core = Some(Core::new(self.core_settings.clone(), scheduler, disk));
        self.report_devices();
    }

    pub fn crash(&mut self, downtime: u64) {
        let Surroundings { agenda, network, .. } = &mut self.surroundings;
        self.disk = self.core.take().map(Core::into_storage);
        agenda.is_core_up = false;
        self.manager.drop_calls();
        network.close_all(agenda);
        agenda.soon(downtime, Happening::Boot);
    }

    pub fn fill_disk(&mut self) {
        self.disk().store.set_full(true);
        self.surroundings.agenda.soon(8000, Happening::DiskHasRoom);
    }

    pub fn report_devices(&mut self) {
        let agenda = &mut self.surroundings.agenda;
        let reading = |address: &Address| match (agenda.fault(12), agenda.rng.bool()) {
            (true, true) => (address.clone(), lost_card()),
            (true, false) => (address.clone(), used_outside()),
            (false, _) => (address.clone(), Default::default()),
        };
        let readings = self.settings.worker[GPU].iter().map(reading).collect();
        agenda.tell_core(agenda.now(), ToCore::Event(Event::Readings(None, readings)));
    }

    /// Does something to a living executor's process, if the dice find one.
    pub fn with_process(&mut self, deed: impl FnOnce(&mut Process, &mut Surroundings)) {
        let number = self.surroundings.agenda.rng.choice(0..self.processes.len());
        if let Some(process) = number.map(|number| &mut self.processes[number]).filter(|process| !process.is_dead()) {
            deed(process, &mut self.surroundings);
        }
    }

    pub fn start_executor_by_hand(&mut self) {
        let place = (format!("desk{}", self.surroundings.agenda.rng.u8(..2)), Some(findings(gpus(0..2), false)));
        self.processes.push(Process::start(self.processes.len(), None, place, None, &mut self.surroundings));
    }

    pub fn start_client(&mut self, submission: Submission) {
        self.clients.push(Client::start(self.clients.len(), submission, &mut self.surroundings));
    }

    pub fn interrupt_client(&mut self) {
        let jobs = self.core.iter().flat_map(|core| core.scheduler().jobs().iter());
        let runs: Vec<_> =
            jobs.filter_map(|job| Some((job.id(), job.record().run_client.as_ref()?.pid as usize))).collect();
        if let Some((job, number)) = self.surroundings.agenda.rng.choice(runs) {
            self.surroundings.truth.allow_stop(job.task(0), false);
            self.clients[number].handle(ToClient::Terminate, &mut self.surroundings);
        }
    }

    fn serve(&mut self, input: ToCore) {
        let peer = |link: usize| Peer(link as u64);
        match input {
            ToCore::Event(event) => {
                if let Event::Readings(None, readings) = &event {
                    self.barred = readings
                        .iter()
                        .filter(|(_, one)| **one != Default::default())
                        .map(|(at, _)| at.clone())
                        .collect();
                }
                self.core().handle(event);
            }
            ToCore::Command(command) => self.command(command),
            ToCore::Executor(link, FromExecutor::Hello(hello)) => {
                self.turn();
                self.core().executor_connected(peer(link), *hello, Vec::new());
            }
            ToCore::Executor(link, message) => {
                if let (FromExecutor::Steps(steps), Some(Plant::ConfirmBeforeStoring)) = (&message, self.plant) {
                    let stored = ToExecutor::Stored(steps.iter().filter(|step| matches!(step, Step::Ended(_))).count());
                    self.surroundings.network.send_to_executor(link, stored, &mut self.surroundings.agenda);
                }
                self.core().executor_said(peer(link), message);
            }
            ToCore::Call(link, call) => {
                let supervisor = supervisor(call.supervisor as usize);
                self.core().client_connected(peer(link), *call, Some(supervisor));
            }
            ToCore::Client(link, message) => self.core().client_said(peer(link), message),
            ToCore::Closed(link, silence) => match self.surroundings.network.endpoint(link) {
                Endpoint::Process(_) => self.core().executor_disconnected(peer(link), silence),
                Endpoint::Client(_) => self.core().client_disconnected(peer(link)),
            },
            ToCore::Answered(id, answer) => self.core().answered(id, answer),
            ToCore::Polled(reports) => {
                let spools: Vec<_> =
                    self.processes.iter_mut().map(|one| (spool_name(one), one.spool().clone())).collect();
                let read = |name: &str| {
                    let results =
                        spools.iter().filter(|(own, _)| own == name).flat_map(|(_, ends)| ends.clone()).collect();
                    crate::core::Spooled { results, journal: None }
                };
                let promise = self.manager.promise();
                self.core().polled(promise, reports, read);
            }
            ToCore::Synced(number) => self.core().synced(number, Ok(())),
            ToCore::WatchClient(job, number) => match self.clients[number].remains() {
                Some(spooled) => self.core().client_gone(job, spooled),
                None => {
                    let agenda = &mut self.surroundings.agenda;
                    agenda.tell_core(agenda.now() + secs(1), ToCore::WatchClient(job, number));
                }
            },
            ToCore::Wake => {}
        }
        if !self.surroundings.agenda.batch_goes_on() {
            self.turn();
        }
    }

    /// Gives the core a command, and tells the truth what that allows.
    pub fn command(&mut self, command: Command) {
        self.turn();
        let (scheduler, truth) = (self.core.as_ref().unwrap().scheduler(), &self.surroundings.truth);
        let state = |task: TaskId| {
            scheduler.jobs().get(task.job).map_or(truth.stored_state(task), |job| job.state(task.index).unwrap())
        };
        let named = |ids: &[String]| -> Vec<TaskId> {
            ids.iter().flat_map(|id| truth.tasks_of(id.parse::<TaskSelector>().unwrap())).collect()
        };
        let (mut halted, mut retried, mut killed) = (Vec::new(), Vec::new(), Vec::<ExecutorId>::new());
        match &command {
            Command::Cancel { ids } => {
                // A task that a failed dependency has cancelled is cancelled for good.
                let is_affected = |&task: &TaskId| !state(task).has_ended() || state(task) == TaskState::Cancelled;
                halted.extend(named(ids).into_iter().filter(is_affected));
            }
            Command::Retry { ids } => {
                retried.extend(
                    named(ids)
                        .into_iter()
                        .filter(|&task| state(task).has_ended() && state(task) != TaskState::Succeeded),
                );
            }
            Command::Kill { ids, .. } => {
                killed.extend(ids.iter().map(|id| id.parse::<ExecutorId>().unwrap()));
                halted.extend(
                    killed.iter().filter_map(|&id| scheduler.cluster().get(id)).flat_map(|one| one.tasks().keys()),
                );
            }
            _ => {}
        }
        self.core().command(OPERATOR, command.clone());
        let outputs = self.core().take_outputs();
        let error = outputs
            .iter()
            .find_map(|output| if let Output::Reply(_, Err(error)) = output { Some(error) } else { None });
        self.surroundings.agenda.log(format_args!("{command:?}: {error:?}"));
        if error.is_none_or(|error| error.kind == ErrorKind::Failed) {
            let world = &mut self.surroundings;
            halted.into_iter().for_each(|task| world.truth.allow_stop(task, error.is_none()));
            retried.into_iter().for_each(|task| world.truth.allow_retry(task));
            for id in killed {
                world.truth.allow_kill(id);
                let executor = self.core.as_ref().unwrap().scheduler().cluster().get(id);
                let vouched_for =
                    self.processes.iter_mut().filter(|process| process.id() == Some(id) && executor.is_none());
                vouched_for.for_each(|process| process.disown(world));
            }
            if let Command::Pause { paused } = command {
                self.is_paused = paused;
            }
        }
        outputs.into_iter().for_each(|output| self.carry_out(output));
        self.turn();
    }

    fn turn(&mut self) {
        let wake = Time(self.core().turn().0 - self.skew);
        // A core that is done lives on here, so that what it leaves behind can be seen to go.
        let wake = if self.core().is_done() { wake.max(self.surroundings.agenda.now() + secs(1)) } else { wake };
        for written in std::mem::take(&mut self.disk().written) {
            match written {
                Written::Job(job) => self.surroundings.truth.acknowledge(&job),
                Written::Outcome(outcome) => self.surroundings.truth.check_outcome(&outcome),
                Written::Removed(job) => self.surroundings.truth.check_removed(job),
            }
        }
        for output in self.core().take_outputs() {
            self.carry_out(output);
        }
        let (version, agenda) = (self.core().version(), &mut self.surroundings.agenda);
        if self.wake_at.is_none_or(|planned| planned <= agenda.now() || wake < planned) {
            self.wake_at = Some(wake.max(agenda.now() + Duration::from_millis(1)));
            agenda.tell_core(self.wake_at.unwrap(), ToCore::Wake);
        }
        if wake > agenda.now() && std::mem::replace(&mut self.version, version) != version {
            self.check();
        }
    }

    fn carry_out(&mut self, output: Output) {
        let Surroundings { agenda, network, .. } = &mut self.surroundings;
        agenda.log(format_args!("    {output:?}"));
        match output {
            Output::ToExecutor(peer, mut message) => {
                if let (ToExecutor::Start(launch), Some(Plant::StartOnTheFirstGpu)) = (&mut message, self.plant) {
                    launch.run.addresses.values_mut().for_each(|all| all[0] = "0".into());
                }
                network.send_to_executor(peer.0 as usize, message, agenda);
            }
            Output::ToClient(peer, message) => network.send_to_client(peer.0 as usize, message, agenda),
            Output::Close(peer) => network.close(peer.0 as usize, agenda),
            Output::Sync(number) => {
                let moment = agenda.arrival();
                agenda.tell_core(moment, ToCore::Synced(number));
            }
            Output::Ask(id, shape) => self.manager.call(Call::Ask(id, shape.count(GPU)), agenda),
            Output::Release(_) if self.plant == Some(Plant::NeverRelease) => {}
            Output::Release(id) => self.manager.call(Call::Release(id), agenda),
            Output::Poll => self.manager.call(Call::Poll, agenda),
            Output::StopClient(supervisor) => {
                agenda.soon(0, Happening::Client(supervisor.pid as usize, ToClient::Terminate))
            }
            Output::WatchClient(job, supervisor) => {
                agenda.tell_core(agenda.now(), ToCore::WatchClient(job, supervisor.pid as usize))
            }
            Output::RemoveSpool(name) => {
                self.processes.iter_mut().filter(|one| spool_name(one) == name).for_each(|one| one.spool().clear());
            }
            Output::Reply(..) | Output::Progress(..) | Output::JobEnded(_) | Output::RemoveLogs(_) => {}
        }
    }

    fn check(&mut self) {
        let (scheduler, Surroundings { agenda, truth, .. }) =
            (self.core.as_ref().unwrap().scheduler(), &mut self.surroundings);
        let (cluster, provision) = (scheduler.cluster(), scheduler.provision());
        scheduler.audit();
        let before = std::mem::replace(&mut self.booked, booked(scheduler));
        for &(task, ..) in
            self.booked.difference(&before).filter(|&&(task, attempt, _)| !truth.has_started(task, attempt))
        {
            let assignment = scheduler.assignment(task).unwrap();
            // An executor's own report books a prefetched task, which it may then decline.
            if assignment.stopping.is_some() || assignment.run.started != scheduler.now() {
                continue;
            }
            let record = cluster.get(assignment.executor).unwrap().record();
            assert!(!truth.is_halted(task), "rule 5: task {task} was cancelled or killed, and is started");
            assert!(!self.is_paused, "task {task} is started while the queue is paused");
            assert!(record.leaving.is_none(), "task {task} goes to an executor that is leaving");
            let mut addresses = assignment.run.addresses.values().flatten();
            let is_barred =
                record.launched_by == ExecutorOrigin::Local && addresses.any(|one| self.barred.contains(one));
            assert!(!is_barred, "task {task} goes to a GPU that is lost or in use");
            order::check_start(scheduler, assignment);
        }
        if !self.is_paused && !scheduler.is_stopping() && cluster.has_readings() {
            order::check_no_idling(scheduler);
            if agenda.stormy && agenda.rng.u8(..4) == 0 {
                order::check_reasons(scheduler);
            }
        }

        let records: Vec<_> =
            cluster.iter().map(|one| one.record()).chain(provision.ledger().iter().map(|one| one.record())).collect();
        let mut owned = BTreeSet::new();
        for record in records.iter().filter(|record| !record.isolated) {
            for address in record.resources.values().flatten() {
                assert!(owned.insert((&record.host, address)), "rule 1: GPU {address} has two executors");
            }
        }
        let cap = self.settings.caps.get(GPU).copied().unwrap_or(u32::MAX);
        assert!(
            records.iter().map(|record| record.shape.count(GPU)).sum::<u32>() <= cap,
            "rule 6: the books are past the cap"
        );
        let was_asked_for = records
            .iter()
            .max_by_key(|record| record.id)
            .is_some_and(|newest| newest.launched_by != ExecutorOrigin::Manual);
        let most = std::mem::replace(&mut self.entries, records.len() as u32).max(provision.target());
        assert!(self.entries <= most || !was_asked_for, "rule 6: {} is past the target", self.entries);
        // The ledger's limits bind only if it counts all that the manager really has.
        for (id, _) in self.manager.outstanding(&self.processes).into_iter().filter(|&(id, _)| !truth.is_killed(id)) {
            assert!(records.iter().any(|record| record.id == id), "rule 6: r{id} is alive, and is not counted");
        }
    }

    pub fn terminate_process(&mut self) {
        let signal = ToProcess::Machine(crate::executor::machine::Input::Terminate("it was sent SIGTERM".into()));
        self.with_process(|process, world| drop(process.handle(signal, world)));
    }
}

fn booked(scheduler: &Scheduler) -> BTreeSet<(TaskId, u32, ExecutorId)> {
    scheduler
        .cluster()
        .tasks(..)
        .map(|one| (one.assignment.run.task, one.assignment.run.attempt, one.assignment.executor))
        .collect()
}

fn spool_name(process: &Process) -> String {
    process.id().map(|id| id.under(PREFIX)).unwrap_or_default()
}
