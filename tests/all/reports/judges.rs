//! Other people's readers of our formats.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::harness::Ran;

pub const SCHEMA_FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/snapshot.schema.json");

/// What the published schema has against a document.
pub fn schema_faults(document: &Value) -> Option<String> {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    let schema = compiler.compile(SCHEMA_FILE, &mut schemas).unwrap();
    schemas.validate(document, schema).err().map(|error| format!("{error:#}"))
}

#[track_caller]
pub fn promtool_accepts(metrics: &str) {
    let mut command = Command::new("promtool");
    command.args(["check", "metrics"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("promtool on PATH; Debian has it in `prometheus`");
    child.stdin.take().unwrap().write_all(metrics.as_bytes()).unwrap();
    Ran::from(child.wait_with_output().unwrap()).ok();
}

/// The header, then the rows. Rows of unequal length are an error.
pub fn records(csv: impl AsRef<[u8]>) -> Vec<Vec<String>> {
    csv::ReaderBuilder::new().has_headers(false).from_reader(csv.as_ref()).deserialize().map(Result::unwrap).collect()
}

#[track_caller]
pub fn is_plain(text: &str) {
    assert!(!text.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'), "{text:?}");
}
