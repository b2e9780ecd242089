//! The tables of tasks and jobs.

use crate::api::{JobView, TaskView};
use crate::model::{GPU, TaskState};
use crate::tui::prelude::*;
use crate::tui::table::cell::{Cell, Value, known, known_text, maybe, optional_text, text};
use crate::tui::table::spec::Kind::{Figure, Prose, Words};
use crate::tui::table::spec::{TableSpec, columns};

/// An exact count, and how much of it is listed where that is less.
fn listed(total: u64, rows: usize) -> String {
    if total > rows as u64 { format!("{}, {} listed", count(total), count(rows as u64)) } else { count(total) }
}

/// Blank on a private core, so that the column is left out.
fn user<'a>(model: &ViewModel, name: Option<&'a str>) -> Cell<'a> {
    let source = &model.summary().source;
    optional_text(name.filter(|_| source.shared)).toned(if name == source.user.as_deref() {
        Tone::Accent
    } else {
        Tone::Text
    })
}

fn addresses(task: &TaskView) -> Cell<'_> {
    known(task.addresses.as_ref().map(|held| Value::Text(format::addresses(held).into())))
}

fn run_time<'a>(model: &ViewModel, task: &TaskView) -> Cell<'a> {
    let started = task.started_at.filter(|_| task.state != TaskState::Pending);
    maybe(started.map(|started| Value::Span(task.ended_at.unwrap_or(model.now).since(started))))
}

/// The mean utilisation of the GPUs that a task holds.
fn busy<'a>(model: &ViewModel, task: &TaskView) -> Cell<'a> {
    let (mut sum, mut readings, mut all_idle) = (0u32, 0, true);
    for slot in model.slots_of(task).filter(|slot| slot.resource == GPU) {
        let Some(busy) = slot.busy() else { continue };
        (sum, readings, all_idle) = (sum.saturating_add(busy), readings + 1, all_idle && slot.is_idle());
    }
    let tone = if all_idle { Tone::Warn } else { Tone::Text };
    maybe(sum.checked_div(readings).map(|mean| Value::Reading(mean, "%"))).toned(tone)
}

/// The GPU memory of a task's own processes.
fn memory<'a>(model: &ViewModel, task: &TaskView) -> Cell<'a> {
    let processes = model.slots_of(task).filter_map(|slot: Slot| slot.device?.processes.as_ref()).flatten();
    let own = processes.filter(|process| process.task.as_ref() == Some(&task.id));
    maybe(own.filter_map(|process| process.memory).reduce(u64::saturating_add).map(Value::Bytes))
}

pub const RUNNING: TableSpec = TableSpec {
    title: "Running",
    rows: |model| (0..model.task_count()).filter(|&row| model.task(row).state == TaskState::Running).collect(),
    item: |model, row| Item::Task(model.task(row).id.clone()),
    subtitle: |model, rows| listed(model.summary().counts.running, rows),
    empty: |_| "no task is running",
    subscription: Filter::search,
    columns: columns! { |model, row| let task = model.task(row);
        "", Figure, 0 => maybe(model.holder(&task.id).map(|(_, mark)| Value::Mark(mark)));
        "TASK", Words(16), 0 => text(&task.id);
        "USER", Words(12), 1 => user(model, task.user.as_deref());
        "NAME", Words(18), 0 => text(&task.name);
        "EXEC", Words(8), 2 => optional_text(task.executor.as_deref());
        "HOST", Words(16), 6 => {
            let group = task.executor.as_deref().and_then(|id| model.slots.find_group(id, false));
            optional_text(group.map(|group| model.slots.groups[group].host(&model.snapshot))).toned(Tone::Dim)
        };
        "GPU", Words(15), 1 => addresses(task);
        "SHARE", Figure, 3 => known(task.gpus.map(Value::Share));
        "BUSY", Figure, 4 => busy(model, task);
        "MEM", Figure, 5 => memory(model, task);
        "TIME", Figure, 1 => run_time(model, task);
    },
    ..TableSpec::DEFAULT
};

