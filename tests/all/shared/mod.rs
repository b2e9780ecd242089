//! One core for several real accounts. These tests need root, and `.ci/run` runs them.

mod lab;
mod setup;
