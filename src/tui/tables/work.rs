//! The tables of tasks and jobs.

use crate::api::JobView;
use crate::model::{GPU, TaskState};
use crate::tui::prelude::*;
use crate::tui::table::cell::{Cell, Value, known, maybe, optional_text, text};
use crate::tui::table::spec::Kind::{Figure, Prose, Words};
use crate::tui::table::spec::{Column, TableSpec, column};

fn task_item(model: &ViewModel, row: usize) -> Item {
    Item::Task(model.task(row).id.clone())
}

fn job_item(model: &ViewModel, row: usize) -> Item {
    Item::Job(model.job(row).id.clone())
}

/// An exact count, and how much of it is listed where that is less.
fn listed(total: u64, rows: usize) -> String {
    if total > rows as u64 { format!("{}, {} listed", count(total), count(rows as u64)) } else { count(total) }
}

const TASK: Column = column("TASK", Words(16), 0, |model, row| text(&model.task(row).id));
const TASK_NAME: Column = column("NAME", Words(18), 0, |model, row| text(&model.task(row).name));
const EXECUTOR: Column = column("EXEC", Words(8), 2, |model, row| optional_text(model.task(row).executor.as_deref()));
const SHARE: Column = column("SHARE", Figure, 3, |model, row| known(model.task(row).gpus.map(Value::Share)));
const ADDRESSES: Column = column("GPU", Words(15), 1, |model, row| {
    known(model.task(row).addresses.as_ref().map(|held| Value::Text(format::addresses(held).into())))
});
const TIME: Column = column("TIME", Figure, 1, |model, row| {
    let task = model.task(row);
    let started = task.started_at.filter(|_| task.state != TaskState::Pending);
    maybe(started.map(|started| Value::Span(task.ended_at.unwrap_or(model.now).since(started))))
});

/// The mean utilisation of the GPUs that a task holds.
fn busy(model: &ViewModel, row: usize) -> Cell<'_> {
    let (mut sum, mut readings, mut all_idle) = (0u32, 0, true);
    for slot in model.slots_of(model.task(row)).filter(|slot| slot.resource == GPU) {
        let Some(busy) = slot.busy() else { continue };
        (sum, readings, all_idle) = (sum.saturating_add(busy), readings + 1, all_idle && slot.is_idle());
    }
    let tone = if all_idle { Tone::Warn } else { Tone::Text };
    maybe(sum.checked_div(readings).map(|mean| Value::Reading(mean, "%"))).toned(tone)
}

/// The GPU memory of a task's own processes.
fn memory(model: &ViewModel, row: usize) -> Cell<'_> {
    let task = model.task(row);
    let processes = model.slots_of(task).filter_map(|slot: Slot| slot.device?.processes.as_ref()).flatten();
    let own = processes.filter(|process| process.task.as_ref() == Some(&task.id));
    maybe(own.filter_map(|process| process.memory).reduce(u64::saturating_add).map(Value::Bytes))
}

pub const RUNNING: TableSpec = TableSpec {
    title: "Running",
    rows: |model| (0..model.task_count()).filter(|&row| model.task(row).state == TaskState::Running).collect(),
    item: task_item,
    subtitle: |model, rows| listed(model.summary().counts.running, rows),
    empty: |_| "no task is running",
    subscription: Filter::search,
    columns: &[
        column("", Figure, 0, |model, row| maybe(model.holder(&model.task(row).id).map(|(_, mark)| Value::Mark(mark)))),
        TASK,
        TASK_NAME,
        EXECUTOR,
        column("HOST", Words(16), 6, |model, row| {
            let group = model.task(row).executor.as_deref().and_then(|id| model.slots.find_group(id, false));
            optional_text(group.map(|group| model.slots.groups[group].host(&model.snapshot))).toned(Tone::Dim)
        }),
        ADDRESSES,
        SHARE,
        column("BUSY", Figure, 4, busy),
        column("MEM", Figure, 5, memory),
        TIME,
    ],
    ..TableSpec::DEFAULT
};

pub const TASKS: TableSpec = TableSpec {
    title: "Tasks",
    rows: |model| (0..model.task_count()).collect(),
    item: task_item,
    subtitle: |model, rows| listed(model.summary().counts.total(), rows),
    empty: |_| "no task yet",
    subscription: Filter::search,
    columns: &[
        TASK,
        TASK_NAME,
        column("STATE", Words(9), 0, |model, row| {
            let state = model.task(row).state;
            text(state.name()).toned(format::task_tone(state))
        }),
        Column { drop_order: 4, ..EXECUTOR },
        Column { drop_order: 3, ..ADDRESSES },
        Column { drop_order: 5, ..SHARE },
        column("STARTED", Figure, 7, |model, row| maybe(model.task(row).started_at.map(Value::Clock)).toned(Tone::Dim)),
        TIME,
        column("TRIES", Figure, 6, |model, row| Value::Count(model.task(row).attempts.into()).into()),
        column("EXIT", Figure, 4, |model, row| {
            let code = model.task(row).exit_code;
            let tone = if code == Some(0) { Tone::Dim } else { Tone::Bad };
            maybe(code.map(|code| Value::Number(code.into()))).toned(tone)
        }),
        column("WHY", Prose(20), 2, |model, row| optional_text(model.task(row).reason.as_deref()).toned(Tone::Dim)),
    ],
    ..TableSpec::DEFAULT
};

