use std::process::Command;

use serde_json::json;

use super::listed;
use crate::harness::{Deck, Ran};

fn shell(deck: &Deck, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(deck.dir());
    Ran::from(shell.output().unwrap()).ok()
}

#[test]
fn a_job_records_its_commit_and_a_frozen_one_runs_the_code_as_it_was() {
    let deck = Deck::started(1, "");
    deck.sh("submit --freeze true").fails(2, "is not in a git work tree");
    let commit = shell(
        &deck,
        "git init -q; mkdir src data; echo one > src/code; printf 'home\\ndata\\n' > .gitignore; git add .
         git -c user.name=a -c user.email=a@example.org commit -qm first; git rev-parse HEAD",
    );
    deck.sh("run true").ok();
    shell(&deck, "echo two > src/code; echo new > src/untracked");
    deck.sh("pause").ok();
    deck.sh("submit --freeze --chdir src --output out.log cat code untracked ../data/set").ok();
    deck.sh("submit --freeze --gpus 9 true").fails(2, "9 GPUs");
    shell(&deck, "echo three > src/code; rm src/untracked; echo live > data/set");
    deck.sh("resume").ok();
    deck.sh("wait 2").ok();

    assert_eq!(deck.read("src/out.log"), "two\nnew\nlive\n");
    let jobs = listed(&deck, "");
    assert_eq!(jobs[0]["git"], json!({"commit": commit, "dirty": false, "frozen": false}));
    assert!(deck.sh("why 2").ok().contains(&format!("{commit} (dirty, frozen)")));
    assert_eq!(shell(&deck, "ls .gpudeck | wc -l; git status --porcelain"), "1\n M src/code\n?? src/out.log");

    // Only a frozen job's rerun is known to have the same code.
    deck.sh("submit --wait true").ok();
    for (job, git) in [("2", &jobs[1]["git"]), ("3", &json!(null))] {
        deck.sh(&format!("rerun {job}")).ok();
        assert_eq!(&listed(&deck, "").pop().unwrap()["git"], git);
    }
}
