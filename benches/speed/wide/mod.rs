//! Every command, format and route on a small and a large input, to find what grows faster than its job.

mod api;
mod crowd;
mod probes;
mod sweep;

use std::net::TcpListener;

use crate::Plan;
use crate::deck::Deck;
use crate::spark::write_log;
use crate::system::until;
use crowd::{Fleet, Viewers};
use sweep::Growth::{Flat, Linear};
use sweep::{Case, Sweep};

fn array(deck: &Deck, count: usize, options: &str) -> String {
    deck.run(&format!("submit {options} --array 1-{count} -- /bin/true"))
}

fn behind_busy_gpus<'a>(plan: &'a Plan, what: &str) -> Sweep<'a> {
    Sweep::new(plan, what, [plan.size(10_000, 1000), plan.size(1_000_000, 3000)], |size| {
        let deck = Deck::started(8);
        deck.occupy(8);
        let job = array(&deck, size, "");
        assert_eq!(deck.counts().pending, size as u64);
        Case::new(deck, size, job)
    })
}

pub fn waiting(plan: &Plan) {
    probes::everything(&behind_busy_gpus(plan, "waiting tasks in one array"), Flat);
}

pub fn cancelled(plan: &Plan) {
    let mut sweep = behind_busy_gpus(plan, "cancelled tasks");
    sweep.once("cancel JOB", Linear, |case| drop(case.run("cancel JOB")));
    sweep.check(|case| case.deck.counts().cancelled == case.size as u64);
    probes::everything(&sweep, Flat);
    sweep.once("retry JOB", Linear, |case| drop(case.run("retry JOB")));
    sweep.check(|case| case.deck.counts().pending == case.size as u64);
}

pub fn finished(plan: &Plan) {
    let sizes = [plan.size(10_000, 100), plan.size(100_000, 300)];
    let mut sweep = Sweep::new(plan, "tasks that ran", sizes, |size| Case::new(Deck::started(8), size, String::new()));
    sweep.once("submit --wait", Linear, |case| case.job = array(&case.deck, case.size, "--wait"));
    sweep.check(|case| case.deck.counts().succeeded == case.size as u64);
    sweep.command("wait JOB", Flat);
    sweep.command("logs JOB", Linear);
    sweep.time("100 more tasks", Flat, |case| drop(array(&case.deck, 100, "--wait")));
    probes::everything(&sweep, Flat);
    sweep
        .time("core stop, then start", Flat, |case| _ = ["core stop --force", "core start"].map(|line| case.run(line)));
}

pub fn shapes(plan: &Plan) {
    let tasks = plan.size(1_000_000, 2000);
    let sweep = Sweep::new(plan, &format!("shapes among {tasks} waiting tasks"), [1, 50], |size| {
        let deck = Deck::started(8);
        let holder: usize = deck.occupy(7).parse().unwrap();
        deck.queue_shapes(size, tasks);
        assert_eq!(deck.counts().pending, tasks as u64);
        Case::new(deck, tasks, (holder + size).to_string())
    });
    sweep.time("100 tasks ahead of them", Flat, |case| drop(array(&case.deck, 100, "--wait --priority 1")));
    probes::everything(&sweep, Flat);
}

pub fn chain(plan: &Plan) {
    let sizes = [plan.size(1000, 10), plan.size(10_000, 40)];
    let mut sweep = Sweep::new(plan, "jobs, each after the last", sizes, |size| {
        let deck = Deck::started(1);
        let gate = deck.run("submit -- sh -c 'mkfifo gate; cat gate'");
        Case::new(deck, size, gate)
    });
    sweep.once("submit --after, for each", Linear, |case| {
        (0..case.size).for_each(|_| case.job = array(&case.deck, 1, &format!("--after {}", case.job)));
    });
    probes::everything(&sweep, Flat);
    sweep.once("run the chain", Linear, |case| {
        std::fs::write(case.deck.home().join("gate"), "").unwrap();
        case.run("wait JOB");
    });
    sweep.check(|case| case.deck.counts().unfinished() == 0 && case.deck.counts().succeeded > case.size as u64);
    sweep.command("snapshot", Flat);
}

