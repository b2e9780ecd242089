//! Sending a remote executor's logs to the core, so that they can be read with no shared file system.
//!
//! Logs wait on the executor's own disk through an outage, and go on from where the core left off.
//! A result is sent only once the core has confirmed its logs, so an ended task's log is whole.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use crate::channel::Outbox;
use crate::link::{Blob, FromExecutor};
use crate::model::{LogId, Run};

/// How often the logs of running tasks are looked at.
pub const INTERVAL: Duration = Duration::from_millis(200);
const PIECE: u64 = 256 << 10;

pub struct Shipping {
    folder: PathBuf,
    sent: BTreeMap<LogId, u64>,
    /// Runs whose logs will grow no more, and are not all sent.
    ended: Vec<Run>,
    in_flight: bool,
}

impl Shipping {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, sent: BTreeMap::new(), ended: Vec::new(), in_flight: false }
    }

    pub fn follow(&mut self, run: &Run) {
        self.sent.extend(run.logs().map(|log| (log, 0)));
    }

    pub fn is_following(&self) -> bool {
        !self.sent.is_empty()
    }

    /// Goes on, over a new link, from the sizes that the core has.
    pub fn resume(&mut self, shipped: &[(LogId, u64)]) {
        self.in_flight = false;
        for &(log, size) in shipped {
            self.sent.entry(log).and_modify(|sent| *sent = size);
        }
    }

    pub fn ended(&mut self, run: Run) {
        self.ended.push(run);
    }

    pub fn flushed(&mut self) {
        self.in_flight = false;
    }

    /// Sends a piece of each log, unless the last round is still in flight. Returns the ended runs that had nothing
    /// left to send, each with the reason if some of its output could not be read.
    pub fn ship(&mut self, core: &Outbox<FromExecutor>) -> Vec<(Run, Option<String>)> {
        if self.in_flight {
            return Vec::new();
        }
        let (mut unfinished, mut errors) = (Vec::new(), BTreeMap::new());
        for (&log, sent) in &mut self.sent {
            let mut piece = Vec::new();
            let read = File::open(self.folder.join(log.file())).and_then(|mut file| {
                file.seek(SeekFrom::Start(*sent)).and_then(|_| file.take(PIECE).read_to_end(&mut piece))
            });
            // A task that has printed nothing has no file.
            if let Some(error) = read.err().filter(|error| error.kind() != ErrorKind::NotFound || *sent > 0) {
                errors.insert(log.task, format!("the executor could not read its copy: {error}"));
            }
            let size = piece.len() as u64;
            if size > 0 {
                core.send(FromExecutor::Output { log, offset: *sent, bytes: Blob(piece) });
                *sent += size;
                unfinished.push(log);
            }
        }
        self.in_flight = !unfinished.is_empty();
        if self.in_flight {
            core.send(FromExecutor::Flush);
        }
        let shipped = self.ended.extract_if(.., |run| !run.logs().any(|log| unfinished.contains(&log)));
        shipped.map(|run| (run.clone(), errors.remove(&run.task))).collect()
    }

    /// The core has stored the result, or the run never started, so the copies here can go.
    pub fn remove(&mut self, run: &Run) {
        for log in run.logs() {
            self.sent.remove(&log);
            let _ = std::fs::remove_file(self.folder.join(log.file()));
        }
    }
}
