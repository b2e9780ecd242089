//! Keeping a supervisor's tasks findable after the supervisor itself is killed.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::protocol::{Mode, Order};
use crate::process::cgroup::{self, Cgroup};
use crate::process::{self, tree};

pub enum Containment {
    /// No task has started. Holds the cgroup in which the supervisor may make one.
    Unused(Option<PathBuf>),
    /// A `run` is moved to a cgroup only once it has lasted a while, since that takes longer than a short command.
    Deferred {
        parent: PathBuf,
        holder: String,
    },
    Cgroup(#[expect(dead_code, reason = "kept until it is to be removed")] Cgroup),
    /// By a mark in the processes' limits.
    Marked,
}

impl Containment {
    pub fn new() -> Self {
        Self::Unused(cgroup::writable_parent())
    }

    /// An executor's supervisor enters its cgroup once, and each task is then born in it.
    pub fn before_start(&mut self, order: &Order) {
        let Self::Unused(parent) = self else { return };
        let holder = &order.terms.holder;
        let enter = |parent: PathBuf| {
            let cgroup = Cgroup::create(&parent, holder).ok()?;
            cgroup.add(std::process::id() as i32).ok().map(|()| Self::Cgroup(cgroup))
        };
        let contained = match order.mode {
            Mode::Logged { .. } => parent.take().and_then(enter),
            Mode::Attached { .. } => parent.take().map(|parent| Self::Deferred { parent, holder: holder.clone() }),
        };
        *self = contained.unwrap_or_else(|| {
            process::mark_limit(holder);
            Self::Marked
        });
    }

    /// Moves the processes of a deferred task, including those that are born meanwhile.
    pub fn catch_up(&mut self) {
        let Self::Deferred { parent, holder } = self else { return };
        let Ok(cgroup) = Cgroup::create(parent, holder) else { return };
        let mut moved = BTreeSet::new();
        // A process that is born after its parent was moved needs no move, so a few rounds are enough.
        for _ in 0..4 {
            for process in tree::own_descendants() {
                if moved.insert(process.pid) {
                    let _ = cgroup.add(process.pid);
                }
            }
        }
        *self = Self::Cgroup(cgroup);
    }
}
