//! Carries out the machine's decisions with sockets, supervisors and files, and tells it what happened.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, OptionFuture};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep_until};

use super::machine::{Input, Machine, Output};
use super::setup::Setup;
use super::shipping::{self, Shipping};
use super::supervisor::{FromSupervisor, ToSupervisor, journal};
use super::supervisors::{self, Supervisors};
use super::{lease, result_spool};
use crate::channel::{Inbox, Outbox};
use crate::link::{FromExecutor, Terms, ToExecutor};
use crate::model::{Address, Error, GPU, Run, Time};
use crate::process;

/// How often an executor looks for other cores' leases on its cards.
const LEASE_INTERVAL: Duration = Duration::from_millis(250);

type Link = (Inbox<ToExecutor>, Outbox<FromExecutor>);

/// The executor's cards that are known by a UUID, and what the core was last told of other cores' leases on them.
struct Leases {
    terms: Terms,
    gpus: Vec<Address>,
    reported: Option<BTreeMap<Address, String>>,
}

struct Driver {
    machine: Machine,
    /// The machine's time counts from here.
    epoch: Instant,
    inputs: VecDeque<Input>,
    setup: Setup,
    connecting: Option<LocalBoxFuture<'static, Result<Link, Error>>>,
    link: Option<Link>,
    supervisors: Supervisors,
    /// `None` for a local executor, which writes straight to the core's folder.
    shipping: Option<Shipping>,
    /// For what other threads have to tell the core.
    reports: UnboundedSender<FromExecutor>,
    leases: Option<Leases>,
    ticked: Instant,
}

/// Runs until the core dismisses the executor, a signal ends it, or it is idle with the core long gone.
pub async fn serve(setup: Setup) -> Result<(), Error> {
    process::reset_limits();
    process::signals::block_only(&[]);
    let listen = |kind: SignalKind| signal(kind).map_err(Error::failed);
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let (_survives_hangups, mut children) = (listen(SignalKind::hangup())?, listen(SignalKind::child())?);
    let (reports, mut all_reports) = unbounded_channel();
    let mut driver = Driver {
        machine: Machine::new(setup.location(), Time(0)),
        epoch: Instant::now(),
        inputs: VecDeque::new(),
        connecting: None,
        link: None,
        supervisors: Supervisors::new().map_err(Error::failed)?,
        shipping: setup.remote_logs().map(Shipping::new),
        setup,
        reports,
        leases: None,
        ticked: Instant::now(),
    };
    loop {
        let next_tick = driver.next_tick();
        tokio::select! {
            Some(link) = OptionFuture::from(driver.connecting.as_mut()) => driver.connected(link),
            Some(message) = OptionFuture::from(driver.link.as_mut().map(|(inbox, _)| inbox.receive())) => {
                driver.hear_core(message.ok());
            }
            (task, message) = driver.supervisors.receive() => match message {
                FromSupervisor::Ended(end) => {
                    if let Some(shipping) = &mut driver.shipping {
                        shipping.ended(end.run.clone());
                    }
                    driver.inputs.push_back(Input::Ended(end));
                    driver.ship();
                }
                FromSupervisor::Declined(run, why) => driver.declined(run, why),
                FromSupervisor::Ready => {}
                FromSupervisor::Wrote => driver.ship(),
                FromSupervisor::LogError(why) => driver.report(FromExecutor::LogError(task, why)),
                FromSupervisor::Fed => driver.report(FromExecutor::Fed(task)),
            },
            Some(report) = all_reports.recv() => driver.report(report),
            _ = children.recv() => supervisors::reap(),
            _ = terminate.recv() => driver.terminate("it was sent SIGTERM"),
            _ = interrupt.recv() => driver.terminate("it was sent SIGINT"),
            () = sleep_until(next_tick) => driver.tick(),
        }
        if let Some(outcome) = driver.run_machine() {
            if let Some((_, core)) = &driver.link {
                let _ = tokio::time::timeout(Duration::from_secs(5), core.written()).await;
            }
            return outcome;
        }
    }
}

