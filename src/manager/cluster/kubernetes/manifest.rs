//! The pod and the Secret of one executor, made from the user's template and settings.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use k8s_openapi::api::core::v1::{
    Container, EnvVar, EnvVarSource, ObjectFieldSelector, Pod, PodSpec, Secret, SecretKeySelector,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde_json::Value;

use crate::config::{Config, read_text};
use crate::manager::Context;
use crate::model::{Error, ExecutorId, GPU, Shape};

/// The executor's container. Admission controllers may put others in front of it.
pub const CONTAINER: &str = "executor";
const CORE_LABEL: &str = "gpudeck/core";
const TOKEN_KEY: &str = "token";

pub struct Manifests {
    pub context: Context,
    /// What is the same in every pod.
    metadata: ObjectMeta,
    spec: PodSpec,
    executor: Container,
    vendors: BTreeMap<String, String>,
}

impl Manifests {
    pub fn new(config: &Config, context: Context) -> Result<Self, Error> {
        let settings = &config.cluster.kubernetes;
        let template = settings.template.as_deref().map(template).transpose()?.unwrap_or_default();
        let mut labels = template.metadata.labels.unwrap_or_default();
        labels.insert(CORE_LABEL.into(), context.prefix.clone());
        labels.insert("app.kubernetes.io/managed-by".into(), "gpudeck".into());
        let metadata = ObjectMeta {
            labels: Some(labels),
            annotations: template.metadata.annotations,
            owner_references: template.metadata.owner_references,
            ..ObjectMeta::default()
        };

        let mut spec = template.spec.unwrap_or_default();
        spec.restart_policy = Some("Never".into());
        spec.automount_service_account_token.get_or_insert(false);
        spec.enable_service_links.get_or_insert(false);
        // Time to stop the tasks, and then to hand over their results.
        spec.termination_grace_period_seconds.get_or_insert(config.kill_grace.as_secs() as i64 + 20);
        spec.node_selector.get_or_insert_default().extend(settings.node_selector.clone());

        let place = spec.containers.iter().position(|container| container.name == CONTAINER).unwrap_or(0);
        let mut executor =
            if spec.containers.is_empty() { Container::default() } else { spec.containers.remove(place) };
        executor.name = CONTAINER.into();
        executor.image = Some(settings.image.clone().or(executor.image).ok_or_else(|| {
            Error::refused("manager=kubernetes needs an image with gpudeck in it; set kubernetes.container.image")
        })?);
        executor.command.get_or_insert_with(|| vec!["gpudeck".into()]);
        executor.termination_message_policy = Some("FallbackToLogsOnError".into());
        if let Some(size) = config.cluster.memory_mib {
            reserve(&mut executor, "memory", format!("{size}Mi"), true);
        }
        Ok(Self { context, metadata, spec, executor, vendors: config.resources.executor.vendors.clone() })
    }

    pub fn selector(&self) -> String {
        format!("{CORE_LABEL}={}", self.context.prefix)
    }

    pub fn lifetime(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.spec.active_deadline_seconds?.try_into().ok()?))
    }

    pub fn pod(&self, id: ExecutorId, shape: &Shape) -> Result<Pod, String> {
        let name = self.context.name(id);
        let mut executor = self.executor.clone();
        for (resource, count) in shape.resources.iter().filter(|&(_, &count)| count > 0) {
            reserve(&mut executor, &self.extended(resource)?, count.to_string(), true);
        }
        if let Some(cores) = shape.cores {
            reserve(&mut executor, "cpu", format!("{}m", (cores.as_f64() * 1000.0).round().max(1.0)), false);
        }

        let arguments = executor.args.insert(self.context.arguments(id));
        arguments.extend(["--isolated", "--container", "--host", "$(GPUDECK_NODE)"].map(String::from));
        arguments
            .extend(self.lifetime().into_iter().flat_map(|span| ["--lifetime".into(), format!("{}s", span.as_secs())]));
        let token = SecretKeySelector { name: name.clone(), key: TOKEN_KEY.into(), optional: None };
        let node = ObjectFieldSelector { field_path: "spec.nodeName".into(), api_version: None };
        let variables = executor.env.get_or_insert_default();
        for (name, source) in [
            ("GPUDECK_TOKEN", EnvVarSource { secret_key_ref: Some(token), ..Default::default() }),
            ("GPUDECK_NODE", EnvVarSource { field_ref: Some(node), ..Default::default() }),
        ] {
            variables.retain(|variable| variable.name != name);
            variables.push(EnvVar { name: name.into(), value: None, value_from: Some(source) });
        }

        let mut spec = self.spec.clone();
        spec.containers.insert(0, executor);
        Ok(Pod { metadata: ObjectMeta { name: Some(name), ..self.metadata.clone() }, spec: Some(spec), status: None })
    }

    /// `pod` is as the API server returned it, with its UID.
    pub fn secret(&self, id: ExecutorId, pod: &Pod) -> Result<Secret, String> {
        let file = &self.context.token_file;
        let token =
            std::fs::read_to_string(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
        let metadata = ObjectMeta {
            name: Some(self.context.name(id)),
            labels: self.metadata.labels.clone(),
            owner_references: Some(vec![pod.owner_ref(&()).ok_or("the pod has no UID")?]),
            ..ObjectMeta::default()
        };
        let string_data = Some([(TOKEN_KEY.into(), token.trim().into())].into());
        Ok(Secret { metadata, string_data, immutable: Some(true), ..Secret::default() })
    }

    /// Kubernetes' name for a resource, as in `nvidia.com/gpu`.
    fn extended(&self, resource: &str) -> Result<String, String> {
        match self.vendors.get(resource) {
            Some(whole) if whole.contains('/') => Ok(whole.clone()),
            Some(vendor) => Ok(format!("{vendor}/{resource}")),
            None if resource == GPU => Ok("nvidia.com/gpu".into()),
            None => Err(format!("Kubernetes knows {resource} by its vendor; set executor.resource.{resource}.vendor")),
        }
    }
}

