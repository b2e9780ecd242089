//! The JVM that speaks to YARN. It outlives the core, as executors do, and only one runs at a time.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use crate::config::cluster::YarnSettings;
use crate::manager::Context;
use crate::manager::cluster::{CALL_LIMIT, program};
use crate::model::Error;

const LOCK: &str = "master.lock";
const LOG: &str = "master.log";

enum Classpath {
    Given(String),
    PrintedBy(PathBuf),
}

pub struct Master {
    folder: PathBuf,
    java: PathBuf,
    jar: PathBuf,
    classpath: Classpath,
    /// The one that this core started, kept to be reaped.
    child: Option<Child>,
}

/// A program in the `bin` of the folder that `home` names, or else on PATH.
fn installed(name: &str, home: &str, or: &str) -> Result<PathBuf, Error> {
    let within = std::env::var_os(home).and_then(|home| which::which(PathBuf::from(home).join("bin").join(name)).ok());
    (within.or_else(|| which::which(name).ok()))
        .ok_or_else(|| Error::refused(format!("manager=yarn needs {name}; put it on PATH, or set {home}{or}")))
}

impl Master {
    pub fn find(settings: &YarnSettings, context: &Context) -> Result<Self, Error> {
        let classpath = match &settings.classpath {
            Some(given) => Classpath::Given(given.clone()),
            None => Classpath::PrintedBy(installed("hadoop", "HADOOP_HOME", " or yarn.classpath")?),
        };
        let jar = settings.jar.clone().unwrap_or_else(|| context.binary.with_file_name("gpudeck-yarn-master.jar"));
        if !jar.is_file() {
            return Err(Error::refused(format!(
                "manager=yarn needs {}; build it with `gpudeck jar yarn-master`, or set yarn.masterJar",
                jar.display()
            )));
        }
        Ok(Self {
            folder: context.folder.clone(),
            java: installed("java", "JAVA_HOME", "")?,
            jar,
            classpath,
            child: None,
        })
    }

    /// The lock, unless a master holds it.
    fn lock(&self) -> Result<Option<File>, String> {
        let path = self.folder.join(LOCK);
        let attempt = || -> io::Result<_> {
            let file = File::options().read(true).append(true).create(true).open(&path)?;
            match file.try_lock() {
                Ok(()) => Ok(Some(file)),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(error),
            }
        };
        attempt().map_err(|error| format!("cannot lock {}: {error}", path.display()))
    }

    pub fn is_running(&mut self) -> Result<bool, String> {
        self.child.take_if(|child| !matches!(child.try_wait(), Ok(None)));
        Ok(self.child.is_some() || self.lock()?.is_none())
    }

    pub fn start(&mut self) -> Result<(), String> {
        let classpath = match &self.classpath {
            Classpath::Given(given) => given.clone(),
            Classpath::PrintedBy(hadoop) => {
                let mut command = Command::new(hadoop);
                command.arg("classpath");
                program::output(command, "", CALL_LIMIT).map_err(|failure| failure.message)?
            }
        };
        let Some(lock) = self.lock()? else { return Ok(()) };
        let spawn = || {
            let log = File::create(self.folder.join(LOG))?;
            let mut command = Command::new(&self.java);
            command.args(["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp"]);
            command.arg(format!("{}:{}", self.jar.display(), classpath.trim()));
            command.arg("gpudeck.yarn.Main").arg(&self.folder).current_dir(&self.folder).process_group(0);
            // As its standard input, the lock is held for exactly as long as the master lives.
            command.stdin(lock).stdout(log.try_clone()?).stderr(log).spawn()
        };
        self.child = Some(spawn().map_err(|error| format!("cannot start {}: {error}", self.java.display()))?);
        Ok(())
    }

    pub fn failure(&self) -> String {
        let log = self.folder.join(LOG);
        format!("the YARN master failed: {}; see {}", crate::manager::cluster::file_tail(&log), log.display())
    }
}
