//! Streams a log's lines into an application, and counts what has to be passed over.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::sync::mpsc::{SyncSender, sync_channel};

use serde::de::IgnoredAny;

use super::events::{Outcome, Recorder};
use super::files::{EventLog, unreadable};
use super::framing::decoded;
use crate::model::Error;
use crate::model::text::{joined, plural};
use crate::source::spark::app::App;

const CHUNK: usize = 256 << 10;
/// Longer lines are passed over. Only the plans of SQL queries come near it.
const LONGEST_LINE: usize = 64 << 20;
/// With this many bad lines and no event yet, the file is something else.
const MOST_BAD_AT_START: u64 = 100;

/// Tells `progress` of each run of bytes read.
struct CountingReader<'a, R>(R, &'a (dyn Fn(u64) + Sync));

impl<R: Read> Read for CountingReader<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).inspect(|&count| self.1(count as u64))
    }
}

/// The line that the last chunk ended in.
#[derive(Default)]
enum PartialLine {
    #[default]
    Nothing,
    Line(Vec<u8>),
    Overlong,
}

#[derive(Default)]
struct Reading {
    recorder: Recorder,
    partial: PartialLine,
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

    /// Whole lines are read where they lie. Only one that straddles two chunks is copied.
    fn take_chunk(&mut self, chunk: &[u8]) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', chunk) {
            match std::mem::take(&mut self.partial) {
                PartialLine::Nothing => self.take(&chunk[start..end]),
                PartialLine::Line(head) => self.take(&[&head, &chunk[start..end]].concat()),
                PartialLine::Overlong => self.damaged += 1,
            }
            start = end + 1;
        }
        let rest = &chunk[start..];
        match &mut self.partial {
            PartialLine::Nothing => self.partial = PartialLine::Line(rest.into()),
            PartialLine::Line(head) if head.len() < LONGEST_LINE => head.extend_from_slice(rest),
            partial => *partial = PartialLine::Overlong,
        }
    }

    fn is_not_a_log(&self) -> bool {
        self.understood == 0 && (self.damaged > MOST_BAD_AT_START || matches!(self.partial, PartialLine::Overlong))
    }

    /// Unpacking takes about as long as parsing, so it has a thread of its own.
    fn take_file(&mut self, file: impl Read + Send) -> io::Result<()> {
        let (sender, chunks) = sync_channel(4);
        self.partial = PartialLine::Nothing;
        std::thread::scope(|scope| {
            let unpacker = scope.spawn(move || unpack(file, &sender));
            for chunk in chunks {
                self.take_chunk(&chunk);
                if self.is_not_a_log() {
                    break;
                }
            }
            unpacker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        match std::mem::take(&mut self.partial) {
            PartialLine::Nothing => {}
            // Events are parsed only as far as needed, so a last one with no newline must be checked for its end.
            PartialLine::Line(last)
                if last.trim_ascii().is_empty() || serde_json::from_slice::<IgnoredAny>(&last).is_ok() =>
            {
                self.take(&last);
            }
            _ => return Err(ErrorKind::UnexpectedEof.into()),
        }
        Ok(())
    }
}

/// Sends a file's text up to its end or its first fault, or until nobody listens.
fn unpack(file: impl Read, chunks: &SyncSender<Vec<u8>>) -> io::Result<()> {
    let mut text = decoded(file)?;
    loop {
        let mut chunk = Vec::with_capacity(CHUNK);
        let read = text.by_ref().take(CHUNK as u64).read_to_end(&mut chunk);
        if chunks.send(chunk).is_err() || read? < CHUNK {
            return Ok(());
        }
    }
}

impl EventLog {
    /// The application, and a notice of each thing that is missing from it.
    pub(super) fn read(self, progress: &(dyn Fn(u64) + Sync)) -> Result<(App, Vec<String>), Error> {
        let (mut reading, mut notices) = (Reading::default(), self.notices);
        reading.recorder.app.has_gaps = !notices.is_empty();
        for path in &self.files {
            let file = File::open(path).map_err(|error| unreadable(path, error))?;
            let name = path.file_name().unwrap_or_default().display();
            match reading.take_file(CountingReader(file, progress)) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    return Err(Error::refused(unreadable(path, error)));
                }
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    notices.push(format!("{name} is cut short; its last, partial event was passed over"));
                }
                Err(error) => notices.push(format!("{name} is damaged ({error}); the rest of it was passed over")),
            }
        }
        if reading.understood == 0 {
            return Err(Error::refused(format!(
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
        app.end_unfinished();
        Ok((app, notices))
    }
}
