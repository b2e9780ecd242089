//! One core for several real accounts. These tests need root, and `.ci/run` runs them.

mod access;
mod daily;
mod isolation;
mod lab;
mod limits;
mod setup;
mod tasks;
mod users;
