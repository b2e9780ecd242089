//! One application on a driver or a History Server, kept current by polls.

use std::collections::{BTreeSet, HashSet};

use reqwest::Url;

use super::http::{Http, below};
use super::master::Master;
use super::plugin::Plugin;
use super::stages::Stages;
use super::{Access, api};
use crate::api::{Ability, Command, Reply, RequestState, RequestView, Selection, Snapshot, SourceKind, SourceView};
use crate::model::text::plural;
use crate::model::{Error, ExecutorState, GPU, Promise, Time, counted};
use crate::source::spark::app::{App, Removal};
use crate::source::spark::view::{AppView, limited};
use crate::source::spark::{forbid_changes, refusal, unsupported};

/// An application may set its target to two billion, meaning all there is.
const MOST_REQUESTS: usize = 10_000;

pub struct Attached {
    pub app: App,
    /// Now, by Spark's clock, which its other times come from.
    pub clock: Time,
    http: Http,
    ui: Url,
    /// Which attempt at the application is being read.
    attempt: Option<String>,
    stages: Stages,
    /// The profiles that were in use when the environment was last read.
    profiles_sought: BTreeSet<u32>,
    plugin: Option<Plugin>,
    target: Option<u32>,
    /// The application has ended, and all that is read at every poll has been read since.
    is_final: bool,
}

fn application_url(ui: &Url, id: &str, attempt: Option<&str>) -> Url {
    below(ui, ["api", "v1", "applications", id].into_iter().chain(attempt))
}

impl Attached {
    pub fn new(http: &Http, ui: Url, id: &str, attempt: Option<String>) -> Self {
        let mut app = App::default();
        app.id = id.into();
        Self {
            app,
            clock: Time::default(),
            http: http.clone(),
            stages: Stages::new(http.clone(), &application_url(&ui, id, attempt.as_deref())),
            ui,
            attempt,
            profiles_sought: BTreeSet::new(),
            plugin: None,
            target: None,
            is_final: false,
        }
    }

    fn url(&self, part: &str) -> Url {
        below(&application_url(&self.ui, &self.app.id, self.attempt.as_deref()), [part])
    }

    fn gone(&self) -> Error {
        Error::unreachable(format!("{} no longer has application {}", self.ui, self.app.id))
    }

    pub async fn poll(&mut self, access: &Access) -> Result<(), Error> {
        let about = self.http.json(&application_url(&self.ui, &self.app.id, None)).await?;
        let api::Application { name, attempts, .. } = about.ok_or_else(|| self.gone())?;
        let latest = attempts.into_iter().next().ok_or_else(|| self.gone())?;
        if latest.attempt_id != self.attempt {
            *self = Self::new(&self.http, self.ui.clone(), &self.app.id, latest.attempt_id);
        }
        if self.is_final {
            return Ok(());
        }
        (self.app.name, self.app.started) = (name, Some(latest.start_time.0));
        self.app.ended = latest.completed.then_some(latest.end_time.0);
        self.clock = Time(latest.start_time.0.0.saturating_add(latest.duration));
        // Tasks first, so that every executor and profile that they name is found afterwards.
        self.stages.poll(&mut self.app).await?;
        self.read_executors().await?;
        self.read_environment().await?;
        self.read_controls(access).await?;
        self.app.end_unfinished();
        self.clock = self.app.period().map_or(self.clock, |(_, last)| last.max(self.clock));
        self.is_final = latest.completed;
        Ok(())
    }

    /// Makes sure of the ended tasks that `selection` would list.
    pub async fn read_ended(&mut self, selection: &Selection) -> Result<(), Error> {
        self.stages.read_ended(&mut self.app, selection).await?;
        self.app.end_unfinished();
        Ok(())
    }

    async fn read_executors(&mut self) -> Result<(), Error> {
        let listed: Vec<api::Executor> = self.http.json(&self.url("allexecutors")).await?.ok_or_else(|| self.gone())?;
        let ids: HashSet<&str> = listed.iter().map(|executor| executor.id.as_str()).collect();
        let unlisted = self.app.executors.iter_mut().filter(|it| it.added.is_some() && !ids.contains(it.id.as_str()));
        for executor in unlisted {
            let reason = "Spark no longer lists it".into();
            executor.removed.get_or_insert(Removal { at: self.clock, state: ExecutorState::Exited, reason });
        }
        listed.into_iter().for_each(|executor| executor.enter(&mut self.app, self.clock));
        Ok(())
    }

    /// The environment is large, and changes only when a profile is added.
    async fn read_environment(&mut self) -> Result<(), Error> {
        let app = &self.app;
        let in_use = app.stages.values().filter_map(|stage| stage.profile);
        let in_use: BTreeSet<u32> = in_use.chain(app.executors.iter().map(|executor| executor.profile)).collect();
        if app.settings.get("spark.master").is_some() && in_use.is_subset(&self.profiles_sought) {
            return Ok(());
        }
        if let Some(mut environment) = self.http.json::<api::Environment>(&self.url("environment")).await? {
            self.app.settings = environment.spark_properties.into_iter().collect();
            environment.resource_profiles.sort_by_key(|profile| profile.id);
            environment.resource_profiles.iter().for_each(|profile| profile.enter(&mut self.app.profiles));
        }
        self.profiles_sought.extend(in_use);
        Ok(())
    }

