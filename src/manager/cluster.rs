//! The managers that get executors from a cluster, and the little that they share.

mod kubernetes;
mod program;
mod slurm;
mod yarn;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, Instant};

use super::{Context, Manager};
use crate::config::{Config, ManagerKind};
use crate::model::Error;
use crate::model::text::joined;

/// The most that one call to a cluster may take.
const CALL_LIMIT: Duration = Duration::from_secs(60);

/// Fails only for a fault of set-up. It doesn't speak to the cluster.
pub fn open(config: &Config, context: Context) -> Result<Box<dyn Manager>, Error> {
    Ok(match config.manager {
        ManagerKind::Slurm => Box::new(slurm::Slurm::open(config, context)?),
        ManagerKind::Kubernetes => Box::new(kubernetes::Kubernetes::open(config, context)?),
        ManagerKind::Yarn => Box::new(yarn::Yarn::open(config, context)?),
        ManagerKind::Local => return Err(Error::refused("manager=local is not a cluster")),
    })
}

/// Releases whatever still exists, and waits until nothing does.
fn clear(manager: &mut impl Manager) -> Result<(), String> {
    let mut left = Vec::new();
    let cleared = wait_for(Duration::from_secs(1), || {
        let mut round = || {
            left = manager.poll()?;
            left.iter().try_for_each(|report| manager.release(report.id))
        };
        let outcome = round();
        (outcome.is_err() || left.is_empty()).then_some(outcome)
    });
    cleared.unwrap_or_else(|| Err(format!("still being ended: {}", joined(left.iter().map(|it| &it.origin), ", "))))
}

/// The first answer within `CALL_LIMIT`.
fn wait_for<T>(pause: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        let answer = attempt();
        if answer.is_some() || started.elapsed() > CALL_LIMIT {
            return answer;
        }
        std::thread::sleep(pause);
    }
}

/// The end of a program's output, on one line.
fn tail(text: &str) -> String {
    let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let words = lines[lines.len().saturating_sub(3)..].join("; ");
    words[words.ceil_char_boundary(words.len().saturating_sub(600))..].into()
}

/// The same of a file, or nothing if it can't be read.
fn file_tail(path: &Path) -> String {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(4096)))?;
        file.take(4096).read_to_end(&mut bytes)
    });
    read.map(|_| tail(&String::from_utf8_lossy(&bytes))).unwrap_or_default()
}

/// The parts that say something, as one explanation.
fn join_causes<S: AsRef<str>>(parts: impl IntoIterator<Item = S>) -> String {
    joined(parts.into_iter().map(|part| part.as_ref().trim().to_owned()).filter(|part| !part.is_empty()), ": ")
}

#[cfg(test)]
fn test_context() -> Context {
    Context {
        prefix: "gpudeck-abcd1234".into(),
        url: "https://head:7411".into(),
        token_file: "/home/a b/token".into(),
        binary: "/opt/it's/gpudeck".into(),
        folder: "/home/a b/100%".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_is_one_short_line() {
        assert_eq!(tail("a\nb\r\n\n c \nd\n"), "b; c; d");
        assert_eq!(tail(&format!("{}!", "学".repeat(1000))), format!("{}!", "学".repeat(199)));
    }
}
