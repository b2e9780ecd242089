//! Whether a submission may be queued, and as what.

use std::time::Duration;

use super::Sched;
use super::job::{Job, Kind};
use crate::api::{Submission, limits};
use crate::model::text::{brief, plural};
use crate::model::{Cores, Counts, Error, GPU, Indices, JobId, Needs, ProcessId, Shape, counted};
use crate::record::{GpuTime, JobHistory, JobRecord};

/// How much of a command a job's record keeps for show.
const COMMAND_SHOWN: usize = 400;

fn at_most(what: &str, size: usize, limit: usize) -> Result<(), Error> {
    if size > limit {
        return Err(Error::refused(format!("{what} is {size}, above the limit of {limit}")));
    }
    Ok(())
}

fn within_limits(submission: &Submission) -> Result<(), Error> {
    let program = &submission.program;
    if program.args.first().is_none_or(|command| command.0.is_empty()) {
        return Err(Error::refused("there is no command to run"));
    }
    if let Some(variable) = program.env.iter().find(|variable| variable.name_and_value().is_none()) {
        return Err(Error::refused(format!("the variable {:?} is not NAME=value", variable.0)));
    }
    let words = program.args.iter().chain(&program.inherited).chain(&program.env).map(|text| text.0.as_encoded_bytes());
    at_most(
        "the size of the arguments and environment in bytes",
        words.clone().map(<[u8]>::len).sum(),
        limits::PROGRAM,
    )?;
    for word in words.chain(submission.lines.iter().flatten().map(String::as_bytes)) {
        at_most("the size of one argument, variable or line in bytes", word.len(), limits::ARGUMENT)?;
        if word.contains(&0) {
            return Err(Error::refused("an argument, variable or line has a NUL byte, which no command can be given"));
        }
    }
    at_most("the name's size in bytes", submission.name.as_ref().map_or(0, String::len), limits::NAME)?;
    at_most("the number of dependencies", submission.after.len(), limits::DEPENDENCIES)?;
    at_most("the number of retries", submission.retries as usize, limits::RETRIES as usize)
}

fn indices(submission: &Submission) -> Result<Indices, Error> {
    let indices: Indices = match (&submission.array, &submission.lines) {
        (Some(_), Some(_)) => return Err(Error::refused("a job has an array or lines, not both")),
        (Some(array), None) => array.clone(),
        (None, Some(lines)) => (0..lines.len() as u32).into(),
        (None, None) => (0..1).into(),
    };
    if indices.is_empty() {
        return Err(Error::refused("the job would have no tasks"));
    }
    at_most("the number of tasks", indices.len() as usize, limits::TASKS as usize).map(|()| indices)
}

fn shortened(mut text: String, most: usize) -> String {
    if text.len() > most {
        text.truncate(text.floor_char_boundary(most - 3));
        text.push_str("...");
    }
    text
}

impl Sched {
    /// The job that a submission would be. Nothing changes until it is stored and `enqueue`d.
    pub fn admit(&self, submission: &Submission, caller: Option<ProcessId>) -> Result<JobHistory, Error> {
        if self.stopping {
            return Err(Error::refused("the core is stopping, and takes no new work"));
        }
        within_limits(submission)?;
        let indices = indices(submission)?;
        submission.after.iter().try_for_each(|&selector| self.known(selector).map(drop))?;
        let kind =
            Kind { needs: self.needs(submission), time_limit: submission.time_limit_ms.map(Duration::from_millis) };
        if let Some(why) = self.impossible(&kind).filter(|_| !submission.force) {
            return Err(Error::refused(why));
        }
        let args: Vec<_> = submission.program.args.iter().map(|arg| arg.0.to_string_lossy()).collect();
        let program = || args[0].rsplit('/').next().unwrap_or_default().to_owned();
        let command = shlex::try_join(args.iter().map(AsRef::as_ref)).map_err(Error::refused)?;
        let record = JobRecord {
            id: JobId(self.meta.last_job + 1),
            name: shortened(submission.name.clone().unwrap_or_else(program), limits::NAME),
            command: shortened(command, COMMAND_SHOWN),
            needs: kind.needs,
            time_limit: kind.time_limit,
            priority: submission.priority,
            retries: submission.retries,
            after: submission.after.clone(),
            caller,
            submitted_at: self.now,
            ended_at: None,
            counts: Counts::default(),
            gpu_time: GpuTime::default(),
        };
        Ok(JobHistory { record, indices, outcomes: Vec::new() })
    }

