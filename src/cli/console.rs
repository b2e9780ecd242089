//! The console's flags.

use std::sync::Arc;

use clap::Args;

use super::{Context, Outcome};
use crate::model::Fault;
use crate::source::Source;

#[derive(Args)]
pub struct ConsoleArgs {
    /// Watch only: start nothing and change nothing
    #[arg(long)]
    pub read_only: bool,
}

/// Runs the console until the user quits or a signal ends it, and restores the terminal.
pub async fn show(_source: Arc<dyn Source>, _args: ConsoleArgs, _context: &Context) -> Outcome {
    Err(Fault::refused("the console is not built yet"))
}
