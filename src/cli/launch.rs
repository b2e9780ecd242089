//! Starting a core in the background, and serving as one.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};

use super::{Context, Outcome, out};
use crate::api::{Status, limits};
use crate::channel::{self, Inbox};
use crate::config::{Config, Home};
use crate::model::{Code, Error};
use crate::source::core::Client;
use crate::{process, server};

/// How long a start waits for the first executors, and for another core that holds the lock.
const PATIENCE: Duration = Duration::from_secs(30);
const GLANCE: Duration = Duration::from_millis(10);
/// A log above this size is set aside when a core starts.
const LOG_SIZE: u64 = 1 << 20;

/// What a background core is to the process that started it.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Bond {
    /// It outlives its starter.
    Free,
    /// It stops with its starter, and removes its folder.
    Tethered,
}

/// A background core's one word to its starter.
#[derive(Serialize, Deserialize)]
pub enum Word {
    Ready {
        warnings: Vec<String>,
    },
    /// Another core has the lock.
    Taken,
    Failed(Error),
}

/// A core that this process started. A tethered one stops when `line` closes.
pub struct Child {
    pub process: std::process::Child,
    pub line: Inbox<Word>,
    /// Already printed.
    warnings: Vec<String>,
}

fn open_log(home: &Home) -> io::Result<File> {
    let path = home.core_log();
    if fs::metadata(&path).is_ok_and(|log| log.len() > LOG_SIZE) {
        fs::rename(&path, path.with_extension("log.old"))?;
    }
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)
}

/// `None` if another core has the lock.
pub async fn spawn(context: &Context, bond: Bond) -> Result<Option<Child>, Error> {
    let (home, sources) = (&context.home, &context.sources);
    home.private("")?;
    let mut command = process::detached();
    let bond_name = if bond == Bond::Free { "free" } else { "tethered" };
    command.args(["core", "start", "--foreground", "--bond", bond_name]);
    if home.config == home.state {
        command.env(Home::VARIABLE, &home.state);
    }
    for (flag, file) in [("--config", &sources.config), ("--properties-file", &sources.properties_file)] {
        file.iter().for_each(|file| _ = command.arg(flag).arg(file));
    }
    command.args(sources.conf.iter().map(|pair| format!("--conf={pair}")));
    let start = move || -> io::Result<(std::process::Child, tokio::net::UnixStream)> {
        // Dropped here, so that the line closes if the core dies.
        let mut command = command;
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let process = command.stdin(OwnedFd::from(theirs)).stderr(open_log(home)?).spawn()?;
        Ok((process, tokio::net::UnixStream::from_std(ours)?))
    };
    let (mut process, line) =
        start().map_err(|error| Error::refused(format!("cannot start a core in {}: {error}", home.state.display())))?;
    let mut line = Inbox::new(line, limits::REQUEST);
    let outcome = match line.receive().await {
        Ok(Word::Ready { warnings }) => {
            warnings.iter().for_each(|warning| out::note(format_args!("gpudeck: {warning}")));
            return Ok(Some(Child { process, line, warnings }));
        }
        Ok(Word::Taken) => Ok(None),
        Ok(Word::Failed(error)) => Err(error),
        Err(_) => Err(Error::unreachable(format!("the core died as it started; see {}", home.core_log().display()))),
    };
    let _ = process.wait();
    outcome
}

/// The status of this home's core, which is started if none runs, once it is ready. Its notices
/// are those that the user has not just been told.
pub async fn ensure(context: &Context) -> Result<Status, Error> {
    let (began, mut ours) = (Instant::now(), None::<Child>);
    loop {
        let patient = began.elapsed() < PATIENCE;
        match async { Client::local(&context.home)?.status().await }.await {
            Ok(mut status) if status.ready || !patient => {
                match ours {
                    Some(core) => status.notices.retain(|notice| !core.warnings.contains(notice)),
                    None => Config::from_pairs(&status.settings)?.conflicts(&context.claims()?)?,
                }
                return Ok(status);
            }
            Ok(_) => {}
            Err(error) if patient && error.code == Code::NoCore => {
                ours = spawn(context, Bond::Free).await?;
                if ours.is_some() {
                    continue;
                }
            }
            // It was on its way out.
            Err(error) if patient && error.code == Code::NoAnswer => {}
            Err(error) if error.code == Code::NoCore => {
                let place = context.home.state.display();
                return Err(Error::unreachable(format!(
                    "a core holds {place} but does not answer here; if it runs on another host, use --connect"
                )));
            }
            Err(error) => return Err(error),
        }
        tokio::time::sleep(GLANCE).await;
    }
}

/// Is the core, until it is stopped. With a `bond`, standard input is the line to its starter.
pub async fn serve(context: &Context, bond: Option<Bond>) -> Outcome {
    super::keep_a_log();
    process::take_name("gpudeck-core");
    let listen = |kind: SignalKind| signal(kind).map_err(Error::failed);
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    // Caught so that they end nothing: a lost terminal, and a write past a limit on file size.
    let _caught = (listen(SignalKind::hangup())?, listen(SignalKind::from_raw(libc::SIGXFSZ))?);
    let line = bond.map(|_| process::take_input()).transpose().map_err(Error::failed)?;
    // A starter that has gone needs no word.
    let say =
        |word: Word| line.iter().for_each(|mut line| _ = channel::line(&word).map(|bytes| line.write_all(&bytes)));
    let started = server::start(context.home.clone(), context.sources.clone()).await;
    let Some(mut started) = started.inspect_err(|error| say(Word::Failed(error.clone())))? else {
        say(Word::Taken);
        let taken = format!("a core is already running in {}", context.home.state.display());
        return if bond.is_some() { Ok(0) } else { Err(Error::refused(taken)) };
    };
    // It must not keep its starter's file system from being unmounted.
    let _ = std::env::set_current_dir("/");
    let (handle, warnings) = (started.handle.clone(), std::mem::take(&mut started.warnings));
    let tether = async {
        let _ = tokio::time::timeout(PATIENCE, handle.ready()).await;
        tracing::info!("the core is ready in {}", context.home.state.display());
        say(Word::Ready { warnings });
        if let (Some(Bond::Tethered), Some(line)) = (bond, &line) {
            line.set_nonblocking(true)?;
            let _ = tokio::net::UnixStream::from_std(line.try_clone()?)?.read_u8().await;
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
            if bond == Some(Bond::Tethered) {
                handle.stop();
            } else {
                tracing::info!("the core exits; its tasks carry on, and the next core takes them up");
                handle.leave();
            }
        }
    };
    let ended = tokio::select! {
        ended = &mut started.running => ended.map_err(Error::failed)?,
        Err(error) = tether => Err(Error::failed(error)),
        () = signals => Ok(()),
    };
    if bond == Some(Bond::Tethered) {
        fs::remove_dir_all(&context.home.state).map_err(Error::failed)?;
    }
    ended.map(|()| 0)
}
