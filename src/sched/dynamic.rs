//! Dynamic allocation: the target follows the backlog, in Spark's doubling steps.

use std::collections::BTreeMap;

use super::job::Kind;
use super::queue::Lane;
use super::roster::Group;
use super::{Dynamic, Sched};
use crate::api::limits;
use crate::model::text::brief;
use crate::model::{Shape, Time};
use crate::record::Leaving;

#[derive(Debug, Default)]
pub struct Ramp {
    /// When the next step is due. `None` while there is no backlog.
    next: Option<Time>,
    /// How many times the step has doubled.
    doublings: u32,
    /// The initial executors are kept until there has been work, or one has idled out.
    begun: bool,
}

impl Sched {
    pub(super) fn allocate(&mut self) {
        let Some(dynamic) = self.rules.dynamic.filter(|_| !self.stopping) else { return };
        self.ramp.begun |= !self.queue.lanes.is_empty();
        let backlog = self.demand().any(|(_, _, ready)| ready > 0);
        self.ramp.next = backlog.then(|| self.ramp.next.unwrap_or(self.now + dynamic.backlog));
        let by_hand = self.executors.count(Group::Manual);
        let max = dynamic.max.unwrap_or(limits::EXECUTORS);
        let wanted = self.needed(dynamic.ratio).max(self.meta.floor).max(by_hand).min(max).max(dynamic.min);
        let old = self.target();
        if wanted < old && self.ramp.begun {
            self.ramp.doublings = 0;
            self.set_target(wanted);
        }
        if self.ramp.next.is_some_and(|next| self.due(next)) {
            if wanted > old {
                let (step, live) = (1 << self.ramp.doublings, self.executors.count(Group::Serving));
                let new = (old.max(live) + step).min(wanted);
                self.ramp.doublings = if new - old == step { self.ramp.doublings + 1 } else { 0 };
                self.set_target(new);
            }
            let next = self.now + dynamic.sustained.max(std::time::Duration::from_millis(1));
            self.ramp.next = Some(next);
            self.due(next);
        }
        self.retire_idle(dynamic);
    }

    /// The kinds of work that a new executor could help with, and how many of each could start now.
    fn demand(&self) -> impl Iterator<Item = (&Kind, &Lane, u64)> {
        let helped = self.queue.lanes.iter().filter(|(kind, _)| self.usual_could_run(kind));
        helped.map(|(kind, lane)| (&**kind, lane, if self.meta.paused { 0 } else { lane.ready }))
    }

    /// For one kind of task, Spark's count. For a mix, the least that could hold it all, and one more
    /// whenever that has proved too few.
    fn needed(&self, ratio: f64) -> u32 {
        let live_cores = self.executors.indexes.shapes.keys().filter_map(|shape| shape.cores).max();
        let shape = Shape { cores: self.usual.cores.or(live_cores), ..self.usual.clone() };
        let (mut most, mut loads, mut short) = (0f64, BTreeMap::<Option<&str>, f64>::new(), false);
        for (kind, lane, ready) in self.demand() {
            let tasks = (ready + lane.running) as f64;
            most = most.max(tasks / shape.slots(&kind.needs).max(1) as f64);
            for (name, amount) in &kind.needs.resources {
                *loads.entry(Some(name)).or_default() += tasks * amount.as_f64() / f64::from(shape.count(name));
            }
            if let Some(cores) = shape.cores {
                *loads.entry(None).or_default() += tasks * kind.needs.cores.as_f64() / cores.as_f64();
            }
            short = short || (ready > 0 && (ratio >= 1.0 || self.nearest(kind).is_empty()));
        }
        let load = loads.into_values().fold(most, f64::max) * ratio;
        // Rounding error must not ask for an executor.
        let count = (load - load * 1e-12).ceil() as u32;
        let live = self.executors.count(Group::Serving);
        if short { count.max(live + 1) } else { count }
    }

    fn retire_idle(&mut self, dynamic: Dynamic) {
        // One that idles beside a backlog is of no use to it, so even at the minimum it makes way.
        while (self.executors.count(Group::Serving) > dynamic.min
            || (self.ramp.next.is_some() && self.unsure.is_empty()))
            && let Some(&(since, id)) = self.executors.indexes.idle.iter().find(|(_, id)| self.may_retire(*id))
            && self.due(since + dynamic.idle)
        {
            self.ramp.begun = true;
            self.lower_target();
            self.send_off(id, Leaving::Dismissed, &format!("retired: idle for {}", brief(dynamic.idle)));
        }
    }
}
