//! Plain tests of single rules, and a seeded simulation of them all.

mod allocation;
mod audit;
mod fates;
mod placement;
mod requests;
mod rig;
mod sim;

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Dynamic, Rules};
use crate::api::{Program, Submission};
use crate::link::{Findings, Hello};
use crate::model::{Address, Cores, DeviceProcess, ExecutorId, GPU, Needs, Reading, Resources, Shape};
use crate::record::ExecutorOrigin;

const HOME: &str = "home";

fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn gpus(numbers: impl IntoIterator<Item = u32>) -> Resources {
    [(GPU.into(), numbers.into_iter().map(|number| Address(number.to_string())).collect())].into()
}

fn shape(gpus: u32) -> Shape {
    Shape { resources: [(GPU.into(), gpus)].into(), cores: None }
}

/// A host with `offered` GPUs, in executors of `each`.
fn local(offered: u32, each: u32) -> Rules {
    Rules {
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

fn cluster(each: u32) -> Rules {
    Rules { manager: "slurm".into(), launched_by: ExecutorOrigin::Cluster, ..local(0, each) }
}

fn dynamic() -> Dynamic {
    Dynamic { min: 0, max: None, initial: 0, ratio: 1.0, backlog: secs(1), sustained: secs(1), idle: secs(60) }
}

/// `count` tasks that each need `amount` GPUs.
fn tasks(count: u32, amount: &str) -> Submission {
    Submission {
        program: Program { args: vec!["true".into()], ..Program::default() },
        resources: [(GPU.into(), amount.parse().unwrap())].into(),
        array: Some((0..count).into()),
        ..Submission::default()
    }
}

fn findings(resources: Resources, isolated: bool) -> Findings {
    let shape = Shape::of(&resources, Cores::whole(8));
    Findings { resources, shape, cards: BTreeMap::new(), isolated, readings: BTreeMap::new() }
}

fn hello(id: Option<ExecutorId>, nonce: impl ToString, host: &str, found: Option<Findings>) -> Hello {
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

fn lost_card() -> Reading {
    Reading { lost: Some("fell off the bus".into()), ..Reading::default() }
}

fn used_outside() -> Reading {
    let process = DeviceProcess { pid: 7, name: Some("python".into()), memory: None, task: None };
    Reading { processes: Some(vec![process]), ..Reading::default() }
}
