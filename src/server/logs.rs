//! Reading logs. A task's log is the output of all its attempts, one after another.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::log_order;
use super::queries::Queries;
use crate::api::{LogChunk, LogOrder, LogOrderQuery, LogQuery, Logged, limits};
use crate::model::{Error, Indices, JobId, LogId, Stream, TaskId};

/// What was read from a task's files, with what the core knows of its log.
struct Found<T> {
    content: T,
    has_ended: bool,
    incomplete: Option<String>,
}

pub async fn read(queries: &Queries, folder: PathBuf, query: LogQuery) -> Result<LogChunk, Error> {
    let task: TaskId = query.task.parse().map_err(Error::refused)?;
    let found = read_attempts(queries, task, move |attempts| {
        let files =
            (1..=attempts).map(|attempt| folder.join(LogId { task, attempt, stream: query.stream.into() }.file()));
        piece(files, query.offset, query.limit.min(limits::LOG_CHUNK))
    });
    let Found { content: chunk, has_ended, incomplete } = found.await?;
    Ok(LogChunk { complete: chunk.complete && has_ended, incomplete, ..chunk })
}

pub async fn order(queries: &Queries, folder: PathBuf, query: LogOrderQuery) -> Result<LogOrder, Error> {
    let task: TaskId = query.task.parse().map_err(Error::refused)?;
    let found = read_attempts(queries, task, move |attempts| log_order::read(&folder, task, attempts, query.from));
    let Found { content: order, has_ended, incomplete } = found.await?;
    let job = queries.read(move |history| history.job(task.job)).await?;
    let is_run = job.is_some_and(|(record, _)| record.run_client.is_some());
    Ok(LogOrder { complete: order.complete && has_ended, incomplete, is_run, ..order })
}

/// `read_files` gets the number of the task's attempts so far.
async fn read_attempts<T: Send + 'static>(
    queries: &Queries,
    task: TaskId,
    read_files: impl FnOnce(u32) -> io::Result<T> + Send + 'static,
) -> Result<Found<T>, Error> {
    // The state is read before the files, so an ended task's are whole.
    let live = queries.handle.ask(move |driver| {
        let running = driver.core().scheduler().assignment(task).map(|assignment| assignment.run.attempt);
        if running.is_none() {
            let _ = driver.core().write();
        }
        let unstored_error = driver.core().log_error(task);
        let jobs = driver.core().scheduler().jobs();
        let job = jobs.find(task.into()).ok();
        let is_unfinished = job.is_some_and(|job| job.counts(Some(task.index)).unfinished() > 0);
        // On a full disk the store may not have the last attempt yet.
        let attempts = running.or(job.map(|job| job.attempts(task.index) + u32::from(!is_unfinished)));
        Ok((attempts, is_unfinished, unstored_error, jobs.not_found(task.into())))
    });
    let (attempts, is_unfinished, unstored_error, unknown) = live.await?;
    let read = queries.read(move |history| {
        let outcomes = history.outcomes(task)?;
        let stored = outcomes.iter().map(|outcome| outcome.attempt.as_ref().map_or(0, |attempt| attempt.number)).max();
        let Some(attempts) = attempts.max(stored) else { return Ok(None) };
        let incomplete = outcomes.into_iter().find_map(|outcome| outcome.attempt?.log_error).or(unstored_error);
        Ok(Some((read_files(attempts), incomplete)))
    });
    let (content, incomplete) = read.await?.ok_or(unknown)?;
    let content = content.map_err(|error| Error::failed(format!("cannot read the log of {task}: {error}")))?;
    Ok(Found { content, has_ended: !is_unfinished, incomplete })
}

pub async fn logged(queries: &Queries, folder: PathBuf, job: JobId, stream: Stream) -> Result<Logged, Error> {
    let unknown = queries.handle.ask(move |driver| Ok(driver.core().scheduler().jobs().not_found(job.into()))).await?;
    let read = queries.read(move |history| {
        Ok(history.job(job)?.map(|(_, all)| Logged { all, logged: with_log(&folder, job, stream) }))
    });
    Ok(read.await?.ok_or(unknown)?)
}

fn with_log(folder: &Path, job: JobId, stream: Stream) -> Indices {
    let names =
        fs::read_dir(folder.join(job.to_string())).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut indices = Indices::default();
    for name in names {
        let index = name.to_str().and_then(|name| name.strip_suffix(stream.name())?.split('.').next()?.parse().ok());
        index.into_iter().for_each(|index| indices.insert(index));
    }
    indices
}

/// Part of the files' concatenation. `complete` says that it reaches their end.
fn piece(paths: impl Iterator<Item = PathBuf>, offset: Option<u64>, limit: u64) -> io::Result<LogChunk> {
    // An attempt that printed nothing has no file.
    let parts: Vec<(u64, PathBuf)> = paths.filter_map(|path| Some((fs::metadata(&path).ok()?.len(), path))).collect();
    let size: u64 = parts.iter().map(|(size, _)| size).sum();
    let offset = offset.unwrap_or(size.saturating_sub(limit)).min(size);
    let mut bytes = vec![0; limit.min(size - offset) as usize];
    let (mut skip, mut rest) = (offset, &mut bytes[..]);
    for (size, path) in parts {
        let (part, later) = rest.split_at_mut(rest.len().min(size.saturating_sub(skip) as usize));
        if !part.is_empty() {
            File::open(path)?.read_exact_at(part, skip)?;
        }
        (skip, rest) = (skip.saturating_sub(size), later);
    }
    Ok(LogChunk { offset, complete: offset + bytes.len() as u64 == size, bytes, incomplete: None })
}
