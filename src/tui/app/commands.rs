//! What may be done now, and the actions that reach the source. Every command leaves through `send`.

use super::{App, Effect, Page, Tab};
use crate::api::{Command, Reply, ViewCommand};
use crate::model::text::{joined, plural};
use crate::model::{Error, TaskState, Time};
use crate::tui::action::{Action, Group};
use crate::tui::board::Item;
use crate::tui::dialog::{Answer, Confirm, Deed, Dialog, Form};
use crate::tui::hit::Pane;
use crate::tui::look::theme::Tone;

const READ_ONLY: &str = "this console is read-only";

fn in_flight(command: &Command) -> String {
    let ids = |ids: &[String]| joined(ids, ", ");
    match command {
        Command::Submit(_) => "submitting".into(),
        Command::Cancel { ids: all } => format!("cancelling {}", ids(all)),
        Command::Retry { ids: all } => format!("retrying {}", ids(all)),
        Command::Request { count, .. } => format!("requesting {}", plural(count, "executor")),
        Command::Kill { ids: all, .. } => format!("killing executor {}", ids(all)),
        Command::Drain { ids: all } => format!("draining executor {}", ids(all)),
        Command::Withdraw { ids: all } => format!("withdrawing {}", ids(all)),
        Command::View(ViewCommand::Application(id)) => format!("opening {id}"),
        _ => "asking the source".into(),
    }
}

impl App {
    /// Why this console never offers an action, whatever is selected.
    pub(super) fn bar(&self, action: Action) -> Option<&str> {
        let (summary, group) = (self.board.summary(), action.entry().group);
        if self.read_only && group.changes() {
            Some(READ_ONLY)
        } else if group == Group::Replay && summary.replay.is_none() {
            Some("only an event log can be played")
        } else if action == Action::Applications && summary.source.applications.is_empty() {
            Some("only a Spark master or History Server has applications to choose from")
        } else {
            summary.source.cannot.get(&action.needs()?).map(String::as_str)
        }
    }

    /// Why an action can't be taken now.
    pub(super) fn obstacle(&self, action: Action) -> Option<String> {
        if let Some(reason) = self.bar(action) {
            return Some(reason.into());
        }
        if action.entry().group.changes() && (self.outage.is_some() || self.heard.is_none()) {
            return Some("the source is not answering; nothing can be changed until it is back".into());
        }
        let (board, item, page) = (&self.board, self.item(), self.pages.last());
        let item = item.as_ref();
        let task = || item.and_then(|item| item.task(board));
        let work = || item.and_then(|item| item.work(board));
        let has = |wanted: fn(TaskState) -> bool| match work() {
            Some(Item::Task(id)) => board.task_named(&id).is_none_or(|task| wanted(task.state)),
            Some(Item::Job(id)) => board
                .job_named(&id)
                .is_none_or(|job| TaskState::ALL.iter().any(|&state| wanted(state) && job.counts.get(state) > 0)),
            _ => false,
        };
        let (possible, otherwise) = match action {
            Action::Kill | Action::Replace | Action::Drain => (
                item.and_then(|item| item.executor(board)).is_some(),
                "select a live executor, or one of its addresses",
            ),
            Action::Withdraw => (matches!(item, Some(Item::Request(_))), "select a request"),
            Action::Cancel | Action::Prioritise => {
                (has(|state| !state.has_ended()), "select one task or job that has not ended")
            }
            Action::Retry => (
                has(|state| state.has_ended() && state != TaskState::Succeeded),
                "select a task or job that did not succeed",
            ),
            Action::Logs => (
                task().is_some() && !matches!(page, Some(Page::Logs(_))),
                "select a task, or an address that one holds",
            ),
            Action::Open if matches!(page, Some(Page::Details(_))) => {
                (task().is_some() && !matches!(item, Some(Item::Task(_))), "there is no more to open")
            }
            Action::Open => (item.is_some(), "nothing is selected"),
            Action::Idle if board.slots.totals.busy.is_none() => (false, "no GPU says how busy it is"),
            Action::Idle => (board.slots.totals.wasted > 0, "every held GPU is busy"),
            Action::Filter => (self.filter().is_some(), "this view has no filter"),
            Action::Sort | Action::Reverse => {
                (page.is_none() && matches!(self.focus, Pane::Table(_)), "only a table can be sorted")
            }
            Action::ZoomIn | Action::ZoomOut => {
                (page.is_none() && !matches!(self.tab, Tab::Table(_)), "only the map and the timeline zoom")
            }
            Action::Maximise | Action::NextPane | Action::PreviousPane => {
                (page.is_none() && self.panes().len() > 1, "this view has one pane")
            }
            Action::Stream | Action::Wrap => (matches!(page, Some(Page::Logs(_))), "open a log first"),
            _ => return None,
        };
        (!possible).then(|| format!("{}: {otherwise}", action.entry().name))
    }

