//! The views that are not the map or a table.

pub mod details;
mod facts;
pub mod help;
mod lanes;
pub mod logs;
pub mod scroll;
mod tail;
pub mod timeline;
