//! Dialogs: a question before something is ended, or a form for a command that needs values.

mod confirm;
mod form;
pub mod forms;
mod modal;

pub use confirm::{Confirm, Operation};
pub use modal::{Answer, Dialog};
