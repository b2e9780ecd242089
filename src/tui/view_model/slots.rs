//! Every address in one flat list, grouped by owner: the live executors, then each worker's spares.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::api::{ExecutorView, Snapshot};
use crate::mirror::alerts::{Alert, AlertKind};
use crate::model::{ExecutorState, GPU, Reading, TaskState, Time};
use crate::tui::render::format;

/// At or below this utilisation a held GPU is drawn as idle.
const IDLE_PERCENT: u32 = 5;

pub struct SlotGroup {
    /// A worker's addresses that no executor owns.
    pub spare: bool,
    /// The owner's index among the snapshot's executors, or workers.
    owner: usize,
    pub slots: Range<usize>,
}

impl SlotGroup {
    pub fn executor<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a ExecutorView> {
        (!self.spare).then(|| &snapshot.executors[self.owner])
    }

    pub fn id<'a>(&self, snapshot: &'a Snapshot) -> &'a str {
        self.executor(snapshot).map_or_else(|| &snapshot.workers[self.owner].id, |executor| &executor.id)
    }

    pub fn host<'a>(&self, snapshot: &'a Snapshot) -> &'a str {
        self.executor(snapshot).map_or_else(|| &snapshot.workers[self.owner].host, |executor| &executor.host)
    }
}

/// One address, whoever owns it.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    /// The id of the executor that owns the address, or else of the worker.
    pub owner: &'a str,
    pub executor: Option<&'a ExecutorView>,
    pub host: &'a str,
    /// The address's index in its group.
    pub place: usize,
    pub resource: &'a str,
    pub address: &'a str,
    pub used: Option<f64>,
    pub tasks: &'a [String],
    /// Who has the address, when no executor does.
    pub holder: Option<&'a str>,
    pub blocked: Option<&'a str>,
    pub idle_since: Option<Time>,
    pub device: Option<&'a Reading>,
    /// The most serious alert that names the address.
    pub alert: Option<AlertKind>,
}

impl<'a> Slot<'a> {
    /// What to call the address when no task is known to hold it.
    pub fn status(&self) -> &'a str {
        match self.holder {
            _ if self.is_lost() => "lost",
            Some(holder) => holder,
            None if self.blocked.is_some() => "blocked",
            None if self.used.is_none() => "unknown",
            None if self.is_held() => "held",
            None => "free",
        }
    }

    pub fn label(&self) -> String {
        format::address(self.resource, self.address)
    }

    /// `GPU 0`, `fpga a`.
    pub fn title(&self) -> String {
        format!("{} {}", if self.resource == GPU { "GPU" } else { self.resource }, self.address)
    }

    pub fn busy(&self) -> Option<u32> {
        self.device?.utilisation
    }

    pub fn memory(&self) -> Option<u64> {
        self.device?.memory_used
    }

    pub fn memory_fraction(&self) -> Option<f64> {
        Some(self.memory()? as f64 / self.device?.memory_total.filter(|&total| total > 0)? as f64)
    }

    pub fn is_lost(&self) -> bool {
        self.device.is_some_and(|device| device.lost.is_some())
            || self.executor.is_some_and(|executor| executor.state == ExecutorState::Lost)
    }

    pub fn is_held(&self) -> bool {
        self.used.is_some_and(|used| used > 0.0)
    }

    pub fn is_idle(&self) -> bool {
        self.is_held() && self.busy().is_some_and(|busy| busy <= IDLE_PERCENT)
    }
}

/// Sums over the GPUs of live executors.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub executors: usize,
    pub gpus: usize,
    pub held: Option<f64>,
    /// How many GPUs are held but idle.
    pub idle: u64,
    /// The mean utilisation of the GPUs that have a reading.
    pub busy: Option<f64>,
    /// Used and total.
    pub memory: Option<(u64, u64)>,
}

#[derive(Default)]
pub struct Slots {
    pub groups: Vec<SlotGroup>,
    pub totals: Totals,
    /// The widest label of an address.
    pub label_width: u16,
    /// Whether any address has a reading.
    pub measured: bool,
    /// For each address its group, and its alert.
    all: Vec<(usize, Option<AlertKind>)>,
    executors: HashMap<String, usize>,
    workers: HashMap<String, usize>,
}

/// The `place`th address of all resources together. A group's range is their count, so the address exists.
fn nth<T>(resources: &BTreeMap<String, Vec<T>>, mut place: usize) -> (&str, &T) {
    for (name, list) in resources {
        match list.get(place) {
            Some(view) => return (name, view),
            None => place -= list.len(),
        }
    }
    unreachable!("slots are rebuilt with every change of the snapshot")
}

