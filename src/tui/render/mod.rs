//! Rendering: themes, the canvas that every component draws on, and what a plain terminal gets.

mod canvas;
pub mod fallback;
pub mod format;
pub mod svg;
mod theme;

pub use canvas::{Canvas, Parts, cells, dots, spans_width};
pub use theme::{Theme, Themes, Tone};
