//! Holds, limits, updates, chains and disabled GPUs.

use super::rig::{Rig, ids, task};
use super::{local, secs, tasks};
use crate::api::{Command, JobChanges, Submission};
use crate::model::{Address, ExecutorId, TaskState};
use crate::sched::{Effect, Event, Refusal, Settings};

fn after(selectors: &str) -> Submission {
    Submission { after: selectors.split(' ').map(|id| id.parse().unwrap()).collect(), ..tasks(1, "1") }
}

fn update(rig: &mut Rig, changes: JobChanges) -> Result<String, String> {
    rig.command(Command::Update { id: "1".parse().unwrap(), changes })
}

fn restart(rig: &mut Rig) {
    rig.store();
    rig.restart();
}

fn has_prefetched(rig: &Rig) -> bool {
    rig.effects.iter().any(|effect| matches!(effect, Effect::Prefetch(..)))
}

#[test]
fn a_held_job_waits_across_a_restart_and_holds_up_no_other() {
    let mut rig = Rig::new(local(2, 2), true);
    rig.submit(Submission { hold: true, ..tasks(1_000_000, "1") }).unwrap();
    rig.submit(after("1.0")).unwrap();
    rig.submit(tasks(1, "1")).unwrap();
    assert_eq!(rig.running(), [task("3.0")]);
    assert_eq!(rig.sched.stall(&["2".parse().unwrap()]).unwrap(), "job 1 is held until `gpudeck release 1`");
    rig.command(Command::Release { ids: ids("1") }).unwrap();
    rig.command(Command::Hold { ids: ids("1") }).unwrap();
    rig.end(task("3.0"), 0);
    assert_eq!(rig.running(), [task("1.0")]);
    restart(&mut rig);
    assert_eq!(rig.why("1.1"), "held until `gpudeck release 1`");
}

#[test]
fn a_job_runs_no_more_at_once_than_its_limit_and_is_never_prefetched() {
    let mut rig = Rig::new(local(4, 4), true);
    rig.submit(Submission { max_concurrent: Some(2), ..tasks(9, "1") }).unwrap();
    assert_eq!((rig.running().len(), rig.why("1.2").as_str()), (2, "its job runs at most 2 tasks at once"));
    update(&mut rig, JobChanges { max_concurrent: Some(1), ..JobChanges::default() }).unwrap();
    rig.end(task("1.0"), 0);
    assert_eq!(rig.running(), [task("1.1")]);
    update(&mut rig, JobChanges { max_concurrent: Some(5), ..JobChanges::default() }).unwrap();
    assert_eq!((rig.running().len(), has_prefetched(&rig)), (4, false));
}

#[test]
fn failures_hold_the_rest_until_a_release_or_a_retry() {
    let mut rig = Rig::new(local(1, 1), true);
    rig.submit(Submission { max_failures: Some(2), ..tasks(9, "1") }).unwrap();
    let fail_until_held = |rig: &mut Rig| {
        let mut failed = Vec::new();
        while let Some(&running) = rig.running().first() {
            rig.end(running, 1);
            failed.push(running.index);
        }
        failed
    };
    assert_eq!(fail_until_held(&mut rig), [0, 1]);
    assert!(rig.why("1.2").starts_with("held after 2 failed tasks"));
    rig.command(Command::Release { ids: ids("1") }).unwrap();
    assert_eq!(fail_until_held(&mut rig), [2, 3]);
    rig.command(Command::Retry { ids: ids("1") }).unwrap();
    assert_eq!((fail_until_held(&mut rig), has_prefetched(&rig)), (vec![0, 1], false));
}

#[test]
fn a_running_task_keeps_its_share_when_its_job_asks_for_less() {
    let mut rig = Rig::new(local(1, 1), true);
    rig.submit(Submission { max_concurrent: Some(9), ..tasks(3, "1") }).unwrap();
    let gpus = |amount: &str| JobChanges { gpus: amount.parse().ok(), ..JobChanges::default() };
    assert!(update(&mut rig, gpus("2")).unwrap_err().contains("executors have 1"));
    update(&mut rig, gpus("1/2")).unwrap();
    update(&mut rig, JobChanges { time_limit_ms: Some(5000), ..JobChanges::default() }).unwrap();
    assert!(rig.effects.contains(&Effect::TimeLimit(task("1.0").job, secs(5))));
    assert_eq!(rig.running(), [task("1.0")]);
    restart(&mut rig);
    assert_eq!(rig.sched.cluster().task(task("1.0")).unwrap().class.needs.gpus(), "1".parse().unwrap());
}

