//! Giving a task its submitter's limits, niceness, CPU affinity and signal state.
//!
//! Whatever differs from the supervisor's own has to be set between fork and exec, which rules out the faster
//! `posix_spawn`. So the supervisor itself takes on what does it no harm: the few limits in which ordinary shells
//! differ from it, the CPUs, and most ignored signals.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit};

use crate::api::{LIMITS, ProcessAttributes};
use crate::process::{USUAL_LIMITS, signals};

/// The supervisor needs its handlers for these.
const NEVER_IGNORED: [i32; 3] = [libc::SIGTERM, libc::SIGCHLD, libc::SIGPIPE];

type CpuMask = [libc::c_ulong; 128];

/// What is left to set between fork and exec.
#[derive(Clone, Default, PartialEq)]
struct InChild {
    limits: Vec<(Resource, Rlimit)>,
    nice: Option<i32>,
    blocked: Vec<i32>,
    ignored: Vec<i32>,
}

/// How a task is to differ from a new supervisor. Dropping it gives the supervisor back its own CPUs and signals.
#[derive(Default)]
pub struct Changes {
    in_child: InChild,
    own_cpus: Option<Box<CpuMask>>,
    own_actions: Vec<(i32, libc::sigaction)>,
}

fn set_cpus(mask: &CpuMask) {
    // SAFETY: the kernel reads no more than the given size. It refuses a mask with no CPU that it allows.
    unsafe { libc::sched_setaffinity(0, size_of::<CpuMask>(), mask.as_ptr().cast()) };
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
        let mut changes = Self::default();
        changes.in_child.blocked = wanted.blocked_signals.clone();
        for &number in &wanted.ignored_signals {
            if NEVER_IGNORED.contains(&number) {
                changes.in_child.ignored.push(number);
                continue;
            }
            // SAFETY: zero is a valid `sigaction`, and ignoring a signal runs no code.
            unsafe {
                let (mut ignore, mut own): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
                ignore.sa_sigaction = libc::SIG_IGN;
                if libc::sigaction(number, &raw const ignore, &raw mut own) == 0 {
                    changes.own_actions.push((number, own));
                }
            }
        }
        changes
    }

    /// CPU numbers mean something only on the core's host.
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
                changes.in_child.limits.push((resource, limit));
            }
        }
        changes.in_child.nice = wanted.nice.filter(|&nice| getpriority_process(None) != Ok(nice));
        if let Some(cpus) = wanted.cpus.as_ref().filter(|_| is_on_cores_host) {
            let (mut own, mut mask): (CpuMask, CpuMask) = ([0; _], [0; _]);
            let bits = libc::c_ulong::BITS as usize;
            for &cpu in cpus {
                if let Some(word) = mask.get_mut(cpu / bits) {
                    *word |= 1 << (cpu % bits);
                }
            }
            // SAFETY: the kernel writes no more than the given size.
            unsafe { libc::sched_getaffinity(0, size_of::<CpuMask>(), own.as_mut_ptr().cast()) };
            set_cpus(&mask);
            changes.own_cpus = Some(own.into());
        }
        changes
    }

    pub fn apply_to(&self, command: &mut Command) {
        if self.in_child == InChild::default() {
            return;
        }
        let mut changes = self.in_child.clone();
        changes.ignored.extend(self.own_actions.iter().map(|(number, _)| number));
        // What the kernel refuses is more than the executor itself may have.
        let apply = move || {
            for &(resource, limit) in &changes.limits {
                let _ = setrlimit(resource, limit).or_else(|_| setrlimit(resource, within_own(resource, limit)));
            }
            // After the limits, one of which bounds the niceness.
            if let Some(nice) = changes.nice {
                let _ = setpriority_process(None, nice);
            }
            signals::ignore_only(&changes.ignored);
            signals::block_only(&changes.blocked);
            Ok(())
        };
        // SAFETY: between fork and exec it makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(apply) };
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        if let Some(own) = &self.own_cpus {
            set_cpus(own);
        }
        for (number, own) in self.own_actions.iter().rev() {
            // SAFETY: the action is one that the kernel gave.
            unsafe { libc::sigaction(*number, own, std::ptr::null_mut()) };
        }
    }
}
