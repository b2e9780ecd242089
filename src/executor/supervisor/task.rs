//! One running task, from its start until all of its processes are gone, and the cause of its end.

use std::io;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, WaitStatus, kill_process, wait, waitid};

use super::containment::Containment;
use super::output::Streams;
use super::owner::Owner;
use super::privilege::StartFailure;
use super::protocol::{FromSupervisor, Order, ToSupervisor};
use super::spawn::Started;
use crate::link::{Cause, End, Relay};
use crate::process::{self, MemoryLimit, POLL_INTERVAL, Signal, Termination, tree};

/// A shutdown or a cluster sends SIGTERM to every process in no set order, so a task may end of its own SIGTERM
/// before the supervisor has had one. The supervisor waits this long after an end that SIGTERM could explain.
const SHUTDOWN_LAG: Duration = Duration::from_millis(250);
/// The wait after an end that SIGTERM plainly caused.
const LONG_SHUTDOWN_LAG: Duration = Duration::from_secs(1);
/// A younger task has had no time to handle SIGTERM, and is spared the cost of a look.
const FIRST_LOOK: Duration = Duration::from_millis(2);
/// The least time between two looks at a running task's processes.
const LOOK_INTERVAL: Duration = Duration::from_millis(5);
/// How long any process may outlive the main one. Readers of a pipe, such as `tee`, get the whole grace.
const TRAILING: Duration = Duration::from_secs(1);

/// What a task's processes were seen to do, which tells how SIGTERM could have ended it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Seen {
    /// SIGTERM would have killed the main process.
    OneProcess,
    /// The main process might have failed because SIGTERM killed another.
    Children,
    /// The task might have ended in any way.
    Handler,
}

enum Phase {
    Running,
    /// The main process has ended by itself, and others may finish.
    Trailing,
    Terminating(Termination),
    /// No process is left.
    Gone,
}

pub struct Task<'a> {
    order: &'a Order,
    main: Pid,
    streams: Streams,
    start_failure: Option<StartFailure>,
    memory: Option<MemoryLimit>,
    started: Instant,
    time_limit: Option<Duration>,
    /// The time limit of which the task has had its `--signal`.
    warned_of: Option<Duration>,
    phase: Phase,
    /// How and when the main process ended.
    exit: Option<(WaitStatus, Instant)>,
    /// Set when the end is not the task's own doing.
    stopped_for: Option<Cause>,
    seen: Seen,
    next_look: Instant,
    was_sent_term: bool,
    cut_a_reader: bool,
}

impl<'a> Task<'a> {
    pub fn new(order: &'a Order, Started { main, streams, failure, memory, at }: Started) -> Self {
        Self {
            order,
            main,
            streams,
            start_failure: failure,
            memory,
            started: at,
            time_limit: order.launch.time_limit,
            warned_of: None,
            phase: Phase::Running,
            exit: None,
            stopped_for: None,
            seen: Seen::OneProcess,
            next_look: Instant::now() + LOOK_INTERVAL,
            was_sent_term: false,
            cut_a_reader: false,
        }
    }

