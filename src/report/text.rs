//! The text snapshot: who holds each GPU, whether it is used, what waits and why.

use super::map;
use super::table::{lines, paragraphs, table, titled};
use super::words::{addresses, age, gpu_hours, noticeable, or_empty, rounded, run_time, tally, to_the_second};
use crate::api::{JobView, Snapshot, TaskView, UserUsage};
use crate::mirror::alerts::Alert;
use crate::mirror::places::{live, owned, places};
use crate::model::text::{joined, plural};
use crate::model::{GPU, TaskState, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// For a glance: long lists end in a count, and a large map has one line for each executor.
    Brief,
    /// Every row of the snapshot.
    Full,
}

/// Whether tables have a column of users. A private core's would say the same in every row.
#[derive(Clone, Copy)]
pub(super) struct Users {
    pub are_shown: bool,
}

impl Users {
    fn cell(self, user: &Option<String>) -> String {
        or_empty(user.as_ref().filter(|_| self.are_shown))
    }
}

const BRIEF_ROWS: usize = 20;
const BRIEF_ADDRESSES: usize = 64;
const FOR_MORE: &str = "--limit N or --all lists more";

/// The rows of `snapshot`, under totals taken from `whole`, which no filter has narrowed.
pub fn text(snapshot: &Snapshot, whole: &Snapshot, alerts: &[Alert], length: Length) -> String {
    let (now, users) = (snapshot.taken_at, Users { are_shown: snapshot.summary.source.shared });
    let most = if length == Length::Brief { BRIEF_ROWS } else { usize::MAX };
    let crowded = length == Length::Brief && places(snapshot).nth(BRIEF_ADDRESSES).is_some();
    let (running, others): (Vec<_>, Vec<_>) = snapshot.tasks.iter().partition(|task| task.state == TaskState::Running);
    let waiting: Vec<_> = snapshot.jobs.iter().filter(|job| job.counts.pending > 0).collect();
    let mut holders: Vec<_> = snapshot.jobs.iter().filter(|job| noticeable(job.gpu_hours_held).is_some()).collect();
    holders.sort_by(|a, b| b.gpu_hours_held.partial_cmp(&a.gpu_hours_held).unwrap_or(std::cmp::Ordering::Equal));
    // A brief text asks for no waiting or ended tasks, so it is no news that they were left out.
    let cut =
        snapshot.summary.cut.iter().filter(|list| length == Length::Full || !["tasks", "jobs"].contains(&&***list));
    let cut = joined(cut, ", ");
    let cut = (!cut.is_empty()).then(|| format!("cut at the limit: {cut}; {FOR_MORE}"));
    paragraphs([
        heading(whole),
        if crowded { map::by_executor(snapshot) } else { map::by_address(snapshot) },
        titled("Requests", map::requests(snapshot)),
        titled("Running", abridged(&running, most.max(BRIEF_ADDRESSES), |tasks| running_tasks(tasks, users, now))),
        titled("Waiting", abridged(&waiting, most, |jobs| waiting_jobs(jobs, users, now))),
        titled("Tasks", tasks(others, users, now)),
        titled("GPU-hours by job", abridged(&holders, most / 2, |jobs| usage(jobs, users))),
        titled("Alerts", abridged(alerts, most, alert_rows)),
        titled("Notices", lines(snapshot.summary.notices.iter().cloned().chain(cut))),
    ])
}

fn abridged<T>(rows: &[T], most: usize, draw: impl Fn(&[T]) -> String) -> String {
    match rows.split_at_checked(most) {
        Some((shown, [_, ..])) => format!("{}... {FOR_MORE}\n", draw(shown)),
        _ => draw(rows),
    }
}

fn heading(snapshot: &Snapshot) -> String {
    let summary = &snapshot.summary;
    let source = &summary.source;
    let manager = or_empty(source.manager.as_ref().map(|manager| format!(", {manager}")));
    let time = to_the_second(snapshot.taken_at);
    let title = format!("gpudeck  {} ({}{manager})  {time}", source.name, <&str>::from(source.kind));

    let mut executors = live(snapshot).count().to_string();
    executors += &or_empty(summary.target.map(|target| format!(" of {target}")));
    if !snapshot.requests.is_empty() {
        executors += &format!(", {}", plural(snapshot.requests.len(), "request"));
    }
    if let Some(dynamic) = &summary.dynamic_allocation {
        executors +=
            &format!(", dynamic from {}{}", dynamic.min, or_empty(dynamic.max.map(|max| format!(" to {max}"))));
    }
    let mut tasks = if summary.counts.total() == 0 { "none".into() } else { tally(summary.counts) };
    if summary.paused {
        tasks += "; the queue is paused";
    }
    let spent = summary.usage;
    let hours = gpu_hours(spent.gpu_hours_held, spent.gpu_hours_used).map(|hours| {
        hours
            + &or_empty(
                noticeable(spent.gpu_hours_without_task).map(|spare| format!(", {} with no task", rounded(spare))),
            )
    });
    let facts = [
        ("executors", executors),
        ("GPUs", gpus(snapshot)),
        ("driver", addresses(summary.driver.resources.as_ref())),
        ("tasks", tasks),
        ("GPU-hours", or_empty(hours)),
    ];
    let facts = facts.into_iter().filter(|(_, value)| !value.is_empty());
    titled(lines([title]).trim_end(), table(["", ""], facts.map(|(label, value)| [label.into(), value])))
}

