//! Executors and clients that reach the core over TLS.

mod access;
mod executors;
mod partition;

use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::harness::{Deck, eventually};

/// A core with no executor of its own, on loopback.
pub fn listening(more: &str) -> Deck {
    Deck::started(1, &format!("executor.instances = 0\ncore.listen = \"127.0.0.1:0\"\n{more}"))
}

pub fn status(deck: &Deck) -> Value {
    serde_json::from_str(&deck.sh("core status --format json").ok()).unwrap()
}

/// A command that has nothing of the core's home but a token.
pub fn afar(deck: &Deck, role: &str, line: &str) -> Command {
    let mut command = deck.command(["--connect", status(deck)["url"].as_str().unwrap()]);
    command.args(shlex::split(line).unwrap()).env("GPUDECK_HOME", deck.dir().join("afar"));
    command.env("GPUDECK_TOKEN", deck.sh(&format!("core token {role}")).ok());
    command
}

/// An executor that was started by hand.
pub struct Joined(pub Child);

impl Joined {
    pub fn command(deck: &Deck, addresses: &str) -> Command {
        let count = addresses.split(',').count();
        let settings =
            format!("--conf worker.resource.gpu.addresses={addresses} --conf executor.resource.gpu.amount={count}");
        afar(deck, "executor", &format!("executor start --host far --log-dir far-logs {settings}"))
    }

    pub fn start(deck: &Deck, addresses: &str) -> Self {
        Self::spawn(deck, Self::command(deck, addresses))
    }

    pub fn spawn(deck: &Deck, mut command: Command) -> Self {
        let before = status(deck)["executors"].as_u64();
        let mut joined = Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("its registration", || {
            assert_eq!(joined.0.try_wait().unwrap(), None);
            (status(deck)["executors"].as_u64() > before).then_some(())
        });
        joined
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
