use serde_json::json;

use super::listed;
use crate::harness::Deck;

#[test]
fn a_grids_values_reach_their_arguments_and_the_list_after_a_restart() {
    let deck = Deck::started(2, "");
    deck.sh("pause").ok();
    deck.sh(r#"submit --grid 'text=a b,$(id){seed}' --grid seed=1..2 -- printf '[%s]' {text} s{seed} {} {other}"#).ok();
    deck.sh("core restart").ok();
    deck.sh("resume").ok();
    deck.sh("wait 1").ok();
    assert_eq!(deck.sh("logs 1.1").ok(), "[a b][s2][{}][{other}]");
    assert_eq!(deck.sh("logs 1.2").ok(), "[$(id){seed}][s1][{}][{other}]");
    assert_eq!(listed(&deck, "1")[1]["params"], json!({"text": "a b", "seed": "2"}));
    assert!(deck.sh("why 1.1").ok().contains("seed=2 text=a b"));
    deck.sh("submit --wait --grid a=x printenv GPUDECK_PARAMS").ok();
    assert_eq!(deck.sh("logs 2").ok(), r#"{"a":"x"}"#);
    deck.sh("submit --wait --array 4 --placeholder @ echo {} @").ok();
    assert_eq!(deck.sh("logs 3").ok(), "{} 4");
}

#[test]
fn a_dry_run_prints_the_commands_and_starts_no_core() {
    let deck = Deck::new("");
    assert_eq!(deck.sh("submit --dry-run --grid 'a=x y,z' echo {a}").ok(), "echo 'x y'\necho z");
    assert_eq!(deck.sh("submit --dry-run --array 3,5 echo {}").ok(), "echo 3\necho 5");
    deck.sh("submit --grid a=1..99999 --grid b=1..99999 echo {a}{b}").fails(2, "above the limit");
    deck.sh("core status").fails(3, "no core");
}

#[test]
fn each_row_gives_the_clean_files_tasks_or_names_the_cause() {
    let deck = Deck::new("");
    let commands = |file: &str| {
        deck.write("rows.csv", file);
        deck.sh("submit --dry-run --each-row rows.csv echo {lr} {batch_size}")
    };
    for file in [
        "lr,batch_size\n0.1,8\n0.2,16\n",
        "\u{feff}LR;Batch Size;\r\n\r\n0.1; 8;\r\n;;\r\n0.2;16;",
        "sep=\t\nbatch_size\tnote\tlr\n8\ta,b,c,d\t0.1\n\"16\"\t\t0.2\n",
        ",lr,batch_size\n0,0.1,8\n,lr,batch_size\n1,0.2,16\n",
    ] {
        assert_eq!(commands(file).ok(), "echo 0.1 8\necho 0.2 16", "{file:?}");
    }
    for (file, words) in [
        ("My sweep\nlr,batch_size\n0.1,8\n", "the header must be the first row"),
        ("lr;batch_size\n0,1;8\n", "line 2: 0,1 may have a decimal comma"),
        ("lr,batch_size\n0.1,\n", "line 2 has no value for batch_size"),
        ("lr,batch_size\n#DIV/0!,8\n", "line 2 has the spreadsheet's error"),
        ("0.1,8\n0.2,16\n", "must name the parameters"),
        ("lr,lr\n1,2\n", "lr is given twice"),
    ] {
        commands(file).fails(2, words);
    }
    commands("lr,batch_size\n0.1,8\n0.1,\"1,024\"\n").fails(0, "batch_size has numbers, and also \"1,024\"");
    commands("lr\n0.1\n").fails(0, "{batch_size} names no parameter");
}
