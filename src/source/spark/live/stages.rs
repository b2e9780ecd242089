//! Keeps an application's stages and tasks current with few requests.
//!
//! Stages with running tasks are read at every poll, but for their pages of ended tasks. An ended stage is
//! read once, and only when a viewer wants its tasks; until then Spark's own counters stand for it.

use std::collections::{BTreeMap, BTreeSet};

use reqwest::Url;

use super::api;
use super::http::{Http, below};
use crate::api::Selection;
use crate::model::{Counts, Error, TaskState};
use crate::source::spark::app::{App, Stage, StageId, summary_line};

const PAGE: usize = 1000;

#[derive(Clone, Copy)]
struct Page {
    first: u64,
    /// Full, and all its tasks have ended.
    is_settled: bool,
}

#[derive(Default)]
struct Progress {
    tally: Counts,
    /// The tally when its tasks were last read.
    read_at: Option<Counts>,
    pages: Vec<Page>,
}

pub struct Stages {
    http: Http,
    url: Url,
    progress: BTreeMap<StageId, Progress>,
}

/// Whether `stage` holds all the tasks that Spark counts. Spark keeps only `spark.ui.retainedTasks` of them.
fn is_whole(stage: &Stage, tally: Counts) -> bool {
    let succeeded = stage.tasks.iter().filter(|task| task.state == TaskState::Succeeded).count();
    // Failures are left out: Spark also counts a success as failed when its output is lost.
    succeeded as u64 >= tally.succeeded && stage.tasks.len() as u64 >= tally.running + tally.succeeded + tally.cancelled
}

impl Stages {
    pub fn new(http: Http, application: &Url) -> Self {
        Self { http, url: below(application, ["stages"]), progress: BTreeMap::new() }
    }

    pub async fn poll(&mut self, app: &mut App) -> Result<(), Error> {
        let listed: Option<Vec<api::Stage>> = self.http.json(&self.url).await?;
        let mut listed = listed.ok_or_else(|| Error::unreachable(format!("{} is gone", self.url)))?;
        let numbers: BTreeSet<u32> = listed.iter().map(|stage| stage.id().number).collect();
        app.has_gaps = numbers.last().is_some_and(|&last| numbers.len() <= last as usize);
        listed.retain(|stage| stage.status != "SKIPPED");
        let ids: BTreeSet<StageId> = listed.iter().map(api::Stage::id).collect();
        app.stages.retain(|id, _| ids.contains(id));
        self.progress.retain(|id, _| ids.contains(id));

        for news in listed {
            let (id, tally) = (news.id(), news.tally());
            let (stage, progress) = (app.stages.entry(id).or_default(), self.progress.entry(id).or_default());
            (stage.name, stage.size, stage.profile) =
                (summary_line(&news.name), news.num_tasks, news.resource_profile_id);
            stage.submitted = news.submission_time.map(|time| time.0);
            stage.ended = news.completion_time.map(|time| time.0);
            stage.failure = news.failure_reason.as_deref().map(summary_line);
            progress.tally = tally;
            if progress.read_at != Some(tally) {
                stage.tally = (!is_whole(stage, tally) || tally.failed > 0).then_some(tally);
            }
            let has_moved = progress.read_at.is_some_and(|read| read != tally);
            if has_moved || tally.unfinished() > 0 || stage.tasks.iter().any(|task| task.ended.is_none()) {
                self.read(app, id).await?;
            }
        }
        Ok(())
    }

    /// Reads ended stages, the latest first, until they hold as many tasks as `selection` can list.
    pub async fn read_ended(&mut self, app: &mut App, selection: &Selection) -> Result<(), Error> {
        let mut wanted = selection.limit.min(selection.per_state.unwrap_or(usize::MAX));
        let mut ended: Vec<_> = (app.stages.iter())
            .filter(|(id, stage)| selection.wants_job(&id.to_string(), &stage.name))
            .filter_map(|(&id, stage)| Some((stage.ended?, id)))
            .collect();
        ended.sort();
        while let Some((_, id)) = ended.pop().filter(|_| wanted > 0) {
            let has_wanted = |tally: Counts| selection.state.map_or(tally.total(), |state| tally.get(state)) > 0;
            if self.progress.get(&id).is_some_and(|progress| progress.read_at.is_none() && has_wanted(progress.tally)) {
                self.read(app, id).await?;
            }
            let matching = app.stages[&id].tasks.iter().filter(|task| {
                selection.wants_state(task.state) && selection.wants_executor(Some(&app.executor_of(task).id))
            });
            wanted = wanted.saturating_sub(matching.count());
        }
        Ok(())
    }

    async fn read(&mut self, app: &mut App, id: StageId) -> Result<(), Error> {
        let mut pages = self.progress.get(&id).map(|progress| progress.pages.clone()).unwrap_or_default();
        let rows = self.changed_rows(id, &mut pages).await?;
        let mut tasks: Vec<_> = rows.into_iter().rev().map(|row| row.task(app)).collect();
        let (stage, progress) = (app.stages.entry(id).or_default(), self.progress.entry(id).or_default());
        // Every running task was in a page just read, unless Spark has dropped it since.
        tasks.extend(stage.tasks.drain(..).filter(|task| task.ended.is_some()));
        tasks.sort_by_key(|task| task.id);
        tasks.dedup_by_key(|task| task.id);
        stage.tasks = tasks;
        stage.tally = (!is_whole(stage, progress.tally)).then_some(progress.tally);
        (progress.pages, progress.read_at) = (pages, Some(progress.tally));
        Ok(())
    }

    /// The rows of every page that can have changed.
    async fn changed_rows(&self, id: StageId, pages: &mut Vec<Page>) -> Result<Vec<api::TaskRow>, Error> {
        let mut url = below(&self.url, [&id.number.to_string(), &id.attempt.to_string(), "taskList"]);
        let (mut rows, mut place) = (Vec::new(), 0);
        loop {
            if place + 1 < pages.len() && pages[place].is_settled {
                place += 1;
                continue;
            }
            let offset = if place == 0 { String::new() } else { format!("&offset={}", place * PAGE) };
            url.set_query(Some(&format!("length={PAGE}{offset}")));
            let page: Vec<api::TaskRow> = self.http.json(&url).await?.unwrap_or_default();
            let first = page.first().map(|row| row.task_id);
            if pages.get(place).is_some_and(|known| Some(known.first) != first) {
                // Spark has dropped old tasks, which moves all the others to new pages.
                (*pages, place) = (Vec::new(), 0);
                continue;
            }
            // A proxy that drops the query gives the first page again and again.
            let Some(first) = first.filter(|&first| place == 0 || first > pages[place - 1].first) else { break };
            let is_full = page.len() == PAGE;
            let known = Page { first, is_settled: is_full && page.iter().all(|row| row.state().has_ended()) };
            pages.splice(place..pages.len().min(place + 1), [known]);
            rows.extend(page);
            place += 1;
            if !is_full {
                break;
            }
        }
        pages.truncate(place);
        Ok(rows)
    }
}
