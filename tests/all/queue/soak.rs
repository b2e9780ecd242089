//! Real processes under random kills, suspensions, restarts, full disks and cancels. At the end, the store must say what
//! the tasks themselves have written down.
//!
//! `GPUDECK_SOAK=30m GPUDECK_SEED=7 cargo test --test all soak -- --nocapture` is the long run. A seed fixes the faults
//! and their order, but not how the processes interleave.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fastrand::Rng;
use gpudeck::model::{JobId, ProcessId, TaskId, TaskState};
use gpudeck::process::{self, Signal};
use gpudeck::store::History;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use strum::VariantArray;

use super::small_disk::SmallDisk;
use crate::harness::{BINARY, Deck, Ran, eventually};

/// Writes down its start, and then the code that it is sure to exit with.
const TASK: &str = r#"echo "start $GPUDECK_TASK $GPUDECK_ATTEMPT $PPID" >> trace
echo output
sleep $0
code=$(( (GPUDECK_INDEX + GPUDECK_ATTEMPT) % 5 / 4 * 3 ))
trap '' TERM
echo "end $GPUDECK_TASK $GPUDECK_ATTEMPT $code" >> trace
exit $code"#;
/// No more is submitted while this many tasks wait.
const BACKLOG: u64 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Core,
    Executor,
    Supervisor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
enum Fault {
    KillCore,
    KillExecutor,
    KillSupervisor,
    KillCoreAndExecutor,
    TerminateExecutor,
    SuspendCore,
    SuspendExecutor,
    SuspendSupervisor,
    Restart,
    FillDisk,
    Cancel,
}

struct Soak {
    deck: Deck,
    /// A copy, so that a build can go on meanwhile.
    binary: PathBuf,
    /// Without one, a limit on the size of the core's files stands in for a full disk.
    disk: Option<SmallDisk>,
    rng: Rng,
    commands: Vec<Child>,
    /// Each with the time at which it is continued.
    suspended: Vec<(ProcessId, Instant)>,
    full_until: Option<Instant>,
    killed_supervisors: BTreeSet<i32>,
    cancelled_jobs: BTreeSet<u64>,
    faults: BTreeMap<Fault, u32>,
}

impl Soak {
    fn new(seed: u64) -> Self {
        let deck = Deck::new("");
        let (binary, disk) = (deck.dir().join("gpudeck"), SmallDisk::mount(&deck.home, 128));
        Ran::from(Command::new("cp").arg(BINARY).arg(&binary).output().unwrap()).ok();
        let (commands, suspended, full_until, killed_supervisors, cancelled_jobs, faults) = Default::default();
        let rng = Rng::with_seed(seed);
        Self { deck, binary, disk, rng, commands, suspended, full_until, killed_supervisors, cancelled_jobs, faults }
    }

    fn home(&self) -> PathBuf {
        self.disk.as_ref().map_or(&self.deck.home, |disk| &disk.path).clone()
    }

    /// One executor has tasks prefetched and runs ahead of the store. Two don't.
    fn choose_executors(&mut self) {
        let settings = format!(
            "worker.resource.gpu.addresses = \"0,1,2,3\"\nexecutor.resource.gpu.amount = {}\n\
             task.maxLosses = 100\ntask.killGrace = \"2s\"\nexecutor.heartbeatTimeout = \"2s\"",
            [4, 4, 2][self.rng.usize(..3)]
        );
        let draft = self.home().join("draft.toml");
        // On a full disk the settings stay.
        let _ = std::fs::write(&draft, settings).and_then(|()| std::fs::rename(draft, self.home().join("config.toml")));
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = match &self.disk {
            Some(disk) => disk.inside(&self.binary, self.deck.dir()),
            None => Command::new(&self.binary),
        };
        command.args(args).current_dir(self.deck.dir()).env("GPUDECK_HOME", &self.deck.home).stdin(Stdio::null());
        command
    }

    fn run(&self, args: &[&str]) -> Ran {
        self.command(args).output().unwrap().into()
    }

    /// Doesn't wait for the command, so that faults meet it halfway.
    fn spawn(&mut self, args: &[&str]) {
        let acknowledged = std::fs::File::options().create(true).append(true).open(self.deck.dir().join(args[0]));
        self.commands.push(self.command(args).stdout(acknowledged.unwrap()).stderr(Stdio::null()).spawn().unwrap());
    }

    /// The processes that run the soak's own copy of the binary as this part.
    fn processes(&self, part: Part) -> Vec<ProcessId> {
        let word = match part {
            Part::Core => "--foreground",
            Part::Executor => "local",
            Part::Supervisor => "supervisor",
        };
        let all = procfs::process::all_processes().unwrap().flatten();
        let found: Vec<(ProcessId, i32)> = all
            .filter(|process| process.exe().is_ok_and(|exe| exe == self.binary))
            .filter(|process| process.cmdline().is_ok_and(|args| args.iter().any(|arg| arg == word)))
            .filter_map(|process| process::identify(process.pid))
            .collect();
        // A child looks like its parent until it has started its own program.
        let is_child = |parent: i32| found.iter().any(|(other, _)| other.pid == parent);
        found.iter().filter(|(_, parent)| !is_child(*parent)).map(|(process, _)| process.clone()).collect()
    }

