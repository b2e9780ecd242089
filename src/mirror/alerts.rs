//! Alerts: small lints over a snapshot.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::places::{AddressInfo, places};
use crate::api::{JobView, Snapshot};
use crate::model::text::{brief, joined};
use crate::model::{Address, DeviceProcess, ExecutorState, GPU, ReasonCode, TaskState, Time, counted};

/// How long a lost executor stays an alert after it is known to be gone.
const RECENT: Duration = Duration::from_secs(15 * 60);
/// Shares are rounded to nine places in a snapshot, and no real share is below a thousandth.
const ROUNDING: f64 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[derive(IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[rustfmt::skip]
pub enum AlertKind {
    #[serde(rename = "lost-gpu")] LostGpu,
    #[serde(rename = "lost-executor")] LostExecutor,
    /// A task uses a GPU that it doesn't hold.
    #[serde(rename = "trespass")] Trespass,
    /// A process from outside uses a GPU.
    #[serde(rename = "outside")] Outside,
    /// A GPU is held but idle.
    #[serde(rename = "idle")] Idle,
    #[serde(rename = "slow-request")] SlowRequest,
    /// Free shares are too scattered for a waiting task to use.
    #[serde(rename = "scattered")] Scattered,
}

impl AlertKind {
    /// Most serious first.
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct Alert {
    #[serde(rename = "kind")] pub kind: AlertKind,
    #[serde(rename = "message")] pub message: String,
    #[serde(rename = "executor")] pub executor: Option<String>,
    #[serde(rename = "address")] pub address: Option<Address>,
    #[serde(rename = "task")] pub task: Option<String>,
    #[serde(rename = "request")] pub request: Option<String>,
    /// The host of `address`, by which the console finds an address that no executor owns.
    #[serde(skip)] pub host: Option<String>,
}

impl Alert {
    fn new(kind: AlertKind, message: String) -> Self {
        Self { kind, message, executor: None, address: None, task: None, request: None, host: None }
    }

    fn at(place: &AddressInfo, kind: AlertKind, what: String, task: Option<&String>) -> Self {
        Self {
            executor: place.executor.map(|executor| executor.id.clone()),
            address: Some(place.address.clone()),
            task: task.cloned(),
            host: Some(place.host.into()),
            ..Self::new(kind, format!("GPU {} on {} {what}", place.address, place.host))
        }
    }
}

/// How long a condition lasts before it is an alert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    pub idle: Duration,
    pub request: Duration,
}

/// The alerts at `now`, most serious first.
pub fn alerts(snapshot: &Snapshot, now: Time, patience: Patience) -> Vec<Alert> {
    let linter = Linter { snapshot, now, patience, running: OnceCell::new() };
    let mut found = Vec::new();
    for place in places(snapshot).filter(|place| place.resource == GPU) {
        match lost_gpu(&place) {
            // Whatever else is recorded of a lost card is out of date.
            Some(alert) => found.push(alert),
            None => {
                found.extend(linter.trespass(&place));
                found.extend(outside(&place));
                found.extend(linter.idle(&place));
            }
        }
    }
    found.extend(linter.lost_executors().chain(linter.slow_requests()).chain(scattered(snapshot)));
    found.sort_by_key(|alert| alert.kind);
    found
}

struct Linter<'a> {
    snapshot: &'a Snapshot,
    now: Time,
    patience: Patience,
    running: OnceCell<HashMap<&'a str, Option<&'a str>>>,
}

impl<'a> Linter<'a> {
    /// The running tasks, with their names where they are listed. Only an alert pays for this.
    fn running(&self) -> &HashMap<&'a str, Option<&'a str>> {
        self.running.get_or_init(|| {
            let holders = places(self.snapshot).flat_map(|place| place.tasks.unwrap_or_default());
            let listed = self.snapshot.tasks.iter().filter(|task| task.state == TaskState::Running);
            let mut running = HashMap::with_capacity(self.snapshot.tasks.len());
            running.extend(listed.map(|task| (&*task.id, Some(&*task.name))));
            if running.len() as u64 != self.snapshot.summary.counts.running {
                holders.for_each(|id| _ = running.entry(id).or_default());
            }
            running
        })
    }

    fn titled(&self, task: &str) -> String {
        self.running().get(task).copied().flatten().map_or_else(|| task.into(), |name| format!("{task} {name}"))
    }

    fn trespass(&self, place: &AddressInfo) -> Vec<Alert> {
        let (Some(holders), Some(device)) = (place.tasks, place.device) else { return Vec::new() };
        let users = device.processes.iter().flatten().filter_map(|process| process.task.as_ref());
        // A reading can be a moment older than the end of the task that it names.
        let mut trespassers: Vec<&String> =
            users.filter(|task| !holders.contains(task) && self.running().contains_key(task.as_str())).collect();
        trespassers.sort();
        trespassers.dedup();
        let alert = |task: &String| {
            let what = format!("is used by a task that doesn't hold it ({})", self.titled(task));
            Alert::at(place, AlertKind::Trespass, what, Some(task))
        };
        trespassers.into_iter().map(alert).collect()
    }

    fn idle(&self, place: &AddressInfo) -> Option<Alert> {
        let span = self.now.since(place.idle_since?);
        (span >= self.patience.idle).then(|| {
            let holders = place.tasks.unwrap_or_default();
            let names = some_of(holders.iter().map(|task| self.titled(task)));
            let what = format!("has been held but idle for {}{names}", brief(span));
            Alert::at(place, AlertKind::Idle, what, holders.first())
        })
    }

    fn lost_executors(&self) -> impl Iterator<Item = Alert> {
        let lost = self.snapshot.executors.iter().filter(|executor| executor.state == ExecutorState::Lost);
        lost.filter_map(|executor| {
            let when = match executor.ended_at.map(|end| self.now.since(end)) {
                None => "is lost".into(),
                Some(age) if age < RECENT => format!("was lost {} ago", brief(age)),
                Some(_) => return None,
            };
            let why = executor.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            let message = format!("executor {} on {} {when}{why}", executor.id, executor.host);
            Some(Alert { executor: Some(executor.id.clone()), ..Alert::new(AlertKind::LostExecutor, message) })
        })
    }

    fn slow_requests(&self) -> impl Iterator<Item = Alert> {
        self.snapshot.requests.iter().filter_map(|request| {
            let span = self.now.since(request.requested_at?);
            (span >= self.patience.request).then(|| {
                let message = format!("request {} has waited {}: {}", request.id, brief(span), request.reason);
                Alert { request: Some(request.id.clone()), ..Alert::new(AlertKind::SlowRequest, message) }
            })
        })
    }
}

/// ` (a, b, c and 4 more)`, or nothing.
fn some_of(mut names: impl Iterator<Item = String>) -> String {
    let first = joined(names.by_ref().take(3), ", ");
    match names.count() {
        _ if first.is_empty() => first,
        0 => format!(" ({first})"),
        more => format!(" ({first} and {more} more)"),
    }
}

fn lost_gpu(place: &AddressInfo) -> Option<Alert> {
    let words = place.device?.lost.as_ref()?;
    Some(Alert::at(place, AlertKind::LostGpu, format!("is lost: {words}"), place.tasks.and_then(<[_]>::first)))
}

fn outside(place: &AddressInfo) -> Option<Alert> {
    // The driver and other applications may run what they like on their own addresses.
    let device = place.device.filter(|_| place.holder.is_none())?;
    // From inside a container a task's own processes look like nameless strangers.
    let held = place.tasks.is_some_and(|tasks| !tasks.is_empty());
    let described = |process: &DeviceProcess| match &process.name {
        Some(name) => Some(format!("{name}, pid {}", process.pid)),
        None => (!held).then(|| format!("pid {}", process.pid)),
    };
    let names = some_of(device.outsiders().filter_map(described));
    (!names.is_empty()).then(|| Alert::at(place, AlertKind::Outside, format!("has an outside process{names}"), None))
}

/// One alert, for the first job that the free shares would cover if they lay together.
fn scattered(snapshot: &Snapshot) -> Option<Alert> {
    if snapshot.summary.paused || snapshot.summary.counts.pending == 0 {
        return None;
    }
    let (mut total, mut largest_share, mut most_whole) = (0.0, 0.0_f64, 0);
    for executor in snapshot.executors.iter().filter(|executor| executor.state == ExecutorState::Running) {
        let mut whole = 0;
        for address in executor.resources.get(GPU).into_iter().flatten().filter(|address| address.blocked.is_none()) {
            let free = 1.0 - address.used?;
            total += free;
            largest_share = largest_share.max(free);
            whole += u32::from(free > 1.0 - ROUNDING);
        }
        most_whole = most_whole.max(whole);
    }
    let rounded = |share: f64| ((share + ROUNDING) * 1000.0).floor() / 1000.0;
    snapshot.jobs.iter().filter(|job| waits_for_room(job)).find_map(|job| {
        let need = job.needs.as_ref()?.gpus();
        let lack = if total + ROUNDING < need.as_f64() {
            return None;
        } else if need.devices() == 1 && largest_share + ROUNDING < need.as_f64() {
            format!("the largest free share is {}", rounded(largest_share))
        } else if need.devices() > 1 && most_whole < need.devices() {
            format!("no executor has more than {most_whole} wholly free")
        } else {
            return None;
        };
        let (id, name, need, free) = (&job.id, &job.name, counted(need, GPU), counted(rounded(total), GPU));
        let message = format!("job {id} {name} needs {need}; the free shares add up to {free}, but {lack}");
        Some(Alert::new(AlertKind::Scattered, message))
    })
}

/// Room would not start a job that is to run after another.
fn waits_for_room(job: &JobView) -> bool {
    job.counts.pending > 0 && job.reason_code != Some(ReasonCode::Dependency)
}
