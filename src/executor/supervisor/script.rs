//! Running a script as it was submitted. All of this is done with the task's own rights.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::api::Script;
use crate::link::Launch;

/// Puts the interpreter before `args`, whose first is the script's path. Where the original won't do, that path
/// becomes a copy's, and the returned file must stay open until the command has started.
pub fn interpret(script: &Script, args: &mut Vec<OsString>, directory: &Path) -> io::Result<Option<File>> {
    let (text, mut copy) = (script.text.0.as_bytes(), None);
    if let Some(path) = args.first_mut()
        && (script.always_copy || !has_text(&directory.join(&path), text))
    {
        // The task inherits the file, and opens it afresh by its number.
        let mut file = File::from(memfd_create("script", MemfdFlags::empty())?);
        file.write_all(text)?;
        *path = format!("/dev/fd/{}", file.as_raw_fd()).into();
        copy = Some(file);
    }
    args.splice(..0, script.interpreter.iter().map(|word| word.0.clone()));
    Ok(copy)
}

fn has_text(path: &Path, text: &[u8]) -> bool {
    let mut found = Vec::new();
    let read = |file: File| file.take(text.len() as u64 + 1).read_to_end(&mut found);
    path.is_file() && File::open(path).and_then(read).is_ok() && found == text
}

/// The ids by Slurm's names, for a script that was written for it.
pub fn slurm_variables(launch: &Launch, directory: &Path) -> [(&'static str, Option<String>); 4] {
    let (job, index) = (launch.run.task.job.to_string(), launch.run.task.index.to_string());
    let is_array = launch.item.is_some();
    [
        ("SLURM_ARRAY_JOB_ID", is_array.then(|| job.clone())),
        ("SLURM_ARRAY_TASK_ID", is_array.then(|| index.clone())),
        // Scripts name files by this, and in Slurm each task of an array has its own.
        ("SLURM_JOB_ID", Some(if is_array { format!("{job}_{index}") } else { job })),
        ("SLURM_SUBMIT_DIR", directory.to_str().map(Into::into)),
    ]
}
