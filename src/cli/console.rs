//! The console's flags, and the choice of what it and `snapshot` show.

use std::io::IsTerminal;
use std::sync::Arc;

use clap::Args;

use super::spark::SparkArgs;
use super::{Context, Outcome, launch, snapshot};
use crate::model::{Error, Role};
use crate::source::Source;
use crate::tui::{self, Fallback, Options};

#[derive(Args)]
pub struct ConsoleArgs {
    /// Watch only: start nothing and change nothing
    #[arg(long)]
    pub read_only: bool,
}

/// Starts nothing.
pub async fn source(spark: &SparkArgs, read_only: bool, context: &Context) -> Result<Arc<dyn Source>, Error> {
    if spark.is_given() && context.connect.is_some() {
        return Err(Error::refused("give --spark or --connect, not both"));
    }
    if let Some(spark) = spark.open().await? {
        return Ok(spark);
    }
    let role = if read_only { Role::Viewer } else { Role::Operator };
    Ok(Arc::new(context.core(role).await?.read_only(read_only)))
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
            launch::ensure(context).await?;
        }
    }
    show(source(&spark, args.read_only, context).await?, args.read_only, context).await
}

/// Runs the console until the user quits or a signal ends it. With no terminal, prints the text snapshot.
pub async fn show(source: Arc<dyn Source>, read_only: bool, context: &Context) -> Outcome {
    if !has_terminal() {
        return snapshot::print_text(&*source, context).await;
    }
    let terminal = Fallback::detect(|name| std::env::var(name).ok());
    let mut options = Options::load(&context.config()?, &context.home, None, terminal)?;
    options.read_only = read_only;
    tui::run(source, options).await.map(|()| 0)
}
