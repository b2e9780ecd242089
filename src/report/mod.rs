//! A snapshot as text, JSON, CSV or metrics. One file for each format; none of them does I/O.

mod csv;
mod details;
mod json;
pub mod list;
mod map;
mod prometheus;
mod table;
mod text;
mod words;

pub use self::csv::{CsvTable, csv, csv_list, usage_csv};
pub use details::{details, last_lines};
pub use json::{json, json_line, schema};
pub use map::executors;
pub use prometheus::prometheus;
pub use table::table;
pub use text::{Length, text, usage_by_user};
pub use words::{params, tally};
