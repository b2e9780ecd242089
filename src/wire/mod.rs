//! What crosses a socket: commands, snapshots, deltas, queries and executor messages.

mod command;
mod delta;
mod ledger;
pub mod limits;
mod link;
mod query;
mod reading;
mod record;
mod snapshot;

pub use command::*;
pub use delta::*;
pub use ledger::*;
pub use link::*;
pub use query::*;
pub use reading::*;
pub use record::*;
pub use snapshot::*;
