//! The jobs in memory: their tasks' states, their dependencies, and the index of what waits.

pub mod admission;
mod job;
mod queue;

use std::collections::{BTreeMap, BTreeSet};

use job::Dependency;
pub use job::{Job, Tries};
use queue::Entry;
pub use queue::{QueueKey, Queues, Rank};

use super::reason::{Reason, Refusal};
use crate::model::{Counts, ExecutorId, Indices, JobId, ReasonCode, TaskId, TaskSelector, TaskState, Time};
use crate::record::{Changes, GpuTime, JobHistory, Meta, Outcome};

pub struct Jobs {
    /// The jobs that are unfinished, or whose end is not stored yet, or that were loaded for a command.
    all: BTreeMap<JobId, Job>,
    queues: Queues,
    rank: Rank,
    dependants: BTreeMap<TaskSelector, Vec<(JobId, Dependency)>>,
    /// The jobs in memory that have had tasks cancelled by a failed dependency.
    stranded: BTreeSet<JobId>,
    /// A silent executor, and the last job of which it may have started a task.
    awaited: Option<(ExecutorId, JobId)>,
    last_id: u64,
    /// Of all stored tasks, those of jobs no longer in memory included.
    counts: Counts,
    gpu_time: GpuTime,
    /// By uid, the GPU seconds of ended attempts that fair share has not been told of.
    uncharged: Vec<(u32, f64)>,
    unstored_jobs: BTreeSet<JobId>,
    unstored_outcomes: Vec<Outcome>,
}

