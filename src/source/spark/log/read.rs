//! Streams a log's lines into an application, and counts what has to be passed over.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, ErrorKind, Read};

use serde::de::IgnoredAny;

use super::events::{Outcome, Recorder};
use super::files::{EventLog, unreadable};
use super::framing::decoded;
use crate::model::Fault;
use crate::model::text::{joined, plural};
use crate::source::spark::app::App;

/// Longer lines are passed over. Only the plans of SQL queries come near it.
const LONGEST_LINE: usize = 64 << 20;
/// With this many bad lines and no event yet, the file is something else.
const MOST_BAD_AT_START: u64 = 100;

/// Tells `progress` of each run of bytes read.
struct Metered<'a, R>(R, &'a dyn Fn(u64));

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).inspect(|&count| self.1(count as u64))
    }
}

#[derive(Default)]
struct Reading {
    recorder: Recorder,
    understood: u64,
    damaged: u64,
    unknown: u64,
    /// A few, as examples.
    unknown_types: BTreeSet<String>,
}

impl Reading {
    fn take(&mut self, line: &[u8]) {
        let line = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line).trim_ascii();
        if line.is_empty() {
            return;
        }
        match self.recorder.record(line) {
            Outcome::Understood => self.understood += 1,
            Outcome::Damaged => self.damaged += 1,
            Outcome::Unknown(name) => {
                self.unknown += 1;
                if self.unknown_types.len() < 3 {
                    self.unknown_types.insert(name);
                }
            }
        }
    }

    /// Whole lines are read where they lie in the buffer. Only one that straddles its edge is copied.
    fn take_all(&mut self, mut text: impl BufRead) -> io::Result<()> {
        let mut begun = Vec::new();
        loop {
            let chunk = text.fill_buf()?;
            if chunk.is_empty() {
                break;
            }
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', chunk) {
                if begun.is_empty() {
                    self.take(&chunk[start..end]);
                } else {
                    begun.extend_from_slice(&chunk[start..end]);
                    self.take(&begun);
                    begun.clear();
                }
                start = end + 1;
            }
            begun.extend_from_slice(&chunk[start..]);
            let length = chunk.len();
            text.consume(length);
            let is_overlong = begun.len() > LONGEST_LINE;
            if self.understood == 0 && (is_overlong || self.damaged > MOST_BAD_AT_START) {
                return Ok(());
            }
            if is_overlong {
                self.damaged += 1;
                begun.clear();
                text.skip_until(b'\n')?;
            }
        }
        // Events are read only as far as needed, so the last one must be checked for its end.
        if !begun.trim_ascii().is_empty() && serde_json::from_slice::<IgnoredAny>(&begun).is_err() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.take(&begun);
        Ok(())
    }
}

impl EventLog {
    /// The application, and a notice of each thing that is missing from it.
    pub(super) fn read(self, progress: &dyn Fn(u64)) -> Result<(App, Vec<String>), Fault> {
        let (mut reading, mut notices) = (Reading::default(), self.notices);
        reading.recorder.app.has_gaps = !notices.is_empty();
        for path in &self.files {
            let file = File::open(path).map_err(|error| unreadable(path, error))?;
            let name = path.file_name().unwrap_or_default().display();
            match decoded(Metered(file, progress)).and_then(|text| reading.take_all(text)) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    return Err(Fault::refused(unreadable(path, error)));
                }
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    notices.push(format!("{name} is cut short; its last, partial event was passed over"));
                }
                Err(error) => notices.push(format!("{name} is damaged ({error}); the rest of it was passed over")),
            }
        }
        if reading.understood == 0 {
            return Err(Fault::refused(format!(
                "{} is not a Spark event log, or has no whole event yet; Spark writes its logs to spark.eventLog.dir",
                self.path.display()
            )));
        }
        if reading.damaged > 0 {
            notices.push(format!("passed over {}", plural(reading.damaged, "damaged line")));
        }
        if reading.unknown > 0 {
            let (count, types) = (plural(reading.unknown, "event"), joined(&reading.unknown_types, ", "));
            notices.push(format!("passed over {count} of unknown type, such as {types}"));
        }
        let mut app = reading.recorder.app;
        if app.ended.is_none() {
            notices.push("the log has no end: its application is still running, or died".into());
        }
        app.close_loose_ends();
        Ok((app, notices))
    }
}
