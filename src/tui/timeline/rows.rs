//! A timeline's spans, sorted into one row for each address, or for each executor where tasks'
//! addresses are unknown. Tasks that share a row lie on tracks of their own.

use std::collections::{HashMap, HashSet};

use crate::api::Span;
use crate::model::Time;
use crate::tui::prelude::*;

#[derive(Default)]
pub struct Row {
    /// The host and the address; or the executor, for tasks whose address is unknown.
    pub label: String,
    /// When an executor owned the address.
    pub owned: Vec<Span>,
    /// Each track is in order of time, with no overlap.
    pub tracks: Vec<Vec<Span>>,
}

pub fn end(span: &Span) -> Time {
    span.to.unwrap_or(Time(i64::MAX))
}

pub fn group_spans(mut spans: Vec<Span>, by_executor: bool) -> Vec<Row> {
    spans.sort_by_key(|span| span.from);
    let mut rows: HashMap<String, Row> = HashMap::new();
    for span in spans {
        let place = match span.address.as_ref().filter(|_| !by_executor) {
            Some(address) => format::address(&span.resource, &address.0),
            None => format!("executor {}", span.executor),
        };
        let row = rows.entry(format!("{} {place}", span.host)).or_default();
        let free = |track: &&mut Vec<Span>| track.last().is_none_or(|last| end(last) <= span.from);
        match row.tracks.iter_mut().find(free) {
            _ if span.task.is_none() => row.owned.push(span),
            Some(track) => track.push(span),
            None => row.tracks.push(vec![span]),
        }
    }
    let mut rows: Vec<Row> = rows.into_iter().map(|(label, row)| Row { label, ..row }).collect();
    rows.sort_by(|one, other| format::natural(&one.label, &other.label));
    rows
}

impl Row {
    pub fn tasks(&self) -> impl Iterator<Item = &Span> {
        self.tracks.iter().flatten()
    }

    /// The tasks that held the address at some moment between two times.
    pub fn between(&self, from: Time, to: Time) -> impl Iterator<Item = &Span> {
        self.tracks.iter().filter_map(move |track| {
            track.get(track.partition_point(|span| end(span) < from)).filter(|span| span.from <= to)
        })
    }

    pub fn addresses(&self) -> f64 {
        self.owned.iter().map(|span| &span.address).collect::<HashSet<_>>().len().max(1) as f64
    }

    /// Each task with its first line and height among `lines`. A task is as tall as its share, and takes the
    /// first lines that are free when it starts, or fewer, or else the lines that come free soonest.
    pub fn stacked(&self, lines: u16) -> Vec<(&Span, u16, u16)> {
        let addresses = self.addresses();
        let (mut tasks, mut free_from) = (self.tasks().collect::<Vec<_>>(), vec![Time(i64::MIN); lines.into()]);
        tasks.sort_by_key(|span| span.from);
        let mut placed = Vec::new();
        for span in tasks {
            let part = (span.share.unwrap_or(0.0) / addresses).min(1.0);
            let wanted = ((part * f64::from(lines) + 1e-6) as usize).max(1);
            let free = |height| {
                Some((free_from.windows(height).position(|lines| lines.iter().all(|&line| line <= span.from))?, height))
            };
            let soonest = || (0..free_from.len()).min_by_key(|&line| free_from[line]).map(|line| (line, 1));
            let Some((top, height)) = (1..=wanted).rev().find_map(free).or_else(soonest) else { break };
            for line in &mut free_from[top..top + height] {
                *line = end(span).max(*line);
            }
            placed.push((span, cells(top), cells(height)));
        }
        placed
    }

    /// The part of the owned time that tasks held, weighted by share.
    pub fn held(&self, from: Time, to: Time) -> Option<f64> {
        let length = |span: &Span| end(span).min(to).since(span.from.max(from)).as_secs_f64();
        let owned: f64 = self.owned.iter().map(length).sum();
        let share = |span: &Span| span.share.unwrap_or(1.0).min(if span.address.is_some() { 1.0 } else { f64::MAX });
        let held: f64 = self.tasks().map(|span| length(span) * share(span)).sum();
        (owned > 0.0).then(|| (held / owned).min(1.0) + 0.0)
    }
}
