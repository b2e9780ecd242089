//! A snapshot as metrics in Prometheus's text format. What the source can't know has no sample.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::words::or_empty;
use crate::api::{JobView, RequestState, Snapshot};
use crate::mirror::alerts::{Alert, AlertKind};
use crate::mirror::places::{AddressInfo, live, places};
use crate::model::text::printable;
use crate::model::{ExecutorState, TaskState};

/// The text for the content type `text/plain; version=0.0.4; charset=utf-8`.
pub fn prometheus(snapshot: &Snapshot, alerts: &[Alert]) -> String {
    let mut metrics = Metrics::default();
    metrics.totals(snapshot, alerts);
    metrics.addresses(snapshot);
    metrics.usage(snapshot);
    let mut registry = Registry::with_prefix("gpudeck");
    registry.register_collector(Box::new(metrics));
    let mut text = String::new();
    // Only the writer can fail, and a string doesn't.
    let _ = prometheus_text::encode(&mut text, &registry);
    text
}

type Labels = Vec<(&'static str, String)>;
type Measure<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, printable(value).into_owned())).into()
}

fn alone(value: Option<f64>) -> Option<(Labels, f64)> {
    Some((Vec::new(), value?))
}

fn seconds(hours: Option<f64>) -> Option<f64> {
    Some((hours? * 3_600_000.0).round() / 1000.0)
}

#[derive(Debug)]
struct Family {
    /// A counter's name ends in `_total`.
    name: &'static str,
    help: &'static str,
    samples: Vec<(Labels, f64)>,
}

#[derive(Debug, Default)]
struct Metrics(Vec<Family>);

impl Metrics {
    fn add(&mut self, name: &'static str, help: &'static str, samples: impl IntoIterator<Item = (Labels, f64)>) {
        self.0.push(Family { name, help, samples: samples.into_iter().collect() });
    }

    fn measure<T>(&mut self, rows: &[T], named: fn(&T) -> Labels, measures: &[Measure<T>]) {
        for (name, help, read) in measures {
            self.add(name, help, rows.iter().filter_map(|row| read(row).map(|value| (named(row), value))));
        }
    }

    fn totals(&mut self, snapshot: &Snapshot, alerts: &[Alert]) {
        let summary = &snapshot.summary;
        let source = &summary.source;
        let manager = or_empty(source.manager.as_ref());
        let about = labels([("kind", source.kind.into()), ("name", &source.name), ("manager", &manager)]);
        self.add("source_info", "What these metrics describe.", [(about, 1.0)]);

        let tasks = |&state: &TaskState| (labels([("state", state.name())]), summary.counts.get(state) as f64);
        self.add("tasks", "Tasks in each state.", TaskState::ALL.iter().map(tasks));
        let executors = [ExecutorState::Running, ExecutorState::Draining, ExecutorState::Lost].map(|state| {
            let count = live(snapshot).filter(|executor| executor.state == state).count();
            (labels([("state", state.name())]), count as f64)
        });
        self.add("executors", "Executors that are not known to be gone.", executors);
        self.add("executor_target", "How many executors are wanted.", alone(summary.target.map(f64::from)));
        let requests = [RequestState::Pending, RequestState::Starting].map(|state| {
            let count = snapshot.requests.iter().filter(|request| request.state == state).count();
            (labels([("state", state.into())]), count as f64)
        });
        self.add("requests", "Executors that were asked for and have not registered.", requests);
        self.add("paused", "1 while no new task starts.", alone(Some(f64::from(summary.paused))));
        self.add("notices", "Standing conditions, such as a full disk.", alone(Some(summary.notices.len() as f64)));
        let alerts = AlertKind::ALL.iter().map(|&kind| {
            (labels([("kind", kind.name())]), alerts.iter().filter(|alert| alert.kind == kind).count() as f64)
        });
        self.add("alerts", "Alerts of each kind.", alerts);
    }

