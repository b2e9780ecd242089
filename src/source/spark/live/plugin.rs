//! The client of the plugin in `jvm/spark-plugin`: tasks' true addresses, the target, requests and kills.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use reqwest::{StatusCode, Url};
use serde::Deserialize;

use super::Access;
use super::http::{Credentials, Http, below, is_loopback};
use crate::api::{Command, Reply};
use crate::model::{Error, ErrorKind, Resources};
use crate::source::spark::app::App;

/// The plugin puts its own URL among the application's settings.
const URL_KEY: &str = "spark.gpudeck.url";
const MOST_REMEMBERED: usize = 1_000_000;
const STATE_TIME: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
pub struct State {
    application: String,
    pub target: Option<u32>,
    pub driver: Resources,
    /// Why it takes no changes, if it takes none.
    locked: Option<String>,
    leaving: Vec<String>,
    /// What to ask after next time.
    cursor: u64,
    tasks: BTreeMap<u64, Resources>,
}

#[derive(Deserialize)]
struct Answer {
    message: String,
}

pub struct Plugin {
    http: Http,
    token: Option<Credentials>,
    cursor: u64,
    /// Most tasks hold the same few sets of addresses.
    distinct: HashSet<Arc<Resources>>,
    /// The last answer, or why there was none.
    pub state: Result<State, String>,
}

/// A plugin on loopback is sought on this machine, and any other on the host of the driver's UI. So the
/// application chooses the port, but never the host that gets the token.
fn announced(app: &App, ui: &Url) -> Option<Url> {
    let own = Url::parse(app.settings.get(URL_KEY)?).ok()?;
    let host = if is_loopback(&own) { own.host_str() } else { ui.host_str() };
    Url::parse(&format!("http://{}:{}", host?, own.port()?)).ok()
}

impl Plugin {
    /// `None` if none was named and the application announces none.
    pub fn find(app: &App, ui: &Url, access: &Access) -> Result<Option<Self>, Error> {
        let Some(url) = access.plugin.clone().or_else(|| announced(app, ui)) else { return Ok(None) };
        Ok(Some(Self {
            http: Http::new(url, None, &access.authorities)?,
            token: access.plugin_token.clone(),
            cursor: 0,
            distinct: HashSet::new(),
            state: Err("the plugin has not been asked yet".into()),
        }))
    }

    /// A plugin that doesn't answer takes nothing from the rest of the picture.
    pub async fn poll(&mut self, app: &mut App) {
        self.state = self.fetch(&app.id).await.map_err(|why| format!("the plugin can't be used: {why}"));
        let Ok(state) = &mut self.state else { return };
        self.cursor = state.cursor;
        for (task, addresses) in std::mem::take(&mut state.tasks) {
            let shared = self.distinct.get(&addresses).cloned().unwrap_or_else(|| Arc::new(addresses));
            self.distinct.insert(shared.clone());
            app.reported.insert(task, shared);
        }
        while app.reported.len() > MOST_REMEMBERED {
            app.reported.pop_first();
        }
        app.executors.iter_mut().for_each(|executor| executor.is_leaving = state.leaving.contains(&executor.id));
    }

    async fn fetch(&self, application: &str) -> Result<State, String> {
        let mut url = below(&self.http.base, ["v1", "state"]);
        url.set_query(Some(&format!("after={}", self.cursor)));
        let state: Option<State> = (self.http.within(STATE_TIME).json(&url).await)
            .map_err(|error| format!("{error}; forward its port, or give its URL with --spark-plugin"))?;
        match state {
            Some(state) if state.application == application => Ok(state),
            Some(state) => Err(format!("{} belongs to application {}", self.http.base, state.application)),
            None => Err(format!("{} is something else", self.http.base)),
        }
    }

    /// The token for changes, or why none can be made.
    pub fn token(&self) -> Result<&Credentials, String> {
        match &self.state.as_ref()?.locked {
            Some(why) => Err(why.clone()),
            None => self.token.as_ref().ok_or("changes need the plugin's token; give --spark-plugin-token-file".into()),
        }
    }

    /// `None` for a command that the plugin has no part in.
    pub async fn act(&self, application: &str, command: &Command) -> Option<Result<Reply, Error>> {
        let count = |count: usize| vec![("count", count.to_string())];
        let (action, mut query) = match command {
            Command::Request { count: more, .. } => ("request", count(*more as usize)),
            Command::Target { count: total } => ("target", count(*total as usize)),
            Command::Withdraw { ids } => ("withdraw", count(ids.iter().collect::<HashSet<_>>().len())),
            Command::Kill { ids, force, replace } => {
                let flags = [("force", force.to_string()), ("replace", replace.to_string())];
                ("kill", ids.iter().map(|id| ("id", id.clone())).chain(flags).collect())
            }
            _ => return None,
        };
        query.push(("application", application.into()));
        let mut url = below(&self.http.base, ["v1", action]);
        url.query_pairs_mut().extend_pairs(query);
        Some(self.post(&url).await)
    }

    async fn post(&self, url: &Url) -> Result<Reply, Error> {
        let (status, body) = self.http.post(url, self.token().map_err(Error::refused)?).await?;
        let Ok(Answer { message }) = serde_json::from_slice(&body) else {
            return Err(Error::failed(format!("the plugin at {} answered {status}", self.http.base)));
        };
        match status {
            StatusCode::OK => Ok(Reply { message, ids: Vec::new() }),
            StatusCode::UNAUTHORIZED => Err(Error::new(ErrorKind::Forbidden, message)),
            status if status.is_client_error() => Err(Error::refused(message)),
            _ => Err(Error::failed(message)),
        }
    }
}