#[test]
fn a_clean_up_job_starts_when_the_last_task_has_ended_in_any_way() {
    let mut rig = Rig::new(local(4, 4), true);
    rig.submit(tasks(2, "1")).unwrap();
    rig.submit(Submission { after_any: vec!["1".parse().unwrap()], ..tasks(1, "1") }).unwrap();
    rig.end(task("1.0"), 1);
    assert_eq!(rig.why("2.0"), "after job 1");
    assert_eq!(rig.submit(after("1")), Err(Refusal::AlreadyFailed("1".parse().unwrap())));
    rig.command(Command::Cancel { ids: ids("1") }).unwrap();
    rig.end(task("1.1"), 143);
    assert_eq!(rig.running(), [task("2.0")]);
}

#[test]
fn a_retry_brings_back_just_the_jobs_that_nothing_else_has_stopped() {
    let mut rig = Rig::new(local(4, 4), true);
    for submission in [tasks(1, "1"), tasks(1, "1"), after("1"), after("3"), after("1 2"), after("1"), after("6")] {
        rig.submit(submission).unwrap();
    }
    rig.end(task("1.0"), 1);
    rig.end(task("2.0"), 1);
    rig.command(Command::Cancel { ids: ids("6") }).unwrap();
    let waiting =
        |rig: &Rig| Vec::from_iter((3..=7).filter(|job| rig.state(&format!("{job}.0")) == TaskState::Pending));
    rig.command(Command::Retry { ids: ids("1") }).unwrap();
    assert_eq!(waiting(&rig), [3, 4]);
    rig.command(Command::Retry { ids: ids("2") }).unwrap();
    assert_eq!((waiting(&rig), rig.running().len()), (vec![3, 4, 5], 2));
}

#[test]
fn a_disabled_gpu_finishes_its_task_and_gets_no_other() {
    let mut rig = Rig::new(local(2, 2), true);
    rig.submit(tasks(4, "1")).unwrap();
    let disable = |address: &str| Command::DisableGpu {
        host: None,
        address: Address(address.into()),
        reason: Some("hot".into()),
    };
    assert!(rig.command(disable("7")).unwrap_err().contains("has no GPU 7"));
    assert!(rig.command(disable("0")).unwrap().contains("1 running task"));
    rig.end(task("1.0"), 0);
    assert_eq!(rig.running(), [task("1.1")]);
    assert!(rig.why("1.2").ends_with("it is disabled (hot)"));
    rig.command(Command::EnableGpu { host: None, address: Address("0".into()) }).unwrap();
    assert_eq!(rig.running().len(), 2);
}

#[test]
fn a_frozen_executor_holds_back_only_the_jobs_that_it_may_have_started() {
    let mut rig = Rig::new(Settings { instances: Some(1), ..local(2, 1) }, true);
    rig.submit(tasks(3, "1")).unwrap();
    rig.tell(Event::Disconnected(ExecutorId(1), rig.sched.now()));
    rig.command(Command::Target { count: 2 }).unwrap();
    rig.submit(tasks(1, "1")).unwrap();
    assert_eq!(rig.running(), [task("1.0")]);
    rig.wait(8);
    assert_eq!(rig.running(), [task("1.0"), task("2.0")]);
    rig.end(task("2.0"), 0);
    assert_eq!(rig.why("1.1"), "waiting to hear from executor 1");
    rig.arrive(ExecutorId(1)).unwrap();
    assert_eq!(rig.running().len(), 2);
}

#[test]
fn a_device_variable_is_refused_unless_it_hides_the_gpus_of_a_task_with_none() {
    let mut rig = Rig::new(local(1, 1), true);
    for (gpus, variable, is_accepted) in [
        ("1", "CUDA_VISIBLE_DEVICES=0", false),
        ("1", "HIP_VISIBLE_DEVICES=", false),
        ("0", "ROCR_VISIBLE_DEVICES=GPU-1", false),
        ("0", "CUDA_VISIBLE_DEVICES=-1", true),
    ] {
        let mut submission = tasks(1, gpus);
        submission.program.env.push(variable.into());
        assert_eq!(rig.submit(submission).is_ok(), is_accepted, "{variable}");
    }
}
