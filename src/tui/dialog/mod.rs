//! Dialogs: a question before something is ended, or a form for a command that needs values.

mod confirm;
mod form;
pub mod forms;
mod modal;
pub mod questions;

pub use confirm::{Confirm, Question};
pub use modal::{Answer, Dialog};
