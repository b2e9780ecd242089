//! Keeping a supervisor's tasks findable after the supervisor itself is killed.

use std::collections::BTreeSet;

use super::protocol::{Mode, Order};
use crate::process::cgroup::Cgroup;
use crate::process::{self, tree};

pub enum Containment {
    Unused,
    /// A `run` is contained only once it has lasted a while, since that takes longer than a short command does.
    Deferred {
        holder: String,
    },
    Cgroup(#[expect(dead_code, reason = "kept until it is to be removed")] Cgroup),
    /// By a mark in the processes' limits.
    Marked,
}

impl Containment {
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
