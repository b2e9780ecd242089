//! The list of tabs. A new tab is a line here, and a line in the table of actions.

use super::deck;
use super::prelude::*;
use super::table::Table;
use super::tables::{machines, records, work};
use super::timeline::Timeline;
use super::view::View;

pub struct Tab {
    /// The action that shows the tab.
    pub action: Action,
    pub title: &'static str,
    /// The title in a narrow window.
    pub short_title: &'static str,
    pub build: fn() -> View,
}

const fn tab(action: Action, title: &'static str, short_title: &'static str, build: fn() -> View) -> Tab {
    Tab { action, title, short_title, build }
}

pub const TABS: &[Tab] = &[
    tab(Action::Deck, "Deck", "Deck", deck::view),
    tab(Action::Gpus, "GPUs", "GPUs", || View::single(Table::new(&machines::GPUS))),
    tab(Action::Tasks, "Tasks", "Tasks", || View::single(Table::new(&work::TASKS))),
    tab(Action::Jobs, "Jobs", "Jobs", || View::single(Table::new(&work::JOBS))),
    tab(Action::Executors, "Executors", "Execs", || {
        View::split(Table::new(&machines::EXECUTORS), Table::new(&records::PROFILES))
    }),
    tab(Action::Timeline, "Timeline", "Timeline", || View::single(Timeline::default())),
    tab(Action::Events, "Events", "Events", || View::single(Table::new(&records::EVENTS))),
    tab(Action::Settings, "Settings", "Settings", || View::single(Table::new(&records::SETTINGS))),
    tab(Action::Alerts, "Alerts", "Alerts", || View::single(Table::new(&records::ALERTS))),
    tab(Action::Applications, "Applications", "Apps", || View::single(Table::new(&records::APPLICATIONS))),
];
