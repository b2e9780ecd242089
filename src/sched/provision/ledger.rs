//! The requests for executors, and what the manager has said of them.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::text::brief;
use crate::model::{AllocationState, ExecutorId, Promise, Resources, Severity, Shape, Time};
use crate::record::{Changes, ExecutorOrigin, ExecutorRecord, Leaving, Phase};
use crate::sched::context::{Context, Effect};
use crate::sched::reason::Reason;
use crate::sched::settings::Settings;

/// How long a call that was cut short may still take effect.
const SETTLING: Duration = Duration::from_secs(10);
/// After this many failures in a row, the back-off becomes a pause.
const FAILURES: u32 = 5;
const PAUSE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RequestState {
    Unsent,
    /// The manager has not answered.
    Sending,
    /// The call was cut short, and may or may not have taken effect.
    Unconfirmed,
    /// The manager has taken it, and no poll has shown it yet.
    Unlisted,
    /// With the manager's own reason.
    Queued(String),
    Granted,
}

#[derive(Debug)]
pub struct Request {
    record: ExecutorRecord,
    state: RequestState,
    sent_at: Time,
    /// When the manager last gave a sign of the request.
    seen_at: Time,
}

impl Request {
    pub fn record(&self) -> &ExecutorRecord {
        &self.record
    }

    pub fn state(&self) -> &RequestState {
        &self.state
    }

    pub fn is_sent(&self) -> bool {
        self.state != RequestState::Unsent
    }

    pub fn is_wanted(&self) -> bool {
        self.record.leaving.is_none()
    }

    /// How long the request may be missing from polls before it counts as gone. `None` while the manager is being asked.
    pub fn grace(&self, promise: Promise, settings: &Settings) -> Option<Duration> {
        match (&self.state, promise) {
            (RequestState::Unsent | RequestState::Sending, _) => None,
            (_, Promise::BestEffort) => Some(settings.request_timeout),
            (RequestState::Unconfirmed, Promise::Eventual | Promise::Acknowledged) => {
                Some(SETTLING.min(settings.request_timeout))
            }
            _ => Some(Duration::ZERO),
        }
    }

    pub fn seen_at(&self) -> Time {
        self.seen_at
    }
}

/// Requests that failed in a row.
#[derive(Debug)]
struct Backoff {
    failures: u32,
    error: String,
    failed_at: Time,
    retry_at: Time,
}

#[derive(Debug, Default)]
pub struct Ledger {
    requests: BTreeMap<ExecutorId, Request>,
    last_id: u64,
    backoff: Option<Backoff>,
    /// Why the last poll failed.
    outage: Option<String>,
    unstored: BTreeMap<ExecutorId, ExecutorRecord>,
}

impl Ledger {
    pub fn new(last_id: u64) -> Self {
        Self { last_id, ..Self::default() }
    }

