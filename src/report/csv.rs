//! One table of a snapshot as CSV, in which a spreadsheet finds no formula.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io;

use super::words::{addresses, or_empty};
use crate::api::{ExecutorView, JobView, RequestView, Snapshot, TaskView, UserUsage};
use crate::mirror::alerts::Alert;
use crate::mirror::places::{AddressInfo, places};
use crate::model::text::{joined, printable};
use crate::model::{EventView, GPU, Severity, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum CsvTable {
    #[default]
    Tasks,
    #[value(alias = "usage")]
    Jobs,
    Executors,
    #[value(alias = "gpus")]
    Addresses,
    Requests,
    Alerts,
    Events,
}

impl CsvTable {
    /// The snapshot's lists that this table's rows come from.
    pub fn lists(self) -> &'static [&'static str] {
        match self {
            Self::Tasks => &["tasks"],
            Self::Jobs => &["jobs"],
            Self::Executors => &["executors"],
            Self::Addresses => &["executors", "workers"],
            Self::Requests => &["requests"],
            Self::Alerts => &[],
            Self::Events => &["events"],
        }
    }
}

/// Every row ends with the snapshot's time, so later snapshots can go on under the first header.
pub fn csv(snapshot: &Snapshot, alerts: &[Alert], table: CsvTable, with_header: bool) -> io::Result<Vec<u8>> {
    let table_writer = TableWriter { taken_at: snapshot.taken_at, with_header };
    match table {
        CsvTable::Tasks => table_writer.of(&snapshot.tasks, TASKS),
        CsvTable::Jobs => table_writer.of(&snapshot.jobs, JOBS),
        CsvTable::Executors => table_writer.of(&snapshot.executors, EXECUTORS),
        CsvTable::Addresses => table_writer.of(&places(snapshot).collect::<Vec<_>>(), &address_columns()),
        CsvTable::Requests => table_writer.of(&snapshot.requests, REQUESTS),
        CsvTable::Alerts => table_writer.of(alerts, ALERTS),
        CsvTable::Events => table_writer.of(&snapshot.events, EVENTS),
    }
}

pub fn usage_csv(users: &[UserUsage], taken_at: Time) -> io::Result<Vec<u8>> {
    let columns: [Column<UserUsage>; 4] = [
        ("user", |usage| usage.user.clone()),
        ("gpu_hours_held", |usage| usage.gpu_hours_held.to_string()),
        ("gpu_hours_used", |usage| or_empty(usage.gpu_hours_used)),
        ("attempts", |usage| usage.attempts.to_string()),
    ];
    TableWriter { taken_at, with_header: true }.of(users, &columns)
}

/// A table for `list`. It is the snapshot's, with more columns: a job's state and commit, or each of a task's parameters.
pub fn csv_list(snapshot: &Snapshot, table: CsvTable) -> io::Result<Vec<u8>> {
    let table_writer = TableWriter { taken_at: snapshot.taken_at, with_header: true };
    if table == CsvTable::Jobs {
        return table_writer.of(&snapshot.jobs, &[JOBS, LISTED_JOBS].concat());
    }
    let names: BTreeSet<&String> =
        snapshot.tasks.iter().flat_map(|task| &task.params).flat_map(|params| params.keys()).collect();
    let header =
        TASKS.iter().map(|(name, _)| (*name).to_owned()).chain(names.iter().map(|name| format!("params.{name}")));
    let cells = |task: &TaskView| {
        let values = names.iter().map(|&name| or_empty(task.params.as_ref().and_then(|params| params.get(name))));
        TASKS.iter().map(|(_, cell)| cell(task)).chain(values).collect::<Vec<String>>()
    };
    table_writer.write(header, snapshot.tasks.iter().map(cells))
}

type Column<T> = (&'static str, fn(&T) -> String);

struct TableWriter {
    taken_at: Time,
    with_header: bool,
}

impl TableWriter {
    fn of<T>(&self, rows: &[T], columns: &[Column<T>]) -> io::Result<Vec<u8>> {
        let header = columns.iter().map(|(name, _)| (*name).to_owned());
        self.write(header, rows.iter().map(|row| columns.iter().map(move |(_, cell)| cell(row))))
    }

    fn write(
        &self,
        header: impl Iterator<Item = String>,
        rows: impl Iterator<Item = impl IntoIterator<Item = String>>,
    ) -> io::Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        if self.with_header {
            writer.write_record(header.chain(["taken_at".into()]))?;
        }
        let taken_at = self.taken_at.to_string();
        for row in rows {
            row.into_iter().try_for_each(|cell| writer.write_field(escape_formula(&cell).as_bytes()))?;
            writer.write_record([&taken_at])?;
        }
        writer.into_inner().map_err(|error| error.into_error())
    }
}

/// An apostrophe makes a spreadsheet take a cell as text. A negative number needs none.
fn escape_formula(cell: &str) -> Cow<'_, str> {
    let cell = printable(cell);
    let opens_formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if opens_formula && !cell.parse::<f64>().is_ok_and(f64::is_finite) { format!("'{cell}").into() } else { cell }
}

