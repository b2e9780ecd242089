//! What telemetry means for scheduling: which GPUs get no task, which are held but idle, and how
//! much of what is held is really used.

use std::collections::{BTreeMap, BTreeSet};

use super::Sched;
use super::executor::Executor;
use crate::model::{Address, ExecutorId, GPU, Reading, Resources, Severity, Share, TaskId, Time};
use crate::record::ExecutorOrigin;

/// At or below this percentage a GPU counts as idle.
const IDLE: u32 = 2;

#[derive(Clone, Debug)]
pub struct Device {
    pub reading: Reading,
    pub blocked: Option<String>,
    pub idle_since: Option<Time>,
}

#[derive(Debug, Default)]
pub struct Devices {
    by_address: BTreeMap<Address, Device>,
    /// Given up by a task since the last readings, which may still show its processes.
    vacated: BTreeSet<Address>,
    read_at: Option<Time>,
}

static NO_DEVICES: Devices = Devices { by_address: BTreeMap::new(), vacated: BTreeSet::new(), read_at: None };

impl Devices {
    pub fn get(&self, resource: &str, address: &Address) -> Option<&Device> {
        self.by_address.get(address).filter(|_| resource == GPU)
    }

    pub fn any_blocked(&self) -> bool {
        self.by_address.values().any(|device| device.blocked.is_some())
    }

    pub fn vacated(&mut self, addresses: &Resources) {
        for address in addresses.get(GPU).into_iter().flatten() {
            if let Some(device) = self.by_address.get_mut(address) {
                device.idle_since = None;
                self.vacated.insert(address.clone());
            }
        }
    }
}

impl Sched {
    /// Placement waits for the first readings. This ends that wait.
    pub fn go_without_readings(&mut self) {
        self.devices.get_or_insert_default();
    }

    pub(super) fn own_devices(&self) -> &Devices {
        self.devices.as_ref().unwrap_or(&NO_DEVICES)
    }

    pub(super) fn devices_of<'a>(&'a self, executor: &'a Executor) -> &'a Devices {
        if executor.record.launched_by == ExecutorOrigin::Local { self.own_devices() } else { &executor.devices }
    }

    pub(super) fn blocked<'a>(&'a self, executor: &'a Executor, name: &str, address: &Address) -> Option<&'a str> {
        self.devices_of(executor).get(name, address)?.blocked.as_deref()
    }

    fn holders(&self, from: Option<ExecutorId>) -> BTreeMap<Address, Vec<(TaskId, Share)>> {
        let owners: Vec<&Executor> = match from {
            Some(id) => self.executors.get(&id).into_iter().collect(),
            None => self
                .executors
                .values()
                .filter(|executor| executor.record.launched_by == ExecutorOrigin::Local)
                .collect(),
        };
        let held = owners.into_iter().filter_map(|executor| executor.pools.get(GPU)).flat_map(|pool| pool.holders());
        held.map(|(address, holders)| (address.clone(), holders.to_vec())).collect()
    }

    pub(super) fn read(&mut self, from: Option<ExecutorId>, readings: BTreeMap<Address, Reading>) {
        let (holders, now) = (self.holders(from), self.now);
        let taken = match from {
            Some(id) => self.executors.edit(id, |one| (std::mem::take(&mut one.devices), one.record.host.clone())),
            None => Some((self.devices.take().unwrap_or_default(), self.rules.host.clone())),
        };
        let Some((old, host)) = taken else { return };
        let mut new = Devices { read_at: (!readings.is_empty()).then_some(now), ..Devices::default() };
        for (address, mut reading) in
            readings.into_iter().filter(|(address, _)| from.is_none() || holders.contains_key(address))
        {
            let holders = holders.get(&address).map_or(&[][..], Vec::as_slice);
            let before = old.by_address.get(&address);
            // A process that can't be seen from here may be a task's: pids differ inside a
            // container, and one that has just ended has no name.
            if let Some(processes) = &mut reading.processes {
                for process in processes.iter_mut().filter(|process| process.name.is_none() && process.task.is_none()) {
                    process.task = holders.first().map(|(task, _)| task.to_string());
                }
                processes.retain(|seen| seen.name.is_some() || seen.task.is_some() || !old.vacated.contains(&address));
            }
            let blocked = self.why_blocked(&reading);
            match (&blocked, before.and_then(|device| device.blocked.as_ref())) {
                (Some(why), None) => {
                    self.note(Severity::Warning, format!("GPU {address} on {host} gets no tasks: {why}"))
                }
                (None, Some(_)) => self.note(Severity::Info, format!("GPU {address} on {host} takes tasks again")),
                _ => {}
            }
            if let Some((percent, since)) = reading.utilisation.zip(old.read_at) {
                self.credit(holders, f64::from(percent) / 100.0 * now.since(since).as_secs_f64());
            }
            let idle = !holders.is_empty() && reading.utilisation.is_some_and(|percent| percent <= IDLE);
            let idle_since = idle.then(|| before.and_then(|device| device.idle_since).unwrap_or(now));
            new.by_address.insert(address, Device { reading, blocked, idle_since });
        }
        // A driver that has stopped answering has not found a lost card again.
        for (address, device) in old.by_address.into_iter().filter(|(_, device)| device.reading.lost.is_some()) {
            new.by_address.entry(address).or_insert(device);
        }
        match from {
            Some(id) => _ = self.executors.edit(id, |executor| executor.devices = new),
            None => self.devices = Some(new),
        }
    }

    fn why_blocked(&self, reading: &Reading) -> Option<String> {
        if let Some(words) = &reading.lost {
            return Some(format!("it is lost ({words})"));
        }
        let process = reading.outsiders().next().filter(|_| self.rules.avoid_outside)?;
        let name = process.name.as_ref().map(|name| format!("{name}, ")).unwrap_or_default();
        Some(format!("an outside process is using it ({name}pid {})", process.pid))
    }

    /// Splits a GPU's busy seconds among its holders, by share.
    fn credit(&mut self, holders: &[(TaskId, Share)], busy: f64) {
        let held: f64 = holders.iter().map(|(_, share)| share.as_f64()).sum();
        for (task, share) in holders {
            let seconds = busy * share.as_f64() / held;
            *self.meta.gpu_time.used.get_or_insert(0.0) += seconds;
            // Not worth a write of its own: it is stored with the job's next change.
            if let Some(job) = self.queue.jobs.get_mut(&task.job) {
                *job.record.gpu_time.used.get_or_insert(0.0) += seconds;
            }
        }
    }
}
