//! What answers at the URL, which applications it offers, and which of them is shown.

use std::time::{Duration, Instant, SystemTime};

use super::attached::Attached;
use super::http::{Http, below};
use super::master::{Master, driver_ui};
use super::{Access, api};
use crate::api::{Ability, ApplicationView, Selection, Snapshot, SourceKind, SourceView, Summary};
use crate::model::text::joined;
use crate::model::{Error, ErrorKind, Time};
use crate::source::spark::view::limited;
use crate::source::spark::{forbid_changes, unsupported};

/// Viewers who ask within this time share one poll.
const FRESH: Duration = Duration::from_millis(500);
/// A History Server's list of applications can be long.
const LIST_FRESH: Duration = Duration::from_secs(30);
const PROBE_TIME: Duration = Duration::from_secs(20);

pub struct Site {
    http: Http,
    access: Access,
    /// `None` for a driver or a History Server.
    master: Option<Master>,
    applications: Vec<ApplicationView>,
    listed: Option<Instant>,
    /// The user's choice. Without one, the site's first application is shown for as long as it is there.
    choice: Option<String>,
    /// The application shown, or why none is.
    shown: Result<Attached, String>,
    polled: Option<Instant>,
    taken_at: Time,
    /// How long the last poll took.
    pub cost: Duration,
}

impl Site {
    pub async fn open(http: Http, access: Access) -> Result<Self, Error> {
        let probe = http.within(PROBE_TIME);
        let listed = probe.get(&below(&http.base, ["api", "v1", "applications"])).await?.unwrap_or_default();
        let (master, applications) = match serde_json::from_slice::<Vec<api::Application>>(&listed) {
            Ok(listed) => (None, listed.into_iter().map(Into::into).collect()),
            Err(_) => {
                let state = probe.get(&below(&http.base, ["json", ""])).await?.unwrap_or_default();
                let master: Master = serde_json::from_slice(&state).map_err(|_| {
                    Error::unreachable(format!(
                        "{} is not Spark, or is still starting; give the web UI of a driver (usually port 4040), \
                         a History Server (18080) or a standalone master (8080)",
                        http.base
                    ))
                })?;
                let applications = master.applications();
                (Some(master), applications)
            }
        };
        Ok(Self {
            http,
            access,
            master,
            applications,
            listed: Some(Instant::now()),
            choice: None,
            shown: Err(String::new()),
            polled: None,
            taken_at: Time::default(),
            cost: Duration::ZERO,
        })
    }

    pub fn choose(&mut self, id: String) -> Result<(), Error> {
        if !self.applications.iter().any(|application| application.id == id) {
            let some = joined(self.applications.iter().take(5).map(|application| &application.id), ", ");
            let others =
                if some.is_empty() { "none at all".into() } else { format!("these, among any others: {some}") };
            return Err(Error::unknown(format!("{} has no application {id}; it has {others}", self.http.base)));
        }
        self.choice = Some(id);
        self.expire();
        Ok(())
    }

    /// Makes the next viewer poll.
    pub fn expire(&mut self) {
        self.polled = None;
    }

    /// The application as last polled: commands and queries refer to what the viewer has seen.
    pub async fn shown(&mut self) -> Result<&mut Attached, Error> {
        if self.polled.is_none() {
            self.refresh().await?;
        }
        self.shown.as_mut().map_err(Error::refused)
    }

    async fn refresh(&mut self) -> Result<(), Error> {
        if self.polled.is_some_and(|polled| polled.elapsed() < FRESH) {
            return Ok(());
        }
        let began = Instant::now();
        if let Err(mut error) = self.poll().await {
            self.listed = None;
            if let (Ok(attached), ErrorKind::Unreachable, None) = (&self.shown, error.kind, &self.master) {
                error.message += &format!("; if {} has ended, open its event log", attached.app.id);
            }
            return Err(error);
        }
        (self.polled, self.cost, self.taken_at) = (Some(Instant::now()), began.elapsed(), SystemTime::now().into());
        Ok(())
    }