    /// What only a running driver knows.
    async fn read_controls(&mut self, access: &Access) -> Result<(), Error> {
        if self.app.ended.is_some() {
            (self.plugin, self.target) = (None, None);
            return Ok(());
        }
        if self.plugin.is_none() {
            self.plugin = Plugin::find(&self.app, &self.ui, access)?;
        }
        if let Some(plugin) = &mut self.plugin {
            plugin.poll(&mut self.app).await;
        }
        self.target = self.plugin.as_ref().and_then(|plugin| plugin.state.as_ref().ok()?.target);
        if self.target.is_none() && self.app.settings.dynamic_allocation().is_some() {
            // The metrics servlet can be switched off, and a History Server has none for its applications.
            let metrics = self.http.json::<api::Metrics>(&below(&self.ui, ["metrics", "json", ""])).await;
            self.target = metrics.ok().flatten().and_then(|metrics| metrics.target());
        }
        Ok(())
    }

    fn source(&self) -> SourceView {
        let mut cannot = unsupported();
        let absent = match self.app.ended {
            Some(_) => "the application has ended",
            None => "this needs gpudeck's plugin in the application; see docs/spark.md",
        };
        let plugin = self.plugin.as_ref().ok_or_else(|| absent.to_owned());
        if let Err(why) = plugin.clone().and_then(Plugin::token) {
            forbid_changes(&mut cannot, &why);
        }
        if let Err(why) = plugin.and_then(|plugin| plugin.state.as_ref().map_err(Clone::clone)) {
            cannot.insert(Ability::TaskAddresses, format!("Spark doesn't say which address a task holds: {why}"));
        }
        SourceView { kind: SourceKind::Spark, cannot, ..SourceView::default() }
    }

    fn live_executors(&self) -> u32 {
        self.app.executors.iter().filter(|it| it.is_live_at(self.clock) && !it.is_leaving).count() as u32
    }

    /// Spark has a target and no requests, so these only number what is missing.
    fn request_ids(&self) -> impl Iterator<Item = String> + use<> {
        (1..=self.target.unwrap_or(0).saturating_sub(self.live_executors())).map(|number| format!("r{number}"))
    }

    pub fn snapshot(&self, selection: &Selection, master: Option<&Master>) -> Snapshot {
        let mut snapshot = AppView::new(&self.app, self.clock).snapshot(self.source(), selection);
        let summary = &mut snapshot.summary;
        summary.target = self.target;
        match self.plugin.as_ref().map(|plugin| &plugin.state) {
            Some(Ok(state)) => summary.driver.resources = Some(state.driver.clone()),
            Some(Err(why)) => summary.notices.push(why.clone()),
            None => {}
        }
        if self.app.has_gaps {
            summary.notices.push("counts leave out old stages that Spark has dropped (spark.ui.retainedStages)".into());
        }
        let shape = summary.executor_shape.clone().filter(|_| self.app.profiles.len() == 1);
        let reason =
            master.zip(shape.as_ref()).and_then(|(master, shape)| master.shortage(shape)).unwrap_or_else(|| {
                let (target, live) = (plural(self.target.unwrap_or(0), "executor"), self.live_executors());
                format!("Spark wants {target} and has {live}; its manager doesn't say why")
            });
        let promise = (summary.source.manager.as_deref() == Some("standalone")).then_some(Promise::BestEffort);
        let requests = self.request_ids().map(|id| RequestView {
            id,
            state: RequestState::Pending,
            reason: reason.clone(),
            shape: shape.clone(),
            promise,
            requested_at: None,
            origin: None,
        });
        snapshot.requests = limited("requests", requests, selection.limit.min(MOST_REQUESTS), &mut summary.cut);
        snapshot
    }

    pub async fn act(&self, command: &Command) -> Result<Reply, Error> {
        let own_gpus = self.app.profiles.get(&0).and_then(|it| it.executor.as_ref()).map(|shape| shape.count(GPU));
        match (command, own_gpus) {
            (&Command::Request { gpus: Some(gpus), .. }, Some(own)) if gpus != own => {
                let own = counted(own, GPU);
                return Err(Error::refused(format!(
                    "this application's executors have {own}, not {gpus} (spark.executor.resource.gpu.amount)"
                )));
            }
            (Command::Withdraw { ids }, _) => {
                if let Some(id) = ids.iter().find(|&id| !self.request_ids().take(MOST_REQUESTS).any(|it| it == *id)) {
                    return Err(Error::unknown(format!("there is no request {id}")));
                }
            }
            _ => {}
        }
        let done = match &self.plugin {
            Some(plugin) => plugin.act(&self.app.id, command).await,
            None => None,
        };
        done.unwrap_or_else(|| Err(refusal(command, &self.source().cannot)))
    }
}
