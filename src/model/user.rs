//! The Unix account that a job of a shared core belongs to.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct User {
    #[serde(rename = "uid")] pub uid: u32,
    #[serde(rename = "name")] pub name: String,
}
