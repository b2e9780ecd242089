//! What placement knows of a task.

use std::time::Duration;

use crate::model::{Constraints, Needs, User};
use crate::record::JobRecord;

/// Tasks of one class are interchangeable: if the first in the queue can't start, nor can the others.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SchedulingClass {
    pub needs: Needs,
    pub time_limit: Option<Duration>,
    pub constraints: Constraints,
    pub user: Option<User>,
}

impl SchedulingClass {
    pub fn of(job: &JobRecord) -> Self {
        Self {
            needs: job.needs.clone(),
            time_limit: job.time_limit,
            constraints: job.constraints.clone(),
            user: job.user.clone(),
        }
    }
}
