//! The request ledger at each level of promise.

use super::rig::{Rig, ids, task};
use super::{cluster, dynamic, local, secs, tasks};
use crate::api::{Command, Submission};
use crate::model::{AllocationState, AskError, ExecutorId, GPU, Promise};
use crate::sched::{Effect, Event, Settings};

fn one_asked() -> Rig {
    let mut rig = Rig::new(Settings { instances: Some(1), ..cluster(1) }, false);
    rig.tell(Event::Answered(ExecutorId(1), Ok(())));
    rig
}

fn waiting() -> AllocationState {
    AllocationState::Waiting("Resources".into())
}

#[test]
fn a_listed_request_never_times_out_and_shows_the_managers_reason() {
    for &promise in &Promise::ALL[1..] {
        let mut rig = one_asked();
        for _ in 0..3 {
            rig.wait(100_000);
            rig.poll(promise, &[(1, waiting())]);
        }
        let request = rig.snapshot().requests.remove(0);
        assert_eq!((rig.asked(), request.reason.as_str(), request.promise), (vec![1], "Resources", Some(promise)));
    }
}

#[test]
fn time_alone_gives_up_a_request_only_at_level_4() {
    for &promise in &Promise::ALL[1..] {
        let mut rig = one_asked();
        rig.poll(promise, &[(1, waiting())]);
        rig.wait(19);
        rig.poll(promise, &[]);
        // Below level 4, a list without it is the manager's word that it is gone.
        assert_eq!(rig.sched.shape_of(ExecutorId(1)).is_ok(), promise == Promise::BestEffort);
        rig.wait(1);
        rig.poll(promise, &[]);
        rig.wait(1);
        assert_eq!(rig.asked(), [1, 2]);
    }
}

#[test]
fn a_late_grant_is_refused_and_released_at_once() {
    let mut rig = one_asked();
    rig.wait(20);
    rig.poll(Promise::BestEffort, &[]);
    assert!(rig.arrive(ExecutorId(1)).is_err());
    rig.poll(Promise::BestEffort, &[(1, AllocationState::Granted)]);
    assert!(rig.has(Effect::Release, 1));
}

#[test]
fn a_surplus_grant_is_refused_and_released_at_once_and_counts_until_it_is_gone() {
    let mut rig = one_asked();
    rig.command(Command::Target { count: 0 }).unwrap();
    assert!(rig.has(Effect::Release, 1) && rig.arrive(ExecutorId(1)).is_err());
    rig.command(Command::Target { count: 1 }).unwrap();
    rig.poll(Promise::Eventual, &[(1, AllocationState::Granted)]);
    assert_eq!(rig.asked(), [1]);
    rig.poll(Promise::Eventual, &[]);
    assert_eq!(rig.asked(), [1, 2]);
}

#[test]
fn an_unsure_request_is_looked_for_and_not_made_again_however_often_the_core_restarts() {
    let mut rig = Rig::new(Settings { instances: Some(1), ..cluster(1) }, false);
    rig.tell(Event::Answered(ExecutorId(1), Err(AskError::Unsure("timed out".into()))));
    for _ in 0..2 {
        rig.store();
        rig.restart();
        rig.poll(Promise::Acknowledged, &[]);
        rig.wait(2);
    }
    assert_eq!((rig.asked(), rig.arrive(ExecutorId(1))), (vec![1], Ok(ExecutorId(1))));
}

#[test]
fn a_local_request_that_cannot_be_granted_waits_with_the_reason() {
    let mut rig = Rig::new(local(3, 2), true);
    rig.command(Command::Request { count: 1, gpus: None }).unwrap();
    assert_eq!(rig.snapshot().requests[0].reason, "home has 1 of 2 GPUs free");
    rig.command(Command::Request { count: 1, gpus: Some(1) }).unwrap();
    assert_eq!(rig.asked(), [1, 3]);
}

