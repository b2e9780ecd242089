//! The pod and the Secret of one executor, made from the user's template and settings.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::Resource;
use serde_json::{Value, json};

use super::template;
use crate::config::Config;
use crate::manager::Context;
use crate::model::{Error, ExecutorId, GPU, Shape};

/// The executor's container. Admission controllers may put others in front of it.
pub const CONTAINER: &str = "executor";
const CORE_LABEL: &str = "gpudeck/core";
const TOKEN_KEY: &str = "token";
const NVIDIA_GPU: &str = "nvidia.com/gpu";
/// k3s, Talos and NVIDIA's operator make this RuntimeClass. Where it isn't the default, a pod without it sees no GPU.
const NVIDIA_RUNTIME: &str = "nvidia";

pub struct Manifests {
    pub context: Context,
    /// What is the same in every pod, without the executor's container.
    pod: Value,
    executor: Value,
    vendors: BTreeMap<String, String>,
    /// Whether to give pods with NVIDIA GPUs `NVIDIA_RUNTIME`.
    tries_nvidia_runtime: bool,
}

impl Manifests {
    pub fn new(config: &Config, context: Context) -> Result<Self, Error> {
        let settings = &config.cluster.kubernetes;
        let mut pod = settings.template.as_deref().map(template::read).transpose()?.unwrap_or_default();
        pod["apiVersion"] = "v1".into();
        pod["kind"] = "Pod".into();
        let metadata = &mut pod["metadata"];
        metadata["labels"][CORE_LABEL] = context.prefix.as_str().into();
        metadata["labels"]["app.kubernetes.io/managed-by"] = "gpudeck".into();
        // An idle executor goes by itself, so an autoscaler could only evict a busy one.
        set_default(&mut metadata["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"], "false");
        set_default(&mut metadata["annotations"]["karpenter.sh/do-not-disrupt"], "true");

        let spec = &mut pod["spec"];
        spec["restartPolicy"] = "Never".into();
        set_default(&mut spec["automountServiceAccountToken"], false);
        set_default(&mut spec["enableServiceLinks"], false);
        // Time to stop the tasks, and then to hand over their results.
        set_default(&mut spec["terminationGracePeriodSeconds"], config.kill_grace.as_secs() + 20);
        for (label, value) in &settings.node_selector {
            spec["nodeSelector"][label] = value.as_str().into();
        }

        let containers = list(&mut spec["containers"]);
        let position = containers.iter().position(|container| container["name"] == CONTAINER).unwrap_or(0);
        let mut executor = if containers.is_empty() { Value::Null } else { containers.remove(position) };
        complete_executor(&mut executor, config)?;
        mount_shared_memory(spec, &mut executor);

        let mut vendors = config.resources.executor.vendors.clone();
        let template_gpu = take_gpus(&mut executor);
        vendors.entry(GPU.into()).or_insert(template_gpu.unwrap_or(NVIDIA_GPU.into()));
        let tries_nvidia_runtime = spec.get("runtimeClassName").is_none();
        Ok(Self { context, pod, executor, vendors, tries_nvidia_runtime })
    }

    /// A label selector for this core's pods, encoded for a URL.
    pub fn selector(&self) -> String {
        format!("{CORE_LABEL}%3D{}", self.context.prefix)
    }

    pub fn lifetime(&self) -> Option<Duration> {
        self.pod["spec"]["activeDeadlineSeconds"].as_u64().map(Duration::from_secs)
    }

    /// Leaves NVIDIA's RuntimeClass out from now on if this refusal says that the cluster lacks it, and says so.
    /// Looking the class up would take a right outside the namespace.
    pub fn drop_missing_runtime_class(&mut self, refusal: &str) -> bool {
        let is_missing = refusal.contains(&format!("RuntimeClass \"{NVIDIA_RUNTIME}\" not found"));
        is_missing && std::mem::take(&mut self.tries_nvidia_runtime)
    }

    pub fn pod(&self, id: ExecutorId, shape: &Shape) -> Result<Value, String> {
        let name = self.context.name(id);
        let (mut pod, mut executor) = (self.pod.clone(), self.executor.clone());
        pod["metadata"]["name"] = name.as_str().into();
        for (resource, count) in shape.resources.iter().filter(|&(_, &count)| count > 0) {
            let extended = self.extended_name(resource)?;
            set_request_and_limit(&mut executor, &extended, &count.to_string());
            // Nodes are tainted with the name of their device. Those with MIG have a whole card's.
            tolerate(&mut pod["spec"], &extended);
            if extended.starts_with("nvidia.com/") {
                tolerate(&mut pod["spec"], NVIDIA_GPU);
                if self.tries_nvidia_runtime {
                    pod["spec"]["runtimeClassName"] = NVIDIA_RUNTIME.into();
                }
            }
        }
        if let Some(cores) = shape.cores {
            let millicores = (cores.as_f64() * 1000.0).round().max(1.0);
            executor["resources"]["requests"]["cpu"] = format!("{millicores}m").into();
        }

        let mut arguments = self.context.arguments(id);
        arguments.extend(["--isolated", "--container", "--host", "$(GPUDECK_NODE)"].map(String::from));
        if let Some(lifetime) = self.lifetime() {
            arguments.extend(["--lifetime".into(), format!("{}s", lifetime.as_secs())]);
        }
        executor["args"] = arguments.into();
        let variables = list(&mut executor["env"]);
        for (variable, source) in [
            ("GPUDECK_TOKEN", json!({"secretKeyRef": {"name": name, "key": TOKEN_KEY}})),
            ("GPUDECK_NODE", json!({"fieldRef": {"fieldPath": "spec.nodeName"}})),
        ] {
            variables.retain(|other| other["name"] != variable);
            variables.push(json!({"name": variable, "valueFrom": source}));
        }
        list(&mut pod["spec"]["containers"]).insert(0, executor);
        Ok(pod)
    }

