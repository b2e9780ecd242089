//! `logs`: a task's output, or that of each of a job's tasks in turn.

use std::io::IsTerminal;
use std::time::Duration;

use clap::Args;

use super::queue::retry_while_unreachable;
use super::{Context, Outcome, out};
use crate::api::{LogQuery, Logged, limits};
use crate::model::text::printable;
use crate::model::{Error, Role, Stream, TaskId, TaskSelector};
use crate::source::Source;
use crate::source::core::Client;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck logs 12.7
  gpudeck logs 12 --follow           each task in turn, until the job ends
  gpudeck logs 12.7 --stderr | tail

A file or pipe gets the exact bytes. A terminal gets colours, and any other escape sequence as text.")]
pub struct LogsArgs {
    /// A job or a task
    id: TaskSelector,
    /// Keep printing until it ends
    #[arg(long, short)]
    follow: bool,
    /// Print standard error in place of standard output
    #[arg(long)]
    stderr: bool,
}

pub async fn print(args: LogsArgs, context: &Context) -> Outcome {
    let client = context.core(Role::Viewer).await?;
    let stream = if args.stderr { Stream::Stderr } else { Stream::Stdout };
    if let Some(task) = args.id.task() {
        return copy(&client, task, stream, args.follow, false).await.map(|()| 0);
    }
    let Logged { all, logged } = client.get(&["logged", &args.id.to_string(), stream.name()], &()).await?;
    for index in if args.follow { &all } else { &logged }.iter() {
        copy(&client, args.id.job.task(index), stream, args.follow, all.len() > 1).await?;
    }
    Ok(0)
}

async fn copy(client: &Client, task: TaskId, stream: Stream, follow: bool, titled: bool) -> Result<(), Error> {
    let mut decoder = std::io::stdout().is_terminal().then(|| encoding_rs::UTF_8.new_decoder_without_bom_handling());
    let (mut offset, mut reached, mut warned) = (0, false, false);
    loop {
        let query = LogQuery { task: task.to_string(), stream, offset: Some(offset), limit: limits::LOG_CHUNK };
        let read = async || client.log(query.clone()).await;
        let chunk =
            if std::mem::replace(&mut reached, true) { retry_while_unreachable(read).await } else { read().await }?;
        let size = chunk.bytes.len() as u64;
        if titled && offset == 0 && size > 0 {
            out::note(format_args!("==> {task} <=="));
        }
        offset += size;
        match &mut decoder {
            Some(decoder) => {
                let mut text = String::with_capacity(chunk.bytes.len() * 3 + 16);
                let _ = decoder.decode_to_string(&chunk.bytes, &mut text, chunk.complete);
                out::write(escape_controls(&text))?;
            }
            None => out::write(chunk.bytes)?,
        }
        if let Some(why) = chunk.incomplete.filter(|_| !warned) {
            out::note(format_args!("gpudeck: the {stream} log of task {task} is incomplete: {why}"));
            warned = true;
        }
        if chunk.complete || (size < limits::LOG_CHUNK && !follow) {
            return if decoder.is_some() && offset > 0 { out::write("\x1b[0m") } else { Ok(()) };
        }
        if size < limits::LOG_CHUNK {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Keeps what lays out and colours a log, and writes out whatever else a terminal would act on.
fn escape_controls(mut text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    while let Some(at) = text.find(['\n', '\r', '\t', '\x1b']) {
        let (before, rest) = text.split_at(at);
        let colour = || {
            let after = rest.strip_prefix("\x1b[")?.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
            after.strip_prefix('m').map(|after| rest.len() - after.len())
        };
        let kept = if rest.starts_with('\x1b') { colour() } else { Some(1) };
        shown.push_str(&printable(before));
        shown.push_str(&kept.map_or_else(|| printable("\x1b"), |length| rest[..length].into()));
        text = &rest[kept.unwrap_or(1)..];
    }
    shown + &printable(text)
}

#[cfg(test)]
mod tests {
    #[test]
    fn colours_and_layout_stay_and_other_sequences_become_text() {
        let shown = super::escape_controls("\x1b[1;31mé\x1b[m\r\t\n\x1b]0;x\x07\x1b[2J\u{9b}");
        assert_eq!(shown, "\x1b[1;31mé\x1b[m\r\t\n\\u{1b}]0;x\\u{7}\\u{1b}[2J\\u{9b}");
    }
}
