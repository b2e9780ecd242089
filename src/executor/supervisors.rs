//! An executor's supervisors: one for each running task, and a few that wait for the next.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::supervisor::journal::{Journal, lacks_room};
use super::supervisor::{FromSupervisor, Mode, Order, ToSupervisor};
use crate::channel::{self, Outbox};
use crate::link::{Cause, End, Launch, Step, Terms};
use crate::model::{JobId, Run, TaskId};
use crate::process::{self, DeviceFilter, GUARD, Termination, cgroup, tree};

/// How long a supervisor with no task is kept.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

struct Slot {
    supervisor: Outbox<ToSupervisor>,
    run: Option<Run>,
    since: Instant,
    /// The supervisor has said its first word, so it may have started its task.
    is_ready: bool,
    /// Why some of the running task's output is not in its log.
    log_error: Option<String>,
}

/// What supervisors are told with each task.
#[derive(Clone)]
pub struct Settings {
    pub terms: Terms,
    pub mode: Mode,
    /// As in `Order`.
    pub state: Option<(u64, u64)>,
}

/// A slot's number, and its supervisor's message. `None` once the supervisor and its task's processes are gone.
type Event = (u64, Option<FromSupervisor>);

pub struct Supervisors {
    slots: BTreeMap<u64, Slot>,
    spawned: u64,
    events: (UnboundedSender<Event>, UnboundedReceiver<Event>),
    /// Known from the first welcome on.
    settings: Option<Settings>,
    journal: Option<Journal>,
    /// Where the journal goes, until it has been made.
    unmade_journal: Option<PathBuf>,
    /// A task has come from a shared core.
    is_shared: bool,
}

pub fn reap() {
    while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
}

