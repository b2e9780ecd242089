//! From the sources of settings to one typed, checked value.

pub mod cluster;
mod home;
mod keys;
mod kind;
mod lock;
mod policy;
mod quantity;
mod reference;
mod resources;
pub mod sharing;
mod sources;
mod spelling;
mod strict;
mod text;
mod values;

use std::collections::BTreeMap;
use std::time::Duration;

pub use home::{Home, SocketPath};
pub use keys::Key;
pub use kind::{Kind, addresses, is_plain};
pub use lock::HomeLock;
pub use quantity::{HostSize, Quantity};
pub use reference::sample;
pub use resources::{Part, ResourceSettings};
pub use sharing::Sharing;
pub use sources::Sources;
pub use spelling::resource_name;
pub use strict::{SparkPart, SparkSettings};
pub use text::{read_bytes, read_text};
pub use values::Values;

use crate::api::SettingView;
use crate::model::check::Findings;
use crate::model::{Dynamic, Error, QueuePolicy};
use sources::{Entry, Written};
use values::DEFAULT;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ManagerKind {
    #[default]
    Local,
    Slurm,
    Kubernetes,
    Yarn,
}

impl ManagerKind {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

fn dynamic(values: &Values, findings: &mut Findings) -> Dynamic {
    let max = values.get("dynamicAllocation.maxExecutors");
    let mut initial = 0;
    for key in ["dynamicAllocation.minExecutors", "dynamicAllocation.initialExecutors", "executor.instances"] {
        let count: u32 = values.or_default(key);
        initial = initial.max(count);
        if let Some(max) = max.filter(|&max| count > max) {
            let message = format!("{key} is {count}, above dynamicAllocation.maxExecutors, {max}; change one of them");
            findings.refuse("setting-invalid", message);
        }
    }
    let backlog = values.span("dynamicAllocation.schedulerBacklogTimeout").unwrap_or_default();
    Dynamic {
        min: values.or_default("dynamicAllocation.minExecutors"),
        max,
        initial,
        ratio: values.or_default("dynamicAllocation.executorAllocationRatio"),
        backlog,
        sustained: values.span("dynamicAllocation.sustainedSchedulerBacklogTimeout").unwrap_or(backlog),
        idle: values.span("dynamicAllocation.executorIdleTimeout").unwrap_or_default(),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsoleSettings {
    pub theme: String,
    pub ascii: bool,
    pub mouse: bool,
}

/// The settings in force. `keys.rs` says what each means.
#[derive(Clone, Debug)]
pub struct Config {
    pub resources: ResourceSettings,
    pub manager: ManagerKind,
    pub instances: Option<u32>,
    pub caps: BTreeMap<String, u32>,
    pub dynamic: Option<Dynamic>,
    pub kill_grace: Duration,
    pub max_losses: u32,
    pub policy: QueuePolicy,
    /// `None` for a private core.
    pub sharing: Option<Sharing>,
    pub listen: Option<String>,
    /// Ready for a URL: an IPv6 address has its brackets.
    pub advertise: Option<String>,
    pub heartbeat_timeout: Duration,
    pub orphan_timeout: Duration,
    pub request_timeout: Duration,
    pub request_backoff: Duration,
    pub retention_age: Duration,
    pub retention_tasks: u64,
    pub webhook: Option<String>,
    pub telemetry_interval: Duration,
    pub avoid_outside: bool,
    pub alert_idle: Duration,
    pub alert_request: Duration,
    pub console: ConsoleSettings,
    pub cluster: cluster::ClusterSettings,
    values: Values,
}

impl Config {
    /// Reads every source, and refuses with all their problems at once.
    pub fn load(sources: &Sources, home: &Home) -> Result<Self, Error> {
        let mut findings = Findings::default();
        let config = Self::examine(sources, home, &mut findings);
        findings.verdict().map(|()| config)
    }

    /// As `load`, but goes on with the values that are right.
    pub fn examine(sources: &Sources, home: &Home, findings: &mut Findings) -> Self {
        Self::read(&sources.entries(home, findings), findings)
    }

    /// Reads back what `given` returned.
    pub fn from_pairs(pairs: &BTreeMap<String, String>) -> Result<Self, Error> {
        let entry =
            |(key, value): (&String, &String)| Entry::new(key, Written::Text(value.clone()), "core start".into());
        let mut findings = Findings::default();
        let config = Self::read(&pairs.iter().map(entry).collect::<Vec<_>>(), &mut findings);
        findings.verdict().map(|()| config)
    }

    fn read(entries: &[Entry], findings: &mut Findings) -> Self {
        let mut values = Values::new(entries, findings);
        let manager: ManagerKind = values.or_default("manager");
        // A cluster's GPUs are shared, so they are held only while tasks need them.
        if manager != ManagerKind::Local && values.text("executor.instances").is_none() {
            values.assume("dynamicAllocation.enabled", "true");
        }
        let span = |key| values.span(key).unwrap_or_default();
        Self {
            resources: ResourceSettings::read(&values, findings),
            manager,
            instances: values.get("executor.instances"),
            caps: values.each("resource.NAME.max"),
            dynamic: values.or_default::<bool>("dynamicAllocation.enabled").then(|| dynamic(&values, findings)),
            kill_grace: span("task.killGrace"),
            max_losses: values.or_default("task.maxLosses"),
            policy: policy::read(&values),
            sharing: Sharing::read(&values, manager == ManagerKind::Local, findings),
            listen: values.get("core.listen"),
            advertise: values.get("core.advertise"),
            heartbeat_timeout: span("executor.heartbeatTimeout"),
            orphan_timeout: span("executor.orphanTimeout"),
            request_timeout: span("request.timeout"),
            request_backoff: span("request.backoff"),
            retention_age: span("retention.age"),
            retention_tasks: values.or_default("retention.tasks"),
            webhook: values.get(WEBHOOK),
            telemetry_interval: span("telemetry.interval"),
            avoid_outside: values.or_default("telemetry.avoidOutsideProcesses"),
            alert_idle: span("alerts.idleAfter"),
            alert_request: span("alerts.requestAfter"),
            console: ConsoleSettings {
                theme: values.or_default("console.theme"),
                ascii: values.or_default("console.ascii"),
                mouse: values.or_default("console.mouse"),
            },
            cluster: cluster::ClusterSettings::read(&values, findings),
            values,
        }
    }

    /// Every key that was given and concerns a core, in its one spelling.
    pub fn given(&self) -> BTreeMap<String, String> {
        let of_core = self.values.given().filter(|given| given.origin != DEFAULT && concerns_core(&given.key));
        of_core.map(|given| (given.key.clone(), shown(&given.key, &given.value))).collect()
    }

    /// Refuses a client's settings that differ from those of the running core, which these are.
    pub fn conflicts(&self, theirs: &BTreeMap<String, String>) -> Result<(), Error> {
        let own = |key: &str| self.values.text(key).map(|value| shown(key, value));
        let differing = theirs.iter().filter(|&(key, value)| concerns_core(key) && own(key) != Some(shown(key, value)));
        let lines: Vec<String> = differing
            .map(|(key, value)| match own(key) {
                Some(ours) => format!("{key} is {ours} in the running core, not {value}"),
                None => format!("{key} is unset in the running core, not {value}"),
            })
            .collect();
        if lines.is_empty() {
            return Ok(());
        }
        Err(Error::refused(format!(
            "a command can't change the core's settings: {}; edit config.toml and run `gpudeck core reload`, or give them to `gpudeck core restart`",
            lines.join("; ")
        )))
    }

    /// Each value in force and where it came from, in the order of the table.
    pub fn listing(&self) -> Vec<SettingView> {
        let rows = Key::all().flat_map(|known| {
            let belongs = |given: &&SettingView| Key::find(&given.key).is_some_and(|key| key.name == known.name);
            let mut rows: Vec<SettingView> = self.values.given().filter(belongs).cloned().collect();
            if let Some(default) = known.default.filter(|_| rows.is_empty()) {
                rows.push(SettingView { key: known.name.into(), value: default.into(), origin: DEFAULT.into() });
            }
            rows
        });
        rows.map(|row| SettingView { value: shown(&row.key, &row.value), ..row }).collect()
    }
}

const WEBHOOK: &str = "notify.webhook";

/// A webhook's address is its password, so a digest stands for all but its host.
fn shown(key: &str, value: &str) -> String {
    match (key == WEBHOOK).then(|| reqwest::Url::parse(value)) {
        Some(Ok(url)) if !url.path().starts_with("/...") => {
            format!(
                "{}/...{:08x}",
                url.origin().ascii_serialization(),
                twox_hash::XxHash32::oneshot(0, value.as_bytes())
            )
        }
        _ => value.into(),
    }
}

fn concerns_core(key: &str) -> bool {
    !key.starts_with("console.") && !key.starts_with("alerts.")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pairs(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
        pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
    }

    fn config(given: &[(&str, &str)]) -> Config {
        Config::from_pairs(&pairs(given)).unwrap()
    }

    #[test]
    fn only_a_value_that_differs_from_the_one_in_force_conflicts() {
        let core = config(&[("task.resource.gpu.amount", "0.5"), ("task.killGrace", "5s")]);
        let conflict = |given| core.conflicts(&config(given).given()).err().map(|error| error.message);
        assert_eq!(conflict(&[]), None);
        assert_eq!(
            conflict(&[("spark.task.resource.gpu.amount", "1/2"), ("manager", "LOCAL"), ("console.ascii", "true")]),
            None
        );
        assert!(
            conflict(&[("task.killGrace", "10")])
                .unwrap()
                .contains("task.killGrace is 5s in the running core, not 10s")
        );
        assert!(conflict(&[("task.cpus", "2")]).unwrap().contains("task.cpus is unset in the running core"));
    }

    #[test]
    fn dynamic_allocation_has_sparks_defaults_and_starts_from_the_largest_count() {
        assert_eq!(config(&[("dynamicAllocation.minExecutors", "2")]).dynamic, None);
        let given = [
            ("dynamicAllocation.enabled", "true"),
            ("dynamicAllocation.minExecutors", "2"),
            ("dynamicAllocation.schedulerBacklogTimeout", "3"),
            ("executor.instances", "5"),
        ];
        let [backlog, idle] = [3, 60].map(Duration::from_secs);
        let wanted = Dynamic { min: 2, max: None, initial: 5, ratio: 1.0, backlog, sustained: backlog, idle };
        assert_eq!(config(&given).dynamic, Some(wanted));
    }

    #[test]
    fn a_cluster_manager_alone_turns_dynamic_allocation_on() {
        let core = config(&[("manager", "slurm")]);
        assert!(core.dynamic.is_some());
        assert_eq!(core.given(), pairs(&[("manager", "slurm")]));
        assert_eq!(core.conflicts(&pairs(&[("dynamicAllocation.enabled", "true")])), Ok(()));
        assert_eq!(config(&[("manager", "slurm"), ("executor.instances", "2")]).dynamic, None);
        assert_eq!(config(&[("manager", "slurm"), ("dynamicAllocation.enabled", "false")]).dynamic, None);
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 1500, ..crate::model::seeded() })]
        #[test]
        fn what_a_core_was_given_reads_back_the_same(
            key in prop::sample::select(Key::all().map(|key| key.name).collect::<Vec<_>>()),
            value in r#"[0-9]{1,12}(ms|s|min|h|d|[./,][0-9]{1,3})?|\$\{(gpus|cores|max\(|[-0-9 +*/(),]){1,6}\}|[ -~é]{0,6}"#,
        ) {
            if let Ok(first) = Config::from_pairs(&pairs(&[(&key.replace(['*'], "x").replace("NAME", "gpu"), &value)])) {
                let again = Config::from_pairs(&first.given()).unwrap();
                prop_assert_eq!(again.given(), first.given());
                prop_assert_eq!(again.conflicts(&first.given()), Ok(()));
            }
        }
    }
}
