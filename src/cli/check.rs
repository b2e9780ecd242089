//! `check`, `discover` and `settings`: what can be known with nothing started.

use clap::Args;

use super::{Context, Outcome};
use crate::config::{Config, Sources};
use crate::model::Fault;

impl Context {
    fn sources(&self) -> Sources {
        let given = self.settings.clone();
        Sources { config: given.config, properties_file: given.properties_file, conf: given.conf }
    }

    /// The settings that this command was given.
    pub fn config(&self) -> Result<Config, Fault> {
        Config::load(&self.sources(), &self.home)
    }
}

#[derive(Args)]
pub struct CheckArgs {}
#[derive(Args)]
pub struct DiscoverArgs {}
#[derive(Args)]
pub struct ListArgs {}

pub fn check(_args: CheckArgs, _context: &Context) -> Outcome {
    Err(Fault::refused("check is not built yet"))
}
pub fn discover(_args: DiscoverArgs, _context: &Context) -> Outcome {
    Err(Fault::refused("discover is not built yet"))
}
pub fn list(_args: ListArgs, _context: &Context) -> Outcome {
    Err(Fault::refused("settings is not built yet"))
}
