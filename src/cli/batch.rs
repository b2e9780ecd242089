//! The options of `submit` that say where a job runs from, where its output goes and who is told of its end.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::api::{OsText, Submission};
use crate::model::Error;

const HEADING: &str = "Code and output";

#[derive(Args)]
pub struct BatchArgs {
    /// Also append the log to this file. {job}, {index} and parameters are filled in
    #[arg(long, value_name = "PATH", help_heading = HEADING)]
    output: Option<OsString>,
    /// As --output, for standard error alone
    #[arg(long, value_name = "PATH", help_heading = HEADING)]
    error: Option<OsString>,
    /// Run this shell command when the job ends, with GPUDECK_JOB and GPUDECK_STATE set
    #[arg(long, value_name = "COMMAND", value_parser = NonEmptyStringValueParser::new(), help_heading = HEADING)]
    on_end: Option<String>,
    /// Run from a copy of the git work tree as it is now
    #[arg(long, help_heading = HEADING)]
    pub freeze: bool,
    /// Run in this directory
    #[arg(long, value_name = "DIR", help_heading = HEADING)]
    chdir: Option<PathBuf>,
}

impl BatchArgs {
    pub fn apply(self, submission: &mut Submission) -> Result<(), Error> {
        let program = &mut submission.program;
        for (flag, path) in [("--output", &self.output), ("--error", &self.error)] {
            if path.as_ref().is_some_and(|path| path.is_empty() || path.as_encoded_bytes().ends_with(b"/")) {
                return Err(Error::refused(format!("{flag} needs a file's name, as in logs/{{job}}.{{index}}.log")));
            }
        }
        (program.output, program.error) = (self.output.map(OsText), self.error.map(OsText));
        if let Some(directory) = self.chdir {
            let refuse = |error| Error::refused(format!("--chdir {}: {error}", directory.display()));
            let directory = directory.join(".").canonicalize().map_err(refuse)?;
            program.inherited.push(OsText::variable("PWD", &directory));
            program.directory = Some(OsText(directory.into()));
        }
        submission.on_end = self.on_end;
        Ok(())
    }
}
