//! Reads the user's TOML files, with errors that name the line.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::model::Error;

/// An error in a user's file, at the line that holds byte `at`.
pub fn error_at(path: &Path, text: &str, at: usize, message: impl std::fmt::Display) -> Error {
    let line = text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1;
    Error::refused(format!("{}, line {line}: {message}", path.display()))
}

pub fn parse_toml<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T, Error> {
    toml::from_str(text)
        .map_err(|error| error_at(path, text, error.span().map_or(0, |span| span.start), error.message()))
}
