//! Every call to the source. Each runs as a task of its own, and its answer comes back as an event.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::run::Wake;
use super::{Event, Feed};
use crate::api::{Command, LogQuery, Selection, TimelineQuery};
use crate::model::{Error, Stream};
use crate::source::{Answer, Source};

const LOG_CHUNK: u64 = 256 * 1024;
/// After this many full chunks in a row, a log is outrunning the console, which skips to its end.
const MOST_BEHIND: u32 = 8;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Caller {
    pub source: Arc<dyn Source>,
    pub wake: Sender<Wake>,
    pub runtime: Handle,
}

async fn in_time<T>(answer: Answer<'_, T>) -> Result<T, Error> {
    let late = |_| Error::unreachable("the source gave no answer in a minute; a change may still have been made");
    tokio::time::timeout(PATIENCE, answer).await.map_err(late)?
}

impl Caller {
    /// Waits while the console is behind, so a slow terminal costs no memory. `None` once it has ended.
    async fn tell(&self, event: Event) -> Option<()> {
        self.wake.send(Wake::Event(event)).await.ok()
    }

    pub async fn watch(self, selection: Selection) -> Option<()> {
        let mut frames = self.source.watch(selection);
        loop {
            self.tell(Event::Frame(frames.next().await?)).await?;
        }
    }

    pub fn send(&self, number: u64, command: Command) {
        let caller = self.clone();
        self.runtime
            .spawn(async move { caller.tell(Event::Replied(number, in_time(caller.source.act(command)).await)).await });
    }

    pub fn timeline(&self, query: TimelineQuery) {
        let caller = self.clone();
        self.runtime
            .spawn(async move { caller.tell(Event::Timeline(in_time(caller.source.timeline(query)).await)).await });
    }

    async fn feed(self, feed: Feed) -> Option<()> {
        match feed {
            Feed::Log(task, stream) => self.follow(task, stream).await,
            Feed::Search(selection) => {
                // The next letter typed replaces this search before it has cost anything.
                sleep(Duration::from_millis(200)).await;
                let mut frames = self.source.watch(selection);
                loop {
                    if let Ok(frame) = frames.next().await? {
                        self.tell(Event::Found(frame)).await?;
                    }
                }
            }
            Feed::Details(id) => loop {
                self.tell(Event::Details(id.clone(), Box::new(in_time(self.source.details(id.clone())).await))).await?;
                sleep(Duration::from_secs(2)).await;
            },
            Feed::Settings => loop {
                self.tell(Event::Settings(in_time(self.source.settings()).await)).await?;
                sleep(Duration::from_secs(10)).await;
            },
        }
    }

    async fn follow(&self, task: String, stream: Stream) -> Option<()> {
        let (mut offset, mut behind, mut told) = (None, 0, None);
        loop {
            let answer =
                in_time(self.source.log(LogQuery { task: task.clone(), stream, offset, limit: LOG_CHUNK })).await;
            let state = answer.as_ref().ok().map(|chunk| (chunk.offset + chunk.bytes.len() as u64, chunk.complete));
            behind =
                if answer.as_ref().is_ok_and(|chunk| chunk.bytes.len() as u64 >= LOG_CHUNK) { behind + 1 } else { 0 };
            if state.is_none() || state != told {
                self.tell(Event::Log(task.clone(), stream, answer)).await?;
            }
            told = state;
            let pause = match state {
                Some((_, false)) if behind % MOST_BEHIND > 0 => 0,
                Some((_, false)) => 200,
                // An ended task may yet be retried.
                _ => 2000,
            };
            offset = state.map(|(end, _)| end).or(offset).filter(|_| behind < MOST_BEHIND);
            sleep(Duration::from_millis(pause)).await;
        }
    }
}

/// The feeds that are running.
#[derive(Default)]
pub struct Feeds(Vec<(Feed, AbortHandle)>);

impl Feeds {
    /// Starts those of `wanted` that are new, and ends all others.
    pub fn keep(&mut self, wanted: Vec<Feed>, caller: &Caller) {
        self.0.extract_if(.., |(feed, _)| !wanted.contains(feed)).for_each(|(_, task)| task.abort());
        for feed in wanted {
            if self.0.iter().all(|(running, _)| *running != feed) {
                self.0.push((feed.clone(), caller.runtime.spawn(caller.clone().feed(feed)).abort_handle()));
            }
        }
    }
}
