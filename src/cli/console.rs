//! The console's flags, and how it opens.

use std::io::IsTerminal;
use std::sync::Arc;

use clap::Args;

use super::spark::SparkArgs;
use super::survival::Expectation;
use super::{Context, Outcome, launch, snapshot};
use crate::model::Role;
use crate::source::Source;
use crate::tui::{self, Fallback, Options};

#[derive(Args)]
pub struct ConsoleArgs {
    /// Watch only: start nothing and change nothing
    #[arg(long)]
    pub read_only: bool,
}

pub fn has_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stdout().is_terminal()
}

pub async fn open(args: ConsoleArgs, spark: SparkArgs, context: &Context) -> Outcome {
    if !spark.is_given() {
        if args.read_only || context.connect.is_some() {
            // A wrong address or token is better said now than shown as a stale screen.
            context.client(Role::Viewer)?.status().await?;
        } else {
            launch::ensure(context, Expectation::LastsForThisCommand, &[]).await?;
        }
    }
    show(spark.or_core(args.read_only, context).await?, args.read_only, context).await
}

/// Runs the console until the user quits or a signal ends it. With no terminal, prints the text snapshot.
pub async fn show(source: Arc<dyn Source>, read_only: bool, context: &Context) -> Outcome {
    if !has_terminal() {
        return snapshot::print_text(&*source, context).await;
    }
    let terminal = Fallback::detect(|name| std::env::var(name).ok());
    let mut options = Options::load(&context.usable_config()?, &context.preferences(), None, terminal)?;
    options.read_only = read_only;
    tui::run(source, options).await.map(|()| 0)
}
