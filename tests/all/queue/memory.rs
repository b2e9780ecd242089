//! `--mem` on a private core.

use crate::harness::Deck;

/// A command that holds this many MiB.
pub fn holding(mebibytes: u32) -> String {
    format!("dd if=/dev/zero of=/dev/null bs={mebibytes}M count=1 2>/dev/null")
}

#[test]
#[ignore = "needs root"]
fn a_task_over_its_memory_is_killed_and_says_so_and_the_next_is_not() {
    let deck = Deck::started(1, "");
    deck.submit("--mem 32M", &format!("{} || exit 3", holding(100)));
    deck.submit("--mem 32M", &format!("{}; exit 3", holding(8)));
    deck.submit("", &holding(100));
    let killed = deck.reaches("1.0", "failed");
    assert_eq!(killed["reason"], "out of memory: killed at its limit of 32M, with a peak of 32M; raise --mem");
    assert_eq!(killed["reason_code"], "out-of-memory");
    assert_eq!(deck.reaches("2.0", "failed")["reason"], "exit code 3");
    deck.reaches("3.0", "succeeded");
    deck.run(["run", "--mem", "32M", "sh", "-c", &holding(100)])
        .fails(137, "out of memory: killed at its limit of 32M");
}
