//! The keys of the cluster managers. A new key is a row in `KEYS` and a field read in `read`.

use super::{Key, Kind, Values};
use crate::model::check::Findings;

#[rustfmt::skip]
pub(super) const KEYS: &[Key] = &[
    Key::unset("slurm.partition", Kind::Text, "gpu", "The partition to submit to. Unset: Slurm's default."),
    Key::unset("slurm.arguments", Kind::Words, "--account=lab --qos=high", "Further arguments for `sbatch`."),
    Key::unset("kubernetes.namespace", Kind::Text, "ml", "The namespace for executor pods. Unset: the context's."),
    Key::unset("kubernetes.node.selector.*", Kind::Text, "a100", "A label that a pod's node must have."),
    Key::new("yarn.queue", Kind::Text, "default", "The queue to submit to."),
];

#[derive(Clone, Debug)]
pub struct ClusterSettings {
    pub slurm_partition: Option<String>,
    pub slurm_arguments: Vec<String>,
    pub kubernetes_namespace: Option<String>,
    pub kubernetes_node_selector: std::collections::BTreeMap<String, String>,
    pub yarn_queue: String,
}

impl ClusterSettings {
    /// Each value has passed its kind's check. Rules that span keys are reported with `findings.refuse`.
    pub(super) fn read(values: &Values, _findings: &mut Findings) -> Self {
        Self {
            slurm_partition: values.get("slurm.partition"),
            slurm_arguments: values.words("slurm.arguments"),
            kubernetes_namespace: values.get("kubernetes.namespace"),
            kubernetes_node_selector: values.each("kubernetes.node.selector.*"),
            yarn_queue: values.or_default("yarn.queue"),
        }
    }
}
