//! The console: its screens and behaviour on made-up snapshots, and the real binary in a pty.

mod behaviour;
mod live;
pub mod pty;
mod rig;
mod scenes;
mod screens;
mod screenshots;
mod terminal;
