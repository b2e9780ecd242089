//! A GPU or an executor on which tasks fail at once.

use super::rig::Rig;
use super::{cluster, local, tasks};
use crate::model::{ExecutorId, GPU};
use crate::record::Assignment;
use crate::sched::Settings;

/// Runs for ten seconds. Tasks fail at once where `is_bad`, and take a second elsewhere.
fn failures(rig: &mut Rig, is_bad: impl Fn(&Assignment) -> bool) -> u64 {
    for _ in 0..10 {
        while let Some(task) = rig.running().into_iter().find(|&task| is_bad(rig.sched.assignment(task).unwrap())) {
            rig.end(task, 1);
        }
        let good = rig.running();
        rig.wait(1);
        good.into_iter().for_each(|task| rig.end(task, 0));
    }
    rig.sched.jobs().counts().failed
}

#[test]
fn a_bad_gpu_is_set_aside_and_tried_again_later() {
    let mut rig = Rig::new(local(4, 4), true);
    rig.submit(tasks(1000, "1")).unwrap();
    assert_eq!(failures(&mut rig, |task| task.run.addresses[GPU][0].0 == "2"), 4);
    assert_eq!(rig.running().len(), 3);
    assert!(rig.why("1.999").contains("GPU 2 gets no tasks: it is set aside until"), "{}", rig.why("1.999"));
    rig.wait(300);
    assert_eq!(rig.running().len(), 4);
}

#[test]
fn a_bad_executor_is_set_aside() {
    let mut rig = Rig::new(Settings { instances: Some(2), ..cluster(8) }, true);
    rig.submit(tasks(1000, "1")).unwrap();
    assert!(failures(&mut rig, |task| task.executor == ExecutorId(1)) <= 12);
    assert_eq!(rig.running().len(), 8);
}

#[test]
fn a_job_that_fails_everywhere_takes_nothing_out_of_use() {
    let mut rig = Rig::new(local(4, 4), true);
    rig.submit(tasks(100, "1")).unwrap();
    assert_eq!(failures(&mut rig, |_| true), 100);
    rig.submit(tasks(4, "1")).unwrap();
    assert_eq!(rig.running().len(), 4);
}
