//! The clients of the unfinished `gpudeck run`s.
//!
//! A client is known by its supervisor's process. When its link is down, its addresses stay held until that supervisor and
//! every process of its command are gone.

use std::collections::{BTreeMap, BTreeSet};

use super::output::{Output, Peer};
use crate::link::{Input, ToRunClient};
use crate::model::{JobId, ProcessId};

struct Client {
    supervisor: ProcessId,
    link: Option<(Peer, Input)>,
    is_watched: bool,
}

#[derive(Default)]
pub struct RunClients {
    clients: BTreeMap<JobId, Client>,
    /// The clients that are told where their task runs once that is written.
    unplaced: BTreeSet<JobId>,
}

impl RunClients {
    pub fn jobs(&self) -> Vec<JobId> {
        self.clients.keys().copied().collect()
    }

    pub fn with_supervisor(&self, supervisor: &ProcessId) -> Option<JobId> {
        self.clients.iter().find(|(_, client)| client.supervisor == *supervisor).map(|(&job, _)| job)
    }

    pub fn on_link(&self, peer: Peer) -> Option<JobId> {
        self.clients.iter().find(|(_, client)| client.link.is_some_and(|(own, _)| own == peer)).map(|(&job, _)| job)
    }

    /// How the client's input comes, while it is connected.
    pub fn input(&self, job: JobId) -> Option<Input> {
        Some(self.clients.get(&job)?.link?.1)
    }

    pub fn set_link(&mut self, job: JobId, supervisor: ProcessId, link: Option<(Peer, Input)>) {
        self.clients.entry(job).or_insert(Client { supervisor, link, is_watched: false }).link = link;
    }

    pub fn disconnect(&mut self, job: JobId) {
        self.clients.entry(job).and_modify(|client| client.link = None);
    }

    pub fn remove(&mut self, job: JobId) {
        self.clients.remove(&job);
    }

    pub fn send(&self, job: JobId, message: ToRunClient) -> Option<Output> {
        Some(Output::ToClient(self.clients.get(&job)?.link?.0, message))
    }

    pub fn stop(&self, job: JobId) -> Option<Output> {
        Some(Output::StopClient(self.clients.get(&job)?.supervisor.clone()))
    }

    pub fn watch(&mut self, job: JobId) -> Option<Output> {
        let client = self.clients.get_mut(&job).filter(|client| !client.is_watched)?;
        client.is_watched = true;
        Some(Output::WatchClient(job, client.supervisor.clone()))
    }

    pub fn watch_ended(&mut self, job: JobId) {
        self.clients.entry(job).and_modify(|client| client.is_watched = false);
    }

    pub fn place_after_write(&mut self, job: JobId) {
        self.unplaced.extend(self.clients.contains_key(&job).then_some(job));
    }

    pub fn has_unplaced(&self) -> bool {
        !self.unplaced.is_empty()
    }

    pub fn take_unplaced(&mut self) -> BTreeSet<JobId> {
        std::mem::take(&mut self.unplaced)
    }
}