impl Driver {
    /// Returns the executor's outcome once the machine has one.
    fn run_machine(&mut self) -> Option<Result<(), Error>> {
        while let Some(input) = self.inputs.pop_front() {
            let is_welcome = matches!(input, Input::Core(ToExecutor::Welcome(_)));
            for output in self.machine.handle(input, Time(0) + self.epoch.elapsed()) {
                match output {
                    Output::Connect => {
                        let client = self.setup.client();
                        self.connecting = Some(Box::pin(async move { client.link().await }));
                    }
                    Output::Disconnect => self.link = None,
                    Output::Send(message) => self.send(message),
                    Output::Start(launch) => {
                        let run = launch.run.clone();
                        if let Some(shipping) = &mut self.shipping {
                            shipping.follow(&run);
                        }
                        if let Err(error) = self.supervisors.start(launch) {
                            self.declined(run, format!("no supervisor could start: {error}"));
                        }
                    }
                    Output::Stop(task) => self.supervisors.send(task, ToSupervisor::Stop),
                    Output::Spool(results) => {
                        if self.setup.result_spool().is_some_and(|path| result_spool::write(&path, &results)) {
                            self.inputs.push_back(Input::Spooled(results));
                        }
                    }
                    Output::Stored(run) => {
                        self.supervisors.forget(&run);
                        if let Some(shipping) = &mut self.shipping {
                            shipping.remove(&run);
                        }
                    }
                    Output::Exit(outcome) => {
                        if self.machine.results().next().is_none() {
                            self.supervisors.remove_journal();
                        }
                        return Some(outcome);
                    }
                }
            }
            if is_welcome {
                self.report_leases();
                for (task, why) in self.supervisors.log_errors() {
                    self.report(FromExecutor::LogError(task, why));
                }
                self.ship();
            }
        }
        None
    }

    fn terminate(&mut self, why: &str) {
        self.supervisors.shut_down(why);
        self.inputs.push_back(Input::Terminate(why.into()));
    }

    fn declined(&mut self, run: Run, why: String) {
        self.supervisors.forget(&run);
        if let Some(shipping) = &mut self.shipping {
            shipping.remove(&run);
        }
        // A lease may be the reason, and the core should know of it before it places the task again.
        self.report_leases();
        self.inputs.push_back(Input::Declined(run, why));
    }

    fn report_leases(&mut self) {
        let Some(leases) = &mut self.leases else { return };
        let held = lease::held_by_others(&leases.terms, &leases.gpus);
        if leases.reported.replace(held.clone()).as_ref() != Some(&held) {
            self.report(FromExecutor::Leases(held));
        }
    }

    fn send(&self, message: FromExecutor) {
        if let Some((_, core)) = &self.link {
            core.send(message);
        }
    }

    /// For messages that mean nothing to a core that has not welcomed the executor.
    fn report(&self, message: FromExecutor) {
        if self.machine.is_registered() {
            self.send(message);
        }
    }

    fn connected(&mut self, link: Result<Link, Error>) {
        self.connecting = None;
        self.inputs.push_back(match link {
            Ok(link) => {
                self.link = Some(link);
                Input::Connected(self.setup.hello().into())
            }
            Err(_) if self.setup.is_state_removed() => Input::StateRemoved,
            Err(error) => Input::ConnectFailed(error),
        });
    }

    /// `None` is the end of the link.
    fn hear_core(&mut self, message: Option<ToExecutor>) {
        let Some(message) = message else {
            self.link = None;
            return self.inputs.push_back(Input::Disconnected);
        };
        match (&message, &mut self.shipping) {
            (ToExecutor::Welcome(welcome), shipping) => {
                if let Some(shipping) = shipping {
                    shipping.resume(&welcome.shipped);
                }
                let settings = self.setup.welcomed(welcome, self.reports.clone());
                let mut gpus = welcome.resources.get(GPU).cloned().unwrap_or_default();
                gpus.retain(|gpu| settings.terms.visibility.cards.contains_key(gpu));
                self.leases =
                    (!gpus.is_empty()).then(|| Leases { terms: settings.terms.clone(), gpus, reported: None });
                self.supervisors.configure(settings, self.setup.result_spool().as_deref().map(journal::path));
            }
            (ToExecutor::Flushed, Some(shipping)) => {
                shipping.flushed();
                self.ship();
            }
            (ToExecutor::TimeLimit(job, limit), _) => self.supervisors.set_time_limit(*job, *limit),
            (ToExecutor::Relay(task, relay), _) => self.supervisors.send(*task, ToSupervisor::Relay(relay.clone())),
            _ => {}
        }
        self.inputs.push_back(Input::Core(message));
    }

    fn ship(&mut self) {
        if let (Some(shipping), Some((_, core)), true) = (&mut self.shipping, &self.link, self.machine.is_registered())
        {
            for (run, error) in shipping.ship(core) {
                self.inputs.push_back(match error {
                    None => Input::LogsShipped(run),
                    Some(why) => Input::LogsLost(run, why),
                });
            }
        }
    }

    fn next_tick(&self) -> Instant {
        let is_shipping = self.shipping.as_ref().is_some_and(Shipping::is_following);
        let own = self.ticked
            + match (is_shipping, &self.leases) {
                (true, _) => shipping::INTERVAL,
                (false, Some(_)) => LEASE_INTERVAL,
                (false, None) => supervisors::IDLE_TIMEOUT,
            };
        let machines = self.machine.deadline().and_then(|time| self.epoch.checked_add(time.since(Time(0))));
        machines.map_or(own, |machines| machines.min(own))
    }

    fn tick(&mut self) {
        self.ticked = Instant::now();
        self.supervisors.retire_idle();
        self.report_leases();
        self.ship();
        self.inputs.push_back(Input::Tick);
    }
}
