//! The spec of every table.

pub mod machines;
pub mod records;
pub mod work;
