//! How tasks end, and when they are queued again.

use super::rig::{Rig, ids, task};
use super::{HOME, cluster, hello, local, tasks};
use crate::api::{Command, Submission};
use crate::link::{Cause, End, Hello, Step};
use crate::model::{ExecutorId, JobId, ProcessId, Promise, Run, TaskState};
use crate::sched::{Effect, Event, Settings};

fn after(selector: &str) -> Submission {
    Submission { after: vec![selector.parse().unwrap()], ..tasks(1, "1") }
}

fn one_remote() -> Rig {
    let mut rig = Rig::new(Settings { instances: Some(1), ..cluster(1) }, true);
    rig.submit(tasks(1, "1")).unwrap();
    rig
}

fn last_reason(rig: &mut Rig, job: u64) -> String {
    rig.last_outcome(job).reason.unwrap()
}

#[test]
fn a_failed_dependency_ends_its_dependants_with_the_reason() {
    let mut rig = Rig::new(local(4, 4), true);
    for submission in [tasks(2, "1"), after("1"), after("2"), after("1.1")] {
        rig.submit(submission).unwrap();
    }
    assert_eq!(rig.why("3.0"), "after job 2");
    rig.end(task("1.0"), 1);
    rig.end(task("1.1"), 0);
    let states = ["2.0", "3.0", "4.0"].map(|name| rig.state(name));
    assert_eq!(states, [TaskState::Cancelled, TaskState::Cancelled, TaskState::Running]);
    assert!(rig.command(Command::Retry { ids: ids("2") }).unwrap_err().contains("retry both"));
    assert_eq!(last_reason(&mut rig, 2), "it was to follow job 1, which did not succeed");
    assert_eq!(last_reason(&mut rig, 3), "it was to follow job 2, which did not succeed");
}

#[test]
fn a_lost_task_is_queued_again_a_bounded_number_of_times() {
    let mut rig = one_remote();
    rig.grants = false;
    for id in 1..=2 {
        rig.lose(id);
        assert!(rig.why("1.0").contains(&format!("queued again after attempt {id}: lost with executor {id}")));
        rig.arrive(ExecutorId(id + 1)).unwrap();
    }
    rig.lose(3);
    assert_eq!(rig.state("1.0"), TaskState::Lost);
}

#[test]
fn silence_alone_queues_nothing_again() {
    let mut rig = one_remote();
    rig.tell(Event::Disconnected(ExecutorId(1), rig.sched.now()));
    rig.wait(100_000);
    rig.tell(Event::Polled(Promise::Acknowledged, Err("timed out".into())));
    assert_eq!((rig.state("1.0"), rig.asked()), (TaskState::Running, vec![1]));
}

#[test]
fn a_task_that_may_have_finished_out_of_contact_is_not_run_again_even_after_a_restart() {
    let mut rig = one_remote();
    rig.tell(Event::Disconnected(ExecutorId(1), rig.sched.now()));
    rig.wait(29);
    rig.store();
    rig.restart();
    rig.wait(2);
    rig.poll(Promise::Acknowledged, &[(1, crate::model::AllocationState::Ended("exited".into()))]);
    assert_eq!(rig.state("1.0"), TaskState::Lost);
    assert!(last_reason(&mut rig, 1).contains("may have finished"));
}

#[test]
fn a_kill_needs_force_when_tasks_would_die_and_they_are_not_queued_again() {
    let mut rig = one_remote();
    let kill = |force| Command::Kill { ids: ids("1"), force, replace: true };
    assert!(rig.command(kill(false)).unwrap_err().contains("1 task would die (1.0)"));
    rig.command(kill(true)).unwrap();
    rig.lose(1);
    assert_eq!((rig.state("1.0"), rig.asked()), (TaskState::Lost, vec![1, 2]));
}

#[test]
fn a_local_executor_that_never_started_does_not_hold_up_the_next_core() {
    let mut rig = Rig::new(local(1, 1), false);
    rig.submit(tasks(1, "1")).unwrap();
    rig.store();
    rig.grants = true;
    rig.restart();
    rig.poll(Promise::Instant, &[]);
    assert_eq!(rig.state("1.0"), TaskState::Running);
}

#[test]
fn a_task_that_started_as_it_was_cancelled_is_retried_as_a_new_attempt() {
    let (mut rig, id) = (Rig::new(local(1, 1), true), ExecutorId(1));
    rig.submit(tasks(2, "1")).unwrap();
    rig.command(Command::Cancel { ids: ids("1.1") }).unwrap();
    let first = rig.sched.assignment(task("1.0")).unwrap().run.clone();
    let raced = Run { task: task("1.1"), ..first.clone() };
    let ended = |run, cause| Step::Ended(End { run, lasted_ms: 0, code: 0, cause, log_error: None });
    rig.tell(Event::Steps(id, vec![ended(first, Cause::Exit), Step::Started(raced.clone())]));
    assert!(rig.effects.contains(&Effect::Stop(id, raced.task)));
    rig.tell(Event::Steps(id, vec![ended(raced.clone(), Cause::Stopped)]));
    let recorded = rig.sched.changes().outcomes.pop().unwrap();
    assert_eq!((recorded.state, recorded.attempt.unwrap().number), (TaskState::Cancelled, 1));
    rig.command(Command::Retry { ids: ids("1.1") }).unwrap();
    assert_eq!(rig.sched.assignment(raced.task).unwrap().run.attempt, 2);
}

#[test]
fn a_restart_does_not_stop_a_task_for_a_run_whose_end_was_not_stored() {
    let (mut rig, id) = (Rig::new(local(1, 1), true), ExecutorId(1));
    rig.submit_for(tasks(1, "1"), Some(ProcessId { pid: 1, started: 1, boot: String::new() })).unwrap();
    rig.tell(Event::ClientConnected(JobId(1), true));
    rig.submit(tasks(1, "1")).unwrap();
    rig.store();
    rig.tell(Event::ClientGone(JobId(1)));
    let next = rig.sched.assignment(task("2.0")).unwrap().run.clone();
    rig.restart();
    rig.sched.register(Hello { running: vec![next.clone()], ..hello(Some(id), id, HOME, None) }).unwrap();
    rig.settle();
    rig.tell(Event::ClientGone(JobId(1)));
    assert_eq!(rig.sched.assignment(next.task).unwrap().run, next);
    assert!(!rig.effects.contains(&Effect::Stop(id, next.task)));
}
