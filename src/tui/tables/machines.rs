//! The tables of addresses, executors and requests.

use crate::api::RequestState;
use crate::mirror::places::owned;
use crate::model::Reading;
use crate::tui::prelude::*;
use crate::tui::table::cell::{Cell, Value, known, known_text, maybe, optional_text, text};
use crate::tui::table::spec::Kind::{Figure, Prose, Words};
use crate::tui::table::spec::{TableSpec, columns};

/// Blank for an address with no telemetry at all, so that the column goes when none has any.
fn reading<'a>(slot: Slot<'a>, read: fn(&'a Reading) -> Option<Value<'a>>) -> Cell<'a> {
    slot.device.map_or(maybe(None), |device| known(read(device)))
}

pub const GPUS: TableSpec = TableSpec {
    title: "GPUs",
    rows: |model| (0..model.slots.len()).collect(),
    item: |model, row| model.slot(row).into(),
    empty: |_| "no address is known",
    hints: MACHINE_HINTS,
    columns: columns! { |model, row| let slot = model.slot(row);
        "HOST", Words(16), 1 => text(slot.host);
        "GPU", Words(14), 0 => text(slot.label()).toned(if slot.alert.is_some() { Tone::Warn } else { Tone::Strong });
        "EXEC", Words(8), 2 => optional_text(slot.executor.map(|executor| &*executor.id));
        "MODEL", Words(24), 7 => optional_text(slot.device.and_then(|device| device.model.as_deref())).toned(Tone::Dim);
        "HELD", Figure, 0 => known(slot.used.map(Value::Number));
        "BUSY", Figure, 2 => reading(slot, |device| Some(Value::Meter(f64::from(device.utilisation?) / 100.0)))
            .toned(if slot.is_idle() { Tone::Warn } else { Tone::Good });
        "MEM", Figure, 3 => reading(slot, |device| device.memory_used.map(Value::Bytes));
        "OF", Figure, 8 => reading(slot, |device| device.memory_total.map(Value::Bytes)).toned(Tone::Dim);
        "TEMP", Figure, 5 => reading(slot, |device| Some(Value::Reading(device.temperature?, "°C")));
        "POWER", Figure, 6 => reading(slot, |device| Some(Value::Reading(device.power?, "W")));
        "IDLE", Figure, 4 => maybe(slot.idle_since.map(|since| Value::Span(model.now.since(since)))).toned(Tone::Warn);
        "HELD BY", Prose(18), 0 => {
            let tone = if slot.tasks.is_empty() { Tone::Dim } else { Tone::Text };
            text(model.holders(&slot)).toned(if slot.is_lost() { Tone::Bad } else { tone })
        };
    },
    ..TableSpec::DEFAULT
};

pub const EXECUTORS: TableSpec = TableSpec {
    title: "Executors",
    rows: |model| (0..model.snapshot.executors.len()).collect(),
    item: |model, row| Item::Executor(model.snapshot.executors[row].id.clone()),
    subtitle: |model, _| model.executor_summary(),
    empty: |_| "no executor yet",
    hints: MACHINE_HINTS,
    columns: columns! { |model, row| let executor = &model.snapshot.executors[row];
        "EXEC", Words(10), 0 => text(&executor.id).toned(Tone::Strong);
        "HOST", Words(18), 0 => text(&executor.host);
        "STATE", Words(8), 0 => text(executor.state.name()).toned(format::executor_tone(executor.state));
        "ADDRESSES", Words(17), 1 => {
            let addresses = owned(executor).map(|owned| format::address(owned.resource, &owned.address.0));
            text(joined(addresses, ",")).toned(if executor.ended_at.is_some() { Tone::Dim } else { Tone::Text })
        };
        "TASKS", Figure, 1 => Value::Count(executor.running.into());
        "CORES", Figure, 5 => known(executor.cores.map(Value::Number));
        "UP", Figure, 3 =>
            known(executor.started_at.map(|start| Value::Span(executor.ended_at.unwrap_or(model.now).since(start))));
        "LEFT", Figure, 4 => {
            let expiry = executor.expires_at.filter(|_| executor.ended_at.is_none());
            maybe(expiry.map(|expiry| Value::Span(expiry.since(model.now))))
        };
        "PID", Figure, 7 => maybe(executor.pid.map(|pid| Value::Number(pid.into()))).toned(Tone::Dim);
        "ORIGIN", Words(24), 6 => optional_text(executor.origin.as_deref()).toned(Tone::Dim);
        "WHY", Prose(20), 2 => optional_text(executor.reason.as_deref());
    },
    ..TableSpec::DEFAULT
};

pub const REQUESTS: TableSpec = TableSpec {
    title: "Requests",
    rows: |model| (0..model.snapshot.requests.len()).collect(),
    item: |model, row| Item::Request(model.snapshot.requests[row].id.clone()),
    hints: MACHINE_HINTS,
    visible: |model| !model.snapshot.requests.is_empty(),
    columns: columns! { |model, row| let request = &model.snapshot.requests[row];
        "ID", Words(10), 0 => text(&request.id).toned(Tone::Strong);
        "STATE", Words(8), 1 => text(format::request_state(request.state))
            .toned(if request.state == RequestState::Pending { Tone::Warn } else { Tone::Good });
        "SIZE", Words(18), 4 => known_text(request.shape.as_ref());
        "AGE", Figure, 2 => known(request.requested_at.map(|asked| Value::Span(model.now.since(asked))));
        "PROMISE", Words(14), 3 =>
            known_text(request.promise.map(|promise| format!("{} {promise}", promise.level()))).toned(Tone::Dim);
        "ORIGIN", Words(24), 5 => optional_text(request.origin.as_deref()).toned(Tone::Dim);
        "WHY", Prose(40), 0 => text(&request.reason).toned(Tone::Warn);
    },
    ..TableSpec::DEFAULT
};
