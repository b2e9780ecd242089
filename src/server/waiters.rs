//! Clients that wait for jobs or tasks to end.

use std::time::Duration;

use super::{Core, Handle, Responder};
use crate::model::{Fault, Subject};
use crate::wire::{Counts, Progress, WaitQuery};

/// Well below the silence after which a client gives a core up.
const LONGEST: Duration = Duration::from_secs(10);

struct Waiter {
    /// Those not yet seen to have ended. Only the last is looked at.
    open: Vec<Subject>,
    responder: Responder<()>,
}

#[derive(Default)]
pub struct Waiters(Vec<Waiter>);

pub async fn wait(handle: &Handle, query: WaitQuery) -> Result<Progress, Fault> {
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
        let has_ended = |subject: &mut Subject| {
            sched.job(subject.job).is_none_or(|job| job.counts(subject.index).unfinished() == 0)
        };
        let done = self.waiters.0.extract_if(.., |waiter| {
            while waiter.open.pop_if(has_ended).is_some() {}
            waiter.open.is_empty() || waiter.responder.is_closed()
        });
        done.for_each(|waiter| _ = waiter.responder.send(Ok(())));
    }

    fn progress(&mut self, mut ids: Vec<Subject>) -> Result<Progress, Fault> {
        if ids.is_empty() {
            ids.extend(
                self.sched.jobs().filter(|job| job.record.ended_at.is_none()).map(|job| Subject::from(job.record.id)),
            );
        }
        self.recall(ids.iter().filter(|subject| subject.index.is_some()).map(|subject| subject.job))?;
        let (mut counts, mut unsuccessful) = (Counts::default(), Vec::new());
        for &subject in &ids {
            let own = match self.sched.known(subject) {
                Ok(job) => job.counts(subject.index),
                Err(unknown) if subject.index.is_some() => return Err(unknown),
                Err(unknown) => self.store.job_record(subject.job)?.ok_or(unknown)?.counts,
            };
            counts += own;
            unsuccessful.extend((own.unsuccessful() > 0).then_some(subject));
        }
        Ok(Progress { ids, counts, unsuccessful })
    }
}
