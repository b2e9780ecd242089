//! The storm's commands and faults, and the calm in which everything must come to rest.

use fastrand::Rng;
use strum::VariantArray;

use super::agenda::{Happening, ToCore};
use super::world::World;
use crate::api::{Command, Selection, Submission};
use crate::model::{Cores, GPU, JobId, TaskSelector, Time};
use crate::record::{ExecutorOrigin, ExecutorRecord, Phase};
use crate::sched::Scheduler;
use crate::sched::tests::{secs, tasks};

const AMOUNTS: [&str; 7] = ["1", "1", "0.5", "2", "1/3", "0", "3"];

#[derive(Clone, Copy, Debug, PartialEq, VariantArray)]
enum Deed {
    Submit,
    SubmitManyShapes,
    KillProcess,
    TerminateProcess,
    Partition,
    StartExecutorByHand,
    InterruptClient,
    FillDisk,
    Crash,
    ReportDevices,
    Cancel,
    Retry,
    Prioritise,
    Pause,
    Request,
    Target,
    Drain,
    Kill,
}

#[derive(Debug, PartialEq)]
enum Stage {
    Storm { deeds_left: u32 },
    Finishing,
    Idling,
    Stopping,
    Done,
}

pub struct Operator {
    stage: Stage,
    /// Each world has only some kinds of trouble, so that each kind comes thick in some.
    habits: Vec<Deed>,
    amounts: usize,
    give_up: Time,
}

/// The requests and the executors.
fn records(scheduler: &Scheduler) -> Vec<&ExecutorRecord> {
    let requests = scheduler.provision().ledger().iter().map(|request| request.record());
    scheduler.cluster().iter().map(|executor| executor.record()).chain(requests).collect()
}

fn any_selector(world: &mut World) -> TaskSelector {
    let (last, rng) = (world.surroundings.truth.job_count().max(1), &mut world.surroundings.agenda.rng);
    TaskSelector { job: JobId(rng.u64(last.saturating_sub(2).max(1)..=last)), index: rng.bool().then(|| rng.u32(..3)) }
}

impl Operator {
    pub fn new(rng: &mut Rng) -> Self {
        let mut habits: Vec<Deed> = Deed::VARIANTS.iter().copied().filter(|_| rng.bool()).collect();
        habits.extend([Deed::Submit; 3]);
        habits.extend(rng.bool().then_some(Deed::Crash));
        let stage = Stage::Storm { deeds_left: rng.u32(8..28) };
        Self { stage, habits, amounts: rng.usize(1..=AMOUNTS.len()), give_up: Time(i64::MAX) }
    }

    pub fn is_done(&self) -> bool {
        self.stage == Stage::Done
    }

    pub fn operate(&mut self, world: &mut World) {
        let agenda = &mut world.surroundings.agenda;
        if let Stage::Storm { deeds_left: left @ 1.. } = &mut self.stage {
            *left -= 1;
            let (deed, pause) =
                (self.habits[agenda.rng.usize(..self.habits.len())], [20, 1000, 6000][agenda.rng.usize(..3)]);
            agenda.log(format_args!("    {deed:?}"));
            agenda.soon(pause, Happening::Operator);
            self.act(deed, world);
        } else {
            agenda.at(agenda.now() + secs(5), Happening::Operator);
            self.calm(world);
        }
    }

    fn act(&self, deed: Deed, world: &mut World) {
        let (selector, mut rng) = (any_selector(world), world.surroundings.agenda.rng.fork());
        let (id, entry) =
            (selector.to_string(), world.scheduler().and_then(|scheduler| rng.choice(records(scheduler))));
        let (ids, is_request) =
            (entry.iter().map(|one| one.id.to_string()).collect(), entry.is_some_and(|one| one.phase != Phase::Live));
        let command = match deed {
            Deed::KillProcess => return world.with_process(|process, world| process.kill(world)),
            Deed::TerminateProcess => return world.terminate_process(),
            Deed::Partition => return world.with_process(|process, world| process.partition(secs(8), world)),
            Deed::StartExecutorByHand => return world.start_executor_by_hand(),
            Deed::InterruptClient => return world.interrupt_client(),
            Deed::FillDisk => return world.fill_disk(),
            _ if world.scheduler().is_none() => return,
            Deed::Crash => return world.crash([100, 100, 3000, 45_000][rng.usize(..4)]),
            Deed::ReportDevices => return world.report_devices(),
            Deed::Submit => return self.submit(selector, &mut rng, world),
            Deed::SubmitManyShapes => {
                for cores in 3..9 {
                    let submission = Submission { priority: 2, cpus: Some(Cores::whole(cores)), ..tasks(3, "0") };
                    world.command(Command::Submit(submission.into()));
                }
                return;
            }
            Deed::Cancel if rng.u8(..3) == 0 => {
                let moment = world.surroundings.agenda.arrival();
                world.surroundings.agenda.tell_core(moment, ToCore::Command(Command::Retry { ids: vec![id.clone()] }));
                Command::Cancel { ids: vec![id] }
            }
            Deed::Cancel => Command::Cancel { ids: vec![id] },
            Deed::Retry => Command::Retry { ids: vec![id] },
            Deed::Prioritise => Command::Prioritise { id, priority: rng.i32(-1..3) },
            Deed::Pause => Command::Pause { paused: rng.bool() },
            Deed::Request => Command::Request { count: rng.u32(1..3), gpus: rng.bool().then(|| rng.u32(1..4)) },
            Deed::Target => Command::Target { count: rng.u32(..4) },
            Deed::Drain | Deed::Kill if is_request => Command::Withdraw { ids },
            Deed::Drain => Command::Drain { ids },
            Deed::Kill => Command::Kill { ids, force: rng.bool(), replace: rng.bool() },
        };
        world.command(command);
    }

