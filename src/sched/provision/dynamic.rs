//! Dynamic allocation: the target follows the backlog, in Spark's doubling steps.

use std::collections::BTreeMap;
use std::time::Duration;

use super::target::Target;
use crate::api::limits;
use crate::model::{Dynamic, GPU, Shape, Time};
use crate::sched::class::SchedulingClass;
use crate::sched::cluster::{Cluster, Group};
use crate::sched::context::Context;
use crate::sched::settings::Settings;

/// The most executors that a backlog takes from a cluster, which others use too, when no setting gives a bound.
const DEFAULT_MAXIMUM: u32 = 16;

/// Work of one class that a new executor could help with.
pub struct Load<'a> {
    pub class: &'a SchedulingClass,
    pub ready: u64,
    pub running: u64,
}

#[derive(Debug, Default)]
pub struct DynamicAllocation {
    /// When the next step is due. `None` while there is no backlog.
    next_step: Option<Time>,
    /// How many times the step has doubled.
    doublings: u32,
    /// The initial executors are kept until there has been work, or one has idled out.
    may_shrink: bool,
    /// The GPUs that the last request of the default size brought. An exclusive partition gives a whole node's.
    granted_gpus: Option<u32>,
    /// The maximum, while it keeps the backlog from getting more executors.
    reached_maximum: Option<u32>,
}

impl DynamicAllocation {
    pub fn has_backlog(&self) -> bool {
        self.next_step.is_some()
    }

    pub fn reached_maximum(&self) -> Option<u32> {
        self.reached_maximum
    }

    pub fn note_grant(&mut self, gpus: u32) {
        self.granted_gpus = Some(gpus);
    }

    pub fn allow_shrinking(&mut self) {
        self.may_shrink = true;
    }

    pub fn update(
        &mut self,
        terms: Dynamic,
        loads: &[Load],
        target: &mut Target,
        cluster: &Cluster,
        context: &mut Context,
    ) {
        let has_backlog = loads.iter().any(|load| load.ready > 0);
        self.next_step = has_backlog.then(|| self.next_step.unwrap_or(context.now() + terms.backlog));
        let least = target.floor().max(cluster.count(Group::Manual));
        let most = terms.max.unwrap_or(default_maximum(context.settings()).max(least).max(terms.initial));
        let mut shape = context.settings().default_shape();
        shape.resources.extend(self.granted_gpus.map(|gpus| (GPU.to_owned(), gpus)));
        let needed = needed(loads, terms.ratio, shape, cluster, context);
        let wanted = needed.max(least).min(most).max(terms.min);
        let old = target.count();
        self.reached_maximum = (has_backlog && needed > most && old >= most).then_some(most);
        if wanted < old && self.may_shrink {
            self.doublings = 0;
            target.set(wanted, context);
        }
        if self.next_step.is_some_and(|next| context.is_due(next)) {
            if wanted > old {
                let step = 1 << self.doublings;
                let new = (old.max(cluster.count(Group::Staying)) + step).min(wanted);
                self.doublings = if new - old == step { self.doublings + 1 } else { 0 };
                target.set(new, context);
            }
            let next = context.now() + terms.sustained.max(Duration::from_millis(1));
            self.next_step = Some(next);
            context.is_due(next);
        }
    }
}

fn default_maximum(settings: &Settings) -> u32 {
    let is_capped = settings.caps.keys().any(|resource| settings.executor.count(resource) > 0);
    if settings.is_local() || is_capped { limits::EXECUTORS } else { DEFAULT_MAXIMUM }
}

/// For one class of task, Spark's count. For a mix, the least that could hold it all, and one more whenever that has
/// proved too few.
fn needed(loads: &[Load], ratio: f64, default: Shape, cluster: &Cluster, context: &Context) -> u32 {
    let live_cores = cluster.index().shapes().keys().filter_map(|shape| shape.cores).max();
    let shape = Shape { cores: default.cores.or(live_cores), ..default };
    // Executors needed by each resource alone. `None` stands for cores.
    let mut by_resource = BTreeMap::<Option<&str>, f64>::new();
    let (mut by_class, mut is_short) = (0f64, false);
    for &Load { class, ready, running } in loads {
        let tasks = (ready + running) as f64;
        by_class = by_class.max(tasks / shape.slots(&class.needs).max(1) as f64);
        for (name, amount) in &class.needs.resources {
            *by_resource.entry(Some(name)).or_default() += tasks * amount.as_f64() / f64::from(shape.count(name));
        }
        if let Some(cores) = shape.cores {
            *by_resource.entry(None).or_default() += tasks * class.needs.cores.as_f64() / cores.as_f64();
        }
        is_short = is_short || (ready > 0 && (ratio >= 1.0 || cluster.emptiest(class, context.now()).is_empty()));
    }
    let load = by_resource.into_values().fold(by_class, f64::max) * ratio;
    // Rounding error must not ask for an executor.
    let count = (load - load * 1e-12).ceil() as u32;
    if is_short { count.max(cluster.count(Group::Staying) + 1) } else { count }
}
