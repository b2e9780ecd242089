//! The thing that the cursor is on, by id. Actions are bound to it, never to a row.

use super::{Board, Slot};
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
    pub fn of_alert(board: &Board, alert: &Alert) -> Self {
        let task = alert.task.clone().map(Self::Task);
        let address = board.slots.named_by(&board.snapshot, alert).map(|at| board.slot(at).into());
        (if alert.kind == AlertKind::Trespass { task.or(address) } else { address.or(task) })
            .or_else(|| alert.request.clone().map(Self::Request))
            .or_else(|| alert.executor.clone().map(Self::Executor))
            .unwrap_or_else(|| Self::Note("Alert".into(), alert.message.clone()))
    }

    pub fn slot<'a>(&self, board: &'a Board) -> Option<Slot<'a>> {
        let Self::Address { owner, spare, resource, address } = self else { return None };
        let group = &board.slots.groups[board.slots.group_named(owner, *spare)?];
        board.slots.find(&board.snapshot, group, resource, address).map(|at| board.slot(at))
    }

    /// The live executor that it is, or that owns it.
    pub fn executor(&self, board: &Board) -> Option<&str> {
        match self {
            Self::Executor(id) | Self::Address { owner: id, spare: false, .. } => {
                board.slots.group_named(id, false).map(|_| id.as_str())
            }
            _ => None,
        }
    }

    /// Whether a running task is this item, belongs to it or holds it.
    pub fn covers(&self, task: &crate::api::TaskView) -> bool {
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

    /// The task whose log says most about it: a job's first running task, or else one that failed.
    pub fn task(&self, board: &Board) -> Option<String> {
        match self {
            Self::Task(id) => Some(id.clone()),
            Self::Job(id) => {
                let rank = |state| [TaskState::Running, TaskState::Failed].map(|wanted| state != wanted);
                let tasks = board.tasks().filter(|task| task.job == *id);
                tasks.min_by_key(|task| (rank(task.state), task.started_at.is_none())).map(|task| task.id.clone())
            }
            _ => self.slot(board)?.tasks.first().cloned(),
        }
    }

    /// The task or job that it is, or the one task that holds it.
    pub fn work(&self, board: &Board) -> Option<Self> {
        match (self, self.slot(board).map(|slot| slot.tasks)) {
            (Self::Task(_) | Self::Job(_), _) => Some(self.clone()),
            (_, Some([task])) => Some(Self::Task(task.clone())),
            _ => None,
        }
    }
}
