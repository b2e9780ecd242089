//! Clients that wait for jobs or tasks to end.

use std::time::Duration;

use super::{Core, Handle, Responder};
use crate::api::{Progress, WaitQuery};
use crate::model::{Counts, Error, TaskSelector};

/// Well below the silence after which a client gives a core up.
const LONGEST: Duration = Duration::from_secs(10);

struct Waiter {
    /// Those not yet seen to have ended. Only the last is looked at.
    open: Vec<TaskSelector>,
    responder: Responder<()>,
}

#[derive(Default)]
pub struct Waiters(Vec<Waiter>);

pub async fn wait(handle: &Handle, query: WaitQuery) -> Result<Progress, Error> {
    let first = handle.ask(|core| core.progress(query.ids)).await?;
    if first.counts.unfinished() == 0 || query.patience_ms == 0 {
        return Ok(first);
    }
    let open = first.ids.clone();
    let ended = handle.call(|core, responder| {
        core.waiters.0.push(Waiter { open, responder });
        core.answer_waiters();
    });
    let _ = tokio::time::timeout(Duration::from_millis(query.patience_ms).min(LONGEST), ended).await;
    handle.ask(|core| core.progress(first.ids)).await
}

impl Core {
    pub(super) fn answer_waiters(&mut self) {
        let sched = &self.sched;
        let has_ended = |selector: &mut TaskSelector| {
            sched.job(selector.job).is_none_or(|job| job.counts(selector.index).unfinished() == 0)
        };
        let done = self.waiters.0.extract_if(.., |waiter| {
            while waiter.open.pop_if(has_ended).is_some() {}
            waiter.open.is_empty() || waiter.responder.is_closed()
        });
        done.for_each(|waiter| _ = waiter.responder.send(Ok(())));
    }

    fn progress(&mut self, mut ids: Vec<TaskSelector>) -> Result<Progress, Error> {
        if ids.is_empty() {
            ids.extend(
                self.sched
                    .jobs()
                    .filter(|job| job.record.ended_at.is_none())
                    .map(|job| TaskSelector::from(job.record.id)),
            );
        }
        self.recall(ids.iter().filter(|selector| selector.index.is_some()).map(|selector| selector.job))?;
        let (mut counts, mut unsuccessful) = (Counts::default(), Vec::new());
        for &selector in &ids {
            let own = match self.sched.known(selector) {
                Ok(job) => job.counts(selector.index),
                Err(unknown) if selector.index.is_some() => return Err(unknown),
                Err(unknown) => self.store.job_record(selector.job)?.ok_or(unknown)?.counts,
            };
            counts += own;
            unsuccessful.extend((own.unsuccessful() > 0).then_some(selector));
        }
        Ok(Progress { ids, counts, unsuccessful })
    }
}
