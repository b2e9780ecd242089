//! What crosses a socket: commands, snapshots, deltas, queries and executor messages.

mod command;
mod delta;
mod ledger;
mod query;
mod reading;
mod snapshot;

pub use command::*;
pub use delta::*;
pub use ledger::*;
pub use query::*;
pub use reading::*;
pub use snapshot::*;
