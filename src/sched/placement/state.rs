//! All that a plan may read.

use crate::sched::class::SchedulingClass;
use crate::sched::cluster::Cluster;
use crate::sched::context::Context;
use crate::sched::jobs::{Job, Jobs};
use crate::sched::policy::Policy;
use crate::sched::provision::Provision;
use crate::sched::reason::Reason;

#[derive(Clone, Copy)]
pub struct State<'a> {
    pub jobs: &'a Jobs,
    pub cluster: &'a Cluster,
    pub policy: &'a Policy,
    pub provision: &'a Provision,
    pub context: &'a Context,
}

impl<'a> State<'a> {
    /// The limit of its user's that keeps such a task from starting now.
    pub fn limit(self, class: &SchedulingClass) -> Option<Reason> {
        self.policy.limit(class, self.cluster.gpus_held(&class.user))
    }

    pub fn waiting(self) -> impl Iterator<Item = &'a Job> {
        self.policy.waiting(self.jobs, self.cluster, self.context.now())
    }

    pub fn may_start_tasks(self) -> bool {
        !self.policy.is_paused() && !self.context.is_stopping() && self.cluster.has_readings()
    }
}