impl Jobs {
    pub fn new(rank: Rank, meta: &Meta) -> Self {
        Self {
            all: BTreeMap::new(),
            queues: Queues::default(),
            rank,
            dependants: BTreeMap::new(),
            stranded: BTreeSet::new(),
            awaited: None,
            last_id: meta.last_job,
            counts: meta.counts,
            gpu_time: meta.gpu_time,
            uncharged: Vec::new(),
            unstored_jobs: BTreeSet::new(),
            unstored_outcomes: Vec::new(),
        }
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.all.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Job> {
        self.all.values()
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn gpu_time(&self) -> GpuTime {
        self.gpu_time
    }

    pub fn next_id(&self) -> JobId {
        JobId(self.last_id + 1)
    }

    pub fn find(&self, selector: TaskSelector) -> Result<&Job, Refusal> {
        let job = self.get(selector.job).filter(|job| selector.index.is_none_or(|index| job.state(index).is_some()));
        job.ok_or_else(|| self.not_found(selector))
    }

    pub fn not_found(&self, selector: TaskSelector) -> Refusal {
        let expired = selector.index.is_none() && (1..=self.last_id).contains(&selector.job.0);
        if expired { Refusal::Expired(selector) } else { Refusal::NoSuchTask(selector) }
    }

    /// Takes in a stored job. `link` must follow, once the jobs that it depends on are in too.
    pub fn insert(&mut self, history: JobHistory) {
        let (id, counted) = (history.record.id, history.record.counts);
        let mut job = Job::new(history);
        job.set_awaited(awaited_by(id, self.awaited));
        if !job.stranded().is_empty() {
            self.stranded.insert(id);
        }
        self.last_id = self.last_id.max(id.0);
        self.recount(counted, job.record().counts);
        self.queues.insert(&Entry::of(&job, self.rank));
        self.all.insert(id, job);
        self.unstored_jobs.insert(id);
    }

    /// The only way to change a job, so that the index and the counts stay true.
    pub fn edit<T>(&mut self, id: JobId, change: impl FnOnce(&mut Job) -> T) -> Option<T> {
        let job = self.all.get_mut(&id)?;
        let (entry, counts) = (Entry::of(job, self.rank), job.record().counts);
        let result = change(job);
        let new_counts = job.record().counts;
        self.queues.update(&entry, &Entry::of(job, self.rank));
        self.recount(counts, new_counts);
        self.unstored_jobs.insert(id);
        Some(result)
    }

    pub fn recount(&mut self, before: Counts, after: Counts) {
        for &state in TaskState::ALL {
            let count = self.counts.of(state);
            *count = (*count + after.get(state)).saturating_sub(before.get(state));
        }
    }

    /// Not worth a write of its own: it is stored with the job's next change.
    pub fn add_gpu_time(&mut self, id: JobId, time: GpuTime) {
        self.gpu_time += time;
        if let Some(job) = self.all.get_mut(&id) {
            job.add_gpu_time(time);
            self.uncharged.extend(job.record().user.as_ref().map(|user| (user.uid, time.held)));
        }
    }

    pub fn take_uncharged(&mut self) -> Vec<(u32, f64)> {
        std::mem::take(&mut self.uncharged)
    }

    /// Puts the queue in another order.
    pub fn set_rank(&mut self, rank: Rank) {
        (self.rank, self.queues) = (rank, Queues::default());
        for job in self.all.values() {
            self.queues.insert(&Entry::of(job, rank));
        }
    }

    /// Whether the job or task succeeded, or `None` while that is open. A job that is not in memory has ended, and had
    /// it failed, its dependants would have ended with it.
    pub fn has_succeeded(&self, selector: TaskSelector) -> Option<bool> {
        let counts = self.get(selector.job).map_or_else(Counts::default, |job| job.counts(selector.index));
        (counts.unsuccessful() > 0 || counts.unfinished() == 0).then_some(counts.unsuccessful() == 0)
    }

    /// `None` while that is open.
    fn is_met(&self, dependency: Dependency) -> Option<bool> {
        match dependency {
            Dependency::Success(on) => self.has_succeeded(on),
            Dependency::End(on) => {
                self.get(on.job).is_none_or(|job| job.counts(on.index).unfinished() == 0).then_some(true)
            }
        }
    }

    /// Queues again the jobs that only a failure of the `retried` ones had cancelled, and those that were to follow them.
    /// All these, and every job that they follow, must be in memory.
    pub fn mend_chains(&mut self, mut retried: BTreeSet<JobId>, now: Time) -> Vec<TaskSelector> {
        let mut mended = Vec::new();
        // A job follows only earlier ones, so one pass in order reaches the end of each chain.
        for id in self.stranded.clone() {
            let Some(job) = self.get(id).filter(|job| !job.is_run() && !job.stranded().is_empty()) else { continue };
            let after = &job.record().after;
            if after.iter().any(|on| retried.contains(&on.job))
                && after.iter().all(|&on| self.has_succeeded(on) != Some(false))
            {
                self.mark(id, job.stranded().clone(), TaskState::Pending, &Reason::Retried, now);
                self.link(id, now);
                retried.insert(id);
                mended.push(id.into());
            }
        }
        mended
    }

    /// Tasks that a failed dependency has cancelled are then not brought back by its retry.
    pub fn cancel_for_good(&mut self, selector: TaskSelector, now: Time) {
        let Some(job) = self.get(selector.job) else { return };
        let cancelled = job.select(selector.index, TaskState::Cancelled);
        let stranded = cancelled.without(&cancelled.without(job.stranded()));
        self.mark(selector.job, stranded, TaskState::Cancelled, &Reason::Cancelled, now);
    }

    /// Holds back the jobs up to the given one, of which a silent executor may have started tasks. `None` lets them go.
    pub fn set_awaited(&mut self, awaited: Option<(ExecutorId, JobId)>) {
        if std::mem::replace(&mut self.awaited, awaited) != awaited {
            for id in self.all.keys().copied().collect::<Vec<JobId>>() {
                self.edit(id, |job| job.set_awaited(awaited_by(id, awaited)));
            }
        }
    }

    /// Why the selected work can't end until its owner, or that of a job that it follows, releases that.
    pub fn hold_behind(&self, selectors: &[TaskSelector]) -> Option<(JobId, Reason)> {
        let (mut next, mut seen) = (selectors.to_vec(), BTreeSet::new());
        while let Some(selector) = next.pop() {
            let job = self.get(selector.job).filter(|job| job.counts(selector.index).pending > 0);
            let Some(job) = job.filter(|job| seen.insert(job.id())) else { continue };
            if let Some(reason) = job.hold_reason() {
                return Some((job.id(), reason));
            }
            next.extend(job.unmet());
        }
        None
    }

    /// Holds a job back until its open dependencies are decided, or cancels it if one has failed.
    pub fn link(&mut self, id: JobId, now: Time) {
        let Some(job) = self.get(id).filter(|job| job.record().counts.pending > 0) else { return };
        for dependency in job.dependencies() {
            match self.is_met(dependency) {
                None if self.edit(id, |job| job.set_unmet(dependency, true)) == Some(true) => {
                    self.dependants.entry(dependency.on()).or_default().push((id, dependency));
                }
                Some(false) => self.record(self.cancellation(id, dependency.on(), now), now),
                _ => {}
            }
        }
    }

    /// Changes the state of tasks that are not running.
    pub fn mark(&mut self, job: JobId, indices: Indices, state: TaskState, reason: &Reason, now: Time) {
        self.record(outcome(job, indices, state, reason, now), now);
    }

    /// Applies an outcome, and cancels the jobs that can now never run.
    pub fn record(&mut self, outcome: Outcome, now: Time) {
        // A list, not recursion: a chain of dependants can be thousands long.
        let (mut next, mut doomed) = (Some(outcome), Vec::new());
        while let Some(outcome) = next {
            if !outcome.indices.is_empty() {
                self.edit(outcome.job, |job| job.apply(&outcome));
                if outcome.code == Some(ReasonCode::DependencyFailed) {
                    self.stranded.insert(outcome.job);
                }
                doomed.extend(self.unlink(&outcome));
                self.unstored_outcomes.push(outcome);
            }
            next = doomed.pop().map(|(id, dependency)| self.cancellation(id, dependency, now));
        }
    }

    fn cancellation(&self, id: JobId, failed: TaskSelector, now: Time) -> Outcome {
        let pending = self.get(id).map(|job| job.tasks(TaskState::Pending).clone()).unwrap_or_default();
        outcome(id, pending, TaskState::Cancelled, &Reason::DependencyFailed(failed), now)
    }

    /// Lifts the dependencies that `outcome` decided. Returns the jobs whose dependency failed.
    fn unlink(&mut self, outcome: &Outcome) -> Vec<(JobId, TaskSelector)> {
        let task = |index: u32| TaskSelector::from(outcome.job.task(index));
        let tasks =
            outcome.indices.ranges().flat_map(|range| self.dependants.range(task(range.start)..task(range.end)));
        let touched: Vec<TaskSelector> =
            tasks.chain(self.dependants.get_key_value(&outcome.job.into())).map(|(&on, _)| on).collect();
        let mut doomed = Vec::new();
        for on in touched {
            if self.has_succeeded(on).is_none() {
                continue;
            }
            for (id, dependency) in self.dependants.remove(&on).unwrap_or_default() {
                let Some(is_met) = self.is_met(dependency) else {
                    self.dependants.entry(on).or_default().push((id, dependency));
                    continue;
                };
                if self.edit(id, |job| job.set_unmet(dependency, false)) == Some(true) && !is_met {
                    doomed.push((id, on));
                }
            }
        }
        doomed
    }

    /// Why the log of an attempt whose end is not stored yet is incomplete.
    pub fn unstored_log_error(&self, task: TaskId) -> Option<String> {
        let own = |outcome: &&Outcome| outcome.job == task.job && outcome.indices.contains(task.index);
        self.unstored_outcomes.iter().filter(own).find_map(|outcome| outcome.attempt.as_ref()?.log_error.clone())
    }

    pub fn has_unstored(&self) -> bool {
        !self.unstored_jobs.is_empty()
    }

    pub fn export(&self, changes: &mut Changes) {
        (changes.meta.last_job, changes.meta.counts, changes.meta.gpu_time) =
            (self.last_id, self.counts, self.gpu_time);
        changes.jobs = self.unstored_jobs.iter().filter_map(|&id| Some(self.get(id)?.record().clone())).collect();
        changes.outcomes = self.unstored_outcomes.clone();
    }

    /// Jobs whose end is stored leave memory, and their ids are returned.
    pub fn mark_stored(&mut self) -> Vec<JobId> {
        self.unstored_outcomes.clear();
        let mut ended = Vec::new();
        for id in std::mem::take(&mut self.unstored_jobs) {
            if self.get(id).is_some_and(|job| job.record().counts.unfinished() == 0) {
                self.all.remove(&id);
                self.stranded.remove(&id);
                ended.push(id);
            }
        }
        ended
    }

    #[cfg(test)]
    pub fn audit(&self) {
        let mut queue = Queues::default();
        for job in self.iter() {
            let record = job.record();
            assert_eq!(record.ended_at.is_some(), record.counts.unfinished() == 0, "the end of job {}", record.id);
            queue.insert(&Entry::of(job, self.rank));
        }
        assert_eq!(self.queues, queue, "the queue's index");
    }
}

fn awaited_by(job: JobId, awaited: Option<(ExecutorId, JobId)>) -> Option<ExecutorId> {
    awaited.filter(|&(_, last)| job <= last).map(|(executor, _)| executor)
}

fn outcome(job: JobId, indices: Indices, state: TaskState, reason: &Reason, now: Time) -> Outcome {
    Outcome { code: Some(reason.code()), ..Outcome::of_many(job, indices, state, now, Some(reason.to_string())) }
}
