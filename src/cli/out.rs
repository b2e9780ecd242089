//! Results go to standard output and everything else to standard error.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use crate::model::text::{joined, printable};
use crate::model::{Error, Stream};

/// Writes a result. A closed pipe ends the command quietly.
pub fn write(bytes: impl AsRef<[u8]>) -> Result<(), Error> {
    write_to(Stream::Stdout, bytes.as_ref())
}

pub fn write_to(stream: Stream, bytes: &[u8]) -> Result<(), Error> {
    let out: &mut dyn Write = if stream == Stream::Stdout { &mut std::io::stdout() } else { &mut std::io::stderr() };
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        result => result.map_err(|error| Error::failed(format!("cannot write the output: {error}"))),
    }
}

fn plain(text: impl Display) -> String {
    joined(text.to_string().lines().map(printable), "\n") + "\n"
}

/// Writes lines of a result, with any control characters written out.
pub fn line(text: impl Display) -> Result<(), Error> {
    write(plain(text))
}

pub fn json(value: &impl serde::Serialize) -> Result<(), Error> {
    write(serde_json::to_string(value).map_err(Error::failed)? + "\n")
}

/// Tells the user something that is not a result.
pub fn note(text: impl Display) {
    // With standard error gone there is nobody left to tell.
    let _ = std::io::stderr().write_all(plain(text).as_bytes());
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}
