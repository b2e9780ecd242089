//! Dynamic allocation, and what the operator's commands mean while it is on.

use super::rig::{Rig, ids, task};
use super::{cluster, dynamic, findings, gpus, hello, tasks};
use crate::api::{Command, Submission};
use crate::model::{Dynamic, ExecutorId, GPU};
use crate::sched::{Effect, Event, Settings};

fn with(dynamic: Dynamic, grants: bool) -> Rig {
    Rig::new(Settings { dynamic: Some(dynamic), ..cluster(2) }, grants)
}

/// Each value that the target takes in ten seconds.
fn ramp(rig: &mut Rig) -> Vec<u32> {
    let mut targets = vec![rig.target()];
    for _ in 0..10 {
        rig.wait(1);
        targets.push(rig.target());
    }
    targets.dedup();
    targets
}

#[test]
fn the_target_ramps_as_sparks_does() {
    for grants in [false, true] {
        let mut rig = with(Dynamic { max: Some(100), ..dynamic() }, grants);
        rig.submit(tasks(40, "1")).unwrap();
        assert_eq!(ramp(&mut rig), [0, 1, 3, 7, 15, 20]);
        let mut rig = with(Dynamic { initial: 3, ratio: 0.5, ..dynamic() }, grants);
        rig.submit(tasks(100, "0.5")).unwrap();
        assert_eq!(ramp(&mut rig), [3, 4, 6, 10, 13]);
    }
}

#[test]
fn only_tasks_that_could_start_now_are_demand() {
    let mut rig = with(dynamic(), true);
    rig.command(Command::Pause { paused: true }).unwrap();
    rig.submit(tasks(1, "1")).unwrap();
    rig.submit(Submission { after: vec!["1".parse().unwrap()], ..tasks(40, "1") }).unwrap();
    assert_eq!(ramp(&mut rig), [0]);
    rig.command(Command::Pause { paused: false }).unwrap();
    assert_eq!(ramp(&mut rig), [0, 1]);
}

#[test]
fn the_maximum_and_the_cap_hold() {
    let mut rig = with(Dynamic { max: Some(5), ..dynamic() }, true);
    rig.submit(tasks(40, "1")).unwrap();
    assert_eq!(ramp(&mut rig), [0, 1, 3, 5]);
    assert!(rig.command(Command::Request { count: 1, gpus: None }).unwrap_err().contains("maxExecutors"));
    let mut rig = Rig::new(Settings { dynamic: Some(dynamic()), caps: [(GPU.into(), 7)].into(), ..cluster(2) }, true);
    rig.submit(tasks(40, "1")).unwrap();
    ramp(&mut rig);
    assert_eq!(rig.asked(), [1, 2, 3]);
}

#[test]
fn with_no_bound_set_a_backlog_takes_16_executors_and_the_operator_can_have_more() {
    let mut rig = with(dynamic(), true);
    rig.submit(tasks(1000, "1")).unwrap();
    assert_eq!(ramp(&mut rig), [0, 1, 3, 7, 15, 16]);
    let reason = rig.snapshot().jobs[0].reason.clone().unwrap();
    assert!(reason.ends_with("dynamic allocation stops at 16 executors (dynamicAllocation.maxExecutors)"), "{reason}");
    rig.command(Command::Target { count: 20 }).unwrap();
    assert_eq!(ramp(&mut rig), [20]);

    let mut rig = Rig::new(Settings { dynamic: Some(dynamic()), caps: [(GPU.into(), 40)].into(), ..cluster(2) }, true);
    rig.submit(tasks(1000, "1")).unwrap();
    ramp(&mut rig);
    assert_eq!(rig.asked().len(), 20);
}

#[test]
fn an_executor_has_the_gpus_that_were_granted_within_the_cap_and_the_target_allows_for_them() {
    for (granted, cap, kept, target) in [(8, 100, 8, 2), (8, 5, 5, 4), (1, 100, 1, 16)] {
        let terms = Dynamic { initial: 1, ..dynamic() };
        let mut rig =
            Rig::new(Settings { dynamic: Some(terms), caps: [(GPU.into(), cap)].into(), ..cluster(2) }, false);
        let id = ExecutorId(1);
        rig.tell(Event::Answered(id, Ok(())));
        rig.sched.register(hello(Some(id), id, "node1", Some(findings(gpus(0..granted), true)))).unwrap();
        rig.submit(tasks(16, "1")).unwrap();
        ramp(&mut rig);
        assert_eq!((rig.snapshot().executors[0].resources[GPU].len(), rig.target()), (kept, target));
    }
}

