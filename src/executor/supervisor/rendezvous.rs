//! The variables by which a task's processes find each other: PyTorch's, and torchrun's own defaults for its flags.

use std::ffi::OsStr;

use super::environment::Environment;
use crate::api::OsText;
use crate::link::Launch;
use crate::process::TASK;

const ADDRESS: &str = "MASTER_ADDR";
const PORT: &str = "MASTER_PORT";
/// Those that a submitter may set in gpudeck's place.
const DEFAULTED: [&str; 5] = [ADDRESS, PORT, "PET_MASTER_ADDR", "PET_MASTER_PORT", "PET_NPROC_PER_NODE"];

fn is_named(variable: &OsText, names: &[&str]) -> bool {
    variable.name_and_value().is_some_and(|(name, _)| names.iter().any(|wanted| name == *wanted))
}

/// Whether the submitter is itself part of a task.
pub fn is_from_a_task(inherited: &[OsText]) -> bool {
    inherited.iter().any(|variable| is_named(variable, &[TASK]))
}

pub fn drop_defaulted(variables: &mut Vec<OsText>) {
    variables.retain(|variable| !is_named(variable, &DEFAULTED));
}

pub fn variables(launch: &Launch, given: &Environment) -> Vec<(&'static str, Option<String>)> {
    let text = |name: &str| given.get(name).and_then(OsStr::to_str).map(String::from);
    let address = text(ADDRESS).unwrap_or("127.0.0.1".into());
    let port = text(PORT).or((launch.run.port != 0).then(|| launch.run.port.to_string()));
    let processes = launch.run.gpus().len().max(1).to_string();
    let defaults = [Some(address.clone()), port.clone(), Some(address), port, Some(processes)];
    DEFAULTED.into_iter().zip(defaults).filter(|(name, _)| given.get(name).is_none()).collect()
}
