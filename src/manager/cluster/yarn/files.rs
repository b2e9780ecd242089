//! The two files that the core and its YARN master share. `DesiredState.java` and `ObservedState.java` mirror them.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const DESIRED: &str = "wanted.json";
pub const OBSERVED: &str = "seen.json";
pub const MEMORY: &str = "memory-mb";

/// By YARN's names for resources.
pub type Amounts = BTreeMap<String, i64>;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DesiredState {
    pub name: String,
    pub queue: Option<String>,
    pub label: Option<String>,
    pub staging: Option<String>,
    /// With no container left, the application ends once this file is so old.
    #[serde(rename = "patienceMs")]
    pub idle_timeout_ms: u64,
    pub close: bool,
    pub requests: BTreeMap<u64, Request>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub resources: Amounts,
    pub files: BTreeMap<String, PathBuf>,
    pub command: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObservedState {
    /// `None` once the application has ended.
    pub application: Option<String>,
    pub queue: Option<String>,
    #[serde(rename = "heardAt")]
    pub last_heartbeat_at: i64,
    /// Why the master's last round failed.
    #[serde(rename = "trouble")]
    pub error: Option<String>,
    pub maximum: Amounts,
    pub headroom: Amounts,
    pub entries: BTreeMap<u64, Entry>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub resources: Amounts,
    pub container: Option<String>,
    pub ended_at: Option<i64>,
    pub exit: Option<i32>,
    pub diagnostics: Option<String>,
}

impl DesiredState {
    /// Replaces the file whole. An unchanged file is only touched, which shows that the core is there.
    pub fn write(&self, folder: &Path) -> Result<(), String> {
        let path = folder.join(DESIRED);
        let write = || -> io::Result<()> {
            let text = serde_json::to_vec(self)?;
            if std::fs::read(&path).is_ok_and(|old| old == text) {
                return std::fs::File::open(&path)?.set_modified(SystemTime::now());
            }
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(&text)?;
            draft.as_file().sync_data()?;
            draft.persist(&path)?;
            Ok(())
        };
        write().map_err(|error| format!("cannot write {}: {error}", path.display()))
    }
}

/// A file that is missing reads as empty.
pub fn read<T: DeserializeOwned + Default>(folder: &Path, name: &str) -> Result<T, String> {
    let path = folder.join(name);
    match std::fs::read(&path) {
        Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| {
            format!("{} is damaged ({error}); kill the gpudeck application in YARN, then remove it", path.display())
        }),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}

/// When a master last wrote what it has seen.
pub fn written(folder: &Path) -> Option<SystemTime> {
    std::fs::metadata(folder.join(OBSERVED)).and_then(|file| file.modified()).ok()
}
