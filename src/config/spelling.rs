//! Telling a misspelt key of ours from a key that belongs to another program.

use super::Key;
use super::keys::ALIAS;
use super::sources::Entry;
use crate::model::GPU;
use crate::model::check::Problem;

/// Spark has no keys of its own under these, so any key there is meant for us.
const OURS: [&str; 13] = [
    "worker.resource.",
    "driver.resource.",
    "executor.resource.",
    "task.resource.",
    "resource.",
    "discovery.",
    "request.",
    "core.",
    "retention.",
    "telemetry.",
    "alerts.",
    "console.",
    "slurm.",
];

/// The known key that is closest to `key`, and the number of slips between them, case aside. Keys that
/// are more than `within` longer or shorter are not compared, which spares most of the work.
fn nearest(key: &str, within: usize) -> Option<(usize, String)> {
    let lower = key.to_lowercase();
    let parts: Vec<&str> = key.split('.').collect();
    let names = Key::all().map(|known| known.name).chain([ALIAS.0]).flat_map(|name| {
        let own = name.split('.').position(|part| part == "NAME").and_then(|place| parts.get(place));
        let own = own.filter(|_| parts.len() == name.split('.').count());
        [Some(name.replace("NAME", GPU)), own.map(|own| name.replace("NAME", own))]
    });
    let names = names.flatten().filter(|name| name.len().abs_diff(key.len()) <= within && name.len() <= 200);
    names.map(|name| (strsim::osa_distance(&lower, &name.to_lowercase()), name)).min_by_key(|(slips, _)| *slips)
}

/// What is wrong with a key that is not in the table. `None` when it is another program's.
pub(super) fn unknown(entry: &Entry) -> Option<Problem> {
    // A slip in the prefix, or a character that doesn't show, must not hide one of our keys.
    let visible = entry.key.trim_matches(|c: char| !c.is_ascii_alphanumeric());
    let key = match visible.split_once('.') {
        Some((first, rest)) if first.len() < 8 && strsim::osa_distance(&first.to_lowercase(), "spark") <= 1 => rest,
        _ => visible,
    };
    let key = key.split(char::is_whitespace).next().unwrap_or(key);
    let may_be_foreign = (entry.prefixed || entry.shared) && !OURS.iter().any(|ours| key.starts_with(ours));
    let advice = match nearest(key, if may_be_foreign { 2 } else { 40 }) {
        Some((slips, near)) if slips <= 1 || (slips == 2 && near.len() >= 12) => format!("the nearest is {near}"),
        _ if may_be_foreign => return None,
        Some((slips, near)) if slips <= near.len() / 2 => format!("the nearest is {near}"),
        _ => "`gpudeck settings --all` lists them".into(),
    };
    let written = format!("{}{}", if entry.prefixed { "spark." } else { "" }, entry.key);
    Some(Problem::new("key-unknown", format!("{}: there is no key {written:?}; {advice}", entry.origin)))
}

/// Refuses a name that can't be a resource's, or that would quietly make a second kind of GPU.
pub fn resource_name(name: &str) -> Result<(), String> {
    let lower = name.to_lowercase();
    if name != GPU && (lower == GPU || lower == "gpus") {
        Err(format!("the resource is named {GPU}, not {name}"))
    } else if ["cpu", "cpus", "cores"].contains(&lower.as_str()) {
        Err("cores have their own keys: worker.cores, executor.cores and task.cpus".into())
    } else if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_-/".contains(c)) {
        Err(format!("{name:?} is not a resource's name; use letters, digits, _ and -"))
    } else {
        Ok(())
    }
}
