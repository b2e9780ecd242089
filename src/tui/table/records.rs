//! The tables of events, settings, alerts, and Spark's applications and resource profiles.

use super::Kind::{Figure, Prose, Words};
use super::cell::{Cell, Value, remark, text};
use super::{Design, Sheet, column, plain_tally};
use crate::api::{ApplicationView, SettingView};
use crate::model::Severity;
use crate::tui::board::{Board, Item};
use crate::tui::look::theme::Tone;
use crate::tui::look::words;

pub const EVENTS: Design = Design {
    sheet: Sheet::Events,
    title: "Events",
    rows: |board| (0..board.snapshot.events.len()).rev().collect(),
    item: |board, row| {
        let event = &board.snapshot.events[row];
        Item::Note(format!("Event {} at {}", event.number, words::clock(event.at, "%F %T")), event.text.clone())
    },
    tally: |_, rows| format!("the latest {rows}"),
    empty: |_| "nothing has happened yet",
    columns: &[
        column("WHEN", Figure, 1, |board, row| {
            Cell::from(Value::Clock(board.snapshot.events[row].at)).toned(Tone::Dim)
        }),
        column("LEVEL", Words(7), 2, |board, row| match board.snapshot.events[row].severity {
            Severity::Info => text("info").toned(Tone::Dim),
            Severity::Warning => text("warning").toned(Tone::Warn),
        }),
        column("WHAT", Prose(40), 0, |board, row| text(&board.snapshot.events[row].text)),
    ],
};

fn settings(board: &Board) -> &[SettingView] {
    board.settings.as_ref().and_then(|answer| answer.as_deref().ok()).unwrap_or_default()
}

pub const SETTINGS: Design = Design {
    sheet: Sheet::Settings,
    title: "Settings",
    rows: |board| (0..settings(board).len()).collect(),
    item: |board, row| {
        let setting = &settings(board)[row];
        Item::Note(setting.key.clone(), format!("{}\n\nfrom {}", setting.value, setting.origin))
    },
    tally: plain_tally,
    empty: |board| match &board.settings {
        None => "asking…",
        Some(Err(error)) => error,
        Some(Ok(_)) => "the source lists no setting",
    },
    columns: &[
        column("KEY", Words(36), 0, |board, row| text(&settings(board)[row].key)),
        column("VALUE", Words(22), 0, |board, row| {
            let setting = &settings(board)[row];
            text(&setting.value).toned(if setting.origin == "default" { Tone::Text } else { Tone::Accent })
        }),
        column("FROM", Words(14), 0, |board, row| {
            // The details have a file's whole path.
            remark(settings(board)[row].origin.rsplit('/').next()).toned(Tone::Dim)
        }),
    ],
};

pub const ALERTS: Design = Design {
    sheet: Sheet::Alerts,
    title: "Alerts",
    rows: |board| (0..board.alerts.len()).collect(),
    item: |board, row| Item::of_alert(board, &board.alerts[row]),
    tally: plain_tally,
    empty: |_| "nothing needs attention",
    columns: &[
        column("KIND", Words(13), 1, |board, row| {
            let kind = board.alerts[row].kind;
            text(kind.name()).toned(words::alert_tone(kind))
        }),
        column("WHAT", Prose(40), 0, |board, row| text(&board.alerts[row].message)),
    ],
};

fn application(board: &Board, row: usize) -> &ApplicationView {
    &board.summary().source.applications[row]
}

pub const APPLICATIONS: Design = Design {
    sheet: Sheet::Applications,
    title: "Applications",
    rows: |board| (0..board.summary().source.applications.len()).collect(),
    item: |board, row| Item::Application(application(board, row).id.clone()),
    tally: plain_tally,
    empty: |_| "this source offers no application to choose",
    columns: &[
        column("ID", Words(32), 0, |board, row| text(&application(board, row).id)),
        column("NAME", Words(24), 0, |board, row| text(&application(board, row).name)),
        column("STATE", Words(10), 1, |board, row| text(&application(board, row).state).toned(Tone::Dim)),
        column("", Words(5), 1, |board, row| {
            remark(application(board, row).chosen.then_some("shown")).toned(Tone::Good)
        }),
    ],
};

pub const PROFILES: Design = Design {
    sheet: Sheet::Profiles,
    title: "Resource profiles",
    rows: |board| (0..board.summary().profiles.len()).collect(),
    item: |board, row| {
        let profile = &board.summary().profiles[row];
        let text = format!("An executor has {}.\nA task needs {}.", profile.executor, profile.task);
        Item::Note(format!("Resource profile {}", profile.id), text)
    },
    tally: plain_tally,
    empty: |_| "no resource profile",
    columns: &[
        column("ID", Words(8), 0, |board, row| text(&board.summary().profiles[row].id)),
        column("AN EXECUTOR HAS", Words(30), 0, |board, row| text(board.summary().profiles[row].executor.to_string())),
        column("A TASK NEEDS", Words(30), 0, |board, row| text(board.summary().profiles[row].task.to_string())),
    ],
};
