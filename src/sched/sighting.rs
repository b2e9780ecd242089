//! What the ledger makes of a manager's answers and polls, by the level of its promise, and what
//! follows from a death.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ledger::Setback;
use super::{Effect, Sched};
use crate::model::text::brief;
use crate::model::{AllocationReport, AllocationState, AskError, ExecutorId, GPU, Promise, Severity, TaskState};
use crate::record::{ExecutorOrigin, Leaving, Phase};

/// How long a call that was cut short may still take effect.
const SETTLING: Duration = Duration::from_secs(10);
/// After this many failures in a row, the back-off becomes a pause.
pub const FAILURES: u32 = 5;
const PAUSE: Duration = Duration::from_secs(600);
const DEPARTED_KEPT: usize = 20;

impl Sched {
    pub(super) fn answered(&mut self, id: ExecutorId, answer: Result<(), AskError>) {
        if self.executor(id).is_none_or(|record| record.phase != Phase::Asking) {
            return;
        }
        let (now, doubtful) = (self.now, matches!(answer, Err(AskError::Unsure(_))));
        self.amend(id, |executor| {
            (executor.record.phase, executor.heard, executor.doubtful) = (Phase::Asked, now, doubtful)
        });
        match answer {
            Ok(()) => {}
            Err(AskError::Refused(error)) => self.fail(id, error),
            Err(AskError::Unsure(error)) => self.set_back(id, error),
        }
    }

    pub(super) fn polled(&mut self, promise: Promise, reports: Result<Vec<AllocationReport>, String>) {
        self.ledger.promise = Some(promise);
        let reports = match reports {
            Ok(reports) => reports,
            Err(error) => {
                if self.ledger.unreachable.is_none() {
                    self.note(Severity::Warning, format!("{} can't be reached: {error}", self.rules.manager));
                }
                self.ledger.unreachable = Some(error);
                self.ledger.strangers = true;
                return;
            }
        };
        self.ledger.unreachable = None;
        let mut seen: BTreeMap<ExecutorId, AllocationReport> = reports.into_iter().map(|one| (one.id, one)).collect();
        for id in self.ids(|executor| {
            executor.record.launched_by != ExecutorOrigin::Manual && executor.record.phase != Phase::Wanted
        }) {
            match seen.remove(&id) {
                Some(report) => self.sighted(report),
                None => self.missed(id, promise),
            }
        }
        // Late grants, and whatever an earlier core left behind.
        self.ledger.strangers = !seen.is_empty();
        self.effects.extend(seen.into_keys().map(Effect::Release));
    }

    fn sighted(&mut self, report: AllocationReport) {
        let AllocationReport { id, origin, standing } = report;
        self.executors.edit(id, |executor| {
            if executor.record.origin.replace(origin.clone()) != Some(origin) {
                self.dirty.executors.insert(id);
            }
            (executor.doubtful, executor.standing) = (false, Some(standing.clone()));
            if !executor.is_live() {
                executor.heard = self.now;
            }
        });
        let Some(executor) = self.executors.get(&id) else { return };
        match standing {
            // Its last messages may still be on their way.
            AllocationState::Ended(_) if executor.connected => {}
            AllocationState::Ended(words) => {
                self.effects.push(Effect::Release(id));
                self.vanished(id, words);
            }
            _ if executor.released => self.effects.push(Effect::Release(id)),
            _ => {}
        }
    }

    fn missed(&mut self, id: ExecutorId, promise: Promise) {
        let Some(executor) = self.executors.get(&id) else { return };
        let patience = match (promise, executor.record.phase) {
            (_, Phase::Asking) => return,
            _ if executor.connected => return,
            (Promise::BestEffort, _) => self.rules.request_timeout,
            (Promise::Instant, _) => Duration::ZERO,
            _ if executor.doubtful => SETTLING.min(self.rules.request_timeout),
            _ => Duration::ZERO,
        };
        if executor.heard + patience <= self.now {
            let words = match (&executor.standing, executor.record.launched_by) {
                (Some(AllocationState::Ended(words)), _) => words.clone(),
                (_, ExecutorOrigin::Local) => "its process is gone".into(),
                _ => format!("{} no longer has it", self.rules.manager),
            };
            // It may yet turn up, and must then be given back.
            self.ledger.strangers |= patience > Duration::ZERO;
            self.vanished(id, words);
        }
    }

    fn vanished(&mut self, id: ExecutorId, words: String) {
        match self.executors.get(&id) {
            Some(executor) if executor.is_live() => self.died(id, Some(words)),
            // The call was cut short and never took effect, which is no failure of the manager's.
            Some(executor) if executor.doubtful || !executor.is_staying() => self.bury(id),
            _ => self.fail(id, words),
        }
    }

    /// The request is over and brought no executor. Another takes its place after the back-off.
    pub(super) fn fail(&mut self, id: ExecutorId, error: String) {
        if self.executors.get(&id).is_some_and(|executor| executor.is_staying()) {
            self.set_back(id, error);
        }
        self.bury(id);
    }

