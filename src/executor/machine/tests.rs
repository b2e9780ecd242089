use std::time::Duration;

use super::{Input, Location, Machine, Output};
use crate::link::{Cause, End, FromExecutor, Hello, Launch, Step, Terms, ToExecutor, Welcome};
use crate::model::{Address, Error, GPU, Needs, Run, Time};

const SECOND: Duration = Duration::from_secs(1);
/// The core's clock, which is far from the machine's.
const CORE_TIME: Time = Time(1_000_000_000);

struct Rig {
    machine: Machine,
    now: Time,
}

fn launch(index: u32) -> Launch {
    let task = format!("1.{index}").parse().unwrap();
    let addresses = [(GPU.into(), vec![Address(index.to_string())])].into();
    Launch {
        signal: None,
        user: None,
        run: Run { task, attempt: 1, addresses, started: CORE_TIME, port: 0 },
        needs: Needs::default(),
        program: serde_json::value::RawValue::NULL.to_owned().into(),
        item: None,
        params: Default::default(),
        line: None,
        time_limit: None,
        relay: None,
    }
}

fn connected() -> Input {
    let hello = r#"{"nonce": "", "host": "", "pid": 1, "running": [], "results": []}"#;
    Input::Connected(serde_json::from_str::<Box<Hello>>(hello).unwrap())
}

fn ended(index: u32, code: i32, cause: Cause) -> Input {
    Input::Ended(End { run: launch(index).run, lasted_ms: 0, code, cause, log_error: None })
}

fn started(outputs: &[Output]) -> Option<&Run> {
    outputs.iter().find_map(|output| if let Output::Start(launch) = output { Some(&launch.run) } else { None })
}

impl Rig {
    /// A registered executor that runs task 0.
    fn new(location: Location) -> Self {
        let mut rig = Self { machine: Machine::new(location, Time(0)), now: Time(0) };
        let executor = "1".parse().unwrap();
        let welcome = Welcome {
            terms: Terms { executor, holder: String::new(), kill_grace: SECOND, visibility: Default::default() },
            resources: Default::default(),
            heartbeat_timeout: SECOND * 4,
            orphan_timeout: SECOND * 10,
            shipped: Vec::new(),
        };
        rig.handle(Input::Tick);
        rig.handle(connected());
        rig.handle(Input::Core(ToExecutor::Welcome(welcome.into())));
        rig.handle(Input::Core(ToExecutor::Start(launch(0))));
        rig
    }

    fn handle(&mut self, input: Input) -> Vec<Output> {
        self.machine.handle(input, self.now)
    }

    /// Lets a minute pass, in which no core answers and no spool can be written.
    fn wait(&mut self) -> Vec<Output> {
        let (end, mut outputs) = (self.now + SECOND * 60, Vec::new());
        while let Some(deadline) = self.machine.deadline().filter(|&deadline| deadline < end) {
            self.now = deadline;
            outputs.extend(self.handle(Input::Tick));
            if matches!(outputs.last(), Some(Output::Connect)) {
                outputs.extend(self.handle(Input::ConnectFailed(Error::unreachable("no core"))));
            }
        }
        outputs
    }
}

#[test]
fn a_prefetched_task_follows_a_success_on_its_addresses_and_by_the_cores_clock() {
    let mut rig = Rig::new(Location::Local);
    rig.handle(Input::Core(ToExecutor::Prefetch(launch(1))));
    rig.now = rig.now + SECOND;
    let wanted = Run { addresses: launch(0).run.addresses, started: CORE_TIME + SECOND, ..launch(1).run };
    assert_eq!(started(&rig.handle(ended(0, 0, Cause::Exit))), Some(&wanted));
}

#[test]
fn any_other_end_is_reported_at_once_and_starts_nothing() {
    for (code, cause) in [(1, Cause::Exit), (0, Cause::Stopped), (0, Cause::TimeLimit)] {
        let mut rig = Rig::new(Location::Local);
        rig.handle(Input::Core(ToExecutor::Prefetch(launch(1))));
        assert!(matches!(rig.handle(ended(0, code, cause))[..], [Output::Send(FromExecutor::Steps(_))]));
    }
}

#[test]
fn a_start_that_crossed_with_a_declined_prefetch_is_declined_and_the_next_is_taken() {
    let mut rig = Rig::new(Location::Local);
    rig.handle(Input::Core(ToExecutor::Prefetch(launch(1))));
    rig.handle(ended(0, 0, Cause::Exit));
    rig.handle(Input::Declined(launch(1).run, "no files".into()));
    let crossed = rig.handle(Input::Core(ToExecutor::Start(launch(1))));
    assert!(
        matches!(&crossed[..], [Output::Send(FromExecutor::Steps(steps))] if matches!(steps[..], [Step::Declined(..)]))
    );
    assert!(started(&rig.handle(Input::Core(ToExecutor::Start(launch(1))))).is_some());
}

#[test]
fn every_executor_beats_and_only_a_remote_one_hangs_up_on_a_silent_core() {
    for location in [Location::Local, Location::Remote] {
        let outputs = Rig::new(location).wait();
        assert!(outputs.iter().any(|output| matches!(output, Output::Send(FromExecutor::Beat))));
        assert_eq!(outputs.iter().any(|output| matches!(output, Output::Disconnect)), location == Location::Remote);
    }
}

#[test]
fn a_remote_executor_that_is_never_welcomed_hangs_up_and_tries_again() {
    let mut rig = Rig { machine: Machine::new(Location::Remote, Time(0)), now: Time(0) };
    rig.handle(Input::Tick);
    rig.handle(connected());
    assert!(matches!(rig.wait()[..], [Output::Disconnect, Output::Connect, ..]));
}

#[test]
fn no_executor_exits_with_the_only_copy_of_a_result() {
    let exits = |outputs: Vec<Output>| outputs.iter().any(|output| matches!(output, Output::Exit(_)));
    for location in [Location::Local, Location::Remote] {
        for is_terminated in [false, true] {
            let mut rig = Rig::new(location);
            rig.handle(Input::Disconnected);
            rig.handle(ended(0, 0, Cause::Exit));
            assert!(!(is_terminated && exits(rig.handle(Input::Terminate("a shutdown".into())))));
            assert!(!exits(rig.wait()));
            if location == Location::Local {
                assert!(exits(rig.handle(Input::Spooled(rig.machine.results().cloned().collect()))));
            }
        }
    }
}
