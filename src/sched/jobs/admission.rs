//! Whether a submission is well formed and within the limits of size, and the job that it would be.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::api::{OsText, Submission, limits};
use crate::model::visibility::{CUDA, HIP, ROCR};
use crate::model::{
    Amount, Constraints, Cores, Counts, GPU, GitState, Indices, JobId, Needs, ProcessId, WarningSignal,
};
use crate::record::{Controls, GpuTime, JobHistory, JobRecord};
use crate::sched::context::Context;
use crate::sched::reason::Refusal;
use crate::sched::settings::Settings;

/// How much of a command a job's record keeps for show.
const COMMAND_SHOWN: usize = 400;

const MOST_GPU_IDS: usize = 256;

pub fn new_job(
    id: JobId,
    submission: &Submission,
    run_client: Option<ProcessId>,
    context: &Context,
) -> Result<JobHistory, Refusal> {
    check_limits(submission)?;
    let indices = indices(submission)?;
    let args: Vec<_> = submission.program.args.iter().map(|arg| arg.0.to_string_lossy()).collect();
    let program = || args[0].rsplit('/').next().unwrap_or_default().to_owned();
    let command = shlex::try_join(args.iter().map(AsRef::as_ref)).map_err(invalid)?;
    let longest = context.settings().policy.limits(submission.user.as_ref()).max_time;
    let record = JobRecord {
        id,
        name: shortened(submission.name.clone().unwrap_or_else(program), limits::NAME),
        command: shortened(command, COMMAND_SHOWN),
        needs: needs(submission, context.settings()),
        time_limit: submission.time_limit_ms.map(Duration::from_millis).or(longest),
        constraints: submission.constraints.clone(),
        signal: submission.signal,
        priority: submission.priority,
        retries: submission.retries,
        after: submission.after.clone(),
        controls: Controls {
            is_held: submission.hold,
            after_any: submission.after_any.clone(),
            max_concurrent: submission.max_concurrent,
            max_failures: submission.max_failures,
            failures_accepted: 0,
        },
        run_client,
        user: submission.user.clone(),
        key: submission.key.clone(),
        has_params: submission.program.sweep.is_some() || submission.lines.is_some(),
        git: submission.git.clone(),
        on_end: submission.on_end.clone(),
        on_end_of: submission.on_end_of,
        submitted_at: context.now(),
        ended_at: None,
        counts: Counts::default(),
        gpu_time: GpuTime::default(),
    };
    check_options(&record)?;
    check_placement(&record)?;
    check_variables(&submission.program.env, &record.needs)?;
    Ok(JobHistory { record, indices, outcomes: Vec::new() })
}

fn invalid(why: impl ToString) -> Refusal {
    Refusal::Invalid(why.to_string())
}

fn at_most(what: &'static str, size: usize, limit: usize) -> Result<(), Refusal> {
    if size > limit { Err(Refusal::TooLarge { what, size, limit }) } else { Ok(()) }
}

fn check_limits(submission: &Submission) -> Result<(), Refusal> {
    let program = &submission.program;
    if program.args.first().is_none_or(|command| command.0.is_empty()) {
        return Err(invalid("there is no command to run"));
    }
    let words = program.args.iter().chain(&program.inherited).chain(&program.env).map(|text| text.0.as_encoded_bytes());
    let size = words.clone().map(<[u8]>::len).sum();
    at_most("the size of the arguments and environment in bytes", size, limits::PROGRAM)?;
    let values = program.sweep.iter().flat_map(|sweep| sweep.names().chain(sweep.values()));
    for word in words.chain(submission.lines.iter().flatten().chain(values).map(String::as_bytes)) {
        at_most("the size of one argument, variable or line in bytes", word.len(), limits::ARGUMENT)?;
        if word.contains(&0) {
            return Err(invalid("an argument, variable or line has a NUL byte, which no command can be given"));
        }
    }
    if submission.git.as_ref().is_some_and(|git| !GitState::is_commit(&git.commit)) {
        return Err(invalid("the commit is not 40 or 64 hexadecimal digits"));
    }
    at_most(
        "the script's size in bytes",
        program.script.as_ref().map_or(0, |script| script.text.0.len()),
        limits::PROGRAM,
    )?;
    at_most("the --on-end command's size in bytes", submission.on_end.as_ref().map_or(0, String::len), limits::ON_END)?;
    at_most("the name's size in bytes", submission.name.as_ref().map_or(0, String::len), limits::NAME)?;
    at_most("the key's size in bytes", submission.key.as_ref().map_or(0, String::len), limits::KEY)
}

