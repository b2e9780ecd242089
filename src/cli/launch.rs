//! Starting a core in the background, and serving as one.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};

use super::service::Unit;
use super::survival::{self, Expectation, Placement};
use super::{Context, Outcome, out};
use crate::api::{Status, limits};
use crate::channel::{self, Inbox};
use crate::config::{Config, Home, Sources, sharing};
use crate::model::{Code, Error};
use crate::source::core::Client;
use crate::{process, server};

/// How long a start waits for the first executors, and for another core that holds the lock.
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a command that may not start a core waits for one that is restarting.
const RESTART_TIME: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A log above this size is set aside when a core starts.
const LOG_SIZE: u64 = 1 << 20;

/// How long a background core lives.
#[derive(Clone, Copy, PartialEq, ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Lifetime {
    /// The core outlives its starter.
    Detached,
    /// The core stops with its starter, and removes its folder.
    Attached,
    /// As `Detached`, in a scope of the user's service manager.
    Scoped,
}

/// What a background core tells its starter.
#[derive(Serialize, Deserialize)]
pub enum StartReport {
    Ready {
        warnings: Vec<String>,
    },
    /// Another core has the lock.
    AlreadyRunning,
    Failed(Error),
}

/// A core that this process started. An attached core stops when `socket` closes.
pub struct BackgroundCore {
    pub process: std::process::Child,
    pub socket: Inbox<StartReport>,
    /// Already printed.
    warnings: Vec<String>,
}

/// A core with no log, as on a full disk, can still show and stop tasks.
fn open_log(home: &Home) -> Stdio {
    let path = home.core_log();
    if fs::metadata(&path).is_ok_and(|log| log.len() > LOG_SIZE) {
        let _ = fs::rename(&path, path.with_extension("log.old"));
    }
    OpenOptions::new().append(true).create(true).mode(0o600).open(path).map_or_else(|_| Stdio::null(), Stdio::from)
}

fn core_arguments(sources: &Sources, lifetime: Lifetime) -> Vec<OsString> {
    let mut arguments = Vec::from(["core", "start", "--foreground", "--lifetime", lifetime.into()].map(OsString::from));
    for (flag, file) in [("--config", &sources.config), ("--properties-file", &sources.properties_file)] {
        if let Some(file) = file {
            arguments.extend([flag.into(), file.into()]);
        }
    }
    arguments.extend(sources.conf.iter().map(|pair| format!("--conf={pair}").into()));
    arguments
}

/// `None` if another core has the lock. The core doesn't inherit the `withheld` variables.
pub async fn spawn(context: &Context, lifetime: Lifetime, withheld: &[&str]) -> Result<Option<BackgroundCore>, Error> {
    let home = &context.home;
    home.private("")?;
    let mut command = process::detached();
    command.args(core_arguments(&context.sources, lifetime));
    if home.config == home.state || *home == Home::system() {
        command.env(Home::VARIABLE, &home.state);
    }
    for name in withheld {
        command.env_remove(name);
    }
    let start = move || -> io::Result<(std::process::Child, tokio::net::UnixStream)> {
        // Dropped here, so that the socket closes if the core dies.
        let mut command = command;
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let process = command.stdin(OwnedFd::from(theirs)).stderr(open_log(home)).spawn()?;
        Ok((process, tokio::net::UnixStream::from_std(ours)?))
    };
    let (mut process, socket) =
        start().map_err(|error| Error::refused(format!("cannot start a core in {}: {error}", home.state.display())))?;
    let mut socket = Inbox::new(socket, limits::REQUEST);
    let outcome = match socket.receive().await {
        Ok(StartReport::Ready { warnings }) => {
            warnings.iter().for_each(|warning| out::note(format_args!("gpudeck: {warning}")));
            return Ok(Some(BackgroundCore { process, socket, warnings }));
        }
        Ok(StartReport::AlreadyRunning) => Ok(None),
        Ok(StartReport::Failed(error)) => Err(error),
        Err(_) => Err(Error::unreachable(format!("the core died as it started; see {}", home.core_log().display()))),
    };
    let _ = process.wait();
    outcome
}

/// The status of this home's core, once it is ready. A private core is started if none runs. The notices are those
/// that the user has not just been told.
pub async fn ensure(context: &Context, expectation: Expectation, withheld: &[&str]) -> Result<Status, Error> {
    if !context.is_shared() {
        return start_if_absent(context, expectation, withheld).await;
    }
    // A core that has left its socket behind may be restarting.
    let patience = if context.home.socket_file().exists() { RESTART_TIME } else { Duration::ZERO };
    wait_until_ready(&context.home, patience).await
}

/// Waits for a core that something else starts.
async fn wait_until_ready(home: &Home, patience: Duration) -> Result<Status, Error> {
    let began = Instant::now();
    loop {
        match async { Client::local(home)?.status().await }.await {
            Ok(status) if !status.ready && began.elapsed() < START_TIMEOUT => {}
            Err(error) if [Code::NoCore, Code::NoAnswer].contains(&error.code) && began.elapsed() < patience => {}
            answer => return answer,
        }
        tokio::time::sleep(POLL_INTERVAL * 5).await;
    }
}

pub fn require_no_flags(unit: &Unit, context: &Context) -> Result<(), Error> {
    if context.sources != Sources::default() {
        let (name, file) = (&unit.name, context.home.config_file());
        return Err(Error::refused(format!(
            "systemd runs this core, as {name}; put the settings in {}",
            file.display()
        )));
    }
    Ok(())
}

