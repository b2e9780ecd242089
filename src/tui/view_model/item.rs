//! The thing that the cursor is on, by id. Actions are bound to it, never to a row.

use super::slots::Slot;
use super::state::ViewModel;
use crate::api::{JobView, TaskView};
use crate::mirror::alerts::{Alert, AlertKind};
use crate::model::TaskState;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    Task(String),
    Job(String),
    Executor(String),
    Request(String),
    /// `owner` is an executor, or for a spare address a worker.
    Address {
        owner: String,
        spare: bool,
        resource: String,
        address: String,
    },
    Application(String),
    /// A title and a text, such as an event.
    Note(String, String),
}

impl From<Slot<'_>> for Item {
    fn from(slot: Slot) -> Self {
        let (resource, address) = (slot.resource.into(), slot.address.into());
        Self::Address { owner: slot.owner.into(), spare: slot.executor.is_none(), resource, address }
    }
}

impl Item {
    pub fn of_alert(model: &ViewModel, alert: &Alert) -> Self {
        let task = alert.task.clone().map(Self::Task);
        let address = model.slots.named_by(&model.snapshot, alert).map(|at| model.slot(at).into());
        (if alert.kind == AlertKind::Trespass { task.or(address) } else { address.or(task) })
            .or_else(|| alert.request.clone().map(Self::Request))
            .or_else(|| alert.executor.clone().map(Self::Executor))
            .unwrap_or_else(|| Self::Note("Alert".into(), alert.message.clone()))
    }

    pub fn slot<'a>(&self, model: &'a ViewModel) -> Option<Slot<'a>> {
        let Self::Address { owner, spare, resource, address } = self else { return None };
        let group = &model.slots.groups[model.slots.find_group(owner, *spare)?];
        model.slots.find(&model.snapshot, group, resource, address).map(|at| model.slot(at))
    }

    /// The live executor that is the item, or owns it.
    pub fn executor(&self, model: &ViewModel) -> Option<&str> {
        match self {
            Self::Executor(id) | Self::Address { owner: id, spare: false, .. } => {
                model.slots.find_group(id, false).map(|_| id.as_str())
            }
            _ => None,
        }
    }

    /// Whether a running task is this item, belongs to it or holds it.
    pub fn covers(&self, task: &TaskView) -> bool {
        match self {
            Self::Task(id) => task.id == *id,
            Self::Job(id) => task.job == *id,
            Self::Executor(id) => task.executor.as_ref() == Some(id),
            Self::Address { owner, spare: false, resource, address } if task.executor.as_ref() == Some(owner) => {
                let held = task.addresses.as_ref().and_then(|held| held.get(resource));
                held.is_some_and(|held| held.iter().any(|one| one.0 == *address))
            }
            _ => false,
        }
    }

    /// The task whose log says most about the item: a job's first running task, or else one that failed.
    pub fn task(&self, model: &ViewModel) -> Option<String> {
        match self {
            Self::Task(id) => Some(id.clone()),
            Self::Job(id) => {
                let rank = |state| [TaskState::Running, TaskState::Failed].map(|wanted| state != wanted);
                let tasks = model.tasks().filter(|task| task.job == *id);
                tasks.min_by_key(|task| (rank(task.state), task.started_at.is_none())).map(|task| task.id.clone())
            }
            _ => self.slot(model)?.tasks.first().cloned(),
        }
    }

    /// The task or job that is the item, or the one task that holds it.
    pub fn work(&self, model: &ViewModel) -> Option<Self> {
        match (self, self.slot(model).map(|slot| slot.tasks)) {
            (Self::Task(_) | Self::Job(_), _) => Some(self.clone()),
            (_, Some([task])) => Some(Self::Task(task.clone())),
            _ => None,
        }
    }

    pub fn work_id(&self) -> Option<&str> {
        if let Self::Task(id) | Self::Job(id) = self { Some(id) } else { None }
    }

    /// Whether the task, or any task of the job, is in a `wanted` state. Unlisted work may be in any state.
    pub fn has_task(&self, model: &ViewModel, wanted: fn(TaskState) -> bool) -> bool {
        let any = |job: &JobView| TaskState::ALL.iter().any(|&state| wanted(state) && job.counts.get(state) > 0);
        match self {
            Self::Task(id) => model.find_task(id).is_none_or(|task| wanted(task.state)),
            Self::Job(id) => model.find_job(id).is_none_or(any),
            _ => false,
        }
    }
}
