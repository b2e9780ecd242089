//! The rows whose targets need no peer.

use std::time::{Duration, Instant};

use gpudeck::model::text::joined;

use crate::Plan;
use crate::deck::Deck;
use crate::figures::Unit::{Percent, Seconds, Times};
use crate::figures::{Samples, interleaved, timed};
use crate::screen::Screen;
use crate::system::{cpu_seconds, family, until};

pub fn change(plan: &Plan) {
    println!("from the start of `submit` to the job's name on the console");
    let deck = Deck::started(8);
    let mut screen = Screen::open(&deck);
    screen.ready();
    let rounds = (0..plan.size(50, 3)).map(|round| {
        // Uneven pauses, so that the changes don't fall in step with any timer.
        std::thread::sleep(Duration::from_millis(100 + round as u64 * 37 % 100));
        let (name, start) = (format!("mark{round:02}"), Instant::now());
        let job = deck.run(&format!("submit --name {name} -- sleep 600"));
        let seconds = (screen.shows(&name) - start).as_secs_f64();
        deck.run(&format!("cancel {job}"));
        seconds
    });
    rounds.collect::<Samples>().judge(plan, "gpudeck", Seconds, 0.050);
}

pub fn cold_start(plan: &Plan) {
    println!("from `gpudeck` in an empty home to a frame that shows its executor");
    let rounds = (0..plan.size(15, 2)).map(|_| {
        let deck = Deck::new(8, "");
        let mut screen = Screen::open(&deck);
        let seconds = (screen.ready() - screen.started).as_secs_f64();
        assert_eq!(deck.snapshot("").executors.len(), 1);
        seconds
    });
    rounds.collect::<Samples>().judge(plan, "gpudeck", Seconds, 0.150);
}

pub fn idle(plan: &Plan) {
    println!("the share of one CPU that an idle core, executor and console take together");
    let deck = Deck::started(8);
    deck.run("submit --wait --array 1-16 -- /bin/true");
    let mut screen = Screen::open(&deck);
    screen.ready();
    let pids = family(vec![deck.pid(), deck.snapshot("").executors[0].pid.unwrap(), screen.pid()]);
    let spent = || pids.iter().copied().map(cpu_seconds).sum::<f64>();
    let rounds = (0..plan.size(3, 1)).map(|_| {
        let before = spent();
        let seconds = timed(|| std::thread::sleep(Duration::from_secs(plan.size(10, 2) as u64)));
        (spent() - before) / seconds
    });
    rounds.collect::<Samples>().judge(plan, &format!("{} processes", pids.len()), Percent, 0.01);
}

pub fn placing(plan: &Plan) {
    let (queues, count) = ([1000, plan.size(1_000_000, 10_000)], plan.size(2000, 50));
    println!("the core's CPU time for each task placed, while tasks of 50 shapes wait");
    let decks = queues.map(|queue| {
        let deck = Deck::started(8);
        deck.occupy(7);
        deck.queue_shapes(50, queue);
        deck
    });
    let rounds = plan.size(5, 2);
    let costs = interleaved(rounds, 2, |which| {
        let (deck, pid) = (&decks[which], decks[which].pid());
        let before = cpu_seconds(pid);
        deck.run(&format!("submit --wait --priority 1 --array 1-{count} -- /bin/true"));
        (cpu_seconds(pid) - before) / count as f64
    });
    let costs: Vec<Samples> = costs.into_iter().map(Samples).collect();
    for ((deck, queue), cost) in decks.iter().zip(queues).zip(&costs) {
        assert_eq!((deck.counts().pending, deck.counts().succeeded), (queue as u64, (rounds * count) as u64));
        cost.show(&format!("queue of {queue}"), Seconds);
    }
    costs[1].over(&costs[0]).judge(plan, "long ÷ short", Times, 2.0);
}

pub fn each_line(plan: &Plan) {
    let sizes = [plan.size(10_000, 200), plan.size(100_000, 2000)];
    println!("submitting separate tasks with --each-line, and restarting with them stored");
    let rounds = interleaved(plan.size(5, 2), 2, |which| {
        let deck = Deck::started(8);
        deck.run("executor target 0");
        until("no executor", || deck.snapshot("").executors.iter().all(|it| it.ended_at.is_some()).then_some(()));
        let lines = joined((0..sizes[which]).map(|line| format!("/data/images/part-{line:08}.tar")), "\n");
        std::fs::write(deck.home().join("lines"), lines).unwrap();
        let submit = timed(|| drop(deck.run("submit --each-line lines -- /bin/true {}")));
        deck.run("core stop");
        let restart = timed(|| drop(deck.run("core start")));
        assert_eq!(deck.counts().total(), sizes[which] as u64);
        [submit, restart]
    });
    for (column, what) in ["submit", "restart"].into_iter().enumerate() {
        let [small, large] = [0, 1].map(|which| rounds[which].iter().map(|round| round[column]).collect::<Samples>());
        small.show(&format!("{what}: {}", sizes[0]), Seconds);
        large.judge(plan, &format!("{what}: {}", sizes[1]), Seconds, 1.0);
        large.over(&small).judge(plan, &format!("{what}: growth for 10 × the tasks"), Times, 10.0);
    }
}
