//! The tables of addresses, executors and requests.

use crate::api::{ExecutorView, RequestState, RequestView};
use crate::model::Reading;
use crate::tui::prelude::*;
use crate::tui::table::cell::{Cell, Value, known, maybe, optional_text, text};
use crate::tui::table::spec::Kind::{Figure, Prose, Words};
use crate::tui::table::spec::{TableSpec, column};

/// Blank for an address with no telemetry at all, so that the column goes when none has any.
fn reading<'a>(model: &'a ViewModel, row: usize, read: fn(&'a Reading) -> Option<Value<'a>>) -> Cell<'a> {
    model.slot(row).device.map_or(maybe(None), |device| known(read(device)))
}

pub const GPUS: TableSpec = TableSpec {
    title: "GPUs",
    rows: |model| (0..model.slots.len()).collect(),
    item: |model, row| model.slot(row).into(),
    empty: |_| "no address is known",
    hints: MACHINE_HINTS,
    columns: &[
        column("HOST", Words(16), 1, |model, row| text(model.slot(row).host)),
        column("GPU", Words(14), 0, |model, row| {
            let slot = model.slot(row);
            text(slot.label()).toned(if slot.alert.is_some() { Tone::Warn } else { Tone::Strong })
        }),
        column("EXEC", Words(8), 2, |model, row| optional_text(model.slot(row).executor.map(|executor| &*executor.id))),
        column("MODEL", Words(24), 7, |model, row| {
            optional_text(model.slot(row).device.and_then(|device| device.model.as_deref())).toned(Tone::Dim)
        }),
        column("HELD", Figure, 0, |model, row| known(model.slot(row).used.map(Value::Number))),
        column("BUSY", Figure, 2, |model, row| {
            let tone = if model.slot(row).is_idle() { Tone::Warn } else { Tone::Good };
            reading(model, row, |device| Some(Value::Meter(f64::from(device.utilisation?) / 100.0))).toned(tone)
        }),
        column("MEM", Figure, 3, |model, row| reading(model, row, |device| device.memory_used.map(Value::Bytes))),
        column("OF", Figure, 8, |model, row| {
            reading(model, row, |device| device.memory_total.map(Value::Bytes)).toned(Tone::Dim)
        }),
        column("TEMP", Figure, 5, |model, row| {
            reading(model, row, |device| Some(Value::Reading(device.temperature?, "°C")))
        }),
        column("POWER", Figure, 6, |model, row| reading(model, row, |device| Some(Value::Reading(device.power?, "W")))),
        column("IDLE", Figure, 4, |model, row| {
            maybe(model.slot(row).idle_since.map(|since| Value::Span(model.now.since(since)))).toned(Tone::Warn)
        }),
        column("HELD BY", Prose(18), 0, |model, row| {
            let slot = model.slot(row);
            let tone = if slot.tasks.is_empty() { Tone::Dim } else { Tone::Text };
            text(model.holders(&slot)).toned(if slot.is_lost() { Tone::Bad } else { tone })
        }),
    ],
    ..TableSpec::DEFAULT
};

fn executor(model: &ViewModel, row: usize) -> &ExecutorView {
    &model.snapshot.executors[row]
}

pub const EXECUTORS: TableSpec = TableSpec {
    title: "Executors",
    rows: |model| (0..model.snapshot.executors.len()).collect(),
    item: |model, row| Item::Executor(executor(model, row).id.clone()),
    subtitle: |model, _| model.executor_summary(),
    empty: |_| "no executor yet",
    hints: MACHINE_HINTS,
    columns: &[
        column("EXEC", Words(10), 0, |model, row| text(&executor(model, row).id).toned(Tone::Strong)),
        column("HOST", Words(18), 0, |model, row| text(&executor(model, row).host)),
        column("STATE", Words(8), 0, |model, row| {
            let state = executor(model, row).state;
            text(state.name()).toned(format::executor_tone(state))
        }),
        column("ADDRESSES", Words(17), 1, |model, row| {
            let owned = crate::mirror::places::owned(executor(model, row));
            let tone = if executor(model, row).ended_at.is_some() { Tone::Dim } else { Tone::Text };
            text(joined(owned.map(|place| format::address(place.resource, &place.address.0)), ",")).toned(tone)
        }),
        column("TASKS", Figure, 1, |model, row| Value::Count(executor(model, row).running.into()).into()),
        column("CORES", Figure, 5, |model, row| known(executor(model, row).cores.map(Value::Number))),
        column("UP", Figure, 3, |model, row| {
            let executor = executor(model, row);
            known(executor.started_at.map(|started| Value::Span(executor.ended_at.unwrap_or(model.now).since(started))))
        }),
        column("LEFT", Figure, 4, |model, row| {
            let expiry = executor(model, row).expires_at.filter(|_| executor(model, row).ended_at.is_none());
            maybe(expiry.map(|expiry| Value::Span(expiry.since(model.now))))
        }),
        column("PID", Figure, 7, |model, row| {
            maybe(executor(model, row).pid.map(|pid| Value::Number(pid.into()))).toned(Tone::Dim)
        }),
        column("ORIGIN", Words(24), 6, |model, row| {
            optional_text(executor(model, row).origin.as_deref()).toned(Tone::Dim)
        }),
        column("WHY", Prose(20), 2, |model, row| optional_text(executor(model, row).reason.as_deref())),
    ],
    ..TableSpec::DEFAULT
};

fn request(model: &ViewModel, row: usize) -> &RequestView {
    &model.snapshot.requests[row]
}

pub const REQUESTS: TableSpec = TableSpec {
    title: "Requests",
    rows: |model| (0..model.snapshot.requests.len()).collect(),
    item: |model, row| Item::Request(request(model, row).id.clone()),
    hints: MACHINE_HINTS,
    visible: |model| !model.snapshot.requests.is_empty(),
    columns: &[
        column("ID", Words(10), 0, |model, row| text(&request(model, row).id).toned(Tone::Strong)),
        column("STATE", Words(8), 1, |model, row| {
            let state = request(model, row).state;
            let tone = if state == RequestState::Pending { Tone::Warn } else { Tone::Good };
            text(format::request_state(state)).toned(tone)
        }),
        column("SIZE", Words(18), 4, |model, row| {
            known(request(model, row).shape.as_ref().map(|shape| Value::Text(shape.to_string().into())))
        }),
        column("AGE", Figure, 2, |model, row| {
            known(request(model, row).requested_at.map(|asked| Value::Span(model.now.since(asked))))
        }),
        column("PROMISE", Words(14), 3, |model, row| {
            let promise = request(model, row).promise;
            known(promise.map(|promise| Value::Text(format!("{} {promise}", promise.level()).into()))).toned(Tone::Dim)
        }),
        column("ORIGIN", Words(24), 5, |model, row| {
            optional_text(request(model, row).origin.as_deref()).toned(Tone::Dim)
        }),
        column("WHY", Prose(40), 0, |model, row| text(&request(model, row).reason).toned(Tone::Warn)),
    ],
    ..TableSpec::DEFAULT
};
