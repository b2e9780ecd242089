//! Answers to viewers: the live part from the scheduler, and the past from the store, off the core's thread.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::driver::{Driver, Handle};
use crate::api::{Ability, Details, Selection, Snapshot, Span, Timeline, TimelineQuery};
use crate::model::text::{brief, joined};
use crate::model::{Address, Error, Resources, TaskSelector, TaskState, Time};
use crate::record::{ExecutorRecord, JobRecord};
use crate::sched::LiveView;
use crate::store::{History, StoreError};

/// How many tasks of each state a job's details list.
const SAMPLE: usize = 5;
const MOST_SPANS: usize = 200_000;

#[derive(Clone)]
pub struct Queries {
    pub handle: Handle,
    pub history: Arc<History>,
}

fn cut<T>(rows: &mut Vec<T>, most: usize) -> bool {
    let longer = rows.len() > most;
    rows.truncate(most);
    longer
}

/// Brings the store up to this moment, and returns its position. If that fails, the notices say so.
fn catch_up(driver: &mut Driver) -> Result<i64, Error> {
    let _ = driver.core().write();
    Ok(driver.core().storage().position()?)
}

impl Queries {
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&History) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Error> {
        let history = self.history.clone();
        tokio::task::spawn_blocking(move || read(&history)).await.map_err(Error::failed)?.map_err(|error| {
            let unreadable = Error::failed(format!("the store can't be read: {error}"));
            if error.is_damage() {
                self.handle.post(move |driver| driver.core().store_failed(&error));
            }
            unreadable
        })
    }

    /// `finish` gets the snapshot on the thread that made it.
    pub async fn snapshot<T: Send + 'static>(
        &self,
        selection: Selection,
        read_only: bool,
        finish: impl FnOnce(Snapshot) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let selection = Selection {
            limit: selection.limit.min(Selection::ALL),
            per_state: selection.per_state.map(|each| each.min(Selection::ALL)),
            ..selection
        };
        let wanted = selection.clone();
        let live = self.handle.ask(move |driver| {
            let (position, mut live) = (catch_up(driver)?, driver.core().scheduler().view().snapshot(&wanted));
            live.snapshot.summary.notices.extend(driver.notices());
            Ok((live, position))
        });
        let (mut live, position) = live.await?;
        if read_only {
            let changes = [Ability::Request, Ability::Kill, Ability::Drain, Ability::Withdraw, Ability::Queue];
            live.snapshot
                .summary
                .source
                .cannot
                .extend(changes.map(|ability| (ability, "this view is read-only".into())));
        }
        self.read(move |history| complete(live, &selection, history, position).map(finish)).await
    }

    pub async fn details(&self, selector: TaskSelector) -> Result<Details, Error> {
        let live = self.handle.ask(move |driver| {
            catch_up(driver)?;
            let scheduler = driver.core().scheduler();
            let mut view = scheduler.view();
            let job = scheduler.jobs().get(selector.job).map(|job| view.job(job));
            Ok((job, selector.task().and_then(|task| view.task(task)), scheduler.jobs().not_found(selector)))
        });
        let (job, present, unknown) = live.await?;
        let stored = self.read(move |history| {
            let outcomes = selector.task().map(|task| history.outcomes(task)).transpose()?;
            Ok((
                history.job(selector.job)?,
                history.program(selector.job, selector.index)?,
                outcomes.unwrap_or_default(),
            ))
        });
        let (stored, (program, line), outcomes) = stored.await?;
        let (record, _) =
            stored.filter(|(_, all)| selector.index.is_none_or(|index| all.contains(index))).ok_or(unknown)?;
        let job = job.unwrap_or_else(|| crate::view::job(&record));
        let mut tasks = Vec::new();
        match selector.index {
            Some(index) => {
                let ends = outcomes.iter().filter(|outcome| outcome.state.has_ended());
                tasks.extend(ends.map(|outcome| crate::view::outcome(&record, index, outcome)).chain(present));
            }
            None => {
                for &state in TaskState::ALL.iter().filter(|&&state| job.counts.get(state) > 0) {
                    let selection = Selection {
                        limit: SAMPLE,
                        state: Some(state),
                        job: Some(job.id.clone()),
                        history: Some(0),
                        ..Selection::default()
                    };
                    tasks.extend(self.snapshot(selection, false, |snapshot| snapshot.tasks).await?);
                }
            }
        }
        let facts = [
            (
                "directory",
                program.and_then(|program| program.directory).map(|directory| directory.0.display().to_string()),
            ),
            ("line", line),
            ("after", (!record.after.is_empty()).then(|| joined(&record.after, ", "))),
            ("time limit", record.time_limit.map(brief)),
            ("retries", (record.retries > 0).then(|| record.retries.to_string())),
        ];
        Ok(Details {
            job,
            tasks,
            facts: facts.into_iter().filter_map(|(label, value)| Some((label.into(), value?))).collect(),
        })
    }

    pub async fn timeline(&self, query: TimelineQuery) -> Result<Timeline, Error> {
        let running = self.handle.ask(|driver| {
            catch_up(driver)?;
            let scheduler = driver.core().scheduler();
            let assignments = scheduler.cluster().tasks(..).map(|running| running.assignment.clone());
            let with_jobs =
                assignments.filter_map(|one| Some((scheduler.jobs().get(one.run.task.job)?.record().clone(), one)));
            Ok(with_jobs.collect::<Vec<_>>())
        });
        let running = running.await?;
        self.read(move |history| {
            let executors: HashMap<_, ExecutorRecord> =
                history.executors(query.from)?.into_iter().map(|record| (record.id, record)).collect();
            let mut timeline = Timeline::default();
            for executor in executors.values() {
                let from = executor.started_at.filter(|&from| from <= query.to);
                timeline.spans.extend(
                    from.into_iter()
                        .flat_map(|from| spans(executor, &executor.resources, None, from, executor.ended_at)),
                );
            }
            for (job, assignment) in running.iter().filter(|(_, assignment)| assignment.run.started <= query.to) {
                let (run, task) = (&assignment.run, Some((job, assignment.run.task.index, TaskState::Running)));
                timeline.spans.extend(
                    executors
                        .get(&assignment.executor)
                        .into_iter()
                        .flat_map(|on| spans(on, &run.addresses, task, run.started, None)),
                );
            }
            let most = timeline.spans.len() + query.limit.min(MOST_SPANS);
            history.attempts(query.from, |job, outcome| {
                let attempt = outcome.attempt.as_ref().filter(|attempt| attempt.started <= query.to);
                let Some((attempt, on)) =
                    attempt.and_then(|attempt| Some((attempt, executors.get(&attempt.executor)?)))
                else {
                    return true;
                };
                if timeline.spans.len() >= most {
                    timeline.whole_from = Some(outcome.at);
                    return false;
                }
                let task = outcome.indices.first().map(|index| (job, index, outcome.state));
                timeline.spans.extend(spans(on, &attempt.addresses, task, attempt.started, Some(outcome.at)));
                true
            })?;
            timeline.spans.sort_by_key(|span| span.from);
            Ok(timeline)
        })
        .await
    }
}

