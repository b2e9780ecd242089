//! From the sources of settings to one typed, checked value.

mod home;

pub use home::Home;
