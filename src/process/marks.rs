//! Finding a holder's processes when no parent of theirs is left. A holder is an executor or a `run`.
//!
//! A process is the holder's if it is in one of the holder's cgroups, or carries the holder's mark in its limits or
//! its environment, or descends from such a process.

use std::collections::BTreeMap;
use std::time::Duration;

use procfs::process::{LimitValue, Process, Stat};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, test_kill_process};

use super::identity::id_of;
use super::termination::Termination;
use super::{cgroup, tree};
use crate::model::ProcessId;

/// On a task's processes: the executor or the `run` that started them.
pub const HOLDER: &str = "GPUDECK_HOLDER";
/// On an executor and its supervisors, which end their own tasks' processes for as long as they live.
pub const GUARD: &str = "GPUDECK_GUARD";
pub const TASK: &str = "GPUDECK_TASK";

/// Empty for another user's process.
fn environment(pid: i32) -> Vec<u8> {
    std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default()
}

fn value(environment: &[u8], name: &str) -> Option<String> {
    let found =
        environment.split(|&byte| byte == 0).find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
    found.map(|bytes| String::from_utf8_lossy(bytes).into())
}

pub fn variable(pid: i32, name: &str) -> Option<String> {
    value(&environment(pid), name)
}

/// Whether the process is an executor or a supervisor of this user's.
pub fn is_guard(pid: i32) -> bool {
    variable(pid, GUARD).is_some() && tree::is_own_users(pid)
}

/// A holder's name is a stem and a number. Its limit has these bits, from the stem, above the number's 32.
fn stem_bits(stem: &str) -> u64 {
    1 << 30 | u64::from(twox_hash::XxHash32::oneshot(0, stem.as_bytes()) >> 2)
}

fn split(holder: &str) -> (&str, u32) {
    let stem = holder.trim_end_matches(|letter: char| letter.is_ascii_digit());
    (stem, holder[stem.len()..].parse().unwrap_or_default())
}

/// Marks a process and its later descendants, for where no cgroup can be had. The mark is a huge soft limit on
/// file locks: Linux has not enforced that limit since 2.4, and it survives `env -i`, `setsid` and a changed title.
pub fn mark_limit(pid: i32, holder: &str) {
    let (stem, number) = split(holder);
    let current = Some(stem_bits(stem) << 32 | u64::from(number));
    // Under a lower hard limit, the mark in the environment is all that there is.
    let _ = prlimit(Pid::from_raw(pid), Resource::Locks, Rlimit { current, ..getrlimit(Resource::Locks) });
}

fn holder_in_limit(pid: i32, stem: &str) -> Option<String> {
    let LimitValue::Value(limit) = Process::new(pid).ok()?.limits().ok()?.max_file_locks.soft_limit else {
        return None;
    };
    (limit >> 32 == stem_bits(stem)).then(|| format!("{stem}{}", limit as u32))
}

/// What is alive of one holder.
#[derive(Debug, Default)]
pub struct HolderProcesses {
    /// The executor itself.
    pub leader: Option<ProcessId>,
    /// The executor or one of its supervisors is alive.
    pub guarded: bool,
    pub tasks: Vec<Stat>,
}

/// By holder, for each whose name is that of `like` but for the number at its end.
pub fn by_holder(like: &str) -> BTreeMap<String, HolderProcesses> {
    let stem = split(like).0;
    let is_wanted = |holder: &String| split(holder).0 == stem;
    let mut all = BTreeMap::<String, HolderProcesses>::new();
    // A process that is not ours to signal could never be cleared.
    let is_ours = |process: &Stat| Pid::from_raw(process.pid).is_some_and(|pid| test_kill_process(pid).is_ok());
    for process in tree::all().filter(is_ours) {
        let environment = environment(process.pid);
        if let Some(holder) = value(&environment, GUARD).filter(is_wanted)
            && tree::is_own_users(process.pid)
        {
            let processes = all.entry(holder).or_default();
            processes.guarded = true;
            if process.pid == process.session {
                processes.leader.get_or_insert(id_of(&process));
            }
            continue;
        }
        let holder = (value(&environment, HOLDER).filter(is_wanted))
            .or_else(|| cgroup::holders(process.pid).into_iter().rfind(is_wanted))
            .or_else(|| holder_in_limit(process.pid, stem));
        if let Some(holder) = holder {
            all.entry(holder).or_default().tasks.push(process);
        }
    }
    for processes in all.values_mut() {
        processes.tasks = tree::with_descendants(std::mem::take(&mut processes.tasks));
    }
    all
}

/// Blocks until none of this holder's processes is left.
pub fn sweep(holder: &str, grace: Duration) {
    Termination::new(grace, None).finish(|| by_holder(holder).remove(holder).unwrap_or_default().tasks);
    cgroup::remove_stale();
}
