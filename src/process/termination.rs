//! Stopping a tree of processes so that it can save its work.
//!
//! SIGTERM goes from the top down: a process gets it when its parent has gone, so a trainer's data loaders outlive
//! its checkpoint. In case a parent waits for its children, they get it after half of the grace, and all the rest
//! after three quarters. SIGKILL follows at the end of the grace.

use std::collections::BTreeSet;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::{Duration, Instant};

use procfs::process::Stat;
use rustix::process::Signal;

use super::identity::{id_of, signal};

/// How often to look again while waiting for processes to go.
pub const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long a filter, such as `tee` or `gzip`, may go on once nothing but filters is left.
const FILTER_DRAIN: Duration = Duration::from_secs(1);
const SHELLS: &[&str] = &["sh", "ash", "bash", "dash", "ksh", "mksh", "zsh", "busybox"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    TopDown,
    OneLevelDown,
    AllSignalled,
    Killing,
}

#[derive(Debug)]
pub struct Termination {
    began: Instant,
    grace: Duration,
    stage: Stage,
    /// The inode of the task's own input, which does not make its reader a filter.
    input: Option<u64>,
    /// Pids, with their start times.
    signalled: BTreeSet<(i32, u64)>,
    /// When a process other than a filter was last seen.
    last_producer: Instant,
    cut_a_reader: bool,
}

fn has(mask: u64, number: i32) -> bool {
    mask >> (number - 1) & 1 == 1
}

pub fn catches_term(process: &Stat) -> bool {
    has(process.sigcatch, libc::SIGTERM)
}

/// Whether the standard input of the process is a pipe other than the one with the inode `except`.
pub fn reads_a_pipe(process: &Stat, except: Option<u64>) -> bool {
    let input = std::fs::metadata(format!("/proc/{}/fd/0", process.pid));
    input.is_ok_and(|input| input.file_type().is_fifo() && Some(input.ino()) != except)
}

/// Whether SIGTERM can do nothing to `parent` for as long as `child` lives. A shell runs a trap only after its
/// foreground command, and has its background commands ignore SIGQUIT.
fn waits_for(parent: &Stat, child: &Stat) -> bool {
    let program = std::fs::read_link(format!("/proc/{}/exe", parent.pid)).unwrap_or_default();
    let is_shell = SHELLS.iter().any(|shell| program.ends_with(shell));
    has(parent.sigignore, libc::SIGTERM) || (is_shell && !has(child.sigignore, libc::SIGQUIT))
}

/// Sends a warning to the topmost processes that handle it, so that it neither kills a wrapper nor reaches a trainer's
/// workers. Says whether any process does.
pub fn warn(processes: &[Stat], warning: Signal) -> bool {
    let is_top = |process: &&Stat| processes.iter().all(|other| other.pid != process.ppid);
    let (mut due, mut is_sent): (Vec<&Stat>, bool) = (processes.iter().filter(is_top).collect(), false);
    while let Some(process) = due.pop() {
        let children: Vec<&Stat> = processes.iter().filter(|child| child.ppid == process.pid).collect();
        let handles = |process: &Stat| has(process.sigcatch, warning.as_raw());
        if handles(process) && !children.iter().any(|child| handles(child) && waits_for(process, child)) {
            signal(&id_of(process), warning);
            is_sent = true;
        } else {
            due.extend(children);
        }
    }
    is_sent
}

impl Termination {
    pub fn new(grace: Duration, input: Option<u64>) -> Self {
        let began = Instant::now();
        let signalled = BTreeSet::new();
        Self { began, grace, stage: Stage::TopDown, input, signalled, last_producer: began, cut_a_reader: false }
    }

    /// Whether a process was signalled while it read from a pipe.
    pub fn cut_a_reader(&self) -> bool {
        self.cut_a_reader
    }

    /// To be called with the processes that are left, until there are none.
    pub fn advance(&mut self, processes: &[Stat]) {
        let elapsed = self.began.elapsed();
        // One stage at a time, so that a late call can't send SIGKILL with no SIGTERM before it.
        let stage = match self.stage {
            Stage::TopDown if elapsed >= self.grace / 2 => Stage::OneLevelDown,
            Stage::OneLevelDown if elapsed >= self.grace / 4 * 3 => Stage::AllSignalled,
            Stage::AllSignalled if elapsed >= self.grace => Stage::Killing,
            stage => stage,
        };
        let is_new_stage = std::mem::replace(&mut self.stage, stage) != stage;
        if stage == Stage::Killing {
            for process in processes {
                signal(&id_of(process), Signal::KILL);
            }
            return;
        }
        let spared = if stage == Stage::AllSignalled { Vec::new() } else { self.filters(processes) };
        let is_due = |process: &&Stat| match processes.iter().find(|parent| parent.pid == process.ppid) {
            None => true,
            Some(_) if !is_new_stage => false,
            Some(parent) => stage == Stage::AllSignalled || self.signalled.contains(&(parent.pid, parent.starttime)),
        };
        let mut due: Vec<&Stat> = processes.iter().filter(is_due).collect();
        while let Some(process) = due.pop() {
            if spared.contains(&process.pid) || !self.signalled.insert((process.pid, process.starttime)) {
                continue;
            }
            due.extend(processes.iter().filter(|child| child.ppid == process.pid && waits_for(process, child)));
            self.cut_a_reader |= reads_a_pipe(process, self.input);
            signal(&id_of(process), Signal::TERM);
            signal(&id_of(process), Signal::CONT);
        }
    }

    /// The pids of the filters that may still go on. A filter ends by itself once its writers have gone.
    fn filters(&mut self, processes: &[Stat]) -> Vec<i32> {
        let is_leaf = |process: &Stat| processes.iter().all(|other| other.ppid != process.pid);
        let is_filter = |process: &&Stat| is_leaf(process) && reads_a_pipe(process, self.input);
        let filters: Vec<i32> = processes.iter().filter(is_filter).map(|process| process.pid).collect();
        if filters.len() < processes.len() {
            self.last_producer = Instant::now();
        }
        if self.last_producer.elapsed() < FILTER_DRAIN { filters } else { Vec::new() }
    }

    /// Blocks until `find` finds no process.
    pub fn finish(mut self, find: impl Fn() -> Vec<Stat>) {
        while let processes @ [_, ..] = find().as_slice() {
            self.advance(processes);
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
