//! When waiting tasks are likely to start: the queue is played forward in the policy's order, each task taking as long as
//! its job's ended tasks did, or else its time limit.

use std::collections::{BTreeMap, VecDeque};

use super::state::State;
use crate::model::{GPU, JobId, TaskId, TaskState, Time, User};
use crate::sched::class::SchedulingClass;
use crate::sched::cluster::Executor;
use crate::sched::jobs::Job;

/// How many times one task is compared with one executor, in all. Tasks beyond that get no estimate of their own.
const EFFORT: usize = 500;

/// One GPU, or an executor's cores: the parts of it that are taken, and until when.
#[derive(Default)]
struct Calendar {
    taken: Vec<(Time, f64)>,
    /// The last start. No later task goes before it.
    not_before: Time,
}

impl Calendar {
    fn free_at(&self, part: f64) -> Time {
        let (mut used, mut free_at) = (self.taken.iter().map(|(_, part)| part).sum::<f64>(), self.not_before);
        for &(end, freed) in &self.taken {
            if used + part > 1.0 + 1e-9 {
                (used, free_at) = (used - freed, free_at.max(end));
            }
        }
        free_at
    }

    fn take(&mut self, part: f64, start: Time, end: Time) {
        if part > 0.0 {
            self.taken.retain(|&(until, _)| until > start);
            self.taken.insert(self.taken.partition_point(|&(until, _)| until <= end), (end, part));
            self.not_before = self.not_before.max(start);
        }
    }
}

/// One user's waiting tasks, in order.
type Line<'a> = VecDeque<(&'a Job, u32)>;

/// When a GPU has room, its place among its executor's, and the part of it that a task takes.
type Claim = (Time, usize, f64);

struct Node<'a> {
    executor: &'a Executor,
    /// In the order of the executor's usable GPUs.
    gpus: Vec<Calendar>,
    cores: Calendar,
}

impl Node<'_> {
    fn part_of_cores(&self, class: &SchedulingClass) -> f64 {
        self.executor.record().shape.cores.map_or(0.0, |all| class.needs.cores.as_f64() / all.as_f64())
    }

    /// The earliest start of such a task, and the GPUs and the part of each that it would take.
    fn earliest(&self, class: &SchedulingClass) -> Option<(Time, Vec<Claim>)> {
        let (mut gpus, part) = (Vec::new(), class.needs.gpus().share().as_f64());
        for (place, (address, _)) in self.executor.usable(GPU).enumerate() {
            if self.executor.allows(&class.constraints, GPU, address) {
                gpus.push((self.gpus[place].free_at(part), place, part));
            }
        }
        gpus.sort_by_key(|&(free_at, ..)| free_at);
        gpus.truncate(class.needs.gpus().devices() as usize);
        let by_cores =
            Some(self.part_of_cores(class)).filter(|&part| part > 0.0).map_or(Time(0), |part| self.cores.free_at(part));
        let start = gpus.iter().map(|&(free_at, ..)| free_at).fold(by_cores, Time::max);
        (gpus.len() == class.needs.gpus().devices() as usize).then_some((start, gpus))
    }
}

#[derive(Default)]
pub struct Forecast {
    starts: BTreeMap<TaskId, Time>,
}

impl Forecast {
    pub fn new(state: State) -> Self {
        let (mut forecast, now) = (Self::default(), state.context.now());
        let (mut nodes, mut has_known_end) = (Vec::new(), false);
        for executor in state.cluster.iter() {
            let mut node = Node {
                executor,
                gpus: executor.usable(GPU).map(|_| Calendar::default()).collect(),
                cores: Calendar::default(),
            };
            for (task, running) in executor.tasks() {
                let expected = state.jobs.get(task.job).and_then(Job::expected_duration);
                let likely = expected.map(|duration| running.assignment.run.started + duration);
                // A task that has outlasted its fellows may go on until its limit.
                let end = likely
                    .filter(|&end| end >= now)
                    .or(running.deadline())
                    .or(likely)
                    .map_or(Time::NEVER, |end| end.max(now));
                has_known_end |= end != Time::NEVER;
                let held = running.assignment.run.gpus();
                for (place, _) in executor.usable(GPU).enumerate().filter(|(_, (address, _))| held.contains(address)) {
                    node.gpus[place].take(running.class.needs.gpus().share().as_f64(), Time(0), end);
                }
                let cores = node.part_of_cores(&running.class);
                node.cores.take(cores, Time(0), end);
            }
            nodes.extend(executor.takes_tasks().then_some(node));
        }
        if state.may_start_tasks() && has_known_end {
            forecast.play(&mut nodes, state);
        }
        forecast
    }

    fn play(&mut self, nodes: &mut [Node], state: State) {
        let (now, most) = (state.context.now(), EFFORT / nodes.len().max(1));
        // Users take turns, task by task.
        let mut lines: Vec<(&Option<User>, Line)> = Vec::new();
        for job in state.waiting().take(most).filter(|job| is_foreseeable(job, state)) {
            let user = &job.class().user;
            let place = lines.iter().position(|(other, _)| *other == user).unwrap_or(lines.len());
            lines.extend((place == lines.len()).then(|| (user, VecDeque::new())));
            let room = most.saturating_sub(lines[place].1.len());
            lines[place].1.extend(job.tasks(TaskState::Pending).iter().take(room).map(|index| (job, index)));
        }
        let mut lines: VecDeque<_> = lines.into_iter().map(|(_, tasks)| tasks).collect();
        for _ in 0..most {
            lines.retain(|line| !line.is_empty());
            let Some((job, index)) = lines.front_mut().and_then(VecDeque::pop_front) else { return };
            lines.rotate_left(1);
            let class = job.class();
            let suitable = nodes.iter().enumerate().filter(|(_, node)| node.executor.could_run(class, now));
            let options = suitable.filter_map(|(place, node)| Some((node.earliest(class)?, place)));
            let Some(((start, gpus), place)) = options.min_by_key(|((start, _), _)| *start) else { continue };
            let (start, node) = (start.max(now), &mut nodes[place]);
            let end = job
                .expected_duration()
                .filter(|_| start != Time::NEVER)
                .map_or(Time::NEVER, |duration| start + duration);
            for (_, gpu, part) in gpus {
                node.gpus[gpu].take(part, start, end);
            }
            let cores = node.part_of_cores(class);
            node.cores.take(cores, start, end);
            self.starts.extend((start != Time::NEVER).then_some((job.id().task(index), start)));
        }
    }

    pub fn starts(&self, job: JobId) -> impl Iterator<Item = (u32, Time)> {
        self.starts.range(job.all_tasks()).map(|(task, &start)| (task.index, start))
    }
}

/// Only GPUs and cores are played forward, so a job that anything else may hold back gets no estimate.
fn is_foreseeable(job: &Job, state: State) -> bool {
    job.ready_tasks() == job.record().counts.pending
        && job.class().needs.resources.keys().all(|resource| resource == GPU)
        && state.context.settings().policy.limits(job.class().user.as_ref()).max_gpus.is_none()
        && state.limit(job.class()).is_none()
}
