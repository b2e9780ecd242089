//! The console's flags.

use std::sync::Arc;

use clap::Args;

use super::{Context, Outcome};
use crate::source::Source;
use crate::tui::{self, Fallback, Options};

#[derive(Args)]
pub struct ConsoleArgs {
    /// Watch only: start nothing and change nothing
    #[arg(long)]
    pub read_only: bool,
}

/// Runs the console until the user quits or a signal ends it, and restores the terminal.
pub async fn show(source: Arc<dyn Source>, args: ConsoleArgs, context: &Context) -> Outcome {
    let terminal = Fallback::detect(|name| std::env::var(name).ok());
    let mut options = Options::load(&context.config()?, &context.home, None, terminal)?;
    options.read_only = args.read_only;
    tui::run(source, options).await.map(|()| 0)
}
