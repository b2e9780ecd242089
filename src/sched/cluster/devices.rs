//! What telemetry means for scheduling: which GPUs get no task, which are held but idle, and how much of what is held
//! is really used.

use std::collections::BTreeMap;

use crate::model::{Address, Reading, Severity, Share, TaskId, Time};
use crate::sched::context::Context;
use crate::sched::reason::GpuProblem;

/// At or below this percentage a GPU counts as idle.
const IDLE: u32 = 2;

/// The tasks on one address, with their shares.
pub type Holders<'a> = &'a [(TaskId, Share)];

#[derive(Clone, Debug)]
pub struct Device {
    pub reading: Reading,
    pub problem: Option<GpuProblem>,
    pub idle_since: Option<Time>,
    read_at: Time,
    /// A task has ended here since the reading, so the next may still show its processes.
    vacated: bool,
}

/// The latest readings of some GPUs.
#[derive(Debug, Default)]
pub struct Devices(BTreeMap<Address, Device>);

impl Devices {
    pub fn get(&self, address: &Address) -> Option<&Device> {
        self.0.get(address)
    }

    pub fn vacate(&mut self, address: &Address) {
        if let Some(device) = self.0.get_mut(address) {
            (device.idle_since, device.vacated) = (None, true);
        }
    }

    pub fn hand_over(&mut self, addresses: &[Address], to: &mut Self) {
        to.0.extend(addresses.iter().filter_map(|address| self.0.remove_entry(address)));
    }

    /// Replaces the readings. Returns the GPU seconds that each holder has really used since the last ones.
    pub fn update<'a>(
        &mut self,
        host: &str,
        readings: impl IntoIterator<Item = (Address, Reading, Holders<'a>)>,
        context: &mut Context,
    ) -> Vec<(TaskId, f64)> {
        let (mut old, now, mut used) = (std::mem::take(&mut self.0), context.now(), Vec::new());
        for (address, mut reading, holders) in readings {
            let before = old.remove(&address);
            attribute_processes(&mut reading, holders, before.as_ref().is_some_and(|device| device.vacated));
            let problem = problem(&reading, context.settings().avoid_outside);
            match (&problem, before.as_ref().and_then(|device| device.problem.as_ref())) {
                (Some(why), None) => {
                    context.log(Severity::Warning, format!("GPU {address} on {host} gets no tasks: {why}"))
                }
                (None, Some(_)) => context.log(Severity::Info, format!("GPU {address} on {host} takes tasks again")),
                _ => {}
            }
            if let (Some(percent), Some(before)) = (reading.utilisation, &before) {
                let busy = f64::from(percent) / 100.0 * now.since(before.read_at).as_secs_f64();
                let held: f64 = holders.iter().map(|(_, share)| share.as_f64()).sum();
                used.extend(holders.iter().map(|&(task, share)| (task, busy * share.as_f64() / held)));
            }
            let is_idle = !holders.is_empty() && reading.utilisation.is_some_and(|percent| percent <= IDLE);
            let idle_since = is_idle.then(|| before.and_then(|device| device.idle_since).unwrap_or(now));
            self.0.insert(address, Device { reading, problem, idle_since, read_at: now, vacated: false });
        }
        // A driver that has stopped answering has not found a lost card again.
        self.0.extend(old.into_iter().filter(|(_, device)| device.reading.lost.is_some()));
        used
    }
}

/// A process that can't be seen from here may be a task's: pids differ inside a container, and a process that has just
/// ended has no name.
fn attribute_processes(reading: &mut Reading, holders: Holders, vacated: bool) {
    let Some(processes) = &mut reading.processes else { return };
    for process in processes.iter_mut().filter(|process| process.name.is_none() && process.task.is_none()) {
        process.task = holders.first().map(|(task, _)| task.to_string());
    }
    processes.retain(|process| process.name.is_some() || process.task.is_some() || !vacated);
}

fn problem(reading: &Reading, avoid_outside: bool) -> Option<GpuProblem> {
    if let Some(words) = &reading.lost {
        return Some(GpuProblem::Lost(words.clone()));
    }
    let process = reading.outsiders().next().filter(|_| avoid_outside)?;
    Some(GpuProblem::Outsider { name: process.name.clone(), pid: process.pid })
}
