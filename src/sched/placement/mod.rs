//! The plan: one walk of the queue, in the policy's order, that decides which tasks start and where, what is reserved,
//! what is prefetched, and why the rest wait. It changes nothing; its caller carries out each start before the next step.

mod fit;
mod forecast;
mod reservation;
mod shortage;
mod state;

use std::collections::BTreeMap;

pub use fit::Fit;
use fit::{best_fit, fit};
pub use forecast::Forecast;
use reservation::Reservations;
pub use shortage::unschedulable;
pub use state::State;

use super::class::SchedulingClass;
use super::jobs::Job;
use super::policy::Cursor;
use super::reason::Reason;
use crate::model::{ExecutorId, GPU, JobId, TaskId, TaskState};

const MOST_PREFETCHED: usize = 64;
/// How many tasks are prefetched for each that runs.
const PREFETCH_DEPTH: usize = 4;

pub enum Decision {
    Start(TaskId, Fit),
    /// The job waits, and so does every later job of its class.
    Wait(JobId),
}

#[derive(Default)]
pub struct Plan {
    cursor: Cursor,
    reservations: Reservations,
    /// The jobs that wait and have not reserved yet. Reserving is costly, so it is put off until a later task would fit.
    unreserved: Vec<JobId>,
    /// Where the last plan that needed reservations had them, and for which task first.
    reserved_before: (Vec<ExecutorId>, Option<TaskId>),
}

impl Plan {
    /// A new walk from the head of the queue.
    pub fn successor(&self) -> Self {
        let reserved_before = match self.has_reservations() {
            true => (self.reservations.executors().collect(), self.reservations.first()),
            false => self.reserved_before.clone(),
        };
        Self { cursor: Cursor::new(reserved_before.1), reserved_before, ..Self::default() }
    }

    pub fn has_reservations(&self) -> bool {
        self.reservations.executors().next().is_some()
    }

    /// The next task to start. The walk ends as soon as no GPU is left for any task.
    pub fn next_start(&mut self, state: State) -> Option<(TaskId, Fit)> {
        while state.may_start_tasks() && state.cluster.index().has_room(state.jobs.queues().least_gpus()?) {
            if let Decision::Start(task, fit) = self.step(state)? {
                return Some((task, fit));
            }
        }
        None
    }

    fn step(&mut self, state: State) -> Option<Decision> {
        let turn = state.policy.next(state.jobs, state.cluster, &mut self.cursor, state.context.now())?;
        let job = state.jobs.get(turn.job)?;
        if state.limit(job.class()).is_some() {
            self.cursor.pass(job.class(), turn);
            return Some(Decision::Wait(turn.job));
        }
        let mut found = best_fit(job.class(), &self.reservations, state);
        if let Some(contested) = found.as_ref().map(|fit| fit.executor).filter(|_| !self.unreserved.is_empty()) {
            for earlier in self.unreserved.drain(..).filter_map(|id| state.jobs.get(id)) {
                self.reservations.add(earlier, self.reserved_before.0.iter().copied().chain([contested]), state);
            }
            found = best_fit(job.class(), &self.reservations, state);
        }
        if let Some(fit) = found.filter(|_| state.may_start_tasks()) {
            return Some(Decision::Start(job.next_task()?, fit));
        }
        self.cursor.pass(job.class(), turn);
        self.unreserved.push(turn.job);
        Some(Decision::Wait(turn.job))
    }

    /// Why a job that the walk has just passed waits.
    fn reason(&self, class: &SchedulingClass, state: State) -> Reason {
        if state.context.is_stopping() {
            return Reason::CoreStopping;
        }
        if let Some(limit) = state.limit(class) {
            return limit;
        }
        let unhindered = best_fit(class, &Reservations::default(), state);
        let Some(executor) = unhindered.and_then(|fit| state.cluster.get(fit.executor)) else {
            return shortage::shortage(class, state);
        };
        let here = self.reservations.on(executor.id());
        let in_the_way =
            (0..here.len()).find(|&last| fit(executor, class, &here[..=last], state.context.now()).is_none());
        in_the_way.map_or(Reason::AboutToStart, |last| Reason::Reserved(here[last].task))
    }
}

/// The reasons of waiting jobs. The walk goes only as far as the jobs that are asked about.
pub struct Explanation<'a> {
    plan: Plan,
    state: State<'a>,
    /// For each class that the walk has passed, its first task and why that waits.
    heads: BTreeMap<&'a SchedulingClass, (TaskId, Reason)>,
}

impl<'a> Explanation<'a> {
    pub fn new(last: &Plan, state: State<'a>) -> Self {
        Self { plan: last.successor(), state, heads: BTreeMap::new() }
    }

    /// Why the job's first pending task waits, and why its others do.
    pub fn reasons(&mut self, job: &Job) -> (Reason, Reason) {
        if let Some(reason) = job.obstacle().or(self.state.policy.is_paused().then_some(Reason::Paused)) {
            return (reason.clone(), reason);
        }
        while !self.heads.contains_key(&**job.class())
            && let Some(Decision::Wait(id)) = self.plan.step(self.state)
            && let Some(head) = self.state.jobs.get(id)
            && let Some(task) = head.next_task()
        {
            self.heads.insert(head.class(), (task, self.plan.reason(head.class(), self.state)));
        }
        let Some((head, reason)) = self.heads.get(&**job.class()) else {
            return (Reason::AboutToStart, Reason::AboutToStart);
        };
        let behind = Reason::Behind(*head, reason.clone().into());
        (if head.job == job.id() { reason.clone() } else { behind.clone() }, behind)
    }
}

/// The tasks that the plan is sure to start next, in order, each on the addresses of a like task that has succeeded.
///
/// That is known only while one local executor is the only place to run and one user's tasks wait, and only as far as the first waiting job that is
/// different: a task's end may make that job ready, or give it room.
pub fn prefetch(state: State) -> Option<(ExecutorId, Vec<TaskId>)> {
    let executor = state
        .cluster
        .sole_local_executor()
        .filter(|_| state.may_start_tasks() && state.policy.has_fixed_order(state.jobs))?;
    let all_usable = executor.usable(GPU).count() == executor.record().shape.count(GPU) as usize;
    if !executor.takes_tasks() || executor.throttle().is_some() || !executor.health().is_spotless() || !all_usable {
        return None;
    }
    let mut waiting = state.waiting().peekable();
    let needs = &waiting.peek().copied()?.class().needs;
    let running = executor.tasks().values().filter(|task| task.class.needs == *needs).take(MOST_PREFETCHED).count();
    let depth = (running * PREFETCH_DEPTH).min(MOST_PREFETCHED).max(state.cluster.prefetch().count());
    let alike = waiting.take_while(|job| {
        job.class().needs == *needs
            && job.ready_tasks() > 0
            && job.class().constraints.is_empty()
            && job.may_be_prefetched()
            && state.limit(job.class()).is_none()
    });
    let tasks = alike.flat_map(|job| job.tasks(TaskState::Pending).iter().map(|index| job.id().task(index)));
    Some((executor.id(), tasks.take(depth).collect::<Vec<TaskId>>())).filter(|(_, tasks)| !tasks.is_empty())
}
