//! `completions` and `man`: made from the same tree of commands as `--help`.

use std::path::PathBuf;

use clap::Args;
use clap_complete::Shell;

use super::{Outcome, command, out};
use crate::model::Error;

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck completions bash > ~/.local/share/bash-completion/completions/gpudeck
  gpudeck completions fish > ~/.config/fish/completions/gpudeck.fish")]
pub struct CompletionsArgs {
    /// The shell
    shell: Shell,
}

#[derive(Args)]
#[command(after_help = "Examples:\n  gpudeck man ~/.local/share/man/man1 && man gpudeck-submit")]
pub struct ManArgs {
    /// It is made if it is missing
    folder: PathBuf,
}

pub fn completions(args: CompletionsArgs) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command(), "gpudeck", &mut script);
    out::write(script).map(|()| 0)
}

pub fn man(ManArgs { folder }: ManArgs) -> Outcome {
    let written = std::fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(command(), &folder));
    written.map(|()| 0).map_err(|error| Error::refused(format!("cannot write to {}: {error}", folder.display())))
}
