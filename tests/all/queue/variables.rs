//! The variables for training on several processes, and the signal before a time limit.

use crate::harness::{Deck, Ran};

#[test]
fn cpus_set_the_number_of_threads_unless_the_submitter_has() {
    let deck = Deck::started(1, "worker.cores = 8");
    let cases = [("--cpus 3", None, "3"), ("--cpus 0.5", None, "1"), ("--cpus 3", Some("5"), "5"), ("", None, "unset")];
    for (options, own, wanted) in cases {
        for line in ["run", "submit --wait"] {
            let mut command = deck.command(format!("{line} {options}").split_whitespace());
            command.args(["sh", "-c", "echo ${OMP_NUM_THREADS-unset} > seen"]).env_remove("OMP_NUM_THREADS");
            Ran::from(command.envs(own.map(|own| ("OMP_NUM_THREADS", own))).output().unwrap()).ok();
            assert_eq!(deck.read("seen").trim(), wanted, "{line} {options}");
        }
    }
}