fn gpus(snapshot: &Snapshot) -> String {
    let gpus = || live(snapshot).flat_map(owned).filter(|place| place.resource == GPU);
    let held = match (gpus().count(), gpus().map(|place| place.used).sum::<Option<f64>>()) {
        (0, _) => "none on executors".into(),
        (count, Some(held)) => format!("{} of {count} held", rounded(held)),
        (count, None) => format!("{count}; this source doesn't say which tasks hold them"),
    };
    held + &or_empty(map::busy(gpus()).map(|busy| format!(", {busy} busy")))
}

fn running_tasks(tasks: &[&TaskView], users: Users, now: Time) -> String {
    let rows = tasks.iter().map(|task| {
        let (executor, held) = (or_empty(task.executor.as_ref()), addresses(task.addresses.as_ref()));
        [
            task.id.clone(),
            users.cell(&task.user),
            task.name.clone(),
            executor,
            held,
            or_empty(task.gpus.map(rounded)),
            run_time(task, now),
        ]
    });
    table(["TASK", "USER", "NAME", "EXECUTOR", "GPU", "SHARE", "TIME"], rows)
}

fn waiting_jobs(jobs: &[&JobView], users: Users, now: Time) -> String {
    let rows = jobs.iter().map(|job| {
        [
            job.id.clone() + &or_empty(job.waiting.as_ref().map(|indices| format!(".{indices}"))),
            users.cell(&job.user),
            job.name.clone(),
            job.counts.pending.to_string(),
            or_empty(job.needs.as_ref()),
            or_empty(job.priority.filter(|&priority| priority != 0)),
            age(job.submitted_at, now),
            or_empty(job.reason.as_ref()),
        ]
    });
    table(["TASKS", "USER", "NAME", "COUNT", "NEEDS", "PRIORITY", "WAITED", "WHY"], rows)
}

pub(super) fn tasks<'a>(tasks: impl IntoIterator<Item = &'a TaskView>, users: Users, now: Time) -> String {
    let rows = tasks.into_iter().map(|task| {
        [
            task.id.clone(),
            users.cell(&task.user),
            task.name.clone(),
            task.state.to_string(),
            or_empty(task.executor.as_ref()),
            addresses(task.addresses.as_ref()),
            run_time(task, now),
            or_empty(task.exit_code),
            or_empty(task.reason.as_ref()),
        ]
    });
    table(["TASK", "USER", "NAME", "STATE", "EXECUTOR", "GPU", "TIME", "EXIT", "WHY"], rows)
}

/// The cells for GPU-hours held and used, and for how busy that makes the GPUs.
fn hours_cells(held: Option<f64>, used: Option<f64>) -> [String; 3] {
    let busy = held.filter(|&held| held > 0.0).zip(used).map(|(held, used)| format!("{:.0}%", used / held * 100.0));
    let [held, used] = [held, used].map(|hours| or_empty(hours.map(|hours| format!("{hours:.3}"))));
    [held, used, or_empty(busy)]
}

fn usage(jobs: &[&JobView], users: Users) -> String {
    let rows = jobs.iter().map(|job| {
        let [held, used, busy] = hours_cells(job.gpu_hours_held, job.gpu_hours_used);
        [job.id.clone(), users.cell(&job.user), job.name.clone(), held, used, busy, tally(job.counts)]
    });
    table(["JOB", "USER", "NAME", "HELD", "USED", "BUSY", "TASKS"], rows)
}

pub fn usage_by_user(users: &[UserUsage]) -> String {
    let rows = users.iter().map(|usage| {
        let [held, used, busy] = hours_cells(Some(usage.gpu_hours_held), usage.gpu_hours_used);
        [usage.user.clone(), held, used, busy, usage.attempts.to_string()]
    });
    table(["USER", "GPU-HOURS HELD", "USED", "BUSY", "ATTEMPTS"], rows)
}

fn alert_rows(alerts: &[Alert]) -> String {
    table(["", ""], alerts.iter().map(|alert| [format!("! {}", alert.kind.name()), alert.message.clone()]))
}
