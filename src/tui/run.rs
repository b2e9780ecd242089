//! The running console. Keys are read on one thread and frames painted on another, while the
//! client's runtime talks to the source, so none of the three waits for another.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossterm::event::{self, MouseEventKind};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::sync::oneshot;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::app::App;
use super::client::{Client, Message, Subscriptions};
use super::event::{Effect, Event, watched};
use super::options::Options;
use super::screen::Screen;
use super::terminal;
use crate::model::Error;
use crate::source::Source;

/// How many events may wait, and how many are taken before a frame is painted.
const BACKLOG: usize = 64;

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

    let (sender, messages) = mpsc::channel(BACKLOG);
    let client = Client::new(source, sender.clone());
    let watch = tokio::spawn(client.clone().watch(watched()));
    let keys = sender.clone();
    std::thread::spawn(move || read_input(&keys));
    let mut gone = on_thread(terminal::wait_for_hangup);
    let mut painter = on_thread(move || {
        let result = paint(options, messages, &client);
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
            _ = stop.recv() => Message::Signal(Effect::Suspend),
            _ = resume.recv() => Message::Signal(Effect::Repaint),
            _ = ticks.tick() => Message::Event(Event::Tick),
        };
        // With the queue full the painter is stuck on the terminal, and has no use for ticks or signals.
        let _ = sender.try_send(next);
    };
    watch.abort();
    let Some(result) = ended else {
        let finish = async { (sender.send(Message::Signal(Effect::Quit)).await, painter.await) };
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

fn read_input(sender: &Sender<Message>) {
    while let Ok(input) = event::read() {
        let hover = input.as_mouse_event().is_some_and(|mouse| mouse.kind == MouseEventKind::Moved);
        if !hover && sender.blocking_send(Message::Event(Event::Input(input))).is_err() {
            return;
        }
    }
    let _ = sender.blocking_send(Message::Signal(Effect::Quit));
}

fn paint(options: Options, mut messages: Receiver<Message>, client: &Client) -> io::Result<()> {
    let mouse = options.mouse;
    let (mut app, mut screen, mut subscriptions) =
        (App::new(options, Instant::now()), Screen::default(), Subscriptions::default());
    let mut batch = Vec::new();
    while messages.blocking_recv_many(&mut batch, BACKLOG) > 0 {
        for message in batch.drain(..) {
            let effects = match message {
                Message::Signal(effect) => vec![effect],
                Message::Event(event) => {
                    app.handle(event, Instant::now());
                    app.effects()
                }
            };
            subscriptions.update(app.subscriptions(), client);
            for effect in effects {
                match effect {
                    Effect::Send(number, command) => client.send(number, command),
                    Effect::Timeline(query) => client.timeline(query),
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
