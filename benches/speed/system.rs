//! What the benchmarks need of the operating system: processes, their costs, and waiting.

use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use procfs::process::Process;
use procfs::{Current, CurrentSI};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// A core outlives its terminal, so Ctrl-C has to unwind through the code that stops it.
pub fn catch_interrupts() {
    extern "C" fn note(_: libc::c_int) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

pub fn describe() -> String {
    let cpus = procfs::CpuInfo::current().unwrap();
    let cores = std::thread::available_parallelism().unwrap();
    let load = procfs::LoadAverage::current().unwrap().one;
    format!("{cores} cores of {}, load {load}", cpus.model_name(0).unwrap_or("an unnamed CPU"))
}

/// Where the tests keep what they install.
pub fn cache() -> std::path::PathBuf {
    etcetera::BaseStrategy::cache_dir(&etcetera::choose_base_strategy().unwrap()).join("gpudeck-test")
}

/// On the build's disk, since a temporary folder may be memory, where a sync costs nothing.
pub fn scratch() -> tempfile::TempDir {
    tempfile::Builder::new().prefix("bench").tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[track_caller]
pub fn until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(300) && !is_interrupted(), "never saw {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A command without cargo's library path, which would slow the start of every process.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_remove("LD_LIBRARY_PATH").env_remove("CUDA_VISIBLE_DEVICES").stdin(Stdio::null());
    command
}

/// The trimmed output of a command that must succeed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

/// A child that is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn quiet(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// Waits for its end, and kills it if that takes longer.
    pub fn lasts_at_most(self, patience: Duration) {
        let process = pidfd_open(Pid::from_child(&self.0), PidfdFlags::empty()).unwrap();
        poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&patience.try_into().unwrap())).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn resident_bytes(pid: u32) -> f64 {
    Process::new(pid as i32).unwrap().status().unwrap().vmrss.unwrap() as f64 * 1024.0
}

pub fn peak_bytes(pid: u32) -> f64 {
    Process::new(pid as i32).unwrap().status().unwrap().vmhwm.unwrap() as f64 * 1024.0
}

/// Of all its threads, ended ones too.
pub fn cpu_seconds(pid: u32) -> f64 {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only to the variable that it is given.
    let read =
        unsafe { libc::clock_getcpuclockid(pid as i32, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0 };
    assert!(read, "process {pid} is gone");
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// These processes and all their descendants.
pub fn family(mut pids: Vec<u32>) -> Vec<u32> {
    let all: Vec<_> =
        procfs::process::all_processes().unwrap().filter_map(|process| process.ok()?.stat().ok()).collect();
    while let Some(child) = all.iter().find(|it| pids.contains(&(it.ppid as u32)) && !pids.contains(&(it.pid as u32))) {
        pids.push(child.pid as u32);
    }
    pids
}

/// How many processes and threads the kernel has started.
pub fn forks() -> u64 {
    procfs::KernelStats::current().unwrap().processes
}