    fn signal(&mut self, part: Part, signal: Signal) {
        let (all, choice, pause) = (self.processes(part), self.rng.usize(..), self.rng.u64(100..3000));
        let Some(process) = all.get(choice % all.len().max(1)) else { return };
        process::signal(process, signal);
        if signal == Signal::STOP {
            self.suspended.push((process.clone(), Instant::now() + Duration::from_millis(pause)));
        } else if part == Part::Supervisor {
            self.killed_supervisors.insert(process.pid);
        }
    }

    fn set_disk_full(&self, is_full: bool) {
        match &self.disk {
            Some(disk) if is_full => disk.fill(),
            Some(disk) => disk.make_room(),
            None => {
                for core in self.processes(Part::Core) {
                    let limit = Rlimit { current: is_full.then_some(0), maximum: None };
                    // The core may have exited since.
                    let _ = prlimit(Pid::from_raw(core.pid), Resource::Fsize, limit);
                }
            }
        }
    }

    fn acknowledged_jobs(&self) -> Vec<u64> {
        self.deck.read("submit").lines().map(|id| id.parse().unwrap()).collect()
    }

    fn inflict(&mut self, fault: Fault) {
        *self.faults.entry(fault).or_default() += 1;
        match fault {
            Fault::KillCore => self.signal(Part::Core, Signal::KILL),
            Fault::KillExecutor => self.signal(Part::Executor, Signal::KILL),
            Fault::KillSupervisor => self.signal(Part::Supervisor, Signal::KILL),
            Fault::KillCoreAndExecutor => {
                self.signal(Part::Core, Signal::KILL);
                self.signal(Part::Executor, Signal::KILL);
            }
            Fault::TerminateExecutor => self.signal(Part::Executor, Signal::TERM),
            Fault::SuspendCore => self.signal(Part::Core, Signal::STOP),
            Fault::SuspendExecutor => self.signal(Part::Executor, Signal::STOP),
            Fault::SuspendSupervisor => self.signal(Part::Supervisor, Signal::STOP),
            Fault::Restart => {
                self.choose_executors();
                self.spawn(&["core", "restart"]);
            }
            Fault::FillDisk => self.full_until = Some(Instant::now() + Duration::from_millis(self.rng.u64(100..3000))),
            Fault::Cancel => {
                // The job that started a task last is likely to have some running.
                let trace = self.deck.read("trace");
                let task = trace.lines().last().and_then(|line| line.split(' ').nth(1)?.parse::<TaskId>().ok());
                let whole_job = self.rng.u8(..3) == 0;
                if let Some(task) = task {
                    self.cancelled_jobs.insert(task.job.0);
                    self.spawn(&["cancel", &if whole_job { task.job.to_string() } else { task.to_string() }]);
                }
            }
        }
    }

    /// Ends the faults whose time is up by `now`.
    fn recover(&mut self, now: Instant) {
        for (process, _) in self.suspended.extract_if(.., |(_, until)| *until <= now) {
            process::signal(&process, Signal::CONT);
        }
        if let Some(until) = self.full_until {
            self.set_disk_full(until > now);
            self.full_until = (until > now).then_some(until);
        }
        self.commands.retain_mut(|command| command.try_wait().unwrap().is_none());
    }

    fn pending_tasks(&self) -> Option<u64> {
        let status = self.run(&["core", "status", "--format", "json"]);
        serde_json::from_str::<serde_json::Value>(&status.out).ok()?["counts"]["pending"].as_u64()
    }

    fn submit(&mut self) {
        let array = format!("1-{}", self.rng.u32(1..30));
        let gpus = ["1", "1", "1/2", "2"][self.rng.usize(..4)];
        let seconds = ["0", "0.03", "0.1", "0.6"][self.rng.usize(..4)];
        let retries = self.rng.u8(..2).to_string();
        self.spawn(&["submit", "--array", &array, "--gpus", gpus, "--retries", &retries, "sh", "-c", TASK, seconds]);
    }

    fn storm(&mut self, duration: Duration) {
        let (end, mut schedule) = (Instant::now() + duration, self.rng.fork());
        while Instant::now() < end {
            let cores = self.processes(Part::Core);
            // A suspended core would keep this thread from continuing it.
            let may_ask = !self.suspended.iter().any(|(process, _)| cores.contains(process));
            if may_ask && self.commands.len() < 4 && self.pending_tasks().is_none_or(|pending| pending < BACKLOG) {
                self.submit();
            }
            let most_ms = [100, 2500][schedule.usize(..2)];
            let next_fault = Instant::now() + Duration::from_millis(schedule.u64(..most_ms));
            while Instant::now() < next_fault {
                self.recover(Instant::now());
                std::thread::sleep(Duration::from_millis(20));
            }
            self.inflict(Fault::VARIANTS[schedule.usize(..Fault::VARIANTS.len())]);
        }
    }

