//! `gpu`: listing the GPUs, and taking one out of use.

use clap::Subcommand;
use serde::Serialize;

use super::out::{self, Format};
use super::{Context, Outcome};
use crate::api::{Command, Selection, limits};
use crate::mirror::places::{AddressInfo, places};
use crate::model::text::some_of;
use crate::model::{Address, GPU, Role};
use crate::report;
use crate::source::Source;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum GpuAction {
    /// List each GPU, with its tasks and why it gets none
    #[command(after_help = "Examples:\n  gpudeck gpu list\n  gpudeck gpu list --format json")]
    List {
        /// How to print the result
        #[arg(long, value_enum, default_value = "text")]
        format: Format,
    },
    /// Start no new task on a GPU, also after a restart. Running tasks carry on
    #[command(after_help = "Examples:\n  gpudeck gpu disable 2 --reason \"runs hot\"\n  gpudeck gpu disable node7:0")]
    Disable {
        /// With no host, a GPU of the core's own
        #[arg(value_name = "[HOST:]ADDRESS")]
        gpu: String,
        /// Shown with the GPU, and to the tasks that wait for it
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Put a disabled GPU back in use
    #[command(after_help = "Examples:\n  gpudeck gpu enable 2")]
    Enable {
        /// With no host, a GPU of the core's own
        #[arg(value_name = "[HOST:]ADDRESS")]
        gpu: String,
    },
}

#[derive(Serialize)]
struct Row<'a> {
    host: &'a str,
    address: &'a Address,
    state: &'static str,
    model: Option<&'a str>,
    executor: Option<&'a str>,
    tasks: &'a [String],
    /// Why it gets no new task.
    reason: Option<&'a str>,
}

fn row(gpu: AddressInfo<'_>) -> Row<'_> {
    let tasks = gpu.tasks.unwrap_or_default();
    let state = match (gpu.blocked, tasks, gpu.executor) {
        (Some(_), ..) if gpu.is_disabled => "disabled",
        (Some(_), ..) => "blocked",
        (None, [_, ..], _) => "busy",
        (None, [], Some(_)) => "free",
        (None, [], None) => "spare",
    };
    let (model, executor) =
        (gpu.device.and_then(|device| device.model.as_deref()), gpu.executor.map(|one| one.id.as_str()));
    Row { host: gpu.host, address: gpu.address, state, model, executor, tasks, reason: gpu.blocked }
}

fn host_and_address(text: &str) -> (Option<String>, Address) {
    match text.split_once(':') {
        Some((host, address)) => (Some(host.into()), Address(address.into())),
        None => (None, Address(text.into())),
    }
}

pub async fn run(action: GpuAction, context: &Context) -> Outcome {
    match action {
        GpuAction::List { format } => list(format, context).await,
        GpuAction::Disable { gpu, reason } => {
            let (host, address) = host_and_address(&gpu);
            context.send_command(Command::DisableGpu { host, address, reason }).await
        }
        GpuAction::Enable { gpu } => {
            let (host, address) = host_and_address(&gpu);
            context.send_command(Command::EnableGpu { host, address }).await
        }
    }
}

async fn list(format: Format, context: &Context) -> Outcome {
    let overview =
        Selection { limit: limits::EXECUTORS as usize, per_state: Some(0), history: Some(0), ..Selection::default() };
    let snapshot = context.core(Role::Viewer).await?.snapshot(overview).await?;
    let rows: Vec<Row> = places(&snapshot).filter(|place| place.resource == GPU).map(row).collect();
    if format == Format::Json {
        return out::json(&rows).map(|()| 0);
    }
    let cells = |row: &Row| {
        let (model, reason) = (row.model.unwrap_or_default(), row.reason.unwrap_or_default());
        [
            format!("{}:{}", row.host, row.address),
            row.state.into(),
            model.into(),
            some_of(row.tasks.iter()),
            reason.into(),
        ]
    };
    out::write(report::table(["GPU", "STATE", "MODEL", "TASKS", "REASON"], rows.iter().map(cells))).map(|()| 0)
}
