//! The HTTP API's messages: commands, snapshots, deltas and queries. Each name in JSON is spelt out, so that
//! renaming something in Rust can't change it.

mod attributes;
mod command;
mod delta;
pub mod limits;
mod query;
mod snapshot;
mod steer;

pub use attributes::*;
pub use command::*;
pub use delta::*;
pub use query::*;
pub use snapshot::*;
pub use steer::JobChanges;
