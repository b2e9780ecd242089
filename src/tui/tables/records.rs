//! The tables of events, settings, alerts, and Spark's applications and resource profiles.

use crate::api::SettingView;
use crate::model::Severity;
use crate::tui::prelude::*;
use crate::tui::table::cell::{Cell, Value, optional_text, text};
use crate::tui::table::spec::Kind::{Figure, Prose, Words};
use crate::tui::table::spec::{TableSpec, columns};

pub const EVENTS: TableSpec = TableSpec {
    title: "Events",
    rows: |model| (0..model.snapshot.events.len()).rev().collect(),
    item: |model, row| {
        let event = &model.snapshot.events[row];
        Item::Note(format!("Event {} at {}", event.number, format::clock(event.at, "%F %T")), event.text.clone())
    },
    subtitle: |_, rows| format!("the latest {rows}"),
    empty: |_| "nothing has happened yet",
    columns: columns! { |model, row| let event = &model.snapshot.events[row];
        "WHEN", Figure, 1 => Cell::from(Value::Clock(event.at)).toned(Tone::Dim);
        "LEVEL", Words(7), 2 => match event.severity {
            Severity::Info => text("info").toned(Tone::Dim),
            Severity::Warning => text("warning").toned(Tone::Warn),
        };
        "WHAT", Prose(40), 0 => text(&event.text);
    },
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
    columns: columns! { |model, row| let setting = &settings(model)[row];
        "KEY", Words(36), 0 => text(&setting.key);
        "VALUE", Words(22), 0 =>
            text(&setting.value).toned(if setting.origin == "default" { Tone::Text } else { Tone::Accent });
        // The details have a file's whole path.
        "FROM", Words(14), 0 => optional_text(setting.origin.rsplit('/').next()).toned(Tone::Dim);
    },
    ..TableSpec::DEFAULT
};

pub const ALERTS: TableSpec = TableSpec {
    title: "Alerts",
    rows: |model| (0..model.alerts.len()).collect(),
    item: |model, row| Item::of_alert(model, &model.alerts[row]),
    empty: |_| "nothing needs attention",
    columns: columns! { |model, row| let alert = &model.alerts[row];
        "KIND", Words(13), 1 => text(alert.kind.name()).toned(format::alert_tone(alert.kind));
        "WHAT", Prose(40), 0 => text(&alert.message);
    },
    ..TableSpec::DEFAULT
};

pub const APPLICATIONS: TableSpec = TableSpec {
    title: "Applications",
    rows: |model| (0..model.summary().source.applications.len()).collect(),
    item: |model, row| Item::Application(model.summary().source.applications[row].id.clone()),
    empty: |_| "this source offers no application to choose",
    open_label: "choose",
    columns: columns! { |model, row| let application = &model.summary().source.applications[row];
        "ID", Words(32), 0 => text(&application.id);
        "NAME", Words(24), 0 => text(&application.name);
        "STATE", Words(10), 1 => text(&application.state).toned(Tone::Dim);
        "", Words(5), 1 => optional_text(application.chosen.then_some("shown")).toned(Tone::Good);
    },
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
    columns: columns! { |model, row| let profile = &model.summary().profiles[row];
        "ID", Words(8), 0 => text(&profile.id);
        "AN EXECUTOR HAS", Words(30), 0 => text(profile.executor.to_string());
        "A TASK NEEDS", Words(30), 0 => text(profile.task.to_string());
    },
    ..TableSpec::DEFAULT
};