const JOB_NAME: Column = column("NAME", Words(16), 1, |model, row| text(&model.job(row).name));
const NEEDS: Column = column("NEEDS", Words(18), 3, |model, row| {
    known(model.job(row).needs.as_ref().map(|needs| Value::Text(needs.to_string().into())))
});
const PRIORITY: Column = column("PRI", Figure, 5, |model, row| {
    maybe(model.job(row).priority.filter(|&priority| priority != 0).map(|priority| Value::Number(priority.into())))
});

pub const PENDING: TableSpec = TableSpec {
    title: "Pending",
    rows: |model| (0..model.job_count()).filter(|&row| model.job(row).counts.pending > 0).collect(),
    item: job_item,
    subtitle: |model, _| count(model.summary().counts.pending),
    empty: |_| "nothing is waiting",
    subscription: Filter::search,
    columns: &[
        column("TASKS", Words(14), 0, |model, row| match model.job(row) {
            JobView { id, waiting: Some(indices), .. } => text(format!("{id}.{indices}")),
            job => text(&job.id),
        }),
        JOB_NAME,
        column("COUNT", Figure, 4, |model, row| Value::Count(model.job(row).counts.pending).into()),
        NEEDS,
        PRIORITY,
        column("WAITED", Figure, 2, |model, row| {
            known(model.job(row).submitted_at.map(|submitted| Value::Span(model.now.since(submitted))))
        }),
        column("WHY", Prose(40), 0, |model, row| {
            known(model.job(row).reason.as_deref().map(|reason| Value::Text(reason.into()))).toned(Tone::Warn)
        }),
    ],
    ..TableSpec::DEFAULT
};

fn job_state(job: &JobView) -> Option<TaskState> {
    use TaskState::{Cancelled, Failed, Lost, Pending, Running, Succeeded};
    [Running, Pending, Failed, Lost, Cancelled, Succeeded].into_iter().find(|&state| job.counts.get(state) > 0)
}

pub const JOBS: TableSpec = TableSpec {
    title: "Jobs",
    rows: |model| (0..model.job_count()).collect(),
    item: job_item,
    subtitle: |model, rows| {
        let cut = model.summary().cut.iter().any(|list| list == "jobs");
        format!("{}{}", count(rows as u64), if cut { " listed" } else { "" })
    },
    empty: |_| "no job yet",
    subscription: Filter::search,
    columns: &[
        column("JOB", Words(10), 0, |model, row| text(&model.job(row).id)),
        Column { drop_order: 0, ..JOB_NAME },
        column("STATE", Words(9), 1, |model, row| {
            let state = job_state(model.job(row));
            optional_text(state.map(TaskState::name)).toned(state.map_or(Tone::Text, format::task_tone))
        }),
        column("ENDED", Figure, 2, |model, row| Value::Progress(model.job(row).counts).into()),
        column("RUN", Figure, 3, |model, row| Value::Count(model.job(row).counts.running).into()),
        column("WAIT", Figure, 3, |model, row| Value::Count(model.job(row).counts.pending).into()),
        column("OK", Figure, 4, |model, row| Value::Count(model.job(row).counts.succeeded).into()),
        column("FAIL", Figure, 3, |model, row| {
            let counts = model.job(row).counts;
            Cell::from(Value::Count(counts.failed + counts.lost)).toned(Tone::Bad)
        }),
        Column { drop_order: 6, ..NEEDS },
        Column { drop_order: 7, ..PRIORITY },
        column("GPU-H", Figure, 5, |model, row| known(model.job(row).gpu_hours_held.map(Value::Hours))),
        column("USED", Figure, 5, |model, row| maybe(model.job(row).gpu_hours_used.map(Value::Hours))),
        column("SUBMITTED", Figure, 9, |model, row| {
            known(model.job(row).submitted_at.map(Value::Clock)).toned(Tone::Dim)
        }),
        column("COMMAND", Prose(20), 8, |model, row| optional_text(model.job(row).command.as_deref()).toned(Tone::Dim)),
    ],
    ..TableSpec::DEFAULT
};