/// Has systemd `start` or `restart` the core, with the flags that its unit gives it.
pub async fn through_unit(unit: &Unit, action: &str, context: &Context) -> Result<Status, Error> {
    require_no_flags(unit, context)?;
    unit.control(action)?;
    let status = wait_until_ready(&context.home, START_TIMEOUT).await;
    status.map_err(|_| Error::unreachable(format!("the core did not start; see `{}`", unit.journal())))
}

/// As `ensure`, for `core start`, which is the only command that starts a shared core.
pub async fn start(context: &Context, expectation: Expectation) -> Result<Status, Error> {
    if context.is_shared() && wait_until_ready(&context.home, Duration::ZERO).await.is_err() {
        sharing::require_root("start a shared core")?;
        if let Some(unit) = Unit::shared(&context.home) {
            return through_unit(&unit, "start", context).await;
        }
    }
    start_if_absent(context, expectation, &[]).await
}

async fn start_if_absent(context: &Context, expectation: Expectation, withheld: &[&str]) -> Result<Status, Error> {
    let (began, mut ours) = (Instant::now(), None::<BackgroundCore>);
    loop {
        let in_time = began.elapsed() < START_TIMEOUT;
        match async { Client::local(&context.home)?.status().await }.await {
            Ok(mut status) if status.ready || !in_time => {
                match ours {
                    Some(core) => status.notices.retain(|notice| !core.warnings.contains(notice)),
                    None => Config::from_pairs(&status.settings)?.conflicts(&context.flag_settings()?)?,
                }
                return Ok(status);
            }
            Ok(_) => {}
            Err(error) if in_time && error.code == Code::NoCore => {
                ours = match survival::placement(expectation) {
                    Ok(Placement::Here) => spawn(context, Lifetime::Detached, withheld).await?,
                    Ok(Placement::UserScope) => spawn(context, Lifetime::Scoped, withheld).await?,
                    // A core that has left its socket behind may be restarting.
                    Err(_) if began.elapsed() < RESTART_TIME && context.home.socket_file().exists() => None,
                    Err(refusal) => return Err(refusal),
                };
                if ours.is_some() {
                    continue;
                }
            }
            // The core was exiting.
            Err(error) if in_time && error.code == Code::NoAnswer => {}
            Err(error) if error.code == Code::NoCore => {
                let place = context.home.state.display();
                return Err(Error::unreachable(format!(
                    "a core holds {place} but does not answer here; if it runs on another host, use --connect"
                )));
            }
            Err(error) => return Err(error),
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Runs the core in this process until it is stopped. With a `lifetime`, standard input is the socket to its starter.
pub async fn serve(context: &Context, lifetime: Option<Lifetime>) -> Outcome {
    if lifetime == Some(Lifetime::Scoped) {
        let mut scoped = Command::new("systemd-run");
        scoped.args(["--user", "--scope", "--quiet", "--description=gpudeck core", "--"]);
        scoped.arg(std::env::current_exe().map_err(Error::failed)?);
        let error = scoped.args(core_arguments(&context.sources, Lifetime::Detached)).exec();
        return Err(Error::failed(format!("cannot run systemd-run to leave the login session: {error}")));
    }
    if context.is_shared() {
        sharing::require_root("start a shared core")?;
    }
    super::init_logging();
    process::take_name("gpudeck-core");
    let listen = |kind: SignalKind| signal(kind).map_err(Error::failed);
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    // Caught so that they end nothing: a lost terminal, and a write past a limit on file size.
    let _caught = (listen(SignalKind::hangup())?, listen(SignalKind::from_raw(libc::SIGXFSZ))?);
    let socket = lifetime.map(|_| process::take_input()).transpose().map_err(Error::failed)?;
    // A starter that has gone needs no report.
    let report = |message: StartReport| {
        socket.iter().for_each(|mut socket| _ = channel::line(&message).map(|bytes| socket.write_all(&bytes)))
    };
    let started = server::start(context.home.clone(), context.sources.clone()).await;
    let Some(mut started) = started.inspect_err(|error| report(StartReport::Failed(error.clone())))? else {
        report(StartReport::AlreadyRunning);
        let taken = format!("a core is already running in {}", context.home.state.display());
        return if lifetime.is_some() { Ok(0) } else { Err(Error::refused(taken)) };
    };
    // The core must not keep its starter's file system from being unmounted.
    let _ = std::env::set_current_dir("/");
    let (handle, warnings) = (started.handle.clone(), std::mem::take(&mut started.warnings));
    let report_and_watch_starter = async {
        let _ = tokio::time::timeout(START_TIMEOUT, handle.ready()).await;
        tracing::info!("the core is ready in {}", context.home.state.display());
        report(StartReport::Ready { warnings });
        if let (Some(Lifetime::Attached), Some(socket)) = (lifetime, &socket) {
            socket.set_nonblocking(true)?;
            let _ = tokio::net::UnixStream::from_std(socket.try_clone()?)?.read_u8().await;
            handle.stop();
        }
        std::future::pending::<io::Result<()>>().await
    };
    let signals = async {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if lifetime == Some(Lifetime::Attached) {
                handle.stop();
            } else {
                tracing::info!("the core exits; its tasks carry on, and the next core takes them up");
                handle.leave();
            }
        }
    };
    let ended = tokio::select! {
        ended = &mut started.running => ended.map_err(Error::failed)?,
        Err(error) = report_and_watch_starter => Err(Error::failed(error)),
        () = signals => Ok(()),
    };
    if lifetime == Some(Lifetime::Attached) {
        fs::remove_dir_all(&context.home.state).map_err(Error::failed)?;
    }
    ended.map(|()| 0)
}
