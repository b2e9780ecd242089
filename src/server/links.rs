//! Reading the links of executors and `run` clients.

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::access::{self, Principal};
use super::driver::{Driver, Handle, Recipient, Setup};
use super::gate::mismatch;
use crate::api::limits;
use crate::channel::{Inbox, Outbox};
use crate::executor::supervisor::{check_log_limits, open_log};
use crate::link::{Call, FromExecutor, FromRunClient, PROTOCOL, ToExecutor, ToRunClient};
use crate::model::{Code, Error, Run};
use crate::process;

const HELLO_WITHIN: Duration = Duration::from_secs(30);
/// The most bytes in a message of a `run` after its call: a piece of input, or a result.
const RUN_MESSAGE: usize = 256 << 10;

/// `on_host` says that the link came through the owner's socket.
pub async fn serve_executor(
    handle: Handle,
    setup: Arc<Setup>,
    (mut inbox, link): (Inbox<FromExecutor>, Outbox<ToExecutor>),
    on_host: bool,
) {
    let Ok(Ok(FromExecutor::Hello(hello))) = timeout(HELLO_WITHIN, inbox.receive()).await else { return };
    if hello.found.is_none() && !on_host {
        return link.send(ToExecutor::Refused("only the core starts local executors".into()));
    }
    let (peer, logs) = (handle.add_peer(Recipient::Executor(link)), setup.home.logs());
    let size = |log: crate::model::LogId| (log, std::fs::metadata(logs.join(log.file())).map_or(0, |file| file.len()));
    // The first revision keeps no order of the streams, and can't read that file's name.
    let is_known = |log: &crate::model::LogId| hello.revision > 0 || log.stream != crate::model::LogFile::Order;
    let shipped = hello.running.iter().flat_map(Run::logs).filter(is_known).map(size).collect();
    // The first revision's local executors send no heartbeats.
    let patience =
        if hello.revision == 0 && hello.found.is_none() { Duration::MAX } else { setup.config().heartbeat_timeout };
    handle.post(move |driver| driver.core().executor_connected(peer, *hello, shipped));
    let silence = loop {
        match timeout(patience, inbox.receive()).await {
            Ok(Ok(FromExecutor::Output { log, offset, bytes })) => {
                let path = logs.join(log.file());
                let is_shared = setup.config().sharing.is_some();
                let write = move |file: std::fs::File| {
                    if is_shared {
                        check_log_limits(&file, offset.saturating_add(bytes.0.len() as u64))?;
                    }
                    file.write_all_at(&bytes.0, offset)
                };
                let append = move |driver: &mut Driver| {
                    if driver.core().may_write_log(peer, log) {
                        match open_log(&path).and_then(write) {
                            Ok(()) => driver.core().log_grew(log),
                            Err(error) => driver.core().log_failed(log.task, error.to_string()),
                        }
                    }
                    Ok(())
                };
                // Waited for, so that a fast log backs up on its own host and not in this one's memory.
                let _ = handle.ask(append).await;
            }
            Ok(Ok(message)) => handle.post(move |driver| driver.core().executor_said(peer, message)),
            Ok(Err(_)) => break Duration::ZERO,
            Err(_) => break patience,
        }
    };
    handle.post(move |driver| {
        driver.core().executor_disconnected(peer, silence);
        driver.remove_peer(peer);
    });
}

/// Who opened the link of a `run`.
pub struct RunClient {
    pub principal: Principal,
    pub pid: Option<i32>,
}

type ClientLink = (Inbox<Call>, Outbox<ToRunClient>);

/// Waits for the call, since a client that can't send its call doesn't read the answer.
pub async fn refuse_client(error: Error, (inbox, link): ClientLink) {
    let _ = inbox.at_most(limits::USER_REQUEST).receive().await;
    link.send(ToRunClient::Refused(error));
}

pub async fn serve_client(handle: Handle, setup: Arc<Setup>, client: RunClient, (mut inbox, link): ClientLink) {
    let mut turn = None;
    if let Some(quota) = &client.principal.quota {
        (turn, inbox) = (quota.turn().await, inbox.at_most(limits::USER_REQUEST));
    }
    let Ok(call) = timeout(HELLO_WITHIN, inbox.receive()).await else { return };
    if let Some(quota) = &client.principal.quota {
        quota.pace(inbox.last_size()).await;
        inbox = inbox.at_most(RUN_MESSAGE);
    }
    drop(turn);
    let mut call = match call {
        Ok(call) if call.protocol == PROTOCOL => call,
        Err(error) if error.kind() == std::io::ErrorKind::Other => {
            let error = Error::refused("the command and its environment are too large").with_code(Code::OverLimit);
            return link.send(ToRunClient::Refused(error));
        }
        _ => return link.send(ToRunClient::Refused(mismatch("another"))),
    };
    // The supervisor is identified first, so that the process that passes the check can't be an earlier one with its pid.
    let child = process::identify(call.supervisor as i32).filter(|&(_, parent)| parent == call.pid as i32);
    if let Err(error) = access::check_run(&client.principal, &mut call, client.pid, &handle).await {
        return link.send(ToRunClient::Refused(error));
    }
    // A client that a core has queued already goes on, whatever the settings have become.
    if let (None, Err(error)) = (call.task, setup.config().conflicts(&call.submission.settings)) {
        return link.send(ToRunClient::Refused(error));
    }
    let (peer, mut inbox) = (handle.add_peer(Recipient::Client(link)), inbox.then::<FromRunClient>());
    handle.post(move |driver| driver.core().client_connected(peer, call, child.map(|(supervisor, _)| supervisor)));
    while let Ok(message) = inbox.receive().await {
        handle.post(move |driver| driver.core().client_said(peer, message));
        if let Some(quota) = &client.principal.quota {
            quota.pace(inbox.last_size()).await;
        }
    }
    handle.post(move |driver| {
        driver.core().client_disconnected(peer);
        driver.remove_peer(peer);
    });
}