    pub fn supervise(mut self, owner: &mut Owner, containment: &mut Containment) -> io::Result<End> {
        let mut has_reported_log_error = false;
        let mut next_poll = self.started;
        loop {
            let mut stop = self.read_messages(owner)?;
            let deadline = self.time_limit.and_then(|limit| self.started.checked_add(limit));
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                stop.get_or_insert(Cause::TimeLimit);
            }
            if let Some(cause) = stop.or(owner.exit_reason().map(|why| Cause::Abandoned(why.into()))) {
                self.stop(cause);
            }
            let warn_at = self.warn_when_due();
            let in_doubt_until = self.in_doubt_until().filter(|&until| Instant::now() < until);
            if let (Some(why), Some(_)) = (owner.shutdown(), in_doubt_until) {
                self.stopped_for = Some(Cause::Abandoned(why.into()));
                continue;
            }
            let wake_at = match (&self.phase, self.exit) {
                (Phase::Gone, Some((status, _))) if in_doubt_until.is_none() => return Ok(self.end(status, owner)),
                (Phase::Gone, _) => in_doubt_until,
                (Phase::Running, _) => [deadline, warn_at, Some(self.next_look)].into_iter().flatten().min(),
                (Phase::Trailing | Phase::Terminating(_), _) => {
                    if Instant::now() >= next_poll {
                        self.clear_processes();
                        next_poll = Instant::now() + POLL_INTERVAL;
                    }
                    Some(next_poll)
                }
            };
            let ready =
                owner.wait(self.streams.waits(), wake_at.map(|at| at.saturating_duration_since(Instant::now())))?;
            for message in self.streams.pump(&ready, owner.buffer()) {
                owner.send(&message);
            }
            if let Some(error) = self.streams.error().filter(|_| !has_reported_log_error) {
                owner.send(&FromSupervisor::LogError(error.clone()));
                has_reported_log_error = true;
            }
            if matches!(self.phase, Phase::Running) {
                self.look(containment);
            }
            // A shutdown that arrived with the main process's end came too close to it to tell which was first.
            if let Some(why) = owner.shutdown() {
                self.stop(Cause::Abandoned(why.into()));
            }
            self.reap()?;
        }
    }

    /// Returns a cause if the owner asks for a stop.
    fn read_messages(&mut self, owner: &mut Owner) -> io::Result<Option<Cause>> {
        let mut stop = None;
        while let Some(message) = owner.take()? {
            match message {
                ToSupervisor::Stop => stop = Some(Cause::Stopped),
                ToSupervisor::TimeLimit(limit) => self.time_limit = Some(limit),
                ToSupervisor::Relay(Relay::Signal(number)) => {
                    // The main process is not reaped yet, so its pid is still its own.
                    if let (Some(signal), None) = (Signal::from_named_raw(number), self.exit) {
                        self.was_sent_term |= signal == Signal::TERM;
                        let _ = kill_process(self.main, signal);
                    }
                }
                ToSupervisor::Relay(relay) => {
                    if let Some(answer) = self.streams.relay(relay) {
                        owner.send(&answer);
                    }
                }
                ToSupervisor::Run(..) | ToSupervisor::Shutdown(_) | ToSupervisor::Connect => {}
            }
        }
        Ok(stop)
    }

    /// Sends the task's `--signal` once for each time limit that it has. Returns when that is due, if that is later.
    fn warn_when_due(&mut self) -> Option<Instant> {
        let (warning, limit) = (self.order.launch.signal?, self.time_limit?);
        if self.warned_of == Some(limit) || !matches!(self.phase, Phase::Running) {
            return None;
        }
        let due = self.started.checked_add(limit.saturating_sub(Duration::from_millis(warning.before_ms)))?;
        if Instant::now() < due {
            return Some(due);
        }
        self.warned_of = Some(limit);
        let signal = Signal::from_named_raw(warning.number)?;
        self.was_sent_term |= signal == Signal::TERM;
        if !process::warn(&tree::own_descendants(), signal) {
            let _ = kill_process(self.main, signal);
        }
        None
    }

    fn stop(&mut self, cause: Cause) {
        if matches!(self.phase, Phase::Running) {
            self.stopped_for = Some(cause);
        }
        if matches!(self.phase, Phase::Running | Phase::Trailing) {
            self.phase = Phase::Terminating(Termination::new(self.order.terms.kill_grace, self.streams.input_inode()));
        }
    }

    /// Looks at the processes more and more seldom, and at the main one once more when it has ended.
    fn look(&mut self, containment: &mut Containment) {
        let age = self.started.elapsed();
        if age < FIRST_LOOK {
            return;
        }
        let mut processes = Vec::new();
        let has_ended = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        if let Ok(Some(_)) = waitid(WaitId::Pid(self.main), has_ended) {
            // A zombie still shows its handlers.
            processes.extend(tree::stat(self.main.as_raw_pid()));
        } else if Instant::now() >= self.next_look {
            self.next_look = Instant::now() + LOOK_INTERVAL.max(age / 8);
            if age >= LOOK_INTERVAL * 2 {
                containment.catch_up();
            }
            processes = tree::own_descendants();
        }
        if processes.iter().any(process::catches_term) {
            self.seen = Seen::Handler;
        } else if processes.len() > 1 {
            self.seen = self.seen.max(Seen::Children);
        }
    }

    /// Until when a shutdown would count as the cause of the main process's end. An ordinary end is never in doubt.
    fn in_doubt_until(&self) -> Option<Instant> {
        let (status, at) = self.exit.filter(|_| self.stopped_for.is_none())?;
        match (exit_code(status), self.seen) {
            (code, _) if code == 128 + libc::SIGTERM => {
                Some(at + if self.was_sent_term { SHUTDOWN_LAG } else { LONG_SHUTDOWN_LAG })
            }
            // The end of a login, or of a stopped process group's last parent, comes as SIGHUP.
            (code, _) if code == 128 + libc::SIGHUP => Some(at + SHUTDOWN_LAG),
            (_, Seen::Handler) | (1.., Seen::Children) => Some(at + SHUTDOWN_LAG),
            _ => None,
        }
    }

    fn clear_processes(&mut self) {
        let (processes, input) = (tree::own_descendants(), self.streams.input_inode());
        if let (Phase::Trailing, Some((_, exited))) = (&self.phase, self.exit) {
            let grace = self.order.terms.kill_grace;
            let mut orphans = processes.iter().filter(|process| process.ppid == std::process::id() as i32);
            let only_readers = orphans.all(|orphan| process::reads_a_pipe(orphan, input));
            if exited.elapsed() >= if only_readers { grace } else { grace.min(TRAILING) } {
                self.phase = Phase::Terminating(Termination::new(grace, input));
            }
        }
        if let Phase::Terminating(termination) = &mut self.phase {
            termination.advance(&processes);
            self.cut_a_reader = termination.cut_a_reader();
        }
    }

    /// Reaps every child that has ended.
    fn reap(&mut self) -> io::Result<()> {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.main && self.exit.is_none() => {
                    self.exit = Some((status, Instant::now()));
                    if matches!(self.phase, Phase::Running) {
                        self.phase = Phase::Trailing;
                    }
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return Ok(()),
                Err(Errno::CHILD) => {
                    self.phase = Phase::Gone;
                    return Ok(());
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn end(self, status: WaitStatus, owner: &mut Owner) -> End {
        let cut = (self.cut_a_reader && self.stopped_for.is_none())
            .then(|| "a process that read the task's output had not finished within task.killGrace".to_owned());
        let own_cause = status.terminating_signal().map_or(Cause::Exit, |number| Cause::Signal(signal_name(number)));
        let not_started = self.start_failure.and_then(StartFailure::read).map(Cause::NotStarted);
        // The kernel may have killed a data loader, say, and the main process have failed for that.
        let exceeded = self.memory.filter(|limit| exit_code(status) != 0 && limit.has_killed());
        let out_of_memory = exceeded.map(|limit| Cause::OutOfMemory { peak: limit.peak() });
        End {
            run: self.order.launch.run.clone(),
            lasted_ms: self.started.elapsed().as_millis() as u64,
            code: exit_code(status),
            cause: self.stopped_for.or(not_started).or(out_of_memory).unwrap_or(own_cause),
            log_error: self.streams.finish(owner.buffer()).or(cut),
        }
    }
}

/// As a shell would report it.
fn exit_code(status: WaitStatus) -> i32 {
    status.terminating_signal().map(|number| 128 + number).or(status.exit_status()).unwrap_or_default()
}

/// `signal: 9 (SIGKILL)`, without its colon.
fn signal_name(number: i32) -> String {
    <std::process::ExitStatus as std::os::unix::process::ExitStatusExt>::from_raw(number)
        .to_string()
        .replacen(':', "", 1)
}
