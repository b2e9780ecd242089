//! The I/O around the core: the store's file, the listeners, the HTTP API, the links and the manager's thread.

mod access;
mod api;
mod boot;
mod clock;
mod driver;
mod feed;
mod links;
mod logs;
mod manager_thread;
mod openapi;
mod queries;
mod socket;

pub use access::token_file;
pub use boot::{Started, flags, start};
pub use openapi::openapi;
