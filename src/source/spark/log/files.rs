//! From a path to the files of one application's log, in the order written.

use std::path::{Path, PathBuf};

use crate::model::Error;
use crate::model::text::{joined, plural};

/// How the logs in `spark.eventLog.dir` begin: a rolling log, then each manager's application ids.
const LOG_NAMES: [&str; 6] = ["eventlog_v2_", "app-", "application_", "local-", "spark-", "driver-"];

/// An event log that was found and is not read yet.
pub struct EventLog {
    pub(super) path: PathBuf,
    pub(super) files: Vec<PathBuf>,
    /// What the file names tell of events that are gone.
    pub(super) notices: Vec<String>,
}

pub(super) fn unreadable(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::unreachable(format!("cannot read the event log {}: {error}", path.display()))
}

impl EventLog {
    /// `path` is a log file, a rolling log's folder, or a folder of logs, from which `application` picks one.
    pub fn find(path: &Path, application: Option<&str>) -> Result<Self, Error> {
        if !path.metadata().map_err(|error| unreadable(path, error))?.is_dir() {
            return Ok(Self { path: path.into(), files: vec![path.into()], notices: Vec::new() });
        }
        let entries = path.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries = entries.map_err(|error| unreadable(path, error))?;
        let mut names: Vec<String> = entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        if let Some(rolling) = Self::rolling(path, &names) {
            return Ok(rolling);
        }
        names.retain(|name| {
            LOG_NAMES.iter().any(|start| name.starts_with(start)) && application.is_none_or(|id| is_log_of(name, id))
        });
        match names.as_slice() {
            [only] => Self::find(&path.join(only), None),
            [] => {
                let of = application.map_or_else(String::new, |id| format!(" of {id}"));
                Err(Error::refused(format!("{} holds no Spark event log{of}; name the log itself", path.display())))
            }
            _ => Err(Error::refused(format!(
                "{} holds {} event logs; name one, such as {}",
                path.display(),
                names.len(),
                joined(names.iter().rev().take(3), " or ")
            ))),
        }
    }

    /// The parts are `events_N_APP`. One that ends in `.compact` stands in for all up to its number.
    fn rolling(path: &Path, names: &[String]) -> Option<Self> {
        let number = |name: &str| name.strip_prefix("events_")?.split('_').next()?.parse::<u32>().ok();
        let mut parts: Vec<(u32, bool, &String)> = (names.iter().filter(|name| !name.ends_with(".inprogress")))
            .filter_map(|name| Some((number(name)?, name.ends_with(".compact"), name)))
            .collect();
        parts.sort();
        let compacted = parts.iter().rposition(|&(_, is_compact, _)| is_compact);
        parts.drain(..compacted.unwrap_or(0));
        parts.dedup_by_key(|part| part.0);
        let first = if compacted.is_some() { parts.first()?.0 } else { 1 };
        let missing = (u64::from(parts.last()?.0) + 1).saturating_sub(u64::from(first) + parts.len() as u64);
        let notices = [
            compacted.map(|_| "Spark has compacted this log: its earlier tasks and executors are gone".into()),
            (missing > 0).then(|| format!("this rolling log lacks {}", plural(missing, "file"))),
        ];
        Some(Self {
            path: path.into(),
            files: parts.iter().map(|(_, _, name)| path.join(name)).collect(),
            notices: notices.into_iter().flatten().collect(),
        })
    }

    /// In bytes on disk.
    pub fn size(&self) -> u64 {
        self.files.iter().filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
    }
}

/// After the id may come an attempt (`_1`) and extensions.
fn is_log_of(name: &str, id: &str) -> bool {
    let rest = name.trim_start_matches(LOG_NAMES[0]).strip_prefix(id);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '_']))
}
