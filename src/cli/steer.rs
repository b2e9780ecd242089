//! `hold`, `release`, `update` and `rerun`.

use std::ffi::OsString;
use std::time::Duration;

use clap::Args;

use super::targets::Targets;
use super::task::{time_limit, variable};
use super::{Context, Outcome, out, queue};
use crate::api::{Command, JobChanges, Rerun};
use crate::model::{Amount, Cores, Error, Role, TaskSelector};
use crate::source::Source;

#[derive(Args)]
#[command(after_help = "Examples:\n  gpudeck hold 12    until `gpudeck release 12`\n  gpudeck hold --name sweep")]
pub struct HoldArgs {
    #[command(flatten)]
    pub targets: Targets,
}

#[derive(Args)]
#[command(after_help = "Examples:\n  gpudeck release 12

A job that --max-failures held goes on until that many more tasks have failed.")]
pub struct ReleaseArgs {
    #[command(flatten)]
    pub targets: Targets,
}

#[derive(Args)]
struct ChangeArgs {
    /// Stop each task this long after its start, as in 90s, 30m or 2h
    #[arg(long, value_name = "TIME", value_parser = time_limit)]
    time_limit: Option<Duration>,
    /// At most this many of the job's tasks at once; 0 for any number
    #[arg(long, value_name = "N")]
    max_concurrent: Option<u32>,
    /// Hold the rest of the job once this many tasks have failed; 0 for never
    #[arg(long, value_name = "N")]
    max_failures: Option<u32>,
    /// Higher goes first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// The name to show
    #[arg(long)]
    name: Option<String>,
    /// GPUs for each task that has not started
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    gpus: Option<Amount>,
    /// Cores for each task that has not started
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    cpus: Option<Cores>,
    /// Main memory for each task that has not started, as in 32G
    #[arg(long, value_name = "SIZE", value_parser = crate::model::size::parse)]
    mem: Option<u64>,
    /// Run a task that fails up to this many more times
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Even if nothing could ever run its tasks
    #[arg(long)]
    force: bool,
}

impl From<ChangeArgs> for JobChanges {
    fn from(args: ChangeArgs) -> Self {
        let ChangeArgs { time_limit, max_concurrent, max_failures, priority, name, gpus, cpus, mem, retries, force } =
            args;
        let time_limit_ms = time_limit.map(|limit| limit.as_millis().try_into().unwrap_or(u64::MAX));
        Self { name, priority, time_limit_ms, max_concurrent, max_failures, retries, gpus, cpus, memory: mem, force }
    }
}

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck update 12 --time-limit 8h       also for its running tasks
  gpudeck update 12 --max-concurrent 2    running tasks carry on")]
pub struct UpdateArgs {
    /// A job
    id: TaskSelector,
    #[command(flatten)]
    changes: ChangeArgs,
}

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck rerun 12
  gpudeck rerun 12.7 --gpus 2    only that task

The new job has the old one's command, directory, environment and options, but not its dependencies.")]
pub struct RerunArgs {
    /// A job or a task
    id: TaskSelector,
    #[command(flatten)]
    changes: ChangeArgs,
    /// Set a variable
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Start only after these jobs or tasks have succeeded
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    after: Vec<TaskSelector>,
    /// Start only after these have ended, in any way
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    after_any: Vec<TaskSelector>,
    /// Start nothing until `gpudeck release`
    #[arg(long)]
    hold: bool,
    /// Then wait for the job, and exit with 1 unless every task succeeds
    #[arg(long)]
    wait: bool,
}

pub async fn update(args: UpdateArgs, context: &Context) -> Outcome {
    context.send_command(Command::Update { id: args.id, changes: args.changes.into() }).await
}

pub async fn rerun(args: RerunArgs, context: &Context) -> Outcome {
    let RerunArgs { id, changes, env, after, after_any, hold, wait } = args;
    let env = env.into_iter().map(variable).collect::<Result<_, Error>>()?;
    let rerun = Rerun { id, changes: changes.into(), env, after, after_any, hold };
    let client = context.core(Role::Operator).await?;
    let reply = client.act(Command::Rerun(rerun.into())).await?;
    reply.ids.iter().try_for_each(out::line)?;
    if wait { queue::follow(&client, reply.ids.iter().filter_map(|id| id.parse().ok()).collect()).await } else { Ok(0) }
}
