//! What `list` prints: tables that keep to a terminal's width.

use std::collections::HashMap;
use std::io;

use serde::Serialize;
use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

use super::json::json_line;
use super::table::table;
use super::words::{addresses, age, estimate, or_empty, params, rounded, run_time, tally};
use crate::api::{JobView, Snapshot, TaskView};
use crate::model::text::printable;
use crate::model::{TaskState, Time};

/// What a row has no room for goes on lines of its own, this far in.
const INDENT: &str = "    ";

pub fn jobs(snapshot: &Snapshot, width: usize) -> String {
    let now = snapshot.taken_at;
    let mut running_since: HashMap<&str, Option<Time>> = HashMap::new();
    for task in snapshot.tasks.iter().filter(|task| task.state == TaskState::Running) {
        let since = running_since.entry(&task.job).or_insert(task.started_at);
        *since = task.started_at.min(*since);
    }
    let row = |job: &JobView| {
        let (counts, state) = (job.counts, job.counts.state());
        let time = match job.ended_at {
            Some(_) => age(job.ended_at, now) + " ago",
            None => age(running_since.get(job.id.as_str()).copied().unwrap_or(job.submitted_at), now),
        };
        let done = (counts.total() > 1).then(|| format!("{}/{}", counts.total() - counts.unfinished(), counts.total()));
        let is_mixed = counts.get(state) < counts.total();
        let notes = [
            is_mixed.then(|| tally(counts)),
            job.reason.clone(),
            estimate(job.starts_at, now).map(|when| format!("starts {when}")),
        ];
        let user = job.user.as_ref().filter(|_| snapshot.summary.source.shared);
        let gpus = job.needs.as_ref().map(|needs| rounded(needs.gpus().as_f64()));
        let cells = [
            job.id.clone(),
            cut(&or_empty(user), width / 8),
            cut(&job.name, width / 4),
            state.to_string(),
            or_empty(gpus),
            or_empty(done),
            time,
        ];
        (cells, notes.into_iter().flatten().collect::<Vec<String>>().join("; "))
    };
    with_notes(["JOB", "USER", "NAME", "STATE", "GPUS", "DONE", "TIME"], snapshot.jobs.iter().map(row), width)
}

pub fn tasks(snapshot: &Snapshot, width: usize) -> String {
    let mut last_reason = None;
    let row = |task: &TaskView| {
        // A sweep's waiting tasks mostly share one reason, which is given once.
        let is_repeated =
            task.state == TaskState::Pending && last_reason.replace(task.reason.clone()) == Some(task.reason.clone());
        let notes = [task.params.as_ref().map(params), task.reason.clone().filter(|_| !is_repeated)];
        let held = cut(&addresses(task.addresses.as_ref()), width / 4);
        let cells = [task.id.clone(), task.state.to_string(), held, run_time(task, snapshot.taken_at)];
        (cells, notes.into_iter().flatten().collect::<Vec<String>>().join("; "))
    };
    with_notes(["TASK", "STATE", "GPU", "TIME"], snapshot.tasks.iter().map(row), width)
}

fn cut(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.width() <= width { text.into() } else { format!("{}...", text.unicode_truncate(width.saturating_sub(3)).0) }
}

/// A table in which each row's note is its last cell, or else lies under the row.
fn with_notes<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = ([String; N], String)>,
    width: usize,
) -> String {
    let (cells, mut notes): (Vec<_>, Vec<String>) = rows.unzip();
    let heading = if notes.iter().all(String::is_empty) { "" } else { "DETAILS" };
    notes.insert(0, heading.into());
    let table = table(header, cells);
    let column = table.lines().map(UnicodeWidthStr::width).max().unwrap_or(0) + 2;
    let mut text = String::new();
    for (line, note) in table.lines().zip(&notes) {
        let note = printable(note);
        text += line;
        if column + note.width() > width {
            for part in wrapped(&note, width.saturating_sub(INDENT.len()).max(2)) {
                text.extend(["\n", INDENT, part]);
            }
        } else if !note.is_empty() {
            text += &" ".repeat(column - line.width());
            text += &note;
        }
        text.push('\n');
    }
    text
}

/// Lines of at most `width` cells, broken at a space where there is one.
fn wrapped(mut text: &str, width: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    while !text.is_empty() {
        let (fits, _) = text.unicode_truncate(width);
        let space = fits.rfind(' ').filter(|_| fits.len() < text.len());
        let (line, rest) = text.split_at(text.ceil_char_boundary(space.unwrap_or(fits.len()).max(1)));
        lines.push(line);
        text = rest.trim_start();
    }
    lines
}

#[derive(Serialize)]
struct ListedJob<'a> {
    #[serde(flatten)]
    job: &'a JobView,
    state: TaskState,
}

pub fn jobs_json(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    json_line(&snapshot.jobs.iter().map(|job| ListedJob { job, state: job.counts.state() }).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn no_line_is_too_wide_and_no_word_is_lost(name in "[a訓\x1b ]{1,60}", note in "[b練 ]{0,200}") {
            let text = with_notes(["NAME"], [([cut(&name, 20)], note.clone())].into_iter(), 80);
            prop_assert!(text.lines().all(|line| line.width() <= 80), "{text}");
            prop_assert_eq!(text.matches('練').count(), note.matches('練').count());
        }
    }
}
