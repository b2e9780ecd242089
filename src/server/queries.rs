//! Answers to viewers: the live part from the scheduler, and the past from the store, off the core's thread.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::access::Principal;
use super::driver::{Driver, Handle};
use super::redact::Redactor;
use super::usage::Tally;
use crate::api::{
    Details, OsText, Progress, Selection, Snapshot, Span, Timeline, TimelineQuery, UsageQuery, UserUsage, WaitQuery,
    limits,
};
use crate::model::text::{brief, joined};
use crate::model::{Address, Counts, Error, Resources, TaskSelector, TaskState, Time};
use crate::record::{Assignment, ExecutorRecord, JobRecord};
use crate::sched::LiveView;
use crate::store::{History, StoreError};

/// How many tasks of each state a job's details list.
const SAMPLE: usize = 5;
const MOST_SPANS: usize = 200_000;

#[derive(Clone)]
pub struct Queries {
    pub handle: Handle,
    pub history: Arc<History>,
    /// The core's own account, which has the jobs that name no user.
    pub owner: String,
    pub is_shared: bool,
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

/// Brings the store up to this moment, and returns the attempts that it therefore lacks.
fn running_attempts(driver: &mut Driver) -> Result<Vec<(JobRecord, Assignment)>, Error> {
    catch_up(driver)?;
    let scheduler = driver.core().scheduler();
    let assignments = scheduler.cluster().tasks(..).map(|running| running.assignment.clone());
    Ok(assignments.filter_map(|one| Some((scheduler.jobs().get(one.run.task.job)?.record().clone(), one))).collect())
}

impl Queries {
    fn redactor(&self, principal: &Principal) -> Redactor {
        Redactor { principal: principal.clone(), owner: self.owner.clone(), is_shared: self.is_shared }
    }

    /// The most rows in one list.
    fn most_rows(&self, principal: &Principal) -> usize {
        if principal.quota.is_some() { limits::USER_ROWS } else { Selection::ALL }
    }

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
        principal: &Principal,
        finish: impl FnOnce(Snapshot) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (most, redactor) = (self.most_rows(principal), self.redactor(principal));
        let selection = Selection {
            limit: selection.limit.min(most),
            per_state: selection.per_state.map(|each| each.min(most)),
            ..selection
        };
        let wanted = selection.clone();
        let live = self.handle.ask(move |driver| {
            let (position, mut live) = (catch_up(driver)?, driver.core().scheduler().view().snapshot(&wanted));
            live.snapshot.summary.notices.extend(driver.notices());
            Ok((live, position))
        });
        let (live, position) = live.await?;
        self.read(move |history| {
            let mut snapshot = complete(live, &selection, history, position)?;
            redactor.snapshot(&mut snapshot);
            Ok(finish(snapshot))
        })
        .await
    }

    /// On a shared core, no ids stand for the principal's own unfinished jobs.
    pub async fn wait(&self, mut query: WaitQuery, principal: &Principal) -> Result<Progress, Error> {
        if query.ids.is_empty() && self.is_shared {
            let (name, owner) = (principal.name().map(String::from), self.owner.clone());
            let own = self.handle.ask(move |driver| {
                // A job's `--on-end` command is queued when its end is stored.
                catch_up(driver)?;
                let jobs = driver.core().scheduler().jobs().iter().map(|job| job.record());
                let own = jobs.filter(|job| job.ended_at.is_none() && Some(job.user_name(&owner)) == name.as_deref());
                Ok(own.map(|job| job.id.into()).collect())
            });
            query.ids = own.await?;
            if query.ids.is_empty() {
                return Ok(Progress {
                    ids: Vec::new(),
                    counts: Counts::default(),
                    unsuccessful: Vec::new(),
                    stalled: None,
                });
            }
        }
        self.handle.wait(query).await
    }

    pub async fn usage(&self, UsageQuery { from }: UsageQuery) -> Result<Vec<UserUsage>, Error> {
        let live = self.handle.ask(|driver| Ok((running_attempts(driver)?, driver.core().scheduler().now())));
        let ((running, now), owner) = (live.await?, self.owner.clone());
        self.read(move |history| {
            let mut tally = Tally::new(from, &owner);
            for (job, assignment) in &running {
                tally.add_running(job, assignment.run.started, now);
            }
            let counted: HashSet<_> = running.iter().map(|(_, one)| (one.run.task, one.run.attempt)).collect();
            history.attempts(from, |job, outcome| {
                // An attempt may have ended since the running ones were listed.
                if let (Some(attempt), Some(index)) = (&outcome.attempt, outcome.indices.first())
                    && !counted.contains(&(job.id.task(index), attempt.number))
                {
                    tally.add_ended(job, attempt.started, outcome.at);
                }
                true
            })?;
            Ok(tally.by_user())
        })
        .await
    }

    pub async fn details(&self, selector: TaskSelector, principal: &Principal) -> Result<Details, Error> {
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
                tasks = self.read(move |history| history.add_params(&mut tasks).map(|()| tasks)).await?;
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
                    tasks.extend(self.snapshot(selection, principal, |snapshot| snapshot.tasks).await?);
                }
            }
        }
        let (program, path) = (program.unwrap_or_default(), |path: Option<OsText>| Some(path?.0.display().to_string()));
        let params = selector.index.and_then(|_| tasks.last()?.params.as_ref());
        let facts = [
            ("directory", path(program.directory)),
            ("commit", record.git.as_ref().map(ToString::to_string)),
            ("parameters", params.filter(|_| line.is_none()).map(crate::report::params)),
            ("line", line),
            ("output", path(program.output)),
            ("error output", path(program.error)),
            ("on end", record.on_end.clone()),
            ("after", (!record.after.is_empty()).then(|| joined(&record.after, ", "))),
            ("after any end of", Some(joined(&record.controls.after_any, ", ")).filter(|ids| !ids.is_empty())),
            ("most at once", record.controls.max_concurrent.map(|most| most.to_string())),
            ("most failures", record.controls.max_failures.map(|most| most.to_string())),
            ("time limit", record.time_limit.map(brief)),
            ("retries", (record.retries > 0).then(|| record.retries.to_string())),
        ];
        let mut details = Details {
            job,
            tasks,
            facts: facts.into_iter().filter_map(|(label, value)| Some((label.into(), value?))).collect(),
        };
        self.redactor(principal).details(&mut details);
        Ok(details)
    }

    pub async fn timeline(&self, query: TimelineQuery) -> Result<Timeline, Error> {
        let (running, owner) = (self.handle.ask(running_attempts).await?, self.owner.clone());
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
            for span in timeline.spans.iter_mut().filter(|span| span.task.is_some()) {
                span.user.get_or_insert_with(|| owner.clone());
            }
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
        user: task.and_then(|(job, ..)| Some(job.user.as_ref()?.name.clone())),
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
    history.add_params(&mut snapshot.tasks)?;
    snapshot.summary.cut = lists.into_iter().filter(|&(_, cut)| cut).map(|(name, _)| name.into()).collect();
    Ok(snapshot)
}
