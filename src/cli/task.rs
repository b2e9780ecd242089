//! `run` and `submit`: from task options to a submission.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use clap::Args;
use nix::sys::signal::Signal;

use super::batch::BatchArgs;
use super::context::SharedOptionsLast;
use super::pace::{Array, PaceArgs};
use super::placement::PlacementArgs;
use super::survival::Expectation;
use super::sweep::{self, SweepArgs};
use super::{Context, Outcome, block_on, git, launch, out, queue, script, visible_devices};
use crate::api::{Command, OsText, Program, Reply, Submission};
use crate::executor::run_client;
use crate::model::{Amount, Code, Cores, Error, ErrorKind, GPU, Role, TaskSelector, WarningSignal};
use crate::source::core::Client;

/// What `run` returns for an error of its own.
const OWN_ERROR: u8 = 125;
/// How long `submit` asks again after an answer was lost.
const RESEND_TIMEOUT: Duration = Duration::from_secs(300);
const RESEND_INTERVAL: Duration = Duration::from_millis(100);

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
    #[arg(long, value_name = "NAME=AMOUNT", value_parser = resource, help_heading = "Placement")]
    resource: Vec<(String, Amount)>,
    /// The name to show [default: the command's]
    #[arg(long)]
    name: Option<String>,
    /// Set a variable. NAME alone passes on its present value, which matters in a container
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Higher goes first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true, help_heading = "Order")]
    priority: i32,
    /// Start only after these jobs or tasks have succeeded
    #[arg(long, value_name = "ID", value_delimiter = ',', help_heading = "Order")]
    after: Vec<TaskSelector>,
    /// Start only after these have ended, in any way
    #[arg(long, value_name = "ID", value_delimiter = ',', help_heading = "Order")]
    after_any: Vec<TaskSelector>,
    /// Run a task that fails up to this many more times
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Order")]
    retries: u32,
    /// Stop each task after this long, as in 90s, 30m, 2h or 1-12:00:00
    #[arg(long, value_name = "TIME", value_parser = time_limit)]
    time_limit: Option<Duration>,
    /// Send this signal so long before the time limit, as in USR1@60s
    #[arg(long, value_name = "NAME@TIME", value_parser = warning_signal)]
    signal: Option<WarningSignal>,
    #[command(flatten)]
    placement: PlacementArgs,
    /// Queue it though nothing could ever run it
    #[arg(long, help_heading = "Placement")]
    force: bool,
    /// The command and its arguments, which no shell reads
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck run -- python train.py
  gpudeck run --gpus 1/4 -- python              a prompt on a quarter of a GPU
  gpudeck run --gpus 4 --time-limit 2h -- torchrun --nproc-per-node 4 train.py

Exits with the command's code, with 128 plus the signal that ended it, or with 125 for an error of its own.")]
#[command(shared_options_last())]
pub struct RunArgs {
    #[command(flatten)]
    task: TaskArgs,
}

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck submit --gpus 4 --name finetune -- python finetune.py
  gpudeck submit --gpus 1/2 --array 1-500 -- python trial.py --seed {}
  gpudeck submit --grid lr=0.1,0.01 --grid seed=1..3 -- python train.py --lr {lr} --seed {seed}
  gpudeck submit job.sbatch                     a script with #SBATCH or #GPUDECK lines
  gpudeck submit --after 12 --gpus 0 -- ./report.sh")]
#[command(shared_options_last())]
pub struct SubmitArgs {
    #[command(flatten)]
    task: TaskArgs,
    /// One task for each index: 1-100, 0,5,9, 0-90:10, or 1-100%4 for 4 at once. {} in an argument stands for the index
    #[arg(long, value_name = "RANGE", help_heading = "Sweeps")]
    array: Option<Array>,
    #[command(flatten)]
    sweep: SweepArgs,
    #[command(flatten)]
    pace: PaceArgs,
    #[command(flatten)]
    batch: BatchArgs,
    /// Then wait for the job, and exit with 1 unless every task succeeds
    #[arg(long)]
    wait: bool,
}

fn resource(text: &str) -> Result<(String, Amount), String> {
    let (name, amount) = text.split_once('=').ok_or("write NAME=AMOUNT, as in fpga=1")?;
    crate::config::resource_name(name)?;
    Ok((name.into(), amount.parse()?))
}

pub fn time_limit(text: &str) -> Result<Duration, String> {
    let limit = humantime::parse_duration(text).ok().or_else(|| clock_span(text)).filter(|limit| limit.as_millis() > 0);
    limit.ok_or_else(|| "write a time with its unit, as in 90s, 30m, 2h or 1d12h, or as 02:00:00 or 1-12:00:00".into())
}

