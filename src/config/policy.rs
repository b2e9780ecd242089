//! The settings of the queue's order, fair share and users' limits.

use super::Values;
use crate::model::{QueuePolicy, UserLimits};

pub(super) fn read(values: &Values) -> QueuePolicy {
    let everyone =
        UserLimits { max_gpus: values.get("users.maxGpus"), max_time: values.span("users.maxTime"), weight: 1.0 };
    let mut policy = QueuePolicy {
        order: values.or_default("queue.order"),
        half_life: values.span("fairShare.halfLife").unwrap_or_default(),
        everyone,
        users: Default::default(),
    };
    for (name, most) in values.each("user.NAME.maxGpus") {
        policy.users.entry(name).or_insert(everyone).max_gpus = Some(most);
    }
    for name in values.each::<String>("user.NAME.maxTime").into_keys() {
        let most = values.span(&format!("user.{name}.maxTime"));
        policy.users.entry(name).or_insert(everyone).max_time = most;
    }
    for (name, weight) in values.each("user.NAME.weight") {
        policy.users.entry(name).or_insert(everyone).weight = weight;
    }
    policy
}
