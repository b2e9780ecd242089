//! The real console, in a pseudo-terminal.

use std::io::Read;
use std::num::NonZeroU16;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use crate::deck::{Deck, binary};

pub struct Screen {
    pub started: Instant,
    console: Box<dyn Child + Send + Sync>,
    _terminal: Box<dyn MasterPty + Send>,
    /// What the console wrote, and when it arrived.
    written: Receiver<(Instant, Vec<u8>)>,
    parser: vt100::Parser,
}

impl Screen {
    pub fn open(deck: &Deck) -> Self {
        let [rows, cols] = [50, 200].map(|cells| NonZeroU16::new(cells).unwrap());
        let pty =
            native_pty_system().openpty(PtySize { rows: rows.get(), cols: cols.get(), ..PtySize::default() }).unwrap();
        let (mut reader, (sender, written)) = (pty.master.try_clone_reader().unwrap(), channel());
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = reader.read(&mut buffer)
                && sender.send((Instant::now(), buffer[..length].to_vec())).is_ok()
            {}
        });
        let mut command = CommandBuilder::new(binary());
        command.env("GPUDECK_HOME", deck.home());
        command.env("TERM", "xterm-256color");
        ["LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES"].into_iter().for_each(|name| command.env_remove(name));
        let started = Instant::now();
        let console = pty.slave.spawn_command(command).unwrap();
        Self { started, console, _terminal: pty.master, written, parser: vt100::Parser::new(rows, cols, 0) }
    }

    /// When the bytes arrived that put `text` on the screen.
    pub fn shows(&mut self, text: &str) -> Instant {
        let deadline = Instant::now() + Duration::from_secs(60);
        while let Ok((at, bytes)) = self.written.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            self.parser.process(&bytes);
            if self.parser.screen().contents().contains(text) {
                return at;
            }
        }
        panic!("never saw {text:?} on the screen:\n{}", self.parser.screen().contents());
    }

    /// When the first frame with a live executor arrived.
    pub fn ready(&mut self) -> Instant {
        self.shows("Executor 1")
    }

    pub fn pid(&self) -> u32 {
        self.console.process_id().unwrap()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.console.kill();
        let _ = self.console.wait();
    }
}
