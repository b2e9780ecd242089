//! From flags to calls.

mod batch;
mod check;
mod console;
mod context;
mod daemon;
mod demo;
mod executor;
mod git;
mod gpu;
mod jar;
mod launch;
mod list;
mod logs;
mod manual;
mod out;
mod pace;
mod placement;
mod queue;
mod script;
mod service;
mod snapshot;
mod spark;
mod steer;
mod survival;
mod sweep;
mod targets;
mod task;
mod usage;
mod visible_devices;
mod why;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::api::Command;
use crate::model::Error;
use context::{Context, Shared};
use targets::Among;

/// A command's exit code, or why it could not be carried out.
type Outcome = Result<u8, Error>;

const EXAMPLES: &str = "\
With no command, gpudeck opens the console, and starts a core if none runs.

Examples:
  gpudeck demo                                        look around, on pretend GPUs
  gpudeck run --gpus 2 -- python train.py             wait for 2 GPUs, then run
  gpudeck submit --gpus 1/2 --array 1-100 -- ./trial.sh {}
  gpudeck --read-only                                 watch, and change nothing
  gpudeck --spark http://driver:4040                  the GPUs of a Spark application

Exit codes: 0 done, 1 the thing asked about failed, 2 refused, 3 the source can't be reached.";

#[derive(Parser)]
#[command(name = "gpudeck", version, about, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    console: console::ConsoleArgs,
    #[command(flatten)]
    spark: spark::SparkArgs,
    #[command(flatten)]
    shared: Shared,
}

/// Scripts call `run` in loops, so it is read without building every other command. Help and
/// errors come from the whole tree.
#[derive(Parser)]
struct RunAlone {
    #[command(flatten)]
    run: task::RunArgs,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Action {
    /// Open the console on a private core with pretend GPUs and small real tasks
    Demo(demo::DemoArgs),
    /// Wait for GPUs, then run a command as if it ran alone
    Run(Box<task::RunArgs>),
    /// Queue a job, and print its id
    Submit(Box<task::SubmitArgs>),
    /// List jobs, or the tasks of one
    #[command(visible_alias = "ls")]
    List(list::ListArgs),
    /// Wait for jobs or tasks to end
    Wait(queue::WaitArgs),
    /// Print the output of a job or a task
    Logs(logs::LogsArgs),
    /// Say why a job or a task waits, or how it ended
    Why(why::WhyArgs),
    /// Stop jobs or tasks
    Cancel(queue::CancelArgs),
    /// Queue again the tasks that failed, were cancelled or were lost
    Retry(queue::RetryArgs),
    /// Queue a new job like an earlier one, and print its id
    Rerun(steer::RerunArgs),
    /// Change a job, also while it runs
    Update(steer::UpdateArgs),
    /// Keep jobs from starting tasks
    Hold(steer::HoldArgs),
    /// Let held jobs go on
    Release(steer::ReleaseArgs),
    /// Set a job's priority
    Priority(queue::PriorityArgs),
    /// Start no new task; running ones carry on
    #[command(after_help = "Examples:\n  gpudeck pause    until `gpudeck resume`, also across a restart")]
    Pause,
    /// Start tasks again after a pause
    #[command(after_help = "Examples:\n  gpudeck resume")]
    Resume,
    /// Print the state, with no terminal
    Snapshot(snapshot::SnapshotArgs),
    /// Show GPU-hours held and really used, by user
    Usage(usage::UsageArgs),
    /// List GPUs, or take one out of use
    #[command(subcommand)]
    Gpu(gpu::GpuAction),
    /// Request, kill, drain, list or start executors
    #[command(subcommand)]
    Executor(executor::ExecutorAction),
    /// Start, stop or look at the scheduler's process
    #[command(subcommand)]
    Core(daemon::CoreAction),
    /// Check the resource settings against this host, with nothing started
    Check(check::CheckArgs),
    /// Print this host's addresses as a Spark discovery script would
    Discover(check::DiscoverArgs),
    /// Show each setting in force and where it came from
    Settings(check::ListArgs),
    /// Build the YARN master's jar or the Spark plugin's
    Jar(jar::JarArgs),
    /// Print a shell's completion script
    Completions(manual::CompletionsArgs),
    /// Write the man pages to a folder
    Man(manual::ManArgs),
}

/// Runs a command's I/O on this thread alone, which starts fastest.
fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    // Fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::failed)?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

fn dispatch(cli: Cli) -> Outcome {
    let context = &Context::new(cli.shared)?;
    let Some(action) = cli.action else { return block_on(console::open(cli.console, cli.spark, context)) };
    if cli.console.read_only || cli.spark.is_given() {
        return Err(Error::refused("--read-only and --spark are for the console; give --spark after `snapshot`"));
    }
    match action {
        Action::Demo(args) => block_on(demo::run(args, context.on_this_host("demo")?)),
        Action::Run(args) => Ok(task::run(*args, context)),
        Action::Submit(args) => block_on(task::submit(*args, context)),
        Action::List(args) => block_on(list::list(args, context)),
        Action::Wait(args) => block_on(queue::wait(args, context)),
        Action::Logs(args) => block_on(logs::print(args, context)),
        Action::Why(args) => block_on(why::why(args, context)),
        Action::Cancel(args) => block_on(args.targets.send(Among::Unfinished, |ids| Command::Cancel { ids }, context)),
        Action::Retry(args) => block_on(args.targets.send(Among::Unsuccessful, |ids| Command::Retry { ids }, context)),
        Action::Hold(args) => block_on(args.targets.send(Among::Unfinished, |ids| Command::Hold { ids }, context)),
        Action::Release(args) => {
            block_on(args.targets.send(Among::Unfinished, |ids| Command::Release { ids }, context))
        }
        Action::Update(args) => block_on(steer::update(args, context)),
        Action::Rerun(args) => block_on(steer::rerun(args, context)),
        Action::Gpu(action) => block_on(gpu::run(action, context)),
        Action::Priority(queue::PriorityArgs { id, priority }) => {
            block_on(context.send_command(Command::Prioritise { id, priority }))
        }
        Action::Pause => block_on(context.send_command(Command::Pause { paused: true })),
        Action::Resume => block_on(context.send_command(Command::Pause { paused: false })),
        Action::Snapshot(args) => snapshot::run(args, context),
        Action::Usage(args) => block_on(usage::print(args, context)),
        Action::Executor(action) => executor::run(action, context),
        Action::Core(action) => block_on(daemon::run(action, context)),
        Action::Check(args) => check::check(args, context.on_this_host("check")?),
        Action::Discover(args) => check::discover(args, context.on_this_host("discover")?),
        Action::Settings(args) => check::list(args, context),
        Action::Jar(args) => jar::build(args),
        Action::Completions(args) => manual::completions(args),
        Action::Man(args) => manual::man(args),
    }
}

fn print_error(error: &Error) {
    out::note(format_args!("gpudeck: {error}"));
}

/// For the daemons, whose standard error is their log.
fn init_logging() {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false).init();
}

/// The tree of commands and flags.
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

pub fn main() -> ExitCode {
    let mut args = std::env::args_os().skip(1).peekable();
    let alone = args.peek().is_some_and(|first| first == "run").then(|| RunAlone::try_parse_from(args));
    let outcome = match alone {
        Some(Ok(RunAlone { run, shared })) => Context::new(shared).map(|context| task::run(run, &context)),
        _ => dispatch(Cli::parse()),
    };
    ExitCode::from(outcome.inspect_err(print_error).unwrap_or_else(|error| error.exit_code()))
}
