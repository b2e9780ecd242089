//! The terms on which users share a queue.

use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UserLimits {
    pub max_gpus: Option<u32>,
    pub max_time: Option<Duration>,
    pub weight: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct QueuePolicy {
    /// The name of an ordering policy.
    pub order: String,
    /// How fast a user's past use is forgotten.
    pub half_life: Duration,
    pub everyone: UserLimits,
    /// By user name.
    pub users: BTreeMap<String, UserLimits>,
}

impl Default for QueuePolicy {
    fn default() -> Self {
        let everyone = UserLimits { max_gpus: None, max_time: None, weight: 1.0 };
        Self { order: "age".into(), half_life: Duration::from_secs(7 * 86_400), everyone, users: BTreeMap::new() }
    }
}

impl QueuePolicy {
    pub fn limits(&self, user: Option<&super::User>) -> UserLimits {
        user.and_then(|user| self.users.get(&user.name)).copied().unwrap_or(self.everyone)
    }
}
