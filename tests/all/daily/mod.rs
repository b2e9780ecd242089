//! Listing, sweeps, scripts, commits, logs and notifications, as a user meets them.

mod git;
mod list;
mod logs;
mod notify;
mod scripts;
mod sweeps;

use serde_json::Value;

use crate::harness::Deck;

#[track_caller]
fn listed(deck: &Deck, options: &str) -> Vec<Value> {
    serde_json::from_str(&deck.sh(&format!("list {options} --format json")).ok()).unwrap()
}

/// One field of each row, which must be text.
fn column<'a>(rows: &'a [Value], field: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row[field].as_str().unwrap()).collect()
}
