//! A snapshot as text, JSON, CSV or metrics. One file for each format; none of them does I/O.

mod csv;
mod details;
mod json;
mod map;
mod prometheus;
mod table;
mod text;
mod words;

pub use self::csv::{CsvTable, csv, usage_csv};
pub use details::details;
pub use json::{json, schema};
pub use map::executors;
pub use prometheus::prometheus;
pub use table::table;
pub use text::{Length, text, usage_by_user};
pub use words::tally;