    pub(super) fn command(&mut self, action: Action) {
        if let Some(command) = self.steering(action) {
            return self.send(Command::View(command));
        }
        let (board, item) = (&self.board, self.item());
        let executor = item.as_ref().and_then(|item| item.executor(board)).map(String::from);
        let work = item.as_ref().and_then(|item| item.work(board));
        let confirm = |deed: Option<Deed>| deed.map(|deed| Dialog::Confirm(Confirm::new(deed, board)));
        self.dialog = match (action, item) {
            (Action::Pause, _) => return self.send(Command::Pause { paused: !board.summary().paused }),
            (Action::Request, _) => Some(Dialog::Form(Form::request(board))),
            (Action::Target, _) => Some(Dialog::Form(Form::target(board))),
            (Action::Submit, _) => Some(Dialog::Form(Form::submit())),
            (Action::Prioritise, _) => match &work {
                Some(Item::Task(id) | Item::Job(id)) => {
                    Some(Dialog::Form(Form::prioritise(board, board.task_named(id).map_or(id, |task| &task.job))))
                }
                _ => None,
            },
            (Action::Kill | Action::Replace, _) => {
                confirm(executor.map(|executor| Deed::Kill { executor, replace: action == Action::Replace }))
            }
            (Action::Drain, _) => confirm(executor.map(Deed::Drain)),
            (Action::Withdraw, Some(Item::Request(id))) => confirm(Some(Deed::Withdraw(id))),
            (Action::Cancel, _) => confirm(work.map(Deed::Cancel)),
            (Action::Retry, _) => confirm(work.map(Deed::Retry)),
            _ => None,
        };
    }

    fn steering(&self, action: Action) -> Option<ViewCommand> {
        let replay = self.board.summary().replay?;
        let jump = (replay.end.0 - replay.start.0) / 20 + 1;
        let seek =
            |by: i64| ViewCommand::Seek(Time(self.board.snapshot.taken_at.0 + by).min(replay.end).max(replay.start));
        Some(match action {
            Action::Play if replay.playing => ViewCommand::Pause,
            Action::Play => ViewCommand::Play,
            Action::Rewind => seek(-jump),
            Action::Forward => seek(jump),
            Action::Slower => ViewCommand::Speed((replay.speed / 2.0).max(0.125)),
            Action::Faster => ViewCommand::Speed((replay.speed * 2.0).min(4096.0)),
            _ => return None,
        })
    }

    pub(super) fn answer(&mut self, ask: impl FnOnce(&mut Dialog) -> Answer) {
        match self.dialog.as_mut().map(ask) {
            None | Some(Answer::Undecided) => {}
            Some(Answer::Cancel) => self.dialog = None,
            Some(Answer::Send(command)) => {
                self.send(command);
                match &mut self.dialog {
                    Some(Dialog::Form(form)) => form.flight = Some(self.sent),
                    dialog => *dialog = None,
                }
            }
        }
    }

    pub(super) fn send(&mut self, command: Command) {
        if self.read_only && !matches!(command, Command::View(_)) {
            return self.say(Tone::Warn, READ_ONLY);
        }
        self.sent += 1;
        // The replay bar shows the result of steering an event log.
        if matches!(command, Command::View(ViewCommand::Application(_))) || !matches!(command, Command::View(_)) {
            self.flights.push((self.sent, in_flight(&command)));
        }
        self.effects.push(Effect::Send(self.sent, command));
    }

    pub(super) fn replied(&mut self, number: u64, reply: Result<Reply, Error>) {
        let awaited = self.flights.extract_if(.., |(flight, _)| *flight == number).count() > 0;
        match (&mut self.dialog, &reply) {
            (Some(Dialog::Form(form)), Err(error)) if form.flight == Some(number) => {
                (form.flight, form.error) = (None, Some(error.message.clone()));
                return;
            }
            (Some(Dialog::Form(form)), Ok(_)) if form.flight == Some(number) => self.dialog = None,
            _ => {}
        }
        match reply {
            Ok(reply) if reply.message.is_empty() || !awaited => {}
            Ok(reply) => self.say(Tone::Good, reply.message),
            Err(error) => self.say(Tone::Bad, error.message),
        }
    }
}
