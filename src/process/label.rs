//! Which task a process belongs to.
//!
//! Every process of a task descends from the task's supervisor, which describes the task in a file in its memory.
//! Others read that file through `/proc`, so nothing that the task does to its environment or title matters. A task
//! can't read the file of a supervisor that is root's, so there its first process holds a copy.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::marks::{self, HOLDER};
use super::tree::{self, SUPERVISOR_NAME};
use super::{cgroup, daemon};
use crate::model::visibility::Visibility;
use crate::model::{ExecutorId, JobId, Needs, Run, TaskId};

const FILE_NAME: &str = "gpudeck-task";
const LARGEST: u64 = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct Label {
    #[serde(rename = "holder")] pub holder: String,
    #[serde(rename = "executor")] pub executor: ExecutorId,
    #[serde(rename = "run")] pub run: Run,
    #[serde(rename = "needs")] pub needs: Needs,
    #[serde(rename = "visibility")] pub visibility: Visibility,
    #[serde(rename = "kill_grace")] pub kill_grace: Duration,
    /// The device and inode of the core's folder, if the core is on this host.
    #[serde(rename = "state")] pub state: Option<(u64, u64)>,
}

pub struct LabelFile(File);

impl LabelFile {
    pub fn new() -> io::Result<Self> {
        Ok(Self(memfd_create(FILE_NAME, MemfdFlags::CLOEXEC)?.into()))
    }

    pub fn inheritable(self) -> Self {
        Self(daemon::inheritable(self.0))
    }

    pub fn write(&self, label: &Label) -> io::Result<()> {
        let mut line = serde_json::to_vec(label)?;
        line.push(b'\n');
        self.0.write_all_at(&line, 0)
    }
}

fn read(pid: i32) -> Option<(Label, PathBuf)> {
    let wanted = PathBuf::from(format!("/memfd:{FILE_NAME} (deleted)"));
    let mut files = std::fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().map(|entry| entry.path());
    let path = files.find(|path| path.read_link().is_ok_and(|target| target == wanted))?;
    let line = BufReader::new(File::open(&path).ok()?.take(LARGEST)).lines().next()?.ok()?;
    Some((serde_json::from_str(&line).ok()?, path))
}

impl Label {
    /// The label of the innermost task that one of this user's processes is part of, and the path of its file.
    pub fn above(pid: i32) -> Option<(Self, PathBuf)> {
        let mut child = None;
        for process in tree::ancestors(pid) {
            if process.comm == SUPERVISOR_NAME
                && let Some(found) = read(process.pid).or_else(|| read(child?))
            {
                return Some(found);
            }
            child = Some(process.pid);
        }
        None
    }
}

/// The task of the core with this prefix that a process belongs to.
pub fn task_of(pid: u32, prefix: &str) -> Option<String> {
    let supervisors = tree::ancestors(pid as i32).filter(|process| process.comm == SUPERVISOR_NAME);
    for supervisor in supervisors {
        let task = if tree::is_own_users(supervisor.pid) {
            read(supervisor.pid).filter(|(label, _)| label.holder.starts_with(prefix)).map(|(label, _)| label.run.task)
        } else {
            run_of(pid as i32, prefix)
        };
        if let Some(task) = task {
            return Some(task.to_string());
        }
    }
    None
}

/// The `run` that a process belongs to, going by its holder's name. The files of another user's `run` are not opened.
fn run_of(pid: i32, prefix: &str) -> Option<TaskId> {
    let holder = cgroup::holders(pid).pop().or_else(|| marks::variable(pid, HOLDER))?;
    let job: JobId = holder.strip_prefix(prefix)?.strip_prefix("-run")?.parse().ok()?;
    Some(job.task(0))
}
