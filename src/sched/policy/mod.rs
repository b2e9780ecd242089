//! Whose turn it is. Nothing else in the scheduler compares two jobs.
//!
//! The user who has had least goes first, and among a user's jobs the highest priority and then the order's rank.

mod usage;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use usage::Usage;

use super::class::SchedulingClass;
use super::cluster::Cluster;
use super::jobs::{Job, Jobs, QueueKey, Rank};
use super::reason::Reason;
use crate::model::{QueuePolicy, TaskId, Time, User};
use crate::record::Meta;

/// Declares the ordering policies. Each is a file with its `NAME` and a `rank`.
macro_rules! orders {
    ($($order:ident),*) => {
        $(mod $order;)*
        pub const ORDERS: &[(&str, Rank)] = &[$(($order::NAME, $order::rank)),*];
    };
}

orders!(age, short);

pub struct Policy {
    terms: QueuePolicy,
    usage: Usage,
    paused: bool,
}

/// A user's place among the users. The lowest goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    /// What the user holds and has held, over their weight, in billionths of a GPU.
    share: u64,
    user: Option<User>,
}

/// How far one plan has got through the queues.
#[derive(Default)]
pub struct Cursor {
    /// The users who have jobs left to look at. `None` before the first look.
    turns: Option<BTreeSet<Turn>>,
    passed: BTreeMap<Option<User>, QueueKey>,
    /// A task that has been reserving GPUs. Its user keeps the first turn, or a user who holds nothing could take each GPU
    /// as it comes free.
    favoured: Option<TaskId>,
}

impl Cursor {
    pub fn new(favoured: Option<TaskId>) -> Self {
        Self { favoured, ..Self::default() }
    }

    /// The job, and every other of its class, has had its turn.
    pub fn pass(&mut self, class: &SchedulingClass, key: QueueKey) {
        self.passed.insert(class.user.clone(), key);
    }
}

impl Policy {
    pub fn new(terms: QueuePolicy, meta: &Meta) -> Self {
        Self { usage: Usage::new(meta.past_use.clone(), terms.half_life), terms, paused: meta.paused }
    }

    pub fn rank(&self) -> Rank {
        ORDERS.iter().find(|(name, _)| *name == self.terms.order).unwrap_or(&ORDERS[0]).1
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
    }

    pub fn charge(&mut self, uid: u32, gpu_seconds: f64, now: Time) {
        self.usage.add(uid, gpu_seconds, now);
    }

    pub fn export(&self, meta: &mut Meta) {
        (meta.paused, meta.past_use) = (self.paused, self.usage.by_user().clone());
    }

    pub fn set_terms(&mut self, terms: QueuePolicy) {
        self.usage = Usage::new(self.usage.by_user().clone(), terms.half_life);
        self.terms = terms;
    }

    fn turn(&self, user: &Option<User>, cluster: &Cluster, now: Time) -> Turn {
        let past = user.as_ref().map_or(0.0, |user| self.usage.average_gpus(user.uid, now));
        let share = (cluster.gpus_held(user) + past) / self.terms.limits(user.as_ref()).weight;
        Turn { share: (share * 1e9) as u64, user: user.clone() }
    }

    fn turns(&self, jobs: &Jobs, cluster: &Cluster, now: Time) -> BTreeSet<Turn> {
        jobs.queues().waiting_users().map(|user| self.turn(user, cluster, now)).collect()
    }

    /// The ready job whose turn it is.
    pub fn next(&self, jobs: &Jobs, cluster: &Cluster, cursor: &mut Cursor, now: Time) -> Option<QueueKey> {
        let head = |user: &Option<User>| jobs.queues().get(user)?.next_head(cursor.passed.get(user).copied());
        if let Some(task) = cursor.favoured
            && let Some(job) = jobs.get(task.job).filter(|job| job.next_task() == Some(task))
            && let Some(key) = head(&job.class().user).filter(|key| key.job == task.job)
        {
            return Some(key);
        }
        let turns = cursor.turns.get_or_insert_with(|| self.turns(jobs, cluster, now));
        loop {
            // A user's share only rises during a plan, so the first turn that is still true is the lowest.
            let first = turns.pop_first()?;
            let Some(key) = head(&first.user) else { continue };
            let present = self.turn(&first.user, cluster, now);
            let is_true = present == first;
            turns.insert(present);
            if is_true {
                return Some(key);
            }
        }
    }

    /// Every job with a pending task, ready or not: each user's in their order, and the users in turn.
    pub fn waiting<'a>(&self, jobs: &'a Jobs, cluster: &Cluster, now: Time) -> impl Iterator<Item = &'a Job> + use<'a> {
        let turns = self.turns(jobs, cluster, now);
        let mut lists: VecDeque<_> =
            turns.iter().filter_map(|turn| Some(jobs.queues().get(&turn.user)?.waiting())).collect();
        std::iter::from_fn(move || {
            loop {
                let mut list = lists.pop_front()?;
                if let Some(id) = list.next() {
                    lists.push_back(list);
                    return jobs.get(id);
                }
            }
        })
    }

    /// Whether no task's end can change which user is next, or what a user's limit allows.
    pub fn has_fixed_order(&self, jobs: &Jobs) -> bool {
        let mut users = jobs.queues().waiting_users();
        users.next().is_some_and(|user| self.terms.limits(user.as_ref()).max_gpus.is_none()) && users.next().is_none()
    }

    /// The limit that such a task would pass, on top of the GPUs that its user holds.
    pub fn limit(&self, class: &SchedulingClass, held: f64) -> Option<Reason> {
        let limits = self.terms.limits(class.user.as_ref());
        if let Some(most) = limits.max_time.filter(|&most| class.time_limit.is_none_or(|limit| limit > most)) {
            return Some(Reason::UserTime(most));
        }
        let needed = class.needs.gpus();
        let most =
            limits.max_gpus.filter(|&most| !needed.is_zero() && held + needed.as_f64() > f64::from(most) + 1e-6)?;
        Some(Reason::UserGpus { most, held: (held * 1000.0).round() / 1000.0, needed })
    }
}
