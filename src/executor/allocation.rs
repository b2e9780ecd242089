//! What Slurm or Kubernetes really granted an executor, which may differ from what was asked for.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::api::OsText;
use crate::config::Config;
use crate::device::{self, Found};
use crate::model::{Address, Error, GPU, Reading, Shape};

/// Whether other people's processes belong on an executor's cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Exclusive,
    /// The manager hands out parts of cards: Slurm's shards or MPS, or Kubernetes' time slices.
    Shared,
}

impl Sharing {
    /// Leaves out the processes that would otherwise keep tasks off a shared card.
    pub fn filter(self, mut readings: BTreeMap<Address, Reading>) -> BTreeMap<Address, Reading> {
        if self == Self::Shared {
            for processes in readings.values_mut().filter_map(|reading| reading.processes.as_mut()) {
                processes.retain(|process| process.task.is_some());
            }
        }
        readings
    }
}

/// The devices of an executor whose manager isolates them. Its shape has the number of cards that were granted: more
/// than were asked for in an exclusive partition, and fewer where several time slices are of one card.
pub fn find(
    config: &Config,
    asked: &Shape,
    file: Option<&Path>,
    is_container: bool,
) -> Result<(Found, Sharing), Error> {
    if asked.count(GPU) == 0 {
        return Ok((device::find(config, Some(asked), file)?, Sharing::Exclusive));
    }
    let mut one_card = asked.clone();
    one_card.resources.insert(GPU.into(), 1);
    let mut found = device::find(config, Some(asked), file)
        .or_else(|too_few| device::find(config, Some(&one_card), file).map_err(|_| too_few))?;

    let visible = found.resources.get(GPU).map_or(0, Vec::len) as u32;
    let by_slurm = std::env::var("SLURM_GPUS_ON_NODE").ok().and_then(|count| count.parse().ok());
    let granted = asked.count(GPU).max(by_slurm.unwrap_or(0));
    found.shape.resources.insert(GPU.into(), granted.min(visible));
    if visible > granted {
        // The isolation leaks, so the core must choose cards that no other executor has.
        return Ok((found, Sharing::Exclusive));
    }
    // The manager chose these very cards. If it gives one to another executor too, it means to.
    found.cards.clear();
    found.visibility.cards.clear();
    // A container can't tell whether its cards are time-sliced, nor which of their processes are its own.
    let is_part = ["SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"]
        .iter()
        .any(|name| std::env::var_os(name).is_some());
    Ok((found, if is_container || is_part { Sharing::Shared } else { Sharing::Exclusive }))
}

/// Within a Slurm job, replaces the submitter's variables that belong to a job with this job's own.
pub fn apply_job_variables(inherited: &mut Vec<OsText>) {
    let Some(job) = std::env::var_os("SLURM_JOB_ID") else { return };
    if inherited.contains(&OsText::variable("SLURM_JOB_ID", job)) {
        return;
    }
    inherited.retain(|variable| !variable.name_and_value().is_some_and(|(name, _)| belongs_to_job(name)));
    let own = std::env::vars_os().filter(|(name, _)| belongs_to_job(name));
    inherited.extend(own.map(|(name, value)| OsText::variable(name, value)));
}

/// `SLURM_JWT` is the submitter's credential.
fn belongs_to_job(name: &OsStr) -> bool {
    let has_prefix =
        ["SLURM_", "SLURMD_", "CUDA_MPS_"].iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()));
    name == "TMPDIR" || (has_prefix && name != "SLURM_JWT")
}
