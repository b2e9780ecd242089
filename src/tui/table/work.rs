//! The tables of tasks and jobs.

use super::Kind::{Figure, Prose, Words};
use super::cell::{Cell, Value, known, maybe, remark, text};
use super::{Column, Design, Sheet, column};
use crate::api::JobView;
use crate::model::{GPU, TaskState};
use crate::tui::board::{Board, Item, Slot};
use crate::tui::look::theme::Tone;
use crate::tui::look::words::{self, count};

fn task_item(board: &Board, row: usize) -> Item {
    Item::Task(board.task(row).id.clone())
}

fn job_item(board: &Board, row: usize) -> Item {
    Item::Job(board.job(row).id.clone())
}

/// An exact count, and how much of it is listed where that is less.
fn listed(total: u64, rows: usize) -> String {
    if total > rows as u64 { format!("{}, {} listed", count(total), count(rows as u64)) } else { count(total) }
}

const TASK: Column = column("TASK", Words(16), 0, |board, row| text(&board.task(row).id));
const TASK_NAME: Column = column("NAME", Words(18), 0, |board, row| text(&board.task(row).name));
const EXECUTOR: Column = column("EXEC", Words(8), 2, |board, row| remark(board.task(row).executor.as_deref()));
const SHARE: Column = column("SHARE", Figure, 3, |board, row| known(board.task(row).gpus.map(Value::Share)));
const ADDRESSES: Column = column("GPU", Words(15), 1, |board, row| {
    known(board.task(row).addresses.as_ref().map(|held| Value::Text(words::addresses(held).into())))
});
const TIME: Column = column("TIME", Figure, 1, |board, row| {
    let task = board.task(row);
    let started = task.started_at.filter(|_| task.state != TaskState::Pending);
    maybe(started.map(|started| Value::Span(task.ended_at.unwrap_or(board.now).since(started))))
});

/// The mean utilisation of the GPUs that a task holds.
fn busy(board: &Board, row: usize) -> Cell<'_> {
    let readings = board.slots_of(board.task(row)).filter(|slot| slot.resource == GPU);
    let (sum, count, wasted) = readings.fold((0u32, 0, true), |(sum, count, wasted), slot| match slot.busy() {
        Some(busy) => (sum.saturating_add(busy), count + 1, wasted && slot.is_wasted()),
        None => (sum, count, wasted),
    });
    maybe(sum.checked_div(count).map(|mean| Value::Reading(mean, "%"))).toned(if wasted {
        Tone::Warn
    } else {
        Tone::Text
    })
}

/// The GPU memory of a task's own processes.
fn memory(board: &Board, row: usize) -> Cell<'_> {
    let task = board.task(row);
    let processes = board.slots_of(task).filter_map(|slot: Slot| slot.device?.processes.as_ref()).flatten();
    let own = processes.filter(|process| process.task.as_ref() == Some(&task.id));
    maybe(own.filter_map(|process| process.memory).reduce(u64::saturating_add).map(Value::Bytes))
}

pub const RUNNING: Design = Design {
    sheet: Sheet::Running,
    title: "Running",
    rows: |board| (0..board.task_count()).filter(|&row| board.task(row).state == TaskState::Running).collect(),
    item: task_item,
    tally: |board, rows| listed(board.summary().counts.running, rows),
    empty: |_| "no task is running",
    columns: &[
        column("", Figure, 0, |board, row| maybe(board.holder(&board.task(row).id).map(|(_, mark)| Value::Mark(mark)))),
        TASK,
        TASK_NAME,
        EXECUTOR,
        column("HOST", Words(16), 6, |board, row| {
            let group = board.task(row).executor.as_deref().and_then(|id| board.slots.group_named(id, false));
            remark(group.map(|group| board.slots.groups[group].host(&board.snapshot))).toned(Tone::Dim)
        }),
        ADDRESSES,
        SHARE,
        column("BUSY", Figure, 4, busy),
        column("MEM", Figure, 5, memory),
        TIME,
    ],
};

