//! What nearly every component needs.

pub use ratatui::layout::Rect;
pub use ratatui::text::Span;

pub use super::action::{ACTIONS, Action, Group, MACHINE_HINTS, WORK_HINTS};
pub use super::component::{Actions, Component, Context};
pub use super::event::{Effect, Event, Subscription};
pub use super::filter::Filter;
pub use super::input::{Gesture, Hit, Mouse, edit, is_cancel, moved, scrolled};
pub use super::render::format::{self, bytes, clock, count, decimal, width, wrapped};
pub use super::render::{Canvas, Parts, Theme, Tone, cells, dots, spans_width};
pub use super::view_model::{Connection, Item, Mark, Sample, Slot, SlotGroup, ViewModel};
pub use crate::model::text::{brief, joined, plural};
