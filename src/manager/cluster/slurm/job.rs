//! What `sbatch` is given for one executor: its flags and its script.

use std::path::{Path, PathBuf};

use crate::config::Config;
use crate::config::cluster::SlurmSettings;
use crate::manager::Context;
use crate::model::text::joined;
use crate::model::{Error, ExecutorId, GPU, Shape};

/// Sets `left` to the job's remaining seconds, from `[[days-]hours:]minutes:seconds`. Only Slurm
/// knows the limit that a partition or an administrator has set. Its backfill scheduler gives a job with
/// no limit one of 365 days.
const TIME_LEFT: &str = r#"left=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format='%L %l' 2>/dev/null |
  sed -n '/ 365-00:00:00/!s/ [0-9].*//p' |
  awk -F '[-:]' '/^[0-9]/ { print $NF + 60 * $(NF - 1) + (NF > 2 ? 3600 * $(NF - 2) : 0) + (NF > 3 ? 86400 * $1 : 0) }')"#;

pub struct Job {
    pub context: Context,
    pub settings: SlurmSettings,
    memory_mib: Option<u64>,
}

impl Job {
    pub fn new(config: &Config, context: Context) -> Result<Self, Error> {
        let settings = config.cluster.slurm.clone();
        // Slurm drops backslashes from the name of an output file, and a script is text.
        let paths = [&context.folder, &context.token_file, settings.binary.as_ref().unwrap_or(&context.binary)];
        if let Some(odd) = paths.iter().find(|path| path.to_str().is_none_or(|text| text.contains(['\\', '\r']))) {
            return Err(Error::refused(format!("Slurm can't be given the path {odd:?}; use one of plain UTF-8 text")));
        }
        Ok(Self { context, settings, memory_mib: config.cluster.memory_mib })
    }

    /// Where the executor's own messages go. Its tasks' output goes to the core.
    pub fn output(&self, id: ExecutorId) -> PathBuf {
        self.context.folder.join(format!("{}.out", self.context.name(id)))
    }

    pub fn is_output(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "out")
    }

    /// Of two equal flags the later wins, so the user's come after those that they may change.
    pub fn arguments(&self, id: ExecutorId, shape: &Shape) -> Vec<String> {
        let settings = &self.settings;
        let wanted = shape.resources.iter().filter(|&(_, &count)| count > 0);
        let gres = wanted.map(|(name, count)| match &settings.gpu_type {
            Some(kind) if name == GPU => format!("{name}:{kind}:{count}"),
            _ => format!("{name}:{count}"),
        });
        let chosen = [
            ("gres", Some(joined(gres, ",")).filter(|list| !list.is_empty())),
            ("cpus-per-task", shape.cores.map(|cores| cores.rounded_up().max(1).to_string())),
            ("mem", self.memory_mib.map(|size| format!("{size}M"))),
            ("partition", settings.partition.clone()),
            ("account", settings.account.clone()),
            ("time", settings.time_limit.map(|limit| (limit.as_secs() / 60).to_string())),
        ];
        let mut arguments: Vec<String> = ["--nodes=1", "--ntasks=1", "--chdir=/"].map(String::from).into();
        arguments.extend(chosen.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?))));
        arguments.extend(settings.arguments.iter().cloned());
        arguments.extend([
            "--no-requeue".into(),
            "--export=ALL".into(),
            format!("--job-name={}", self.context.name(id)),
            format!("--output={}", self.output(id).to_string_lossy().replace('%', "%%")),
        ]);
        arguments
    }

    pub fn script(&self, id: ExecutorId) -> Result<String, String> {
        let binary = self.settings.binary.as_ref().unwrap_or(&self.context.binary);
        let mut words = vec![binary.to_string_lossy().into_owned()];
        words.extend(self.context.arguments(id));
        words.extend(["--isolated".into(), "--token-file".into(), self.context.token_file.to_string_lossy().into()]);
        let command = shlex::try_join(words.iter().map(String::as_str)).map_err(|error| error.to_string())?;
        let limit = self.settings.time_limit.map(|limit| limit.as_secs().to_string()).unwrap_or_default();
        Ok(format!(
            "#!/bin/sh\n{TIME_LEFT}\nleft=${{left:-{limit}}}\nexec {command} ${{left:+--lifetime ${{left}}s}}\n"
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::manager::cluster::{CALL_LIMIT, program, test_context};
    use crate::model::Cores;

    fn job(settings: &[(&str, &str)]) -> Job {
        let pairs = settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        Job::new(&Config::from_pairs(&pairs).unwrap(), test_context()).unwrap()
    }

    #[test]
    fn each_setting_is_one_flag_and_the_name_comes_last() {
        let settings = [
            ("slurm.partition", "a b"),
            ("slurm.gpuType", "a100"),
            ("slurm.timeLimit", "2h"),
            ("executor.memory", "2g"),
            ("slurm.arguments", "--qos high"),
        ];
        let shape = Shape { resources: [(GPU.into(), 2), ("fpga".into(), 0)].into(), cores: Some(Cores::whole(3)) };
        assert_eq!(
            job(&settings).arguments(ExecutorId(4), &shape)[3..].join("|"),
            "--gres=gpu:a100:2|--cpus-per-task=3|--mem=2048M|--partition=a b|--time=120|--qos|high|--no-requeue|\
             --export=ALL|--job-name=gpudeck-abcd1234-4|--output=/home/a b/100%%/gpudeck-abcd1234-4.out"
        );
    }

    #[test]
    fn the_script_passes_paths_whole_and_the_time_that_is_left() {
        let started = |job: &Job, left: &str| {
            let script = job.script(ExecutorId(4)).unwrap().replace("\nexec ", "\nprintf '%s|' ");
            program::output(Command::new("sh"), &format!("squeue() {{ echo {left}; }}\n{script}"), CALL_LIMIT).unwrap()
        };
        assert_eq!(
            started(&job(&[]), "364-23:59:59 365-00:00:00"),
            "/opt/it's/gpudeck|executor|start|--connect|https://head:7411|--request|4|--isolated|--token-file|\
             /home/a b/token|"
        );
        assert!(!started(&job(&[]), "UNLIMITED UNLIMITED").contains("--lifetime"));
        let limited = job(&[("slurm.timeLimit", "1h")]);
        for (left, seconds) in [("9:08", 548), ("1:00:09", 3609), ("30-01:00:00", 2_595_600), ("", 3600)] {
            assert!(
                started(&limited, &format!("{left} 60-00:00:00")).ends_with(&format!("|--lifetime|{seconds}s|")),
                "{left}"
            );
        }
    }
}