pub const TASKS: Design = Design {
    sheet: Sheet::Tasks,
    title: "Tasks",
    rows: |board| (0..board.task_count()).collect(),
    item: task_item,
    tally: |board, rows| listed(board.summary().counts.total(), rows),
    empty: |_| "no task yet",
    columns: &[
        TASK,
        TASK_NAME,
        column("STATE", Words(9), 0, |board, row| {
            let state = board.task(row).state;
            text(state.name()).toned(words::task_tone(state))
        }),
        Column { spare: 4, ..EXECUTOR },
        Column { spare: 3, ..ADDRESSES },
        Column { spare: 5, ..SHARE },
        column("STARTED", Figure, 7, |board, row| maybe(board.task(row).started_at.map(Value::Clock)).toned(Tone::Dim)),
        TIME,
        column("TRIES", Figure, 6, |board, row| Value::Count(board.task(row).attempts.into()).into()),
        column("EXIT", Figure, 4, |board, row| {
            let code = board.task(row).exit_code;
            maybe(code.map(|code| Value::Number(code.into()))).toned(if code == Some(0) {
                Tone::Dim
            } else {
                Tone::Bad
            })
        }),
        column("WHY", Prose(20), 2, |board, row| remark(board.task(row).reason.as_deref()).toned(Tone::Dim)),
    ],
};

const JOB_NAME: Column = column("NAME", Words(16), 1, |board, row| text(&board.job(row).name));
const NEEDS: Column = column("NEEDS", Words(18), 3, |board, row| {
    known(board.job(row).needs.as_ref().map(|needs| Value::Text(needs.to_string().into())))
});
const PRIORITY: Column = column("PRI", Figure, 5, |board, row| {
    maybe(board.job(row).priority.filter(|&priority| priority != 0).map(|priority| Value::Number(priority.into())))
});

pub const PENDING: Design = Design {
    sheet: Sheet::Pending,
    title: "Pending",
    rows: |board| (0..board.job_count()).filter(|&row| board.job(row).counts.pending > 0).collect(),
    item: job_item,
    tally: |board, _| count(board.summary().counts.pending),
    empty: |_| "nothing is waiting",
    columns: &[
        column("TASKS", Words(14), 0, |board, row| match board.job(row) {
            JobView { id, waiting: Some(indices), .. } => text(format!("{id}.{indices}")),
            job => text(&job.id),
        }),
        JOB_NAME,
        column("COUNT", Figure, 4, |board, row| Value::Count(board.job(row).counts.pending).into()),
        NEEDS,
        PRIORITY,
        column("WAITED", Figure, 2, |board, row| {
            known(board.job(row).submitted_at.map(|submitted| Value::Span(board.now.since(submitted))))
        }),
        column("WHY", Prose(40), 0, |board, row| {
            known(board.job(row).reason.as_deref().map(|reason| Value::Text(reason.into()))).toned(Tone::Warn)
        }),
    ],
};

fn job_state(job: &JobView) -> Option<TaskState> {
    use TaskState::{Cancelled, Failed, Lost, Pending, Running, Succeeded};
    [Running, Pending, Failed, Lost, Cancelled, Succeeded].into_iter().find(|&state| job.counts.get(state) > 0)
}

pub const JOBS: Design = Design {
    sheet: Sheet::Jobs,
    title: "Jobs",
    rows: |board| (0..board.job_count()).collect(),
    item: job_item,
    tally: |board, rows| {
        let cut = board.summary().cut.iter().any(|list| list == "jobs");
        format!("{}{}", count(rows as u64), if cut { " listed" } else { "" })
    },
    empty: |_| "no job yet",
    columns: &[
        column("JOB", Words(10), 0, |board, row| text(&board.job(row).id)),
        Column { spare: 0, ..JOB_NAME },
        column("STATE", Words(9), 1, |board, row| {
            let state = job_state(board.job(row));
            remark(state.map(TaskState::name)).toned(state.map_or(Tone::Text, words::task_tone))
        }),
        column("ENDED", Figure, 2, |board, row| Value::Progress(board.job(row).counts).into()),
        column("RUN", Figure, 3, |board, row| Value::Count(board.job(row).counts.running).into()),
        column("WAIT", Figure, 3, |board, row| Value::Count(board.job(row).counts.pending).into()),
        column("OK", Figure, 4, |board, row| Value::Count(board.job(row).counts.succeeded).into()),
        column("FAIL", Figure, 3, |board, row| {
            let counts = board.job(row).counts;
            Cell::from(Value::Count(counts.failed + counts.lost)).toned(Tone::Bad)
        }),
        Column { spare: 6, ..NEEDS },
        Column { spare: 7, ..PRIORITY },
        column("GPU-H", Figure, 5, |board, row| known(board.job(row).gpu_hours_held.map(Value::Hours))),
        column("USED", Figure, 5, |board, row| maybe(board.job(row).gpu_hours_used.map(Value::Hours))),
        column("SUBMITTED", Figure, 9, |board, row| {
            known(board.job(row).submitted_at.map(Value::Clock)).toned(Tone::Dim)
        }),
        column("COMMAND", Prose(20), 8, |board, row| remark(board.job(row).command.as_deref()).toned(Tone::Dim)),
    ],
};
