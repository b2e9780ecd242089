//! The real binary gives the terminal back, and outlasts whatever happens to it.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use gpudeck::config::Home;
use gpudeck::source::core::Client;
use gpudeck::tui::{self, Fallback};
use rustix::process::Signal;

use super::pty::Pty;
use super::rig::options;
use crate::harness::{BINARY, Deck, eventually, signal};

pub fn console(deck: &Deck, args: &[&str]) -> Pty {
    let pty = Pty::spawn(&deck.command(args));
    pty.sees("● live");
    pty
}

#[test]
fn the_terminal_is_restored_after_a_quit_or_a_signal() {
    let deck = Deck::started(2, "");
    for ending in [Ok("q"), Ok("\x03"), Err(Signal::TERM), Err(Signal::INT), Err(Signal::HUP), Err(Signal::QUIT)] {
        let mut pty = console(&deck, &[]);
        assert!(!pty.is_restored());
        match ending {
            Ok(key) => _ = pty.send(key),
            Err(number) => signal(pty.pid(), number),
        }
        assert_eq!(pty.exit_code(), Some(0), "{ending:?}");
        eventually("the terminal restored", || pty.is_restored().then_some(()));
    }
    assert_eq!(deck.snapshot()["executors"][0]["state"], "running");
}

/// Runs twice: in the pty it is the console, beside a thread that panics when told to.
#[test]
fn the_terminal_is_restored_before_a_panic_is_reported() {
    if let Some(cue) = std::env::var_os("PANIC_WHEN_THIS_EXISTS") {
        std::thread::spawn(move || {
            eventually("the cue", || Path::new(&cue).exists().then_some(()));
            panic!("on purpose");
        });
        #[expect(deprecated, reason = "the provider that the binary uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let source = Arc::new(Client::local(&Home::at(Path::new("home"))).unwrap());
        let runtime = tokio::runtime::Runtime::new().unwrap();
        return runtime.block_on(tui::run(source, options("default", Fallback::FULL))).unwrap();
    }
    let deck = Deck::started(2, "");
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--nocapture", "restored_before_a_panic"]).current_dir(deck.dir());
    let mut pty = Pty::spawn(again.env("PANIC_WHEN_THIS_EXISTS", "cue").env("RUST_BACKTRACE", "0"));
    pty.sees("● live");
    deck.write("cue", "");
    assert_eq!(pty.exit_code(), Some(101));
    assert!(pty.sees("on purpose").is_restored());
}

#[test]
fn ctrl_z_gives_the_terminal_to_the_shell_and_fg_takes_it_again() {
    let deck = Deck::started(2, "");
    let mut shell = Command::new("sh");
    shell.args(["-mc", r#""$0"; echo "stopped with $?"; read line; fg"#, BINARY]).env("GPUDECK_HOME", &deck.home);
    let mut pty = Pty::spawn(&shell);
    pty.sees("● live").send("\x1a").sees("stopped with 148");
    assert!(pty.is_restored());
    pty.send("\r").loses("stopped with").sees("● live").send("?").sees("Look closer");
    assert!(!pty.is_restored());
    pty.send("q");
    assert_eq!(pty.exit_code(), Some(0));
}

#[test]
fn the_console_ends_when_its_terminal_goes_away_with_no_sighup() {
    let deck = Deck::started(2, "");
    let mut pty = Pty::spawn_detached(&deck.command([""; 0]));
    pty.sees("● live");
    pty.hang_up();
    assert_eq!(pty.exit_code(), Some(0));
}

#[test]
fn no_view_or_dialog_minds_a_window_of_a_few_cells() {
    let deck = Deck::started(2, "");
    deck.sh("submit --name tenant -- sh -c 'echo some output; sleep 600'").ok();
    let mut pty = console(&deck, &[]);
    pty.sees("tenant");
    let views = ["2", "3", "4", "5", "6", "7", "8", "9", "1", "?", "\r", "L", "n", "t", "a", "K", "c", "/"];
    for keys in views {
        pty.send(keys);
        for (columns, rows) in [(1, 1), (3, 2), (9, 5), (2, 30), (120, 40)] {
            let before = pty.written().len();
            pty.resize(columns, rows);
            eventually("a repaint", || pty.written()[before..].contains("\x1b[2J").then_some(()));
        }
        // Esc, spelt so that it can't join the next key.
        pty.send("\x1b[27u")
            .until("the first view", |screen| screen.contains("Pending") && screen.contains("n request"));
    }
    pty.send("q");
    assert_eq!(pty.exit_code(), Some(0));
}
