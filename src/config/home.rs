//! Where gpudeck keeps its files.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use crate::model::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home {
    /// Holds `config.toml`, `keys.toml` and `themes/`.
    pub config: PathBuf,
    /// Holds the database and the logs.
    pub state: PathBuf,
    /// Holds the socket.
    pub run: PathBuf,
}

/// A path to the core's socket that is short enough to bind or connect to, while this value lives.
#[derive(Debug)]
pub struct SocketPath {
    pub path: PathBuf,
    _folder: Option<File>,
}

impl Home {
    pub const VARIABLE: &str = "GPUDECK_HOME";
    const SOCKET: &str = "core.sock";

    pub fn from_variable() -> Result<Option<Self>, Error> {
        let Some(folder) = std::env::var_os(Self::VARIABLE).filter(|folder| !folder.is_empty()) else {
            return Ok(None);
        };
        let folder =
            std::path::absolute(folder).map_err(|error| Error::refused(format!("{}: {error}", Self::VARIABLE)))?;
        Ok(Some(Self::at(&folder)))
    }

    /// The folders of the host's shared core.
    pub fn system() -> Self {
        Self { config: "/etc/gpudeck".into(), state: "/var/lib/gpudeck".into(), run: "/run/gpudeck".into() }
    }

    /// The platform's usual folders for this user.
    pub fn personal() -> Result<Self, Error> {
        let usual = etcetera::choose_base_strategy()
            .map_err(|error| Error::refused(format!("{error}; set {}", Self::VARIABLE)))?;
        let state = usual.state_dir().unwrap_or_else(|| usual.data_dir()).join("gpudeck");
        Ok(Self { config: usual.config_dir().join("gpudeck"), run: state.clone(), state })
    }

    /// The home whose state is in `folder`.
    pub fn at(folder: &Path) -> Self {
        match Self::system() {
            system if system.state == folder => system,
            _ => Self { config: folder.into(), state: folder.into(), run: folder.into() },
        }
    }

    pub fn config_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    pub fn core_log(&self) -> PathBuf {
        self.state.join("core.log")
    }

    /// A running core holds it locked, and set its time before reading any settings.
    pub fn lock_file(&self) -> PathBuf {
        self.state.join("core.lock")
    }

    /// Whether the file has changed since the latest core started.
    pub fn is_newer_than_core(&self, file: &Path) -> bool {
        let changed = |path: &Path| path.metadata().ok().map(|file| (file.ctime(), file.ctime_nsec()));
        changed(file).is_some_and(|time| Some(time) >= changed(&self.lock_file()))
    }

    pub fn logs(&self) -> PathBuf {
        self.state.join("logs")
    }

    /// Where an executor or a `run` leaves its results if no core is there to take them.
    pub fn result_spool(&self, holder: &str) -> PathBuf {
        self.state.join("results").join(holder)
    }

    pub fn socket_file(&self) -> PathBuf {
        self.run.join(Self::SOCKET)
    }

    /// A socket's address holds 107 bytes, so a longer path goes through its open folder.
    pub fn socket(&self) -> io::Result<SocketPath> {
        let path = self.socket_file();
        if path.as_os_str().len() <= 107 {
            return Ok(SocketPath { path, _folder: None });
        }
        let folder = File::options().read(true).custom_flags(libc::O_PATH).open(&self.run)?;
        let path = format!("/proc/self/fd/{}/{}", folder.as_raw_fd(), Self::SOCKET).into();
        Ok(SocketPath { path, _folder: Some(folder) })
    }

    /// A folder of the state that only the owner can enter, made if it is missing.
    pub fn private(&self, name: &str) -> Result<PathBuf, Error> {
        let folder = self.state.join(name);
        match DirBuilder::new().recursive(true).mode(0o700).create(&folder) {
            Ok(()) => Ok(folder),
            Err(error) => {
                Err(Error::refused(format!("cannot make {}: {error}; check {}", folder.display(), Self::VARIABLE)))
            }
        }
    }
}
