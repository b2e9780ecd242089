//! `logs`: a task's output, or that of each of a job's tasks.

mod display;
mod reader;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use clap::Args;

use super::queue::retry_while_unreachable;
use super::{Context, Outcome, out};
use crate::api::{Logged, Progress, WaitQuery};
use crate::model::{Error, Indices, JobId, Role, Stream, TaskId, TaskSelector};
use crate::source::core::Client;
use display::{Lines, Printer, escape_controls};
use reader::Reader;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// What `why` shows of a failed task's log.
const LAST_LINES: u64 = 10;
const LAST_BYTES: u64 = 64 << 10;
const LAST_LINE_LETTERS: usize = 500;

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck logs 12.7 --tail 20
  gpudeck logs 12 --follow           every task at once, each line with its id
  gpudeck logs 12.7 --stderr | grep Error

Standard output and standard error go to their own streams, in order. A file or pipe gets the exact bytes. A terminal
gets colours and progress bars, and any other escape sequence as text.")]
pub struct LogsArgs {
    /// A job or a task
    id: TaskSelector,
    /// Keep printing until it ends
    #[arg(long, short)]
    follow: bool,
    /// Start at the last N lines of each task
    #[arg(long, short = 'n', value_name = "N")]
    tail: Option<u64>,
    /// Print only its standard output
    #[arg(long, conflicts_with = "stderr")]
    stdout: bool,
    /// Print only its standard error, on standard output
    #[arg(long)]
    stderr: bool,
}

impl LogsArgs {
    fn streams(&self) -> &'static [Stream] {
        match (self.stdout, self.stderr) {
            (true, _) => &[Stream::Stdout],
            (_, true) => &[Stream::Stderr],
            _ => Stream::ALL,
        }
    }
}

/// One task's log on its way to this process's streams.
struct Replay<'a> {
    task: TaskId,
    reader: Reader<'a>,
    /// In the order of `Stream`.
    printers: [Printer; 2],
    /// Until the first look.
    tail: Option<u64>,
    has_printed: bool,
    has_warned: bool,
}

impl<'a> Replay<'a> {
    fn new(client: &'a Client, task: TaskId, args: &LogsArgs, label: Option<String>) -> Self {
        let targets = [Stream::Stdout, if args.stderr { Stream::Stdout } else { Stream::Stderr }];
        let printers = targets.map(|target| Printer::new(target, label.clone()));
        let reader = Reader::new(client, task, args.streams());
        Self { task, reader, printers, tail: args.tail, has_printed: false, has_warned: false }
    }

    /// Prints what is new, and says whether that is the end.
    async fn advance(&mut self) -> Result<bool, Error> {
        self.reader.refresh().await?;
        if let Some(lines) = self.tail.take() {
            self.reader.keep_last(lines, u64::MAX).await?;
        }
        while let Some((stream, bytes)) = self.reader.next().await? {
            self.printers[stream as usize].print(&bytes)?;
            self.has_printed = true;
        }
        if let Some(why) = self.reader.status.incomplete.as_ref().filter(|_| !self.has_warned) {
            out::note(format_args!("gpudeck: the log of task {} is incomplete: {why}", self.task));
            self.has_warned = true;
        }
        Ok(self.reader.status.complete)
    }

    fn finish(mut self) -> Result<(), Error> {
        if self.reader.status.is_run && !self.has_printed {
            let task = self.task;
            out::note(format_args!(
                "gpudeck: task {task} is a `run`, so its output went to that command, not to a log"
            ));
        }
        self.printers.iter_mut().try_for_each(Printer::finish)
    }

    async fn print(mut self, follow: bool) -> Result<(), Error> {
        while !self.advance().await? && follow {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        self.finish()
    }
}

/// The job's tasks, and those that have written to one of `streams`.
async fn logged(client: &Client, job: JobId, streams: &[Stream]) -> Result<Logged, Error> {
    let mut tasks = Logged { all: Indices::default(), logged: Indices::default() };
    for stream in streams {
        let Logged { all, logged } = client.get(&["logged", &job.to_string(), stream.name()], &()).await?;
        tasks.all = all;
        logged.ranges().for_each(|range| tasks.logged.add(range));
    }
    Ok(tasks)
}

pub async fn print(args: LogsArgs, context: &Context) -> Outcome {
    let (client, job) = (context.core(Role::Viewer).await?, args.id.job);
    if let Some(task) = args.id.task() {
        // A core that is down from the start is an error at once.
        client.status().await?;
        return Replay::new(&client, task, &args, None).print(args.follow).await.map(|()| 0);
    }
    let tasks = logged(&client, job, args.streams()).await?;
    if let Some(only) = tasks.all.first().filter(|_| tasks.all.len() == 1) {
        Replay::new(&client, job.task(only), &args, None).print(args.follow).await?;
    } else if args.follow {
        follow_all(&client, &args, &tasks.logged).await?;
    } else {
        for task in tasks.logged.iter().map(|index| job.task(index)) {
            out::note(format_args!("==> {task} <=="));
            Replay::new(&client, task, &args, None).print(false).await?;
        }
    }
    Ok(0)
}

/// `--tail` applies to the `earlier` tasks, which had a log before the command began.
async fn follow_all(client: &Client, args: &LogsArgs, earlier: &Indices) -> Result<(), Error> {
    let (job, mut finished, mut replays) = (args.id.job, Indices::default(), BTreeMap::new());
    let query = WaitQuery { ids: vec![job.into()], patience_ms: 0 };
    loop {
        let started = Instant::now();
        // Asked before the logs, so that a job's end comes after the last look at them.
        let progress: Progress = retry_while_unreachable(async || client.post("wait", &query).await).await?;
        let tasks = retry_while_unreachable(async || logged(client, job, args.streams()).await).await?;
        for index in tasks.logged.without(&finished).iter() {
            let (task, tail) = (job.task(index), args.tail.filter(|_| earlier.contains(index)));
            let new = || Replay { tail, ..Replay::new(client, task, args, Some(format!("{task}: "))) };
            let mut replay = replays.remove(&index).unwrap_or_else(new);
            if replay.advance().await? {
                replay.finish()?;
                finished.insert(index);
            } else {
                replays.insert(index, replay);
            }
        }
        if progress.counts.unfinished() == 0 {
            return replays.into_values().try_for_each(Replay::finish);
        }
        // A large sweep is looked at more seldom, so that following it costs the core little.
        tokio::time::sleep((started.elapsed() * 4).clamp(POLL_INTERVAL, LONGEST_POLL_INTERVAL)).await;
    }
}

/// The end of a task's log, as plain text.
pub async fn last_lines(client: &Client, task: TaskId) -> Result<Vec<String>, Error> {
    let (mut reader, mut open, mut lines) =
        (Reader::new(client, task, Stream::ALL), <[Lines; 2]>::default(), Vec::new());
    reader.refresh().await?;
    reader.keep_last(LAST_LINES, LAST_BYTES).await?;
    while let Some((stream, bytes)) = reader.next().await? {
        lines.extend(open[stream as usize].push(&bytes));
    }
    lines.extend(open.iter_mut().filter_map(Lines::finish));
    let plain = |line: Vec<u8>| {
        escape_controls(&String::from_utf8_lossy(&line), false)
            .replace('\t', "    ")
            .chars()
            .take(LAST_LINE_LETTERS)
            .collect()
    };
    Ok(lines.into_iter().map(plain).collect())
}
