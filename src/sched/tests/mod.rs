//! Plain tests of single rules, and what the simulation shares with them.

mod allocation;
mod fates;
mod health;
mod placement;
mod policy;
mod requests;
mod rig;
mod steering;

use std::collections::BTreeMap;
use std::time::Duration;

use super::Settings;
use crate::api::{Program, Submission};
use crate::link::{Findings, Hello};
use crate::model::{Address, Cores, DeviceProcess, Dynamic, ExecutorId, GPU, Needs, Reading, Resources, Shape};
use crate::record::ExecutorOrigin;

pub const HOME: &str = "home";

pub fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn gpus(numbers: impl IntoIterator<Item = u32>) -> Resources {
    [(GPU.into(), numbers.into_iter().map(|number| Address(number.to_string())).collect())].into()
}

pub fn shape(gpus: u32) -> Shape {
    Shape { resources: [(GPU.into(), gpus)].into(), cores: None }
}

/// A host with `offered` GPUs, in executors of `each`.
pub fn local(offered: u32, each: u32) -> Settings {
    Settings {
        host: HOME.into(),
        manager: "local".into(),
        launched_by: ExecutorOrigin::Local,
        worker: gpus(0..offered),
        worker_cores: Cores::whole(16),
        cores_counted: false,
        driver: Resources::new(),
        executor: shape(each),
        task: Needs::default(),
        instances: None,
        caps: BTreeMap::new(),
        dynamic: None,
        lifetime: None,
        policy: Default::default(),
        max_losses: 2,
        kill_grace: secs(2),
        heartbeat_timeout: secs(8),
        orphan_timeout: secs(30),
        request_timeout: secs(20),
        request_backoff: secs(1),
        avoid_outside: true,
        no_gpus: None,
    }
}

pub fn cluster(each: u32) -> Settings {
    Settings { manager: "slurm".into(), launched_by: ExecutorOrigin::Cluster, ..local(0, each) }
}

pub fn dynamic() -> Dynamic {
    Dynamic { min: 0, max: None, initial: 0, ratio: 1.0, backlog: secs(1), sustained: secs(1), idle: secs(60) }
}

/// `count` tasks that each need `amount` GPUs.
pub fn tasks(count: u32, amount: &str) -> Submission {
    Submission {
        program: Program { args: vec!["true".into()], ..Program::default() },
        resources: [(GPU.into(), amount.parse().unwrap())].into(),
        array: Some((0..count).into()),
        ..Submission::default()
    }
}

pub fn findings(resources: Resources, isolated: bool) -> Findings {
    let shape = Shape::of(&resources, Cores::whole(8));
    Findings { resources, shape, cards: BTreeMap::new(), isolated, readings: BTreeMap::new() }
}

pub fn hello(id: Option<ExecutorId>, nonce: impl ToString, host: &str, found: Option<Findings>) -> Hello {
    let (running, results) = (Vec::new(), Vec::new());
    Hello {
        id,
        revision: crate::link::REVISION,
        nonce: nonce.to_string(),
        host: host.into(),
        pid: 1,
        found,
        lifetime: None,
        running,
        results,
    }
}

pub fn lost_card() -> Reading {
    Reading { lost: Some("fell off the bus".into()), ..Reading::default() }
}

pub fn used_outside() -> Reading {
    let process = DeviceProcess { pid: 7, name: Some("python".into()), memory: None, task: None };
    Reading { processes: Some(vec![process]), ..Reading::default() }
}
