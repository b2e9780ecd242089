//! Key press to painted frame, with 1,000 executors of 8 GPUs and a million tasks waiting, and the
//! console's memory over many deltas.
//!
//! A sample runs from the key's event to the frame's last byte, through the console's own `App` and
//! `Screen`. In the `busy` column a delta arrives just before each key, and its cost counts too.

#[path = "../tests/all/console/scenes.rs"]
#[expect(dead_code, reason = "the tests use the other scenes")]
mod scenes;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use crossterm::event::Event as Input;
use gpudeck::api::{Frame, LogChunk, Snapshot, Timeline};
use gpudeck::config::{Config, Home};
use gpudeck::mirror::{apply, diff};
use gpudeck::model::{GPU, Time};
use gpudeck::tui::{App, Effect, Event, Fallback, Options, Screen, key_named};

const TARGET: Duration = Duration::from_millis(16);
const SIZE: (u16, u16) = (200, 50);
/// The part of the executors whose tasks and readings one delta replaces.
const CHURN: usize = 20;

/// A view's name, the keys that lead to it, words that prove it is shown, and the keys that are timed.
const VIEWS: [(&str, &str, &str, &str); 19] = [
    ("map: cells", "", "Executors", "j l pagedown k h pageup"),
    ("map: lines", "Z", "gpu0001", "j l pagedown k h pageup"),
    ("map: bars", "Z Z", "gpu0001", "j l pagedown k h pageup"),
    ("map: cards", "Z Z Z f", "H100", "j l pagedown k h pageup"),
    ("map: zooming", "", "Executors", "z"),
    ("map: idle GPUs", "", "Executors", "i"),
    ("map: filtering", "/", "clear", "r e n backspace backspace backspace"),
    ("running", "tab", "Running", "j pagedown G k g"),
    ("running: sorting", "tab", "Running", "s"),
    ("gpus", "2", "HELD BY", "j pagedown G k g"),
    ("gpus: sorting", "2", "HELD BY", "s"),
    ("tasks", "3", "STARTED", "j pagedown G k g"),
    ("tasks: filtering", "3 /", "clear", "r e n backspace backspace backspace"),
    ("executors", "5", "ADDRESSES", "j pagedown G k g"),
    ("timeline", "6", "HELD", "j h pagedown l k"),
    ("details", "5 enter", "Addresses", "j k"),
    ("log", "L", "loss", "k pageup G"),
    ("confirmation", "K", "will be killed", "tab"),
    ("changing view", "", "Executors", "2 3 4 5 6 7 8 9 ? 1"),
];

struct Console {
    app: App,
    screen: Screen,
    /// The source's side.
    state: Snapshot,
    /// The source's side as of the last delta.
    sent: Snapshot,
    timeline: Timeline,
    /// The answer to the last frame's question, which arrives just before the next key.
    answer: Option<Event>,
    round: usize,
    painted: Vec<u8>,
}

impl Console {
    fn open(state: &Snapshot) -> Self {
        let (home, config) = (tempfile::tempdir().unwrap(), Config::from_pairs(&Default::default()).unwrap());
        let options = Options::load(&config, &Home::at(home.path()), None, Fallback::FULL).unwrap();
        let (app, timeline) = (App::new(options, Instant::now()), scenes::timeline(state));
        let mut console = Self {
            app,
            screen: Screen::default(),
            state: state.clone(),
            sent: state.clone(),
            timeline,
            answer: None,
            round: 0,
            painted: Vec::new(),
        };
        console.frame(vec![Event::Frame(Ok(Frame::Snapshot(state.clone().into())))]);
        console
    }

    /// Returns how long it took from the first event to the painted frame.
    fn frame(&mut self, events: Vec<Event>) -> Duration {
        self.painted.clear();
        let (began, mut effects) = (Instant::now(), Vec::new());
        for event in self.answer.take().into_iter().chain(events) {
            self.app.handle(event, began);
            effects.extend(self.app.effects());
        }
        self.screen.paint(&mut self.app, SIZE, &mut self.painted).unwrap();
        let took = began.elapsed();
        if effects.iter().any(|effect| matches!(effect, Effect::Timeline(_))) {
            self.answer = Some(Event::Timeline(Ok(self.timeline.clone())));
        }
        took
    }

