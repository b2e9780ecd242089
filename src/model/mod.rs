//! The vocabulary: ids, amounts, addresses, states, the address allocator and the resource check.
//! Nothing here does I/O or reads a clock.

mod allocation;
mod amount;
pub mod check;
mod commit;
mod constraints;
mod counts;
mod dynamic;
mod error;
mod event;
mod id;
mod indices;
mod policy;
mod pool;
mod reading;
mod reason;
mod resource;
mod run;
pub mod size;
mod state;
mod sweep;
pub mod template;
pub mod text;
mod time;
mod user;
pub mod visibility;

pub use allocation::{AllocationReport, AllocationState, AskError};
pub use amount::{Amount, Cores, Share};
pub use commit::GitState;
pub use constraints::{Constraints, WarningSignal};
pub use counts::Counts;
pub use dynamic::Dynamic;
pub use error::{Code, Error, ErrorKind};
pub use event::{EventView, Severity};
pub use id::{ExecutorId, JobId, TaskId, TaskSelector};
pub use indices::Indices;
pub use policy::{QueuePolicy, UserLimits};
pub use pool::Pool;
pub use reading::{DeviceProcess, Reading};
pub use reason::ReasonCode;
pub use resource::{Address, GPU, Needs, Resources, Shape, counted};
pub use run::{LogFile, LogId, LogMark, ProcessId, Run};
pub use state::{ExecutorState, Promise, Role, Stream, TaskState};
pub use sweep::{Axis, Params, Sweep};
pub use time::Time;
pub use user::User;

/// Property tests draw the same cases on every run.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