    /// `pod` is as the API server returned it, with its UID.
    pub fn secret(&self, id: ExecutorId, pod: &Pod) -> Result<Value, String> {
        let file = &self.context.token_file;
        let token =
            std::fs::read_to_string(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
        let metadata = json!({
            "name": self.context.name(id),
            "labels": self.pod["metadata"]["labels"],
            "ownerReferences": [pod.owner_ref(&()).ok_or("the pod has no UID")?],
        });
        Ok(json!({"metadata": metadata, "stringData": {TOKEN_KEY: token.trim()}, "immutable": true}))
    }

    /// Kubernetes' name for a resource, as in `nvidia.com/gpu`.
    fn extended_name(&self, resource: &str) -> Result<String, String> {
        match self.vendors.get(resource) {
            Some(whole) if whole.contains('/') => Ok(whole.clone()),
            Some(vendor) => Ok(format!("{vendor}/{resource}")),
            None => Err(format!("Kubernetes knows {resource} by its vendor; set executor.resource.{resource}.vendor")),
        }
    }
}

fn set_default(field: &mut Value, value: impl Into<Value>) {
    if field.is_null() {
        *field = value.into();
    }
}

/// The items of a field, which becomes an empty list if it is absent.
fn list(field: &mut Value) -> &mut Vec<Value> {
    match field {
        Value::Array(items) => items,
        absent => {
            *absent = Value::Array(Vec::new());
            list(absent)
        }
    }
}

/// Sets what is the same in every executor's container.
fn complete_executor(executor: &mut Value, config: &Config) -> Result<(), Error> {
    executor["name"] = CONTAINER.into();
    executor["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    if let Some(image) = &config.cluster.kubernetes.image {
        executor["image"] = image.as_str().into();
    }
    if executor["image"].is_null() {
        return Err(Error::refused(
            "manager=kubernetes needs an image with gpudeck in it; set kubernetes.container.image",
        ));
    }
    // A template that was written for a training job has that job's command.
    let last_word = list(&mut executor["command"]).last().and_then(Value::as_str);
    if !last_word.is_some_and(|word| Path::new(word).ends_with("gpudeck")) {
        executor["command"] = json!(["gpudeck"]);
    }

    if let Some(size) = config.cluster.memory_mib {
        set_request_and_limit(executor, "memory", &format!("{size}Mi"));
    }
    // A pod that requests nothing is the first to be evicted, and gets next to no CPU on a busy node. A limit
    // with no request is its own request.
    let resources = &mut executor["resources"];
    for (name, amount) in [("cpu", "1"), ("memory", "4Gi")] {
        if resources["limits"].get(name).is_none() {
            set_default(&mut resources["requests"][name], amount);
        }
    }
    Ok(())
}

/// PyTorch's data loaders and NCCL need more shared memory than a container's 64 MiB.
fn mount_shared_memory(spec: &mut Value, executor: &mut Value) {
    let mounts = list(&mut executor["volumeMounts"]);
    let is_shared_memory = |path: &str| Path::new(path) == Path::new("/dev/shm");
    let is_mounted = mounts.iter().any(|mount| mount["mountPath"].as_str().is_some_and(is_shared_memory));
    if !is_mounted && spec.get("hostIPC") != Some(&Value::Bool(true)) {
        mounts.push(json!({"name": "gpudeck-shm", "mountPath": "/dev/shm"}));
        list(&mut spec["volumes"]).push(json!({"name": "gpudeck-shm", "emptyDir": {"medium": "Memory"}}));
    }
}

/// Removes the GPUs that a template's container asks for, and returns their kind, such as `nvidia.com/mig-1g.10gb`.
fn take_gpus(executor: &mut Value) -> Option<String> {
    let mut kind = None;
    for part in ["requests", "limits"] {
        let Some(amounts) = executor["resources"][part].as_object_mut() else { continue };
        amounts.retain(|name, amount| {
            let device = name.split_once('/').unwrap_or_default().1;
            let is_gpu = matches!(device, "gpu" | "gpu.shared") || device.starts_with("mig-");
            if is_gpu && *amount != 0 && *amount != "0" {
                kind = Some(name.clone());
            }
            !is_gpu
        });
    }
    kind
}

fn set_request_and_limit(container: &mut Value, resource: &str, amount: &str) {
    for part in ["requests", "limits"] {
        container["resources"][part][resource] = amount.into();
    }
}

fn tolerate(spec: &mut Value, taint: &str) {
    let tolerations = list(&mut spec["tolerations"]);
    if !tolerations.iter().any(|toleration| toleration["key"] == taint) {
        tolerations.push(json!({"key": taint, "operator": "Exists", "effect": "NoSchedule"}));
    }
}

#[cfg(test)]
mod tests {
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

