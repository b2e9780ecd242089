//! Every change that a client can ask for.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::attributes::ProcessAttributes;
use super::steer::JobChanges;
use crate::model::{
    Address, Amount, Constraints, Cores, GitState, Indices, JobId, Sweep, TaskSelector, Time, User, WarningSignal,
};

/// Holds a token, in place of `--token-file`. It is never stored with a job or passed to a task.
pub const TOKEN_VARIABLE: &str = "GPUDECK_TOKEN";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[rustfmt::skip]
pub enum Command {
    #[serde(rename = "submit")] Submit(Box<Submission>),
    /// Stop jobs or tasks.
    #[serde(rename = "cancel")] Cancel {
        #[serde(rename = "ids")] ids: Vec<String>,
    },
    /// Queue again the tasks that failed, were cancelled or were lost.
    #[serde(rename = "retry")] Retry {
        #[serde(rename = "ids")] ids: Vec<String>,
    },
    /// Set the priority of a job, or of a task's job.
    #[serde(rename = "prioritise")] Prioritise {
        #[serde(rename = "id")] id: String,
        #[serde(rename = "priority")] priority: i32,
    },
    /// Start none of these jobs' tasks until they are released. Running ones carry on.
    #[serde(rename = "hold")] Hold {
        #[serde(rename = "ids")] ids: Vec<String>,
    },
    /// Lift a hold, also one that `max_failures` caused.
    #[serde(rename = "release")] Release {
        #[serde(rename = "ids")] ids: Vec<String>,
    },
    /// Change an unfinished job.
    #[serde(rename = "update")] Update {
        #[serde(rename = "id")] id: TaskSelector,
        #[serde(rename = "changes")] changes: JobChanges,
    },
    #[serde(rename = "rerun")] Rerun(Box<Rerun>),
    /// Start no new task on a GPU, also after a restart. With no host, it is one of the core's own.
    #[serde(rename = "disable_gpu")] DisableGpu {
        #[serde(rename = "host", default)] host: Option<String>,
        #[serde(rename = "address")] address: Address,
        #[serde(rename = "reason", default)] reason: Option<String>,
    },
    #[serde(rename = "enable_gpu")] EnableGpu {
        #[serde(rename = "host", default)] host: Option<String>,
        #[serde(rename = "address")] address: Address,
    },
    /// Apply the changes to the core's settings files. The reply names those that need a restart.
    #[serde(rename = "reload")] Reload,
    /// Start no new task, or start them again.
    #[serde(rename = "pause")] Pause {
        #[serde(rename = "paused")] paused: bool,
    },
    /// Ask for more executors.
    #[serde(rename = "request")] Request {
        #[serde(rename = "count")] count: u32,
        #[serde(rename = "gpus")] gpus: Option<u32>,
    },
    /// Set how many executors are wanted.
    #[serde(rename = "target")] Target {
        #[serde(rename = "count")] count: u32,
    },
    /// End executors. Without `force`, refused if tasks would die. Without `replace`, lowers the target.
    #[serde(rename = "kill")] Kill {
        #[serde(rename = "ids")] ids: Vec<String>,
        #[serde(rename = "force", default)] force: bool,
        #[serde(rename = "replace", default)] replace: bool,
    },
    /// Let executors finish their tasks and exit. Lowers the target.
    #[serde(rename = "drain")] Drain {
        #[serde(rename = "ids")] ids: Vec<String>,
    },
    /// Take requests back. Lowers the target.
    #[serde(rename = "withdraw")] Withdraw {
        #[serde(rename = "ids")] ids: Vec<String>,
    },
    /// Stop the core and its executors. Without `force`, refused while tasks run.
    #[serde(rename = "stop")] Stop {
        #[serde(rename = "force", default)] force: bool,
    },
    /// End the core's process alone. Executors and tasks carry on, for the next core.
    #[serde(rename = "leave")] Leave,
    /// Steer the viewing of Spark. Changes nothing outside the viewer, and a core refuses it.
    #[serde(skip)] View(ViewCommand),
}

