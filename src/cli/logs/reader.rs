//! Reading a task's two streams from the core, in the order in which they were written.

use std::collections::VecDeque;
use std::ops::Range;

use crate::api::{LogChunk, LogOrder, LogOrderQuery, LogQuery, limits};
use crate::cli::queue::retry_while_unreachable;
use crate::model::{Error, LogMark, Stream, TaskId};
use crate::source::Source;
use crate::source::core::Client;

/// How much is fetched at a time in the search for the last lines.
const BACKWARD_STEP: u64 = 64 << 10;

/// Bytes of one stream that were written with none of the other between them.
struct Segment {
    stream: Stream,
    range: Range<u64>,
}

pub struct Reader<'a> {
    client: &'a Client,
    task: TaskId,
    streams: &'a [Stream],
    unread: VecDeque<Segment>,
    /// Where the last segment that is known ends.
    known: LogMark,
    /// What was fetched last of each stream.
    windows: [LogChunk; 2],
    /// The core's last answer, without its marks.
    pub status: LogOrder,
}

impl<'a> Reader<'a> {
    pub fn new(client: &'a Client, task: TaskId, streams: &'a [Stream]) -> Self {
        let (unread, known, windows, status) = Default::default();
        Self { client, task, streams, unread, known, windows, status }
    }

    /// Learns what has been written since the last call.
    pub async fn refresh(&mut self) -> Result<(), Error> {
        loop {
            let query = LogOrderQuery { task: self.task.to_string(), from: self.status.next };
            self.status = retry_while_unreachable(async || self.client.get(&["log-order"], &query).await).await?;
            for mark in std::mem::take(&mut self.status.marks) {
                let ends = [
                    (Stream::Stdout, &mut self.known.stdout, mark.stdout),
                    (Stream::Stderr, &mut self.known.stderr, mark.stderr),
                ];
                for (stream, known, end) in ends {
                    if end > *known && self.streams.contains(&stream) {
                        self.unread.push_back(Segment { stream, range: std::mem::replace(known, end)..end });
                    }
                }
            }
            if !self.status.has_more {
                return Ok(());
            }
        }
    }

    /// The window of `stream`, which is fetched afresh as `wanted` unless it holds the byte at `needed`.
    async fn window(&mut self, stream: Stream, needed: u64, wanted: Range<u64>) -> Result<&LogChunk, Error> {
        let window = &mut self.windows[stream as usize];
        let holds = |window: &LogChunk| (window.offset..window.offset + window.bytes.len() as u64).contains(&needed);
        if !holds(window) {
            let (offset, limit) = (Some(wanted.start), wanted.end - wanted.start);
            let query = LogQuery { task: self.task.to_string(), stream, offset, limit };
            *window = retry_while_unreachable(async || self.client.log(query.clone()).await).await?;
        }
        if holds(window) { Ok(window) } else { Err(Error::failed(format!("the log of {} has shrunk", self.task))) }
    }

    /// The next piece of what `refresh` found.
    pub async fn next(&mut self) -> Result<Option<(Stream, Vec<u8>)>, Error> {
        let Some(Segment { stream, range }) = self.unread.pop_front() else {
            self.windows = Default::default();
            return Ok(None);
        };
        let window = self.window(stream, range.start, range.start..range.start + limits::LOG_CHUNK).await?;
        let end = range.end.min(window.offset + window.bytes.len() as u64);
        let bytes = window.bytes[(range.start - window.offset) as usize..(end - window.offset) as usize].to_vec();
        if end < range.end {
            self.unread.push_front(Segment { stream, range: end..range.end });
        }
        Ok(Some((stream, bytes)))
    }

    /// Passes over all but the last `lines` lines, and all but about the last `most_bytes`.
    pub async fn keep_last(&mut self, lines: u64, most_bytes: u64) -> Result<(), Error> {
        let (mut kept, mut size, mut missing) = (VecDeque::new(), 0, lines);
        while let Some(Segment { stream, range }) = self.unread.pop_back().filter(|_| missing > 0 && size < most_bytes)
        {
            let window = self.window(stream, range.end - 1, range.end.saturating_sub(BACKWARD_STEP)..range.end).await?;
            let from = range.start.max(window.offset);
            let bytes = &window.bytes[(from - window.offset) as usize..(range.end - window.offset) as usize];
            // The line feed that ends the log begins no line.
            let searched = if size == 0 { &bytes[..bytes.len() - 1] } else { bytes };
            let mut start = from;
            for at in memchr::memrchr_iter(b'\n', searched) {
                missing -= 1;
                if missing == 0 {
                    start = from + at as u64 + 1;
                    break;
                }
            }
            size += range.end - start;
            if start < range.end {
                kept.push_front(Segment { stream, range: start..range.end });
            }
            if range.start < from {
                self.unread.push_back(Segment { stream, range: range.start..from });
            }
        }
        self.unread = kept;
        Ok(())
    }
}
