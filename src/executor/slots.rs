//! An executor's supervisors: one for each running task, and a few that wait for the next.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};
use tokio::sync::mpsc::UnboundedSender;

use super::supervisor::{FromSupervisor, Order, Setting, ToSupervisor};
use super::{Joined, News};
use crate::channel::{self, Outbox};
use crate::link::{Cause, End, Launch, Terms, Welcome};
use crate::model::{Needs, Run, TaskId};
use crate::process::{self, Clearing, GUARD, Table};

/// How long a supervisor with no task is kept.
pub const IDLE_LIFE: Duration = Duration::from_secs(60);

struct Slot {
    supervisor: Outbox<ToSupervisor>,
    task: Option<(Run, Needs)>,
    since: Instant,
}

pub struct Slots {
    slots: BTreeMap<u64, Slot>,
    made: u64,
    news: UnboundedSender<News>,
    /// Known from the first welcome on.
    standing: Option<(Terms, Setting)>,
}

pub fn reap() {
    while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
}

fn abandoned(run: Run, lasted: Duration, why: String) -> End {
    End {
        run,
        lasted_ms: lasted.as_millis() as u64,
        code: 128 + libc::SIGKILL,
        cause: Cause::Abandoned(why),
        log_error: None,
    }
}

impl Slots {
    /// The executor is a subreaper too, so a killed supervisor's orphans come to it.
    pub fn new(news: UnboundedSender<News>) -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        Ok(Self { slots: BTreeMap::new(), made: 0, news, standing: None })
    }

    pub fn prepare(&mut self, welcome: &Welcome, joined: &Joined) {
        self.standing = Some(joined.standing(welcome));
    }

    pub fn running(&self) -> impl Iterator<Item = &Run> {
        self.slots.values().filter_map(|slot| slot.task.as_ref().map(|(run, _)| run))
    }

    pub fn task_of(&self, slot: u64) -> Option<TaskId> {
        Some(self.slots.get(&slot)?.task.as_ref()?.0.task)
    }

    pub fn start(&mut self, launch: Launch) -> Result<(), Box<End>> {
        let Some((terms, setting)) = self.standing.clone() else { return Ok(()) };
        // The one that has just finished is still warm in the CPU's caches.
        let idle = self.slots.iter().filter(|(_, slot)| slot.task.is_none()).max_by_key(|(_, slot)| slot.since);
        let number = idle.map(|(number, _)| *number).map_or_else(|| self.hire(&terms), Ok);
        let number = number.map_err(|error| {
            abandoned(launch.run.clone(), Duration::ZERO, format!("no keeper could start: {error}"))
        })?;
        if let Some(slot) = self.slots.get_mut(&number) {
            (slot.task, slot.since) = (Some((launch.run.clone(), launch.needs.clone())), Instant::now());
            slot.supervisor.send(ToSupervisor::Run(Order { launch, terms, setting }.into()));
        }
        Ok(())
    }

    fn hire(&mut self, terms: &Terms) -> io::Result<u64> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = process::myself();
        // A group of its own, so that it outlives a signal to the executor's.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command.args(["executor", "supervisor"]).env(GUARD, &terms.holder).stdin(OwnedFd::from(theirs)).spawn()?;
        let (mut inbox, supervisor) = channel::adopt::<FromSupervisor, _>(ours)?;
        self.made += 1;
        let (number, news, grace) = (self.made, self.news.clone(), terms.kill_grace);
        tokio::spawn(async move {
            while let Ok(message) = inbox.receive().await {
                news.send(News::Supervisor(number, Some(message))).unwrap_or_default();
            }
            let _ = tokio::task::spawn_blocking(move || clear_orphans(grace)).await;
            news.send(News::Supervisor(number, None)).unwrap_or_default();
        });
        self.slots.insert(number, Slot { supervisor, task: None, since: Instant::now() });
        Ok(number)
    }

    pub fn tell(&self, task: TaskId, message: ToSupervisor) {
        if let Some(slot) = self.slots.values().find(|slot| slot.task.as_ref().is_some_and(|(run, _)| run.task == task))
        {
            slot.supervisor.send(message);
        }
    }

    pub fn stop_all(&self) {
        self.slots.values().for_each(|slot| slot.supervisor.send(ToSupervisor::Stop));
    }

    /// Its task has ended. Returns what the task held.
    pub fn vacate(&mut self, number: u64, cause: &Cause) -> Option<Needs> {
        if matches!(cause, Cause::Abandoned(_)) {
            // That supervisor is exiting.
            self.slots.remove(&number);
        }
        let slot = self.slots.get_mut(&number)?;
        slot.since = Instant::now();
        slot.task.take().map(|(_, needs)| needs)
    }

    /// Its supervisor is dead. Returns the end of its task, if it had one.
    pub fn lose(&mut self, number: u64) -> Option<End> {
        let slot = self.slots.remove(&number)?;
        Some(abandoned(slot.task?.0, slot.since.elapsed(), "the task's keeper was killed".into()))
    }

    pub fn retire_idle(&mut self) {
        self.slots.retain(|_, slot| slot.task.is_some() || slot.since.elapsed() < IDLE_LIFE);
    }
}

/// Clears every descendant that is under no supervisor. Supervisors are the children that run this program.
fn clear_orphans(grace: Duration) {
    // A dying supervisor closes its socket a moment before its orphans are handed over.
    std::thread::sleep(process::GLANCE);
    let program = |pid: &str| {
        std::fs::metadata(format!("/proc/{pid}/exe")).map(|file| std::os::unix::fs::MetadataExt::ino(&file)).ok()
    };
    let is_supervisor =
        |pid: i32| program(&pid.to_string()) == program("self") && process::variable(pid, process::HOLDER).is_none();
    Clearing::new(grace).finish(|| Table::read().descendants(is_supervisor));
}
