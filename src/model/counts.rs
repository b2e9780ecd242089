//! How many tasks are in each state.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TaskState;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, derive_more::AddAssign)]
#[rustfmt::skip]
pub struct Counts {
    #[serde(rename = "pending")] pub pending: u64,
    #[serde(rename = "running")] pub running: u64,
    #[serde(rename = "succeeded")] pub succeeded: u64,
    #[serde(rename = "failed")] pub failed: u64,
    #[serde(rename = "cancelled")] pub cancelled: u64,
    #[serde(rename = "lost")] pub lost: u64,
}

impl Counts {
    pub fn of(&mut self, state: TaskState) -> &mut u64 {
        match state {
            TaskState::Pending => &mut self.pending,
            TaskState::Running => &mut self.running,
            TaskState::Succeeded => &mut self.succeeded,
            TaskState::Failed => &mut self.failed,
            TaskState::Cancelled => &mut self.cancelled,
            TaskState::Lost => &mut self.lost,
        }
    }

    pub fn get(mut self, state: TaskState) -> u64 {
        *self.of(state)
    }

    pub fn unfinished(self) -> u64 {
        self.pending + self.running
    }

    /// Ended in any way but success.
    pub fn unsuccessful(self) -> u64 {
        self.failed + self.cancelled + self.lost
    }

    /// The one state of a job with these tasks.
    pub fn state(self) -> TaskState {
        use TaskState::{Cancelled, Failed, Lost, Pending, Running, Succeeded};
        [Running, Pending, Failed, Lost, Cancelled].into_iter().find(|&state| self.get(state) > 0).unwrap_or(Succeeded)
    }

    pub fn total(self) -> u64 {
        self.unfinished() + self.succeeded + self.unsuccessful()
    }
}
