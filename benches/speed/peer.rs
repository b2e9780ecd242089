//! The peer: HyperQueue's `hq` on `PATH`, else its PyPI package.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::PathBuf;
use std::process::{ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::{Value, json};

use crate::figures::timed;
use crate::system::{Running, cache, command, output, scratch, until};

const PACKAGE: &str = "hyperqueue==0.27.0";

enum Found {
    Command(PathBuf),
    /// The Python of a venv that has the package.
    Package(PathBuf),
    Nothing,
}

static FOUND: LazyLock<Found> = LazyLock::new(|| {
    if let Ok(hq) = which::which("hq") {
        return Found::Command(hq);
    }
    let venv = cache().join("hyperqueue");
    let python = venv.join("bin/python");
    let works = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
    let installed = (python.exists() || works(command("python3").args(["-m", "venv"]).arg(&venv)))
        && works(command(&python).args(["-m", "pip", "install", PACKAGE]));
    if installed { Found::Package(python) } else { Found::Nothing }
});

pub fn describe() -> String {
    match &*FOUND {
        Found::Command(hq) => format!("{} from PATH, with its journal on", output(command(hq).arg("--version"))),
        Found::Package(_) => format!("{PACKAGE} from PyPI: no journal, no command line to start, and cores for slots"),
        Found::Nothing => format!("none; there is no hq on PATH, and pip could not install {PACKAGE}"),
    }
}

/// What becomes of the tasks' output. The peer is timed with both, and keeps its better one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Files,
    /// Streamed to one log. The package can't do that, and discards it.
    NoFiles,
}

pub enum Peer {
    Command(Hq),
    Package(Package),
}

impl Peer {
    pub fn start(slots: usize) -> Option<Self> {
        match &*FOUND {
            Found::Package(python) => Some(Self::Package(Package::start(python, slots))),
            _ => Hq::start(slots).map(Self::Command),
        }
    }

    /// The seconds from submitting `count` tasks to knowing that all succeeded.
    pub fn run(&mut self, args: &[&str], count: usize, output: Output) -> f64 {
        match self {
            Self::Command(hq) => {
                // Now and then `hq submit --wait` misses the end of a quick job, and never returns.
                let patience = Duration::from_secs(if count == 1 { 2 } else { 120 });
                let mut submit = hq.submission(count, output);
                let seconds =
                    timed(|| Running::quiet(submit.arg("--wait").arg("--").args(args)).lasts_at_most(patience));
                assert_eq!(hq.last_job("finished"), count as u64);
                seconds
            }
            Self::Package(package) => package.run(args, count, output),
        }
    }
}

pub struct Hq {
    program: &'static PathBuf,
    /// The server, then the worker.
    processes: Vec<Running>,
    folder: tempfile::TempDir,
}

impl Hq {
    /// `None` without the real command.
    pub fn start(gpus: usize) -> Option<Self> {
        let Found::Command(program) = &*FOUND else { return None };
        let mut hq = Self { program, processes: Vec::new(), folder: scratch() };
        hq.processes.push(Running::quiet(&mut hq.command("server start --host 127.0.0.1 --journal journal")));
        until("hq's server", || hq.command("server info").output().unwrap().status.success().then_some(()));
        let offer = format!("--detect-resources none --cpus {gpus} --resource gpus/nvidia=range(0-{})", gpus - 1);
        hq.processes.push(Running::quiet(&mut hq.command(&format!("worker start {offer}"))));
        until("hq's worker", || hq.json("worker list").get(0).map(drop));
        Some(hq)
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = command(self.program);
        command.args(words.split(' ')).current_dir(&self.folder).env("HQ_SERVER_DIR", self.folder.path());
        command
    }

    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&output(self.command(words).args(["--output-mode", "json"]))).unwrap()
    }

    fn submission(&self, count: usize, kept: Output) -> Command {
        let mut submit = self.command("submit --resource gpus/nvidia=1");
        submit.args((count > 1).then(|| format!("--array=1-{count}")));
        submit.args((kept == Output::NoFiles).then_some("--stream=stream"));
        submit
    }

    pub fn submit(&self, args: &[&str], count: usize) {
        output(self.submission(count, Output::NoFiles).arg("--").args(args));
    }

    /// How many tasks of the latest job are in this state.
    pub fn last_job(&self, state: &str) -> u64 {
        let jobs = self.json("job list --all");
        let last = jobs.as_array().unwrap().iter().max_by_key(|job| job["id"].as_u64()).unwrap();
        last["task_stats"][state].as_u64().unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.processes[0].0.id()
    }
}

impl Drop for Hq {
    fn drop(&mut self) {
        // A killed worker would leave its tasks running. It may be gone already.
        let _ = self.command("worker stop all").output();
    }
}

pub struct Package {
    python: Running,
    answers: Lines<BufReader<ChildStdout>>,
    _folder: tempfile::TempDir,
}

impl Package {
    fn start(python: &PathBuf, slots: usize) -> Self {
        let (folder, mut command) = (scratch(), command(python));
        command.args(["-c", include_str!("peer.py"), &slots.to_string()]).current_dir(&folder).env("TQDM_DISABLE", "1");
        let mut python = Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        Self { answers: BufReader::new(python.0.stdout.take().unwrap()).lines(), python, _folder: folder }
    }

    fn ask(&mut self, order: Value, answer: &str) {
        writeln!(self.python.0.stdin.as_mut().unwrap(), "{order}").unwrap();
        // The server draws a table when it starts.
        let line = self.answers.by_ref().map(Result::unwrap).find(|line| !line.starts_with(['+', '|']));
        assert_eq!(line.as_deref(), Some(answer));
    }

    fn run(&mut self, args: &[&str], count: usize, output: Output) -> f64 {
        self.ask(json!({"args": args, "count": count, "files": output == Output::Files}), "built");
        timed(|| self.ask(Value::Null, "done"))
    }
}
