//! `usage`: GPU-hours by user.

use std::time::{Duration, SystemTime};

use clap::{Args, ValueEnum};

use super::{Context, Outcome, out};
use crate::api::{UsageQuery, UserUsage};
use crate::model::{Error, Role, Time};
use crate::report;

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck usage
  gpudeck usage --since 30d --format csv > usage.csv

It counts running tasks, and the ended ones that retention has kept.")]
pub struct UsageArgs {
    /// How far back to count, such as 12h or 30d
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = humantime::parse_duration)]
    since: Duration,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
}

pub async fn print(args: UsageArgs, context: &Context) -> Outcome {
    let now = Time::from(SystemTime::now());
    let query = UsageQuery { from: (now - args.since).max(Time(0)) };
    let rows: Vec<UserUsage> = context.core(Role::Viewer).await?.get(&["usage"], &query).await?;
    match args.format {
        Format::Json => out::json(&rows)?,
        Format::Csv => out::write(report::usage_csv(&rows, now).map_err(Error::failed)?)?,
        Format::Text if rows.is_empty() => out::note("no task has run in that time"),
        Format::Text => out::write(report::usage_by_user(&rows))?,
    }
    Ok(0)
}
