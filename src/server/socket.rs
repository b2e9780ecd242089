//! The core's socket and store as files, which a user or a cleaner of old files may delete.

use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::net::UnixListener;

use crate::config::Home;

/// How often the core looks whether its files are still there.
pub const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// A file that the core has open, and the path that it had then.
#[derive(Clone)]
pub struct OpenFile {
    path: PathBuf,
    inode: u64,
}

impl OpenFile {
    pub fn at(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), inode: path.metadata()?.ino() })
    }

    /// Whether the path leads to no file now, or to another. A file server that doesn't answer has deleted nothing.
    pub fn is_deleted(&self) -> bool {
        match self.path.metadata() {
            Ok(file) => file.ino() != self.inode,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }
}

/// Only for the core that holds the home's lock.
pub fn bind(home: &Home, is_shared: bool) -> io::Result<UnixListener> {
    let socket = home.socket()?;
    // Left by a core that died.
    let _ = std::fs::remove_file(&socket.path);
    let listener = UnixListener::bind(&socket.path)?;
    if is_shared {
        std::fs::set_permissions(&socket.path, std::fs::Permissions::from_mode(0o666))?;
    }
    Ok(listener)
}

/// Serves `listener`, and a new one whenever the socket is deleted. A home whose `store` is gone is the next core's.
pub async fn keep_serving<F: Future>(
    mut listener: UnixListener,
    home: Home,
    is_shared: bool,
    store: OpenFile,
    serve: impl Fn(UnixListener) -> F,
) {
    loop {
        let rebound = async {
            loop {
                tokio::time::sleep(CHECK_INTERVAL).await;
                if home.socket_file().try_exists().is_ok_and(|exists| !exists) && !store.is_deleted() {
                    match bind(&home, is_shared) {
                        Ok(listener) => return listener,
                        Err(error) => tracing::warn!("the socket was deleted, and can't be made again: {error}"),
                    }
                }
            }
        };
        listener = tokio::select! {
            _ = serve(listener) => return,
            listener = rebound => listener,
        };
    }
}
