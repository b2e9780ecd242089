//! A timeline's spans, sorted into one lane for each address. Tasks that share an address lie on
//! tracks of their own.

use std::collections::HashMap;

use crate::model::Time;
use crate::tui::look::words::{self, natural};
use crate::wire::Span;

#[derive(Default)]
pub struct Lane {
    /// The host and the address; or the executor, for tasks whose address is unknown.
    pub label: String,
    /// When an executor owned it.
    pub owned: Vec<Span>,
    /// Each is in order of time, with no overlap.
    pub tracks: Vec<Vec<Span>>,
}

pub fn end(span: &Span) -> Time {
    span.to.unwrap_or(Time(i64::MAX))
}

pub fn lanes(mut spans: Vec<Span>) -> Vec<Lane> {
    spans.sort_by_key(|span| span.from);
    let mut lanes: HashMap<String, Lane> = HashMap::new();
    for span in spans {
        let place = match &span.address {
            Some(address) => words::address(&span.resource, &address.0),
            None => format!("executor {}", span.executor),
        };
        let lane = lanes.entry(format!("{} {place}", span.host)).or_default();
        let free = |track: &&mut Vec<Span>| track.last().is_none_or(|last| end(last) <= span.from);
        match lane.tracks.iter_mut().find(free) {
            _ if span.task.is_none() => lane.owned.push(span),
            Some(track) => track.push(span),
            None => lane.tracks.push(vec![span]),
        }
    }
    let mut lanes: Vec<Lane> = lanes.into_iter().map(|(label, lane)| Lane { label, ..lane }).collect();
    lanes.sort_by(|one, other| natural(&one.label, &other.label));
    lanes
}

impl Lane {
    pub fn tasks(&self) -> impl Iterator<Item = &Span> {
        self.tracks.iter().flatten()
    }

    /// The tasks that held it at some moment between two times.
    pub fn between(&self, from: Time, to: Time) -> impl Iterator<Item = &Span> {
        self.tracks.iter().filter_map(move |track| {
            track.get(track.partition_point(|span| end(span) < from)).filter(|span| span.from <= to)
        })
    }

    /// The part of its owned time that tasks held, weighted by share.
    pub fn held(&self, from: Time, to: Time) -> Option<f64> {
        let length = |span: &Span| end(span).min(to).since(span.from.max(from)).as_secs_f64();
        let owned: f64 = self.owned.iter().map(length).sum();
        let held: f64 = self.tasks().map(|span| length(span) * span.share.unwrap_or(1.0).min(1.0)).sum();
        (owned > 0.0).then(|| (held / owned).min(1.0) + 0.0)
    }
}