    pub fn get(&self, id: ExecutorId) -> Option<&Request> {
        self.requests.get(&id)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Request> {
        self.requests.values()
    }

    pub fn wanted(&self) -> impl Iterator<Item = &Request> {
        self.iter().filter(|request| request.is_wanted())
    }

    pub fn last_id(&self) -> ExecutorId {
        ExecutorId(self.last_id)
    }

    pub fn new_record(&mut self, launched_by: ExecutorOrigin, shape: Shape, context: &Context) -> ExecutorRecord {
        self.last_id += 1;
        ExecutorRecord::new(self.last_id(), launched_by, shape, context.settings().host.clone(), context.now())
    }

    /// Adds a new request, or one from the store.
    pub fn insert(&mut self, record: ExecutorRecord, now: Time) {
        let state = match (record.phase, &record.origin) {
            (Phase::Wanted, _) => RequestState::Unsent,
            (_, None) => RequestState::Unconfirmed,
            (_, Some(_)) => RequestState::Unlisted,
        };
        self.unstored.insert(record.id, record.clone());
        self.requests.insert(record.id, Request { record, state, sent_at: now, seen_at: now });
    }

    /// The request has become an executor, which the cluster stores from now on.
    pub fn fulfil(&mut self, id: ExecutorId) {
        self.requests.remove(&id);
        self.unstored.remove(&id);
        self.reset_backoff();
    }

    /// The request is over, and brought no executor.
    pub fn remove(&mut self, id: ExecutorId, now: Time) -> Option<Request> {
        self.amend(id, |request| (request.record.phase, request.record.ended_at) = (Phase::Gone, Some(now)));
        self.requests.remove(&id)
    }

    fn amend(&mut self, id: ExecutorId, change: impl FnOnce(&mut Request)) {
        if let Some(request) = self.requests.get_mut(&id) {
            change(request);
            self.unstored.insert(id, request.record.clone());
        }
    }

    /// Whether another request may go to the manager now. They go one at a time, so that a failing manager is found out
    /// by the first. After a failure, one must get as far as the manager's queue before the next is tried.
    pub fn may_send(&self, context: &mut Context) -> bool {
        let is_unproven = |request: &Request| match request.state {
            RequestState::Unsent | RequestState::Queued(_) => false,
            RequestState::Sending => self.backoff.is_some() || !context.settings().is_local(),
            _ => self.backoff.is_some(),
        };
        !self.iter().any(is_unproven)
            && self.outage.is_none()
            && self.backoff.as_ref().is_none_or(|backoff| context.is_due(backoff.retry_at))
    }

    /// `resources` are those of a local executor, which the core chooses.
    pub fn send(&mut self, id: ExecutorId, resources: Resources, context: &mut Context) {
        self.amend(id, |request| {
            (request.record.phase, request.record.resources) = (Phase::Asking, resources);
            (request.state, request.sent_at) = (RequestState::Sending, context.now());
            context.emit(Effect::Ask(id, request.record.shape.clone()));
        });
    }

    pub fn answered(&mut self, id: ExecutorId, state: RequestState, now: Time) {
        self.amend(id, |request| (request.record.phase, request.state, request.seen_at) = (Phase::Asked, state, now));
    }

    pub fn listed(&mut self, id: ExecutorId, origin: String, state: &AllocationState, now: Time) {
        if self.get(id).is_some_and(|request| request.record.origin.as_ref() != Some(&origin)) {
            self.amend(id, |request| request.record.origin = Some(origin));
        }
        if let Some(request) = self.requests.get_mut(&id) {
            request.seen_at = now;
            request.state = match state {
                AllocationState::Waiting(words) => RequestState::Queued(words.clone()),
                _ => RequestState::Granted,
            };
        }
    }

    /// The request still counts until the manager is seen not to have it.
    pub fn withdraw(&mut self, id: ExecutorId, context: &mut Context) {
        self.amend(id, |request| request.record.leaving = Some(Leaving::Dismissed));
        context.emit(Effect::Release(id));
    }

    pub fn back_off(&mut self, id: ExecutorId, error: String, context: &mut Context) {
        let sent_at = self.get(id).map(|request| request.sent_at);
        // Requests that were out together fail for one cause, and count once.
        let failures = match &self.backoff {
            Some(last) if sent_at <= Some(last.failed_at) => return,
            Some(last) => last.failures + 1,
            None => 1,
        };
        let wait = match failures {
            ..FAILURES => context.settings().request_backoff.saturating_mul(1 << (failures - 1)),
            _ => PAUSE,
        };
        context.log(Severity::Warning, format!("request r{id} failed; the next try is in {}: {error}", brief(wait)));
        let (failed_at, retry_at) = (context.now(), context.now() + wait.max(Duration::from_millis(1)));
        self.backoff = Some(Backoff { failures, error, failed_at, retry_at });
    }

    pub fn reset_backoff(&mut self) {
        self.backoff = None;
    }

    pub fn set_outage(&mut self, outage: Option<String>, context: &mut Context) {
        let is_new = std::mem::replace(&mut self.outage, outage).is_none() && self.outage.is_some();
        if let Some(reason) = self.obstacle(context.settings()).filter(|_| is_new) {
            context.log(Severity::Warning, reason.to_string());
        }
    }

    /// The back-off or outage that keeps requests from being made.
    pub fn obstacle(&self, settings: &Settings) -> Option<Reason> {
        if let Some(error) = self.outage.clone() {
            return Some(Reason::ManagerUnreachable { manager: settings.manager.clone(), error });
        }
        let backoff = self.backoff.as_ref()?;
        let (failures, until, error) = (backoff.failures, backoff.retry_at, backoff.error.clone());
        Some(match failures {
            ..FAILURES => Reason::BackingOff { failures, until, error },
            _ => Reason::RequestsPaused { failures, until, error },
        })
    }

    pub fn has_unstored(&self) -> bool {
        !self.unstored.is_empty()
    }

    pub fn export(&self, changes: &mut Changes) {
        changes.meta.last_executor = self.last_id;
        changes.executors.extend(self.unstored.values().cloned());
    }

    pub fn mark_stored(&mut self) {
        self.unstored.clear();
    }
}
