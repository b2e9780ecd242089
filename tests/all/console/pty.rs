//! A command in a pseudo-terminal, and what a user would see of it.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::fd::BorrowedFd;
use std::process::Command;
use std::sync::{Arc, Mutex};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{LocalModes, tcgetattr};

use crate::harness::eventually;

struct Seen {
    parser: vt100::Parser,
    bytes: Vec<u8>,
}

pub struct Pty {
    child: Box<dyn Child + Send + Sync>,
    /// `None` after `hang_up`.
    master: Option<(Box<dyn MasterPty + Send>, Arc<File>)>,
    seen: Arc<Mutex<Seen>>,
}

fn cells(count: u16) -> NonZeroU16 {
    NonZeroU16::new(count).unwrap()
}

impl Pty {
    /// Runs `command`, such as `deck.command([…])`, as the leader of a terminal of 120x40.
    pub fn spawn(command: &Command) -> Self {
        Self::start(command, true)
    }

    /// The terminal is not the command's controlling one, so no SIGHUP comes when it goes.
    pub fn spawn_detached(command: &Command) -> Self {
        Self::start(command, false)
    }

    fn start(command: &Command, controlling: bool) -> Self {
        let mut builder = CommandBuilder::new(command.get_program());
        builder.args(command.get_args());
        builder.set_controlling_tty(controlling);
        builder.env_remove("NO_COLOR");
        for (name, value) in [("TERM", "xterm-256color"), ("LC_ALL", "C.UTF-8")] {
            builder.env(name, value);
        }
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => builder.env(name, value),
                None => builder.env_remove(name),
            }
        }
        command.get_current_dir().into_iter().for_each(|folder| builder.cwd(folder));
        let pair = native_pty_system().openpty(PtySize { rows: 40, cols: 120, ..PtySize::default() }).unwrap();
        let child = pair.slave.spawn_command(builder).unwrap();
        // SAFETY: the master is open until after this line.
        let file = unsafe { BorrowedFd::borrow_raw(pair.master.as_raw_fd().unwrap()) }.try_clone_to_owned();
        let file = Arc::new(File::from(file.unwrap()));
        let seen = Arc::new(Mutex::new(Seen { parser: vt100::Parser::new(cells(40), cells(120), 0), bytes: vec![] }));
        let (weak, sink) = (Arc::downgrade(&file), seen.clone());
        // It never blocks for long, since its hold on the file would put off a hang-up.
        std::thread::spawn(move || {
            let (mut buffer, moment) = (vec![0; 1 << 16], Timespec { tv_sec: 0, tv_nsec: 20_000_000 });
            while let Some(file) = weak.upgrade() {
                if poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&moment)) == Ok(1) {
                    let Ok(length @ 1..) = (&*file).read(&mut buffer) else { return };
                    let mut seen = sink.lock().unwrap();
                    seen.parser.process(&buffer[..length]);
                    seen.bytes.extend(&buffer[..length]);
                }
            }
        });
        Self { child, master: Some((pair.master, file)), seen }
    }

    pub fn pid(&self) -> i32 {
        self.child.process_id().unwrap() as i32
    }

    /// Types bytes: `"\r"` is Enter, `"\x03"` Ctrl-C.
    pub fn send(&self, keys: &str) -> &Self {
        (&*self.master.as_ref().unwrap().1).write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn resize(&self, cols: u16, rows: u16) -> &Self {
        self.seen.lock().unwrap().parser.set_size(cells(rows), cells(cols));
        self.master.as_ref().unwrap().0.resize(PtySize { rows, cols, ..PtySize::default() }).unwrap();
        self
    }

    /// Closes the terminal, as a lost connection does.
    pub fn hang_up(&mut self) {
        self.master = None;
    }

    pub fn cells(&self) -> vt100::Screen {
        self.seen.lock().unwrap().parser.screen().clone()
    }

    pub fn screen(&self) -> String {
        self.cells().contents()
    }

    /// All that the command has written, escape sequences included.
    pub fn written(&self) -> String {
        String::from_utf8_lossy(&self.seen.lock().unwrap().bytes).into()
    }

    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&str) -> bool) -> &Self {
        eventually(what, || holds(&self.screen()).then_some(()));
        self
    }

    /// Waits until `words` are on the screen.
    #[track_caller]
    pub fn sees(&self, words: &str) -> &Self {
        self.until(words, |screen| screen.contains(words))
    }

    /// Waits until `words` are off the screen.
    #[track_caller]
    pub fn loses(&self, words: &str) -> &Self {
        self.until(&format!("the end of {words}"), |screen| !screen.contains(words))
    }

    /// Whether every mode is as a shell expects it.
    pub fn is_restored(&self) -> bool {
        let modes = tcgetattr(&*self.master.as_ref().unwrap().1).unwrap().local_modes;
        let seen = self.seen.lock().unwrap();
        let screen = seen.parser.screen();
        modes.contains(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG)
            && !(screen.alternate_screen() || screen.hide_cursor() || screen.bracketed_paste())
            && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
    }

    /// Waits for the command's end. `None` if a signal killed it.
    #[track_caller]
    pub fn exit_code(&mut self) -> Option<u32> {
        let status = eventually("the command's end", || self.child.try_wait().unwrap());
        status.signal().is_none().then(|| status.exit_code())
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the screen:\n{}", self.screen());
        }
        if let Ok(None) = self.child.try_wait() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
