//! What `why` prints: where a job or a task stands, and the facts behind it.

use super::table::{lines, paragraphs, table, titled};
use super::text::{Users, tasks};
use super::words::{age, estimate, gpu_hours, or_empty, run_time, tally, to_the_second};
use crate::api::{Details, JobView, TaskView};
use crate::model::{TaskState, Time};

pub fn details(details: &Details, now: Time) -> String {
    let Details { job, tasks: listed, facts } = details;
    // Rows that share one id are one task's attempts.
    let task = listed.last().filter(|last| listed.iter().all(|row| row.id == last.id));
    let verdict = task.map_or_else(|| job_verdict(job), |task| task_verdict(task, now));

    let moment =
        |time: Option<Time>| time.map(|time| format!("{} ({} ago)", to_the_second(time), age(Some(time), now)));
    let own = [
        ("command", job.command.clone()),
        ("needs", job.needs.as_ref().map(ToString::to_string)),
        ("priority", job.priority.filter(|&priority| priority != 0).map(|priority| priority.to_string())),
        ("job", task.filter(|_| job.counts.total() > 1).map(|_| format!("{}: {}", job.id, tally(job.counts)))),
        ("waiting", job.waiting.clone().filter(|_| task.is_none())),
        ("likely to start", estimate(task.map_or(job.starts_at, |task| task.starts_at), now)),
        ("submitted", moment(job.submitted_at)),
        ("ended", moment(task.map_or(job.ended_at, |task| task.ended_at))),
        ("job's GPU-hours", gpu_hours(job.gpu_hours_held, job.gpu_hours_used)),
    ];
    let own = own.into_iter().filter_map(|(label, value)| Some([label.into(), value?]));
    let facts = table(["", ""], own.chain(facts.iter().map(|(label, value)| [label.clone(), value.clone()])));

    // The facts name the user.
    let users = Users { are_shown: false };
    let rows = match task {
        Some(_) if listed.iter().all(|row| row.started_at.is_none()) => String::new(),
        Some(_) => titled("Attempts", tasks(listed, users, now)),
        None if (listed.len() as u64) < job.counts.total() => titled("Some of its tasks", tasks(listed, users, now)),
        None => titled("Tasks", tasks(listed, users, now)),
    };
    paragraphs([lines([verdict]), facts, rows])
}

pub fn last_lines(task: &str, log: Vec<String>) -> String {
    titled(&format!("\nLast lines of {task}"), lines(log))
}

fn because(reason: Option<&String>) -> String {
    or_empty(reason.map(|reason| format!(": {reason}")))
}

fn job_verdict(job: &JobView) -> String {
    format!("job {} ({}) has {}{}", job.id, job.name, tally(job.counts), because(job.reason.as_ref()))
}

fn task_verdict(task: &TaskView, now: Time) -> String {
    let time = |word: &str| or_empty(task.started_at.map(|_| format!(" {word} {}", run_time(task, now))));
    let state = match task.state {
        TaskState::Pending => "is pending".into(),
        TaskState::Running => {
            let place = or_empty(task.executor.as_ref().map(|id| format!(" on executor {id}")));
            format!("has been running{place}{}", time("for"))
        }
        TaskState::Succeeded | TaskState::Failed => format!("{}{}", task.state, time("after")),
        TaskState::Cancelled | TaskState::Lost => format!("was {}{}", task.state, time("after")),
    };
    format!("task {} ({}) {state}{}", task.id, task.name, because(task.reason.as_ref()))
}
