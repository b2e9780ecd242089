//! The commands that follow and steer queued work.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::targets::Targets;
use super::{Context, Outcome, out};
use crate::api::{Progress, WaitQuery};
use crate::model::text::some_of;
use crate::model::{Error, ErrorKind, Role, TaskSelector};
use crate::report;
use crate::source::core::Client;

/// How long a command that is following something waits for a lost core to come back.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck wait            everything that is unfinished now
  gpudeck wait 12 13.4

Exits with 1 unless every task succeeded.")]
pub struct WaitArgs {
    /// Jobs or tasks [default: all that are unfinished now]
    #[arg(value_name = "ID")]
    ids: Vec<TaskSelector>,
}

#[derive(Args)]
#[command(after_help = "Examples:\n  gpudeck cancel 12\n  gpudeck cancel 13.4 13.5
  gpudeck cancel --name sweep

A running task gets SIGTERM, and SIGKILL after task.killGrace.")]
pub struct CancelArgs {
    #[command(flatten)]
    pub targets: Targets,
}

#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpudeck retry 12      every task of job 12 that did not succeed\n  gpudeck retry 12.7"
)]
pub struct RetryArgs {
    #[command(flatten)]
    pub targets: Targets,
}

#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpudeck priority 12 10    job 12 goes before the others\n  gpudeck priority 13 -1"
)]
pub struct PriorityArgs {
    /// A job
    pub id: String,
    /// Higher goes first; jobs start with 0
    #[arg(allow_negative_numbers = true)]
    pub priority: i32,
}

/// Asks again while the core restarts.
pub async fn retry_while_unreachable<T>(ask: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    let mut lost_at = None;
    loop {
        match ask().await {
            Err(error) if error.kind == ErrorKind::Unreachable => {
                if lost_at.get_or_insert_with(Instant::now).elapsed() > RECONNECT_TIMEOUT {
                    return Err(error);
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            answer => return answer,
        }
    }
}

pub async fn wait(args: WaitArgs, context: &Context) -> Outcome {
    let client = context.core(Role::Viewer).await?;
    // A core that is down from the start is an error at once.
    let first: Progress = client.post("wait", &WaitQuery { ids: args.ids, patience_ms: 0 }).await?;
    if first.counts.unfinished() == 0 { Ok(report_result(&first)) } else { follow(&client, first.ids).await }
}

pub async fn follow(client: &Client, ids: Vec<TaskSelector>) -> Outcome {
    // The first answer comes soon, to say if the wait is in vain.
    let mut query = WaitQuery { ids, patience_ms: 200 };
    let (mut bar, mut stalled) = (None, None);
    loop {
        let progress: Progress = retry_while_unreachable(async || client.post("wait", &query).await).await?;
        let counts = progress.counts;
        if counts.unfinished() == 0 {
            drop(bar);
            return Ok(report_result(&progress));
        }
        let bar: &ProgressBar = bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}");
            ProgressBar::no_length()
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
                .with_finish(ProgressFinish::AndClear)
        });
        if !std::io::stderr().is_terminal() {
            query.patience_ms = u64::MAX;
        }
        if let Some(why) = progress.stalled.as_ref().filter(|_| progress.stalled != stalled) {
            bar.suspend(|| out::note(format_args!("gpudeck: waiting, but {why}")));
        }
        stalled = progress.stalled;
        bar.set_length(counts.total());
        bar.set_position(counts.total() - counts.unfinished());
        bar.set_message(report::tally(counts));
    }
}

fn report_result(progress: &Progress) -> u8 {
    let Some(first) = progress.unsuccessful.first() else { return 0 };
    let (tally, which) = (report::tally(progress.counts), some_of(progress.unsuccessful.iter()));
    out::note(format_args!("gpudeck: {which} did not succeed ({tally}); `gpudeck why {first}` says more"));
    1
}
