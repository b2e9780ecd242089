//! The rows in which gpudeck, the floor and the peer do the same work.

use std::path::Path;

use crate::deck::Deck;
use crate::figures::Unit::{Bytes, Seconds, Times};
use crate::figures::{Samples, interleaved, timed};
use crate::peer::{self, Hq, Output, Peer};
use crate::system::{forks, output, resident_bytes, scratch, until};
use crate::{Plan, floor};

const IDLE: std::time::Duration = std::time::Duration::from_millis(100);
const FLOOR: usize = 0;
const GPUDECK: usize = 1;
const PEER: usize = 2;
const PEER_OUTPUTS: [Output; 2] = [Output::Files, Output::NoFiles];

/// The contenders, started and idle.
struct Field {
    slots: usize,
    deck: Deck,
    peer: Option<Peer>,
    submitted: u64,
}

impl Field {
    fn new(slots: usize) -> Self {
        println!("  peer: {}", peer::describe());
        Self { slots, deck: Deck::started(slots), peer: Peer::start(slots), submitted: 0 }
    }

    fn contenders(&self) -> usize {
        PEER + self.peer.as_ref().map_or(0, |_| PEER_OUTPUTS.len())
    }

    /// The seconds until `count` runs of `args` have succeeded.
    fn run(&mut self, contender: usize, args: &[&str], count: usize) -> f64 {
        // A scheduler that rests between rounds has finished resting.
        std::thread::sleep(IDLE);
        let before = forks();
        let seconds = match contender {
            FLOOR => timed(|| floor::run(args, count, self.slots)),
            GPUDECK => {
                let verb = if count == 1 { "run --".into() } else { format!("submit --wait --array 1-{count} --") };
                let seconds = timed(|| drop(output(self.deck.command(&verb).args(args))));
                self.submitted += count as u64;
                until("every task succeeded", || (self.deck.counts().succeeded == self.submitted).then_some(()));
                seconds
            }
            _ => self.peer.as_mut().unwrap().run(args, count, PEER_OUTPUTS[contender - PEER]),
        };
        assert!(forks() - before >= count as u64, "contender {contender} started too few processes");
        seconds
    }

    /// Runs tasks that each leave the times of their start and end, and returns those in order.
    fn stamped(&mut self, contender: usize, seconds: &str, count: usize) -> Vec<(f64, f64)> {
        let folder = scratch();
        let (script, stamps) = (folder.path().join("task"), folder.path().join("stamps"));
        std::fs::write(&script, "LC_ALL=C; start=$EPOCHREALTIME; sleep $1; echo $start $EPOCHREALTIME >> \"$2\"")
            .unwrap();
        let bash = which::which("bash").unwrap();
        let args = [&bash, &script, Path::new(seconds), &stamps].map(|arg| arg.to_str().unwrap());
        self.run(contender, &args, count);
        let read = |line: &str| line.split_once(' ').map(|(start, end)| (start.parse().unwrap(), end.parse().unwrap()));
        let spans: Vec<_> = std::fs::read_to_string(stamps).unwrap().lines().filter_map(read).collect();
        assert_eq!(spans.len(), count, "contender {contender} did not run each task once");
        spans
    }

    /// Times `count` runs of `/bin/true`, for each task, after a round that warms up and proves the work.
    fn race(&mut self, rounds: usize, count: usize) -> Standings {
        let contenders = self.contenders();
        interleaved(1, contenders, |contender| self.stamped(contender, "0", count.min(200)));
        let run = |contender| self.run(contender, &["/bin/true"], count) / count as f64;
        Standings::shown("", interleaved(rounds, contenders, run).into_iter().map(Samples).collect())
    }
}

struct Standings {
    floor: Samples,
    gpudeck: Samples,
    /// At its better setting for output.
    peer: Option<Samples>,
}

impl Standings {
    fn shown(what: &str, all: Vec<Samples>) -> Self {
        for (name, samples) in ["floor", "gpudeck", "peer, output in files", "peer, no files"].iter().zip(&all) {
            samples.show(&format!("{what}{name}"), Seconds);
        }
        let peer = all[PEER..].iter().min_by(|a, b| a.median().total_cmp(&b.median())).cloned();
        Self { floor: all[FLOOR].clone(), gpudeck: all[GPUDECK].clone(), peer }
    }