pub const TASKS: TableSpec = TableSpec {
    title: "Tasks",
    rows: |model| (0..model.task_count()).collect(),
    item: |model, row| Item::Task(model.task(row).id.clone()),
    subtitle: |model, rows| listed(model.summary().counts.total(), rows),
    empty: |_| "no task yet",
    subscription: Filter::search,
    columns: columns! { |model, row| let task = model.task(row);
        "TASK", Words(16), 0 => text(&task.id);
        "USER", Words(12), 1 => user(model, task.user.as_deref());
        "NAME", Words(18), 0 => text(&task.name);
        "STATE", Words(9), 0 => text(task.state.name()).toned(format::task_tone(task.state));
        "EXEC", Words(8), 4 => optional_text(task.executor.as_deref());
        "GPU", Words(15), 3 => addresses(task);
        "SHARE", Figure, 5 => known(task.gpus.map(Value::Share));
        "STARTED", Figure, 7 => maybe(task.started_at.map(Value::Clock)).toned(Tone::Dim);
        "TIME", Figure, 1 => run_time(model, task);
        "TRIES", Figure, 6 => Value::Count(task.attempts.into());
        "EXIT", Figure, 4 => maybe(task.exit_code.map(|code| Value::Number(code.into())))
            .toned(if task.exit_code == Some(0) { Tone::Dim } else { Tone::Bad });
        "WHY", Prose(20), 2 => optional_text(task.reason.as_deref()).toned(Tone::Dim);
    },
    ..TableSpec::DEFAULT
};

fn priority(job: &JobView) -> Cell<'_> {
    maybe(job.priority.filter(|&priority| priority != 0).map(|priority| Value::Number(priority.into())))
}

pub const PENDING: TableSpec = TableSpec {
    title: "Pending",
    rows: |model| (0..model.job_count()).filter(|&row| model.job(row).counts.pending > 0).collect(),
    item: |model, row| Item::Job(model.job(row).id.clone()),
    subtitle: |model, _| count(model.summary().counts.pending),
    empty: |_| "nothing is waiting",
    subscription: Filter::search,
    columns: columns! { |model, row| let job = model.job(row);
        "TASKS", Words(14), 0 =>
            job.waiting.as_ref().map_or(text(&job.id), |indices| text(format!("{}.{indices}", job.id)));
        "USER", Words(12), 1 => user(model, job.user.as_deref());
        "NAME", Words(16), 1 => text(&job.name);
        "COUNT", Figure, 4 => Value::Count(job.counts.pending);
        "NEEDS", Words(18), 3 => known_text(job.needs.as_ref());
        "PRI", Figure, 5 => priority(job);
        "WAITED", Figure, 2 => known(job.submitted_at.map(|submitted| Value::Span(model.now.since(submitted))));
        "WHY", Prose(40), 0 => known(job.reason.as_deref().map(|reason| Value::Text(reason.into()))).toned(Tone::Warn);
    },
    ..TableSpec::DEFAULT
};

fn job_state(job: &JobView) -> Cell<'_> {
    use TaskState::{Cancelled, Failed, Lost, Pending, Running, Succeeded};
    let mut states = [Running, Pending, Failed, Lost, Cancelled, Succeeded].into_iter();
    let state = states.find(|&state| job.counts.get(state) > 0);
    state.map_or(maybe(None), |state| text(state.name()).toned(format::task_tone(state)))
}

pub const JOBS: TableSpec = TableSpec {
    title: "Jobs",
    rows: |model| (0..model.job_count()).collect(),
    item: |model, row| Item::Job(model.job(row).id.clone()),
    subtitle: |model, rows| {
        let cut = model.summary().cut.iter().any(|list| list == "jobs");
        format!("{}{}", count(rows as u64), if cut { " listed" } else { "" })
    },
    empty: |_| "no job yet",
    subscription: Filter::search,
    columns: columns! { |model, row| let job = model.job(row);
        "JOB", Words(10), 0 => text(&job.id);
        "USER", Words(12), 1 => user(model, job.user.as_deref());
        "NAME", Words(16), 0 => text(&job.name);
        "STATE", Words(9), 1 => job_state(job);
        "ENDED", Figure, 2 => Value::Progress(job.counts);
        "RUN", Figure, 3 => Value::Count(job.counts.running);
        "WAIT", Figure, 3 => Value::Count(job.counts.pending);
        "OK", Figure, 4 => Value::Count(job.counts.succeeded);
        "FAIL", Figure, 3 => Cell::from(Value::Count(job.counts.failed + job.counts.lost)).toned(Tone::Bad);
        "NEEDS", Words(18), 6 => known_text(job.needs.as_ref());
        "PRI", Figure, 7 => priority(job);
        "GPU-H", Figure, 5 => known(job.gpu_hours_held.map(Value::Hours));
        "USED", Figure, 5 => maybe(job.gpu_hours_used.map(Value::Hours));
        "SUBMITTED", Figure, 9 => known(job.submitted_at.map(Value::Clock)).toned(Tone::Dim);
        "COMMAND", Prose(20), 8 => optional_text(job.command.as_deref()).toned(Tone::Dim);
    },
    ..TableSpec::DEFAULT
};
