//! From flags to calls.

mod check;
mod console;
mod out;
mod snapshot;
mod source;
mod spark;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::config::Home;
use crate::model::Fault;

/// A command's exit code, or why it could not be carried out.
type Outcome = Result<u8, Fault>;

#[derive(Parser)]
#[command(name = "gpudeck", version, about)]
struct Cli {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    console: console::ConsoleArgs,
    #[command(flatten)]
    source: source::SourceArgs,
    #[command(flatten)]
    settings: SettingsArgs,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Settings")]
struct SettingsArgs {
    /// Read this TOML file in place of config.toml
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Read a Spark properties file, such as spark-defaults.conf
    #[arg(long, global = true, value_name = "FILE")]
    properties_file: Option<PathBuf>,
    /// Set one key
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    conf: Vec<String>,
}

#[derive(Subcommand)]
enum Action {
    Snapshot(snapshot::SnapshotArgs),
    Check(check::CheckArgs),
    Discover(check::DiscoverArgs),
    Settings(check::ListArgs),
}

/// What every command is given.
struct Context {
    home: Home,
    settings: SettingsArgs,
}

/// Runs a command's I/O on this thread alone, which starts fastest.
fn block_on<T>(work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Fault::failed)?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

fn dispatch(cli: Cli) -> Outcome {
    let context = Context { home: Home::find()?, settings: cli.settings };
    match cli.action {
        None => block_on(async { console::show(cli.source.open(&context).await?, cli.console, &context).await }),
        Some(Action::Snapshot(args)) => snapshot::run(args, &context),
        Some(Action::Check(args)) => check::check(args, &context),
        Some(Action::Discover(args)) => check::discover(args, &context),
        Some(Action::Settings(args)) => check::list(args, &context),
    }
}

pub fn main() -> ExitCode {
    // Fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    ExitCode::from(dispatch(Cli::parse()).unwrap_or_else(|fault| {
        out::note(format_args!("gpudeck: {fault}"));
        fault.exit_code()
    }))
}
