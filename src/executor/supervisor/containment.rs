//! Keeping a supervisor's tasks findable after the supervisor itself is killed, and within their GPUs and memory.

use std::collections::BTreeSet;
use std::io;

use super::protocol::{Mode, Order};
use crate::process::cgroup::Cgroup;
use crate::process::{self, DeviceFilter, MemoryLimit, tree};

pub enum Containment {
    Unused,
    /// A `run` is contained only once it has lasted a while, since that takes longer than a short command does.
    Deferred {
        holder: String,
    },
    Cgroup(#[expect(dead_code, reason = "kept until it is to be removed")] Cgroup),
    /// In a cgroup that also keeps each task to its own GPUs.
    Isolated(DeviceFilter),
    /// By a mark in the processes' limits.
    Marked,
}

impl Containment {
    /// Keeps a shared core's task to its own GPUs, where that can be done, and renames them in the order to suit.
    pub fn isolate(&mut self, order: &mut Order) -> io::Result<()> {
        if matches!(self, Self::Unused)
            && order.launch.user.is_some()
            && rustix::process::geteuid().is_root()
            && let Some(filter) = DeviceFilter::around(&order.terms.holder, std::process::id() as i32)
        {
            *self = Self::Isolated(filter);
        }
        let Self::Isolated(filter) = self else { return Ok(()) };
        filter.allow_only(order.launch.run.gpus(), &mut order.terms.visibility)
    }

    /// The cgroup that the task's first process is to join, if it needs one.
    pub fn limit_memory(&self, order: &Order) -> io::Result<Option<MemoryLimit>> {
        let limit = MemoryLimit::create(&order.terms.holder, std::process::id() as i32, order.launch.needs.memory)?;
        if let (Self::Isolated(filter), Some(limit)) = (self, &limit) {
            filter.extend_to(limit)?;
        }
        Ok(limit)
    }

    /// An executor's supervisor contains itself, once, and each task is then born contained.
    pub fn before_start(&mut self, order: &Order) {
        let holder = &order.terms.holder;
        match (&self, &order.mode) {
            (Self::Unused, Mode::Logged { .. }) => *self = Self::around(holder, || vec![std::process::id() as i32]),
            (Self::Unused, Mode::Attached { .. }) => *self = Self::Deferred { holder: holder.clone() },
            _ => {}
        }
    }

    pub fn catch_up(&mut self) {
        if let Self::Deferred { holder } = self {
            *self = Self::around(holder, || tree::own_descendants().iter().map(|process| process.pid).collect());
        }
    }

    /// Contains the processes that `find` gives, including those that are born meanwhile.
    fn around(holder: &str, find: impl Fn() -> Vec<i32>) -> Self {
        let cgroup = Cgroup::create(holder);
        let mut done = BTreeSet::new();
        // A process that is born after its parent was contained is contained too, so a few rounds are enough.
        for _ in 0..4 {
            for pid in find() {
                if done.insert(pid) && cgroup.as_ref().is_none_or(|cgroup| cgroup.add(pid).is_err()) {
                    process::mark_limit(pid, holder);
                }
            }
        }
        cgroup.map_or(Self::Marked, Self::Cgroup)
    }
}