impl Supervisors {
    /// The executor is a subreaper too, so a killed supervisor's orphans come to it.
    pub fn new() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        cgroup::remove_stale();
        Ok(Self {
            slots: BTreeMap::new(),
            spawned: 0,
            events: unbounded_channel(),
            settings: None,
            journal: None,
            unmade_journal: None,
            is_shared: false,
        })
    }

    pub fn configure(&mut self, settings: Settings, journal: Option<PathBuf>) {
        if self.settings.replace(settings).is_none() {
            self.unmade_journal = journal;
            // With no room now, it is tried again before the first start.
            let _ = self.make_journal();
        }
    }

    /// A journal is begun before the first start or never, so that no run is missing from it. Fails for want of room.
    fn make_journal(&mut self) -> io::Result<()> {
        match self.unmade_journal.clone().map(Journal::create) {
            Some(Ok(journal)) => self.journal = Some(journal),
            Some(Err(error)) if lacks_room(&error) => return Err(error),
            Some(Err(error)) => tracing::warn!("cannot keep a journal: {error}"),
            None => {}
        }
        self.unmade_journal = None;
        Ok(())
    }

    /// The run's result is stored, or it never started.
    pub fn forget(&mut self, run: &Run) {
        if let Some(journal) = &mut self.journal {
            journal.free_slot(run);
        }
    }

    /// For when a core has every result.
    pub fn remove_journal(&mut self) {
        if let Some(journal) = self.journal.take() {
            journal.remove();
        }
    }

    pub fn set_time_limit(&self, job: JobId, limit: Duration) {
        for slot in self.slots.values().filter(|slot| slot.run.as_ref().is_some_and(|run| run.task.job == job)) {
            slot.supervisor.send(ToSupervisor::TimeLimit(limit));
        }
    }

    /// The running tasks whose logs are incomplete, and why.
    pub fn log_errors(&self) -> impl Iterator<Item = (TaskId, String)> {
        self.slots.values().filter_map(|slot| Some((slot.run.as_ref()?.task, slot.log_error.clone()?)))
    }

    pub fn start(&mut self, launch: Launch) -> io::Result<()> {
        self.make_journal()?;
        let Settings { terms, mode, state } = self.settings.clone().ok_or(io::ErrorKind::NotConnected)?;
        if launch.user.is_some() && !std::mem::replace(&mut self.is_shared, true) {
            process::protect_from_oom_killer();
            if !DeviceFilter::is_possible() {
                tracing::warn!("no cgroup can be made here, so a task can open other tasks' GPUs");
            }
        }
        // The supervisor that has just finished is still warm in the CPU's caches.
        let idle = self.slots.iter().filter(|(_, slot)| slot.run.is_none()).max_by_key(|(_, slot)| slot.since);
        let number = idle.map(|(number, _)| *number).map_or_else(|| self.spawn(&terms), Ok)?;
        if let Some(slot) = self.slots.get_mut(&number) {
            (slot.run, slot.since, slot.log_error) = (Some(launch.run.clone()), Instant::now(), None);
            let in_journal = self.journal.as_mut().map(|journal| journal.take_slot(&launch.run));
            slot.supervisor.send(ToSupervisor::Run(Order { launch, terms, mode, state }.into(), in_journal));
        }
        Ok(())
    }

    fn spawn(&mut self, terms: &Terms) -> io::Result<u64> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = process::myself();
        // A group of its own, so that the supervisor outlives a signal to the executor's.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command.args(["executor", "supervisor"]).env(GUARD, &terms.holder).stdin(OwnedFd::from(theirs)).spawn()?;
        let (mut inbox, supervisor) = channel::adopt::<FromSupervisor, _>(ours)?;
        self.spawned += 1;
        let (number, events, grace) = (self.spawned, self.events.0.clone(), terms.kill_grace);
        tokio::spawn(async move {
            while let Ok(message) = inbox.receive().await {
                let _ = events.send((number, Some(message)));
            }
            let _ = tokio::task::spawn_blocking(move || terminate_orphans(grace)).await;
            let _ = events.send((number, None));
        });
        self.slots
            .insert(number, Slot { supervisor, run: None, since: Instant::now(), is_ready: false, log_error: None });
        Ok(number)
    }

    pub fn send(&self, task: TaskId, message: ToSupervisor) {
        if let Some(slot) = self.slots.values().find(|slot| slot.run.as_ref().is_some_and(|run| run.task == task)) {
            slot.supervisor.send(message);
        }
    }

    /// Each supervisor abandons its task, also one that has only just ended of a SIGTERM of its own.
    pub fn shut_down(&self, why: &str) {
        for slot in self.slots.values() {
            slot.supervisor.send(ToSupervisor::Shutdown(why.into()));
        }
    }

    /// The next message about a task. Nothing is lost if this is cancelled.
    pub async fn receive(&mut self) -> (TaskId, FromSupervisor) {
        loop {
            let event = self.events.1.recv().await;
            if let Some(message) = event.and_then(|event| self.record(event)) {
                return message;
            }
        }
    }

    fn record(&mut self, (number, message): Event) -> Option<(TaskId, FromSupervisor)> {
        let Some(message) = message else {
            let slot = self.slots.remove(&number)?;
            let (run, lasted_ms) = (slot.run?, slot.since.elapsed().as_millis() as u64);
            let why = "the task's supervisor was killed";
            let (cause, log_error) = (Cause::Abandoned(why.into()), Some(why.into()));
            let killed = Step::Ended(End { run: run.clone(), lasted_ms, code: 128 + libc::SIGKILL, cause, log_error });
            let last_step = match &self.journal {
                Some(journal) => journal.conclude(&run, killed),
                None => slot.is_ready.then_some(killed),
            };
            return Some(match last_step {
                Some(Step::Ended(end)) => (run.task, FromSupervisor::Ended(end)),
                _ => (run.task, FromSupervisor::Declined(run, "its supervisor died before starting it".into())),
            });
        };
        let slot = self.slots.get_mut(&number)?;
        slot.is_ready = true;
        let task = slot.run.as_ref()?.task;
        match &message {
            // A supervisor that abandons its task is exiting.
            FromSupervisor::Ended(End { cause: Cause::Abandoned(_), .. }) => drop(self.slots.remove(&number)),
            FromSupervisor::Ended(_) | FromSupervisor::Declined(..) => (slot.run, slot.since) = (None, Instant::now()),
            FromSupervisor::LogError(why) => slot.log_error = Some(why.clone()),
            FromSupervisor::Ready | FromSupervisor::Wrote | FromSupervisor::Fed => {}
        }
        Some((task, message))
    }

    pub fn retire_idle(&mut self) {
        self.slots.retain(|_, slot| slot.run.is_some() || slot.since.elapsed() < IDLE_TIMEOUT);
    }
}

/// Ends every descendant that is under no supervisor. Supervisors are the children that run this program.
fn terminate_orphans(grace: Duration) {
    // A dying supervisor closes its socket a moment before its orphans are handed over.
    std::thread::sleep(process::POLL_INTERVAL);
    let program = |pid: &str| {
        std::fs::metadata(format!("/proc/{pid}/exe")).map(|file| std::os::unix::fs::MetadataExt::ino(&file)).ok()
    };
    let is_supervisor = |pid: i32| program(&pid.to_string()) == program("self") && process::is_guard(pid);
    Termination::new(grace, None).finish(|| {
        let mut orphans = tree::children(std::process::id() as i32);
        orphans.retain(|child| !is_supervisor(child.pid));
        tree::with_descendants(orphans)
    });
    cgroup::remove_stale();
}
