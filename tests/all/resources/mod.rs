//! Settings, discovery, the resource check and telemetry.

mod check;
mod discovery;
pub mod machine;
mod oracle;
mod settings;
