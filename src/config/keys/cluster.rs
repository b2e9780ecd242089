//! The keys of the cluster managers. A new key is a row in `KEYS` and a field in `config::cluster`.

use super::Key;
use crate::config::kind::{self, Kind};

#[rustfmt::skip]
pub(super) const KEYS: &[Key] = &[
    Key::unset("executor.memory", Kind::Checked(memory), "32g", "The memory to ask a cluster for, for one executor and all its tasks. Unset: the cluster's default, or 4g on YARN."),
    Key::unset("slurm.cluster", Kind::Checked(one_cluster), "gpu-east", "The cluster to submit to, at a site with several. Unset: this host's."),
    Key::unset("slurm.partition", Kind::Text, "gpu", "The partition to submit to. Unset: Slurm's default."),
    Key::unset("slurm.account", Kind::Text, "lab", "The account to charge. Unset: Slurm's default."),
    Key::unset("slurm.timeLimit", Kind::Checked(time_limit), "12h", "How long an executor's job may run, rounded up to minutes. Unset: the partition's default."),
    Key::unset("slurm.gpuType", Kind::Text, "a100", "The type in `--gres=gpu:TYPE:N`. Unset: any."),
    Key::unset("slurm.arguments", Kind::Words, "--qos=high --constraint=nvlink", "Further arguments for `sbatch`."),
    Key::unset("slurm.binary", Kind::Path, "/shared/bin/gpudeck", "Where the nodes find gpudeck. Unset: where the core does."),
    Key::new("slurm.pollInterval", Kind::Span(100), "10s", "The time between calls of `squeue`, while there are jobs."),
    Key::unset("kubernetes.context", Kind::Text, "prod", "The kubeconfig's context. Unset: the current one, or the core's own pod."),
    Key::unset("kubernetes.namespace", Kind::Text, "ml", "The namespace for executor pods. Unset: the context's."),
    Key::unset("kubernetes.container.image", Kind::Text, "example.org/ml/train:1", "The executors' image, with gpudeck on its PATH. Unset: the pod template's."),
    Key::unset("kubernetes.executor.podTemplateFile", Kind::Path, "/etc/gpudeck/pod.yaml", "A Pod, in YAML or JSON, that executor pods are made from."),
    Key::unset("kubernetes.node.selector.*", Kind::Text, "a100", "A label that a pod's node must have."),
    Key::unset("yarn.queue", Kind::Text, "ml", "The queue to submit to. Unset: YARN's choice."),
    Key::unset("yarn.executor.nodeLabelExpression", Kind::Text, "gpu", "The node label for containers. Unset: the queue's."),
    Key::unset("yarn.stagingDir", Kind::Text, "hdfs:///tmp/ada", "Where nodes fetch gpudeck and its token from. Unset: the user's home in Hadoop's file system."),
    Key::unset("yarn.masterJar", Kind::Path, "/opt/gpudeck-yarn-master.jar", "The jar from `gpudeck jar yarn-master`. Unset: `gpudeck-yarn-master.jar` beside gpudeck."),
    Key::unset("yarn.classpath", Kind::Text, "/etc/hadoop/conf:/opt/hadoop/jars/*", "Hadoop's configuration and jars. Unset: what `hadoop classpath` prints."),
];

/// Given several clusters, `sbatch` picks one, and `scancel` must be told which.
fn one_cluster(name: &str) -> Result<String, String> {
    if name.contains(',') || name.eq_ignore_ascii_case("all") {
        return Err(format!("{name:?} is more than one cluster; name one"));
    }
    Ok(name.into())
}

/// A size as Spark writes it, where a bare number is MiB.
pub fn mebibytes(text: &str) -> Option<u64> {
    let lower = text.to_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| !c.is_ascii_digit()).unwrap_or(lower.len()));
    let shift = match unit.trim().trim_end_matches('b').trim_end_matches('i') {
        "k" => 0,
        "m" => 10,
        "" if unit.is_empty() => 10,
        "g" => 20,
        "t" => 30,
        _ => return None,
    };
    Some((u64::from(number.parse::<u32>().ok()?) << shift).div_ceil(1024)).filter(|&size| size > 0)
}

fn memory(text: &str) -> Result<String, String> {
    mebibytes(text).map(|size| format!("{size}m")).ok_or_else(|| format!("{text:?} is not a size; write 512m or 32g"))
}

/// A bare number is minutes to Slurm and seconds in every other key, so it is refused.
fn time_limit(text: &str) -> Result<String, String> {
    let span = kind::span(text).ok().filter(|span| !span.is_zero() && text.parse::<u64>().is_err());
    (span.map(|span| format!("{}m", span.as_millis().div_ceil(60_000))))
        .ok_or_else(|| format!("{text:?} is not a time with its unit; write 30m, 12h or 2d"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_is_one_name() {
        assert_eq!(["east", "east,west", "ALL"].map(|name| one_cluster(name).is_ok()), [true, false, false]);
    }

    #[test]
    fn sizes_read_as_in_spark() {
        let sizes = ["512", "512m", "4G", "4gb", "4Gi", "1t", "1500k"].map(|text| mebibytes(text).unwrap());
        assert_eq!(sizes, [512, 512, 4096, 4096, 4096, 1 << 20, 2]);
        assert_eq!(["", "0", "1.5g", "-1", "4x", "4b", "99999999999t"].map(mebibytes), [None; 7]);
    }

    #[test]
    fn a_time_limit_needs_its_unit_and_rounds_up_to_minutes() {
        assert_eq!(["90s", "2h"].map(|text| time_limit(text).unwrap()), ["2m", "120m"]);
        assert!(["30", "0s", "01:00:00"].iter().all(|text| time_limit(text).is_err()));
    }
}
