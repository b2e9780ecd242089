//! `core`: the life of the scheduler's process.

use std::time::{Duration, SystemTime};

use clap::{Args, Subcommand};

use super::launch::{self, Lifetime};
use super::out::{self, Format};
use super::survival::{self, Expectation};
use super::{Context, Outcome};
use crate::api::{Command, Status};
use crate::config::read_text;
use crate::model::text::{brief, plural};
use crate::model::{Code, Error, Role, Time};
use crate::source::Source;
use crate::{process, report, server};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum CoreAction {
    /// Start the core, and return when its first local executors have registered
    #[command(after_help = "Examples:
  gpudeck core start
  gpudeck core start --conf worker.resource.gpu.addresses=0,1,2,3
  gpudeck core start --conf core.listen=0.0.0.0:7411    also for other hosts")]
    Start {
        /// Stay in the foreground and log to standard error, as for systemd
        #[arg(long)]
        foreground: bool,
        #[arg(long, hide = true, requires = "foreground")]
        lifetime: Option<Lifetime>,
        #[command(flatten)]
        here: HereFlag,
    },
    /// Stop the core and its executors. Waiting tasks stay queued for the next core
    #[command(after_help = "Examples:
  gpudeck core stop            refused while tasks run
  gpudeck core stop --force    cancels the running tasks")]
    Stop {
        /// Cancel the running tasks
        #[arg(long)]
        force: bool,
    },
    /// Replace the core's process, for an upgrade or new settings. Running tasks carry on
    #[command(after_help = "Examples:
  gpudeck core restart    with config.toml as it is now, and the flags that the core had
  gpudeck core restart --conf executor.resource.gpu.amount=2    on top of those")]
    Restart {
        #[command(flatten)]
        here: HereFlag,
    },
    /// Show whether the core runs, and its totals
    #[command(after_help = "Examples:
  gpudeck core status    exits with 3 if no core runs
  gpudeck core status --format json | jq .pid")]
    Status {
        /// How to print the result
        #[arg(long, value_enum, default_value = "text")]
        format: Format,
    },
    /// Print a token for --connect
    #[command(after_help = "Examples:
  gpudeck core token viewer | ssh wall 'umask 077; cat > viewer.token'")]
    Token {
        /// operator, viewer or executor
        role: Role,
    },
}

#[derive(Args)]
pub struct HereFlag {
    /// Even where the core will end with this task, Slurm job or login
    #[arg(long)]
    here: bool,
}

impl HereFlag {
    fn expectation(&self) -> Expectation {
        if self.here { Expectation::MayEndEarly } else { Expectation::Outlives }
    }
}

pub async fn run(action: CoreAction, context: &Context) -> Outcome {
    match action {
        CoreAction::Start { foreground: true, lifetime, .. } => {
            launch::serve(context.on_this_host("core start")?, lifetime).await
        }
        CoreAction::Start { here, .. } => start(context.on_this_host("core start")?, here.expectation()).await,
        CoreAction::Stop { force } => {
            end(context, Command::Stop { force }).await?;
            if context.connect.is_none() && context.home.socket_file().exists() {
                let log = context.home.core_log();
                return Err(Error::failed(format!(
                    "the core exited, but left something behind; see {}",
                    log.display()
                )));
            }
            out::note("the core has stopped");
            Ok(0)
        }
        CoreAction::Restart { here } => {
            let mut context = context.on_this_host("core restart")?.with_home(context.home.clone());
            context.sources = context.sources.on_top_of(server::flags(&context.home));
            let context = &context;
            survival::placement(here.expectation())?;
            // Settings that no core would accept must not take down the one that runs.
            crate::device::survey(&context.config()?)?;
            end(context, Command::Leave)
                .await
                .or_else(|error| if error.code == Code::NoCore { Ok(()) } else { Err(error) })?;
            start(context, here.expectation()).await
        }
        CoreAction::Status { format } => {
            let status = context.client(Role::Viewer)?.status().await?;
            if format == Format::Json { out::json(&status) } else { out::write(describe(&status)) }.map(|()| 0)
        }
        CoreAction::Token { role } => {
            let token = read_text(&server::token_file(&context.on_this_host("core token")?.home, role));
            let advice = "there are no tokens yet; start the core with core.listen set, as in core.listen=0.0.0.0:7411";
            out::write(token.map_err(|_| Error::refused(advice))?).map(|()| 0)
        }
    }
}

async fn start(context: &Context, expectation: Expectation) -> Outcome {
    let status = launch::ensure(context, expectation, &[]).await?;
    context.warn_if_settings_edited().await;
    status.notices.iter().for_each(|notice| out::note(format_args!("gpudeck: {notice}")));
    if !status.ready {
        let log = context.home.core_log();
        return Err(Error::failed(format!(
            "the core runs, but its executors have not registered; see {}",
            log.display()
        )));
    }
    let url = status.url.map(|url| format!(", at {url}")).unwrap_or_default();
    out::note(format_args!(
        "the core is running (pid {}) with {}{url}",
        status.pid,
        plural(status.executors, "executor")
    ));
    Ok(0)
}

/// Sends a command that ends the core, and waits until it is gone.
async fn end(context: &Context, command: Command) -> Result<(), Error> {
    let client = context.client(Role::Operator)?;
    let pid = client.status().await?.pid;
    let here = process::identify(pid as i32).filter(|_| context.connect.is_none()).map(|(core, _)| core);
    client.act(command).await?;
    while client.status().await.is_ok_and(|status| status.pid == pid) || here.as_ref().is_some_and(process::is_alive) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

fn describe(status: &Status) -> String {
    let age = brief(Time::from(SystemTime::now()).since(status.started_at));
    let state = if status.ready { "running" } else { "starting" };
    let rows = [
        (
            "core",
            Some(format!("{state} on {} for {age} (pid {}, gpudeck {})", status.host, status.pid, status.version)),
        ),
        ("manager", Some(status.manager.clone())),
        ("address", status.url.clone()),
        ("executors", Some(status.executors.to_string())),
        ("tasks", Some(report::tally(status.counts))),
    ];
    let notices = status.notices.iter().map(|notice| ("notice", Some(notice.clone())));
    report::table(["", ""], rows.into_iter().chain(notices).filter_map(|(label, value)| Some([label.into(), value?])))
}
