//! A `gpudeck run`, with its supervisor and its command.

use super::agenda::{Happening, ToClient, ToCore};
use super::network::Endpoint;
use super::surroundings::Surroundings;
use crate::api::Submission;
use crate::link::{Call, Cause, End, FromRunClient, Input, PROTOCOL, ToRunClient};
use crate::model::{ProcessId, Run, TaskId};
use crate::sched::tests::HOME;

enum State {
    Waiting,
    Running(Run),
    /// It has sent its result, and awaits the core's answer.
    Reporting(End),
    Gone,
}

pub struct Client {
    number: usize,
    submission: Submission,
    task: Option<TaskId>,
    state: State,
    link: Option<usize>,
    spool: Vec<End>,
}

/// The supervisor of the client with this number.
pub fn supervisor(number: usize) -> ProcessId {
    ProcessId { pid: number as i32, started: 1, boot: String::new() }
}

impl Client {
    pub fn start(number: usize, submission: Submission, world: &mut Surroundings) -> Self {
        world.agenda.soon(0, Happening::Client(number, ToClient::Connect));
        Self { number, submission, task: None, state: State::Waiting, link: None, spool: Vec::new() }
    }

    /// What it has left in its spool, once it is gone.
    pub fn remains(&self) -> Option<Vec<End>> {
        matches!(self.state, State::Gone).then(|| self.spool.clone())
    }

    pub fn handle(&mut self, input: ToClient, world: &mut Surroundings) {
        let later = |input: ToClient| Happening::Client(self.number, input);
        match (input, &self.state) {
            (_, State::Gone) => {}
            (ToClient::Link(link, _), _) if self.link != Some(link) => {}
            (ToClient::Connect, _) if world.agenda.is_core_up => {
                let link = *self.link.insert(world.network.open(Endpoint::Client(self.number), &world.agenda));
                let (submission, task) = (self.submission.clone(), self.task);
                let call = Call {
                    protocol: PROTOCOL,
                    submission,
                    task,
                    pid: 0,
                    supervisor: self.number as u32,
                    input: Input::Pipe,
                };
                world.network.send_up(link, ToCore::Call(link, call.into()), &mut world.agenda);
            }
            (ToClient::Link(_, None), State::Reporting(end)) => self.exit(Some(end.clone()), world),
            (ToClient::Connect | ToClient::Link(_, None), _) => {
                self.link = None;
                world.agenda.soon(2000, later(ToClient::Connect));
            }
            (ToClient::Link(_, Some(ToRunClient::Granted { launch, .. })), State::Waiting) => {
                world.truth.start((HOME.into(), None), &launch.run);
                world.agenda.soon(8000, later(ToClient::Finished(Cause::Exit)));
                (self.task, self.state) = (Some(launch.run.task), State::Running(launch.run));
            }
            (ToClient::Link(_, Some(ToRunClient::Queued { task, .. } | ToRunClient::Elsewhere(task))), _) => {
                self.task = Some(task)
            }
            (
                ToClient::Link(_, Some(ToRunClient::Over { .. } | ToRunClient::Refused(_))),
                State::Waiting | State::Reporting(_),
            ) => {
                self.exit(None, world);
            }
            (ToClient::Terminate, State::Waiting) => self.exit(None, world),
            (ToClient::Terminate, _) => world.agenda.soon(2000, later(ToClient::Finished(Cause::Stopped))),
            (ToClient::Finished(cause), State::Running(run)) => {
                let end = world.end(run.clone(), cause);
                let Some(link) = self.link else { return self.exit(Some(end), world) };
                world.network.send_up(link, ToCore::Client(link, FromRunClient::Ended(end.clone())), &mut world.agenda);
                self.state = State::Reporting(end);
            }
            (ToClient::Link(..) | ToClient::Finished(_), _) => {}
        }
    }

    fn exit(&mut self, unreported: Option<End>, world: &mut Surroundings) {
        (self.state, self.spool) = (State::Gone, unreported.into_iter().collect());
        if let Some(link) = self.link {
            world.network.close(link, &mut world.agenda);
        }
    }
}
