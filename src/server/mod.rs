//! The I/O around the core: the store's file, the listeners, the HTTP API, the links and the manager's thread.

mod access;
mod accounts;
mod api;
mod boot;
mod clock;
mod driver;
mod feed;
mod gate;
mod links;
mod listeners;
mod log_order;
mod logs;
mod manager_thread;
mod openapi;
mod queries;
mod quota;
mod redact;
mod settings;
mod socket;
mod tokens;
mod usage;
mod webhook;

pub use boot::{Started, flags, start};
pub use openapi::openapi;
pub use tokens::{token, token_file};
