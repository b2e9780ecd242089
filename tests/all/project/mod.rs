//! The project as a whole: its layers, its formats, its help and its manual.

mod formats;
mod layers;
mod manual;
mod source;
