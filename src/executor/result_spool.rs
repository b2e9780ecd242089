//! Results left in a file by an executor or a `run` that had no core to tell.

use std::io::{self, Write};
use std::path::Path;

use crate::link::End;

/// Says whether the results are safe. With no results, the file is removed.
pub fn write(path: &Path, results: &[End]) -> bool {
    let save = || -> io::Result<()> {
        if results.is_empty() {
            return std::fs::remove_file(path).or(Ok(()));
        }
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(&serde_json::to_vec(results)?)?;
        file.as_file().sync_data()?;
        file.persist(path).map(drop).map_err(|failed| failed.error)
    };
    save().inspect_err(|error| tracing::warn!("cannot keep results in {}: {error}", path.display())).is_ok()
}

/// Empty if none were left.
pub fn read(path: &Path) -> Vec<End> {
    std::fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}
