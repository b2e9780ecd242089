//! Whose turn it is. Nothing else in the scheduler compares two jobs.

use super::jobs::{Job, Jobs, QueueKey, Rank};

/// Declares the ordering policies. Each is a file with its `NAME` and a `rank`.
macro_rules! orders {
    ($($order:ident),*) => {
        $(mod $order;)*
        pub const ORDERS: &[(&str, Rank)] = &[$(($order::NAME, $order::rank)),*];
    };
}

orders!(age);

pub struct Policy {
    paused: bool,
}

/// How far one plan has got through the queue.
#[derive(Default)]
pub struct Cursor {
    passed: Option<QueueKey>,
}

impl Cursor {
    /// The job, and every other of its class, has had its turn.
    pub fn pass(&mut self, key: QueueKey) {
        self.passed = Some(key);
    }
}

impl Policy {
    pub fn new(paused: bool) -> Self {
        Self { paused }
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
    }

    /// The ready job whose turn it is. It stays the same until it has no ready task or the cursor passes it.
    pub fn next(&self, jobs: &Jobs, cursor: &Cursor) -> Option<QueueKey> {
        jobs.queue().next_head(cursor.passed)
    }

    /// Every job with a pending task, ready or not, in the order of their turns.
    pub fn waiting<'a>(&self, jobs: &'a Jobs) -> impl Iterator<Item = &'a Job> + use<'a> {
        jobs.queue().waiting().filter_map(|id| jobs.get(id))
    }
}
