//! The order in which a task wrote to its two streams, over all of its attempts.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::api::LogOrder;
use crate::model::{LogFile, LogId, LogMark, TaskId};

const MARKS_AT_ONCE: u64 = 50_000;

/// The marks from number `from` on. An attempt with no file of marks, as in a log of 0.1.0, has its errors last.
pub fn read(folder: &Path, task: TaskId, attempts: u32, from: u64) -> io::Result<LogOrder> {
    let mut order = LogOrder { next: from, complete: true, ..LogOrder::default() };
    let (mut start, mut skip) = (LogMark::default(), from);
    for attempt in 1..=attempts {
        let path = |stream: LogFile| folder.join(LogId { task, attempt, stream }.file());
        let size = |file: LogFile| path(file).metadata().map_or(0, |file| file.len());
        // Sizes come first, since a mark is written before the bytes that follow it.
        let own = LogMark { stdout: size(LogFile::Stdout), stderr: size(LogFile::Stderr) };
        let stored = size(LogFile::Order) / LogMark::SIZE as u64;
        let place = |mark: LogMark| LogMark {
            stdout: start.stdout + mark.stdout.min(own.stdout),
            stderr: start.stderr + mark.stderr.min(own.stderr),
        };
        let unread = stored.saturating_sub(skip);
        let count = unread.min(MARKS_AT_ONCE.saturating_sub(order.marks.len() as u64));
        if count > 0 {
            let mut bytes = vec![0; count as usize * LogMark::SIZE];
            File::open(path(LogFile::Order))?.read_exact_at(&mut bytes, skip * LogMark::SIZE as u64)?;
            order.marks.extend(bytes.as_chunks().0.iter().map(LogMark::from_bytes).map(place));
            order.next += count;
        }
        if count < unread {
            return Ok(LogOrder { has_more: true, complete: false, ..order });
        }
        // An attempt's end is a mark too. The last attempt's may yet move, so it is sent each time.
        start = place(own);
        if skip <= stored {
            order.marks.push(start);
            order.next += u64::from(attempt < attempts);
        }
        skip = skip.saturating_sub(stored + 1);
    }
    Ok(order)
}
