//! Apache Spark as a source: a live driver, History Server or standalone master, or an event log.
//!
//! `live` and `log` each fill an [`app::App`], and `view` turns that into what viewers see.

mod app;
mod live;
mod log;
mod profile;
mod settings;
mod view;

use std::collections::BTreeMap;

pub use live::{Access, Credentials, Live, web_url};
pub use log::{At, EventLog, Replay};

use crate::api::{Ability, Command, Delta, Frame, Snapshot};
use crate::model::Error;

const NO_LOGS: &str = "Spark keeps logs by executor, not by task; a task's details link to them";

/// What no Spark source can do.
fn unsupported() -> BTreeMap<Ability, String> {
    let reasons = [
        (Ability::Drain, "Spark's executors can be killed from here, but not drained"),
        (Ability::Queue, "Spark's tasks come from its application alone"),
        (Ability::Logs, NO_LOGS),
        (Ability::Telemetry, "Spark doesn't measure its GPUs"),
    ];
    reasons.into_iter().map(|(ability, reason)| (ability, reason.into())).collect()
}

/// Marks the three abilities that stand or fall together.
fn forbid_changes(cannot: &mut BTreeMap<Ability, String>, reason: &str) {
    cannot.extend([Ability::Request, Ability::Kill, Ability::Withdraw].map(|ability| (ability, reason.into())));
}

/// Why a source with these limits does not carry out `command`.
fn refusal(command: &Command, cannot: &BTreeMap<Ability, String>) -> Error {
    let ability = match command {
        Command::Request { .. } | Command::Target { .. } => Ability::Request,
        Command::Kill { .. } => Ability::Kill,
        Command::Drain { .. } => Ability::Drain,
        Command::Withdraw { .. } => Ability::Withdraw,
        _ => Ability::Queue,
    };
    Error::refused(cannot.get(&ability).map_or("Spark can't do that", String::as_str))
}

/// The last picture sent to one watcher.
#[derive(Default)]
struct LastSnapshot(Option<Snapshot>);

impl LastSnapshot {
    /// The whole snapshot, or only its time if nothing else changed.
    fn frame(&mut self, snapshot: Snapshot) -> Frame {
        if let Some(last) = &mut self.0 {
            last.taken_at = snapshot.taken_at;
        }
        match self.heartbeat() {
            Some(heartbeat) if self.0.as_ref() == Some(&snapshot) => heartbeat,
            _ => Frame::Snapshot(Box::new(self.0.insert(snapshot).clone())),
        }
    }

    fn heartbeat(&self) -> Option<Frame> {
        self.0.as_ref().map(|last| Frame::Delta(Box::new(Delta { taken_at: last.taken_at, ..Delta::default() })))
    }
}
