//! Which code a job was submitted from.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[rustfmt::skip]
pub struct GitState {
    #[serde(rename = "commit")] pub commit: String,
    /// Whether a tracked file differed from the commit. `None` if git took too long to say.
    #[serde(rename = "dirty", default)] pub dirty: Option<bool>,
    /// The job runs in a copy of the work tree.
    #[serde(rename = "frozen", default)] pub frozen: bool,
}

impl GitState {
    /// Whether `text` is an object's name, by SHA-1 or SHA-256.
    pub fn is_commit(text: &str) -> bool {
        [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    }
}

impl fmt::Display for GitState {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tree = match self.dirty {
            Some(true) => "dirty",
            Some(false) => "clean",
            None => "not checked for changes",
        };
        write!(to, "{} ({tree}{})", self.commit, if self.frozen { ", frozen" } else { "" })
    }
}
