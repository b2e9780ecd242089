//! Every form: its fields, and the command that their values make.

use super::form::{FieldError, Form};
use crate::api::{Command, Program, Submission};
use crate::model::GPU;
use crate::tui::prelude::*;

fn allocation_help(model: &ViewModel) -> String {
    let dynamic = model.summary().dynamic_allocation.as_ref().map(|_| " Dynamic allocation may change that later.");
    format!("Executors now: {}.{}", model.executor_summary(), dynamic.unwrap_or_default())
}

pub fn request(model: &ViewModel) -> Form {
    let usual = model.summary().executor_shape.as_ref().map_or("as usual".into(), |shape| shape.count(GPU).to_string());
    let fields = [("How many", "1"), ("GPUs each", &usual)];
    Form::new("Request executors", "Request", &fields, allocation_help(model), |form| {
        Ok(Command::Request { count: form.number(0)?.unwrap_or(1), gpus: form.number(1)? })
    })
}

pub fn target(model: &ViewModel) -> Form {
    let help = allocation_help(model) + " A lower target withdraws requests and retires idle executors.";
    Form::new("Set the target", "Set", &[("Executors", "how many in all")], help, |form| {
        Ok(Command::Target { count: form.required_number(0)? })
    })
}

/// `work` is the job, or one of its tasks.
pub fn priority(work: &Item, model: &ViewModel) -> Form {
    let id = work.work_id().unwrap_or_default();
    let job = model.find_task(id).map_or(id, |task| &task.job).to_owned();
    let current = model.find_job(&job).and_then(|job| job.priority).map(|priority| format!("It is {priority} now. "));
    let help = current.unwrap_or_default() + "Higher goes first.";
    Form::new(&format!("Priority of job {job}"), "Set", &[("Priority", "a whole number")], help, move |form| {
        Ok(Command::Prioritise { id: job.clone(), priority: form.required_number(0)? })
    })
}

pub fn submit() -> Form {
    let fields = [
        ("Command", "python train.py --seed {}"),
        ("GPUs", "the default; or 2, 0.25, 1/3, 0"),
        ("Name", "from the command"),
        ("Array", "one task; or 1-100"),
        ("Priority", "0"),
        ("After", "nothing; or 12, 13.4"),
        ("Retries", "0"),
        ("Time limit", "none; or 2h"),
    ];
    let help = "It runs with the console's directory and environment, and no shell.".into();
    Form::new("Submit a job", "Submit", &fields, help, |form| Ok(Command::Submit(Box::new(submission(form)?))))
}

fn submission(form: &Form) -> Result<Submission, FieldError> {
    let line = form.text(0).ok_or((0, "give a command to run".to_owned()))?;
    let args = shlex::split(line).ok_or((0, "a quote is not closed".to_owned()))?;
    let bare = |arg: &&String| ["|", "||", "&&", ";", ">", ">>", "<", "&", "2>&1"].contains(&arg.as_str());
    if let Some(operator) = args.iter().filter(bare).find(|arg| line.split_whitespace().any(|word| word == *arg)) {
        return Err((0, format!("{operator} needs a shell; write sh -c '…'")));
    }
    let after = form.text(5).unwrap_or("").split([',', ' ']).filter(|id| !id.is_empty()).map(str::parse);
    let limit = form.parsed::<humantime::Duration>(7)?;
    Ok(Submission {
        program: Program::here(args.into_iter().map(Into::into)).map_err(|error| (0, error.to_string()))?,
        resources: form.parsed(1)?.map(|amount| (GPU.to_owned(), amount)).into_iter().collect(),
        name: form.parsed(2)?,
        array: form.parsed(3)?,
        priority: form.number(4)?.unwrap_or(0),
        after: after.collect::<Result<_, _>>().map_err(|error| (5, error))?,
        retries: form.number(6)?.unwrap_or(0),
        time_limit_ms: limit.map(|limit| u64::try_from(limit.as_millis()).unwrap_or(u64::MAX)),
        ..Submission::default()
    })
}