    fn judge_against_peer(&self, plan: &Plan) {
        if let Some(peer) = &self.peer {
            self.gpudeck.over(peer).judge(plan, "gpudeck ÷ peer", Times, 0.5);
        }
    }
}

pub fn burst(plan: &Plan) {
    let count = plan.size(5000, 100);
    println!("{count} × /bin/true, one GPU each, on 8; time for each task");
    let standings = Field::new(8).race(plan.size(5, 2), count);
    standings.gpudeck.over(&standings.floor).judge(plan, "gpudeck ÷ floor", Times, 1.5);
    standings.judge_against_peer(plan);
}

pub fn round_trip(plan: &Plan) {
    println!("one /bin/true from the command line, on an idle system");
    let standings = Field::new(8).race(plan.size(100, 5), 1);
    standings.gpudeck.over(&standings.floor).show("gpudeck ÷ floor", Times);
    standings.judge_against_peer(plan);
}

pub fn hand_over(plan: &Plan) {
    let count = plan.size(100, 8);
    println!("the idle gap on one GPU between {count} queued tasks of 30 ms");
    let mut field = Field::new(1);
    let gaps = interleaved(plan.size(5, 2), field.contenders(), |contender| {
        let gaps: Samples = field.stamped(contender, "0.03", count).windows(2).map(|two| two[1].0 - two[0].1).collect();
        assert!(gaps.percentile(0.0) > 0.0, "contender {contender} ran two tasks at once");
        gaps
    });
    let at = |percent| gaps.iter().map(|rounds| rounds.iter().map(|gaps| gaps.percentile(percent)).collect()).collect();
    let (usual, worst) = (Standings::shown("", at(50.0)), Standings::shown("worst: ", at(100.0)));
    for (label, standings, most) in [("excess", &usual, 0.5), ("worst excess", &worst, 0.25)] {
        let Some(peer) = &standings.peer else { continue };
        let ratio = standings.gpudeck.less(&usual.floor).over(&peer.less(&usual.floor));
        ratio.judge(plan, &format!("{label} over the floor: gpudeck ÷ peer"), Times, most);
    }
}

/// The seconds to submit, the resident bytes afterwards, and the seconds for a status.
type Queued = [f64; 3];

pub fn million(plan: &Plan) {
    let (count, looks) = (plan.size(1_000_000, 10_000), plan.size(50, 3));
    println!("an array of {count} behind 8 busy GPUs\n  peer: {}", peer::describe());
    let status = |look: &dyn Fn()| (0..looks).map(|_| timed(look)).collect::<Samples>().median();
    let ours = || -> Queued {
        let deck = Deck::started(8);
        deck.occupy(8);
        let submit = timed(|| drop(deck.run(&format!("submit --array 1-{count} -- /bin/true"))));
        assert_eq!(deck.counts().pending, count as u64);
        let status = status(&|| assert!(deck.run("snapshot").contains(&format!("{count} pending"))));
        [submit, resident_bytes(deck.pid()), status]
    };
    let theirs = || -> Option<Queued> {
        let hq = Hq::start(8)?;
        hq.submit(&["sleep", "600"], 8);
        until("the peer's GPUs held", || (hq.last_job("running") == 8).then_some(()));
        let submit = timed(|| hq.submit(&["/bin/true"], count));
        assert_eq!(hq.last_job("waiting"), count as u64);
        let status = status(&|| assert!(output(&mut hq.command("job list")).contains(&count.to_string())));
        Some([submit, resident_bytes(hq.pid()), status])
    };
    let rounds = interleaved(plan.size(5, 2), 2, |contender| if contender == 0 { Some(ours()) } else { theirs() });
    let rows = [("submit", Seconds, 1.0 / 20.0), ("memory", Bytes, 0.1), ("status", Seconds, 1.0)];
    for (column, (what, unit, most)) in rows.into_iter().enumerate() {
        let [ours, theirs] = [0, 1].map(|who| rounds[who].iter().flatten().map(|it| it[column]).collect::<Samples>());
        ours.show(&format!("{what}: gpudeck"), unit);
        if theirs.0.is_empty() {
            println!("  {what}: not judged, as only the hq command has arrays");
        } else {
            theirs.show(&format!("{what}: peer"), unit);
            ours.over(&theirs).judge(plan, &format!("{what}: gpudeck ÷ peer"), Times, most);
        }
    }
    (0..looks).map(|_| timed(|| floor::run(&["/bin/true"], 1, 1))).collect::<Samples>().show("status: floor", Seconds);
}
