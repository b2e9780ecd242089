//! The settings of the cluster managers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::Values;
use super::keys::cluster::mebibytes;
use crate::model::check::Findings;

/// The flags of `sbatch` that would hide a job from its core, multiply it, or hand it a secret.
const RESERVED: [(&str, Option<char>); 13] = [
    ("--array", Some('a')),
    ("--clusters", Some('M')),
    ("--error", Some('e')),
    ("--export", None),
    ("--export-file", None),
    ("--job-name", Some('J')),
    ("--output", Some('o')),
    ("--quiet", Some('Q')),
    ("--requeue", None),
    ("--test-only", None),
    ("--uid", None),
    ("--wait", Some('W')),
    ("--wrap", None),
];

#[derive(Clone, Debug, Default)]
pub struct ClusterSettings {
    pub memory_mib: Option<u64>,
    pub slurm: SlurmSettings,
    pub kubernetes: KubernetesSettings,
    pub yarn: YarnSettings,
}

#[derive(Clone, Debug, Default)]
pub struct SlurmSettings {
    pub cluster: Option<String>,
    pub partition: Option<String>,
    pub account: Option<String>,
    pub time_limit: Option<Duration>,
    pub gpu_type: Option<String>,
    pub arguments: Vec<String>,
    pub binary: Option<PathBuf>,
    pub poll_interval: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct KubernetesSettings {
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub image: Option<String>,
    pub template: Option<PathBuf>,
    pub node_selector: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct YarnSettings {
    pub queue: Option<String>,
    pub label: Option<String>,
    pub staging: Option<String>,
    pub jar: Option<PathBuf>,
    pub classpath: Option<String>,
}

impl ClusterSettings {
    /// Each value has passed its kind's check. Rules that span keys are reported with `findings.refuse`.
    pub(super) fn read(values: &Values, findings: &mut Findings) -> Self {
        let arguments = values.words("slurm.arguments");
        for (long, short) in RESERVED {
            if arguments.iter().any(|word| is_flag(word, long, short)) {
                let remedy = if long == "--clusters" { "set slurm.cluster instead" } else { "remove it" };
                let message = format!("slurm.arguments: gpudeck could not keep track of a job with {long}; {remedy}");
                findings.refuse("setting-invalid", message);
            }
        }
        Self {
            memory_mib: values.get::<String>("executor.memory").and_then(|text| mebibytes(&text)),
            slurm: SlurmSettings {
                cluster: values.get("slurm.cluster"),
                partition: values.get("slurm.partition"),
                account: values.get("slurm.account"),
                time_limit: values.span("slurm.timeLimit"),
                gpu_type: values.get("slurm.gpuType"),
                arguments,
                binary: values.get("slurm.binary"),
                poll_interval: values.span("slurm.pollInterval").unwrap_or_default(),
            },
            kubernetes: KubernetesSettings {
                context: values.get("kubernetes.context"),
                namespace: values.get("kubernetes.namespace"),
                image: values.get("kubernetes.container.image"),
                template: values.get("kubernetes.executor.podTemplateFile"),
                node_selector: values.each("kubernetes.node.selector.*"),
            },
            yarn: YarnSettings {
                queue: values.get("yarn.queue"),
                label: values.get("yarn.executor.nodeLabelExpression"),
                staging: values.get("yarn.stagingDir"),
                jar: values.get("yarn.masterJar"),
                classpath: values.get("yarn.classpath"),
            },
        }
    }
}

/// Whether `sbatch` would read a word as this flag. A long flag can be cut short, and short ones can be run together.
fn is_flag(word: &str, long: &str, short: Option<char>) -> bool {
    let name = word.split_once('=').map_or(word, |(name, _)| name);
    if name.starts_with("--") {
        return name.len() > 2 && long.starts_with(name);
    }
    let after_switches = name.strip_prefix('-').map(|letters| letters.trim_start_matches(['H', 'O', 's', 'v']));
    after_switches.zip(short).is_some_and(|(letters, short)| letters.starts_with(short))
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    #[test]
    fn sbatch_flags_that_would_lose_the_job_are_refused() {
        let with = |words: &str| Config::from_pairs(&[("slurm.arguments".into(), words.into())].into());
        for (words, flag) in [
            ("--qos=high -Jmine", "--job-name"),
            ("--array 1-9", "--array"),
            ("--wrap=x", "--wrap"),
            ("--cluster=east", "set slurm.cluster"),
            ("--job=mine", "--job-name"),
            ("-vW", "--wait"),
        ] {
            assert!(with(words).unwrap_err().message.contains(flag));
        }
        assert_eq!(
            with("--wait-all-nodes=1 -A lab --cluster-constraint=a -pMa").unwrap().cluster.slurm.arguments.len(),
            5
        );
    }
}