    fn submit(&self, earlier: TaskSelector, rng: &mut Rng, world: &mut World) {
        let is_run = rng.u8(..6) == 0;
        let submission = Submission {
            priority: rng.i32(0..5) / 3,
            retries: rng.u32(..2),
            cpus: (rng.u8(..8) == 0).then(|| Cores::whole(3)),
            time_limit_ms: (rng.u8(..6) == 0).then_some(40_000),
            after: (rng.u8(..4) == 0).then_some(earlier).into_iter().collect(),
            key: (!is_run).then(|| rng.u64(..).to_string()),
            ..tasks(if is_run { 1 } else { rng.u32(1..7) }, AMOUNTS[rng.usize(..self.amounts)])
        };
        if is_run {
            return world.start_client(submission);
        }
        let jobs = world.surroundings.truth.job_count();
        // As a client does whose answer was lost.
        for _ in 0..rng.u8(1..3) {
            world.command(Command::Submit(submission.clone().into()));
        }
        assert!(world.surroundings.truth.job_count() <= jobs + 1, "rule 5: one submission made two jobs");
    }

    fn calm(&mut self, world: &mut World) {
        let now = world.surroundings.agenda.now();
        let Some(scheduler) = world.scheduler() else { return };
        let managed = records(scheduler)
            .iter()
            .filter(|one| one.phase != Phase::Wanted && one.launched_by != ExecutorOrigin::Manual)
            .count();
        let is_above_minimum = scheduler.settings().dynamic.is_some_and(|dynamic| managed as u32 > dynamic.min);
        let (has_work, is_stopping) = (scheduler.jobs().counts().unfinished() > 0, scheduler.is_stopping());
        assert!(now < self.give_up, "it never came to rest: {:?}, {}", self.stage, leftovers(scheduler));
        self.stage = match self.stage {
            Stage::Storm { .. } => {
                (world.surroundings.agenda.stormy, self.give_up) = (false, now + secs(1500));
                world.happen(Happening::DiskHasRoom);
                world.report_devices();
                world.command(Command::Pause { paused: false });
                Stage::Finishing
            }
            _ if has_work && !is_stopping => {
                advice(scheduler, world).into_iter().for_each(|command| world.command(command));
                Stage::Finishing
            }
            Stage::Finishing | Stage::Idling if is_above_minimum => Stage::Idling,
            _ if !is_stopping => {
                world.command(Command::Stop { force: false });
                Stage::Stopping
            }
            _ if world.is_at_rest() => Stage::Done,
            _ => Stage::Stopping,
        };
    }
}

/// What only an operator can mend: tasks too large for new executors, executors too small, and the tasks of a dead
/// executor that no manager knows.
fn advice(scheduler: &Scheduler, world: &World) -> Option<Command> {
    let waiting = scheduler.jobs().iter().filter(|job| job.next_task().is_some());
    let too_large: Vec<String> = waiting
        .filter(|job| scheduler.settings().default_shape().slots(&job.class().needs) == 0)
        .map(|job| job.id().to_string())
        .collect();
    let manual = scheduler.cluster().iter().filter(|one| one.is(ExecutorOrigin::Manual) && one.idle_since().is_none());
    let dead: Vec<String> = manual
        .filter(|one| world.is_process_gone(one.record().nonce.as_ref().unwrap()))
        .map(|one| one.id().to_string())
        .collect();
    let small = records(scheduler).into_iter().find(|one| one.shape.count(GPU) != 2 && !one.was_dismissed());
    match small {
        _ if !too_large.is_empty() => Some(Command::Cancel { ids: too_large }),
        _ if !dead.is_empty() => Some(Command::Kill { ids: dead, force: true, replace: false }),
        _ if scheduler.settings().dynamic.is_some() => None,
        Some(one) if one.phase == Phase::Live => Some(Command::Drain { ids: vec![one.id.to_string()] }),
        Some(one) => Some(Command::Withdraw { ids: vec![one.id.to_string()] }),
        None => (scheduler.provision().target() == 0).then_some(Command::Target { count: 1 }),
    }
}

fn leftovers(scheduler: &Scheduler) -> String {
    let snapshot = scheduler.view().snapshot(&Selection::default()).snapshot;
    let jobs: Vec<_> = snapshot.jobs.iter().map(|job| (&job.id, &job.reason)).collect();
    let entries: Vec<_> =
        records(scheduler).iter().map(|one| (one.id.0, one.launched_by, one.phase, one.leaving)).collect();
    format!("jobs {jobs:?}, ledger {entries:?}")
}
