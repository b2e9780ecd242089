//! Settings, discovery, the resource check and telemetry.

mod check;
mod discovery;
mod live;
pub mod machine;
mod oracle;
mod settings;