#[test]
fn a_task_that_outlasts_any_executor_brings_no_request_and_the_reason_names_the_limit() {
    let mut rig = Rig::new(Settings { lifetime: Some(secs(1800)), dynamic: Some(dynamic()), ..cluster(1) }, false);
    let long = Submission { time_limit_ms: Some(3_600_000), ..tasks(1, "1") };
    let refusal = rig.submit(long.clone()).unwrap_err().to_string();
    assert!(refusal.starts_with("the task's time limit is 1h, but executors live 30m"), "{refusal}");
    rig.submit(Submission { force: true, ..long }).unwrap();
    rig.wait(10);
    assert_eq!((rig.asked(), rig.why("1.0")), (vec![], refusal));
}

#[test]
fn failing_requests_back_off_and_then_pause_with_the_last_error() {
    for dies_unregistered in [false, true] {
        let (mut rig, mut gaps) = (Rig::new(Settings { instances: Some(1), ..cluster(1) }, false), Vec::new());
        for id in 1..=5 {
            let error = format!("error {id}");
            let answer = if dies_unregistered { Ok(()) } else { Err(AskError::Refused(error.clone())) };
            rig.tell(Event::Answered(ExecutorId(id), answer));
            rig.poll(Promise::Acknowledged, &[(id, AllocationState::Ended(error))]);
            gaps.push((1..=100).find(|_| {
                rig.wait(1);
                rig.asked().len() as u64 > id
            }));
        }
        assert_eq!(gaps, [Some(1), Some(2), Some(4), Some(8), None]);
        let reason = rig.snapshot().requests.remove(0).reason;
        assert!(reason.starts_with("paused after 5 failures") && reason.ends_with("error 5"), "{reason}");
        rig.command(Command::Target { count: 1 }).unwrap();
        assert_eq!(rig.asked().len(), 6);
    }
}

#[test]
fn a_task_that_fits_a_live_or_requested_executor_brings_no_further_request() {
    let mut rig = Rig::new(Settings { dynamic: Some(dynamic()), ..cluster(4) }, false);
    for (amount, arrives) in [("1", false), ("2", true), ("0.5", false)] {
        rig.submit(tasks(1, amount)).unwrap();
        (0..5).for_each(|_| rig.wait(1));
        rig.tell(Event::Answered(ExecutorId(1), Ok(())));
        assert!(!arrives || rig.arrive(ExecutorId(1)).is_ok());
    }
    assert_eq!((rig.asked(), rig.running().len()), (vec![1], 3));
}

#[test]
fn a_lowered_target_retires_idle_executors_first_and_kills_no_task() {
    let mut rig = Rig::new(Settings { instances: Some(3), ..cluster(1) }, true);
    rig.submit(tasks(2, "1")).unwrap();
    rig.command(Command::Target { count: 1 }).unwrap();
    assert_eq!([1, 2, 3].map(|id| rig.has(Effect::Exit, id)), [false, false, true]);
    rig.end(task("1.0"), 0);
    assert_eq!([1, 2].map(|id| rig.has(Effect::Exit, id)), [true, false]);
    rig.submit(tasks(1, "1")).unwrap();
    rig.end(task("1.1"), 0);
    assert_eq!(rig.running(), [task("2.0")]);
}

#[test]
fn a_drained_executor_takes_no_new_task_and_lowers_the_target_when_it_goes() {
    let mut rig = Rig::new(Settings { instances: Some(2), ..cluster(1) }, true);
    rig.submit(tasks(3, "1")).unwrap();
    rig.command(Command::Drain { ids: ids("1") }).unwrap();
    assert_eq!((rig.has(Effect::Exit, 1), rig.target()), (false, 2));
    rig.end(task("1.0"), 0);
    assert_eq!((rig.has(Effect::Exit, 1), rig.target(), rig.running()), (true, 1, vec![task("1.1")]));
}

#[test]
fn the_cap_refuses_a_request_and_holds_back_a_target() {
    let mut rig = Rig::new(Settings { caps: [(GPU.into(), 5)].into(), ..cluster(2) }, true);
    assert!(rig.command(Command::Request { count: 3, gpus: None }).unwrap_err().contains("resource.gpu.max is 5"));
    assert!(rig.command(Command::Target { count: 3 }).unwrap().contains("resource.gpu.max is 5"));
    assert_eq!(rig.asked(), [1, 2]);
}