fn spans<'a>(
    executor: &'a ExecutorRecord,
    addresses: &'a Resources,
    task: Option<(&'a JobRecord, u32, TaskState)>,
    from: Time,
    to: Option<Time>,
) -> impl Iterator<Item = Span> {
    let span = move |resource: &String, address: &Address| Span {
        host: executor.host.clone(),
        executor: executor.id.to_string(),
        resource: resource.clone(),
        address: Some(address.clone()),
        task: task.map(|(job, index, _)| job.id.task(index).to_string()),
        name: task.map(|(job, ..)| job.name.clone()),
        state: task.map(|(.., state)| state),
        share: task.and_then(|(job, ..)| Some(job.needs.resources.get(resource)?.share().as_f64())),
        from,
        to,
    };
    addresses.iter().flat_map(move |(resource, all)| all.iter().map(move |address| span(resource, address)))
}

/// Adds the pending and the ended, and cuts each list at the limit.
fn complete(live: LiveView, selection: &Selection, history: &History, position: i64) -> Result<Snapshot, StoreError> {
    let LiveView { mut snapshot, backlog } = live;
    let (limit, each) = (selection.limit, selection.per_state.unwrap_or(selection.limit));
    let mut pending: Vec<_> = backlog.iter().flat_map(|job| job.tasks()).collect();
    let mut tasks_cut = cut(&mut pending, each);
    snapshot.tasks.append(&mut pending);
    if selection.state.is_none_or(TaskState::has_ended) && snapshot.tasks.len() <= limit {
        let mut ended = history.ended_tasks(selection, position, each.min(limit - snapshot.tasks.len()) + 1)?;
        tasks_cut |= cut(&mut ended, each);
        snapshot.tasks.append(&mut ended);
    }
    let (past, mut jobs_cut) = (selection.history.unwrap_or(limit).min(limit), false);
    if selection.state.is_none_or(TaskState::has_ended) {
        let live: HashSet<String> = snapshot.jobs.iter().map(|job| job.id.clone()).collect();
        let mut ended = history.ended_jobs(selection, (limit + 1).saturating_sub(live.len()).min(past + 1))?;
        jobs_cut = cut(&mut ended, past);
        snapshot.jobs.extend(ended.iter().map(crate::view::job).filter(|job| !live.contains(&job.id)));
    }
    snapshot.events.drain(..snapshot.events.len().saturating_sub(past));
    let lists = [
        ("executors", cut(&mut snapshot.executors, limit)),
        ("requests", cut(&mut snapshot.requests, limit)),
        ("tasks", cut(&mut snapshot.tasks, limit) || tasks_cut),
        ("jobs", cut(&mut snapshot.jobs, limit) || jobs_cut),
    ];
    snapshot.summary.cut = lists.into_iter().filter(|&(_, cut)| cut).map(|(name, _)| name.into()).collect();
    Ok(snapshot)
}