    /// New tasks and readings on some of the executors.
    fn delta(&mut self) -> Event {
        let round = self.round;
        let chosen = |id: &str| id.parse::<usize>().unwrap() % CHURN == round % CHURN;
        let renew = |id: &mut String| *id = format!("1.{}", id[2..].parse::<u64>().unwrap() + 10_000);
        for executor in self.state.executors.iter_mut().filter(|executor| chosen(&executor.id)) {
            for view in executor.resources.get_mut(GPU).unwrap() {
                let device = view.device.as_mut().unwrap();
                device.temperature = Some(40 + round as u32 % 37);
                let owners = device.processes.iter_mut().flatten().flat_map(|process| &mut process.task);
                view.tasks.iter_mut().flatten().chain(owners).for_each(renew);
            }
        }
        let tasks = self.state.tasks.iter_mut().filter(|task| chosen(task.executor.as_ref().unwrap()));
        tasks.for_each(|task| renew(&mut task.id));
        (self.state.taken_at, self.round) = (Time(self.sent.taken_at.0 + 20), round + 1);
        let delta = diff(&self.sent, &self.state);
        apply(&mut self.sent, delta.clone());
        Event::Frame(Ok(Frame::Delta(delta.into())))
    }

    fn shows(&mut self, words: &str) -> bool {
        self.screen.forget();
        self.frame(Vec::new());
        let mut terminal = vt100::Parser::new(SIZE.1.try_into().unwrap(), SIZE.0.try_into().unwrap(), 0);
        terminal.process(&self.painted);
        terminal.screen().contents().contains(words)
    }
}

fn key(name: &str) -> Event {
    Event::Input(Input::Key(key_named(name).unwrap()))
}

/// The median and the 99th percentile.
fn percentiles(mut samples: Vec<Duration>) -> [Duration; 2] {
    samples.sort();
    [50, 99].map(|percent| samples[(samples.len() * percent).div_ceil(100) - 1])
}

fn measure(
    fleet: &Snapshot,
    (name, way, proof, timed): (&str, &str, &str, &str),
    samples: usize,
) -> [[Duration; 2]; 2] {
    let mut console = Console::open(fleet);
    way.split_whitespace().for_each(|name| _ = console.frame(vec![key(name)]));
    let bytes = (0..20_000).map(|step| format!("step {step}: loss \x1b[32m0.25\x1b[0m\n")).collect::<String>().into();
    let log = LogChunk { bytes, ..LogChunk::default() };
    console.frame(vec![Event::Log(fleet.tasks[0].id.clone(), gpudeck::model::Stream::Stdout, Ok(log))]);
    assert!(console.shows(proof), "{name} is not on the screen");
    [false, true].map(|busy| {
        let sample = |name| {
            let events = busy.then(|| console.delta()).into_iter().chain([key(name)]).collect();
            console.frame(events)
        };
        percentiles(timed.split(' ').cycle().take(samples).map(sample).collect())
    })
}

/// Resident mebibytes after `count` more deltas, each with a tick.
fn resident_after(console: &mut Console, count: usize) -> f64 {
    for _ in 0..count {
        let delta = console.delta();
        console.frame(vec![delta, Event::Tick]);
    }
    let status = procfs::process::Process::myself().and_then(|process| process.status()).unwrap();
    status.vmrss.unwrap() as f64 / 1024.0
}

fn main() -> ExitCode {
    let (flags, names): (Vec<String>, Vec<String>) = std::env::args().skip(1).partition(|arg| arg.starts_with('-'));
    let wanted = |row: &str| names.is_empty() || names.iter().any(|name| row.starts_with(name));
    let quick = flags.iter().any(|flag| flag == "--quick");
    let (samples, deltas) = if quick { (6, 10) } else { (200, 300) };
    let verdict = |met: bool| if met || quick { "" } else { "  MISSED" };
    let fleet = scenes::fleet(1000);

    // First, so that no memory freed by another row can hide growth.
    let mut steady = true;
    if wanted("memory") {
        let mut console = Console::open(&fleet);
        let [warm, later] = [deltas, 2 * deltas].map(|count| resident_after(&mut console, count));
        steady = later < warm * 1.03 || quick;
        println!("memory: {warm:.1} MiB after {deltas} deltas, {later:.1} after {}{}\n", 3 * deltas, verdict(steady));
    }
    println!("key to frame at {}x{} in ms, {samples} keys each; target: p99 under {TARGET:?}", SIZE.0, SIZE.1);
    println!("{:<18}{:>10}{:>10}{:>10}{:>10}", "view", "quiet p50", "p99", "busy p50", "p99");
    for view in VIEWS.into_iter().filter(|view| wanted(view.0)) {
        let times = measure(&fleet, view, samples).concat();
        let figures: String = times.iter().map(|time| format!("{:>10.2}", time.as_secs_f64() * 1000.0)).collect();
        println!("{:<18}{figures}{}", view.0, verdict(times.iter().all(|&time| time <= TARGET)));
    }
    if steady { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
