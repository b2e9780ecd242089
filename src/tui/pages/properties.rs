//! What there is to say of a task, job, executor, address or request, as labelled properties.

use std::fmt::Display;

use crate::api::{Ability, Details, ExecutorView, JobView, RequestView, TaskView};
use crate::model::{Promise, Reading, TaskState, Time};
use crate::tui::prelude::*;

pub enum Property {
    Heading(&'static str),
    Pair(String, String, Tone),
}

/// `fetched` is what the source told of a task or job, which outlasts its place in the lists.
pub fn of(model: &ViewModel, item: &Item, fetched: Option<&Details>) -> Vec<Property> {
    let mut builder = Builder { model, list: Vec::new() };
    for alert in model.alerts.iter().filter(|alert| Item::of_alert(model, alert) == *item) {
        builder.toned("alert", &alert.message, format::alert_tone(alert.kind));
    }
    builder.item(item, fetched);
    builder.list
}

struct Builder<'a> {
    model: &'a ViewModel,
    list: Vec<Property>,
}

impl Builder<'_> {
    /// `None` for an item that is gone.
    fn item(&mut self, item: &Item, fetched: Option<&Details>) -> Option<()> {
        match item {
            Item::Task(id) => self.task_page(id, fetched),
            Item::Job(id) => self.job_page(id, fetched),
            Item::Executor(id) => self.executor_page(self.model.find_executor(id)?),
            Item::Request(id) => self.request(self.model.find_request(id)?),
            Item::Address { .. } => self.address(&item.slot(self.model)?),
            Item::Note(_, text) | Item::Application(text) => self.add("", text),
        }
        Some(())
    }

    fn toned(&mut self, label: &str, value: impl Display, tone: Tone) {
        self.list.push(Property::Pair(label.into(), value.to_string(), tone));
    }

    fn add(&mut self, label: &str, value: impl Display) {
        self.toned(label, value, Tone::Text);
    }

    fn maybe(&mut self, label: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.add(label, value);
        }
    }

    fn reason(&mut self, reason: Option<&String>) {
        if let Some(reason) = reason {
            self.toned("why", reason, Tone::Warn);
        }
    }

    /// A missing value is unknown, with the source's reason where there is one.
    fn known(&mut self, label: &str, value: Option<impl Display>, needs: Ability) {
        match (value, self.model.summary().source.cannot.get(&needs)) {
            (Some(value), _) => self.add(label, value),
            (None, Some(reason)) => self.toned(label, format!("unknown: {reason}"), Tone::Dim),
            (None, None) => self.toned(label, "unknown", Tone::Dim),
        }
    }

    fn moment(&mut self, label: &str, time: Option<Time>) {
        let now = self.model.now;
        let age = |time: Time| match time > now {
            true => format!("in {}", brief(time.since(now))),
            false => format!("{} ago", brief(now.since(time))),
        };
        self.maybe(label, time.map(|time| format!("{} ({})", format::clock(time, "%F %T"), age(time))));
    }

    fn task_page(&mut self, id: &str, fetched: Option<&Details>) {
        let attempts = fetched.map(|details| &details.tasks[..]).unwrap_or_default();
        let Some(task) = self.model.find_task(id).or(attempts.last()) else { return };
        self.add("name", &task.name);
        self.toned("state", task.state, format::task_tone(task.state));
        self.reason(task.reason.as_ref());
        self.maybe("exit code", task.exit_code);
        let host = |id| self.model.find_executor(id).map(|one| format!(" on {}", one.host)).unwrap_or_default();
        self.maybe("executor", task.executor.as_deref().map(|id| format!("{id}{}", host(id))));
        if task.executor.is_some() {
            let held = task.addresses.as_ref().map(format::addresses);
            let held = held.map(|held| if held.is_empty() { "none".into() } else { held });
            self.known("addresses", held, Ability::TaskAddresses);
        }
        self.moment("started", task.started_at);
        self.moment("ended", task.ended_at);
        self.maybe("ran for", task.started_at.zip(task.ended_at).map(|(start, end)| brief(end.since(start))));
        if let Some(job) = self.model.find_job(&task.job).or(fetched.map(|details| &details.job)) {
            self.list.push(Property::Heading("Job"));
            self.add("id", &job.id);
            self.job(job, fetched);
        }
        if attempts.len() > 1 {
            self.list.push(Property::Heading("Attempts"));
            for (number, attempt) in (1u32..).zip(attempts) {
                self.outcome(&number.to_string(), attempt);
            }
        }
    }

    fn job_page(&mut self, id: &str, fetched: Option<&Details>) {
        let Some(job) = self.model.find_job(id).or(fetched.map(|details| &details.job)) else { return };
        self.add("name", &job.name);
        self.maybe("waiting", job.waiting.as_ref());
        self.reason(job.reason.as_ref());
        self.job(job, fetched);
        self.moment("ended", job.ended_at);
        if let Some(details) = fetched.filter(|details| !details.tasks.is_empty()) {
            self.list.push(Property::Heading("Some of its tasks"));
            for task in &details.tasks {
                self.outcome(&task.id, task);
            }
        }
    }

    fn job(&mut self, job: &JobView, fetched: Option<&Details>) {
        self.maybe("command", job.command.as_ref());
        self.maybe("a task needs", job.needs.as_ref());
        self.maybe("priority", job.priority);
        let states = TaskState::ALL.iter().filter(|&&state| job.counts.get(state) > 0);
        let counts = states.map(|&state| format!("{} {state}", format::count(job.counts.get(state))));
        self.add("tasks", joined(counts, ", "));
        self.moment("submitted", job.submitted_at);
        let used = job.gpu_hours_used.map(|used| format!(", {} really used", decimal(used))).unwrap_or_default();
        self.maybe("GPU-hours", job.gpu_hours_held.map(|held| format!("{} held{used}", decimal(held))));
        for (label, value) in fetched.iter().flat_map(|details| &details.facts) {
            self.add(label, value);
        }
    }

    fn outcome(&mut self, label: &str, task: &TaskView) {
        let place = task.executor.as_ref().map(|id| format!(" on executor {id}")).unwrap_or_default();
        let why = task.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        self.toned(label, format!("{}{place}{why}", task.state), format::task_tone(task.state));
    }

    fn executor(&mut self, executor: &ExecutorView) {
        self.toned("state", executor.state, format::executor_tone(executor.state));
        self.reason(executor.reason.as_ref());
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
        let model = self.model;
        self.executor(executor);
        let Some(group) = model.slots.find_group(&executor.id, false) else { return };
        self.list.push(Property::Heading("Addresses"));
        for slot in model.slots.groups[group].slots.clone().map(|at| model.slot(at)) {
            self.add(&slot.title(), model.holders(&slot));
        }
        if executor.running > 0 {
            self.list.push(Property::Heading("Tasks"));
            for task in model.running_on(&executor.id) {
                self.add(&task.id, &task.name);
            }
        }
    }

    fn request(&mut self, request: &RequestView) {
        self.add("state", format::request_state(request.state));
        self.reason(Some(&request.reason));
        self.maybe("size", request.shape.as_ref());
        self.moment("requested", request.requested_at);
        self.maybe("origin", request.origin.as_ref());
        let meaning = |promise| match promise {
            Promise::Instant => "the manager grants or refuses at once",
            Promise::Eventual => "the manager grants it when there is room",
            Promise::Acknowledged => "the manager may drop it, and says so",
            Promise::BestEffort => "it may vanish silently, so it has a time-out",
        };
        let promise = request.promise.map(|level| format!("level {}, {level}: {}", level.level(), meaning(level)));
        self.maybe("promise", promise);
    }

    fn address(&mut self, slot: &Slot) {
        self.add("held by", self.model.holders(slot));
        self.known("share held", slot.used.map(decimal), Ability::TaskAddresses);
        self.moment("idle since", slot.idle_since);
        self.known("busy", slot.busy().map(|busy| format!("{busy}%")), Ability::Telemetry);
        if let Some(device) = slot.device {
            self.device(device);
        }
        match slot.executor {
            None => self.add("host", slot.host),
            Some(executor) => {
                self.list.push(Property::Heading("Executor"));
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
