//! Three Unix accounts that exist for one test, and root's gpudeck home beside them.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::harness::{BINARY, Deck, Ran};

pub struct Lab {
    /// Runs commands as root. It comes first, so that its core has stopped before the accounts go.
    pub root: Deck,
    pub ada: Account,
    pub bob: Account,
    /// The one member of `staff`.
    pub carol: Account,
    pub staff: Group,
}

pub struct Account {
    pub name: String,
    pub uid: u32,
    /// The account's home, where its commands run. No other account can enter it.
    pub dir: PathBuf,
    /// A copy of gpudeck that every account can reach.
    pub binary: PathBuf,
    gpudeck_home: PathBuf,
}

pub struct Group(pub String);

/// The tools that edit `/etc/passwd` give up when they find it locked.
pub fn edit_accounts(line: &str) -> Ran {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let words = shlex::split(line).unwrap();
    Command::new(&words[0]).args(&words[1..]).output().unwrap().into()
}

impl Lab {
    /// `config` is the text of `config.toml`, in which `@STAFF` stands for Carol's group. Nothing is started.
    pub fn new(config: &str) -> Self {
        static LABS: AtomicU32 = AtomicU32::new(0);
        let suffix = format!("gd{}x{}", std::process::id(), LABS.fetch_add(1, Ordering::Relaxed));
        let staff = Group(format!("staff-{suffix}"));
        edit_accounts(&format!("groupadd {}", staff.0)).ok();
        let root = Deck::new(&config.replace("@STAFF", &format!("@{}", staff.0)));
        for (path, mode) in [(root.dir(), 0o755), (&root.home, 0o755), (&root.home.join("config.toml"), 0o644)] {
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        }
        let binary = root.dir().join("gpudeck");
        fs::hard_link(BINARY, &binary).or_else(|_| fs::copy(BINARY, &binary).map(drop)).unwrap();
        let [ada, bob, carol] = [("ada", ""), ("bob", ""), ("carol", &staff.0)].map(|(name, groups)| {
            let (dir, name) = (root.dir().join(name), format!("{name}-{suffix}"));
            edit_accounts(&format!("useradd -l -U -m -k /dev/null -d {} -G '{groups}' {name}", dir.display())).ok();
            fs::set_permissions(&dir, Permissions::from_mode(0o700)).unwrap();
            let uid = dir.metadata().unwrap().uid();
            Account { name, uid, dir, binary: binary.clone(), gpudeck_home: root.home.clone() }
        });
        Self { root, ada, bob, carol, staff }
    }

    /// A running shared core with `gpus` pretend GPUs and further lines of `config.toml`. Carol is an admin.
    pub fn started(gpus: u32, more: &str) -> Self {
        let addresses = (0..gpus).map(|address| address.to_string()).collect::<Vec<_>>().join(",");
        let lab = Self::new(&format!(
            "core.shared = true\ncore.admins = \"@STAFF\"\nworker.resource.gpu.addresses = \"{addresses}\"\n{more}"
        ));
        lab.root.sh("core start").ok();
        lab
    }
}

impl Account {
    /// Any program, as this account with its groups and a plain environment.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--reuid", &self.name, "--regid", &self.name, "--init-groups"]).arg(program);
        command.current_dir(&self.dir).stdin(Stdio::null()).env_clear().env("PATH", "/usr/bin:/bin");
        command.env("HOME", &self.dir).env("GPUDECK_HOME", &self.gpudeck_home);
        command
    }

    /// gpudeck, with arguments that are split as a shell would split them.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(&self.binary);
        command.args(shlex::split(line).unwrap());
        command
    }

    pub fn sh(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    /// Submits a shell script with these task options, and returns the job's id.
    #[track_caller]
    pub fn submit(&self, options: &str, script: &str) -> String {
        self.sh(&format!("submit {options} -- sh -c {}", shlex::try_quote(script).unwrap())).ok()
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        edit_accounts(&format!("userdel --force {}", self.name));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        edit_accounts(&format!("groupdel {}", self.0));
    }
}
