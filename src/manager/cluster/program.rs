//! Running a cluster's own command-line tool, with a time limit.

use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Output};
use std::time::Duration;

use rustix::process::{Signal, set_parent_process_death_signal};

use super::tail;
use crate::model::text::brief;

#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    pub message: String,
    /// It was stopped part of the way through, so what it did is unknown.
    pub cut_short: bool,
}

/// What the command prints, given `input`.
pub fn output(command: Command, input: &str, limit: Duration) -> Result<String, Failure> {
    let name = std::path::Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
    match run(command, input, limit) {
        Ok(Some(output)) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into()),
        Ok(Some(output)) => {
            let words = tail(&String::from_utf8_lossy(&output.stderr));
            let message = if words.is_empty() { format!("{name} ended with {}", output.status) } else { words };
            Err(Failure { message, cut_short: output.status.code().is_none() })
        }
        Ok(None) => Err(Failure { message: format!("{name} gave no answer in {}", brief(limit)), cut_short: true }),
        Err(error) => Err(Failure { message: format!("cannot run {name}: {error}"), cut_short: false }),
    }
}

fn run(mut command: Command, input: &str, limit: Duration) -> io::Result<Option<Output>> {
    let mut file = std::fs::File::from(rustix::fs::memfd_create("input", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(input.as_bytes())?;
    file.rewind()?;
    // A submission that outlived a killed core could land after the next core has taken it as lost.
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.stdin(file).pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let mut command = tokio::process::Command::from(command);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { tokio::time::timeout(limit, command.kill_on_drop(true).output()).await.ok().transpose() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, limit: Duration) -> Result<String, Failure> {
        output(Command::new("sh"), script, limit)
    }

    #[test]
    fn a_failure_has_the_tools_own_words_and_says_whether_it_ran_to_its_end() {
        let failure = |message: &str, cut_short| Err(Failure { message: message.into(), cut_short });
        assert_eq!(shell("echo 7", super::super::CALL_LIMIT), Ok("7\n".into()));
        assert_eq!(shell("echo no >&2; exit 1", super::super::CALL_LIMIT), failure("no", false));
        assert!(shell("kill -9 $$", super::super::CALL_LIMIT).unwrap_err().cut_short);
        assert_eq!(shell("exec sleep 600", Duration::from_millis(20)), failure("sh gave no answer in 0s", true));
    }
}
