//! A running Spark as a source: a driver, a History Server or a standalone master, polled over HTTP.

mod address;
mod api;
mod attached;
mod http;
mod master;
mod plugin;
mod site;
mod stages;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, future};
use reqwest::{Certificate, Url};
use tokio::sync::{Mutex, watch};

pub use address::web_url;
pub use http::Credentials;

use super::view::{AppView, timeline};
use super::{LastSnapshot, NO_LOGS};
use crate::api::{
    Command, Details, Frame, LogChunk, LogQuery, Reply, Selection, SettingView, Snapshot, Timeline, TimelineQuery,
    ViewCommand,
};
use crate::model::{Error, Time};
use crate::source::{Answer, Source};
use site::Site;

/// The pause after a poll is this many times what the poll took, within these bounds.
const REST: u32 = 4;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const BETWEEN_HEARTBEATS: Duration = Duration::from_secs(3);
/// After this, heartbeats would only hide a driver that hangs.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// What it takes to be let in.
#[derive(Clone, Default)]
pub struct Access {
    pub credentials: Option<Credentials>,
    /// Trusted along with the system's own.
    pub authorities: Vec<Certificate>,
    /// In place of the URL that the plugin announces.
    pub plugin: Option<Url>,
    pub plugin_token: Option<Credentials>,
}

#[derive(Clone)]
pub struct Live {
    site: Arc<Mutex<Site>>,
    /// Cuts watchers' pauses short after a command.
    acted: watch::Sender<()>,
}

impl Live {
    /// Finds out what answers at `url`, which may be any page of its UI.
    pub async fn open(url: Url, application: Option<String>, access: Access) -> Result<Self, Error> {
        let (root, in_url) = address::root_and_application(url);
        let http = http::Http::new(root, access.credentials.clone(), &access.authorities)?;
        let mut site = Site::open(http, access).await?;
        application.or(in_url).map(|id| site.choose(id)).transpose()?;
        Ok(Self { site: Arc::new(Mutex::new(site)), acted: watch::Sender::new(()) })
    }

    /// A snapshot after `pause`, and the pause that should follow it.
    fn poll_after(&self, pause: Duration, selection: Selection) -> future::BoxFuture<'static, Polled> {
        let (site, mut acted) = (self.site.clone(), self.acted.subscribe());
        async move {
            let _ = tokio::time::timeout(pause, acted.changed()).await;
            // A task of its own, so that a watcher who stops reading doesn't keep the lock.
            let poll = tokio::spawn(async move {
                let mut site = site.lock().await;
                (site.snapshot(&selection).await, (site.cost * REST).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
            });
            poll.await.unwrap_or_else(|error| (Err(Error::failed(error)), LONGEST_PAUSE))
        }
        .boxed()
    }
}

type Polled = (Result<Snapshot, Error>, Duration);

impl Source for Live {
    fn snapshot(&self, selection: Selection) -> Answer<'_, Snapshot> {
        async move { self.site.lock().await.snapshot(&selection).await }.boxed()
    }

    fn watch(&self, selection: Selection) -> BoxStream<'static, Result<Frame, Error>> {
        let first = self.poll_after(Duration::ZERO, selection.clone());
        let state = (self.clone(), selection, first, LastSnapshot::default());
        let frames = stream::unfold(state, |(live, selection, mut poll, mut sent)| async move {
            let frame = loop {
                if let Ok((snapshot, pause)) = tokio::time::timeout(BETWEEN_HEARTBEATS, &mut poll).await {
                    poll = live.poll_after(pause, selection.clone());
                    break snapshot
                        .map(|snapshot| sent.frame(snapshot))
                        .inspect_err(|_| sent = LastSnapshot::default());
                }
                let is_old = |last: &mut Snapshot| Time::from(SystemTime::now()).since(last.taken_at) > LONGEST_SILENCE;
                if sent.0.take_if(is_old).is_some() {
                    break Err(Error::unreachable("Spark is slow to answer; still waiting"));
                }
                if let Some(heartbeat) = sent.heartbeat() {
                    break Ok(heartbeat);
                }
            };
            Some((frame, (live, selection, poll, sent)))
        });
        frames.boxed()
    }

    fn act(&self, command: Command) -> Answer<'_, Reply> {
        async move {
            let mut site = self.site.lock().await;
            let reply = match command {
                Command::View(ViewCommand::Application(id)) => {
                    site.choose(id.clone()).map(|()| Reply { message: format!("showing {id}"), ids: Vec::new() })
                }
                Command::View(_) => Err(Error::refused("only an event log can be played")),
                command => site.shown().await?.act(&command).await,
            };
            site.expire();
            self.acted.send_replace(());
            reply
        }
        .boxed()
    }

    fn details(&self, id: String) -> Answer<'_, Details> {
        async move {
            let mut site = self.site.lock().await;
            let attached = site.shown().await?;
            // A task's id doesn't tell its stage, so one that is not at hand may be in any.
            let stage = id.starts_with('s').then(|| id.split('.').next().unwrap_or_default().to_owned());
            match AppView::new(&attached.app, attached.clock).details(&id) {
                found @ Ok(_) if stage.is_none() => return found,
                _ => {
                    attached
                        .read_ended(&Selection { job: stage, limit: Selection::ALL, ..Selection::default() })
                        .await?
                }
            }
            AppView::new(&attached.app, attached.clock).details(&id)
        }
        .boxed()
    }

    fn log(&self, _: LogQuery) -> Answer<'_, LogChunk> {
        future::err(Error::refused(NO_LOGS)).boxed()
    }

    fn timeline(&self, query: TimelineQuery) -> Answer<'_, Timeline> {
        async move {
            let mut site = self.site.lock().await;
            let attached = site.shown().await?;
            attached.read_ended(&Selection { limit: query.limit, ..Selection::default() }).await?;
            Ok(timeline(&attached.app, query))
        }
        .boxed()
    }

    fn settings(&self) -> Answer<'_, Vec<SettingView>> {
        async move { Ok(self.site.lock().await.shown().await?.app.settings.views()) }.boxed()
    }
}
