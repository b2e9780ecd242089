//! What the console knows: the mirrored snapshot, and all that is derived from it once for each
//! change, so that drawing a frame touches only what is in view.

mod history;
mod item;
mod marks;
mod slots;
mod state;

pub use history::Sample;
pub use item::Item;
pub use marks::Mark;
pub use slots::{Slot, SlotGroup};
pub use state::{Connection, ViewModel};
