//! What there is to say of a task, job, executor, address or request, as labelled facts.

use std::fmt::Display;

use crate::api::{Ability, Details, ExecutorView, JobView, RequestView, TaskView};
use crate::model::text::{brief, joined, plural};
use crate::model::{Promise, Reading, TaskState, Time};
use crate::tui::board::{Board, Item, Slot};
use crate::tui::look::theme::Tone;
use crate::tui::look::words::{self, bytes, decimal};

pub enum Fact {
    Heading(&'static str),
    Pair(String, String, Tone),
}

pub struct Facts<'a> {
    board: &'a Board,
    pub list: Vec<Fact>,
}

impl<'a> Facts<'a> {
    /// `fetched` is what the source told of a task or job, which outlasts its place in the lists.
    pub fn of(board: &'a Board, item: &Item, fetched: Option<&Details>) -> Self {
        let mut facts = Self { board, list: Vec::new() };
        match item {
            Item::Task(id) => facts.task_page(id, fetched),
            Item::Job(id) => facts.job_page(id, fetched),
            Item::Executor(id) => board.executor_named(id).into_iter().for_each(|one| facts.executor_page(one)),
            Item::Request(id) => board.request_named(id).into_iter().for_each(|one| facts.request(one)),
            Item::Address { .. } => item.slot(board).into_iter().for_each(|slot| facts.address(&slot)),
            Item::Note(_, text) | Item::Application(text) => facts.add("", text),
        }
        let alerts = board.alerts.iter().filter(|alert| Item::of_alert(board, alert) == *item);
        let alerts =
            alerts.map(|alert| Fact::Pair("alert".into(), alert.message.clone(), words::alert_tone(alert.kind)));
        facts.list.splice(0..0, alerts);
        facts
    }

    fn toned(&mut self, label: &str, value: impl Display, tone: Tone) {
        self.list.push(Fact::Pair(label.into(), value.to_string(), tone));
    }

    fn add(&mut self, label: &str, value: impl Display) {
        self.toned(label, value, Tone::Text);
    }

