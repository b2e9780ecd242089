//! A private gpudeck home for one test, whose core is stopped when the test ends.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_gpudeck");

pub struct Deck {
    folder: tempfile::TempDir,
    pub home: PathBuf,
}

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code().unwrap_or(-1),
            out: String::from_utf8_lossy(&output.stdout).into(),
            err: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

impl Ran {
    /// The trimmed output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self.out.trim_end().into()
    }

    #[track_caller]
    pub fn fails(self, code: i32, words: &str) {
        assert!(
            self.code == code && self.err.contains(words),
            "wanted {code} and {words:?}, got {}: {}",
            self.code,
            self.err
        );
    }
}

impl Deck {
    /// `config` is the text of `config.toml`. Nothing is started.
    pub fn new(config: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("gpudeck-test").tempdir().unwrap();
        let home = folder.path().join("home");
        std::fs::create_dir(&home).unwrap();
        std::fs::write(home.join("config.toml"), config).unwrap();
        Self { folder, home }
    }

    /// A running core with `gpus` pretend GPUs and further lines of `config.toml`.
    pub fn started(gpus: u32, more: &str) -> Self {
        let addresses: Vec<_> = (0..gpus).map(|address| address.to_string()).collect();
        let deck = Self::new(&format!("worker.resource.gpu.addresses = \"{}\"\n{more}", addresses.join(",")));
        deck.run(["core", "start"]).ok();
        deck
    }

    /// The directory that commands run in.
    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir().join(name);
        std::fs::write(&path, text).unwrap();
        path
    }

    /// Empty if the file is missing.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.dir().join(name)).unwrap_or_default()
    }

    pub fn command<S: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = S>) -> Command {
        let mut command = Command::new(BINARY);
        command.args(args).current_dir(self.dir()).env("GPUDECK_HOME", &self.home).stdin(Stdio::null());
        for name in [
            "CUDA_VISIBLE_DEVICES",
            "ROCR_VISIBLE_DEVICES",
            "HIP_VISIBLE_DEVICES",
            "GPUDECK_TOKEN",
            "GPUDECK_TASK",
            "SLURM_JOB_ID",
        ] {
            command.env_remove(name);
        }
        command
    }

    pub fn run<S: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = S>) -> Ran {
        self.command(args).output().unwrap().into()
    }

    /// Runs a command whose arguments are split as a shell would split them.
    pub fn sh(&self, line: &str) -> Ran {
        self.run(shlex::split(line).unwrap())
    }

    /// Submits a shell script with these task options, and returns the job's id.
    #[track_caller]
    pub fn submit(&self, options: &str, script: &str) -> String {
        self.sh(&format!("submit {options} -- sh -c {}", shlex::try_quote(script).unwrap())).ok()
    }

    /// The task's row, once it is in this state.
    #[track_caller]
    pub fn reaches(&self, task: &str, state: &str) -> Value {
        row(&self.until(&format!("{task} {state}"), |all| row(all, "tasks", task)["state"] == state), "tasks", task)
            .clone()
    }

    /// The pids that a task wrote to this file, once there are `count`.
    #[track_caller]
    pub fn pids(&self, name: &str, count: usize) -> Vec<i32> {
        let read = || self.read(name).lines().map(|pid| pid.parse().unwrap()).collect::<Vec<i32>>();
        eventually(&format!("{count} pids in {name}"), || Some(read()).filter(|pids| pids.len() >= count))
    }

    /// `kill -9` of the core.
    #[track_caller]
    pub fn crash(&self) {
        let pid = self.core_pid();
        signal(pid, rustix::process::Signal::KILL);
        eventually("the core's end", || (!is_alive(pid)).then_some(()));
    }

    #[track_caller]
    pub fn snapshot(&self) -> Value {
        serde_json::from_str(&self.sh("snapshot --format json").ok()).unwrap()
    }

    /// The first snapshot for which `holds` is true.
    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut last = Value::Null;
        let seen = within_patience(|| {
            last = self.snapshot();
            holds(&last).then_some(())
        });
        assert!(seen.is_some(), "never saw {what}; the last snapshot was {last:#}");
        last
    }

    #[track_caller]
    pub fn core_pid(&self) -> i32 {
        let status: Value = serde_json::from_str(&self.sh("core status --format json").ok()).unwrap();
        status["pid"].as_i64().unwrap() as i32
    }
}

impl Drop for Deck {
    fn drop(&mut self) {
        // Executors outlive a killed core, so one is started to take them down.
        if self.home.join("core.sock").exists() {
            self.sh("core start");
            self.sh("core stop --force");
        }
        if std::thread::panicking() {
            eprintln!("core.log:\n{}", std::fs::read_to_string(self.home.join("core.log")).unwrap_or_default());
        }
    }
}

fn within_patience<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(5));
    while started.elapsed() < Duration::from_secs(120) {
        if let Some(found) = attempt() {
            return Some(found);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
    None
}

#[track_caller]
pub fn eventually<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    within_patience(attempt).unwrap_or_else(|| panic!("never saw {what}"))
}

/// The row of a snapshot's list with this id, or null.
pub fn row<'a>(snapshot: &'a Value, list: &str, id: &str) -> &'a Value {
    snapshot[list].as_array().unwrap().iter().find(|row| row["id"] == id).unwrap_or(&Value::Null)
}

/// Signals a process that the test started.
pub fn signal(pid: i32, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// False for a zombie too.
pub fn is_alive(pid: i32) -> bool {
    procfs::process::Process::new(pid).and_then(|process| process.stat()).is_ok_and(|stat| stat.state != 'Z')
}

/// A command that runs until a file of this name exists, or the test's directory is gone.
pub fn gate(name: &str) -> String {
    format!("while [ ! -e {name} ] && [ -d \"$PWD\" ]; do sleep 0.02; done")
}
