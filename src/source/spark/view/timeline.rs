//! Who held each address when: executors' ownership, and tasks within it.

use super::greatest;
use crate::api::{Span, Timeline, TimelineQuery};
use crate::model::{Address, Amount, Time};
use crate::source::spark::app::{App, Executor, Stage, Task};

/// A span that is not written out yet: most are dropped at the limit.
struct Assignment<'a> {
    executor: &'a Executor,
    resource: &'a str,
    address: Option<&'a Address>,
    task: Option<(&'a Stage, &'a Task, Amount)>,
}

impl Assignment<'_> {
    fn start(&self) -> Time {
        self.task.map(|(_, task, _)| task.started).or(self.executor.added).unwrap_or_default()
    }

    fn end(&self) -> Option<Time> {
        self.task.map_or(self.executor.removed.as_ref().map(|removal| removal.at), |(_, task, _)| task.ended)
    }

    fn span(&self) -> Span {
        Span {
            host: self.executor.host.clone(),
            executor: self.executor.id.clone(),
            resource: self.resource.into(),
            address: self.address.cloned(),
            task: self.task.map(|(_, task, _)| task.id.to_string()),
            name: self.task.map(|(stage, _, _)| stage.name.clone()),
            user: None,
            state: self.task.map(|(_, task, _)| task.state),
            // With no address, one span stands for all that the task holds.
            share: self.task.map(|(_, _, amount)| self.address.map_or(amount.as_f64(), |_| amount.share().as_f64())),
            from: self.start(),
            to: self.end(),
        }
    }
}

pub fn timeline(app: &App, query: TimelineQuery) -> Timeline {
    let mut holdings = Vec::new();
    let mut offer = |holding| {
        if Assignment::start(&holding) <= query.to && holding.end().is_none_or(|end| end >= query.from) {
            holdings.push(holding);
        }
    };
    for executor in app.executors.iter().filter(|executor| executor.added.is_some()) {
        for (resource, addresses) in &executor.resources {
            addresses
                .iter()
                .for_each(|address| offer(Assignment { executor, resource, address: Some(address), task: None }));
        }
    }
    let mut unread_until = None;
    for stage in app.stages.values() {
        if stage.tally.is_some() {
            unread_until = unread_until.max(stage.ended.filter(|&ended| ended >= query.from));
        }
        for (resource, &amount) in app.needs(stage).into_iter().flat_map(|needs| &needs.resources) {
            for task in &stage.tasks {
                let (executor, held) = (app.executor_of(task), app.held(stage, task, resource));
                let mut hold =
                    |address| offer(Assignment { executor, resource, address, task: Some((stage, task, amount)) });
                match held {
                    Some(addresses) => addresses.iter().map(Some).for_each(hold),
                    None => hold(None),
                }
            }
        }
    }
    let mut kept = greatest(holdings, query.limit.saturating_add(1), |it| it.end().unwrap_or(Time(i64::MAX)));
    let dropped = if kept.len() > query.limit { kept.pop() } else { None };
    kept.sort_by_key(Assignment::start);
    Timeline {
        spans: kept.iter().map(Assignment::span).collect(),
        whole_from: dropped.map(|holding| holding.end().unwrap_or(query.to)).max(unread_until),
    }
}