fn warning_signal(text: &str) -> Result<WarningSignal, String> {
    let (name, before) = text.split_once('@').unwrap_or((text, "60s"));
    let by_name = || format!("SIG{}", name.to_uppercase().trim_start_matches("SIG")).parse::<Signal>();
    let signal = name.parse::<i32>().map_or_else(|_| by_name(), Signal::try_from);
    let signal = signal.map_err(|_| format!("{name} is not a signal; write USR1@60s"))?;
    let before_ms = time_limit(before)?.as_millis().try_into().unwrap_or(u64::MAX);
    Ok(WarningSignal { number: signal as i32, before_ms })
}

/// Slurm's forms: `MM:SS`, `HH:MM:SS`, `D-HH`, `D-HH:MM` and `D-HH:MM:SS`.
fn clock_span(text: &str) -> Option<Duration> {
    let number = |digits: &str| digits.parse::<u32>().ok().map(u64::from);
    let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
    let parts = clock.split(':').map(number).collect::<Option<Vec<u64>>>()?;
    let (days, hours, minutes, seconds) = match (days, &parts[..]) {
        (None, &[minutes, seconds]) => ("0", 0, minutes, seconds),
        (Some(days), &[hours]) => (days, hours, 0, 0),
        (Some(days), &[hours, minutes]) => (days, hours, minutes, 0),
        (days, &[hours, minutes, seconds]) => (days.unwrap_or("0"), hours, minutes, seconds),
        _ => return None,
    };
    Some(Duration::from_secs(((number(days)? * 24 + hours) * 60 + minutes) * 60 + seconds))
}

pub fn variable(text: OsString) -> Result<OsText, Error> {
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
            after_any: self.after_any,
            retries: self.retries,
            time_limit_ms: self.time_limit.map(|limit| limit.as_millis().try_into().unwrap_or(u64::MAX)),
            constraints: self.placement.constraints(),
            signal: self.signal,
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

/// The command may yet be made by an earlier job, or exist where the task runs, so this is no refusal.
fn warn_if_command_missing(program: &Program) {
    let Some(OsText(name)) = program.args.first().filter(|_| program.env.is_empty() && program.script.is_none()) else {
        return;
    };
    let found = which::which_in(name, std::env::var_os("PATH"), program.directory.clone().unwrap_or_default().0);
    if !name.to_string_lossy().contains(program.placeholder.as_deref().unwrap_or("{")) && found.is_err() {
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
    let (args, script) = script::load(&args.task.command)?.map_or((args, None), |(args, script)| (args, Some(script)));
    let (dry_run, freeze) = (args.sweep.dry_run, args.batch.freeze);
    let mut submission = args.pace.apply(args.array, args.task.submission(context)?);
    submission.program.script = script;
    args.batch.apply(&mut submission)?;
    args.sweep.apply(&mut submission)?;
    if dry_run {
        return sweep::print_commands(&submission).map(|()| 0);
    }
    submission.git = git::state(&submission.program);
    let mut frozen = freeze.then(|| git::freeze(&mut submission.program)).transpose()?;
    if let Some(git) = &mut submission.git {
        git.frozen = freeze;
    }
    let (program, no_gpu) = (submission.program.clone(), visible_devices::asks_for_no_gpu(&submission));
    let expectation = if args.wait { Expectation::LastsForThisCommand } else { Expectation::Outlives };
    let delivered = deliver(submission, expectation, context).await;
    if let Some(copy) = &mut frozen {
        // With no answer, the job may have been queued all the same.
        copy.disable_cleanup(!delivered.as_ref().is_err_and(|error| error.code != Code::NoAnswer));
    }
    let (client, reply) = delivered?;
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
        let mut submission = args.task.submission(context.on_this_host("run")?)?;
        submission.git = git::state(&submission.program);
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

#[cfg(test)]
mod tests {
    #[test]
    fn times_take_slurms_forms() {
        let seconds = |text| super::time_limit(text).ok().map(|limit| limit.as_secs());
        let forms = ["90s", "10:30", "02:00:00", "1-12", "1-12:30", "1-12:00:01"];
        assert_eq!(forms.map(seconds), [90, 630, 7200, 129_600, 131_400, 129_601].map(Some));
        assert_eq!(["30", "0:00", "1:2:3:4", "-1:00", "1-"].map(seconds), [None; 5]);
    }
}
