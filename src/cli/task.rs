//! `run` and `submit`: from task options to a submission.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;

use super::survival::Expectation;
use super::{Context, Outcome, block_on, launch, out, queue, visible_devices};
use crate::api::{Command, OsText, Program, Reply, Submission, limits};
use crate::executor::run_client;
use crate::model::{Amount, Code, Cores, Error, ErrorKind, GPU, Indices, Role, TaskSelector};
use crate::source::core::Client;

/// What `run` returns for an error of its own.
const OWN_ERROR: u8 = 125;
/// How long `submit` asks again after an answer was lost.
const RESEND_TIMEOUT: Duration = Duration::from_secs(300);
const RESEND_INTERVAL: Duration = Duration::from_millis(100);
/// Leaves room in a request for the quoting and the environment.
const LINES_SIZE: usize = limits::REQUEST / 2;

#[derive(Args)]
struct TaskArgs {
    /// GPUs for each task: 2, 1, 0.25, 1/3 or 0 [default: task.resource.gpu.amount, else 1]
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    gpus: Option<Amount>,
    /// Cores for each task
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    cpus: Option<Cores>,
    /// A limit on each task's main memory, as in 32G
    #[arg(long, value_name = "SIZE", value_parser = crate::model::size::parse)]
    mem: Option<u64>,
    /// Another resource, as in fpga=1
    #[arg(long, value_name = "NAME=AMOUNT", value_parser = resource)]
    resource: Vec<(String, Amount)>,
    /// The name to show [default: the command's]
    #[arg(long)]
    name: Option<String>,
    /// Set a variable. NAME alone passes on its present value, which matters in a container
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Higher goes first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Start only after these jobs or tasks have succeeded
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    after: Vec<TaskSelector>,
    /// Run a task that fails up to this many more times
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// Stop each task after this long, as in 90s, 30m or 2h
    #[arg(long, value_name = "TIME", value_parser = time_limit)]
    time_limit: Option<Duration>,
    /// Queue it though nothing could ever run it
    #[arg(long)]
    force: bool,
    /// The command and its arguments. No shell reads them
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck run -- python train.py
  gpudeck run --gpus 1/4 -- python              a prompt on a quarter of a GPU
  gpudeck run --gpus 4 --time-limit 2h -- torchrun --nproc-per-node 4 train.py

Exits with the command's code, with 128 plus the signal that ended it, or with 125 for an error of its own.")]
pub struct RunArgs {
    #[command(flatten)]
    task: TaskArgs,
}

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck submit --gpus 4 --name finetune -- python finetune.py
  gpudeck submit --gpus 1/2 --array 1-500 -- python trial.py --seed {}
  gpudeck submit --each-line rates.txt --wait -- python train.py --lr {}
  gpudeck submit --after 12 --gpus 0 -- ./report.sh")]
pub struct SubmitArgs {
    #[command(flatten)]
    task: TaskArgs,
    /// One task for each index: 1-100, 0,5,9 or 0-90:10. {} in an argument stands for the index
    #[arg(long, value_name = "RANGE")]
    array: Option<Indices>,
    /// One task for each line that is not blank; - reads standard input. {} stands for the line
    #[arg(long, value_name = "FILE", conflicts_with = "array")]
    each_line: Option<PathBuf>,
    /// Then wait for the job, and exit with 1 unless every task succeeds
    #[arg(long)]
    wait: bool,
}

fn resource(text: &str) -> Result<(String, Amount), String> {
    let (name, amount) = text.split_once('=').ok_or("write NAME=AMOUNT, as in fpga=1")?;
    crate::config::resource_name(name)?;
    Ok((name.into(), amount.parse()?))
}

fn time_limit(text: &str) -> Result<Duration, String> {
    let limit = humantime::parse_duration(text).ok().filter(|limit| limit.as_millis() > 0);
    limit.ok_or_else(|| "write a time with its unit, as in 90s, 30m, 2h or 1d12h".into())
}

fn variable(text: OsString) -> Result<OsText, Error> {
    if text.as_encoded_bytes().contains(&b'=') {
        return Ok(OsText(text));
    }
    let value = std::env::var_os(&text).ok_or_else(|| {
        Error::refused(format!("--env {0}: it is not set here; write --env {0}=VALUE", text.display()))
    })?;
    Ok(OsText::variable(text, value))
}

impl TaskArgs {
    fn submission(self, context: &Context) -> Result<Submission, Error> {
        let program = Program::here(self.command)
            .map_err(|error| Error::refused(format!("the working directory can't be used: {error}")))?;
        let amounts = self.resource.into_iter().chain(self.gpus.map(|gpus| (GPU.into(), gpus)));
        let mut submission = Submission {
            program: Program { env: self.env.into_iter().map(variable).collect::<Result<_, Error>>()?, ..program },
            name: self.name,
            cpus: self.cpus,
            memory: self.mem.unwrap_or(0),
            priority: self.priority,
            after: self.after,
            retries: self.retries,
            time_limit_ms: self.time_limit.map(|limit| limit.as_millis().try_into().unwrap_or(u64::MAX)),
            force: self.force,
            settings: context.flag_settings()?,
            ..Submission::default()
        };
        if submission.program.env.iter().any(OsText::is_token) {
            return Err(Error::refused("--env: a token is never passed to a task; give the task a --token-file"));
        }
        for (name, amount) in amounts {
            if let Some(other) = submission.resources.insert(name.clone(), amount).filter(|&other| other != amount) {
                return Err(Error::refused(format!("the amount of {name} is given twice: {other} and {amount}")));
            }
        }
        visible_devices::check_env_flags(&submission)?;
        Ok(submission)
    }
}

/// The lines that are not blank, without the space around them.
fn lines(path: &Path) -> Result<Vec<String>, Error> {
    let refuse = |why: &dyn std::fmt::Display| Error::refused(format!("--each-line {}: {why}", path.display()));
    let file: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(std::fs::File::open(path).map_err(|error| refuse(&error))?),
    };
    let mut bytes = Vec::new();
    file.take(LINES_SIZE as u64 + 1).read_to_end(&mut bytes).map_err(|error| refuse(&error))?;
    if bytes.len() > LINES_SIZE {
        return Err(refuse(&format!("it is larger than the limit of {} MiB; split it", LINES_SIZE >> 20)));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if let Some(at) = text.find(|c: char| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
        let line = text[..at].matches('\n').count() + 1;
        return Err(refuse(&format!("line {line} is not UTF-8 text; save the file as UTF-8")));
    }
    // Files that were joined with `cat` have a byte order mark at the start of each part.
    let trimmed =
        text.split(['\n', '\r']).map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'));
    let lines: Vec<String> = trimmed.filter(|line| !line.is_empty()).map(Into::into).collect();
    if lines.is_empty() { Err(refuse(&"it has no lines")) } else { Ok(lines) }
}

/// The command may yet be made by an earlier job, or exist where the task runs, so this is no refusal.
fn warn_if_command_missing(program: &Program) {
    let Some(OsText(name)) = program.args.first().filter(|_| program.env.is_empty()) else { return };
    if !name.to_string_lossy().contains("{}") && which::which(name).is_err() {
        out::note(format_args!(
            "gpudeck: {} is not a command here; the job fails unless it is one where it runs",
            name.display()
        ));
    }
}

async fn start_core(context: &Context, expectation: Expectation) -> Result<(), Error> {
    launch::ensure(context, expectation, &visible_devices::set_for_this_command()).await.map(drop)
}

/// Says where the core differs from what the user has set. With no core, says nothing.
async fn print_notices(no_gpu: bool, context: &Context) {
    context.warn_if_settings_edited().await;
    visible_devices::warn_if_overridden(no_gpu, context).await;
}

/// Sends a submission until its fate is known. Its key keeps a second sending from queuing a second job.
async fn deliver(
    submission: Submission,
    expectation: Expectation,
    context: &Context,
) -> Result<(Client, Reply), Error> {
    let mut key = [0; 16];
    getrandom::fill(&mut key).map_err(Error::failed)?;
    let key = Some(format!("{:032x}", u128::from_le_bytes(key)));
    let command = Command::Submit(Submission { key, ..submission }.into());
    let send = async || {
        let client = context.client(Role::Operator)?;
        client.post::<Reply>("commands", &command).await.map(|reply| (client, reply))
    };
    let in_doubt = |error: Error| {
        let message =
            format!("{error}; the job may have been queued, so see `gpudeck snapshot` before submitting it again");
        Error::unreachable(message).with_code(Code::NoAnswer)
    };
    let mut lost_at: Option<Instant> = None;
    loop {
        let sent = match send().await {
            Err(error) if error.code == Code::NoCore && context.connect.is_none() => {
                match start_core(context, expectation).await {
                    Ok(()) => send().await,
                    Err(error) => return Err(if lost_at.is_some() { in_doubt(error) } else { error }),
                }
            }
            sent => sent,
        };
        let Err(error) = sent else { return sent };
        match lost_at {
            None if [Code::NoAnswer, Code::CoreStopping].contains(&error.code) => lost_at = Some(Instant::now()),
            Some(lost_at) if error.kind == ErrorKind::Unreachable => {
                if lost_at.elapsed() > RESEND_TIMEOUT {
                    return Err(in_doubt(error));
                }
            }
            _ => return Err(error),
        }
        tokio::time::sleep(RESEND_INTERVAL).await;
    }
}

pub async fn submit(args: SubmitArgs, context: &Context) -> Outcome {
    let lines = args.each_line.as_deref().map(lines).transpose()?;
    let submission = Submission { array: args.array, lines, ..args.task.submission(context)? };
    let (program, no_gpu) = (submission.program.clone(), visible_devices::asks_for_no_gpu(&submission));
    let expectation = if args.wait { Expectation::LastsForThisCommand } else { Expectation::Outlives };
    let (client, reply) = deliver(submission, expectation, context).await?;
    reply.ids.iter().try_for_each(out::line)?;
    warn_if_command_missing(&program);
    print_notices(no_gpu, context).await;
    if !args.wait {
        return Ok(0);
    }
    queue::follow(&client, reply.ids.iter().filter_map(|id| id.parse().ok()).collect()).await
}

pub fn run(args: RunArgs, context: &Context) -> u8 {
    let attempt = || -> Result<run_client::Finish, Error> {
        if args.task.retries > 0 {
            return Err(Error::refused("`run` starts its command once; use `submit --retries N --wait`"));
        }
        let submission = args.task.submission(context.on_this_host("run")?)?;
        let no_gpu = visible_devices::asks_for_no_gpu(&submission);
        let run = run_client::Run::new(context.home.clone(), submission);
        let run = run.map_err(|error| Error::failed(format!("cannot fork: {error}")))?;
        let start_core = async || {
            start_core(context, Expectation::LastsForThisCommand).await?;
            print_notices(no_gpu, context).await;
            Ok(())
        };
        block_on(async {
            print_notices(no_gpu, context).await;
            run.finish(start_core, &|task, reason| out::note(format_args!("gpudeck: task {task} waits: {reason}")))
                .await
        })
    };
    attempt().inspect_err(super::print_error).map_or(OWN_ERROR, |finish| {
        finish.reason.iter().for_each(|reason| out::note(format_args!("gpudeck: {reason}")));
        finish.code as u8
    })
}
