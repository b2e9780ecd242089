//! Whether an executor, or one of its GPUs, fails a job's tasks that do well elsewhere. Such a part is backed off, then set
//! aside, and tried again later.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::{Address, JobId, Time};
use crate::sched::reason::GpuProblem;

/// A task that fails sooner than this has failed at once.
pub const AT_ONCE: Duration = Duration::from_secs(60);
const BACK_OFF_AFTER: u32 = 2;
const SET_ASIDE_AFTER: u32 = 3;
const BACKOFF: Duration = Duration::from_secs(1);
const FIRST_ASIDE: Duration = Duration::from_secs(300);
const LONGEST_ASIDE: Duration = Duration::from_secs(3600);

/// A GPU, or with `None` the whole executor.
pub type Part = Option<Address>;

/// Tasks of one job that have failed at once on a part, with no success between them.
#[derive(Debug)]
pub struct Streak {
    job: JobId,
    failures: u32,
    /// When the first of them started.
    pub since: Time,
    /// The sets of GPUs that they had.
    pub places: BTreeSet<Vec<Address>>,
    /// How many times the part has been blamed.
    strikes: u32,
    exclusion: Exclusion,
}

#[derive(Debug)]
enum Exclusion {
    None,
    Until(Time, GpuProblem),
    /// The part is being tried again, and is trusted from this time on.
    Probation(Time),
}

#[derive(Debug, Default)]
pub struct Health {
    streaks: BTreeMap<Part, Streak>,
    /// The job whose task last ended on each part, if that succeeded.
    successes: BTreeMap<Part, JobId>,
}

impl Health {
    pub fn succeeded(&mut self, job: JobId, gpus: &[Address]) {
        for part in parts(gpus) {
            self.streaks.remove(&part);
            self.successes.insert(part, job);
        }
    }

    pub fn failed(&mut self, job: JobId, gpus: &[Address], started: Time) {
        for part in parts(gpus) {
            self.successes.remove(&part);
            let new = || Streak {
                job,
                failures: 0,
                since: started,
                places: BTreeSet::new(),
                strikes: 0,
                exclusion: Exclusion::None,
            };
            let streak = self.streaks.entry(part).or_insert_with(new);
            if streak.job != job && streak.strikes == 0 {
                *streak = new();
            }
            (streak.job, streak.failures) = (job, streak.failures + 1);
            streak.places.insert(gpus.into());
        }
    }

    /// The part's streak, if it is long enough to be looked into and the part is in use.
    pub fn suspect(&self, part: &Part) -> Option<&Streak> {
        self.streaks
            .get(part)
            .filter(|streak| streak.failures >= BACK_OFF_AFTER && !matches!(streak.exclusion, Exclusion::Until(..)))
    }

    /// Whether the job's last task on a part other than `but` succeeded.
    pub fn has_success(&self, job: JobId, but: Option<&Address>) -> bool {
        self.successes
            .iter()
            .any(|(part, &last)| last == job && (but.is_none() || (part.is_some() && part.as_ref() != but)))
    }

    /// Takes the part out of use for a time that grows with each strike.
    pub fn blame(&mut self, part: &Part, now: Time) -> Option<GpuProblem> {
        let streak = self.streaks.get_mut(part)?;
        streak.strikes += 1;
        let set_aside = streak.strikes >= SET_ASIDE_AFTER;
        let span = match set_aside {
            true => (FIRST_ASIDE * (1 << (streak.strikes - SET_ASIDE_AFTER).min(8))).min(LONGEST_ASIDE),
            false => BACKOFF * streak.strikes,
        };
        let problem = GpuProblem::Failing { job: streak.job, failures: streak.failures, until: now + span, set_aside };
        streak.exclusion = Exclusion::Until(now + span, problem.clone());
        Some(problem)
    }

    fn problems(&self) -> impl Iterator<Item = (&Part, &GpuProblem)> {
        self.streaks.iter().filter_map(|(part, streak)| match &streak.exclusion {
            Exclusion::Until(_, problem) => Some((part, problem)),
            _ => None,
        })
    }

    pub fn problem(&self, gpu: Option<&Address>) -> Option<&GpuProblem> {
        self.problems().find(|(part, _)| part.as_ref() == gpu).map(|(_, problem)| problem)
    }

    /// The whole executor is being tried again, with one task at a time.
    pub fn is_on_probation(&self) -> bool {
        self.streaks.get(&None).is_some_and(|streak| matches!(streak.exclusion, Exclusion::Probation(_)))
    }

    pub fn is_spotless(&self) -> bool {
        self.streaks.values().all(|streak| streak.strikes == 0)
    }

    /// When an exclusion or a probation ends next.
    pub fn deadline(&self) -> Option<Time> {
        let ends = self.streaks.values().filter_map(|streak| match streak.exclusion {
            Exclusion::Until(end, _) | Exclusion::Probation(end) => Some(end),
            Exclusion::None => None,
        });
        ends.min()
    }

    pub fn expire(&mut self, now: Time) {
        self.streaks.retain(|_, streak| !matches!(streak.exclusion, Exclusion::Probation(end) if end <= now));
        for streak in self.streaks.values_mut() {
            if matches!(streak.exclusion, Exclusion::Until(end, _) if end <= now) {
                streak.exclusion = Exclusion::Probation(now + AT_ONCE);
            }
        }
    }
}

/// The executor, and then each of these GPUs.
pub fn parts(gpus: &[Address]) -> impl Iterator<Item = Part> {
    [None].into_iter().chain(gpus.iter().cloned().map(Some))
}