fn check_placement(job: &JobRecord) -> Result<(), Refusal> {
    let Constraints { gpu_memory, gpu_model, gpu_ids, host } = &job.constraints;
    at_most("the number of GPU ids", gpu_ids.len(), MOST_GPU_IDS)?;
    for text in gpu_model.iter().chain(host).chain(gpu_ids.iter().map(|id| &id.0)) {
        at_most("the size of a GPU's model or id, or of a host's name, in bytes", text.len(), limits::NAME)?;
    }
    if job.needs.gpus().is_zero() && (gpu_memory.is_some() || gpu_model.is_some() || !gpu_ids.is_empty()) {
        return Err(invalid(format!("a task with no GPU can't have {}", job.constraints)));
    }
    let is_in_time = |signal: WarningSignal| job.time_limit > Some(Duration::from_millis(signal.before_ms));
    match job.signal.is_none_or(is_in_time) {
        true => Ok(()),
        false => Err(invalid("--signal needs a time limit that is longer than its own time")),
    }
}

/// The options that a later command may change too.
pub fn check_options(job: &JobRecord) -> Result<(), Refusal> {
    if [job.controls.max_concurrent, job.controls.max_failures].contains(&Some(0)) {
        return Err(invalid("a limit on tasks at once or on failures is 1 or more"));
    }
    at_most("the name's size in bytes", job.name.len(), limits::NAME)?;
    at_most("the number of dependencies", job.after.len() + job.controls.after_any.len(), limits::DEPENDENCIES)?;
    at_most("the number of retries", job.retries as usize, limits::RETRIES as usize)
}

/// Refuses a named variable that the task would not get.
pub fn check_variables(variables: &[OsText], needs: &Needs) -> Result<(), Refusal> {
    for variable in variables {
        let not_a_pair = || invalid(format!("the variable {:?} is not NAME=value", variable.0));
        let (name, value) = variable.name_and_value().ok_or_else(not_a_pair)?;
        at_most("the size of one variable in bytes", variable.0.len(), limits::ARGUMENT)?;
        if variable.is_token() {
            return Err(invalid("a token is never passed to a task"));
        }
        let value = value.to_string_lossy().trim().to_lowercase();
        let names_a_gpu =
            value.starts_with(|c: char| c.is_ascii_digit()) || value.starts_with("gpu-") || value.starts_with("mig-");
        if [CUDA, ROCR, HIP].iter().any(|own| name == *own) && (names_a_gpu || !needs.gpus().is_zero()) {
            return Err(invalid(format!("{} can't be honoured: gpudeck chooses each task's GPUs", name.display())));
        }
    }
    Ok(())
}

fn indices(submission: &Submission) -> Result<Indices, Refusal> {
    let indices: Indices = match (&submission.array, &submission.lines, &submission.program.sweep) {
        (Some(array), None, None) => array.clone(),
        (None, Some(lines), None) => (0..lines.len() as u32).into(),
        (None, None, Some(sweep)) => {
            sweep.check().map_err(invalid)?;
            at_most("the number of tasks", sweep.size() as usize, limits::TASKS as usize)?;
            (0..sweep.size() as u32).into()
        }
        (None, None, None) => (0..1).into(),
        _ => return Err(invalid("a job has only one of an array, lines and a sweep")),
    };
    if indices.is_empty() {
        return Err(invalid("the job would have no tasks"));
    }
    at_most("the number of tasks", indices.len() as usize, limits::TASKS as usize).map(|()| indices)
}

fn needs(submission: &Submission, settings: &Settings) -> Needs {
    let mut resources = settings.task.resources.clone();
    let named: BTreeSet<_> = submission.constraints.gpu_ids.iter().collect();
    resources.extend((!named.is_empty()).then(|| (GPU.into(), Amount::whole(named.len() as u32))));
    resources.extend(submission.resources.clone());
    resources.retain(|_, amount| !amount.is_zero());
    let counted = settings.cores_counted || !resources.contains_key(GPU);
    let usual = if counted { Cores::ONE } else { Cores::NONE };
    let set = Some(settings.task.cores).filter(|&cores| cores > Cores::NONE);
    Needs { resources, cores: submission.cpus.or(set).unwrap_or(usual), memory: submission.memory }
}

fn shortened(mut text: String, most: usize) -> String {
    if text.len() > most {
        text.truncate(text.floor_char_boundary(most - 3));
        text.push_str("...");
    }
    text
}
