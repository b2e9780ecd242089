//! What goes into the console, and what the console asks of the terminal and the source.

use crate::api::{Command, Frame, LogChunk, Reply, Selection, SettingView, TimelineQuery};
use crate::model::{Error, Stream};

pub enum Event {
    Input(crossterm::event::Event),
    /// Once a second.
    Tick,
    Frame(Result<Frame, Error>),
    /// A frame of `Subscription::Search`.
    SearchResults(Frame),
    Replied(u64, Result<Reply, Error>),
    Log(String, Stream, Result<LogChunk, Error>),
    Details(String, Box<Result<crate::api::Details, Error>>),
    Timeline(Result<crate::api::Timeline, Error>),
    Settings(Result<Vec<SettingView>, Error>),
}

/// Something to do once.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Answered by `Event::Replied` with the same number.
    Send(u64, Command),
    Timeline(TimelineQuery),
    Repaint,
    Suspend,
    Quit,
}

/// Something to keep fetching for as long as a component wants it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subscription {
    /// The tasks and jobs that a filter names, which the bounded lists may lack.
    Search(Selection),
    Log(String, Stream),
    Details(String),
    Settings,
}

/// What the console always watches: every executor and running task, and the ends of the long lists.
pub fn watched() -> Selection {
    Selection { limit: 50_000, per_state: Some(500), history: Some(500), ..Selection::default() }
}
