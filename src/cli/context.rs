//! What every command is given: its home, its settings and the way to its core.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use clap::Args;

use super::{Outcome, out};
use crate::api::Command;
use crate::config::{Config, Home, Sources, read_text, sharing};
use crate::link::TOKEN_VARIABLE;
use crate::model::check::Findings;
use crate::model::text::some_of;
use crate::model::{Error, ErrorKind, Role};
use crate::server::{self, token_file};
use crate::source::Source;
use crate::source::core::Client;

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Settings and core")]
pub struct Shared {
    /// Read this TOML file in place of config.toml
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Read a Spark properties file, such as spark-defaults.conf
    #[arg(long, global = true, value_name = "FILE")]
    properties_file: Option<PathBuf>,
    /// Set one key
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    conf: Vec<String>,
    /// Use the core at this address, such as https://box:7411
    #[arg(long, global = true, value_name = "URL")]
    connect: Option<String>,
    /// A file that holds a token from `gpudeck core token` [or set GPUDECK_TOKEN]
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

/// For a command with headings of its own, which clap would put after that of the `Shared` options.
pub trait SharedOptionsLast {
    fn shared_options_last(self) -> Self;
}

impl SharedOptionsLast for clap::Command {
    fn shared_options_last(self) -> Self {
        let shared: Vec<_> =
            self.get_arguments().filter(|arg| arg.is_global_set()).map(|arg| arg.get_id().clone()).collect();
        // An option that is changed moves to the end.
        shared.iter().fold(self, |command, id| command.mut_arg(id, |arg| arg))
    }
}

pub struct Context {
    pub home: Home,
    pub sources: Sources,
    pub connect: Option<String>,
    token_file: Option<PathBuf>,
}

impl Context {
    pub fn new(shared: Shared) -> Result<Self, Error> {
        let Shared { config, properties_file, conf, connect, token_file } = shared;
        let sources = Sources { config, properties_file, conf };
        // A container may have no home, and a client of another host's core needs none.
        let home = sharing::find_home(&sources)
            .or_else(|error| connect.as_ref().map(|_| Home::at(Path::new("/"))).ok_or(error))?;
        Ok(Self { home, sources, connect, token_file })
    }

    pub fn is_shared(&self) -> bool {
        sharing::is_shared(&self.sources, &self.home)
    }

    /// Where the console's settings, keys and themes are. A shared core's users each have their own.
    pub fn preferences(&self) -> Home {
        self.is_shared().then(Home::personal).and_then(Result::ok).unwrap_or_else(|| self.home.clone())
    }

    /// The same flags, for a core in another folder.
    pub fn with_home(&self, home: Home) -> Self {
        Self { home, sources: self.sources.clone(), connect: None, token_file: None }
    }

    pub fn on_this_host(&self, command: &str) -> Result<&Self, Error> {
        match self.connect {
            Some(_) => Err(Error::refused(format!("`gpudeck {command}` acts on this host, and takes no --connect"))),
            None => Ok(self),
        }
    }

    /// The settings that this command was given.
    pub fn config(&self) -> Result<Config, Error> {
        Config::load(&self.sources, &self.home)
    }

    /// As `config`, but a running core's file that has since been edited badly gives the values that are right.
    /// Beside a shared core, they are the user's own.
    pub fn usable_config(&self) -> Result<Config, Error> {
        if self.is_shared() {
            return Config::load(&self.sources, &self.preferences());
        }
        match self.config() {
            Err(_) if self.core_has_older_files() => {
                Config::load(&self.own_flags(), &self.home)?;
                Ok(Config::examine(&self.sources, &self.home, &mut Findings::default()))
            }
            loaded => loaded,
        }
    }

    /// This command's flags, without `config.toml` or any other file that the home's core was started with.
    fn own_flags(&self) -> Sources {
        let Sources { mut config, mut properties_file, conf } = self.sources.clone();
        if self.connect.is_none() && (config.is_some() || properties_file.is_some()) {
            let of_core = server::flags(&self.home).files(&self.home);
            let is_the_cores = |file: &mut PathBuf| {
                file.canonicalize()
                    .is_ok_and(|file| of_core.iter().flat_map(|it| it.canonicalize()).any(|it| it == file))
            };
            config.take_if(is_the_cores);
            properties_file.take_if(is_the_cores);
        }
        Sources { config: config.or(Some("/dev/null".into())), properties_file, conf }
    }

    /// The settings that this command's own flags give, which a running core must share.
    pub fn flag_settings(&self) -> Result<BTreeMap<String, String>, Error> {
        if self.sources == Sources::default() {
            return Ok(BTreeMap::new());
        }
        self.usable_config()?;
        Ok(Config::examine(&self.own_flags(), &self.home, &mut Findings::default()).given())
    }

    fn core_has_older_files(&self) -> bool {
        self.connect.is_none()
            && self.sources.files(&self.home).iter().any(|file| self.home.is_newer_than_core(file))
            && self.home.socket_file().exists()
    }

    /// Says so if a restart would give the home's core other settings, or would be refused.
    pub async fn warn_if_settings_edited(&self) {
        if !self.core_has_older_files() || (!sharing::is_root() && self.is_shared()) {
            return;
        }
        let Ok(core) = async { self.client(Role::Viewer)?.status().await }.await else { return };
        let change = match Config::load(&server::flags(&self.home), &self.home).map(|config| config.given()) {
            Ok(edited) if edited == core.settings => return,
            Ok(edited) => {
                let mut keys: BTreeSet<&String> = edited.keys().chain(core.settings.keys()).collect();
                keys.retain(|&key| edited.get(key) != core.settings.get(key));
                format!("`gpudeck core reload` reads the new {}", some_of(keys.into_iter()))
            }
            Err(error) => format!("the edited ones would be refused: {error}"),
        };
        out::note(format_args!("gpudeck: the running core has the older settings; {change}"));
    }

    /// Starts nothing. `role` picks the token of this home's own core, if no other is given.
    pub fn client(&self, role: Role) -> Result<Client, Error> {
        let Some(url) = &self.connect else { return Client::local(&self.home) };
        let variable = std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty());
        let token = match (&self.token_file, variable) {
            (Some(file), _) => read_text(file)?,
            (None, Some(token)) => token,
            (None, None) => read_text(&token_file(&self.home, role)).map_err(|_| {
                let advice = format!("`gpudeck core token {role}` prints one on the core's host");
                Error::new(ErrorKind::Forbidden, format!("--connect needs --token-file or {TOKEN_VARIABLE}; {advice}"))
            })?,
        };
        Client::remote(url, &token)
    }

    /// A client whose core is known to share the settings of this command's flags.
    pub async fn core(&self, role: Role) -> Result<Client, Error> {
        let (client, flags) = (self.client(role)?, self.flag_settings()?);
        if !flags.is_empty() {
            Config::from_pairs(&client.status().await?.settings)?.conflicts(&flags)?;
        }
        Ok(client)
    }

    /// Has the core carry out a command, and prints what it did.
    pub async fn send_command(&self, command: Command) -> Outcome {
        out::line(self.core(Role::Operator).await?.act(command).await?.message).map(|()| 0)
    }
}
