//! An event log as a source: read once, then shown at a playhead that can play, pause and seek.

mod events;
mod files;
mod framing;
mod read;
mod records;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, future};
use tokio::sync::watch;
use tokio::time::Instant;

pub use files::EventLog;

use super::app::App;
use super::view::{AppView, timeline};
use super::{LastSnapshot, NO_LOGS, forbid_changes, refusal, unsupported};
use crate::api::{
    Ability, Command, Details, Frame, LogChunk, LogQuery, ReplayView, Reply, Selection, SettingView, Snapshot,
    SourceKind, SourceView, Timeline, TimelineQuery, ViewCommand,
};
use crate::model::{Error, Time};
use crate::source::{Answer, Source};

const BETWEEN_FRAMES: Duration = Duration::from_millis(100);
const BETWEEN_HEARTBEATS: Duration = Duration::from_secs(2);
const SPEEDS: std::ops::RangeInclusive<f64> = 0.001..=1e6;

/// A moment in a log.
#[derive(Clone, Copy, Debug)]
pub enum At {
    Time(Time),
    AfterStart(Duration),
}

impl FromStr for At {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span = || humantime::parse_duration(text.trim_start_matches('+')).map(Self::AfterStart);
        (text.parse().map(Self::Time).or_else(|_| span()))
            .map_err(|_| "write a time such as 2027-01-02T10:00:00Z, or a span from the log's start such as 90s".into())
    }
}

#[derive(Clone, Copy)]
struct Playhead {
    /// Where it stood at `since`.
    at: Time,
    since: Instant,
    view: ReplayView,
}

impl Playhead {
    /// Where it stands now. It stops at the end.
    fn advanced(mut self) -> Self {
        let now = Instant::now();
        if self.view.playing {
            self.at = (self.at + (now - self.since).mul_f64(self.view.speed)).min(self.view.end);
            self.view.playing = self.at < self.view.end;
        }
        Self { since: now, ..self }
    }
}

#[derive(Clone)]
pub struct Replay {
    app: Arc<App>,
    notices: Vec<String>,
    playhead: watch::Sender<Playhead>,
}

fn cannot() -> BTreeMap<Ability, String> {
    let mut cannot = unsupported();
    let past = "an event log is a record of the past";
    forbid_changes(&mut cannot, past);
    cannot.insert(Ability::Drain, past.into());
    cannot.insert(Ability::TaskAddresses, "an event log names a task's executor, but not its address".into());
    cannot
}

impl Replay {
    /// Reads the whole log, telling `progress` of each run of bytes, and pauses at `at` or else at the end.
    pub fn read(log: EventLog, at: Option<At>, progress: &(dyn Fn(u64) + Sync)) -> Result<Self, Error> {
        let (app, mut notices) = log.read(progress)?;
        let (start, end) = app.period().unwrap_or_default();
        let asked = at.map_or(end, |at| match at {
            At::Time(time) => time,
            At::AfterStart(span) => start + span,
        });
        let at = asked.clamp(start, end);
        notices.extend((at != asked).then(|| format!("{asked} is outside the log, which runs from {start} to {end}")));
        let view = ReplayView { start, end, playing: false, speed: 1.0 };
        Ok(Self {
            app: Arc::new(app),
            notices,
            playhead: watch::Sender::new(Playhead { at, since: Instant::now(), view }),
        })
    }

    /// A large log takes milliseconds to survey, which the caller's thread should not spend.
    fn survey<T: Send + 'static>(&self, look: impl FnOnce(&App, Playhead) -> T + Send + 'static) -> Answer<'static, T> {
        let (app, playhead) = (self.app.clone(), self.playhead.borrow().advanced());
        async move { tokio::task::spawn_blocking(move || look(&app, playhead)).await.map_err(Error::failed) }.boxed()
    }

    fn steer(&self, command: ViewCommand) -> Result<Reply, Error> {
        let mut playhead = self.playhead.borrow().advanced();
        let Playhead { at, view, .. } = &mut playhead;
        match command {
            ViewCommand::Play if *at == view.end => (*at, view.playing) = (view.start, true),
            ViewCommand::Play => view.playing = true,
            ViewCommand::Pause => view.playing = false,
            ViewCommand::Seek(time) => *at = time.clamp(view.start, view.end),
            ViewCommand::Speed(speed) if SPEEDS.contains(&speed) => view.speed = speed,
            ViewCommand::Speed(speed) => {
                return Err(Error::refused(format!(
                    "a speed is from {} to {}, not {speed}",
                    SPEEDS.start(),
                    SPEEDS.end()
                )));
            }
            ViewCommand::Application(_) => return Err(Error::refused("an event log holds one application")),
        }
        let message = format!("{} at {at}, speed {}", if view.playing { "playing" } else { "paused" }, view.speed);
        self.playhead.send_replace(playhead);
        Ok(Reply { message, ids: Vec::new() })
    }
}

impl Source for Replay {
    fn snapshot(&self, selection: Selection) -> Answer<'_, Snapshot> {
        let notices = self.notices.clone();
        self.survey(move |app, playhead| {
            let source = SourceView { kind: SourceKind::SparkEventLog, cannot: cannot(), ..SourceView::default() };
            let mut snapshot = AppView::new(app, playhead.at).snapshot(source, &selection);
            (snapshot.summary.replay, snapshot.summary.notices) = (Some(playhead.view), notices);
            snapshot
        })
    }

    fn watch(&self, selection: Selection) -> BoxStream<'static, Result<Frame, Error>> {
        let state = (self.clone(), selection, self.playhead.subscribe(), LastSnapshot::default());
        let frames = stream::unfold(state, |(replay, selection, mut steered, mut sent)| async move {
            let mut heartbeat = None;
            if let Some(last) = &sent.0 {
                let was_playing = last.summary.replay.is_some_and(|view| view.playing);
                let pause = if was_playing { BETWEEN_FRAMES } else { BETWEEN_HEARTBEATS };
                let is_untouched = tokio::time::timeout(pause, steered.changed()).await.is_err();
                heartbeat = sent.heartbeat().filter(|_| is_untouched && !was_playing);
            }
            let frame = match heartbeat {
                Some(heartbeat) => Ok(heartbeat),
                None => replay.snapshot(selection.clone()).await.map(|snapshot| sent.frame(snapshot)),
            };
            Some((frame, (replay, selection, steered, sent)))
        });
        frames.boxed()
    }

    fn act(&self, command: Command) -> Answer<'_, Reply> {
        async move {
            match command {
                Command::View(command) => self.steer(command),
                command => Err(refusal(&command, &cannot())),
            }
        }
        .boxed()
    }

    fn details(&self, id: String) -> Answer<'_, Details> {
        self.survey(move |app, playhead| AppView::new(app, playhead.at).details(&id)).map(|found| found?).boxed()
    }

    fn log(&self, _: LogQuery) -> Answer<'_, LogChunk> {
        future::err(Error::refused(NO_LOGS)).boxed()
    }

    fn timeline(&self, query: TimelineQuery) -> Answer<'_, Timeline> {
        self.survey(move |app, _| timeline(app, query))
    }

    fn settings(&self) -> Answer<'_, Vec<SettingView>> {
        future::ok(self.app.settings.views()).boxed()
    }
}
