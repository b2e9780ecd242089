//! Which task a process belongs to.
//!
//! Every process of a task descends from the task's supervisor, which describes the task in a file in its memory.
//! Others read that file through `/proc`, so nothing that the task does to its environment or title matters.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::tree;
use crate::model::visibility::Visibility;
use crate::model::{ExecutorId, Needs, Run};

/// A supervisor's name in `ps` and `top`.
pub const SUPERVISOR_NAME: &str = "gpudeck-super";
const FILE_NAME: &str = "gpudeck-task";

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

    pub fn write(&self, label: &Label) -> io::Result<()> {
        let mut line = serde_json::to_vec(label)?;
        line.push(b'\n');
        self.0.write_all_at(&line, 0)
    }
}

fn read(supervisor: i32) -> Option<(Label, PathBuf)> {
    let wanted = PathBuf::from(format!("/memfd:{FILE_NAME} (deleted)"));
    let mut files = std::fs::read_dir(format!("/proc/{supervisor}/fd")).ok()?.flatten().map(|entry| entry.path());
    let path = files.find(|path| path.read_link().is_ok_and(|target| target == wanted))?;
    let line = BufReader::new(File::open(&path).ok()?).lines().next()?.ok()?;
    Some((serde_json::from_str(&line).ok()?, path))
}

impl Label {
    /// The labels of the tasks that a process is part of, innermost first, each with the path of its file.
    pub fn all_above(pid: i32) -> impl Iterator<Item = (Self, PathBuf)> {
        let supervisors = tree::ancestors(pid).filter(|process| process.comm == SUPERVISOR_NAME);
        supervisors.filter_map(|supervisor| read(supervisor.pid))
    }
}

/// The task of the core with this prefix that a process belongs to.
pub fn task_of(pid: u32, prefix: &str) -> Option<String> {
    let (label, _) = Label::all_above(pid as i32).find(|(label, _)| label.holder.starts_with(prefix))?;
    Some(label.run.task.to_string())
}