const TASKS: &[Column<TaskView>] = &[
    ("id", |task| task.id.clone()),
    ("job", |task| task.job.clone()),
    ("name", |task| task.name.clone()),
    ("state", |task| task.state.to_string()),
    ("executor", |task| or_empty(task.executor.as_ref())),
    ("addresses", |task| addresses(task.addresses.as_ref())),
    ("gpus", |task| or_empty(task.gpus)),
    ("attempts", |task| task.attempts.to_string()),
    ("exit_code", |task| or_empty(task.exit_code)),
    ("reason", |task| or_empty(task.reason.as_ref())),
    ("submitted_at", |task| or_empty(task.submitted_at)),
    ("started_at", |task| or_empty(task.started_at)),
    ("ended_at", |task| or_empty(task.ended_at)),
    ("user", |task| or_empty(task.user.as_ref())),
];

const JOBS: &[Column<JobView>] = &[
    ("id", |job| job.id.clone()),
    ("name", |job| job.name.clone()),
    ("command", |job| or_empty(job.command.as_ref())),
    ("gpus", |job| or_empty(job.needs.as_ref().map(|needs| needs.gpus().as_f64()))),
    ("priority", |job| or_empty(job.priority)),
    ("pending", |job| job.counts.pending.to_string()),
    ("running", |job| job.counts.running.to_string()),
    ("succeeded", |job| job.counts.succeeded.to_string()),
    ("failed", |job| job.counts.failed.to_string()),
    ("cancelled", |job| job.counts.cancelled.to_string()),
    ("lost", |job| job.counts.lost.to_string()),
    ("gpu_hours_held", |job| or_empty(job.gpu_hours_held)),
    ("gpu_hours_used", |job| or_empty(job.gpu_hours_used)),
    ("reason", |job| or_empty(job.reason.as_ref())),
    ("submitted_at", |job| or_empty(job.submitted_at)),
    ("ended_at", |job| or_empty(job.ended_at)),
    ("user", |job| or_empty(job.user.as_ref())),
];

const LISTED_JOBS: &[Column<JobView>] = &[
    ("state", |job| job.counts.state().to_string()),
    ("commit", |job| or_empty(job.git.as_ref().map(|git| &git.commit))),
    ("dirty", |job| or_empty(job.git.as_ref().and_then(|git| git.dirty))),
];

const EXECUTORS: &[Column<ExecutorView>] = &[
    ("id", |executor| executor.id.clone()),
    ("host", |executor| executor.host.clone()),
    ("state", |executor| executor.state.to_string()),
    ("pid", |executor| or_empty(executor.pid)),
    ("gpus", |executor| executor.resources.get(GPU).map_or(0, Vec::len).to_string()),
    ("addresses", |executor| joined(executor.resources.get(GPU).into_iter().flatten().map(|gpu| &gpu.address), ",")),
    ("cores", |executor| or_empty(executor.cores)),
    ("cores_used", |executor| or_empty(executor.cores_used)),
    ("running", |executor| executor.running.to_string()),
    ("origin", |executor| or_empty(executor.origin.as_ref())),
    ("reason", |executor| or_empty(executor.reason.as_ref())),
    ("started_at", |executor| or_empty(executor.started_at)),
    ("ended_at", |executor| or_empty(executor.ended_at)),
    ("expires_at", |executor| or_empty(executor.expires_at)),
];

fn address_columns<'a>() -> [Column<AddressInfo<'a>>; 16] {
    [
        ("executor", |place| or_empty(place.executor.map(|executor| &executor.id))),
        ("host", |place| place.host.into()),
        ("resource", |place| place.resource.into()),
        ("address", |place| place.address.to_string()),
        ("holder", |place| or_empty(place.holder)),
        ("used", |place| or_empty(place.used)),
        ("tasks", |place| joined(place.tasks.unwrap_or_default(), " ")),
        ("blocked", |place| or_empty(place.blocked)),
        ("idle_since", |place| or_empty(place.idle_since)),
        ("model", |place| or_empty(place.device.and_then(|device| device.model.as_ref()))),
        ("uuid", |place| or_empty(place.device.and_then(|device| device.uuid.as_ref()))),
        ("utilisation", |place| or_empty(place.device.and_then(|device| device.utilisation))),
        ("memory_used", |place| or_empty(place.device.and_then(|device| device.memory_used))),
        ("memory_total", |place| or_empty(place.device.and_then(|device| device.memory_total))),
        ("temperature", |place| or_empty(place.device.and_then(|device| device.temperature))),
        ("power", |place| or_empty(place.device.and_then(|device| device.power))),
    ]
}

const REQUESTS: &[Column<RequestView>] = &[
    ("id", |request| request.id.clone()),
    ("state", |request| <&str>::from(request.state).into()),
    ("gpus", |request| or_empty(request.shape.as_ref().map(|shape| shape.count(GPU)))),
    ("promise", |request| or_empty(request.promise)),
    ("origin", |request| or_empty(request.origin.as_ref())),
    ("reason", |request| request.reason.clone()),
    ("requested_at", |request| or_empty(request.requested_at)),
];

const ALERTS: &[Column<Alert>] = &[
    ("kind", |alert| alert.kind.name().into()),
    ("executor", |alert| or_empty(alert.executor.as_ref())),
    ("address", |alert| or_empty(alert.address.as_ref())),
    ("task", |alert| or_empty(alert.task.as_ref())),
    ("request", |alert| or_empty(alert.request.as_ref())),
    ("message", |alert| alert.message.clone()),
];

const EVENTS: &[Column<EventView>] = &[
    ("number", |event| event.number.to_string()),
    ("at", |event| event.at.to_string()),
    ("severity", |event| if event.severity == Severity::Warning { "warning" } else { "info" }.into()),
    ("text", |event| event.text.clone()),
];
