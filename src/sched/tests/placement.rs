//! Shares, packing, fairness between sizes, and whose GPU is whose.

use super::rig::{Rig, task};
use super::{cluster, findings, gpus, hello, local, lost_card, tasks, used_outside};
use crate::api::{Command, Submission};
use crate::model::{Cores, ExecutorId, Reading, TaskState};
use crate::sched::{Effect, Event, Refusal, Settings};

#[test]
fn one_nth_admits_exactly_n_and_a_whole_task_starts_there_afterwards() {
    for n in 2..=20 {
        let mut rig = Rig::new(local(1, 1), true);
        rig.submit(tasks(n + 1, &format!("1/{n}"))).unwrap();
        rig.submit(tasks(1, "1")).unwrap();
        assert_eq!(rig.running().len(), n as usize);
        for index in 0..=n {
            assert_eq!(rig.state("2.0"), TaskState::Pending);
            rig.end(task(&format!("1.{index}")), 0);
        }
        assert_eq!(rig.place_of("2.0"), "0");
    }
}

#[test]
fn the_fifth_task_of_two_fifths_on_two_gpus_waits_with_the_numbers() {
    let mut rig = Rig::new(local(2, 2), true);
    rig.submit(tasks(5, "0.4")).unwrap();
    assert_eq!(rig.running().len(), 4);
    assert_eq!(rig.why("1.4"), "needs 0.4 on one GPU; the largest free share is 0.2");
}

#[test]
fn fractions_pack_so_that_whole_gpus_stay_free() {
    let mut rig = Rig::new(local(4, 4), true);
    for amount in ["0.5", "0.75", "0.25", "0.5", "2"] {
        rig.submit(tasks(1, amount)).unwrap();
    }
    assert_eq!(["1.0", "2.0", "3.0", "4.0", "5.0"].map(|name| rig.place_of(name)), ["0", "1", "1", "0", "2,3"]);
}

#[test]
fn small_tasks_pack_so_that_whole_executors_stay_free() {
    let mut rig = Rig::new(Settings { instances: Some(40), ..cluster(2) }, true);
    rig.submit(tasks(40, "0.5")).unwrap();
    rig.submit(tasks(30, "2")).unwrap();
    assert_eq!(rig.sched.jobs().counts().pending, 0);
}

#[test]
fn a_stream_of_small_tasks_cannot_starve_a_large_one_and_uses_the_other_gpus() {
    for executors in [1, 40] {
        let (all, mut rig) = (executors * 4, Rig::new(Settings { instances: Some(executors), ..cluster(4) }, true));
        rig.submit(tasks(all, "1")).unwrap();
        rig.wait(1);
        rig.submit(tasks(1, "3")).unwrap();
        rig.submit(tasks(10_000, "1")).unwrap();
        // Ends are spread over the executors, so three GPUs never come free together by luck.
        for index in (0..all).map(|turn| turn % executors * 4 + turn / executors) {
            rig.wait(1);
            rig.end(task(&format!("1.{index}")), 0);
            if rig.state("2.0") == TaskState::Pending {
                assert!(rig.running().len() as u32 >= all - 2, "more is kept free than the large task needs");
                assert!(rig.why("3.9999").contains("kept for 2.0"), "{}", rig.why("3.9999"));
            }
        }
        assert_eq!((rig.state("2.0"), rig.running().len() as u32), (TaskState::Running, all - 2));
    }
}

#[test]
fn a_large_task_does_not_wait_for_a_gpu_whose_task_outlasts_the_others() {
    let mut rig = Rig::new(local(3, 3), true);
    rig.submit(tasks(3, "1")).unwrap();
    rig.submit(tasks(1, "2")).unwrap();
    rig.submit(tasks(100, "1")).unwrap();
    for _ in 0..4 {
        rig.wait(1);
        let short = rig.running().into_iter().find(|&one| one != task("1.0") && one != task("2.0"));
        short.into_iter().for_each(|short| rig.end(short, 0));
    }
    assert_eq!(rig.place_of("2.0"), "1,2");
}

#[test]
fn a_task_goes_where_both_its_gpus_and_its_cores_are_free() {
    let mut rig = Rig::new(Settings { instances: Some(40), ..cluster(2) }, true);
    let with_cores = |count, amount, cores| Submission { cpus: Some(Cores::whole(cores)), ..tasks(count, amount) };
    rig.submit(with_cores(20, "0", 8)).unwrap();
    rig.submit(with_cores(21, "1", 5)).unwrap();
    assert_eq!(rig.sched.jobs().counts().pending, 1);
    assert_eq!(rig.why("2.20"), "needs 5 cores; the most free on one executor is 3");
}

#[test]
fn two_executors_on_one_node_may_both_see_gpu_0_only_if_they_are_isolated() {
    for isolated in [true, false] {
        let mut rig = Rig::new(Settings { instances: Some(2), ..cluster(1) }, false);
        let [first, second] = [1, 2].map(ExecutorId).map(|id| {
            rig.tell(Event::Answered(id, Ok(())));
            rig.sched.register(hello(Some(id), id, "node1", Some(findings(gpus([0]), isolated))))
        });
        assert_eq!(first, Ok(ExecutorId(1)));
        match second {
            Ok(_) => assert!(isolated),
            Err(why) => assert!(!isolated && why.to_string().contains("0 is held by executor 1"), "{why}"),
        }
    }
}

