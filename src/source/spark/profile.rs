//! Spark's resource profiles, as both the REST API and event logs write them.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::model::{Amount, Cores, Needs, Shape};

/// Entries of a profile that are sizes and have no addresses.
const SIZES: [&str; 6] = ["cores", "cpus", "memory", "memoryOverhead", "offHeap", "pyspark.memory"];

pub struct Profile {
    /// `None` for a profile of tasks alone, which run on executors of the default size.
    pub executor: Option<Shape>,
    pub task: Needs,
}

#[derive(Deserialize)]
pub struct SparkProfile {
    #[serde(alias = "Resource Profile Id")]
    pub id: u32,
    #[serde(rename = "executorResources", alias = "Executor Resource Requests")]
    executor: BTreeMap<String, Request>,
    #[serde(rename = "taskResources", alias = "Task Resource Requests")]
    task: BTreeMap<String, Request>,
}

#[derive(Deserialize)]
struct Request {
    #[serde(alias = "Amount")]
    amount: f64,
}

/// Spark writes a third as 0.3333333333333333.
fn amount(number: f64) -> Option<Amount> {
    let parts = (1.0 / number).round();
    let is_one_nth = (parts * number - 1.0).abs() < 1e-9;
    if is_one_nth { format!("1/{parts}") } else { number.to_string() }.parse().ok()
}

fn devices(requests: &BTreeMap<String, Request>) -> impl Iterator<Item = (String, f64)> {
    let wanted = requests.iter().filter(|(name, request)| !SIZES.contains(&name.as_str()) && request.amount != 0.0);
    wanted.map(|(name, request)| (name.clone(), request.amount))
}

fn cores(request: Option<&Request>) -> Option<Cores> {
    request?.amount.to_string().parse().ok()
}

impl SparkProfile {
    /// A profile with an amount that makes no sense is left out, so that its tasks' needs show as unknown.
    pub fn enter(&self, known: &mut BTreeMap<u32, Profile>) {
        known.extend(self.read(known).map(|profile| (self.id, profile)));
    }

    /// A profile that names no cores for its tasks takes those of the default profile.
    fn read(&self, known: &BTreeMap<u32, Profile>) -> Option<Profile> {
        let shape = Shape {
            resources: devices(&self.executor).map(|(name, count)| (name, count as u32)).collect(),
            cores: cores(self.executor.get("cores")),
        };
        let task = Needs {
            resources: devices(&self.task)
                .map(|(name, number)| Some((name, amount(number)?)))
                .collect::<Option<_>>()?,
            cores: cores(self.task.get("cpus")).or(known.get(&0).map(|it| it.task.cores)).unwrap_or(Cores::ONE),
            ..Needs::default()
        };
        Some(Profile { executor: (!self.executor.is_empty()).then_some(shape), task })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounded_fractions_are_read_as_meant_and_nonsense_as_unknown() {
        let read = [1.0 / 3.0, 0.4, 1.0, 2.0, -1.0, 1.5].map(|number| amount(number).map(|it| it.to_string()));
        assert_eq!(read.each_ref().map(Option::as_deref), [Some("1/3"), Some("0.4"), Some("1"), Some("2"), None, None]);
    }
}
