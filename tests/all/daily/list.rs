use super::{column, listed};
use crate::harness::{Deck, gate};

#[test]
fn jobs_and_tasks_are_listed_with_their_reasons_in_80_columns() {
    let deck = Deck::started(1, "");
    deck.sh("submit --wait --name =broken false").fails(1, "did not succeed");
    deck.submit(&format!("--name {} --grid seed=1..2000000", "long".repeat(40)), &gate("go"));
    deck.submit("--after 2 --name Report", "true");
    deck.reaches("2.0", "running");

    assert_eq!(column(&listed(&deck, ""), "state"), ["failed", "running", "pending"]);
    assert_eq!(column(&listed(&deck, "--state failed"), "id"), ["1"]);
    assert_eq!(column(&listed(&deck, "--name report"), "name"), ["Report"]);
    let own = &listed(&deck, "")[0]["user"];
    assert_eq!([format!("--user {own}"), "--user somebody-else".into()].map(|user| listed(&deck, &user).len()), [3, 0]);
    let (jobs, tasks) = (deck.sh("ls").ok(), deck.sh("list 2"));
    assert!(jobs.contains("after job 2") && jobs.contains("0/2000000"), "{jobs}");
    assert!(tasks.out.contains("seed=2") && tasks.err.contains("--all"), "{}", tasks.out);
    assert!(jobs.lines().chain(tasks.out.lines()).all(|line| line.len() <= 80), "{jobs}{}", tasks.out);
    assert!(deck.sh("list --format csv").ok().contains("\n1,'=broken,"));
    assert!(deck.sh("list 2 --state running --format csv").ok().contains(",params.seed,"));
    deck.sh("list 9").fails(2, "there is no job 9");
}