pub fn log(plan: &Plan) {
    let sizes = [plan.size(10_000_000, 1_000_000), plan.size(1_000_000_000, 10_000_000)];
    let mut sweep = Sweep::new(plan, "bytes of log", sizes, |size| Case::new(Deck::started(1), size, String::new()));
    sweep.once("write it", Linear, |case| {
        let write = format!("sh -c 'yes epoch 12 step 3400 loss 0.0123 | head -c {}'", case.size);
        case.job = case.deck.run(&format!("submit --wait --array 1-1 -- {write}"));
    });
    for line in ["logs JOB.1", "logs JOB.1 --follow"] {
        sweep.time(line, Linear, |case| assert_eq!(case.drain(line), case.size as u64));
    }
    sweep.command("why JOB.1", Flat);
    for (label, offset) in [("its end", ""), ("its start", "&offset=0")] {
        let route = format!("/v1/log?task=JOB.1&stream=stdout&limit=65536{offset}");
        sweep.time(&format!("GET /v1/log, {label}"), Flat, |case| assert_eq!(api::get(case, &route), 65536));
    }
}

pub fn viewers(plan: &Plan) {
    let (mut crowds, count) = (Vec::new(), plan.size(2000, 50));
    let sweep = Sweep::new(plan, "viewers, one of them stalled", [plan.size(10, 2), plan.size(100, 6)], |size| {
        let deck = Deck::started(8);
        deck.occupy(7);
        deck.queue_shapes(1, 10_000);
        crowds.push((size, Viewers::new(&deck, size)));
        Case::new(deck, size, String::new())
    });
    sweep.time(&format!("{count} tasks"), Flat, |case| drop(array(&case.deck, count, "--wait --priority 1")));
    sweep.command("snapshot", Flat);
    sweep.time("one task, until every viewer has seen it", Linear, |case| {
        array(&case.deck, 1, "--wait --priority 1");
        let (done, (_, crowd)) = (case.deck.counts().succeeded, crowds.iter().find(|it| it.0 == case.size).unwrap());
        until("every viewer up to date", || crowd.have_seen(done).then_some(()));
    });
}

pub fn executors(plan: &Plan) {
    // Declared first, so that the executors are still there when their core stops.
    let fleet = Fleet::new();
    let mut sweep = Sweep::new(plan, "executors of 8 GPUs", [plan.size(100, 3), plan.size(1000, 12)], |size| {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let deck = Deck::new(8, &format!("core.listen = \"{port}\""));
        deck.run("core start");
        deck.run("executor target 0");
        Case::new(deck, size, port.to_string())
    });
    sweep.once("register", Linear, |case| fleet.join(&case.deck, &case.job, case.size));
    let count = plan.size(20_000, 200);
    sweep.time(&format!("{count} tasks that end at once"), Flat, |case| drop(array(&case.deck, count, "--wait")));
    sweep.once("a task on every GPU", Linear, |case| case.job = case.deck.occupy(case.size * 8));
    probes::everything(&sweep, Linear);
    sweep.once("cancel them", Linear, |case| {
        case.run("cancel JOB");
        until("no task running", || (case.deck.counts().running == 0).then_some(()));
    });
    sweep.once("executor drain", Linear, |case| drop(case.run("executor drain 2")));
    sweep.once("executor kill", Linear, |case| drop(case.run("executor kill 3")));
    sweep.once("core stop", Linear, |case| drop(case.run("core stop")));
}

pub fn spark(plan: &Plan) {
    let sizes = [plan.size(20_000, 1000), plan.size(200_000, 3000)];
    let sweep = Sweep::new(plan, "tasks in a Spark event log", sizes, |size| {
        let deck = Deck::new(1, "");
        let log = write_log(deck.home(), size).file_name().unwrap().to_string_lossy().into();
        Case::new(deck, size, log)
    });
    sweep.check(|case| {
        case.deck.snapshot(&format!("--spark {}", case.job)).summary.counts.succeeded == case.size as u64
    });
    for format in probes::FORMATS.iter().chain(&["json --all"]) {
        sweep.command(&format!("snapshot --spark JOB --format {format}"), Linear);
    }
}
