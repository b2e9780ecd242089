//! `list`: a row for each job, or for each task of one job.

use clap::{Args, ValueEnum};

use super::{Context, Outcome, out};
use crate::api::{Selection, Snapshot};
use crate::model::{Error, JobId, Role, TaskId, TaskState};
use crate::report::{self, CsvTable};
use crate::source::Source;
use crate::source::core::Client;

const RECENT_JOBS: usize = 20;
/// The most unfinished jobs, or a job's tasks of one kind: running, pending or ended.
const ROWS: usize = 1000;
/// As `ROWS`, for a person to read.
const TEXT_ROWS: usize = 100;

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck list                       what runs, what waits and why, and what ended lately
  gpudeck list 12                    each task of job 12, with its parameters
  gpudeck list 12 --state failed
  gpudeck ls --all --format csv")]
pub struct ListArgs {
    /// List this job's tasks
    job: Option<JobId>,
    /// List everything, however long or old
    #[arg(long, short)]
    all: bool,
    /// Only tasks in this state, or jobs that have one: pending, running, succeeded, failed, cancelled or lost
    #[arg(long)]
    state: Option<TaskState>,
    /// Only jobs whose name contains this, in any letter case
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// Only this user's jobs
    #[arg(long, short, value_name = "NAME")]
    user: Option<String>,
    #[arg(long, ignore_case = true, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
}

pub async fn list(args: ListArgs, context: &Context) -> Outcome {
    let client = context.core(Role::Viewer).await?;
    let rows = match args.format {
        _ if args.all => Selection::ALL,
        Format::Text => TEXT_ROWS,
        Format::Json | Format::Csv => ROWS,
    };
    let filters = Selection { state: args.state, name: args.name, user: args.user.clone(), ..Selection::default() };
    let (mut snapshot, is_cut) = match args.job {
        Some(job) => tasks(&client, job, filters, rows).await?,
        None => jobs(&client, filters, rows).await?,
    };
    // A private core's jobs are stored with no user, so the core can't filter those.
    if args.user.is_some() {
        snapshot.jobs.retain(|job| job.user == args.user);
        snapshot.tasks.retain(|task| task.user == args.user);
    }
    let width = rustix::termios::tcgetwinsize(std::io::stdout()).map_or(0, |size| size.ws_col.into());
    let width = if width == 0 { 80 } else { width };
    let written = match (args.format, args.job) {
        (Format::Text, None) => Ok(report::list::jobs(&snapshot, width).into_bytes()),
        (Format::Text, Some(_)) => Ok(report::list::tasks(&snapshot, width).into_bytes()),
        (Format::Json, None) => report::list::jobs_json(&snapshot),
        (Format::Json, Some(_)) => report::json_line(&snapshot.tasks),
        (Format::Csv, None) => report::csv_list(&snapshot, CsvTable::Jobs),
        (Format::Csv, Some(_)) => report::csv_list(&snapshot, CsvTable::Tasks),
    };
    let written = written.map_err(Error::failed)?;
    if written.is_empty() {
        out::note(format_args!("gpudeck: no {} to list", if args.job.is_some() { "tasks" } else { "jobs" }));
    }
    out::write(written)?;
    if is_cut {
        out::note("gpudeck: there are more; --all lists them");
    }
    Ok(0)
}

/// The jobs in order of id, and whether any unfinished one is left out.
async fn jobs(client: &Client, filters: Selection, rows: usize) -> Result<(Snapshot, bool), Error> {
    let history = if rows == Selection::ALL || filters.state.is_some() { rows } else { RECENT_JOBS };
    let selection = Selection { limit: rows, per_state: Some(0), history: Some(history), ..filters };
    let mut snapshot = client.snapshot(selection.clone()).await?;
    let is_cut = snapshot.jobs.len() == rows && snapshot.summary.cut.iter().any(|list| list == "jobs");
    if is_cut && selection.state.is_none() {
        // Waiting jobs come first in a snapshot, and must not crowd out those that run.
        snapshot.jobs.extend(client.snapshot(Selection { state: Some(TaskState::Running), ..selection }).await?.jobs);
    }
    snapshot.jobs.sort_by_cached_key(|job| job.id.parse::<JobId>().ok());
    snapshot.jobs.dedup_by(|later, earlier| later.id == earlier.id);
    Ok((snapshot, is_cut))
}

/// The tasks in order of index, and whether any is left out.
async fn tasks(client: &Client, job: JobId, filters: Selection, rows: usize) -> Result<(Snapshot, bool), Error> {
    let (limit, job) = (rows.saturating_mul(3), job.to_string());
    let selection = Selection { limit, per_state: Some(rows), job: Some(job.clone()), ..filters };
    let mut snapshot = client.snapshot(selection).await?;
    if snapshot.tasks.is_empty() {
        // Refuses a job that there is not.
        client.details(job).await?;
    }
    snapshot.tasks.sort_by_cached_key(|task| task.id.parse::<TaskId>().ok());
    let is_cut = snapshot.summary.cut.iter().any(|list| list == "tasks");
    Ok((snapshot, is_cut))
}
