//! `executor`: what the console's keys do, and the executor's own processes.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};

use super::out::{self, Format};
use super::{Context, Outcome, block_on};
use crate::api::{Command, Selection};
use crate::config::Home;
use crate::executor::{self, Remote, Setup};
use crate::model::text::{plural, some_of};
use crate::model::{Code, Error, ExecutorId, Role, TaskState};
use crate::source::Source;
use crate::{process, report};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum ExecutorAction {
    /// Ask for more executors, and print the requests' ids
    #[command(after_help = "Examples:\n  gpudeck executor request\n  gpudeck executor request 2 --gpus 4")]
    Request {
        /// How many
        #[arg(value_name = "N", default_value_t = 1)]
        count: u32,
        /// GPUs for each [default: executor.resource.gpu.amount]
        #[arg(long, value_name = "G")]
        gpus: Option<u32>,
    },
    /// Set how many executors are wanted. A lower target kills no task
    #[command(
        after_help = "Examples:\n  gpudeck executor target 4\n  gpudeck executor target 0    each goes when it is idle"
    )]
    Target {
        /// How many
        #[arg(value_name = "N")]
        count: u32,
    },
    /// End executors, and lower the target
    #[command(after_help = "Examples:
  gpudeck executor kill 3                      asks, or refuses, if tasks would die
  gpudeck executor kill 3 --force --replace")]
    Kill {
        /// Executors
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
        /// Even if tasks would die
        #[arg(long)]
        force: bool,
        /// Keep the target, so that another takes its place
        #[arg(long)]
        replace: bool,
    },
    /// Let executors finish their tasks and exit, and lower the target
    #[command(after_help = "Examples:\n  gpudeck executor drain 2 3")]
    Drain {
        /// Executors
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
    },
    /// Take requests back, and lower the target
    #[command(after_help = "Examples:\n  gpudeck executor withdraw r4")]
    Withdraw {
        /// Requests
        #[arg(value_name = "REQUEST", required = true)]
        ids: Vec<String>,
    },
    /// List the executors and the requests
    #[command(after_help = "Examples:\n  gpudeck executor list\n  gpudeck executor list --format json")]
    List {
        /// How to print the result
        #[arg(long, value_enum, default_value = "text")]
        format: Format,
    },
    /// Be an executor of the core that --connect names, with this host's GPUs
    Start(StartArgs),
    #[command(hide = true)]
    Local { id: ExecutorId, state: PathBuf },
    #[command(hide = true)]
    Supervisor,
}

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck executor start --connect https://box:7411 --token-file executor.token
  CUDA_VISIBLE_DEVICES=2,3 gpudeck executor start --connect https://box:7411 --token-file executor.token")]
pub struct StartArgs {
    /// Take the addresses from this Spark resources file
    #[arg(long, value_name = "FILE")]
    resources_file: Option<PathBuf>,
    /// The host name to show [default: this host's]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// How long it will live; it gets no task with a longer time limit
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    lifetime: Option<Duration>,
    /// Where logs wait until the core has them [default: the temporary folder]
    #[arg(long, value_name = "FOLDER")]
    log_dir: Option<PathBuf>,
    /// Its devices are numbered for it alone, as in a container or under Slurm's cgroups
    #[arg(long)]
    isolated: bool,
    /// Give tasks this process's directory and environment, not the submitter's
    #[arg(long)]
    container: bool,
    /// The request that it answers; managers give this
    #[arg(long, value_name = "ID")]
    request: Option<ExecutorId>,
}

pub fn run(action: ExecutorAction, context: &Context) -> Outcome {
    match action {
        ExecutorAction::Request { count, gpus } => block_on(async {
            let reply = context.core(Role::Operator).await?.act(Command::Request { count, gpus }).await?;
            out::note(reply.message);
            reply.ids.iter().try_for_each(out::line).map(|()| 0)
        }),
        ExecutorAction::Target { count } => block_on(context.send_command(Command::Target { count })),
        ExecutorAction::Kill { ids, force, replace } => block_on(async {
            let kill = |force: bool| context.send_command(Command::Kill { ids: ids.clone(), force, replace });
            match kill(force).await {
                Err(error) if error.code == Code::TasksWouldDie && is_confirmed(&ids, context).await? => {
                    kill(true).await
                }
                outcome => outcome,
            }
        }),
        ExecutorAction::Drain { ids } => block_on(context.send_command(Command::Drain { ids })),
        ExecutorAction::Withdraw { ids } => block_on(context.send_command(Command::Withdraw { ids })),
        ExecutorAction::List { format } => block_on(list(format, context)),
        ExecutorAction::Start(args) => block_on(async { serve(join(args, context).await?).await }),
        ExecutorAction::Local { id, state } => block_on(async { serve(Setup::local(id, Home::at(&state))?).await }),
        ExecutorAction::Supervisor => {
            process::take_input().and_then(executor::supervisor::serve).map_err(Error::failed)?;
            Ok(0)
        }
    }
}

fn running_tasks() -> Selection {
    Selection { limit: Selection::ALL, state: Some(TaskState::Running), history: Some(0), ..Selection::default() }
}

/// On a terminal, asks whether the tasks on these executors may die.
async fn is_confirmed(executors: &[String], context: &Context) -> Result<bool, Error> {
    if !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() {
        return Ok(false);
    }
    let ids: Vec<String> = executors.iter().flat_map(|id| id.parse()).map(|id: ExecutorId| id.to_string()).collect();
    let mut tasks = context.client(Role::Operator)?.snapshot(running_tasks()).await?.tasks;
    tasks.retain(|task| task.executor.as_ref().is_some_and(|executor| ids.contains(executor)));
    let (count, which) = (plural(tasks.len(), "task"), some_of(tasks.iter().map(|task| &task.id)));
    let mut answer = String::new();
    let asked = write!(std::io::stderr(), "{count} would die ({which}). Kill anyway? [y/N] ")
        .and_then(|()| std::io::stdin().read_line(&mut answer));
    Ok(asked.is_ok() && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

async fn list(format: Format, context: &Context) -> Outcome {
    let snapshot = context.core(Role::Viewer).await?.snapshot(running_tasks()).await?;
    match format {
        Format::Text => out::write(report::executors(&snapshot))?,
        Format::Json => out::json(&serde_json::json!({
            "target": snapshot.summary.target, "executors": snapshot.executors, "requests": snapshot.requests,
        }))?,
    }
    Ok(0)
}

async fn join(args: StartArgs, context: &Context) -> Result<Setup, Error> {
    let StartArgs { resources_file, host, lifetime, log_dir, isolated, container, request } = args;
    if context.connect.is_none() {
        return Err(Error::refused("give --connect URL; `gpudeck core status` shows it when core.listen is set"));
    }
    // A manager's executor may share the core's home, and must not read its settings a second time.
    let settings = if request.is_some() { context.flag_settings()? } else { context.config()?.given() };
    let flags = Remote { request, settings, resources_file, host, lifetime, isolated, container, log_dir };
    Setup::remote(context.client(Role::Executor)?, flags).await
}

async fn serve(setup: Setup) -> Outcome {
    super::init_logging();
    process::take_name("gpudeck-exec");
    executor::serve(setup).await.map(|()| 0)
}
