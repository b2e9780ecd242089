//! An outage between two network namespaces kills nothing and runs nothing twice.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use super::Joined;
use crate::harness::{Deck, Ran, gate, is_alive, row};

/// A process that holds a network namespace open until its input closes.
struct Namespace(Child);

impl Namespace {
    fn hold(mut unshare: Command) -> Option<Self> {
        unshare.args(["sh", "-c", "ip link set lo up && echo ready && read line"]);
        let mut holder = Self(unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?);
        BufReader::new(holder.0.stdout.take()?).lines().next()?.ok().map(|_| holder)
    }

    fn enter(&self, command: &Command) -> Command {
        let mut inside = Command::new("nsenter");
        inside.args(["--user", "--net", "--preserve-credentials", "--target", &self.0.id().to_string()]);
        inside.arg(command.get_program()).args(command.get_args());
        inside.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.get_current_dir().into_iter().for_each(|folder| _ = inside.current_dir(folder));
        inside
    }

    fn sh(&self, script: &str) {
        Ran::from(self.enter(Command::new("sh").args(["-ec", script])).output().unwrap()).ok();
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

fn unshare(flags: &str) -> Command {
    let mut unshare = Command::new("unshare");
    unshare.args(flags.split(' '));
    unshare
}

#[test]
#[ignore = "needs user namespaces"]
fn an_outage_kills_nothing_and_no_task_runs_in_two_places() {
    let near = Namespace::hold(unshare("--user --map-root-user --net")).expect("a network namespace");
    let far = Namespace::hold(near.enter(&unshare("--net"))).unwrap();
    near.sh(&format!("ip link add near type veth peer name far netns {}", far.0.id()));
    near.sh("ip address add 10.0.0.1/24 dev near; ip link set near up");
    far.sh("ip address add 10.0.0.2/24 dev far; ip link set far up");
    let deck = Deck::new(
        "worker.resource.gpu.addresses = \"0\"\nexecutor.instances = 0
         core.listen = \"10.0.0.1:7411\"\nexecutor.heartbeatTimeout = \"1s\"",
    );
    Ran::from(near.enter(&deck.command(["core", "start"])).output().unwrap()).ok();
    let _executor = Joined::spawn(&deck, far.enter(&Joined::command(&deck, "a,b")));
    deck.submit("", &format!("echo $$ >> long; {}; echo after", gate("healed")));
    deck.submit("", &format!("echo $$ >> short; {}; echo during; exit 3", gate("cut")));
    let (long, short) = (deck.pids("long", 1)[0], deck.pids("short", 1)[0]);

    near.sh("ip link set near down");
    deck.until("the silence", |all| row(all, "executors", "1")["state"] == "lost");
    deck.write("cut", "");
    crate::harness::eventually("the short task's end", || (!is_alive(short)).then_some(()));
    // There is room elsewhere now, and still neither task may move.
    deck.sh("executor request").ok();
    deck.sh("submit --wait true").ok();
    assert!(is_alive(long) && deck.snapshot()["counts"]["running"] == 2);

    near.sh("ip link set near up");
    assert_eq!(deck.reaches("2.0", "failed")["exit_code"], 3);
    deck.write("healed", "");
    deck.sh("wait 1").ok();
    assert_eq!([deck.sh("logs 1").ok(), deck.sh("logs 2").ok()], ["after", "during"]);
    assert_eq!([deck.pids("long", 1), deck.pids("short", 1)], [[long], [short]]);
    deck.sh("core stop").ok();
}
