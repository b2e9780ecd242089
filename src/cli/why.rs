//! `why`: where a job or a task stands, and what a failed task printed last.

use std::time::SystemTime;

use clap::Args;

use super::{Context, Outcome, logs, out};
use crate::model::{Error, ErrorKind, Role, TaskSelector, TaskState};
use crate::report;
use crate::source::Source;

#[derive(Args)]
#[command(after_help = "Examples:\n  gpudeck why 12\n  gpudeck why 12.7    also lists each attempt")]
pub struct WhyArgs {
    /// A job or a task
    id: TaskSelector,
}

pub async fn why(args: WhyArgs, context: &Context) -> Outcome {
    let client = context.core(Role::Viewer).await?;
    let details = client.details(args.id.to_string()).await?;
    out::write(report::details(&details, SystemTime::now().into()))?;
    // A task's rows are its attempts, of which the last counts.
    let present = details.tasks.chunk_by(|one, next| one.id == next.id).filter_map(<[_]>::last);
    let mut failed = present.filter(|task| matches!(task.state, TaskState::Failed | TaskState::Lost));
    if let Some(task) = failed.next() {
        match logs::last_lines(&client, task.id.parse().map_err(Error::failed)?).await {
            // Another user's log is not for this one to see.
            Err(error) if error.kind == ErrorKind::Forbidden => {}
            lines => out::write(report::last_lines(&task.id, lines?))?,
        }
    }
    Ok(0)
}
