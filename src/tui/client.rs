//! Every call to the source. Each runs as a task of its own, and its answer comes back as an event.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::event::{Effect, Event, Subscription};
use crate::api::{Command, LogQuery, Selection, TimelineQuery};
use crate::model::{Error, Stream};
use crate::source::{Answer, Source};

const LOG_CHUNK: u64 = 256 * 1024;
/// After this many full chunks in a row, a log is outrunning the console, which skips to its end.
const MOST_BEHIND: u32 = 8;
const TIMEOUT: Duration = Duration::from_secs(60);

/// What the painting thread is sent.
pub enum Message {
    Event(Event),
    /// A signal that asks for what a key could.
    Signal(Effect),
}

#[derive(Clone)]
pub struct Client {
    source: Arc<dyn Source>,
    sender: Sender<Message>,
    runtime: Handle,
}

async fn with_timeout<T>(answer: Answer<'_, T>) -> Result<T, Error> {
    let late = |_| Error::unreachable("the source gave no answer in a minute; a change may still have been made");
    tokio::time::timeout(TIMEOUT, answer).await.map_err(late)?
}

impl Client {
    /// Calls run on the current runtime, whichever thread asks for them.
    pub fn new(source: Arc<dyn Source>, sender: Sender<Message>) -> Self {
        Self { source, sender, runtime: Handle::current() }
    }

    /// Waits while the console is behind, so a slow terminal costs no memory. `None` once the console has ended.
    async fn emit(&self, event: Event) -> Option<()> {
        self.sender.send(Message::Event(event)).await.ok()
    }

    pub async fn watch(self, selection: Selection) -> Option<()> {
        let mut frames = self.source.watch(selection);
        loop {
            self.emit(Event::Frame(frames.next().await?)).await?;
        }
    }

    pub fn send(&self, number: u64, command: Command) {
        let client = self.clone();
        self.runtime.spawn(async move {
            client.emit(Event::Replied(number, with_timeout(client.source.act(command)).await)).await
        });
    }

    pub fn timeline(&self, query: TimelineQuery) {
        let client = self.clone();
        self.runtime.spawn(async move {
            client.emit(Event::Timeline(with_timeout(client.source.timeline(query)).await)).await
        });
    }

    async fn subscribe(self, subscription: Subscription) -> Option<()> {
        match subscription {
            Subscription::Log(task, stream) => self.follow(task, stream).await,
            Subscription::Search(selection) => {
                // The next letter typed replaces this search before it has cost anything.
                sleep(Duration::from_millis(200)).await;
                let mut frames = self.source.watch(selection);
                loop {
                    if let Ok(frame) = frames.next().await? {
                        self.emit(Event::SearchResults(frame)).await?;
                    }
                }
            }
            Subscription::Details(id) => loop {
                self.emit(Event::Details(id.clone(), Box::new(with_timeout(self.source.details(id.clone())).await)))
                    .await?;
                sleep(Duration::from_secs(2)).await;
            },
            Subscription::Settings => loop {
                self.emit(Event::Settings(with_timeout(self.source.settings()).await)).await?;
                sleep(Duration::from_secs(10)).await;
            },
        }
    }

    async fn follow(&self, task: String, stream: Stream) -> Option<()> {
        let (mut offset, mut behind, mut emitted) = (None, 0, None);
        loop {
            let answer =
                with_timeout(self.source.log(LogQuery { task: task.clone(), stream, offset, limit: LOG_CHUNK })).await;
            let state = answer.as_ref().ok().map(|chunk| (chunk.offset + chunk.bytes.len() as u64, chunk.complete));
            behind =
                if answer.as_ref().is_ok_and(|chunk| chunk.bytes.len() as u64 >= LOG_CHUNK) { behind + 1 } else { 0 };
            if state.is_none() || state != emitted {
                self.emit(Event::Log(task.clone(), stream, answer)).await?;
            }
            emitted = state;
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

/// The subscriptions that are running.
#[derive(Default)]
pub struct Subscriptions(Vec<(Subscription, AbortHandle)>);

impl Subscriptions {
    /// Starts the new subscriptions in `wanted`, and ends all others.
    pub fn update(&mut self, wanted: Vec<Subscription>, client: &Client) {
        for (_, task) in self.0.extract_if(.., |(running, _)| !wanted.contains(running)) {
            task.abort();
        }
        for subscription in wanted {
            if self.0.iter().all(|(running, _)| *running != subscription) {
                let task = client.runtime.spawn(client.clone().subscribe(subscription.clone()));
                self.0.push((subscription, task.abort_handle()));
            }
        }
    }
}