    fn pod(template: &str, settings: &[(&str, &str)]) -> Value {
        let shape = Shape { resources: [(GPU.into(), 2)].into(), cores: Some(Cores::ONE) };
        manifests(template, settings).unwrap().pod(ExecutorId(4), &shape).unwrap()
    }

    /// The executor's container, from a template's with these fields.
    fn executor(fields: &str, settings: &[(&str, &str)]) -> Value {
        pod(&format!("spec: {{containers: [{{name: a, image: b, {fields}}}]}}"), settings)["spec"]["containers"][0]
            .take()
    }

    const TEMPLATE: &str = "\
metadata: {name: mine, uid: '7', labels: {team: ml}}
spec:
  restartPolicy: Always
  activeDeadlineSeconds: 600
  fieldOfNextYear: {a: 1}
  containers:
  - {name: proxy, image: proxy}
  - name: executor
    image: train
    resources: {limits: {memory: 1Gi, cpu: 4.5}}
  volumes:
  - {name: keys, secret: {secretName: keys, defaultMode: 0644}}
";

    #[test]
    fn the_template_is_kept_but_for_what_the_ledger_relies_on() {
        let pod = pod(TEMPLATE, &[("executor.resource.gpu.vendor", "amd.com")]);
        let (spec, metadata) = (&pod["spec"], &pod["metadata"]);
        let executor = &spec["containers"][0];
        assert_eq!([&metadata["name"], &metadata["labels"]["team"]], ["gpudeck-abcd1234-4", "ml"]);
        assert_eq!((metadata.get("uid"), spec.get("runtimeClassName")), (None, None));
        assert_eq!([&spec["restartPolicy"], &spec["containers"][1]["name"]], ["Never", "proxy"]);
        assert_eq!([&spec["fieldOfNextYear"]["a"], &spec["volumes"][0]["secret"]["defaultMode"]], [1, 0o644]);
        let limits = json!({"amd.com/gpu": "2", "cpu": 4.5, "memory": "1Gi"});
        assert_eq!(executor["resources"], json!({"limits": limits, "requests": {"amd.com/gpu": "2", "cpu": "1000m"}}));
        assert_eq!([&executor["image"], executor["args"].as_array().unwrap().last().unwrap()], ["train", "600s"]);
    }

    #[test]
    fn a_templates_command_is_kept_only_if_it_starts_gpudeck() {
        assert_eq!(executor("command: [python, train.py]", &[])["command"], json!(["gpudeck"]));
        assert_eq!(
            executor("command: [tini, --, /opt/gpudeck]", &[])["command"],
            json!(["tini", "--", "/opt/gpudeck"])
        );
    }

    #[test]
    fn a_templates_gpu_limit_gives_the_kind_and_the_request_gives_the_count() {
        let mig = "resources: {limits: {nvidia.com/mig-1g.10gb: 1, nvidia.com/gpu: 0, rdma/ib: 1}}";
        assert_eq!(executor(mig, &[])["resources"]["limits"], json!({"nvidia.com/mig-1g.10gb": "2", "rdma/ib": 1}));
        let chosen = executor(mig, &[("executor.resource.gpu.vendor", "nvidia.com")]);
        assert_eq!(chosen["resources"]["limits"], json!({"nvidia.com/gpu": "2", "rdma/ib": 1}));
    }

    #[test]
    fn a_templates_own_choices_replace_the_defaults() {
        let template = "
metadata: {annotations: {karpenter.sh/do-not-disrupt: 'false'}}
spec:
  runtimeClassName: null
  tolerations: [{key: nvidia.com/gpu, value: mine}]
  containers: [{name: a, image: b, volumeMounts: [{name: own, mountPath: /dev/shm/}]}]";
        let pod = pod(template, &[]);
        assert_eq!(pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"], "false");
        assert_eq!(pod["spec"]["tolerations"], json!([{"key": "nvidia.com/gpu", "value": "mine"}]));
        assert!(pod["spec"]["runtimeClassName"].is_null() && pod["spec"]["volumes"].is_null(), "{pod:#}");
    }

    #[test]
    fn a_template_saved_on_windows_makes_the_same_pod() {
        let saved = format!("\u{feff}---\r\n{}\r\n", TEMPLATE.replace('\n', "\r\n"));
        assert_eq!(pod(&saved, &[]), pod(TEMPLATE, &[]));
    }

    #[test]
    fn a_faulty_template_is_refused_with_its_cause() {
        for (template, cause) in [
            ("kind: Deployment", "Deployment"),
            ("spec: [", "line 1"),
            ("spec: []", "invalid type"),
            ("spec: {containers: [{image: b, resources: {limits: 3}}]}", "invalid type"),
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