    /// Takes in a stored job: a new one, or an ended one that a command is about to name.
    pub fn enqueue(&mut self, history: JobHistory) {
        let (id, counted) = (history.record.id, history.record.counts);
        self.meta.last_job = self.meta.last_job.max(id.0);
        self.queue.insert(Job::new(history), counted);
        self.link(id);
    }

    pub(super) fn link(&mut self, id: JobId) {
        if self.job(id).is_some_and(|job| job.record.counts.pending > 0)
            && let Some(failed) = self.queue.link(id)
        {
            self.record(self.doom(id, failed));
        }
    }

    fn needs(&self, submission: &Submission) -> Needs {
        let mut resources = self.rules.task.resources.clone();
        resources.extend(submission.resources.clone());
        resources.retain(|_, amount| !amount.is_zero());
        let counted = self.rules.cores_counted || !resources.contains_key(GPU);
        let usual = if counted { Cores::ONE } else { Cores::NONE };
        let set = Some(self.rules.task.cores).filter(|&cores| cores > Cores::NONE);
        Needs { resources, cores: submission.cpus.or(set).unwrap_or(usual) }
    }

    /// Why no executor that exists or that the settings would bring could ever run such a task.
    pub(super) fn impossible(&self, kind: &Kind) -> Option<String> {
        if self.usual_could_run(kind) || self.executors.values().any(|executor| self.will_suit(executor, kind)) {
            return None;
        }
        let usual = &self.usual;
        let shapes = || self.executors.values().map(|executor| &executor.record.shape).chain([usual]);
        for (name, amount) in &kind.needs.resources {
            let (most, needed) = (shapes().map(|shape| shape.count(name)).max().unwrap_or(0), counted(amount, name));
            if most < amount.devices() {
                return Some(match self.rules.no_gpus.as_ref().filter(|_| name == GPU && most == 0) {
                    Some(looked) => format!("the task needs {needed}, but {looked}"),
                    None => format!(
                        "the task needs {needed}, but executors have {most} (executor.resource.{name}.amount); ask for fewer or raise it"
                    ),
                });
            }
        }
        let cores = shapes().filter_map(|shape| shape.cores).max();
        if let Some(most) = cores.filter(|&most| most < kind.needs.cores) {
            let needed = plural(kind.needs.cores, "core");
            return Some(format!(
                "the task needs {needed}, but executors have {most} (executor.cores); ask for fewer or raise it"
            ));
        }
        Some(match (kind.time_limit.zip(self.rules.lifetime), self.over_cap(usual, 1, &Shape::default())) {
            (Some((limit, life)), _) if limit >= life => format!(
                "the task's time limit is {}, but executors live {} (the time limit of {}); lower the one or raise the other",
                brief(limit),
                brief(life),
                self.rules.manager
            ),
            (_, Some(cap)) => format!("no executor can be had: {cap}"),
            _ => format!("the task needs {}, and no one executor has all that", kind.needs),
        })
    }

    /// Whether a new executor of the usual size would suit.
    pub(super) fn usual_could_run(&self, kind: &Kind) -> bool {
        let usual = &self.usual;
        usual.slots(&kind.needs) > 0
            && self.fits_a_lifetime(kind)
            && self.over_cap(usual, 1, &Shape::default()).is_none()
    }

    /// Some of an executor's life is spent starting, so a task can't have all of it.
    fn fits_a_lifetime(&self, kind: &Kind) -> bool {
        kind.time_limit.zip(self.rules.lifetime).is_none_or(|(limit, life)| limit < life)
    }

    /// Whether an executor, or what a request will become, could run such a task.
    pub(super) fn will_suit(&self, executor: &super::executor::Executor, kind: &Kind) -> bool {
        executor.could_run(kind, self.now) && (executor.is_live() || self.fits_a_lifetime(kind))
    }
}