#[test]
fn idle_executors_retire_down_to_the_minimum() {
    let mut rig = with(Dynamic { min: 1, initial: 3, ..dynamic() }, true);
    rig.wait(59);
    assert!(![1, 2, 3].iter().any(|&id| rig.has(Effect::Exit, id)));
    rig.wait(1);
    assert_eq!(((1..=3).filter(|&id| rig.has(Effect::Exit, id)).count(), rig.target()), (2, 1));
    assert!(rig.command(Command::Target { count: 0 }).unwrap_err().contains("minExecutors"));
}

#[test]
fn requests_are_withdrawn_when_the_backlog_goes() {
    let mut rig = with(dynamic(), false);
    rig.submit(tasks(40, "1")).unwrap();
    ramp(&mut rig);
    rig.command(Command::Cancel { ids: ids("1") }).unwrap();
    assert!(rig.has(Effect::Release, 1) && rig.snapshot().requests.is_empty());
}

#[test]
fn a_manual_request_is_kept_until_its_executor_has_idled_out() {
    let mut rig = with(dynamic(), false);
    rig.command(Command::Request { count: 1, gpus: None }).unwrap();
    rig.wait(1000);
    rig.arrive(ExecutorId(1)).unwrap();
    rig.wait(59);
    assert!(!rig.has(Effect::Exit, 1));
    rig.wait(1);
    assert!(rig.has(Effect::Exit, 1));
    rig.lose(1);
    assert_eq!((ramp(&mut rig), rig.asked()), (vec![0], vec![1]));
}

#[test]
fn a_killed_executor_is_replaced_only_if_a_backlog_or_the_minimum_calls_for_it() {
    for (min, backlog, replaced) in [(0, 0, false), (1, 0, true), (0, 4, true)] {
        let mut rig = with(Dynamic { min, initial: 1, max: Some(1), ..dynamic() }, true);
        rig.submit(tasks(backlog + 1, "2")).unwrap();
        rig.command(Command::Kill { ids: ids("1"), force: true, replace: false }).unwrap();
        rig.end(task("1.0"), 143);
        rig.lose(1);
        ramp(&mut rig);
        assert_eq!(rig.asked().len(), 1 + usize::from(replaced), "min {min}, backlog {backlog}");
    }
}

#[test]
fn kill_and_replace_brings_new_executors_even_with_no_backlog() {
    let mut rig = with(dynamic(), true);
    rig.submit(tasks(2, "2")).unwrap();
    ramp(&mut rig);
    rig.running().into_iter().for_each(|task| rig.end(task, 0));
    rig.command(Command::Kill { ids: ids("1 2"), force: false, replace: true }).unwrap();
    [1, 2].into_iter().for_each(|id| rig.lose(id));
    assert_eq!(rig.asked(), [1, 2, 3, 4]);
}

#[test]
fn a_lower_target_retires_idle_executors_at_once_and_leaves_busy_ones() {
    let mut rig = with(Dynamic { initial: 2, ..dynamic() }, true);
    rig.submit(tasks(1, "1")).unwrap();
    rig.command(Command::Target { count: 0 }).unwrap();
    rig.submit(tasks(1, "1")).unwrap();
    assert_eq!(([1, 2].map(|id| rig.has(Effect::Exit, id)), rig.running().len()), ([false, true], 2));
}

#[test]
fn an_executor_that_is_out_of_contact_does_not_keep_the_queue_from_getting_another() {
    let mut rig = with(Dynamic { ratio: 0.5, ..dynamic() }, true);
    rig.submit(tasks(3, "1")).unwrap();
    assert_eq!(ramp(&mut rig), [0, 1]);
    rig.tell(Event::Disconnected(ExecutorId(1), rig.sched.now()));
    ramp(&mut rig);
    assert_eq!(rig.running().len(), 3);
}

#[test]
fn an_executor_too_small_for_the_backlog_makes_way_even_at_the_minimum() {
    let mut rig = with(Dynamic { min: 1, initial: 1, max: Some(2), ..dynamic() }, true);
    rig.command(Command::Request { count: 1, gpus: Some(1) }).unwrap();
    rig.command(Command::Kill { ids: ids("1"), force: false, replace: false }).unwrap();
    rig.lose(1);
    rig.store();
    rig.restart_with(Settings { dynamic: Some(Dynamic { min: 1, max: Some(1), ..dynamic() }), ..cluster(2) });
    rig.arrive(ExecutorId(2)).unwrap();
    rig.submit(tasks(1, "2")).unwrap();
    rig.wait(60);
    assert!(rig.has(Effect::Exit, 2));
    rig.lose(2);
    assert_eq!(rig.running(), [task("1.0")]);
}
