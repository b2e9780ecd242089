//! The formats of `snapshot`.
