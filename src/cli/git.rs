//! The git work tree that a job is submitted from: its commit, and the copy that `--freeze` makes.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, os};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tempfile::TempDir;

use crate::api::{OsText, Program};
use crate::model::{Error, GitState};

/// How long a submission waits for git to look at the files, as on a slow network disk.
const STATUS_PATIENCE: Duration = Duration::from_secs(1);
/// In the work tree, so that the copies are seen by every host that sees the originals.
const COPIES: &str = ".gpudeck";
const FREEZE_LIMIT: u64 = 1 << 30;

fn git(folder: &Path, args: &[&str]) -> Command {
    let mut command = Command::new("git");
    command.arg("--no-optional-locks").args(args).current_dir(folder).stdin(Stdio::null());
    command
}

fn work_tree(directory: &Path) -> Option<&Path> {
    directory.ancestors().find(|folder| folder.join(".git").exists())
}

/// What git prints, if it has begun to within `STATUS_PATIENCE`.
fn answer(mut command: Command) -> Option<String> {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let (mut output, mut text) = (child.stdout.take()?, Vec::new());
    let patience = Timespec::try_from(STATUS_PATIENCE).ok();
    let has_answered = poll(&mut [PollFd::new(&output, PollFlags::IN)], patience.as_ref()) == Ok(1);
    let _ = if has_answered { output.read_to_end(&mut text).map(drop) } else { child.kill() };
    let _ = child.wait();
    has_answered.then(|| String::from_utf8_lossy(&text).into())
}

/// `None` outside a repository, before its first commit, or with no git.
pub fn state(program: &Program) -> Option<GitState> {
    let root = work_tree(Path::new(&program.directory.as_ref()?.0))?;
    let status = ["status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=no", "--no-renames"];
    let (commit, dirty) = match answer(git(root, &status)) {
        Some(status) => {
            let commit = status.lines().find_map(|line| line.strip_prefix("# branch.oid "))?.to_owned();
            (commit, Some(status.lines().any(|line| !line.starts_with('#'))))
        }
        None => (answer(git(root, &["rev-parse", "HEAD"]))?.trim().to_owned(), None),
    };
    GitState::is_commit(&commit).then_some(GitState { commit, dirty, frozen: false })
}

/// What a frozen tree is made of, as paths under the work tree's root.
#[derive(Default)]
struct Contents {
    /// Tracked files, and others that git doesn't ignore.
    copied: Vec<(PathBuf, fs::Metadata)>,
    /// What git ignores, such as data and virtual environments.
    linked: Vec<PathBuf>,
}

fn listed(folder: &Path, options: &[&str]) -> io::Result<Vec<PathBuf>> {
    let output = git(folder, &["ls-files", "-z", "--others", "--exclude-standard"]).args(options).output();
    let output = output.map_err(|error| io::Error::other(format!("cannot run git: {error}")))?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    let paths = output.stdout.split(|&byte| byte == 0).filter(|path| !path.is_empty());
    // Through `components`, a folder loses the slash at its end.
    let mut paths: Vec<PathBuf> = paths.map(|path| Path::new(OsStr::from_bytes(path)).components().collect()).collect();
    paths.sort();
    paths.dedup();
    Ok(paths)
}

impl Contents {
    /// Adds the repository at `root/inner`, with its submodules.
    fn add(&mut self, root: &Path, inner: &Path) -> io::Result<()> {
        let repository = root.join(inner);
        for path in listed(&repository, &["--cached"])?.iter().map(|path| inner.join(path)) {
            match root.join(&path).symlink_metadata() {
                Ok(file) if !file.is_dir() => self.copied.push((path, file)),
                Ok(_) if root.join(&path).join(".git").exists() => self.add(root, &path)?,
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        for path in listed(&repository, &["--ignored", "--directory"])?.iter().map(|path| inner.join(path)) {
            let is_covered = self.linked.last().is_some_and(|folder| path.starts_with(folder));
            // Python would take compiled files of the live tree for the copy's.
            if !is_covered && !path.starts_with(COPIES) && !path.ends_with("__pycache__") {
                self.linked.push(path);
            }
        }
        Ok(())
    }

    fn check_size(&self) -> io::Result<()> {
        let size: u64 = self.copied.iter().map(|(_, file)| file.len()).sum();
        match self.copied.iter().max_by_key(|(_, file)| file.len()) {
            Some((largest, _)) if size > FREEZE_LIMIT => Err(io::Error::other(format!(
                "the tree has {} MiB, above the limit of {} MiB; have git ignore data such as {}",
                size >> 20,
                FREEZE_LIMIT >> 20,
                largest.display()
            ))),
            _ => Ok(()),
        }
    }

    fn write(&self, root: &Path, copy: &Path) -> io::Result<()> {
        let place = |path: &Path| {
            let place = copy.join(path);
            fs::create_dir_all(place.parent().unwrap_or(copy)).map(|()| place)
        };
        for (path, file) in &self.copied {
            let original = root.join(path);
            let copied = if file.is_symlink() {
                let target = fs::read_link(&original)?;
                // A relative link that leaves the tree would lead nowhere from the copy.
                let outside = original.canonicalize().ok().filter(|real| !real.starts_with(root));
                os::unix::fs::symlink(outside.unwrap_or(target), place(path)?)
            } else {
                fs::copy(&original, place(path)?).map(drop)
            };
            copied.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
        }
        for path in self.linked.iter().filter(|path| !copy.join(path).exists()) {
            os::unix::fs::symlink(root.join(path), place(path)?)?;
        }
        Ok(())
    }
}

fn copy_tree(root: &Path) -> io::Result<TempDir> {
    let mut contents = Contents::default();
    contents.add(root, Path::new(""))?;
    contents.check_size()?;
    let copies = root.join(COPIES);
    fs::create_dir_all(&copies)?;
    fs::write(copies.join(".gitignore"), "*\n")?;
    let prefix = chrono::Local::now().format("frozen-%Y%m%d-%H%M%S-").to_string();
    let copy = tempfile::Builder::new().prefix(&prefix).tempdir_in(copies)?;
    contents.write(root, copy.path())?;
    Ok(copy)
}

/// Has the program run in a copy of its work tree, which is removed unless the caller keeps it.
pub fn freeze(program: &mut Program) -> Result<TempDir, Error> {
    let directory = PathBuf::from(program.directory.clone().unwrap_or_default().0);
    let refuse = |why: &dyn std::fmt::Display| Error::refused(format!("--freeze: {why}"));
    let root = work_tree(&directory)
        .ok_or_else(|| refuse(&format_args!("{} is not in a git work tree", directory.display())))?;
    let copy = copy_tree(root).map_err(|error| refuse(&error))?;
    let frozen: PathBuf = copy.path().join(directory.strip_prefix(root).unwrap_or(&directory)).components().collect();
    fs::create_dir_all(&frozen).map_err(|error| refuse(&error))?;
    for path in program.output.iter_mut().chain(&mut program.error) {
        path.0 = directory.join(&path.0).into();
    }
    program.inherited.push(OsText::variable("PWD", &frozen));
    program.directory = Some(OsText(frozen.into()));
    Ok(copy)
}
