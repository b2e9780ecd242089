//! The executor: a process that owns some addresses and runs tasks on them.
//!
//! An executor outlives the core. It keeps each result until the core has stored it, and tells a returning core all
//! that it has. `machine` makes the decisions and `driver` carries them out. `run_client` is the executor's small
//! sibling, which serves one `gpudeck run`.

mod allocation;
mod byte_lock;
mod driver;
mod lease;
pub mod machine;
mod result_spool;
pub mod run_client;
mod setup;
mod shipping;
pub mod supervisor;
mod supervisors;

pub use driver::serve;
pub use result_spool::read as read_result_spool;
pub use setup::{Remote, Setup};