#[test]
fn a_card_that_is_handed_on_before_the_next_poll_makes_its_new_executor_wait() {
    let mut rig = Rig::new(Settings { instances: Some(2), ..cluster(1) }, false);
    let [first, second] = [1, 2].map(ExecutorId);
    let on_gpu_0 = |id| hello(Some(id), id, "node1", Some(findings(gpus([0]), false)));
    rig.tell(Event::Answered(first, Ok(())));
    rig.sched.register(on_gpu_0(first)).unwrap();
    rig.tell(Event::Answered(second, Ok(())));
    rig.tell(Event::Disconnected(first, rig.sched.now()));
    assert_eq!(rig.sched.register(on_gpu_0(second)), Err(Refusal::TooEarly));
    rig.lose(1);
    assert_eq!(rig.sched.register(on_gpu_0(second)), Ok(second));
}

#[test]
fn one_card_is_never_booked_twice_even_under_two_names() {
    let mut rig = Rig::new(cluster(1), false);
    let [first, second] = [0, 1].map(|name| {
        let mut found = findings(gpus([name]), true);
        found.cards.insert(name.to_string().as_str().into(), "GPU-aaaa".into());
        rig.sched.register(hello(None, name, "node1", Some(found)))
    });
    assert!(first.is_ok() && second.unwrap_err().to_string().contains("held by executor 1"));
}

#[test]
fn no_task_goes_to_a_gpu_that_is_lost_or_in_outside_use() {
    for (rules, from) in [(local(3, 3), None), (Settings { instances: Some(1), ..cluster(3) }, Some(ExecutorId(1)))] {
        let mut rig = Rig::new(rules, true);
        let read = |second| Event::Readings(from, [("0".into(), lost_card()), ("1".into(), second)].into());
        rig.tell(read(used_outside()));
        rig.submit(tasks(3, "1")).unwrap();
        assert_eq!((rig.running().len(), rig.place_of("1.0")), (1, "2".into()));
        assert_eq!(rig.why("1.1"), "needs 1 GPU; none is free; GPU 0 gets no tasks: it is lost (fell off the bus)");
        assert!(!rig.effects.iter().any(|effect| matches!(effect, Effect::Prefetch(..))));
        rig.tell(read(Reading::default()));
        assert_eq!((rig.running().len(), rig.place_of("1.1")), (2, "1".into()));
    }
}

#[test]
fn a_renamed_host_does_not_hand_its_gpus_out_again() {
    let mut rig = Rig::new(local(1, 1), true);
    rig.store();
    rig.restart_with(Settings { host: "renamed".into(), ..local(1, 1) });
    rig.command(Command::Request { count: 1, gpus: None }).unwrap();
    assert_eq!(rig.snapshot().requests[0].reason, "renamed has 0 of 1 GPU free");
}

#[test]
fn the_drivers_card_is_not_handed_out_under_another_name() {
    let mut rig = Rig::new(Settings { driver: gpus([3]), ..cluster(1) }, false);
    rig.tell(Event::Readings(
        None,
        [("3".into(), Reading { uuid: Some("GPU-aaaa".into()), ..Reading::default() })].into(),
    ));
    let mut found = findings(gpus([0]), true);
    found.cards.insert("0".into(), "GPU-aaaa".into());
    assert!(
        rig.sched
            .register(hello(None, 1, "node1", Some(found)))
            .unwrap_err()
            .to_string()
            .contains("held by the driver")
    );
}

#[test]
fn nothing_is_prefetched_past_a_job_that_a_tasks_end_may_make_ready() {
    let mut rig = Rig::new(local(1, 1), true);
    let first = rig.submit(tasks(1, "1")).unwrap();
    rig.submit(Submission { after: vec![first.into()], priority: 100, ..tasks(1, "1") }).unwrap();
    rig.submit(tasks(5, "1")).unwrap();
    assert_eq!(rig.sched.cluster().prefetch().count(), 0);
    rig.end(task("1.0"), 0);
    assert_eq!((rig.running(), rig.sched.cluster().prefetch().count()), (vec![task("2.0")], 4));
}

#[test]
fn a_large_task_gets_its_reservation_behind_any_number_of_waiting_classes() {
    let mut rig = Rig::new(local(2, 2), true);
    for cores in (1..=16).rev() {
        rig.submit(Submission { cpus: Some(Cores::whole(cores)), ..tasks(1, "0") }).unwrap();
    }
    for (count, amount) in [(1, "1"), (1, "2"), (10, "1")] {
        rig.submit(tasks(count, amount)).unwrap();
    }
    assert_eq!(rig.why("19.0"), "what is free is kept for 18.0, which is ahead in the queue");
}
