//! Whether a core is shared, with whom, and where users find it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::sources::Written;
use super::{Home, Sources, Values};
use crate::model::Error;
use crate::model::check::Findings;

pub const KEY: &str = "core.shared";

/// Each list has names and `@groups`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sharing {
    /// `None` for every account.
    pub users: Option<Vec<String>>,
    pub admins: Vec<String>,
}

impl Sharing {
    pub(super) fn read(values: &Values, is_local: bool, findings: &mut Findings) -> Option<Self> {
        let list = |key: &str| -> Option<Vec<String>> {
            let words = values.text(key).map(|_| values.words(key))?;
            Some(words.iter().flat_map(|word| word.split_terminator(',')).map(|name| name.trim().into()).collect())
        };
        if !values.or_default::<bool>(KEY) {
            return None;
        }
        if !is_local {
            let why = format!(
                "{KEY} needs manager = local: a cluster starts every executor as one account, so no task could run as its \
                 submitter; give each user a private core there, and let the cluster share its GPUs"
            );
            findings.refuse("setting-invalid", why);
        }
        Some(Self { users: list("core.users"), admins: list("core.admins").unwrap_or_default() })
    }
}

/// Left by a shared core, for the users who can't read its settings.
fn marker(home: &Home) -> PathBuf {
    home.state.join("shared")
}

/// What the settings say of `core.shared`, if they can be read and say anything.
pub fn setting(sources: &Sources, home: &Home) -> Option<bool> {
    let entries = sources.entries(home, &mut Findings::default());
    match &entries.iter().rfind(|entry| entry.key == KEY)?.value {
        Written::Text(text) => text.trim().to_lowercase().parse().ok(),
        Written::List(_) => None,
    }
}

/// A flag can ask for a shared core, but can't make one private.
pub fn is_shared(sources: &Sources, home: &Home) -> bool {
    let is_set_up = setting(&Sources::default(), home).unwrap_or_else(|| marker(home).exists());
    is_set_up || (*sources != Sources::default() && setting(sources, home) == Some(true))
}

/// `GPUDECK_HOME`, else the host's shared core where one is set up, else the user's own folders.
pub fn find_home(sources: &Sources) -> Result<Home, Error> {
    match Home::from_variable()? {
        Some(home) => Ok(home),
        None if is_shared(sources, &Home::system()) => Ok(Home::system()),
        None => Home::personal(),
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn require_root(what: &str) -> Result<(), Error> {
    if is_root() { Ok(()) } else { Err(Error::refused(format!("only root may {what}"))) }
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Refuses a home that a shared core can't trust, or that its users would not find.
pub fn check_home(sources: &Sources, home: &Home) -> Result<(), Error> {
    require_root("start a shared core")?;
    if home.config != home.state && *home != Home::system() {
        let advice = "no other user would find the core; run `gpudeck core install`";
        return Err(Error::refused(format!("with {KEY} in {}, {advice}", home.config_file().display())));
    }
    let refuse =
        |path: &Path, what: &str| Err(Error::refused(format!("for a shared core, {} must {what}", path.display())));
    // Settings name scripts that root runs.
    for path in sources.files(home) {
        if path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o022 != 0) {
            return refuse(&path, "be writable by root alone");
        }
    }
    // Another account's store would have its waiting jobs run as root.
    for path in sources.files(home).into_iter().chain([home.state.clone()]).chain(entries(&home.state)) {
        if [path.metadata(), path.symlink_metadata()].into_iter().flatten().any(|file| file.uid() != 0) {
            return refuse(&path, "belong to root");
        }
    }
    Ok(())
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn open_to_users(sources: &Sources, home: &Home) -> io::Result<()> {
    // A store that was restored from a copy may be readable by all.
    for path in entries(&home.state) {
        let Ok(file) = path.symlink_metadata() else { continue };
        let is_setting = sources.files(home).contains(&path) || path.extension().is_some_and(|end| end == "toml");
        if !file.is_symlink() && !is_setting {
            set_mode(&path, file.mode() & 0o700)?;
        }
    }
    if home.run != home.state {
        fs::create_dir_all(&home.run).and_then(|()| set_mode(&home.run, 0o755))?;
    }
    if !marker(home).exists() {
        fs::write(marker(home), "")?;
    }
    set_mode(&home.state, 0o711)
}

/// Lets every user reach the socket's place and nothing else, or takes that back for a private core. To be called with
/// the home's lock held.
pub fn prepare_home(sources: &Sources, home: &Home) -> Result<(), Error> {
    let place = home.state.display();
    let prepared = match setting(sources, home) {
        Some(true) => check_home(sources, home).map(|()| open_to_users(sources, home))?,
        _ if *home == Home::system() => {
            let file = home.config_file();
            return Err(Error::refused(format!("{place} is for a shared core; set {KEY} in {}", file.display())));
        }
        _ if !marker(home).exists() => Ok(()),
        Some(false) => set_mode(&home.state, 0o700).and_then(|()| fs::remove_file(marker(home))),
        None => return Err(Error::refused(format!("{place} has had a shared core; set {KEY} to true or to false"))),
    };
    prepared.map_err(|error| Error::refused(format!("cannot use {place}: {error}")))
}
