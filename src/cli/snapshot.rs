//! `snapshot`: the state, with no terminal.

use clap::Args;

use super::{Context, Outcome};
use crate::model::Fault;
use crate::source::Source;

/// Print the state, with no terminal
#[derive(Args)]
pub struct SnapshotArgs {}

pub fn run(_args: SnapshotArgs, _context: &Context) -> Outcome {
    Err(Fault::refused("snapshot is not built yet"))
}

/// What `gpudeck` prints when it has no terminal.
pub async fn print_text(_source: &dyn Source, _context: &Context) -> Outcome {
    Err(Fault::refused("snapshot is not built yet"))
}
