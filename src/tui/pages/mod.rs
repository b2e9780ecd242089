//! The pages, which lie over a tab until Esc.

mod details;
mod help;
mod logs;
mod properties;
mod scroll;
mod tail;

pub use details::DetailsPage;
pub use help::HelpPage;
pub use logs::LogPage;
