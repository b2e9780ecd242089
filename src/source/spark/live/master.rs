//! A standalone master: its workers' addresses, its applications, and the way to each one's driver.

use std::collections::BTreeMap;

use reqwest::Url;
use serde::Deserialize;

use super::http::{Http, below};
use crate::api::{ApplicationView, SpareView, WorkerView};
use crate::model::{Address, Error, Resources, Shape, Time, counted};
use crate::source::spark::app::{App, SparkResources};

const ALIVE: &str = "ALIVE";

#[derive(Deserialize)]
pub struct Master {
    pub url: String,
    workers: Vec<Worker>,
    activeapps: Vec<Application>,
    #[serde(default)]
    completedapps: Vec<Application>,
    status: String,
}

#[derive(Deserialize)]
struct Worker {
    id: String,
    host: String,
    state: String,
    #[serde(deserialize_with = "addresses")]
    resources: Resources,
    #[serde(deserialize_with = "addresses")]
    resourcesfree: Resources,
}

#[derive(Deserialize)]
struct Application {
    id: String,
    name: String,
    state: String,
}

fn addresses<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Resources, D::Error> {
    SparkResources::deserialize(from).map(Resources::from)
}

impl Worker {
    fn free(&self, resource: &str) -> &[Address] {
        self.resourcesfree.get(resource).map_or(&[], Vec::as_slice)
    }
}

impl Master {
    /// Applications that have not ended come first.
    pub fn applications(&self) -> Vec<ApplicationView> {
        (self.activeapps.iter().chain(self.completedapps.iter().rev()))
            .map(|it| ApplicationView {
                id: it.id.clone(),
                name: it.name.clone(),
                state: it.state.to_lowercase(),
                chosen: false,
            })
            .collect()
    }

    pub fn is_active(&self, id: &str) -> bool {
        self.activeapps.iter().any(|application| application.id == id)
    }

    pub fn notice(&self) -> Option<String> {
        (self.status != ALIVE)
            .then(|| format!("this master is {}; the one that is {ALIVE} knows the cluster", self.status))
    }

    /// Leaves out what the executors of `shown` own at `at`.
    pub fn workers(&self, shown: Option<(&App, Time)>) -> impl Iterator<Item = WorkerView> {
        let mut own: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        if let Some((app, at)) = shown {
            for executor in app.executors.iter().filter(|executor| executor.is_live_at(at)) {
                own.entry(&executor.host).or_default().push(executor);
            }
        }
        // The master says that an address is in use, but not by whom.
        let holder =
            if shown.is_some() { "another application, or an executor that is starting" } else { "an application" };
        self.workers.iter().map(move |worker| {
            let own = own.get(worker.host.as_str()).map_or(&[][..], Vec::as_slice);
            let spare = |resource: &str, address: &Address| {
                let is_used = !worker.free(resource).contains(address);
                let is_own = is_used && own.iter().any(|executor| executor.addresses(resource).contains(address));
                (!is_own).then(|| SpareView {
                    address: address.clone(),
                    holder: is_used.then(|| holder.into()),
                    is_disabled: false,
                    blocked: (worker.state != ALIVE).then(|| format!("its worker is {}", worker.state.to_lowercase())),
                    device: None,
                })
            };
            let resources = (worker.resources.iter())
                .map(|(name, all)| (name.clone(), all.iter().filter_map(|address| spare(name, address)).collect()));
            WorkerView { id: worker.id.clone(), host: worker.host.clone(), resources: resources.collect() }
        })
    }

    /// What an executor of this size would lack on every worker, if it is addresses.
    pub fn shortage(&self, shape: &Shape) -> Option<String> {
        shape.resources.iter().find_map(|(name, &count)| {
            let mut alive = self.workers.iter().filter(|worker| worker.state == ALIVE);
            (alive.all(|worker| worker.free(name).len() < count as usize))
                .then(|| format!("no worker has {} free", counted(count, name)))
        })
    }
}

/// The master's JSON lacks the address of a driver's UI. Its page for the application links to it.
pub async fn driver_ui(http: &Http, id: &str) -> Result<Url, Error> {
    let mut url = below(&http.base, ["app", ""]);
    url.query_pairs_mut().append_pair("appId", id);
    let page = http.get(&url).await?.unwrap_or_default();
    let page = String::from_utf8_lossy(&page);
    let link = page.split_once(">Application Detail UI<").and_then(|(before, _)| before.rsplit_once("href=\""));
    (link.and_then(|(_, rest)| url.join(rest.split('"').next()?).ok()))
        .ok_or_else(|| Error::unreachable("the master has no link to its driver's UI"))
}
