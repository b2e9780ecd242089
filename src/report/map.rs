//! Executors, their addresses and the requests for more, as text.

use super::table::{paragraphs, table, titled};
use super::words::{age, or_empty, qualified, rounded};
use crate::api::{ExecutorView, Snapshot};
use crate::mirror::places::{AddressInfo, live, owned, spare};
use crate::model::text::joined;
use crate::model::{GPU, Reading, Time};

const BAR: usize = 8;
const GIB: f64 = (1u64 << 30) as f64;

/// What `executor list` prints: live and ended executors, then requests.
pub fn executors(snapshot: &Snapshot) -> String {
    let now = snapshot.taken_at;
    let rows = snapshot.executors.iter().map(|executor| {
        let lists = executor.resources.iter().filter(|(_, views)| !views.is_empty());
        let lists = lists.map(|(name, views)| qualified(name, joined(views.iter().map(|view| &view.address), ",")));
        let alive = executor.ended_at.is_none();
        [
            executor.id.clone(),
            executor.host.clone(),
            executor.state.to_string(),
            joined(lists, " "),
            or_empty(gpus_held(executor).filter(|_| alive)),
            or_empty(alive.then_some(executor.running)),
            age(executor.started_at, executor.ended_at.unwrap_or(now)),
            or_empty(executor.pid),
            or_empty(executor.origin.as_ref()),
            note(executor, now),
        ]
    });
    let header = ["EXECUTOR", "HOST", "STATE", "ADDRESSES", "HELD", "TASKS", "UP", "PID", "ORIGIN", "NOTE"];
    let listed = if snapshot.executors.is_empty() { "no executors\n".into() } else { table(header, rows) };
    paragraphs([listed, requests(snapshot)])
}

pub(super) fn requests(snapshot: &Snapshot) -> String {
    let rows = snapshot.requests.iter().map(|request| {
        [
            request.id.clone(),
            <&str>::from(request.state).into(),
            or_empty(request.shape.as_ref()),
            age(request.requested_at, snapshot.taken_at),
            or_empty(request.origin.as_ref()),
            request.reason.clone(),
        ]
    });
    table(["REQUEST", "STATE", "SIZE", "WAITED", "ORIGIN", "WHY"], rows)
}

/// One line for each address.
pub(super) fn by_address(snapshot: &Snapshot) -> String {
    let mut rows = Vec::new();
    for executor in live(snapshot) {
        let first = rows.len();
        rows.extend(owned(executor).map(|place| address_row(&place, snapshot.taken_at)));
        if rows.len() == first {
            rows.push(Default::default());
        }
        let [id, host, state, .., remark] = &mut rows[first];
        (*id, *host, *state) = (executor.id.clone(), executor.host.clone(), executor.state.to_string());
        *remark = remarks([note(executor, snapshot.taken_at), remark.clone()]);
    }
    rows.extend(spare(snapshot).map(|place| {
        let mut row = address_row(&place, snapshot.taken_at);
        let [id, host, state, ..] = &mut row;
        let standing = place.holder.unwrap_or(if place.blocked.is_some() { "blocked" } else { "free" });
        (*id, *host, *state) = ("-".into(), place.host.into(), standing.into());
        row
    }));
    titled("Executors", table(["ID", "HOST", "STATE", "GPU", "HELD", "BUSY", "MEMORY", "TASKS", "NOTE"], rows))
}

/// One line for each executor, and one character for each address.
pub(super) fn by_executor(snapshot: &Snapshot) -> String {
    let cell = |place: AddressInfo| match place.used {
        _ if place.blocked.is_some() => 'x',
        None => '?',
        Some(1.0..) => '#',
        Some(..=0.0) => '.',
        Some(_) => '+',
    };
    let rows = live(snapshot).map(|executor| {
        [
            executor.id.clone(),
            executor.host.clone(),
            executor.state.to_string(),
            owned(executor).map(cell).collect(),
            or_empty(gpus_held(executor)),
            or_empty(busy(owned(executor))),
            executor.running.to_string(),
            note(executor, snapshot.taken_at),
        ]
    });
    let title = "Executors (# held, + partly held, . free, x blocked, ? unknown)";
    titled(title, table(["ID", "HOST", "STATE", "MAP", "HELD", "BUSY", "TASKS", "NOTE"], rows))
}

/// The mean utilisation of the places that report one.
pub(super) fn busy<'a>(places: impl Iterator<Item = AddressInfo<'a>>) -> Option<String> {
    let readings = places.filter_map(|place| place.device?.utilisation);
    let (sum, count) = readings.fold((0, 0), |(sum, count), percent| (sum + u64::from(percent), count + 1));
    (sum + count / 2).checked_div(count).map(|mean| format!("{mean}%"))
}

fn gpus_held(executor: &ExecutorView) -> Option<String> {
    let gpus = executor.resources.get(GPU).filter(|gpus| !gpus.is_empty())?;
    let held: f64 = gpus.iter().map(|view| view.used).sum::<Option<f64>>()?;
    Some(format!("{} of {}", rounded(held), gpus.len()))
}

fn remarks<const N: usize>(parts: [String; N]) -> String {
    joined(parts.iter().filter(|part| !part.is_empty()), "; ")
}

fn note(executor: &ExecutorView, now: Time) -> String {
    let expiry = executor.expires_at.filter(|_| executor.ended_at.is_none());
    remarks([
        or_empty(executor.reason.as_ref()),
        or_empty(expiry.map(|end| format!("ends in {}", age(Some(now), end)))),
    ])
}

fn address_row(place: &AddressInfo, now: Time) -> [String; 9] {
    let tasks = place.tasks.unwrap_or_default();
    let more = (tasks.len() > 4).then(|| format!(" +{}", tasks.len() - 4));
    let idle = place.idle_since.map(|since| format!("idle {}", age(Some(since), now)));
    [
        String::new(),
        String::new(),
        String::new(),
        qualified(place.resource, place.address),
        or_empty(place.executor.map(|_| bar(place.used))),
        or_empty(place.device.and_then(|device| device.utilisation).map(|percent| format!("{percent:>3}%"))),
        or_empty(place.device.and_then(memory)),
        joined(tasks.iter().take(4), " ") + &or_empty(more),
        remarks([or_empty(place.blocked), or_empty(idle)]),
    ]
}

/// Empty only when nothing is held, and full only when all is.
fn bar(used: Option<f64>) -> String {
    let Some(used) = used else { return "unknown".into() };
    let filled = match used {
        ..=0.0 => 0,
        1.0.. => BAR,
        _ => ((used * BAR as f64).round() as usize).clamp(1, BAR - 1),
    };
    format!("{:.<BAR$} {}", "#".repeat(filled), rounded(used))
}

fn memory(device: &Reading) -> Option<String> {
    let total = device.memory_total.map(|total| format!("/{:.0}", total as f64 / GIB));
    Some(format!("{:.1}{}G", device.memory_used? as f64 / GIB, or_empty(total)))
}
