//! Marks in the environment, by which a holder's processes are found when no parent of theirs is left.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Table, Termination, id_of, stat};
use crate::model::ProcessId;

/// On a task's processes: the executor or the `run` that started them.
pub const HOLDER: &str = "GPUDECK_HOLDER";
/// On an executor and its supervisors, which clear their own tasks' processes for as long as they live.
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

/// The task of the core with this prefix that a process, or its nearest marked ancestor, belongs to.
pub fn task_of(pid: u32, prefix: &str) -> Option<String> {
    std::iter::successors(stat(pid as i32), |child| stat(child.ppid)).take(64).find_map(|process| {
        let environment = environment(process.pid);
        value(&environment, HOLDER).filter(|holder| holder.starts_with(prefix)).and(value(&environment, TASK))
    })
}

/// What is alive of one holder.
#[derive(Debug, Default)]
pub struct HolderProcesses {
    /// The executor itself.
    pub leader: Option<ProcessId>,
    pub guarded: bool,
    /// Marked processes and their descendants.
    pub tasks: Vec<ProcessId>,
}

/// By holder, for each whose name starts with `prefix`.
pub fn by_holder(prefix: &str) -> BTreeMap<String, HolderProcesses> {
    let table = Table::read();
    let (mut all, mut roots) = (BTreeMap::<String, HolderProcesses>::new(), BTreeMap::<String, Vec<_>>::new());
    for process in table.0.values().flatten() {
        let environment = environment(process.pid);
        let mark = |name: &str| value(&environment, name).filter(|holder| holder.starts_with(prefix));
        if let Some(holder) = mark(GUARD) {
            let processes = all.entry(holder).or_default();
            processes.guarded = true;
            processes.leader = processes.leader.take().or((process.pid == process.session).then(|| id_of(process)));
        } else if let Some(holder) = mark(HOLDER) {
            roots.entry(holder).or_default().push(process);
        }
    }
    roots.into_iter().for_each(|(holder, roots)| all.entry(holder).or_default().tasks = table.trees(roots));
    all
}

/// Blocks until no process with this holder's mark is left.
pub fn sweep(holder: &str, grace: Duration) {
    Termination::new(grace)
        .finish(|| by_holder(holder).remove(holder).map(|processes| processes.tasks).unwrap_or_default());
}