    fn calm(&mut self) {
        eventually("every command's end", || {
            self.recover(Instant::now() + Duration::from_secs(3600));
            self.commands.is_empty().then_some(())
        });
        eventually("every task's end", || {
            self.run(&["core", "start"]);
            let status = self.run(&["core", "status", "--format", "json"]);
            let counts = &serde_json::from_str::<serde_json::Value>(&status.out).ok()?["counts"];
            (counts["pending"] == 0 && counts["running"] == 0).then_some(())
        });
        self.run(&["core", "stop"]).ok();
    }

    /// Compares the store with the trace, and says what was seen.
    fn judge(&self) -> String {
        let (mut starts, mut ends) = (BTreeMap::new(), BTreeMap::new());
        let mut wrong = Vec::new();
        for line in self.deck.read("trace").lines() {
            let [what, task, attempt, value] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let run: (TaskId, u32) = (task.parse().unwrap(), attempt.parse().unwrap());
            let seen = if what == "start" { &mut starts } else { &mut ends };
            if seen.insert(run, value.parse::<i32>().unwrap()).is_some() {
                wrong.push(format!("attempt {attempt} of {task} ran twice"));
            }
        }
        let copy = tempfile::tempdir().unwrap();
        for file in ["gpudeck.db", "gpudeck.db-wal"].into_iter().filter(|file| self.home().join(file).exists()) {
            std::fs::copy(self.home().join(file), copy.path().join(file)).unwrap();
        }
        let (history, mut jobs) = (History::new(copy.path()), 0);
        let (mut states, mut untraced) = (BTreeMap::<TaskState, u32>::new(), 0);
        while let Some((job, indices)) = history.job(JobId(jobs + 1)).unwrap() {
            jobs += 1;
            for task in indices.iter().map(|index| job.id.task(index)) {
                let outcomes = history.outcomes(task).unwrap();
                let may_end_so = match outcomes.last().map(|last| last.leaves()) {
                    Some(TaskState::Succeeded | TaskState::Failed) => true,
                    Some(TaskState::Cancelled) => self.cancelled_jobs.contains(&jobs),
                    _ => false,
                };
                if !may_end_so {
                    wrong.push(format!("{task} ended with {:?}", outcomes.last()));
                }
                for outcome in &outcomes {
                    let Some(attempt) = &outcome.attempt else { continue };
                    let (supervisor, code) =
                        (starts.remove(&(task, attempt.number)), ends.get(&(task, attempt.number)));
                    let is_right = match (outcome.state, code) {
                        (TaskState::Succeeded, _) => code == Some(&0),
                        (TaskState::Failed, _) => code == Some(&3) && attempt.exit_code == Some(3),
                        // Only its supervisor sees a task's exit.
                        (_, Some(&code)) => {
                            attempt.exit_code == Some(code)
                                || supervisor.is_some_and(|pid| self.killed_supervisors.contains(&pid))
                        }
                        (_, None) => true,
                    };
                    if !is_right {
                        wrong.push(format!("{task} exited with {code:?}, and is recorded as {outcome:?}"));
                    }
                    *states.entry(outcome.state).or_default() += 1;
                    untraced += u32::from(supervisor.is_none());
                }
            }
        }
        wrong.extend(starts.keys().map(|(task, attempt)| format!("attempt {attempt} of {task} ran, unrecorded")));
        let lost = self.acknowledged_jobs().into_iter().filter(|&job| job > jobs);
        wrong.extend(lost.map(|job| format!("job {job} was acknowledged, and is not stored")));
        let log = std::fs::read_to_string(self.home().join("core.log")).unwrap_or_default();
        wrong.extend(log.lines().filter(|line| line.contains("panicked")).map(String::from));
        let figures = format!(
            "{jobs} jobs; attempts {states:?}, of which {untraced} were stopped before their first line; faults {:?}",
            self.faults
        );
        assert!(wrong.is_empty(), "{}\n{figures}", wrong.join("\n"));
        assert!(states.contains_key(&TaskState::Succeeded), "nothing ran: {figures}");
        figures
    }
}

impl Drop for Soak {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.run(&["snapshot"]).out);
        }
        for command in &mut self.commands {
            let _ = command.kill().and_then(|()| command.wait());
        }
        for (part, signal) in
            [(Part::Core, Signal::KILL), (Part::Executor, Signal::KILL), (Part::Supervisor, Signal::CONT)]
        {
            self.processes(part).iter().for_each(|process| process::signal(process, signal));
        }
    }
}

#[test]
fn every_run_is_recorded_once_and_with_its_result() {
    let variable = |name| std::env::var(name).ok();
    let duration = humantime::parse_duration(&variable("GPUDECK_SOAK").unwrap_or("8s".into())).expect("GPUDECK_SOAK");
    let seed = variable("GPUDECK_SEED").map_or(1, |seed| seed.parse().expect("GPUDECK_SEED"));
    let mut soak = Soak::new(seed);
    soak.choose_executors();
    soak.run(&["submit", "--wait", "--array", "1-2", "sh", "-c", TASK, "0"]).ok();
    soak.storm(duration);
    soak.calm();
    let disk = if soak.disk.is_some() { "a small disk" } else { "a limit on file size" };
    println!("seed {seed}, {duration:?}, with {disk}: {}", soak.judge());
}
