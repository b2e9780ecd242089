//! A home on a file system of its own, in a user namespace, which a test can fill without root.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

pub struct SmallDisk {
    /// Keeps the namespace until its input closes.
    holder: Child,
    /// The file system as this process reaches it.
    pub path: PathBuf,
}

impl SmallDisk {
    /// Covers `folder` for the commands that are run `inside`. `None` where user namespaces are not allowed.
    pub fn mount(folder: &Path, mebibytes: u32) -> Option<Self> {
        let script = format!("mount -t tmpfs -o size={mebibytes}m,mode=700 none \"$0\" && echo mounted && exec cat");
        let mut unshare = Command::new("unshare");
        unshare.args(["--user", "--map-root-user", "--mount", "sh", "-c", &script]).arg(folder);
        let mut holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?;
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        let path = format!("/proc/{}/root{}", holder.id(), folder.display()).into();
        let disk = Self { holder, path };
        said.is_some().then_some(disk)
    }

    /// A command that sees the small disk, and runs in `directory`.
    pub fn inside(&self, program: &Path, directory: &Path) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--user", "--mount", "--preserve-credentials", "--target", &self.holder.id().to_string()]);
        command.args(["env", "-C"]).arg(directory).arg(program);
        command
    }

    pub fn fill(&self) {
        let mut filler = std::fs::File::options().create(true).append(true).open(self.path.join("filler")).unwrap();
        while filler.write_all(&[0; 1 << 16]).is_ok() {}
    }

    pub fn make_room(&self) {
        std::fs::File::create(self.path.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        drop(self.holder.stdin.take());
        self.holder.wait().unwrap();
    }
}
