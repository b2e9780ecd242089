//! Executors as processes on the core's own host.
//!
//! They are found by the mark in their environment, so a restarted core needs no stored pid. One
//! counts as gone only when its supervisors and its tasks' processes are gone too.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Child;
use std::time::Duration;

use super::{AllocationReport, AllocationState, AskError, Context, Manager};
use crate::model::visibility::{CUDA, HIP, ROCR};
use crate::model::{ExecutorId, Promise, Shape};
use crate::process::{self, GUARD, Signal, Termination};

pub struct Local {
    context: Context,
    /// The core's folder.
    state: PathBuf,
    grace: Duration,
    children: BTreeMap<ExecutorId, Child>,
    terminations: BTreeMap<ExecutorId, Termination>,
}

impl Local {
    pub fn new(context: Context, state: PathBuf, grace: Duration) -> Self {
        Self { context, state, grace, children: BTreeMap::new(), terminations: BTreeMap::new() }
    }
}

impl Manager for Local {
    fn promise(&self) -> Promise {
        Promise::Instant
    }

    fn lifetime(&self) -> Option<Duration> {
        None
    }

    fn pace(&self) -> Duration {
        Duration::from_millis(50)
    }

    fn ask(&mut self, id: ExecutorId, _: &Shape) -> Result<(), AskError> {
        let mut command = process::detached();
        command
            .args(["executor", "local", &id.to_string()])
            .arg(&self.state)
            .env(GUARD, self.context.name(id))
            .current_dir("/");
        // The core chooses a local executor's devices.
        for name in [CUDA, ROCR, HIP] {
            command.env_remove(name);
        }
        let child = command.spawn().map_err(|error| AskError::Refused(format!("cannot start an executor: {error}")))?;
        self.children.insert(id, child);
        Ok(())
    }

    /// Its supervisors then stop its tasks, with the usual grace.
    fn release(&mut self, id: ExecutorId) -> Result<(), String> {
        if let Some(child) = self.children.get_mut(&id) {
            return child.kill().map_err(|error| error.to_string());
        }
        let name = self.context.name(id);
        let leader = process::by_holder(&name).remove(&name).and_then(|processes| processes.leader);
        if let Some(leader) = leader {
            process::signal(&leader, Signal::KILL);
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<Vec<AllocationReport>, String> {
        let mut states: BTreeMap<ExecutorId, AllocationState> = BTreeMap::new();
        for (&id, child) in &mut self.children {
            let status = child.try_wait().map_err(|error| error.to_string())?;
            states.insert(
                id,
                status.map_or(AllocationState::Granted, |status| {
                    AllocationState::Ended(format!("its process ended with {status}"))
                }),
            );
        }
        for (name, processes) in process::by_holder(&format!("{}-", self.context.prefix)) {
            let Some(id) = self.context.id_in(&name) else { continue };
            if !processes.guarded {
                self.terminations
                    .entry(id)
                    .or_insert_with(|| Termination::new(self.grace, None))
                    .advance(&processes.tasks);
            }
            states.insert(id, AllocationState::Granted);
        }
        let lives = |id: &ExecutorId| states.get(id) == Some(&AllocationState::Granted);
        if self.children.keys().chain(self.terminations.keys()).any(|id| !lives(id)) {
            process::cgroup::remove_stale();
        }
        self.children.retain(|id, _| lives(id));
        self.terminations.retain(|id, _| lives(id));
        Ok(states.into_iter().map(|(id, standing)| AllocationReport { id, origin: "local".into(), standing }).collect())
    }

    fn close(&mut self) -> Result<(), String> {
        Ok(())
    }
}
