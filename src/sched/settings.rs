//! The settings that the scheduler follows, and what can be worked out from them alone.

use std::collections::BTreeMap;
use std::time::Duration;

use super::reason::Reason;
use crate::model::{Cores, Dynamic, GPU, Needs, QueuePolicy, Resources, Shape};
use crate::record::ExecutorOrigin;

#[derive(Clone, Debug)]
pub struct Settings {
    pub host: String,
    pub manager: String,
    /// `Local` or `Cluster`: the kind of executor that the manager starts.
    pub launched_by: ExecutorOrigin,
    pub worker: Resources,
    pub worker_cores: Cores,
    /// Whether cores hold back a GPU task that names none.
    pub cores_counted: bool,
    pub driver: Resources,
    pub executor: Shape,
    pub task: Needs,
    pub instances: Option<u32>,
    pub caps: BTreeMap<String, u32>,
    pub dynamic: Option<Dynamic>,
    /// How long the manager lets an executor live.
    pub lifetime: Option<Duration>,
    pub policy: QueuePolicy,
    pub max_losses: u32,
    pub kill_grace: Duration,
    pub heartbeat_timeout: Duration,
    pub orphan_timeout: Duration,
    pub request_timeout: Duration,
    pub request_backoff: Duration,
    pub avoid_outside: bool,
    /// What was looked for, if no GPU was found.
    pub no_gpus: Option<String>,
}

impl Settings {
    pub fn is_local(&self) -> bool {
        self.launched_by == ExecutorOrigin::Local
    }

    pub fn offered(&self, resource: &str) -> u32 {
        self.worker.get(resource).map_or(0, Vec::len) as u32
    }

    /// The size of an executor, unless the operator asks for another.
    pub fn default_shape(&self) -> Shape {
        self.shape_with(self.executor.resources.clone())
    }

    /// The shape to ask for. A local executor with no cores set gets the host's in proportion to its GPUs.
    pub fn shape_with(&self, resources: BTreeMap<String, u32>) -> Shape {
        let mut shape = Shape { resources, cores: self.executor.cores };
        if shape.cores.is_none() && self.is_local() {
            let (all, offered) = (self.worker_cores, self.offered(GPU));
            let part = match shape.count(GPU) {
                gpus if gpus >= offered => all,
                gpus => Cores::whole((all.rounded_up() * gpus / offered).max(1)),
            };
            shape.cores = Some(part.max(self.task.cores.min(all)));
        }
        shape
    }

    /// As many local executors as fit, unless the settings say otherwise.
    pub fn initial_executors(&self) -> u32 {
        let by_devices = self.executor.resources.iter().filter_map(|(name, &each)| {
            self.offered(name).min(self.caps.get(name).copied().unwrap_or(u32::MAX)).checked_div(each)
        });
        let by_cores = self.executor.cores.and_then(|each| each.fits_in(self.worker_cores)).map(|count| count as u32);
        let fit = if self.is_local() { by_devices.chain(by_cores).min().unwrap_or(1) } else { 0 };
        self.dynamic.map(|dynamic| dynamic.initial).or(self.instances).unwrap_or(fit)
    }

    /// Why `count` more executors of this shape would be too many on top of `held`.
    pub fn over_cap(&self, shape: &Shape, count: u32, held: &Shape) -> Option<Reason> {
        self.caps.iter().find_map(|(resource, &cap)| {
            let (more, held) = (u64::from(shape.count(resource)) * u64::from(count), held.count(resource));
            let is_over = more > 0 && more + u64::from(held) > cap.into();
            is_over.then(|| Reason::OverCap { resource: resource.clone(), cap, held, more })
        })
    }

    /// Some of an executor's life is spent starting, so a task can't have all of it.
    pub fn outlives(&self, time_limit: Option<Duration>) -> bool {
        time_limit.zip(self.lifetime).is_none_or(|(limit, life)| limit < life)
    }
}
