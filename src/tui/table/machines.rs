//! The tables of addresses, executors and requests.

use super::Kind::{Figure, Prose, Words};
use super::cell::{Cell, Value, known, maybe, remark, text};
use super::{Design, Sheet, column, plain_tally};
use crate::api::{ExecutorView, RequestState, RequestView};
use crate::model::Reading;
use crate::model::text::joined;
use crate::tui::board::{Board, Item};
use crate::tui::look::theme::Tone;
use crate::tui::look::words;

/// Blank for an address with no telemetry at all, so that the column goes when none has any.
fn reading<'a>(board: &'a Board, row: usize, read: fn(&'a Reading) -> Option<Value<'a>>) -> Cell<'a> {
    board.slot(row).device.map_or(maybe(None), |device| known(read(device)))
}

pub const GPUS: Design = Design {
    sheet: Sheet::Gpus,
    title: "GPUs",
    rows: |board| (0..board.slots.len()).collect(),
    item: |board, row| board.slot(row).into(),
    tally: plain_tally,
    empty: |_| "no address is known",
    columns: &[
        column("HOST", Words(16), 1, |board, row| text(board.slot(row).host)),
        column("GPU", Words(14), 0, |board, row| {
            let slot = board.slot(row);
            text(slot.label()).toned(if slot.alert.is_some() { Tone::Warn } else { Tone::Strong })
        }),
        column("EXEC", Words(8), 2, |board, row| remark(board.slot(row).executor.map(|executor| &*executor.id))),
        column("MODEL", Words(24), 7, |board, row| {
            remark(board.slot(row).device.and_then(|device| device.model.as_deref())).toned(Tone::Dim)
        }),
        column("HELD", Figure, 0, |board, row| known(board.slot(row).used.map(Value::Number))),
        column("BUSY", Figure, 2, |board, row| {
            let tone = if board.slot(row).is_wasted() { Tone::Warn } else { Tone::Good };
            reading(board, row, |device| Some(Value::Meter(f64::from(device.utilisation?) / 100.0))).toned(tone)
        }),
        column("MEM", Figure, 3, |board, row| reading(board, row, |device| device.memory_used.map(Value::Bytes))),
        column("OF", Figure, 8, |board, row| {
            reading(board, row, |device| device.memory_total.map(Value::Bytes)).toned(Tone::Dim)
        }),
        column("TEMP", Figure, 5, |board, row| {
            reading(board, row, |device| Some(Value::Reading(device.temperature?, "°C")))
        }),
        column("POWER", Figure, 6, |board, row| reading(board, row, |device| Some(Value::Reading(device.power?, "W")))),
        column("IDLE", Figure, 4, |board, row| {
            maybe(board.slot(row).idle_since.map(|since| Value::Span(board.now.since(since)))).toned(Tone::Warn)
        }),
        column("HELD BY", Prose(18), 0, |board, row| {
            let slot = board.slot(row);
            text(board.holders(&slot)).toned(if slot.is_lost() {
                Tone::Bad
            } else if slot.tasks.is_empty() {
                Tone::Dim
            } else {
                Tone::Text
            })
        }),
    ],
};

fn executor(board: &Board, row: usize) -> &ExecutorView {
    &board.snapshot.executors[row]
}

pub const EXECUTORS: Design = Design {
    sheet: Sheet::Executors,
    title: "Executors",
    rows: |board| (0..board.snapshot.executors.len()).collect(),
    item: |board, row| Item::Executor(executor(board, row).id.clone()),
    tally: |board, _| board.executor_tally(),
    empty: |_| "no executor yet",
    columns: &[
        column("EXEC", Words(10), 0, |board, row| text(&executor(board, row).id).toned(Tone::Strong)),
        column("HOST", Words(18), 0, |board, row| text(&executor(board, row).host)),
        column("STATE", Words(8), 0, |board, row| {
            let state = executor(board, row).state;
            text(state.name()).toned(words::executor_tone(state))
        }),
        column("ADDRESSES", Words(17), 1, |board, row| {
            let owned = crate::mirror::places::owned(executor(board, row));
            let tone = if executor(board, row).ended_at.is_some() { Tone::Dim } else { Tone::Text };
            text(joined(owned.map(|place| words::address(place.resource, &place.address.0)), ",")).toned(tone)
        }),
        column("TASKS", Figure, 1, |board, row| Value::Count(executor(board, row).running.into()).into()),
        column("CORES", Figure, 5, |board, row| known(executor(board, row).cores.map(Value::Number))),
        column("UP", Figure, 3, |board, row| {
            let executor = executor(board, row);
            known(executor.started_at.map(|started| Value::Span(executor.ended_at.unwrap_or(board.now).since(started))))
        }),
        column("LEFT", Figure, 4, |board, row| {
            let expiry = executor(board, row).expires_at.filter(|_| executor(board, row).ended_at.is_none());
            maybe(expiry.map(|expiry| Value::Span(expiry.since(board.now))))
        }),
        column("PID", Figure, 7, |board, row| {
            maybe(executor(board, row).pid.map(|pid| Value::Number(pid.into()))).toned(Tone::Dim)
        }),
        column("ORIGIN", Words(24), 6, |board, row| remark(executor(board, row).origin.as_deref()).toned(Tone::Dim)),
        column("WHY", Prose(20), 2, |board, row| remark(executor(board, row).reason.as_deref())),
    ],
};

fn request(board: &Board, row: usize) -> &RequestView {
    &board.snapshot.requests[row]
}

pub const REQUESTS: Design = Design {
    sheet: Sheet::Requests,
    title: "Requests",
    rows: |board| (0..board.snapshot.requests.len()).collect(),
    item: |board, row| Item::Request(request(board, row).id.clone()),
    tally: plain_tally,
    empty: |_| "no request is outstanding",
    columns: &[
        column("ID", Words(10), 0, |board, row| text(&request(board, row).id).toned(Tone::Strong)),
        column("STATE", Words(8), 1, |board, row| {
            let state = request(board, row).state;
            text(words::request_state(state)).toned(if state == RequestState::Pending {
                Tone::Warn
            } else {
                Tone::Good
            })
        }),
        column("SIZE", Words(18), 4, |board, row| {
            known(request(board, row).shape.as_ref().map(|shape| Value::Text(shape.to_string().into())))
        }),
        column("AGE", Figure, 2, |board, row| {
            known(request(board, row).requested_at.map(|asked| Value::Span(board.now.since(asked))))
        }),
        column("PROMISE", Words(14), 3, |board, row| {
            let promise = request(board, row).promise;
            known(promise.map(|promise| Value::Text(format!("{} {promise}", promise.level()).into()))).toned(Tone::Dim)
        }),
        column("ORIGIN", Words(24), 5, |board, row| remark(request(board, row).origin.as_deref()).toned(Tone::Dim)),
        column("WHY", Prose(40), 0, |board, row| text(&request(board, row).reason).toned(Tone::Warn)),
    ],
};