/// A new job with an earlier one's command, directory, environment and options, but not its dependencies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[rustfmt::skip]
pub struct Rerun {
    /// A job, or one of its tasks.
    #[serde(rename = "id")] pub id: TaskSelector,
    #[serde(rename = "changes", default)] pub changes: JobChanges,
    /// Further variables, as `NAME=value`.
    #[serde(rename = "env", default)] pub env: Vec<OsText>,
    #[serde(rename = "after", default)] pub after: Vec<TaskSelector>,
    #[serde(rename = "after_any", default)] pub after_any: Vec<TaskSelector>,
    #[serde(rename = "hold", default)] pub hold: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ViewCommand {
    Play,
    Pause,
    Seek(Time),
    Speed(f64),
    /// Show this application of a master or History Server.
    Application(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct Reply {
    /// What was done, in plain words.
    #[serde(rename = "message")] pub message: String,
    /// The job or the requests that were made.
    #[serde(rename = "ids")] pub ids: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[rustfmt::skip]
pub struct Submission {
    #[serde(rename = "program")] pub program: Program,
    #[serde(rename = "name")] pub name: Option<String>,
    /// Amounts by resource name. A name left out takes `task.resource.NAME.amount`.
    #[serde(rename = "resources")] pub resources: BTreeMap<String, Amount>,
    #[serde(rename = "cpus")] pub cpus: Option<Cores>,
    /// A limit on each task's main memory, in bytes. Zero for none.
    #[serde(rename = "memory", skip_serializing_if = "crate::model::size::is_zero")] pub memory: u64,
    #[serde(rename = "array")] pub array: Option<Indices>,
    /// One task for each.
    #[serde(rename = "lines")] pub lines: Option<Vec<String>>,
    /// Higher goes first.
    #[serde(rename = "priority")] pub priority: i32,
    /// Jobs or tasks that must succeed first.
    #[serde(rename = "after")] pub after: Vec<TaskSelector>,
    /// Jobs or tasks that must end first, in any way.
    #[serde(rename = "after_any", skip_serializing_if = "Vec::is_empty")] pub after_any: Vec<TaskSelector>,
    /// Start nothing until the job is released.
    #[serde(rename = "hold", skip_serializing_if = "std::ops::Not::not")] pub hold: bool,
    /// The most tasks that run at once.
    #[serde(rename = "max_concurrent", skip_serializing_if = "Option::is_none")] pub max_concurrent: Option<u32>,
    /// The rest of the job is held once this many tasks have failed.
    #[serde(rename = "max_failures", skip_serializing_if = "Option::is_none")] pub max_failures: Option<u32>,
    /// How many times a task that fails is run again.
    #[serde(rename = "retries")] pub retries: u32,
    #[serde(rename = "time_limit_ms")] pub time_limit_ms: Option<u64>,
    #[serde(rename = "constraints", skip_serializing_if = "Constraints::is_empty")] pub constraints: Constraints,
    /// Sent to each task before its time limit.
    #[serde(rename = "signal", skip_serializing_if = "Option::is_none")] pub signal: Option<WarningSignal>,
    /// Queue it though nothing could ever run it.
    #[serde(rename = "force")] pub force: bool,
    /// Settings that the submitter gave. The core refuses if its own differ.
    #[serde(rename = "settings")] pub settings: BTreeMap<String, String>,
    /// The work tree that it is submitted from.
    #[serde(rename = "git", skip_serializing_if = "Option::is_none")] pub git: Option<GitState>,
    /// A shell command that runs when the job ends, with `GPUDECK_JOB` and `GPUDECK_STATE` set.
    #[serde(rename = "on_end", skip_serializing_if = "Option::is_none")] pub on_end: Option<String>,
    /// Set by the core, for the job that runs another's `on_end`.
    #[serde(skip)] pub on_end_of: Option<JobId>,
    /// Set by a shared core, from who is asking.
    #[serde(skip)] pub user: Option<User>,
    /// Makes it safe to send the submission again: the same key gives the first job's id, and queues nothing. At most
    /// 128 bytes.
    #[serde(rename = "key", skip_serializing_if = "Option::is_none")] pub key: Option<String>,
}

impl Submission {
    /// Has the program use as many threads as cores were asked for.
    pub fn set_threads(&mut self) {
        if let Some(cpus) = self.cpus.filter(|&cpus| cpus > Cores::NONE) {
            self.program.threads = Some(cpus.as_f64().ceil() as u32);
        }
    }
}

/// What to run, and in what surroundings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[rustfmt::skip]
pub struct Program {
    /// The command and its arguments. No shell reads them.
    #[serde(rename = "args")] pub args: Vec<OsText>,
    #[serde(rename = "directory")] pub directory: Option<OsText>,
    /// The submitter's environment, as `NAME=value`. Not used inside containers.
    #[serde(rename = "inherited", deserialize_with = "variables")] pub inherited: Vec<OsText>,
    /// The variables named with `--env`, as `NAME=value`.
    #[serde(rename = "env", deserialize_with = "variables")] pub env: Vec<OsText>,
    /// For `OMP_NUM_THREADS`. The submission's `cpus` replace it.
    #[serde(rename = "threads", skip_serializing_if = "Option::is_none")] pub threads: Option<u32>,
    #[serde(rename = "umask")] pub umask: Option<u32>,
    #[serde(rename = "attributes", skip_serializing_if = "Option::is_none")] pub attributes: Option<ProcessAttributes>,
    /// One task for each combination, in place of an array or lines. `{NAME}` in an argument stands for a value.
    #[serde(rename = "sweep", skip_serializing_if = "Option::is_none")] pub sweep: Option<Sweep>,
    /// Stands for a task's index or line, in place of `{}`.
    #[serde(rename = "placeholder", skip_serializing_if = "Option::is_none")] pub placeholder: Option<String>,
    /// A file that the log is also appended to. `{job}`, `{index}` and parameters are filled in.
    #[serde(rename = "output", skip_serializing_if = "Option::is_none")] pub output: Option<OsText>,
    /// As `output`, for standard error, which then stays out of that file.
    #[serde(rename = "error", skip_serializing_if = "Option::is_none")] pub error: Option<OsText>,
    /// The file that the first argument names, as it was submitted.
    #[serde(rename = "script", skip_serializing_if = "Option::is_none")] pub script: Option<Script>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[rustfmt::skip]
pub struct Script {
    /// The words that go before the script's path.
    #[serde(rename = "interpreter")] pub interpreter: Vec<OsText>,
    #[serde(rename = "text")] pub text: OsText,
    /// Run a copy even where the file still has this text.
    #[serde(rename = "always_copy")] pub always_copy: bool,
    /// Also give each task its ids in Slurm's variables.
    #[serde(rename = "slurm")] pub slurm: bool,
}

/// Reads variables, and leaves out a token that some client has sent along.
fn variables<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<OsText>, D::Error> {
    let mut variables = Vec::<OsText>::deserialize(from)?;
    variables.retain(|variable| !variable.is_token());
    Ok(variables)
}

impl Program {
    /// `args`, to be run as if from this process.
    pub fn here(args: impl IntoIterator<Item = OsString>) -> std::io::Result<Self> {
        let umask = rustix::process::umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
        rustix::process::umask(umask);
        let variables = std::env::vars_os().map(|(name, value)| OsText::variable(name, value));
        Ok(Self {
            args: args.into_iter().map(OsText).collect(),
            directory: Some(OsText(std::env::current_dir()?.into())),
            inherited: variables.filter(|variable| !variable.is_token()).collect(),
            umask: Some(umask.bits()),
            attributes: Some(ProcessAttributes::here()),
            ..Self::default()
        })
    }
}

/// An argument, path or variable. In JSON a string, or an array of bytes where it is not UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OsText(pub OsString);

impl OsText {
    pub fn variable(name: impl Into<OsString>, value: impl AsRef<OsStr>) -> Self {
        let mut text = name.into();
        text.push("=");
        text.push(value);
        Self(text)
    }

    pub fn is_token(&self) -> bool {
        self.name_and_value().is_some_and(|(name, _)| name == TOKEN_VARIABLE)
    }

    /// The two sides of `NAME=value`.
    pub fn name_and_value(&self) -> Option<(&OsStr, &OsStr)> {
        let bytes = self.0.as_bytes();
        let at = memchr::memchr(b'=', bytes).filter(|&at| at > 0)?;
        Some((OsStr::from_bytes(&bytes[..at]), OsStr::from_bytes(&bytes[at + 1..])))
    }
}

impl From<&str> for OsText {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl Serialize for OsText {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0.to_str() {
            Some(text) => to.serialize_str(text),
            None => to.collect_seq(self.0.as_bytes()),
        }
    }
}

impl<'de> Deserialize<'de> for OsText {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        // JSON gives either spelling as bytes. A C string also refuses a NUL, as the kernel would.
        Ok(Self(OsString::from_vec(CString::deserialize(from)?.into_bytes())))
    }
}

impl JsonSchema for OsText {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "OsText".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["string", "array"], "items": {"type": "integer", "minimum": 1, "maximum": 255}})
    }
}