    async fn poll(&mut self) -> Result<(), Error> {
        self.list().await?;
        let on_offer = |id: &&String| match &self.master {
            Some(master) => master.is_active(id),
            None => self.applications.iter().any(|application| application.id == **id),
        };
        let current = self.shown.as_ref().ok().map(|attached| &attached.app.id);
        let first = self.applications.first().map(|application| &application.id);
        let id = self.choice.as_ref().or(current.filter(on_offer)).or(first.filter(on_offer)).cloned();
        match (id, &self.master) {
            (None, _) => self.shown = Err(format!("{} has no application to show yet", self.http.base)),
            (Some(id), None) => self.follow(&id).await?,
            (Some(id), Some(master)) if !master.is_active(&id) => {
                self.shown = Err(format!("{id} has ended; open its event log or a History Server"));
            }
            // The master's workers are worth showing even when a driver can't be reached.
            (Some(id), Some(_)) => {
                if let Err(error) = self.follow(&id).await {
                    self.shown = Err(format!("the executors and tasks of {id} are unknown: {error}"));
                }
            }
        }
        Ok(())
    }

    async fn list(&mut self) -> Result<(), Error> {
        let fresh = if self.master.is_some() { FRESH } else { LIST_FRESH };
        if self.listed.is_some_and(|listed| listed.elapsed() < fresh) {
            return Ok(());
        }
        let gone = || Error::unreachable(format!("{} no longer answers as Spark", self.http.base));
        if let Some(master) = &mut self.master {
            *master = self.http.json(&below(&self.http.base, ["json", ""])).await?.ok_or_else(gone)?;
            self.applications = master.applications();
        } else {
            let url = below(&self.http.base, ["api", "v1", "applications"]);
            let listed: Vec<api::Application> = self.http.json(&url).await?.ok_or_else(gone)?;
            self.applications = listed.into_iter().map(Into::into).collect();
        }
        self.listed = Some(Instant::now());
        Ok(())
    }

    async fn follow(&mut self, id: &str) -> Result<(), Error> {
        if !self.shown.as_ref().is_ok_and(|attached| attached.app.id == id) {
            let ui = if self.master.is_some() { driver_ui(&self.http, id).await? } else { self.http.base.clone() };
            self.shown = Ok(Attached::new(&self.http, ui, id, None));
        }
        let Ok(attached) = &mut self.shown else { return Ok(()) };
        attached.poll(&self.access).await
    }

    pub async fn snapshot(&mut self, selection: &Selection) -> Result<Snapshot, Error> {
        self.refresh().await?;
        let mut snapshot = match &mut self.shown {
            Ok(attached) => {
                attached.read_ended(selection).await?;
                attached.snapshot(selection, self.master.as_ref())
            }
            Err(why) => {
                let name = self.master.as_ref().map_or_else(|| self.http.base.to_string(), |master| master.url.clone());
                without_application(name, why)
            }
        };
        snapshot.taken_at = self.taken_at;
        let (summary, shown) = (&mut snapshot.summary, self.shown.as_ref().ok());
        let chosen = self.choice.as_ref().or(shown.map(|attached| &attached.app.id));
        let applications =
            self.applications.iter().map(|it| ApplicationView { chosen: Some(&it.id) == chosen, ..it.clone() });
        summary.source.applications = limited("applications", applications, selection.limit, &mut summary.cut);
        if let Some(master) = &self.master {
            let workers = master.workers(shown.map(|attached| (&attached.app, attached.clock)));
            snapshot.workers = limited("workers", workers, selection.limit, &mut summary.cut);
            summary.source.manager = Some("standalone".into());
            summary.notices.extend(master.notice());
        }
        Ok(snapshot)
    }
}

fn without_application(name: String, why: &str) -> Snapshot {
    let mut cannot = unsupported();
    forbid_changes(&mut cannot, why);
    cannot.extend([Ability::TaskAddresses, Ability::Timeline].map(|ability| (ability, why.into())));
    let source = SourceView { kind: SourceKind::Spark, name, cannot, ..SourceView::default() };
    Snapshot::new(Time::default(), Summary { source, notices: vec![why.into()], ..Summary::default() })
}
