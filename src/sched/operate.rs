//! The commands that act on executors and requests.

use std::collections::BTreeSet;

use super::Sched;
use super::executor::Executor;
use super::roster::Group;
use crate::api::limits;
use crate::model::text::{plural, some_of};
use crate::model::{Cores, Error, ExecutorId, GPU, Shape, TaskId, TaskState, counted};
use crate::record::{ExecutorOrigin, Leaving};

impl Sched {
    pub(super) fn check_target(&self, target: u64) -> Result<(), Error> {
        match self.rules.dynamic.and_then(|dynamic| dynamic.max) {
            Some(max) if target > max.into() => Err(Error::refused(format!(
                "{target} executors is above dynamicAllocation.maxExecutors, which is {max}"
            ))),
            _ if target > limits::EXECUTORS.into() => {
                Err(Error::refused(format!("{target} executors is above the limit of {}", limits::EXECUTORS)))
            }
            _ => Ok(()),
        }
    }

    /// The operator's word sets a floor under dynamic allocation, and ends a back-off.
    fn want(&mut self, target: u32) {
        self.meta.floor = target;
        self.set_target(target);
        self.ledger.forgive();
    }

    pub(super) fn request(&mut self, count: u32, gpus: Option<u32>) -> Result<String, Error> {
        if count == 0 {
            return Err(Error::refused("ask for 1 executor or more"));
        }
        let mut shape = self.rules.executor.clone();
        shape.resources.extend(gpus.map(|gpus| (GPU.to_owned(), gpus)));
        shape.resources.retain(|_, count| *count > 0);
        let (shape, offered) = (self.with_cores(shape), self.rules.worker.get(GPU).map_or(0, Vec::len));
        if self.rules.launched_by == ExecutorOrigin::Local && shape.count(GPU) as usize > offered {
            let (wanted, host) = (counted(shape.count(GPU), GPU), &self.rules.host);
            return Err(Error::refused(format!("an executor with {wanted} can never be had: {host} offers {offered}")));
        }
        if let Some(why) = self.over_cap(&shape, count, &self.total(Group::Staying)) {
            return Err(Error::refused(why));
        }
        // From what there is, and not from a target that is unmet or that busy executors are above.
        let staying = self.executors.count(Group::Staying);
        let base = match (self.capped(), self.rules.dynamic) {
            (Some(_), _) => staying,
            (None, Some(_)) => staying + self.ledger.wishes.len() as u32,
            (None, None) => self.target().max(staying),
        };
        self.check_target(u64::from(base) + u64::from(count))?;
        self.want(base + count);
        self.ledger.wishes.extend(std::iter::repeat_n(shape.clone(), count as usize));
        Ok(format!("requested {} with {shape}; the target is {}", plural(count, "executor"), self.target()))
    }

    pub(super) fn retarget(&mut self, count: u32) -> Result<String, Error> {
        self.check_target(count.into())?;
        if let Some(dynamic) = self.rules.dynamic.filter(|dynamic| count < dynamic.min) {
            return Err(Error::refused(format!(
                "{count} is below dynamicAllocation.minExecutors, which is {}",
                dynamic.min
            )));
        }
        self.want(count);
        self.shed(true);
        self.grow();
        let cap = self.capped().map(|why| format!(", but {why}")).unwrap_or_default();
        Ok(format!("the target is {}{cap}", plural(count, "executor")))
    }

    /// The executors, or the requests, that `ids` name.
    fn resolve(&self, ids: &[String], live: bool) -> Result<BTreeSet<ExecutorId>, Error> {
        let one = |text: &String| {
            let id: ExecutorId = text.parse().map_err(Error::refused)?;
            match self.executors.get(&id).map(Executor::is_live) {
                Some(found) if found == live => Ok(id),
                Some(true) => {
                    Err(Error::refused(format!("r{id} was granted, and is executor {id}; kill or drain that")))
                }
                Some(false) => Err(Error::refused(format!("r{id} is still a request; withdraw it"))),
                None if !live => Err(Error::unknown(format!("there is no request r{id}"))),
                None if self.departed.iter().any(|gone| gone.id == id) => {
                    Err(Error::unknown(format!("executor {id} is already gone")))
                }
                None => Err(Error::unknown(format!("there is no executor {id}"))),
            }
        };
        ids.iter().map(one).collect()
    }

