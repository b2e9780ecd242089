//! What the settings say about resources, before any host is looked at.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::{Quantity, Values, kind};
use crate::model::check::{Component, Findings};
use crate::model::{Address, Amount, Cores, GPU, Reading, size};

const GPU_MEMORY: &str = "worker.resource.gpu.memory";
const GPU_MODEL: &str = "worker.resource.gpu.model";

/// The keys of the worker, the driver, the executor or the task. Each map is by resource name.
#[derive(Clone, Debug, Default)]
pub struct Part {
    pub amounts: BTreeMap<String, Quantity<Amount>>,
    pub addresses: BTreeMap<String, Vec<Address>>,
    pub scripts: BTreeMap<String, PathBuf>,
    pub vendors: BTreeMap<String, String>,
    pub file: Option<PathBuf>,
    pub cores: Option<Quantity<Cores>>,
}

impl Part {
    /// The resources that it has an amount or a source for. A name may come more than once.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.amounts.keys().chain(self.addresses.keys()).chain(self.scripts.keys())
    }

    fn supplied(values: &Values, component: Component) -> Self {
        let key = |suffix: &str| format!("{component}.resource.NAME.{suffix}");
        Self {
            amounts: values.each(&key("amount")),
            scripts: values.each(&key("discoveryScript")),
            vendors: values.each(&key("vendor")),
            ..Self::default()
        }
    }

    fn declared(values: &Values, component: Component, findings: &mut Findings) -> Self {
        let lists = values.each::<String>(&format!("{component}.resource.NAME.addresses"));
        let part = Self {
            addresses: lists.into_iter().map(|(name, list)| (name, kind::addresses(&list))).collect(),
            file: values.get(&format!("{component}.resourcesFile")),
            ..Self::supplied(values, component)
        };
        if let Some(declared) = part.addresses.keys().next() {
            let scripts = part.scripts.keys().map(|name| format!("resource.{name}.discoveryScript"));
            let bare = part.amounts.iter().filter(|&(name, amount)| {
                *amount != Quantity::Fixed(Amount::ZERO)
                    && !part.addresses.contains_key(name)
                    && !part.scripts.contains_key(name)
            });
            let bare = bare.map(|(name, _)| format!("resource.{name}.amount with no addresses"));
            for other in scripts.chain(part.file.iter().map(|_| "resourcesFile".into())).chain(bare) {
                findings.refuse(
                    "addresses-mixed",
                    format!(
                        "{component}.resource.{declared}.addresses can't be mixed with {component}.{other}; give \
                         addresses for all of the {component}'s resources, or for none"
                    ),
                );
            }
        }
        part
    }
}

#[derive(Clone, Debug, Default)]
pub struct ResourceSettings {
    pub worker: Part,
    pub driver: Part,
    pub executor: Part,
    pub task: Part,
    /// How long a script or the GPU driver may take.
    pub timeout: Duration,
    /// The GPUs' sizes in bytes, as declared: none, one for all, or one for each.
    pub gpu_memory: Vec<u64>,
    pub gpu_models: Vec<String>,
}

impl ResourceSettings {
    pub(super) fn read(values: &Values, findings: &mut Findings) -> Self {
        let list = |key: &str| -> Vec<String> {
            values.get::<String>(key).map_or(Vec::new(), |text| text.split(',').map(Into::into).collect())
        };
        let settings = Self {
            gpu_memory: list(GPU_MEMORY).iter().flat_map(|text| size::parse(text)).collect(),
            gpu_models: list(GPU_MODEL),
            worker: Part { cores: values.get("worker.cores"), ..Part::declared(values, Component::Worker, findings) },
            driver: Part::declared(values, Component::Driver, findings),
            executor: Part { cores: values.get("executor.cores"), ..Part::supplied(values, Component::Executor) },
            task: Part {
                amounts: values.each("task.resource.NAME.amount"),
                cores: values.get("task.cpus"),
                ..Part::default()
            },
            timeout: values.span("discovery.timeout").unwrap_or_default(),
        };
        for (key, count) in [(GPU_MEMORY, settings.gpu_memory.len()), (GPU_MODEL, settings.gpu_models.len())] {
            if let Some(gpus) =
                settings.worker.addresses.get(GPU).map(Vec::len).filter(|&gpus| count > 1 && count != gpus)
            {
                let why = format!("{key} has {count} values, and worker.resource.gpu.addresses has {gpus}");
                findings.refuse("setting-invalid", format!("{why}; give one value, or one for each address"));
            }
        }
        settings
    }

    /// What is declared of a GPU, if anything. A list goes by the declared addresses, or else by the cards' indices.
    pub fn declared_reading(&self, gpu: &Address) -> Option<Reading> {
        fn pick<T: Clone>(list: &[T], place: Option<usize>) -> Option<T> {
            list.get(if list.len() == 1 { 0 } else { place? }).cloned()
        }
        let place = match self.worker.addresses.get(GPU) {
            Some(addresses) => addresses.iter().position(|address| address == gpu),
            None => gpu.0.parse().ok(),
        };
        let (memory_total, model) = (pick(&self.gpu_memory, place), pick(&self.gpu_models, place));
        (memory_total.is_some() || model.is_some()).then(|| Reading { memory_total, model, ..Reading::default() })
    }

    pub fn of(&self, component: Component) -> &Part {
        match component {
            Component::Executor => &self.executor,
            Component::Driver => &self.driver,
            Component::Worker => &self.worker,
        }
    }

    /// Whether cores hold back a task that has a GPU.
    pub fn counts_cores(&self) -> bool {
        [&self.worker, &self.executor, &self.task].iter().any(|part| part.cores.is_some())
    }
}
