//! The gpudeck under test: the real binary with pretend GPUs, and otherwise its defaults.

use std::path::{Path, PathBuf};
use std::process::Command;

use gpudeck::api::Snapshot;
use gpudeck::model::Counts;
use gpudeck::model::text::joined;
use serde_json::Value;

use crate::system::{command, output, scratch, until};

pub fn binary() -> PathBuf {
    let chosen = std::env::var_os("GPUDECK_BENCH_BINARY").unwrap_or(env!("CARGO_BIN_EXE_gpudeck").into());
    std::path::absolute(chosen).unwrap()
}

/// A private home, whose core is stopped when this is dropped.
pub struct Deck(tempfile::TempDir);

impl Deck {
    /// `more` is further lines of `config.toml`. Nothing is started.
    pub fn new(gpus: usize, more: &str) -> Self {
        let deck = Self(scratch());
        let config = format!("worker.resource.gpu.addresses = \"{}\"\n{more}", joined(0..gpus, ","));
        std::fs::write(deck.home().join("config.toml"), config).unwrap();
        deck
    }

    pub fn started(gpus: usize) -> Self {
        let deck = Self::new(gpus, "");
        deck.run("core start");
        deck
    }

    pub fn home(&self) -> &Path {
        self.0.path()
    }

    /// `line` is split as a shell would split it.
    pub fn command(&self, line: &str) -> Command {
        let mut command = command(binary());
        command.args(shlex::split(line).unwrap()).current_dir(self.home()).env("GPUDECK_HOME", self.home());
        command
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        output(&mut self.command(line))
    }

    pub fn snapshot(&self, options: &str) -> Snapshot {
        serde_json::from_str(&self.run(&format!("snapshot --format json {options}"))).unwrap()
    }

    pub fn counts(&self) -> Counts {
        self.snapshot("--limit 1").summary.counts
    }

    pub fn pid(&self) -> u32 {
        let status: Value = serde_json::from_str(&self.run("core status --format json")).unwrap();
        status["pid"].as_u64().unwrap() as u32
    }

    /// Holds this many GPUs until the core stops. Returns the job.
    pub fn occupy(&self, gpus: usize) -> String {
        let job = self.run(&format!("submit --name holder --array 1-{gpus} -- sleep 86400"));
        until("the GPUs held", || (self.counts().running == gpus as u64).then_some(()));
        job
    }

    /// Queues about `tasks` tasks in jobs of `shapes` different sizes, none of which fits on one GPU.
    pub fn queue_shapes(&self, shapes: usize, tasks: usize) {
        for shape in 0..shapes {
            let (gpus, cpus, each) = (2 + shape % 7, shape + 1, tasks / shapes);
            self.run(&format!("submit --gpus {gpus} --cpus {cpus}/1000 --array 1-{each} -- /bin/true"));
        }
    }
}

impl Drop for Deck {
    fn drop(&mut self) {
        // There may be no core to stop.
        let _ = self.command("core stop --force").output();
    }
}