    pub(super) fn kill(&mut self, ids: &[String], force: bool, replace: bool) -> Result<String, Error> {
        let ids = self.resolve(ids, true)?;
        let doomed: Vec<TaskId> =
            ids.iter().filter_map(|id| self.executors.get(id)).flat_map(|one| one.tasks.iter().copied()).collect();
        if !force && !doomed.is_empty() {
            return Err(Error::refused(format!(
                "{} would die ({}); add --force, or let them finish with `gpudeck executor drain`",
                plural(doomed.len(), "task"),
                some_of(doomed.iter())
            ))
            .with_code(crate::model::Code::TasksWouldDie));
        }
        // Left to itself, dynamic allocation replaces only what the backlog needs.
        if replace && self.rules.dynamic.is_some() {
            let serving = self.executors.count(Group::Serving);
            self.meta.floor = self.meta.floor.max(serving);
            self.set_target(self.target().max(serving));
        }
        for &id in &ids {
            let Some(executor) = self.executors.get(&id) else { continue };
            let (again, launched_by) = (executor.record.leaving == Some(Leaving::Killed), executor.record.launched_by);
            let (silent, shape) = (!executor.connected, self.like(&executor.record.shape));
            if executor.is_staying() && !replace {
                self.lower_target();
            } else if executor.is_staying() && launched_by != ExecutorOrigin::Manual {
                self.ledger.wishes.push_back(shape);
            }
            self.put_down(id, TaskState::Lost, &format!("executor {id} was killed by the operator"));
            // Nobody else can vouch for the death of one that was started by hand, or that its
            // manager can't reach. Its tasks are not queued again, so none can run twice.
            if silent
                && (launched_by == ExecutorOrigin::Manual || (again && force && launched_by == ExecutorOrigin::Cluster))
            {
                self.died(id, None);
            }
        }
        let noun = if ids.len() == 1 { "executor" } else { "executors" };
        Ok(format!("killing {noun} {}; the target is {}", some_of(ids.iter()), self.target()))
    }

    fn put_down(&mut self, id: ExecutorId, state: TaskState, reason: &str) {
        let tasks = self.executors.get(&id).map(|executor| executor.tasks.clone()).unwrap_or_default();
        tasks.into_iter().for_each(|task| self.stop(task, state, reason));
        self.send_off(
            id,
            Leaving::Killed,
            if self.stopping { "the core was stopped" } else { "killed by the operator" },
        );
    }

    pub(super) fn drain(&mut self, ids: &[String]) -> Result<String, Error> {
        let ids = self.resolve(ids, true)?;
        ids.iter().for_each(|&id| self.send_off(id, Leaving::Drained, "drained by the operator"));
        Ok(format!("draining {}: each exits, and lowers the target, when it has no task", some_of(ids.iter())))
    }

    pub(super) fn withdraw(&mut self, ids: &[String]) -> Result<String, Error> {
        let ids = self.resolve(ids, false)?;
        if let Some(id) = ids.intersection(&self.unsure).next() {
            return Err(Error::refused(format!("r{id} may have started before the core did; try again in a moment")));
        }
        for &id in &ids {
            if self.executors.get(&id).is_some_and(Executor::is_staying) {
                self.lower_target();
            }
            self.send_off(id, Leaving::Dismissed, "withdrawn");
        }
        Ok(format!("withdrew {}; the target is {}", some_of(ids.iter().map(|id| id.as_request())), self.target()))
    }

    pub(super) fn shut_down(&mut self, force: bool) -> Result<String, Error> {
        if !force && !self.running.is_empty() {
            return Err(Error::refused(format!(
                "{} would die ({}); add --force, or use `gpudeck core restart`, which keeps them",
                plural(self.running.len(), "running task"),
                some_of(self.running.keys())
            ))
            .with_code(crate::model::Code::TasksWouldDie));
        }
        self.stopping = true;
        self.want(0);
        for id in self.ids(|_| true) {
            self.put_down(id, TaskState::Cancelled, "the core was stopped with --force");
            if self
                .executors
                .get(&id)
                .is_some_and(|executor| executor.record.launched_by == ExecutorOrigin::Manual && !executor.connected)
            {
                self.died(id, None);
            }
        }
        Ok("the core is stopping".into())
    }

    /// A local executor with no cores set gets the host's in proportion to its GPUs.
    pub(super) fn with_cores(&self, shape: Shape) -> Shape {
        if shape.cores.is_some() || self.rules.launched_by != ExecutorOrigin::Local {
            return shape;
        }
        let (all, offered) = (self.rules.worker_cores, self.rules.worker.get(GPU).map_or(0, Vec::len) as u32);
        let part = match shape.count(GPU) {
            gpus if gpus >= offered => all,
            gpus => Cores::whole((all.rounded_up() * gpus / offered).max(1)),
        };
        Shape { cores: Some(part.max(self.rules.task.cores.min(all))), ..shape }
    }

    /// The shape to ask for in place of one that is going. Its cores are whatever it was given.
    pub(super) fn like(&self, shape: &Shape) -> Shape {
        self.with_cores(Shape { resources: shape.resources.clone(), cores: self.rules.executor.cores })
    }
}