    pub(super) fn set_back(&mut self, id: ExecutorId, error: String) {
        let asked_at = self.executors.get(&id).map(|executor| executor.asked_at);
        // Requests that were out together fail for one cause, and count once.
        let failures = match &self.ledger.setback {
            Some(last) if asked_at <= Some(last.at) => return,
            Some(last) => last.failures + 1,
            None => 1,
        };
        let wait =
            if failures < FAILURES { self.rules.request_backoff.saturating_mul(1 << (failures - 1)) } else { PAUSE };
        self.note(Severity::Warning, format!("request r{id} failed; the next try is in {}: {error}", brief(wait)));
        let retry_at = self.now + wait.max(Duration::from_millis(1));
        self.ledger.setback = Some(Setback { failures, error, at: self.now, retry_at });
    }

    pub(super) fn leaving(&mut self, id: ExecutorId) {
        self.executors.edit(id, |executor| executor.quitting = true);
    }

    pub(super) fn goodbye(&mut self, id: ExecutorId) {
        let Some(executor) = self.executors.get(&id) else { return };
        // It reported every task that it had, so the rest never reached it.
        let (tasks, by_hand) = (executor.tasks.clone(), executor.record.launched_by == ExecutorOrigin::Manual);
        for task in tasks.into_iter().filter(|&task| !self.is_with_caller(task, id)).collect::<Vec<_>>() {
            self.take_back(task);
        }
        self.unsure.remove(&id);
        if by_hand {
            self.send_off_by_hand(id);
            self.died(id, None);
        }
    }

    fn send_off_by_hand(&mut self, id: ExecutorId) {
        if self.executors.get(&id).is_some_and(|executor| executor.is_staying()) {
            self.lower_target();
            self.send_off(id, Leaving::Dismissed, "stopped on its own host");
        }
    }

    /// The executor and every process that it started are known to be gone.
    pub(super) fn died(&mut self, id: ExecutorId, words: Option<String>) {
        let Some(executor) = self.executors.get(&id).filter(|executor| !executor.dead) else { return };
        let words = words.unwrap_or_else(|| "it is gone".into());
        // An executor that has waited out its core exits, and results that it held go with it. A
        // local one leaves them in a file. It may have lost contact a heartbeat before the core did.
        let patience = self.rules.orphan_timeout - self.rules.heartbeat_timeout.min(self.rules.orphan_timeout / 2);
        let may_have_finished =
            executor.record.launched_by != ExecutorOrigin::Local && executor.heard + patience <= self.now;
        let doubt = if may_have_finished {
            "; it was out of contact, so the task may have finished: check, then retry"
        } else {
            ""
        };
        let reason = format!("lost with executor {id}: {words}{doubt}");
        let (staying, launched_by) = (executor.is_staying(), executor.record.launched_by);
        let lowers =
            staying && (launched_by == ExecutorOrigin::Manual || executor.record.leaving == Some(Leaving::Drained));
        for task in executor.tasks.clone() {
            if self.is_with_caller(task, id) {
                self.stop(task, TaskState::Lost, &reason);
            } else {
                self.cut_off(task, TaskState::Lost, &reason, !may_have_finished);
            }
        }
        if lowers {
            self.lower_target();
        }
        self.offers.forget(id);
        self.unsure.remove(&id);
        self.amend(id, |executor| {
            (executor.dead, executor.connected) = (true, false);
            executor.strays.clear();
            if staying {
                executor.record.reason = Some(words);
            }
        });
        self.bury_if_clear(id);
    }

    pub(super) fn bury_if_clear(&mut self, id: ExecutorId) {
        if self.executors.get(&id).is_some_and(|executor| executor.dead && executor.tasks.is_empty()) {
            self.bury(id);
        }
    }

    /// Takes it off the books, and frees its addresses.
    pub(super) fn bury(&mut self, id: ExecutorId) {
        let Some(executor) = self.executors.remove(id) else { return };
        let unasked = executor.is_staying();
        let mut record = executor.record;
        self.hosts.release(&record);
        self.unsure.remove(&id);
        if record.leaving.is_none() && record.launched_by != ExecutorOrigin::Manual {
            self.ledger.wishes.push_front(self.like(&record.shape));
        }
        (record.phase, record.ended_at) = (Phase::Gone, Some(self.now));
        if let Some(started) = record.started_at {
            self.meta.owned += f64::from(record.shape.count(GPU)) * self.now.since(started).as_secs_f64();
            let (severity, how) = if unasked { (Severity::Warning, "is lost") } else { (Severity::Info, "exited") };
            self.note(severity, format!("executor {id} {how}: {}", record.reason.as_deref().unwrap_or_default()));
            self.departed.push_front(record.clone());
            self.departed.truncate(DEPARTED_KEPT);
        }
        self.dirty.buried.push(record);
    }
}
