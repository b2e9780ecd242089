//! A core that systemd runs: installing the shared one, and restarting any inside its unit.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::config::{Config, Home, Sources, sharing};
use crate::model::Error;

const UNIT_TEXT: &str = include_str!("../../deploy/gpudeck-shared.service");
const UNIT_FILE: &str = "/etc/systemd/system/gpudeck.service";
/// Root must not run a file that the user who built it can replace.
const BINARY: &str = "/usr/local/bin/gpudeck";

#[derive(Debug, PartialEq)]
pub struct Unit {
    pub name: String,
    /// Whether a user's service manager has it, and not the system's.
    is_users: bool,
}

fn has_systemd() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

impl Unit {
    /// The shared core's unit, if it is installed and `home` is the shared core's.
    pub fn shared(home: &Home) -> Option<Self> {
        let is_installed = *home == Home::system() && has_systemd() && Path::new(UNIT_FILE).exists();
        is_installed.then(|| Self { name: "gpudeck.service".into(), is_users: false })
    }

    /// The unit whose main process this is. A core that a cron job or a terminal started is in a unit too.
    pub fn of_process(pid: u32) -> Option<Self> {
        let unit = Self::in_cgroups(&fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?)?;
        let main = unit.systemctl(&["show", "--value", "--property=MainPID", &unit.name]).ok()?;
        (main == pid.to_string()).then_some(unit)
    }

    fn in_cgroups(memberships: &str) -> Option<Self> {
        let names = memberships.lines().find(|line| line.contains(".service"))?.split('/');
        let services: Vec<&str> = names.filter(|name| name.ends_with(".service")).collect();
        let is_users = services.len() > 1 && services[0].starts_with("user@");
        Some(Self { name: services.last()?.to_string(), is_users })
    }

    fn systemctl(&self, arguments: &[&str]) -> Result<String, Error> {
        let failed = |why: &str| Error::failed(format!("`systemctl {}` failed: {}", arguments.join(" "), why.trim()));
        let mut command = Command::new("systemctl");
        command.args(self.is_users.then_some("--user")).args(arguments).stdin(Stdio::inherit());
        let output = command.output().map_err(|error| failed(&error.to_string()))?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).trim().into()),
            false => Err(failed(&String::from_utf8_lossy(&output.stderr))),
        }
    }

    /// `action` is `start` or `restart`.
    pub fn control(&self, action: &str) -> Result<(), Error> {
        self.systemctl(&[action, &self.name]).map(drop)
    }

    /// The command that shows the core's log.
    pub fn journal(&self) -> String {
        format!("journalctl {}-u {}", if self.is_users { "--user " } else { "" }, self.name)
    }
}

/// Replaces a file in one step, so that a running program keeps its own.
fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<(), Error> {
    let folder = path.parent().unwrap_or(path);
    let write = || -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(mode)).and_then(|()| file.as_file().sync_all())?;
        file.persist(path).map(drop).map_err(|failed| failed.error)
    };
    write().map_err(|error| Error::refused(format!("cannot write {}: {error}", path.display())))
}

/// Puts the program, the settings and, where systemd runs, the unit in place.
pub fn install() -> Result<(), Error> {
    sharing::require_root("install a shared core")?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let (home, line) = (Home::system(), format!("{} = true", sharing::KEY));
    let file = home.config_file();
    let with_sharing = Sources { conf: vec![line.clone()], ..Sources::default() };
    crate::device::survey(&Config::load(&with_sharing, &home)?)?;
    match sharing::setting(&Sources::default(), &home) {
        Some(true) => {}
        None if !file.exists() => {
            let text = format!("# `gpudeck settings --sample` prints every key.\n{line}\n");
            replace(&file, text.as_bytes(), 0o600)?;
        }
        // Where the key goes depends on the tables that the file has.
        _ => return Err(Error::refused(format!("set {line} in {}, which is there already", file.display()))),
    }
    replace(Path::new(BINARY), &fs::read("/proc/self/exe").map_err(Error::failed)?, 0o755)?;
    if has_systemd() {
        replace(Path::new(UNIT_FILE), UNIT_TEXT.as_bytes(), 0o644)?;
    }
    if let Some(unit) = Unit::shared(&home) {
        unit.systemctl(&["daemon-reload"])?;
        unit.control("enable")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_service_is_a_processs_unit() {
        let unit = |name: &str, is_users| Some(Unit { name: name.into(), is_users });
        for (memberships, wanted) in [
            ("0::/system.slice/gpudeck.service\n", unit("gpudeck.service", false)),
            ("3:cpu:/\n1:name=systemd:/system.slice/gpudeck.service/core\n", unit("gpudeck.service", false)),
            ("0::/user.slice/user-7.slice/user@7.service/app.slice/deck.service\n", unit("deck.service", true)),
            ("0::/user.slice/user-7.slice/session-4.scope\n", None),
        ] {
            assert_eq!(Unit::in_cgroups(memberships), wanted, "{memberships}");
        }
    }
}