    fn maybe(&mut self, label: &str, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.add(label, value));
    }

    fn warn(&mut self, label: &str, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.toned(label, value, Tone::Warn));
    }

    /// A missing value is unknown, with the source's reason where it gives one.
    fn known(&mut self, label: &str, value: Option<impl Display>, needs: Ability) {
        match (value, self.board.summary().source.cannot.get(&needs)) {
            (Some(value), _) => self.add(label, value),
            (None, Some(reason)) => self.toned(label, format!("unknown: {reason}"), Tone::Dim),
            (None, None) => self.toned(label, "unknown", Tone::Dim),
        }
    }

    fn moment(&mut self, label: &str, time: Option<Time>) {
        let now = self.board.now;
        let age = |time: Time| match time > now {
            true => format!("in {}", brief(time.since(now))),
            false => format!("{} ago", brief(now.since(time))),
        };
        self.maybe(label, time.map(|time| format!("{} ({})", words::clock(time, "%F %T"), age(time))));
    }

    fn task_page(&mut self, id: &str, fetched: Option<&Details>) {
        let attempts = fetched.map(|details| &details.tasks[..]).unwrap_or_default();
        let Some(task) = self.board.task_named(id).or(attempts.last()) else { return };
        self.add("name", &task.name);
        self.toned("state", task.state, words::task_tone(task.state));
        self.warn("why", task.reason.as_ref());
        self.maybe("exit code", task.exit_code);
        let host = |id| self.board.executor_named(id).map(|one| format!(" on {}", one.host)).unwrap_or_default();
        self.maybe("executor", task.executor.as_deref().map(|id| format!("{id}{}", host(id))));
        if task.executor.is_some() {
            let held = task.addresses.as_ref().map(words::addresses);
            self.known(
                "addresses",
                held.map(|held| if held.is_empty() { "none".into() } else { held }),
                Ability::TaskAddresses,
            );
        }
        self.moment("started", task.started_at);
        self.moment("ended", task.ended_at);
        self.maybe("ran for", task.started_at.zip(task.ended_at).map(|(start, end)| brief(end.since(start))));
        if let Some(job) = self.board.job_named(&task.job).or(fetched.map(|details| &details.job)) {
            self.list.push(Fact::Heading("Job"));
            self.add("id", &job.id);
            self.job(job, fetched);
        }
        if attempts.len() > 1 {
            self.list.push(Fact::Heading("Attempts"));
            (1..).zip(attempts).for_each(|(number, attempt): (u32, _)| self.outcome(&number.to_string(), attempt));
        }
    }

    fn job_page(&mut self, id: &str, fetched: Option<&Details>) {
        let Some(job) = self.board.job_named(id).or(fetched.map(|details| &details.job)) else { return };
        self.add("name", &job.name);
        self.maybe("waiting", job.waiting.as_ref());
        self.warn("why", job.reason.as_ref());
        self.job(job, fetched);
        self.moment("ended", job.ended_at);
        if let Some(details) = fetched.filter(|details| !details.tasks.is_empty()) {
            self.list.push(Fact::Heading("Some of its tasks"));
            details.tasks.iter().for_each(|task| self.outcome(&task.id, task));
        }
    }

    fn job(&mut self, job: &JobView, fetched: Option<&Details>) {
        self.maybe("command", job.command.as_ref());
        self.maybe("a task needs", job.needs.as_ref());
        self.maybe("priority", job.priority);
        let states = TaskState::ALL.iter().filter(|&&state| job.counts.get(state) > 0);
        self.add(
            "tasks",
            joined(states.map(|&state| format!("{} {state}", words::count(job.counts.get(state)))), ", "),
        );
        self.moment("submitted", job.submitted_at);
        let used = job.gpu_hours_used.map(|used| format!(", {} really used", decimal(used))).unwrap_or_default();
        self.maybe("GPU-hours", job.gpu_hours_held.map(|held| format!("{} held{used}", decimal(held))));
        fetched.into_iter().flat_map(|details| &details.facts).for_each(|(label, value)| self.add(label, value));
    }

    fn outcome(&mut self, label: &str, task: &TaskView) {
        let place = task.executor.as_ref().map(|id| format!(" on executor {id}")).unwrap_or_default();
        let why = task.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        self.toned(label, format!("{}{place}{why}", task.state), words::task_tone(task.state));
    }

    fn executor(&mut self, executor: &ExecutorView) {
        self.toned("state", executor.state, words::executor_tone(executor.state));
        self.warn("why", executor.reason.as_ref());
        self.add("host", &executor.host);
        self.maybe("pid", executor.pid);
        self.maybe("origin", executor.origin.as_ref());
        let used = executor.cores_used.map(|used| format!(", {} held", decimal(used))).unwrap_or_default();
        self.maybe("cores", executor.cores.map(|cores| format!("{}{used}", decimal(cores))));
        self.add("runs", plural(executor.running, "task"));
        self.moment("started", executor.started_at);
        self.moment("ended", executor.ended_at);
        self.moment("time limit", executor.expires_at);
    }

    fn executor_page(&mut self, executor: &ExecutorView) {
        let board = self.board;
        self.executor(executor);
        let Some(group) = board.slots.group_named(&executor.id, false) else { return };
        self.list.push(Fact::Heading("Addresses"));
        for slot in board.slots.groups[group].slots.clone().map(|at| board.slot(at)) {
            self.add(&slot.title(), board.holders(&slot));
        }
        if executor.running > 0 {
            self.list.push(Fact::Heading("Tasks"));
            board.running_on(&executor.id).for_each(|task| self.add(&task.id, &task.name));
        }
    }

    fn request(&mut self, request: &RequestView) {
        self.add("state", words::request_state(request.state));
        self.warn("why", Some(&request.reason));
        self.maybe("size", request.shape.as_ref());
        self.moment("requested", request.requested_at);
        self.maybe("origin", request.origin.as_ref());
        let meaning = |promise| match promise {
            Promise::Instant => "the manager grants or refuses at once",
            Promise::Eventual => "the manager grants it when there is room",
            Promise::Acknowledged => "the manager may drop it, and says so",
            Promise::BestEffort => "it may vanish silently, so it has a time-out",
        };
        self.maybe(
            "promise",
            request.promise.map(|level| format!("level {}, {level}: {}", level.level(), meaning(level))),
        );
    }

    fn address(&mut self, slot: &Slot) {
        self.add("held by", self.board.holders(slot));
        self.known("share held", slot.used.map(decimal), Ability::TaskAddresses);
        self.moment("idle since", slot.idle_since);
        self.known("busy", slot.busy().map(|busy| format!("{busy}%")), Ability::Telemetry);
        slot.device.into_iter().for_each(|device| self.device(device));
        match slot.executor {
            None => self.add("host", slot.host),
            Some(executor) => {
                self.list.push(Fact::Heading("Executor"));
                self.add("id", &executor.id);
                self.executor(executor);
            }
        }
    }

    fn device(&mut self, device: &Reading) {
        let of = |part: Option<String>, whole: Option<String>| {
            Some(part? + &whole.map(|whole| format!(" of {whole}")).unwrap_or_default())
        };
        let watts = |watts| format!("{watts} W");
        self.known("memory", of(device.memory_used.map(bytes), device.memory_total.map(bytes)), Ability::Telemetry);
        self.known("temperature", device.temperature.map(|degrees| format!("{degrees}°C")), Ability::Telemetry);
        self.known("power", of(device.power.map(watts), device.power_limit.map(watts)), Ability::Telemetry);
        self.maybe("model", device.model.as_ref());
        self.maybe("UUID", device.uuid.as_ref());
        for process in device.processes.iter().flatten() {
            let owner = process.task.as_ref().map_or("from outside".into(), |task| format!("task {task}"));
            let (name, memory) = (process.name.as_deref().unwrap_or("?"), process.memory.map_or("?".into(), bytes));
            let tone = if process.task.is_none() { Tone::Warn } else { Tone::Text };
            self.toned("process", format!("{name}, pid {}, {memory}, {owner}", process.pid), tone);
        }
    }
}
