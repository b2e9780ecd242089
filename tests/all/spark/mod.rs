//! Spark as a source: recordings of real Spark, servers that misbehave, damaged logs, and real Spark itself.

mod access;
mod logs;
mod polling;
mod real;
mod recorded;
mod replay;
mod server;

use std::path::{Path, PathBuf};

use gpudeck::api::{Command, Reply, Selection, Snapshot};
use gpudeck::model::Error;
use gpudeck::source::Source;
use gpudeck::source::spark::{Access, EventLog, Live, Replay, web_url};
use serde_json::Value;

use crate::harness::{Deck, Ran};

fn recording(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/all/spark/recordings").join(name)
}

fn json_file(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// `gpudeck snapshot --spark PLACE` as JSON, with further flags.
fn run(place: impl AsRef<Path>, flags: &str) -> Ran {
    let place = shlex::try_quote(place.as_ref().to_str().unwrap()).unwrap();
    Deck::new("").sh(&format!("snapshot --format json --spark {place} {flags}"))
}

#[track_caller]
fn snapshot(place: impl AsRef<Path>, flags: &str) -> Value {
    serde_json::from_str(&run(place, flags).ok()).unwrap()
}

/// One field of every row of a list.
fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|row| row[field].as_str().unwrap()).collect()
}

/// A source as the console holds it.
struct Viewer {
    source: Box<dyn Source>,
    runtime: tokio::runtime::Runtime,
}

impl Viewer {
    fn live(url: &str, access: Access) -> Result<Self, Error> {
        #[expect(deprecated, reason = "the provider that the binary uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        Ok(Self { source: Box::new(runtime.block_on(Live::open(web_url(url)?, None, access))?), runtime })
    }

    fn log(path: &Path) -> Result<Self, Error> {
        let source = Box::new(Replay::read(EventLog::find(path, None)?, None, &|_| {})?);
        Ok(Self { source, runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap() })
    }

    fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    fn act(&self, command: Command) -> Result<Reply, Error> {
        self.wait(self.source.act(command))
    }

    fn snapshot(&self) -> Result<Snapshot, Error> {
        self.wait(self.source.snapshot(Selection::default()))
    }

    #[track_caller]
    fn until(&self, what: &str, holds: impl Fn(&Snapshot) -> bool) -> Snapshot {
        crate::harness::eventually(what, || self.snapshot().ok().filter(&holds))
    }
}
