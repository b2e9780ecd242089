//! Reading a pod template. It is kept as JSON, so that fields which are newer than `k8s_openapi` reach the server.

use std::path::Path;

use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde_json::Value;

use crate::config::read_text;
use crate::model::Error;

/// The metadata of one particular pod, as `kubectl get -o yaml` prints it.
const PARTICULAR: [&str; 10] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "namespace",
    "resourceVersion",
    "uid",
];

/// Each field that `k8s_openapi` knows has the right type in the result.
pub fn read(path: &Path) -> Result<Value, Error> {
    let refuse = |why: String| Error::refused(format!("the pod template {}: {why}", path.display()));
    // `kubectl` reads YAML 1.1, in which `defaultMode: 0644` is octal.
    let options = serde_saphyr::options! { legacy_octal_numbers: true };
    let mut pod: Value =
        serde_saphyr::from_str_with_options(&read_text(path)?, options).map_err(|error| refuse(error.to_string()))?;
    let Some(fields) = pod.as_object_mut() else {
        return Err(refuse("it is not a Pod; it needs at least `spec:`".into()));
    };
    fields.remove("status");
    if let Some(metadata) = fields.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|name, _| !PARTICULAR.contains(&name.as_str()));
    }
    Pod::deserialize(&pod).map_err(|error| refuse(error.to_string()))?;
    Ok(pod)
}
