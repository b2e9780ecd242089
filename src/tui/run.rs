//! The running console. Keys are read on one thread and frames painted on another, while the
//! caller's runtime talks to the source, so none of the three waits for another.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossterm::event::{self, MouseEventKind};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::sync::oneshot;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::feeds::{Caller, Feeds};
use super::{App, Effect, Event, Options, Screen, terminal, watched};
use crate::model::Error;
use crate::source::Source;

/// How many events may wait, and how many are taken before a frame is painted.
const BACKLOG: usize = 64;

pub enum Wake {
    Event(Event),
    /// A signal that asks for what a key could.
    Signal(Effect),
}

/// Shows `source` until the user quits, a signal ends it or the terminal goes away.
pub async fn run(source: Arc<dyn Source>, options: Options) -> Result<(), Error> {
    let result = supervise(source, options).await;
    result.map_err(|error| Error::failed(format!("the console cannot use this terminal: {error}")))
}

async fn supervise(source: Arc<dyn Source>, options: Options) -> io::Result<()> {
    let listen = |number| signal(SignalKind::from_raw(number));
    let [terminate, hang_up, interrupt, quit, stop, resume] =
        [libc::SIGTERM, libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP, libc::SIGCONT].map(listen);
    let (mut terminate, mut hang_up, mut interrupt, mut quit) = (terminate?, hang_up?, interrupt?, quit?);
    let (mut stop, mut resume) = (stop?, resume?);
    terminal::restore_on_panic();
    terminal::take(options.mouse).inspect_err(|_| terminal::restore())?;

    let (wake, wakes) = mpsc::channel(BACKLOG);
    let caller = Caller { source, wake: wake.clone(), runtime: Handle::current() };
    let watch = tokio::spawn(caller.clone().watch(watched()));
    let keys = wake.clone();
    std::thread::spawn(move || read_input(&keys));
    let mut gone = on_thread(terminal::wait_for_hangup);
    let mut painter = on_thread(move || {
        let result = paint(options, wakes, &caller);
        terminal::restore();
        result
    });

    let mut ticks = interval(Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    ticks.reset();
    let ended = loop {
        let next = tokio::select! {
            biased;
            _ = &mut gone => break None,
            result = &mut painter => break Some(result.unwrap_or_else(|_| Err(io::Error::other("its painter failed")))),
            _ = terminate.recv() => break None,
            _ = hang_up.recv() => break None,
            _ = interrupt.recv() => break None,
            _ = quit.recv() => break None,
            _ = stop.recv() => Wake::Signal(Effect::Suspend),
            _ = resume.recv() => Wake::Signal(Effect::Repaint),
            _ = ticks.tick() => Wake::Event(Event::Tick),
        };
        // With the queue full the painter is stuck on the terminal, and has no use for these.
        let _ = wake.try_send(next);
    };
    watch.abort();
    let Some(result) = ended else {
        let finish = async { (wake.send(Wake::Signal(Effect::Quit)).await, painter.await) };
        if timeout(Duration::from_secs(1), finish).await.is_err() {
            let _ = crossterm::terminal::disable_raw_mode();
        }
        return Ok(());
    };
    result
}

fn on_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
    let (done, result) = oneshot::channel();
    std::thread::spawn(move || _ = done.send(work()));
    result
}

fn read_input(wake: &Sender<Wake>) {
    while let Ok(input) = event::read() {
        let hover = input.as_mouse_event().is_some_and(|mouse| mouse.kind == MouseEventKind::Moved);
        if !hover && wake.blocking_send(Wake::Event(Event::Input(input))).is_err() {
            return;
        }
    }
    let _ = wake.blocking_send(Wake::Signal(Effect::Quit));
}

fn paint(options: Options, mut wakes: Receiver<Wake>, caller: &Caller) -> io::Result<()> {
    let mouse = options.mouse;
    let (mut app, mut screen, mut feeds) = (App::new(options, Instant::now()), Screen::default(), Feeds::default());
    let mut batch = Vec::new();
    while wakes.blocking_recv_many(&mut batch, BACKLOG) > 0 {
        for wake in batch.drain(..) {
            let effects = match wake {
                Wake::Signal(effect) => vec![effect],
                Wake::Event(event) => {
                    app.handle(event, Instant::now());
                    app.effects()
                }
            };
            feeds.keep(app.feeds(), caller);
            for effect in effects {
                match effect {
                    Effect::Send(number, command) => caller.send(number, command),
                    Effect::Timeline(query) => caller.timeline(query),
                    Effect::Quit => return Ok(()),
                    Effect::Suspend | Effect::Repaint => {
                        if effect == Effect::Suspend {
                            terminal::suspend();
                        }
                        terminal::take(mouse)?;
                        screen.forget();
                    }
                }
            }
        }
        if !terminal::is_taken() {
            return Err(io::Error::other("it was given back after a panic"));
        }
        // A serial line reports no size.
        let size = crossterm::terminal::window_size().map(|size| (size.columns, size.rows))?;
        screen.paint(&mut app, if size == (0, 0) { (80, 24) } else { size }, &mut io::stdout())?;
    }
    Ok(())
}
