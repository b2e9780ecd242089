//! Giving a task its submitter's limits, niceness, CPU affinity and signal state.
//!
//! Whatever differs from the supervisor's own has to be set between fork and exec, which rules out the faster
//! `posix_spawn`. So the supervisor itself takes on the few limits in which ordinary shells differ from it.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit};

use crate::api::{LIMITS, ProcessAttributes};
use crate::process::{USUAL_LIMITS, signals};

/// What a task needs to differ in from its supervisor.
#[derive(Clone, Default, PartialEq)]
pub struct Changes {
    limits: Vec<(Resource, Rlimit)>,
    nice: Option<i32>,
    cpus: Option<Vec<u8>>,
    blocked: Vec<i32>,
    ignored: Vec<i32>,
}

/// Whether the supervisor can work under this soft limit.
fn is_harmless(resource: Resource, soft: Option<u64>) -> bool {
    match resource {
        Resource::Nofile => soft.is_none_or(|files| files >= 256),
        Resource::Stack => soft.is_none_or(|bytes| bytes >= 1 << 20),
        Resource::Core => true,
        _ => false,
    }
}

/// The nearest to `wanted` that needs no privilege.
fn within_own(resource: Resource, wanted: Rlimit) -> Rlimit {
    let cap = |value: Option<u64>| [value, getrlimit(resource).maximum].into_iter().flatten().min();
    Rlimit { current: cap(wanted.current), maximum: cap(wanted.maximum) }
}

impl Changes {
    /// For a `run`, whose supervisor has inherited all the rest.
    pub fn signals_only(wanted: &ProcessAttributes) -> Self {
        Self { blocked: wanted.blocked_signals.clone(), ignored: wanted.ignored_signals.clone(), ..Self::default() }
    }

    /// Changes the supervisor's own limits where that does no harm. CPU numbers mean something only on the core's host.
    pub fn prepare(wanted: &ProcessAttributes, is_on_cores_host: bool) -> Self {
        let mut changes = Self::signals_only(wanted);
        for (name, resource) in LIMITS {
            let own = getrlimit(resource);
            let usual = USUAL_LIMITS.iter().find(|(usual, _)| *usual == resource);
            let mut limit = match (wanted.limits.get(name), usual) {
                (Some(limit), _) => Rlimit { current: limit.soft, maximum: limit.hard },
                (None, Some(&(_, soft))) => Rlimit { current: Some(soft), ..own },
                (None, None) => continue,
            };
            if !rustix::process::geteuid().is_root() {
                limit = within_own(resource, limit);
            }
            if limit.maximum == own.maximum && is_harmless(resource, limit.current) {
                let _ = setrlimit(resource, limit);
            }
            if limit != getrlimit(resource) {
                changes.limits.push((resource, limit));
            }
        }
        changes.nice = wanted.nice.filter(|&nice| getpriority_process(None) != Ok(nice));
        changes.cpus = wanted.cpus.as_ref().filter(|_| is_on_cores_host).map(|cpus| {
            let mut mask = vec![0; 1024];
            for &cpu in cpus {
                if let Some(byte) = mask.get_mut(cpu / 8) {
                    *byte |= 1 << (cpu % 8);
                }
            }
            mask
        });
        changes
    }

    pub fn apply_to(&self, command: &mut Command) {
        if *self == Self::default() {
            return;
        }
        let changes = self.clone();
        // What the kernel refuses is more than the executor itself may have.
        let apply = move || {
            if let Some(nice) = changes.nice {
                let _ = setpriority_process(None, nice);
            }
            for &(resource, limit) in &changes.limits {
                let _ = setrlimit(resource, limit).or_else(|_| setrlimit(resource, within_own(resource, limit)));
            }
            if let Some(mask) = &changes.cpus {
                // SAFETY: the kernel reads no more than the given size.
                unsafe { libc::sched_setaffinity(0, mask.len(), mask.as_ptr().cast()) };
            }
            signals::ignore_only(&changes.ignored);
            signals::block_only(&changes.blocked);
            Ok(())
        };
        // SAFETY: between fork and exec it makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(apply) };
    }
}
