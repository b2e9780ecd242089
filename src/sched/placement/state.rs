//! All that a plan may read.

use crate::sched::cluster::Cluster;
use crate::sched::context::Context;
use crate::sched::jobs::Jobs;
use crate::sched::policy::Policy;
use crate::sched::provision::Provision;

#[derive(Clone, Copy)]
pub struct State<'a> {
    pub jobs: &'a Jobs,
    pub cluster: &'a Cluster,
    pub policy: &'a Policy,
    pub provision: &'a Provision,
    pub context: &'a Context,
}

impl State<'_> {
    pub fn may_start_tasks(self) -> bool {
        !self.policy.is_paused() && !self.context.is_stopping() && self.cluster.has_readings()
    }
}
