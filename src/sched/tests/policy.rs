//! Fair share, users' limits, the orders, backfill and topology.

use super::rig::{Rig, task};
use super::{local, secs, tasks};
use crate::api::{Command, Submission};
use crate::model::{Address, Reading, TaskState, User, UserLimits};
use crate::sched::{Event, Settings};

fn by(uid: u32, submission: Submission) -> Submission {
    Submission { user: Some(User { uid, name: format!("u{uid}") }), ..submission }
}

fn timed(seconds: u64, submission: Submission) -> Submission {
    Submission { time_limit_ms: Some(seconds * 1000), ..submission }
}

fn running_of(rig: &Rig, job: u64) -> usize {
    rig.running().iter().filter(|task| task.job.0 == job).count()
}

fn end_all(rig: &mut Rig) {
    rig.wait(1);
    for task in rig.running() {
        rig.end(task, 0);
    }
}

#[test]
fn users_who_both_wait_hold_gpus_by_their_weights_whatever_their_priorities() {
    for (weight, expected) in [(1.0, 4), (3.0, 6)] {
        let mut settings = local(8, 8);
        settings.policy.users.insert("u2".into(), UserLimits { weight, ..settings.policy.everyone });
        let mut rig = Rig::new(settings, true);
        rig.submit(by(1, Submission { priority: 100, ..tasks(400, "1") })).unwrap();
        rig.submit(by(2, tasks(100, "1"))).unwrap();
        for _ in 0..3 {
            end_all(&mut rig);
            assert_eq!(running_of(&rig, 2), expected);
        }
    }
}

#[test]
fn past_use_puts_a_user_last_and_is_stored() {
    let mut rig = Rig::new(local(1, 1), true);
    rig.submit(by(1, tasks(2, "1"))).unwrap();
    rig.submit(by(2, tasks(1, "1"))).unwrap();
    rig.wait(1000);
    rig.end(task("1.0"), 0);
    assert_eq!(rig.running(), [task("2.0")]);
    rig.store();
    rig.restart();
    assert_eq!(rig.sched.changes().meta.past_use[&1].gpu_seconds, 1000.0);
}

#[test]
fn a_wide_task_is_not_starved_by_a_user_who_holds_less() {
    let mut rig = Rig::new(local(4, 4), true);
    rig.submit(by(1, tasks(1000, "1"))).unwrap();
    rig.wait(1);
    rig.submit(by(2, tasks(1, "4"))).unwrap();
    end_all(&mut rig);
    assert_eq!(rig.running(), [task("2.0")]);
}

#[test]
fn a_users_limits_hold_back_only_that_user() {
    let mut settings = local(4, 4);
    settings.policy.everyone = UserLimits { max_gpus: Some(2), max_time: Some(secs(60)), weight: 1.0 };
    let mut rig = Rig::new(settings, true);
    rig.submit(by(1, tasks(5, "1"))).unwrap();
    rig.submit(by(2, tasks(1, "1"))).unwrap();
    assert_eq!((running_of(&rig, 1), running_of(&rig, 2)), (2, 1));
    assert_eq!(rig.why("1.2"), "needs 1 GPU; its user may hold 2 at once (maxGpus), and holds 2");
    assert_eq!(rig.sched.jobs().get(task("1.0").job).unwrap().record().time_limit, Some(secs(60)));
    assert!(rig.submit(by(2, tasks(1, "3"))).unwrap_err().to_string().contains("maxGpus"));
    assert!(rig.submit(by(2, timed(61, tasks(1, "1")))).unwrap_err().to_string().contains("maxTime"));
    rig.submit(by(2, Submission { force: true, ..timed(61, tasks(1, "1")) })).unwrap();
    assert_eq!(rig.state("3.0"), TaskState::Pending);
    let longer = serde_json::json!({"time_limit_ms": 61_000, "force": true});
    let update = Command::Update { id: task("1.0").job.into(), changes: serde_json::from_value(longer).unwrap() };
    assert!(rig.command(update).unwrap_err().contains("maxTime"));
}

#[test]
fn only_a_task_that_will_be_gone_in_time_is_backfilled() {
    let mut rig = Rig::new(local(4, 4), true);
    rig.submit(timed(100, tasks(1, "2"))).unwrap();
    rig.submit(tasks(1, "4")).unwrap();
    rig.submit(tasks(1, "1")).unwrap();
    rig.submit(timed(101, tasks(1, "1"))).unwrap();
    rig.submit(timed(60, tasks(9, "1"))).unwrap();
    assert_eq!(rig.running(), ["1.0", "5.0", "5.1"].map(task));
    rig.wait(60);
    rig.end(task("5.0"), 0);
    rig.end(task("5.1"), 0);
    assert_eq!(rig.why("5.2"), "what is free is kept for 2.0, which is ahead in the queue");
    rig.wait(40);
    rig.end(task("1.0"), 0);
    assert_eq!(rig.running(), [task("2.0")]);
}

#[test]
fn short_lets_a_short_job_pass_a_long_one_but_not_for_ever() {
    for (later, first) in [(1, "3.0"), (10 * 86_400, "2.0")] {
        let mut settings: Settings = local(1, 1);
        settings.policy.order = "short".into();
        let mut rig = Rig::new(settings, true);
        rig.submit(tasks(1, "1")).unwrap();
        rig.submit(timed(86_400, tasks(1, "1"))).unwrap();
        rig.wait(later);
        rig.submit(timed(60, tasks(1, "1"))).unwrap();
        rig.end(task("1.0"), 0);
        assert_eq!(rig.running(), [task(first)]);
    }
}

#[test]
fn a_wide_task_gets_cards_that_are_linked() {
    let mut rig = Rig::new(local(4, 4), true);
    let reading = |gpu: u32| (Address(gpu.to_string()), Reading { groups: vec![gpu / 2, 0, 0], ..Reading::default() });
    rig.tell(Event::Readings(None, (0..4).map(reading).collect()));
    rig.submit(tasks(1, "1")).unwrap();
    rig.submit(tasks(1, "2")).unwrap();
    assert_eq!(rig.place_of("2.0"), "2,3");
}

#[test]
fn starts_are_estimated_from_time_limits_and_then_from_ended_tasks() {
    let mut rig = Rig::new(local(2, 2), true);
    let wait_of = |rig: &Rig, name: &str| {
        let starts_at = rig.sched.view().task(task(name)).unwrap().starts_at;
        starts_at.map(|start| start.since(rig.sched.now()).as_secs())
    };
    rig.submit(timed(100, tasks(6, "1"))).unwrap();
    rig.submit(tasks(2, "2")).unwrap();
    assert_eq!(["1.2", "1.5", "2.0", "2.1"].map(|name| wait_of(&rig, name)), [Some(100), Some(200), Some(300), None]);
    rig.wait(10);
    rig.end(task("1.0"), 0);
    rig.end(task("1.1"), 0);
    assert_eq!(["1.4", "2.0"].map(|name| wait_of(&rig, name)), [Some(10), Some(20)]);
}
