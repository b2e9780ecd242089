//! The last lines of one stream of a log, in bounded memory.

use std::collections::VecDeque;

use ansi_to_tui::IntoText;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Span;

use crate::api::LogChunk;
use crate::tui::render::format::width;

const MOST_LINES: usize = 10_000;
const LONGEST_LINE: usize = 4096;

#[derive(Default)]
pub struct Tail {
    lines: VecDeque<Vec<u8>>,
    /// The number of the first line kept, counted from the first that was read.
    first: usize,
    /// The last line has had no line feed yet.
    open: bool,
    /// A carriage return came last, so more text draws over the line, as a progress bar does.
    returned: bool,
    /// The size of the log so far.
    pub end: u64,
    /// The log has earlier output than is kept.
    pub cut: bool,
    pub complete: bool,
}

impl Tail {
    pub fn append(&mut self, chunk: &LogChunk) {
        if chunk.offset != self.end {
            *self = Self { first: self.first + self.lines.len(), cut: chunk.offset > 0, ..Self::default() };
        }
        (self.end, self.complete) = (chunk.offset + chunk.bytes.len() as u64, chunk.complete);
        for piece in chunk.bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            let text = piece.strip_suffix(b"\n").or(piece.strip_suffix(b"\r")).unwrap_or(piece);
            if !self.open {
                self.lines.push_back(Vec::new());
            }
            if let Some(line) = self.lines.back_mut().filter(|_| !text.is_empty()) {
                if self.returned {
                    line.clear();
                }
                line.extend(text.iter().take(LONGEST_LINE - line.len()));
            }
            (self.open, self.returned) = (!piece.ends_with(b"\n"), piece.ends_with(b"\r"));
        }
        let surplus = self.lines.len().saturating_sub(MOST_LINES);
        self.lines.drain(..surplus);
        (self.first, self.cut) = (self.first + surplus, self.cut || surplus > 0);
    }

    pub fn numbers(&self) -> std::ops::Range<usize> {
        self.first..self.first + self.lines.len()
    }

    pub fn text(&self, number: usize) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.lines[number - self.first])
    }

    /// A line with its colours. Other escape sequences are dropped here or written out by the canvas.
    pub fn spans(&self, number: usize) -> Vec<Span<'static>> {
        let text = self.text(number).into_owned();
        let lines = text.into_text().map(|text| text.lines).unwrap_or_else(|_| vec![text.into()]);
        let mut column = 0;
        let tidy = |span: Span| {
            let mut text = String::new();
            for (at, piece) in span.content.split('\t').enumerate() {
                let gap = if at > 0 { 8 - column % 8 } else { 0 };
                text.extend(std::iter::repeat_n(" ", gap).chain([piece]));
                column += gap + usize::from(width(piece));
            }
            let own = |colour: Option<Color>| colour.filter(|&colour| colour != Color::Reset);
            let style = Style { fg: own(span.style.fg), bg: own(span.style.bg), ..Style::new() };
            let calm = Modifier::BOLD | Modifier::DIM | Modifier::ITALIC | Modifier::UNDERLINED | Modifier::REVERSED;
            Span::styled(text, style.add_modifier(span.style.add_modifier & calm))
        };
        lines.into_iter().flat_map(|line| line.spans).map(tidy).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn read<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Tail {
        let mut tail = Tail::default();
        for piece in pieces {
            tail.append(&LogChunk { offset: tail.end, bytes: piece.into(), ..LogChunk::default() });
        }
        tail
    }

    #[test]
    fn a_progress_bar_keeps_only_its_last_state() {
        let tail = read([&b"start\r\n 10%\r 55%\r100%\r\n\n\x1b[31ma\tb\x1b[0m"[..]]);
        assert_eq!([0, 1, 2].map(|number| tail.text(number)), ["start", "100%", ""]);
        assert_eq!(tail.spans(3), [Span::styled("a       b", Style::new().red())]);
    }

    #[test]
    fn an_endless_log_takes_bounded_memory() {
        let tail = read([&b"line\n".repeat(3 * MOST_LINES)[..], &[b'x'; 3 * LONGEST_LINE]]);
        assert_eq!(tail.numbers(), 2 * MOST_LINES + 1..3 * MOST_LINES + 1);
        assert!(tail.cut && tail.text(3 * MOST_LINES).len() == LONGEST_LINE);
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn lines_are_the_same_however_the_bytes_arrive(text in "[aé\r\n]{0,40}", size in 1usize..5) {
            prop_assert_eq!(read(text.as_bytes().chunks(size)).lines, read([text.as_bytes()]).lines);
        }
    }
}
