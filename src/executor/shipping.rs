//! Sending a remote executor's logs to the core, so that they can be read with no shared file system.
//!
//! Logs wait on the executor's own disk through an outage, and go on from where the core left off.
//! A result is sent only once the core has confirmed its logs, so an ended task's log is whole.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use crate::channel::Outbox;
use crate::link::{Blob, End, FromExecutor};
use crate::model::{LogId, Run};

/// How often the logs of running tasks are looked at.
pub const PACE: Duration = Duration::from_millis(200);
const PIECE: u64 = 256 << 10;

#[derive(Default)]
pub struct Shipping {
    /// `None` for a local executor, which writes straight to the core's folder.
    folder: Option<PathBuf>,
    sent: BTreeMap<LogId, u64>,
    held: Vec<End>,
    in_flight: bool,
}

impl Shipping {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, ..Self::default() }
    }

    pub fn follow(&mut self, run: &Run) {
        self.sent.extend(run.logs().filter(|_| self.folder.is_some()).map(|log| (log, 0)));
    }

    pub fn is_following(&self) -> bool {
        !self.sent.is_empty()
    }

    pub fn resume(&mut self, shipped: &[(LogId, u64)]) {
        shipped.iter().for_each(|(log, size)| _ = self.sent.entry(*log).and_modify(|sent| *sent = *size));
    }

    /// Keeps a result back until its logs are sent. Returns it if they need no sending.
    pub fn hold(&mut self, end: End) -> Option<End> {
        if self.folder.is_none() {
            return Some(end);
        }
        self.held.push(end);
        None
    }

    pub fn held(&self) -> impl Iterator<Item = &Run> {
        self.held.iter().map(|end| &end.run)
    }

    /// Sends a piece of each log, unless the last round is still in flight. Returns the results that
    /// had nothing left to send.
    pub fn ship(&mut self, core: &Outbox<FromExecutor>, link_is_clear: bool) -> Vec<End> {
        self.in_flight &= !link_is_clear;
        let Some(folder) = self.folder.as_ref().filter(|_| !self.in_flight) else { return Vec::new() };
        let mut unfinished = Vec::new();
        for (&log, sent) in &mut self.sent {
            let mut piece = Vec::new();
            // A task that has printed nothing has no file.
            let _ = File::open(folder.join(log.file())).and_then(|mut file| {
                file.seek(SeekFrom::Start(*sent)).and_then(|_| file.take(PIECE).read_to_end(&mut piece))
            });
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
        self.held.extract_if(.., |end| !end.run.logs().any(|log| unfinished.contains(&log))).collect()
    }

    /// The core has stored the result, so the copies here can go.
    pub fn forget(&mut self, run: &Run) {
        let Some(folder) = &self.folder else { return };
        for log in run.logs() {
            self.sent.remove(&log);
            let _ = std::fs::remove_file(folder.join(log.file()));
        }
    }
}
