//! Why a task or a request waits, in plain words.

use std::collections::BTreeMap;

use super::Sched;
use super::executor::Executor;
use super::job::{Job, Kind};
use super::roster::Group;
use super::runs::named;
use super::sighting::FAILURES;
use crate::model::text::{brief, plural, some_of};
use crate::model::{AllocationState, Amount, GPU, Share, TaskId, TaskState, counted};
use crate::record::{ExecutorOrigin, Phase};

/// For each kind of task that could start, the first in line and why it doesn't.
pub struct Reasons<'a>(BTreeMap<&'a Kind, (TaskId, String)>);

impl Sched {
    pub(super) fn reasons(&self) -> Reasons<'_> {
        let mut reasons = BTreeMap::new();
        for job in self.queue.heads().into_iter().filter_map(|(_, id)| self.job(id)) {
            let Some(index) = job.tasks(TaskState::Pending).first() else { continue };
            reasons.insert(&*job.kind, (job.record.id.task(index), self.lack(&job.kind)));
        }
        Reasons(reasons)
    }

    /// Why the job's first pending task waits, and why its others do.
    pub(super) fn job_reasons(&self, job: &Job, reasons: &Reasons) -> (String, String) {
        let both = |reason: String| (reason.clone(), reason);
        if !job.unmet.is_empty() {
            return both(format!("after {}", some_of(job.unmet.iter().map(|&on| named(on)))));
        }
        match reasons.0.get(&*job.kind).filter(|_| job.is_ready()) {
            None => both("waiting for its caller to reconnect".into()),
            Some(_) if self.meta.paused => both("the queue is paused".into()),
            Some((head, why)) if head.job == job.record.id => (why.clone(), format!("behind {head}: {why}")),
            Some((head, why)) => both(format!("behind {head}: {why}")),
        }
    }

    fn lack(&self, kind: &Kind) -> String {
        if self.stopping {
            return "the core is stopping".into();
        }
        if let Some(why) = self.impossible(kind) {
            return why;
        }
        if let Some(id) = self.unsure.iter().find(|id| self.executors.get(id).is_some_and(|one| !one.takes_tasks())) {
            return format!("waiting to hear from executor {id}");
        }
        let (suited, claims) = (self.nearest(kind), &self.claims);
        if suited.is_empty() {
            return self.no_executor(kind);
        }
        if self.spot(kind, &[]).is_some() {
            let in_the_way = (1..=claims.len()).find(|&count| self.spot(kind, &claims[..count]).is_none());
            return in_the_way.map_or("about to start".into(), |count| {
                format!("what is free is kept for {}, which is ahead in the queue", claims[count - 1].task)
            });
        }
        let shortage = kind.needs.resources.iter().find_map(|(name, &amount)| self.shortage(&suited, name, amount));
        shortage.unwrap_or_else(|| match suited.iter().map(|executor| executor.free_cores()).max() {
            Some(free) if free < kind.needs.cores => {
                format!("needs {}; the most free on one executor is {free}", plural(kind.needs.cores, "core"))
            }
            _ => format!("needs {}; no one executor has all that free", kind.needs),
        })
    }

    fn shortage(&self, suited: &[&Executor], name: &str, amount: Amount) -> Option<String> {
        let (mut largest, mut most, mut barred) = (Share::NONE, 0, None);
        for executor in suited {
            let mut whole = 0;
            for (address, free) in executor.pools.get(name)?.free() {
                match self.blocked(executor, name, address) {
                    Some(why) => barred = barred.or_else(|| Some(format!("; GPU {address} gets no tasks: {why}"))),
                    None => (largest, whole) = (largest.max(free), whole + u32::from(free == Share::WHOLE)),
                }
            }
            most = most.max(whole);
        }
        let (device, barred) = (if name == GPU { "GPU" } else { name }, barred.unwrap_or_default());
        match (amount.is_fraction(), most) {
            (true, _) if largest >= amount.share() => None,
            (true, _) => Some(format!("needs {amount} on one {device}; the largest free share is {largest}{barred}")),
            (false, _) if most >= amount.devices() => None,
            (false, 0) => Some(format!("needs {}; none is free{barred}", counted(amount, name))),
            (false, _) => {
                Some(format!("needs {}; the most free on one executor is {most}{barred}", counted(amount, name)))
            }
        }
    }

    fn no_executor(&self, kind: &Kind) -> String {
        if let Some(request) =
            self.executors.members(Group::Requests).find(|one| one.is_open() && self.will_suit(one, kind))
        {
            return format!("waiting for request {}: {}", request.record.id.as_request(), self.request_reason(request));
        }
        let big_enough = |one: &&Executor| one.is_live() && one.record.shape.slots(&kind.needs) > 0;
        match (self.executors.values().filter(big_enough).min_by_key(|one| !one.is_open()), self.capped()) {
            (Some(one), _) if !one.lasts_for(kind, self.now) => format!(
                "its time limit is {}, and executor {} has only {} left",
                brief(kind.time_limit.unwrap_or_default()),
                one.record.id,
                brief(one.record.expires_at.unwrap_or_default().since(self.now))
            ),
            (Some(one), _) if !one.connected => format!("executor {} is out of contact", one.record.id),
            (Some(one), _) => format!("executor {} takes no new tasks, and no other can run it", one.record.id),
            (None, Some(cap)) => format!("no executor can run it, and {cap}"),
            (None, None) if self.rules.dynamic.is_some() => {
                "waiting for dynamic allocation to ask for an executor".into()
            }
            (None, None) => format!("no running executor has {}; request one", kind.needs),
        }
    }

    /// The back-off or outage that keeps requests from being made.
    pub(super) fn hindrance(&self) -> Option<String> {
        if let Some(error) = &self.ledger.unreachable {
            return Some(format!("{} can't be reached: {error}", self.rules.manager));
        }
        let setback = self.ledger.setback.as_ref()?;
        let (failures, error, at) =
            (plural(setback.failures, "failure"), &setback.error, setback.retry_at.utc().format("%T UTC"));
        Some(match setback.failures {
            ..FAILURES => format!("backing off after {failures}, until {at}: {error}"),
            _ => format!("paused after {failures}, until {at} or a new request or target: {error}"),
        })
    }

    pub(super) fn request_reason(&self, request: &Executor) -> String {
        let (record, manager) = (&request.record, &self.rules.manager);
        match (record.phase, &request.standing) {
            (Phase::Wanted, _) => (record.launched_by == ExecutorOrigin::Local)
                .then(|| self.local_grant(record).err())
                .flatten()
                .or_else(|| self.hindrance())
                .unwrap_or_else(|| format!("about to be put to {manager}")),
            (_, Some(AllocationState::Waiting(words))) => words.clone(),
            (_, Some(_)) => "granted; the executor is starting".into(),
            (_, None) if record.launched_by == ExecutorOrigin::Local => "granted; the executor is starting".into(),
            (_, None) if request.doubtful => format!("{manager} may not have received it; looking for it there"),
            (_, None) => format!("put to {manager}, which has not listed it yet"),
        }
    }
}
