//! `demo`: the console on a private core, with pretend GPUs and a stream of small real tasks.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;

use super::launch::{self, Lifetime};
use super::{Context, Outcome, console};
use crate::api::{Command, Program, Submission};
use crate::config::Home;
use crate::model::{Error, GPU};
use crate::source::Source;
use crate::source::core::Client;

/// No driver knows these names, so the demo can't touch a real card. One more executor fits.
const SETTINGS: &str = r#"
worker.resource.gpu.addresses = "g0,g1,g2,g3,g4,g5,g6,g7,g8"
driver.resource.gpu.addresses = "g8"
executor.resource.gpu.amount = 2
executor.instances = 3
task.killGrace = "1s"
retention.tasks = 2000
"#;

/// Prints a falling loss for about `$1` seconds. Index `$2` fails at its first attempt.
const TRAINER: &str = r#"
steps=$(($1 + (GPUDECK_INDEX * 7 + GPUDECK_JOB * 3) % 6)); step=0
echo "task $GPUDECK_TASK on GPU $CUDA_VISIBLE_DEVICES"
while [ $((step += 1)) -le $steps ]; do
  sleep 1
  echo "step $step of $steps: loss 0.$((100 + 899 / (step + 1)))"
  if [ "$GPUDECK_INDEX.$GPUDECK_ATTEMPT.$step" = "$2.1.3" ]; then echo "the loss is NaN" >&2; exit 1; fi
done
"#;

/// The name, GPUs, array, seconds and failing index of a job, and whether it follows the one before.
type Recipe = (&'static str, &'static str, Option<&'static str>, u32, u32, bool);

const ROUND: [Recipe; 6] = [
    ("finetune", "2", None, 35, 99, false),
    ("evaluate", "1", None, 8, 99, true),
    ("notebook", "1/4", None, 45, 99, false),
    ("sweep", "1/2", Some("1-12"), 6, 3, false),
    ("distil", "2", None, 15, 99, false),
    ("embed", "1/3", Some("1-9"), 4, 99, false),
];

/// More is submitted when fewer tasks than this wait.
const BACKLOG: u64 = 6;

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck demo    press ? for the keys, n to request an executor, q to quit

It needs no GPU, and leaves nothing behind.")]
pub struct DemoArgs {}

pub async fn run(_: DemoArgs, context: &Context) -> Outcome {
    let private = std::fs::Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("gpudeck-demo-").permissions(private).tempdir();
    let folder = folder.map_err(|error| Error::refused(format!("cannot make a folder for the demo: {error}")))?;
    let own = context.with_home(Home::at(folder.path()));
    std::fs::write(own.home.config_file(), SETTINGS).map_err(Error::failed)?;
    let mut core = launch::spawn(&own, Lifetime::Attached, &[])
        .await?
        .ok_or_else(|| Error::failed("the demo's folder is taken"))?;
    let shown = async {
        let client = Client::local(&own.home)?;
        submit_round(&client).await?;
        let feeding = tokio::spawn(feed(client.clone()));
        // The user's own theme and keys apply.
        let outcome = console::show(Arc::new(client), false, context).await;
        feeding.abort();
        outcome
    };
    let outcome = shown.await;
    drop(core.socket);
    core.process.wait().map_err(Error::failed)?;
    outcome
}

async fn submit_round(client: &Client) -> Result<(), Error> {
    let mut last = Vec::new();
    for (name, gpus, array, seconds, failing, follows) in ROUND {
        let args = ["sh", "-c", TRAINER, name, &seconds.to_string(), &failing.to_string()].map(Into::into);
        let submission = Submission {
            program: Program { directory: Some("/".into()), ..Program::here(args).map_err(Error::failed)? },
            name: Some(name.into()),
            resources: [(GPU.into(), gpus.parse().map_err(Error::failed)?)].into(),
            array: array.map(str::parse).transpose().map_err(Error::failed)?,
            after: if follows { last } else { Vec::new() },
            force: true,
            ..Submission::default()
        };
        last = client.act(Command::Submit(submission.into())).await?.ids.iter().flat_map(|id| id.parse()).collect();
    }
    Ok(())
}

async fn feed(client: Client) -> Result<(), Error> {
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        if client.status().await?.counts.pending < BACKLOG {
            submit_round(&client).await?;
        }
    }
}