impl Slots {
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut slots = Self::default();
        for (owner, executor) in snapshot.executors.iter().enumerate().filter(|(_, one)| one.ended_at.is_none()) {
            slots.executors.insert(executor.id.clone(), slots.groups.len());
            slots.add(false, owner, executor.resources.values().map(Vec::len).sum());
        }
        for (owner, worker) in snapshot.workers.iter().enumerate() {
            let count = worker.resources.values().map(Vec::len).sum();
            if count > 0 {
                slots.workers.insert(worker.id.clone(), slots.groups.len());
                slots.add(true, owner, count);
            }
        }
        slots.sum(snapshot);
        slots
    }

    fn add(&mut self, spare: bool, owner: usize, count: usize) {
        let start = self.all.len();
        self.all.resize(start + count, (self.groups.len(), None));
        self.groups.push(SlotGroup { spare, owner, slots: start..start + count });
    }

    fn sum(&mut self, snapshot: &Snapshot) {
        let mut totals = Totals { executors: self.executors.len(), held: Some(0.0), ..Totals::default() };
        let (mut busy, mut readings) = (0.0, 0u32);
        for at in 0..self.len() {
            let slot = self.get(snapshot, at);
            let prefix = if slot.resource == GPU { 0 } else { format::width(slot.resource).saturating_add(1) };
            self.label_width = self.label_width.max(format::width(slot.address).saturating_add(prefix));
            self.measured |= slot.busy().is_some() || slot.memory().is_some();
            if slot.resource != GPU || slot.executor.is_none() {
                continue;
            }
            totals.gpus += 1;
            totals.idle += u64::from(slot.is_idle());
            totals.held = totals.held.zip(slot.used).map(|(held, used)| held + used);
            if let Some(percent) = slot.busy() {
                (busy, readings) = (busy + f64::from(percent), readings + 1);
            }
            if let Some((used, total)) = slot.memory().zip(slot.device.and_then(|device| device.memory_total)) {
                let sum = totals.memory.get_or_insert_default();
                *sum = (sum.0.saturating_add(used), sum.1.saturating_add(total));
            }
        }
        totals.busy = (readings > 0).then(|| busy / f64::from(readings));
        // A source that doesn't know which addresses tasks hold may still know how many.
        let running = || snapshot.tasks.iter().filter(|task| task.state == TaskState::Running);
        if totals.held.is_none() && running().count() as u64 == snapshot.summary.counts.running {
            totals.held = running().map(|task| task.gpus).sum();
        }
        self.totals = totals;
    }

    pub fn flag(&mut self, snapshot: &Snapshot, alerts: &[Alert]) {
        for (_, flag) in &mut self.all {
            *flag = None;
        }
        for alert in alerts {
            if let Some(at) = self.named_by(snapshot, alert) {
                self.all[at].1.get_or_insert(alert.kind);
            }
        }
    }

    pub fn named_by(&self, snapshot: &Snapshot, alert: &Alert) -> Option<usize> {
        let address = &alert.address.as_ref()?.0;
        let Some(executor) = &alert.executor else {
            let spares = self.groups[self.executors.len()..].iter();
            let mut on_host = spares.filter(|group| alert.host.as_deref() == Some(group.host(snapshot)));
            return on_host.find_map(|group| self.find(snapshot, group, GPU, address));
        };
        self.find(snapshot, &self.groups[self.find_group(executor, false)?], GPU, address)
    }

    pub fn find(&self, snapshot: &Snapshot, group: &SlotGroup, resource: &str, address: &str) -> Option<usize> {
        group.slots.clone().find(|&at| {
            let slot = self.get(snapshot, at);
            slot.address == address && slot.resource == resource
        })
    }

    pub fn find_group(&self, id: &str, spare: bool) -> Option<usize> {
        (if spare { &self.workers } else { &self.executors }).get(id).copied()
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn get<'a>(&self, snapshot: &'a Snapshot, at: usize) -> Slot<'a> {
        let (group, alert) = (&self.groups[self.all[at].0], self.all[at].1);
        let (executor, place) = (group.executor(snapshot), at - group.slots.start);
        let (resource, address, blocked, device, owned, holder) = match executor {
            Some(executor) => {
                let (resource, view) = nth(&executor.resources, place);
                (resource, &view.address, &view.blocked, &view.device, Some(view), None)
            }
            None => {
                let (resource, view) = nth(&snapshot.workers[group.owner].resources, place);
                (resource, &view.address, &view.blocked, &view.device, None, view.holder.as_deref())
            }
        };
        Slot {
            owner: group.id(snapshot),
            executor,
            host: group.host(snapshot),
            place,
            resource,
            address: &address.0,
            used: owned.map_or(Some(0.0), |view| view.used),
            tasks: owned.and_then(|view| view.tasks.as_deref()).unwrap_or_default(),
            holder,
            blocked: blocked.as_deref(),
            idle_since: owned.and_then(|view| view.idle_since),
            device: device.as_ref(),
            alert,
        }
    }
}
