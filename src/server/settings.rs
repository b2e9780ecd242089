//! What the settings mean to a core, and which of them a running one can take on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::config::{Config, Home, ManagerKind, Sources};
use crate::device::{self, Survey};
use crate::model::Error;
use crate::model::text::joined;
use crate::record::ExecutorOrigin;
use crate::sched;

/// The store's note with the last core's `fingerprint`.
pub const FINGERPRINT: &str = "settings";
/// The keys that start with these can change. The others shape executors, listeners or threads.
const RELOADED: &[&str] = &[
    "queue.",
    "fairShare.",
    "users.",
    "user.",
    "task.",
    "retention.",
    "request.",
    "resource.",
    "executor.heartbeatTimeout",
    "executor.orphanTimeout",
    "telemetry.avoidOutsideProcesses",
    "notify.",
    "users.",
    "user.",
];

pub struct Reloaded {
    pub config: Config,
    pub survey: Survey,
    /// What was done, in plain words.
    pub message: String,
}

/// Reads the core's files again, which may run a discovery script. Settings that no core would accept change nothing.
pub fn reload(running: &Config, survey: &Survey, sources: &Sources, home: &Home) -> Result<Reloaded, Error> {
    let edited = Config::load(sources, home)?;
    let (mut in_force, wanted) = (running.given(), edited.given());
    let mut changed: BTreeSet<String> = in_force.keys().chain(wanted.keys()).cloned().collect();
    changed.retain(|key| in_force.get(key) != wanted.get(key));
    let (applied, fixed): (Vec<String>, Vec<String>) =
        changed.into_iter().partition(|key| RELOADED.iter().any(|start| key.starts_with(start)));
    let mut message = match (applied.is_empty(), fixed.is_empty()) {
        (true, true) => "no setting has changed".to_owned(),
        (true, false) => "applied nothing".to_owned(),
        (false, _) => format!("applied {}", joined(&applied, ", ")),
    };
    let mut config = edited;
    if !fixed.is_empty() {
        message += &format!("; `gpudeck core restart` is needed for {}, and also stops no task", joined(&fixed, ", "));
        in_force.retain(|key, _| !applied.contains(key));
        in_force.extend(wanted.into_iter().filter(|(key, _)| applied.contains(key)));
        let alerts = (config.alert_idle, config.alert_request);
        config = Config::from_pairs(&in_force)?;
        (config.alert_idle, config.alert_request) = alerts;
    }
    // Executors keep the devices that the core found when it started.
    let Survey { task, cores_counted, .. } = device::survey(&config)?;
    Ok(Reloaded { survey: Survey { task, cores_counted, ..survey.clone() }, config, message })
}

/// What decides the executors that a core wants. A change to anything else leaves them be.
pub fn fingerprint(config: &Config, survey: &Survey) -> BTreeMap<String, String> {
    let Survey { worker, driver, executor, .. } = survey;
    let shapes = |key: &String| {
        ["executor.instances", "dynamicAllocation.", "resource."].iter().any(|start| key.starts_with(start))
    };
    let mut print: BTreeMap<String, String> = config.given().into_iter().filter(|(key, _)| shapes(key)).collect();
    print.insert("manager".into(), config.manager.name().into());
    print.insert("resources".into(), serde_json::json!([worker, driver, executor]).to_string());
    print
}

pub fn scheduler_settings(config: &Config, survey: &Survey, lifetime: Option<Duration>) -> sched::Settings {
    sched::Settings {
        host: survey.host.clone(),
        manager: config.manager.name().into(),
        launched_by: if config.manager == ManagerKind::Local { ExecutorOrigin::Local } else { ExecutorOrigin::Cluster },
        worker: survey.worker.clone(),
        worker_cores: survey.cores,
        cores_counted: survey.cores_counted,
        driver: survey.driver.clone(),
        executor: survey.executor.clone(),
        task: survey.task.clone(),
        instances: config.instances,
        caps: config.caps.clone(),
        dynamic: config.dynamic,
        lifetime,
        policy: config.policy.clone(),
        max_losses: config.max_losses,
        kill_grace: config.kill_grace,
        heartbeat_timeout: config.heartbeat_timeout,
        orphan_timeout: config.orphan_timeout,
        request_timeout: config.request_timeout,
        request_backoff: config.request_backoff,
        avoid_outside: config.avoid_outside,
        no_gpus: survey.no_gpus.clone(),
    }
}