fn reserve(container: &mut Container, resource: &str, amount: String, is_limit: bool) {
    let resources = container.resources.get_or_insert_default();
    if is_limit {
        resources.limits.get_or_insert_default().insert(resource.into(), Quantity(amount.clone()));
    }
    resources.requests.get_or_insert_default().insert(resource.into(), Quantity(amount));
}

fn template(path: &Path) -> Result<Pod, Error> {
    let refuse = |why: String| Error::refused(format!("the pod template {}: {why}", path.display()));
    let written: Value = serde_saphyr::from_str(&read_text(path)?).map_err(|error| refuse(error.to_string()))?;
    if !written.is_object() {
        return Err(refuse("it is not a Pod; it needs at least `spec:`".into()));
    }
    let pod: Pod = serde_json::from_value(written.clone()).map_err(|error| refuse(error.to_string()))?;
    let kept = serde_json::to_value(&pod).map_err(|error| refuse(error.to_string()))?;
    match dropped(&written, &kept) {
        Some(field) => Err(refuse(format!("a Pod has no field {}; check its spelling and indent", &field[1..]))),
        None => Ok(pod),
    }
}

/// The path of the first field that reading has quietly left out.
fn dropped(written: &Value, kept: &Value) -> Option<String> {
    match written {
        Value::Object(fields) => fields.iter().filter(|(_, value)| !value.is_null()).find_map(|(name, value)| {
            let rest = kept.get(name).map_or(Some(String::new()), |kept| dropped(value, kept))?;
            Some(format!(".{name}{rest}"))
        }),
        Value::Array(items) => (items.iter().enumerate())
            .find_map(|(index, item)| Some(format!("[{index}]{}", dropped(item, &kept[index])?))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manager::cluster::test_context;
    use crate::model::Cores;

    fn manifests(template: &str, settings: &[(&str, &str)]) -> Result<Manifests, Error> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, template).unwrap();
        let path = [("kubernetes.executor.podTemplateFile", file.path().to_str().unwrap())];
        let pairs = settings.iter().chain(&path).map(|&(key, value)| (key.into(), value.into())).collect();
        Manifests::new(&Config::from_pairs(&pairs).unwrap(), test_context())
    }

    fn pod(manifests: &Manifests) -> Value {
        let shape = Shape { resources: [(GPU.into(), 2)].into(), cores: Some(Cores::ONE) };
        serde_json::to_value(manifests.pod(ExecutorId(4), &shape).unwrap()).unwrap()
    }

    const TEMPLATE: &str = "\
metadata: {name: mine, labels: {team: ml}}
spec:
  restartPolicy: Always
  activeDeadlineSeconds: 600
  containers:
  - {name: proxy, image: proxy}
  - name: executor
    image: train
    resources: {limits: {memory: 1Gi, cpu: 4}}
";

    #[test]
    fn the_template_is_kept_but_for_what_the_ledger_relies_on() {
        let pod = pod(&manifests(TEMPLATE, &[("executor.resource.gpu.vendor", "amd.com")]).unwrap());
        let (executor, labels) = (&pod["spec"]["containers"][0], &pod["metadata"]["labels"]);
        assert_eq!([&pod["metadata"]["name"], &labels["team"]], ["gpudeck-abcd1234-4", "ml"]);
        assert_eq!([&pod["spec"]["restartPolicy"], &pod["spec"]["containers"][1]["name"]], ["Never", "proxy"]);
        let limits = json!({"amd.com/gpu": "2", "cpu": "4", "memory": "1Gi"});
        assert_eq!(executor["resources"], json!({"limits": limits, "requests": {"amd.com/gpu": "2", "cpu": "1000m"}}));
        assert_eq!([&executor["image"], executor["args"].as_array().unwrap().last().unwrap()], ["train", "600s"]);
    }

    #[test]
    fn a_template_saved_on_windows_makes_the_same_pod() {
        let saved = format!("\u{feff}---\r\n{}\r\n", TEMPLATE.replace('\n', "\r\n"));
        assert_eq!(pod(&manifests(&saved, &[]).unwrap()), pod(&manifests(TEMPLATE, &[]).unwrap()));
    }

    #[test]
    fn a_faulty_template_is_refused_with_its_cause() {
        for (template, cause) in [
            ("spec: {containers: [{name: a, image: b, volumeMount: []}]}", "no field spec.containers[0].volumeMount"),
            ("kind: Deployment", "Deployment"),
            ("spec: [", "line 1"),
            ("", "not a Pod"),
            ("spec: {}", "set kubernetes.container.image"),
        ] {
            let message = manifests(template, &[]).err().unwrap().message;
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn the_shipped_template_is_accepted() {
        manifests(include_str!("../../../../deploy/pod-template.yaml"), &[]).unwrap();
    }
}
