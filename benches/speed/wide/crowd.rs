//! Many clients in this process: viewers, and executors that speak the real protocol but start nothing.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use gpudeck::api::Summary;
use gpudeck::channel::{Inbox, Outbox};
use gpudeck::link::{Cause, End, Findings, FromExecutor, Hello, Step, ToExecutor};
use gpudeck::model::{Address, Cores, GPU, Reading, Resources, Run, Shape};
use gpudeck::source::core::Client;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Deserialize;
use tokio::runtime::Runtime;

use super::api;
use crate::deck::Deck;

pub struct Viewers {
    _stalled: BufReader<UnixStream>,
    /// How many tasks each of the others has seen succeed.
    seen: Vec<Arc<AtomicU64>>,
}

/// The part of a frame that these viewers read, so that their parsing doesn't crowd out the core.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Glance {
    Snapshot(Summary),
    Delta { summary: Option<Summary> },
}

impl Viewers {
    pub fn new(deck: &Deck, count: usize) -> Self {
        let follow = |_| {
            let (frames, seen) = (api::watch(deck), Arc::<AtomicU64>::default());
            let told = seen.clone();
            std::thread::spawn(move || {
                // The last line may be cut short when the core stops.
                for glance in frames.lines().map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
                    if let Glance::Snapshot(summary) | Glance::Delta { summary: Some(summary) } = glance {
                        told.store(summary.counts.succeeded, Ordering::Relaxed);
                    }
                }
            });
            seen
        };
        Self { _stalled: api::watch(deck), seen: (1..count).map(follow).collect() }
    }

    pub fn have_seen(&self, succeeded: u64) -> bool {
        self.seen.iter().all(|seen| seen.load(Ordering::Relaxed) == succeeded)
    }
}

pub struct Fleet(Runtime);

impl Fleet {
    pub fn new() -> Self {
        Self(tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap())
    }

    /// Returns when all are welcomed. They come over TLS, each as a host of its own.
    pub fn join(&self, deck: &Deck, address: &str, count: usize) {
        // The cores are running by now, under the limit that the user had.
        let files = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files }).unwrap();
        let client = Client::remote(address, &deck.run("core token executor")).unwrap();
        self.0.block_on(futures_util::future::join_all((0..count).map(async |number| {
            let (mut inbox, outbox) = client.link().await.unwrap();
            outbox.send(FromExecutor::Hello(hello(number).into()));
            match inbox.receive().await.unwrap() {
                ToExecutor::Welcome(_) => tokio::spawn(serve(inbox, outbox)),
                other => panic!("executor {number} was not welcomed: {other:?}"),
            };
        })));
    }
}

fn addresses() -> impl Iterator<Item = Address> {
    (0..8).map(|address| Address(address.to_string()))
}

fn hello(number: usize) -> Hello {
    let resources = Resources::from([(GPU.into(), addresses().collect())]);
    let shape = Shape::of(&resources, Cores::whole(64));
    Hello {
        id: None,
        revision: gpudeck::link::REVISION,
        nonce: format!("nonce{number}"),
        host: format!("node{number}"),
        pid: std::process::id(),
        found: Some(Findings {
            readings: Default::default(),
            resources,
            shape,
            cards: BTreeMap::new(),
            isolated: false,
        }),
        lifetime: None,
        running: Vec::new(),
        results: Vec::new(),
    }
}

/// A task that sleeps is held until it is stopped, and any other succeeds at once.
async fn serve(mut inbox: Inbox<ToExecutor>, outbox: Outbox<FromExecutor>) {
    let end = |run: Run, code, cause| {
        outbox.send(FromExecutor::Steps(vec![Step::Ended(End { run, lasted_ms: 0, code, cause, log_error: None })]));
    };
    let (mut held, mut beats) = (BTreeMap::new(), tokio::time::interval(Duration::from_secs(2)));
    loop {
        tokio::select! {
            message = inbox.receive() => match message {
                Ok(ToExecutor::Start(launch)) if launch.program.get().contains("[\"sleep\"") => {
                    held.insert(launch.run.task, launch.run);
                }
                Ok(ToExecutor::Start(launch)) => end(launch.run, 0, Cause::Exit),
                Ok(ToExecutor::Stop(task)) => held.remove(&task).into_iter().for_each(|run| end(run, 143, Cause::Stopped)),
                Ok(ToExecutor::Revoke(number)) => outbox.send(FromExecutor::Revoked(number)),
                Ok(ToExecutor::Exit | ToExecutor::Refused(_)) | Err(_) => break,
                Ok(_) => {}
            },
            _ = beats.tick() => {
                let reading = || Reading { utilisation: Some(fastrand::u32(50..=100)), ..Reading::default() };
                outbox.send(FromExecutor::Readings(addresses().map(|address| (address, reading())).collect()));
                outbox.send(FromExecutor::Beat);
            }
        }
    }
    outbox.send(FromExecutor::Leaving);
    held.into_values().for_each(|run| end(run, 143, Cause::Stopped));
    outbox.send(FromExecutor::Goodbye);
    outbox.written().await;
}
