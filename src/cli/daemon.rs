//! `core`: the life of the scheduler's process.

use std::time::{Duration, SystemTime};

use clap::{Args, Subcommand};

use super::launch::{self, Lifetime};
use super::out::{self, Format};
use super::service::{self, Unit};
use super::survival::{self, Expectation};
use super::{Context, Outcome};
use crate::api::{Command, Status};
use crate::config::{Home, Sources, sharing};
use crate::model::text::{brief, plural};
use crate::model::{Code, Error, Role, Time, User};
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
    /// As root: set up one core for every user of this host, and start it
    #[command(after_help = "Examples:
  gpudeck core install    also after an upgrade; running tasks carry on

It writes /usr/local/bin/gpudeck, /etc/gpudeck/config.toml and systemd's gpudeck.service.")]
    Install {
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
    /// Apply the changes to the settings files, and name those that need a restart. No task is stopped
    #[command(after_help = "Examples:\n  gpudeck core reload    after editing config.toml")]
    Reload,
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
  gpudeck core token viewer | ssh wall 'umask 077; cat > viewer.token'
  gpudeck core token operator --user ada    on a shared core, as root")]
    Token {
        /// operator, viewer or executor
        role: Role,
        /// On a shared core, the user whom the token acts as
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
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
        CoreAction::Start { here, .. } => {
            announce(launch::start(context.on_this_host("core start")?, here.expectation()).await?, context).await
        }
        CoreAction::Install { here } => {
            let context = context.on_this_host("core install")?.with_home(Home::system());
            if context.sources != Sources::default() || Home::from_variable()?.is_some_and(|home| home != context.home)
            {
                let (file, variable) = (context.home.config_file(), Home::VARIABLE);
                return Err(Error::refused(format!(
                    "`gpudeck core install` reads only {}, and takes no other settings and no {variable}",
                    file.display()
                )));
            }
            service::install()?;
            if Unit::shared(&context.home).is_none() {
                out::note("gpudeck: systemd does not run here; have `gpudeck core start` run at each boot");
            }
            announce(restart(&context, here.expectation()).await?, &context).await
        }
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
            announce(restart(context.on_this_host("core restart")?, here.expectation()).await?, context).await
        }
        CoreAction::Reload => context.send_command(Command::Reload).await,
        CoreAction::Status { format } => {
            let status = context.client(Role::Viewer)?.status().await?;
            if format == Format::Json { out::json(&status) } else { out::write(describe(&status)) }.map(|()| 0)
        }
        CoreAction::Token { role, user } => {
            let user = token_user(role, user, context.on_this_host("core token")?)?;
            out::line(server::token(&context.home, role, user.as_ref())?).map(|()| 0)
        }
    }
}

/// The account that a token is to act as.
fn token_user(role: Role, name: Option<String>, context: &Context) -> Result<Option<User>, Error> {
    if context.is_shared() {
        sharing::require_root("print a shared core's tokens")?;
    }
    let name = match (context.is_shared(), role, name) {
        (true, Role::Operator, None) => {
            return Err(Error::refused("on a shared core an operator's token acts as a user; add --user NAME"));
        }
        (_, _, None) => return Ok(None),
        (false, ..) => return Err(Error::refused("--user is for a shared core (core.shared)")),
        (true, Role::Executor, _) => {
            return Err(Error::refused("an executor runs every user's tasks, so it takes no --user"));
        }
        (true, _, Some(name)) => name,
    };
    let account = nix::unistd::User::from_name(&name).map_err(Error::failed)?;
    let account = account.ok_or_else(|| Error::refused(format!("there is no account {name}")))?;
    Ok(Some(User { uid: account.uid.as_raw(), name: account.name }))
}

async fn restart(context: &Context, expectation: Expectation) -> Result<Status, Error> {
    if context.is_shared() {
        sharing::require_root("restart a shared core")?;
    }
    let mut with_flags = context.with_home(context.home.clone());
    with_flags.sources = with_flags.sources.on_top_of(server::flags(&context.home));
    // Settings that no core would accept must not take down the one that runs.
    let config = with_flags.config()?;
    crate::device::survey(&config)?;
    if config.sharing.is_some() {
        sharing::check_home(&with_flags.sources, &context.home)?;
    }
    let running = async { context.client(Role::Operator)?.status().await }.await;
    if let Some(unit) = running.ok().and_then(|core| Unit::of_process(core.pid)) {
        return launch::through_unit(&unit, "restart", context).await;
    }
    let unit = Unit::shared(&context.home);
    if unit.is_none() {
        survival::placement(expectation)?;
    }
    let leave = async || {
        let left = end(context, Command::Leave).await;
        left.or_else(|error| if error.code == Code::NoCore { Ok(()) } else { Err(error) })
    };
    match unit {
        Some(unit) => {
            launch::require_no_flags(&unit, context)?;
            leave().await?;
            launch::through_unit(&unit, "start", context).await
        }
        None => {
            leave().await?;
            launch::start(&with_flags, expectation).await
        }
    }
}

async fn announce(status: Status, context: &Context) -> Outcome {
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
