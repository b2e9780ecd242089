//! How a log's bytes are shown: exactly, made safe for a terminal, or as whole lines.

use std::io::IsTerminal;

use crate::cli::out;
use crate::model::text::printable;
use crate::model::{Error, Stream};

/// A longer line is given out in parts, so that a log with no line feeds takes bounded memory.
const LONGEST_LINE: usize = 1 << 20;

/// Gathers bytes into lines. Of a line that is drawn again and again, as a progress bar is, the last state is kept.
#[derive(Default)]
pub struct Lines {
    open: Vec<u8>,
    has_returned: bool,
}

impl Lines {
    /// Returns the lines that `bytes` complete.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut lines = Vec::new();
        for &byte in bytes {
            match byte {
                b'\n' => lines.push(std::mem::take(&mut self.open)),
                b'\r' => {}
                _ if self.has_returned => self.open = vec![byte],
                _ if self.open.len() == LONGEST_LINE => lines.push(std::mem::replace(&mut self.open, vec![byte])),
                _ => self.open.push(byte),
            }
            self.has_returned = byte == b'\r';
        }
        lines
    }

    pub fn finish(&mut self) -> Option<Vec<u8>> {
        Some(std::mem::take(&mut self.open)).filter(|line| !line.is_empty())
    }
}

/// Writes one stream of one task to the same stream of this process.
pub struct Printer {
    stream: Stream,
    /// Set for a terminal.
    decoder: Option<encoding_rs::Decoder>,
    /// Set where each line starts with a label.
    labelled: Option<(String, Lines)>,
    has_escapes: bool,
}

impl Printer {
    pub fn new(stream: Stream, label: Option<String>) -> Self {
        let is_terminal = match stream {
            Stream::Stdout => std::io::stdout().is_terminal(),
            Stream::Stderr => std::io::stderr().is_terminal(),
        };
        let decoder = is_terminal.then(|| encoding_rs::UTF_8.new_decoder_without_bom_handling());
        Self { stream, decoder, labelled: label.map(|label| (label, Lines::default())), has_escapes: false }
    }

    pub fn print(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let Some((label, lines)) = &mut self.labelled else { return self.write(bytes) };
        let labelled: Vec<_> = lines.push(bytes).iter().map(|line| [label.as_bytes(), line, b"\n"].concat()).collect();
        self.write(&labelled.concat())
    }

    pub fn finish(&mut self) -> Result<(), Error> {
        if self.labelled.as_ref().is_some_and(|(_, lines)| !lines.open.is_empty()) {
            self.print(b"\n")?;
        }
        if std::mem::take(&mut self.has_escapes) { out::write_to(self.stream, b"\x1b[0m") } else { Ok(()) }
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let Some(decoder) = &mut self.decoder else { return out::write_to(self.stream, bytes) };
        let mut text = String::with_capacity(bytes.len() * 3 + 16);
        let _ = decoder.decode_to_string(bytes, &mut text, false);
        self.has_escapes |= text.contains('\x1b');
        out::write_to(self.stream, escape_controls(&text, true).as_bytes())
    }
}

/// Keeps what lays out a log, and writes out whatever else a terminal would act on. With `styled`, colours and the
/// erasing of a line are kept too; without it they are dropped.
pub fn escape_controls(mut text: &str, styled: bool) -> String {
    let mut shown = String::with_capacity(text.len());
    while let Some(at) = text.find(['\n', '\r', '\t', '\x1b']) {
        shown += &printable(&text[..at]);
        let rest = &text[at..];
        let parameters = rest.strip_prefix("\x1b[");
        let style_end = parameters.map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';'));
        // Progress bars also hide and show the cursor, and nested ones move it up.
        let cursor = ["\x1b[?25l", "\x1b[?25h", "\x1b[A"].iter().find_map(|sequence| rest.strip_prefix(sequence));
        text = match (style_end.and_then(|end| end.strip_prefix(['m', 'K'])), cursor) {
            (Some(after), _) => {
                shown += if styled { &rest[..rest.len() - after.len()] } else { "" };
                after
            }
            (None, Some(after)) => after,
            (None, None) => {
                shown += &if rest.starts_with('\x1b') { printable("\x1b") } else { rest[..1].into() };
                &rest[1..]
            }
        };
    }
    shown + &printable(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_and_layout_stay_and_other_sequences_become_text() {
        let shown = escape_controls("\x1b[1;31mé\x1b[m\r\x1b[2K\x1b[?25l\t\n\x1b]0;x\x07\x1b[2J\u{9b}", true);
        assert_eq!(shown, "\x1b[1;31mé\x1b[m\r\x1b[2K\t\n\\u{1b}]0;x\\u{7}\\u{1b}[2J\\u{9b}");
        assert_eq!(escape_controls("\x1b[31mred\x1b[0m", false), "red");
    }

    #[test]
    fn a_progress_bar_is_one_line() {
        let mut lines = Lines::default();
        assert_eq!(lines.push(b"a\r\n\r 10%\r 5"), [b"a"]);
        assert_eq!(lines.push(b"5%\r100%\r\n\nend"), [&b"100%"[..], b""]);
        assert_eq!(lines.finish().unwrap(), b"end");
    }
}
