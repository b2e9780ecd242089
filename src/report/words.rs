//! How the formats write the values that they share.

use std::fmt::Display;

use crate::api::TaskView;
use crate::model::text::{brief, joined};
use crate::model::{Counts, GPU, Params, Resources, TaskState, Time};

/// Empty for what is not known.
pub fn or_empty(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// At most three decimals, and none that are zero.
pub fn rounded(number: f64) -> String {
    // Adding zero turns the -0 of an empty sum into 0.
    ((number * 1000.0).round() / 1000.0 + 0.0).to_string()
}

pub fn estimate(starts_at: Option<Time>, now: Time) -> Option<String> {
    starts_at.map(|start| format!("in about {}", age(Some(now), start.max(now))))
}

pub fn age(since: Option<Time>, now: Time) -> String {
    or_empty(since.map(|since| brief(now.since(since))))
}

pub fn to_the_second(time: Time) -> Time {
    Time(time.0 / 1000 * 1000)
}

/// How long a task has run, or ran.
pub fn run_time(task: &TaskView, now: Time) -> String {
    age(task.started_at, task.ended_at.unwrap_or(now))
}

/// `0` for a GPU, and `fpga:0` for any other resource.
pub fn qualified(resource: &str, addresses: impl Display) -> String {
    if resource == GPU { addresses.to_string() } else { format!("{resource}:{addresses}") }
}

/// `0,1 fpga:a`.
pub fn addresses(resources: Option<&Resources>) -> String {
    let lists = resources.into_iter().flatten().filter(|(_, list)| !list.is_empty());
    joined(lists.map(|(resource, list)| qualified(resource, joined(list, ","))), " ")
}

/// `lr=0.1 seed=2`.
pub fn params(params: &Params) -> String {
    joined(params.iter().map(|(name, value)| format!("{name}={value}")), " ")
}

/// `3 pending, 1 running`, without the states that no task is in.
pub fn tally(counts: Counts) -> String {
    let states = TaskState::ALL.iter().filter(|&&state| counts.get(state) > 0);
    joined(states.map(|&state| format!("{} {state}", counts.get(state))), ", ")
}

/// Too few GPU-hours are noise to a reader. CSV and JSON have them all.
pub fn noticeable(hours: Option<f64>) -> Option<f64> {
    hours.filter(|&hours| hours >= 0.01)
}

/// `2.5 held, 1.25 used`.
pub fn gpu_hours(held: Option<f64>, used: Option<f64>) -> Option<String> {
    Some(format!(
        "{} held{}",
        rounded(noticeable(held)?),
        or_empty(used.map(|used| format!(", {} used", rounded(used))))
    ))
}
