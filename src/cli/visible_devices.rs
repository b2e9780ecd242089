//! What `run` and `submit` make of a `CUDA_VISIBLE_DEVICES`, or one of AMD's two variables, that the user set.

use std::path::PathBuf;

use super::{Context, out};
use crate::api::{OsText, Selection, Submission};
use crate::mirror::places::places;
use crate::model::visibility::{CUDA, HIP, ROCR};
use crate::model::{Address, Code, Error, GPU, Role};
use crate::source::Source;
use crate::{config, device, process};

const VARIABLES: [&str; 3] = [CUDA, ROCR, HIP];
const ADVICE: &str = "gpudeck chooses each task's GPUs. Ask for a number with --gpus; to keep the core to some \
                      cards, set worker.resource.gpu.addresses";

/// The variables that this process has, with their values.
fn inherited() -> impl Iterator<Item = (&'static str, String)> {
    VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?.to_string_lossy().into())))
}

pub fn asks_for_no_gpu(submission: &Submission) -> bool {
    submission.resources.get(GPU).is_some_and(|amount| amount.is_zero())
}

/// Refuses an `--env` that the task would not get.
pub fn check_env_flags(submission: &Submission) -> Result<(), Error> {
    for (name, value) in submission.program.env.iter().filter_map(OsText::name_and_value) {
        let changes_nothing = asks_for_no_gpu(submission) && device::visible(&value.to_string_lossy()).is_empty();
        if VARIABLES.iter().any(|variable| name == *variable) && !changes_nothing {
            return Err(Error::refused(format!("--env {} can't be honoured: {ADVICE}", name.display())));
        }
    }
    Ok(())
}

/// Whether these are the GPUs that gpudeck gave to the task that this command runs in.
fn is_tasks_own(listed: &[Address]) -> bool {
    let resources = std::env::var("GPUDECK_RESOURCES").ok().filter(|_| std::env::var_os(process::TASK).is_some());
    let Some(resources) = resources.and_then(|json| serde_json::from_str::<serde_json::Value>(&json).ok()) else {
        return false;
    };
    let own: Vec<Address> = serde_json::from_value(resources[GPU]["addresses"].clone()).unwrap_or_default();
    // Where CUDA's numbers differ from the driver's, a task gets UUIDs.
    listed.len() == own.len() && listed.iter().zip(&own).all(|(given, own)| given == own || given.0.starts_with("GPU-"))
}

/// Tells the user of each inherited variable that the task's GPUs may not agree with.
pub async fn warn_if_overridden(no_gpu: bool, context: &Context) {
    for (name, value) in inherited().filter(|(_, value)| !is_tasks_own(&device::visible(value))) {
        let overview = Selection { per_state: Some(0), history: Some(0), ..Selection::default() };
        let gpus: Vec<Address> = match async { context.client(Role::Operator)?.snapshot(overview).await }.await {
            Ok(all) => places(&all).filter(|place| place.resource == GPU).map(|gpu| gpu.address.clone()).collect(),
            Err(error) if error.code == Code::NoCore && context.connect.is_none() => return,
            Err(_) => Vec::new(),
        };
        let listed = device::visible(&value);
        let lists_every_gpu = !gpus.is_empty() && gpus.iter().all(|gpu| listed.contains(gpu));
        let agrees = if no_gpu { listed.is_empty() } else { lists_every_gpu };
        if !agrees {
            out::note(format_args!("gpudeck: {name}={value} is not passed on: {ADVICE}"));
        }
    }
}

/// Whether a shell's start-up file sets the variable. What a shell has exported can't be read from outside it.
fn is_in_shell_profile(name: &str) -> bool {
    let home = std::env::home_dir().unwrap_or_default();
    let own = [".profile", ".bash_profile", ".bashrc", ".zshenv", ".zprofile", ".zshrc", ".config/fish/config.fish"];
    let system = ["/etc/profile", "/etc/bash.bashrc", "/etc/bashrc"].map(PathBuf::from);
    let fragments = std::fs::read_dir("/etc/profile.d").into_iter().flatten().flatten().map(|entry| entry.path());
    let files = own.map(|file| home.join(file)).into_iter().chain(system).chain(fragments);
    let sets_it = |line: &str| line.split('#').next().is_some_and(|code| code.contains(name));
    files.filter_map(|file| config::read_text(&file).ok()).any(|text| text.lines().any(sets_it))
}

/// The variables that were set for this command alone, and so say nothing of a core that it starts. One that the whole
/// login has is a grant, and one on a host with no other sign of a GPU is all there is to go by.
pub fn set_for_this_command() -> Vec<&'static str> {
    let parent = std::os::unix::process::parent_id() as i32;
    let is_standing = |name: &str, value: &String| {
        parent == 0 || process::variable(parent, name).as_ref() == Some(value) || is_in_shell_profile(name)
    };
    let passing: Vec<_> = inherited().filter(|(name, value)| !is_standing(name, value)).map(|(name, _)| name).collect();
    if !passing.is_empty() && device::has_gpus() { passing } else { Vec::new() }
}