    fn addresses(&mut self, snapshot: &Snapshot) {
        let places: Vec<AddressInfo> = places(snapshot).collect();
        let named = |place: &AddressInfo| {
            let executor = place.executor.map_or("", |executor| &executor.id);
            labels([
                ("executor", executor),
                ("host", place.host),
                ("resource", place.resource),
                ("address", &place.address.0),
            ])
        };
        let about = |place: &AddressInfo| {
            let model = place.device.and_then(|device| device.model.as_deref()).unwrap_or_default();
            ([named(place), labels([("holder", place.holder.unwrap_or_default()), ("model", model)])].concat(), 1.0)
        };
        self.add("address_info", "Each address, with its holder if no executor owns it.", places.iter().map(about));
        let idle = |place: &AddressInfo| Some((named(place), snapshot.taken_at.since(place.idle_since?).as_secs_f64()));
        self.add("address_idle_seconds", "How long it has been held but idle.", places.iter().filter_map(idle));
        let measures: &[Measure<AddressInfo>] = &[
            ("address_held_ratio", "The share that tasks hold.", |place| place.used),
            ("address_blocked", "1 while no new task may go there.", |place| Some(place.blocked.is_some().into())),
            ("gpu_utilisation_ratio", "Measured use.", |place| Some(f64::from(place.device?.utilisation?) / 100.0)),
            ("gpu_memory_used_bytes", "Memory in use.", |place| Some(place.device?.memory_used? as f64)),
            ("gpu_memory_capacity_bytes", "Memory fitted.", |place| Some(place.device?.memory_total? as f64)),
            ("gpu_temperature_celsius", "Temperature.", |place| place.device?.temperature.map(f64::from)),
            ("gpu_power_watts", "Power drawn.", |place| place.device?.power.map(f64::from)),
        ];
        self.measure(&places, named, measures);
    }

    fn usage(&mut self, snapshot: &Snapshot) {
        let usage = snapshot.summary.usage;
        for (name, help, hours) in [
            ("gpu_held_seconds_total", "GPU time held by tasks, weighted by share.", usage.gpu_hours_held),
            ("gpu_used_seconds_total", "GPU time held, weighted by measured utilisation.", usage.gpu_hours_used),
            ("gpu_without_task_seconds_total", "GPU time on executors with no task.", usage.gpu_hours_without_task),
        ] {
            self.add(name, help, alone(seconds(hours)));
        }
        // A series for each waiting or ended job would grow without bound.
        let jobs: Vec<&JobView> = snapshot.jobs.iter().filter(|job| job.counts.running > 0).collect();
        let measures: &[Measure<&JobView>] = &[
            ("job_gpu_held_seconds_total", "GPU time held by a running job.", |job| seconds(job.gpu_hours_held)),
            ("job_gpu_used_seconds_total", "GPU time used by a running job.", |job| seconds(job.gpu_hours_used)),
        ];
        let named = |job: &&JobView| {
            // Prometheus keeps the label `job` for itself.
            let mut named = labels([("job_id", &job.id), ("name", &job.name)]);
            named.extend(job.user.iter().flat_map(|user| labels([("user", user)])));
            named
        };
        self.measure(&jobs, named, measures);
        let mut by_user: BTreeMap<&str, f64> = BTreeMap::new();
        for task in snapshot.tasks.iter().filter(|task| task.state == TaskState::Running) {
            if let (Some(user), Some(gpus)) = (&task.user, task.gpus) {
                *by_user.entry(user).or_default() += gpus;
            }
        }
        let by_user = by_user.into_iter().map(|(user, gpus)| (labels([("user", user)]), gpus));
        self.add("user_gpus_held", "The GPUs that a user's running tasks hold, weighted by share.", by_user);
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Family { name, help, samples } in self.0.iter().filter(|family| !family.samples.is_empty()) {
            let counter = name.strip_suffix("_total");
            let kind = if counter.is_some() { MetricType::Counter } else { MetricType::Gauge };
            let mut family = encoder.encode_descriptor(counter.unwrap_or(name), help, None, kind)?;
            for (labels, value) in samples {
                let mut sample = family.encode_family(labels)?;
                match counter {
                    Some(_) => sample.encode_counter::<NoLabelSet, _, f64>(value, None)?,
                    None => sample.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}
