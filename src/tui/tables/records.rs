//! The tables of events, settings, alerts, and Spark's applications and resource profiles.

use crate::api::{ApplicationView, SettingView};
use crate::model::Severity;
use crate::tui::prelude::*;
use crate::tui::table::cell::{Cell, Value, optional_text, text};
use crate::tui::table::spec::Kind::{Figure, Prose, Words};
use crate::tui::table::spec::{TableSpec, column};

pub const EVENTS: TableSpec = TableSpec {
    title: "Events",
    rows: |model| (0..model.snapshot.events.len()).rev().collect(),
    item: |model, row| {
        let event = &model.snapshot.events[row];
        Item::Note(format!("Event {} at {}", event.number, format::clock(event.at, "%F %T")), event.text.clone())
    },
    subtitle: |_, rows| format!("the latest {rows}"),
    empty: |_| "nothing has happened yet",
    columns: &[
        column("WHEN", Figure, 1, |model, row| {
            Cell::from(Value::Clock(model.snapshot.events[row].at)).toned(Tone::Dim)
        }),
        column("LEVEL", Words(7), 2, |model, row| match model.snapshot.events[row].severity {
            Severity::Info => text("info").toned(Tone::Dim),
            Severity::Warning => text("warning").toned(Tone::Warn),
        }),
        column("WHAT", Prose(40), 0, |model, row| text(&model.snapshot.events[row].text)),
    ],
    ..TableSpec::DEFAULT
};

fn settings(model: &ViewModel) -> &[SettingView] {
    model.settings.as_ref().and_then(|answer| answer.as_deref().ok()).unwrap_or_default()
}

pub const SETTINGS: TableSpec = TableSpec {
    title: "Settings",
    rows: |model| (0..settings(model).len()).collect(),
    item: |model, row| {
        let setting = &settings(model)[row];
        Item::Note(setting.key.clone(), format!("{}\n\nfrom {}", setting.value, setting.origin))
    },
    empty: |model| match &model.settings {
        None => "asking…",
        Some(Err(error)) => error,
        Some(Ok(_)) => "the source lists no setting",
    },
    subscription: |_| Some(Subscription::Settings),
    columns: &[
        column("KEY", Words(36), 0, |model, row| text(&settings(model)[row].key)),
        column("VALUE", Words(22), 0, |model, row| {
            let setting = &settings(model)[row];
            text(&setting.value).toned(if setting.origin == "default" { Tone::Text } else { Tone::Accent })
        }),
        column("FROM", Words(14), 0, |model, row| {
            // The details have a file's whole path.
            optional_text(settings(model)[row].origin.rsplit('/').next()).toned(Tone::Dim)
        }),
    ],
    ..TableSpec::DEFAULT
};

pub const ALERTS: TableSpec = TableSpec {
    title: "Alerts",
    rows: |model| (0..model.alerts.len()).collect(),
    item: |model, row| Item::of_alert(model, &model.alerts[row]),
    empty: |_| "nothing needs attention",
    columns: &[
        column("KIND", Words(13), 1, |model, row| {
            let kind = model.alerts[row].kind;
            text(kind.name()).toned(format::alert_tone(kind))
        }),
        column("WHAT", Prose(40), 0, |model, row| text(&model.alerts[row].message)),
    ],
    ..TableSpec::DEFAULT
};

fn application(model: &ViewModel, row: usize) -> &ApplicationView {
    &model.summary().source.applications[row]
}

pub const APPLICATIONS: TableSpec = TableSpec {
    title: "Applications",
    rows: |model| (0..model.summary().source.applications.len()).collect(),
    item: |model, row| Item::Application(application(model, row).id.clone()),
    empty: |_| "this source offers no application to choose",
    open_label: "choose",
    columns: &[
        column("ID", Words(32), 0, |model, row| text(&application(model, row).id)),
        column("NAME", Words(24), 0, |model, row| text(&application(model, row).name)),
        column("STATE", Words(10), 1, |model, row| text(&application(model, row).state).toned(Tone::Dim)),
        column("", Words(5), 1, |model, row| {
            optional_text(application(model, row).chosen.then_some("shown")).toned(Tone::Good)
        }),
    ],
    ..TableSpec::DEFAULT
};

pub const PROFILES: TableSpec = TableSpec {
    title: "Resource profiles",
    rows: |model| (0..model.summary().profiles.len()).collect(),
    item: |model, row| {
        let profile = &model.summary().profiles[row];
        let text = format!("An executor has {}.\nA task needs {}.", profile.executor, profile.task);
        Item::Note(format!("Resource profile {}", profile.id), text)
    },
    visible: |model| !model.summary().profiles.is_empty(),
    columns: &[
        column("ID", Words(8), 0, |model, row| text(&model.summary().profiles[row].id)),
        column("AN EXECUTOR HAS", Words(30), 0, |model, row| text(model.summary().profiles[row].executor.to_string())),
        column("A TASK NEEDS", Words(30), 0, |model, row| text(model.summary().profiles[row].task.to_string())),
    ],
    ..TableSpec::DEFAULT
};
