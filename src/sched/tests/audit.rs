//! Whether the scheduler's indexes and counts agree with what they stand for.

use crate::api::Selection;
use crate::model::{Cores, GPU, Share, TaskState};
use crate::sched::Sched;
use crate::sched::roster::Indexes;

impl Sched {
    pub fn audit(&self) {
        self.audit_queue();
        self.audit_executors();
    }

    fn audit_queue(&self) {
        let (mut waiting, mut turns, mut ready, mut running) = (0, 0, 0, 0);
        for job in self.jobs() {
            let counts = job.record.counts;
            assert_eq!(job.record.ended_at.is_some(), counts.unfinished() == 0, "the end of job {}", job.record.id);
            running += counts.running;
            if counts.pending > 0 {
                waiting += 1;
                assert!(self.queue.waiting.contains(&job.turn()), "job {} is not in the queue", job.record.id);
            }
            if counts.pending > 0 && job.is_ready() {
                (turns, ready) = (turns + 1, ready + counts.pending);
                assert!(self.queue.lanes[&job.kind].turns.contains(&job.turn()), "a job is in no lane");
            }
        }
        let lanes = self.queue.lanes.values();
        let sums =
            lanes.fold((0, 0, 0), |sum, lane| (sum.0 + lane.turns.len(), sum.1 + lane.ready, sum.2 + lane.running));
        assert_eq!((self.queue.waiting.len(), sums), (waiting, (turns, ready, running)), "the queue's indexes");
        assert_eq!((self.running.len() as u64, self.counts().running), (running, running), "the running count");
    }

    fn audit_executors(&self) {
        let (mut booked, mut indexes) = (0, Indexes::default());
        for executor in self.executors.values() {
            let (id, mut cores, mut shares) = (executor.record.id, Cores::NONE, Share::NONE);
            for task in &executor.tasks {
                let job = self.job(task.job).unwrap();
                assert_eq!((self.running[task].executor, job.state(task.index)), (id, Some(TaskState::Running)));
                cores += job.kind.needs.cores;
                (0..job.kind.needs.gpus().devices()).for_each(|_| shares += job.kind.needs.gpus().share());
            }
            let holders = executor.pools.get(GPU).into_iter().flat_map(|pool| pool.holders()).flat_map(|slot| slot.1);
            let held = holders.fold(Share::NONE, |sum, (_, share)| sum + *share);
            assert_eq!((executor.cores_used, held), (cores, shares), "the bookings of executor {id}");
            indexes.add(executor);
            booked += executor.tasks.len();
        }
        assert_eq!(self.executors.indexes, indexes, "the roster's indexes");
        assert_eq!(booked, self.running.len(), "a running task has no executor");
        assert!(self.unsure.iter().all(|id| self.executor(*id).is_some()), "waiting to hear from one that is gone");
    }

    /// Rule 4, for a scheduler that has settled.
    pub fn audit_reasons(&self) {
        let view = self.view(&Selection::default());
        let mut pending = 0;
        for task in view.backlog.iter().flat_map(|backlog| backlog.tasks()) {
            let reason = task.reason.unwrap_or_default();
            assert!(!reason.is_empty() && !reason.contains("about to start"), "task {} waits: {reason:?}", task.id);
            pending += 1;
        }
        assert_eq!(pending, self.counts().pending, "the pending count");
        assert!(view.snapshot.requests.iter().all(|request| !request.reason.is_empty()), "a request has no reason");
    }
}
