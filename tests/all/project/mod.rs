//! The project as a whole: its layers, its help and its manual.

mod layers;
mod manual;
