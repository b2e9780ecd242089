//! The executors' links, and the messages that wait for the store.

use std::collections::BTreeMap;

use super::output::{Output, Peer};
use crate::link::ToExecutor;
use crate::model::ExecutorId;

#[derive(Default)]
pub struct ExecutorLinks {
    peers: BTreeMap<ExecutorId, Peer>,
    executors: BTreeMap<Peer, ExecutorId>,
    /// Whatever follows a held message is held too, so that nothing overtakes it.
    held: BTreeMap<Peer, Vec<ToExecutor>>,
}

impl ExecutorLinks {
    pub fn count(&self) -> usize {
        self.peers.len()
    }

    pub fn peers(&self) -> Vec<Peer> {
        self.executors.keys().copied().collect()
    }

    pub fn executor(&self, peer: Peer) -> Option<ExecutorId> {
        self.executors.get(&peer).copied()
    }

    /// Returns the executor's earlier link, if that was still open.
    pub fn open(&mut self, id: ExecutorId, peer: Peer) -> Option<Peer> {
        let earlier = self.peers.get(&id).copied().inspect(|&earlier| _ = self.close(earlier));
        self.peers.insert(id, peer);
        self.executors.insert(peer, id);
        earlier
    }

    pub fn close(&mut self, peer: Peer) -> Option<ExecutorId> {
        self.held.remove(&peer);
        self.executors.remove(&peer).inspect(|id| _ = self.peers.remove(id))
    }

    /// Holds the link's next messages until the next write.
    pub fn hold(&mut self, id: ExecutorId) {
        if let Some(&peer) = self.peers.get(&id) {
            self.held.entry(peer).or_default();
        }
    }

    pub fn has_held(&self) -> bool {
        !self.held.is_empty()
    }

    /// The message, if it may go now. With no link it is dropped, since a reconnection makes up for it.
    pub fn send(&mut self, id: ExecutorId, message: ToExecutor) -> Option<Output> {
        let peer = *self.peers.get(&id)?;
        let Some(held) = self.held.get_mut(&peer) else { return Some(Output::ToExecutor(peer, message)) };
        // A full disk must not keep a task from being stopped or given more time, and a second such order does no harm.
        let at_once = matches!(message, ToExecutor::Stop(_) | ToExecutor::TimeLimit(..))
            .then(|| Output::ToExecutor(peer, message.clone()));
        held.push(message);
        at_once
    }

    pub fn release_held(&mut self) -> impl Iterator<Item = Output> + use<> {
        let held = std::mem::take(&mut self.held).into_iter();
        held.flat_map(|(peer, messages)| messages.into_iter().map(move |message| Output::ToExecutor(peer, message)))
    }
}
