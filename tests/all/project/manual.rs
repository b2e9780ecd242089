//! The help, the man pages and the manual say what the program does.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{BINARY, Deck, Ran};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages =
        docs.chain([Path::new(ROOT).join("README.md")]).filter(|path| path.extension().is_some_and(|end| end == "md"));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

/// The fenced blocks whose opening line is this.
fn blocks<'a>(text: &'a str, opening: &'a str) -> impl Iterator<Item = &'a str> {
    text.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(opening)?.strip_prefix('\n'))
}

/// Checks the flags of the `gpudeck` command that a line of shell starts with, if it starts with one.
fn parses(line: &str) -> bool {
    let Some(words) = shlex::split(line).filter(|words| words.first().is_some_and(|word| word == "gpudeck")) else {
        return false;
    };
    let is_shell = |word: &String| {
        ["|", "||", "&&", "&"].contains(&word.as_str()) || word.starts_with(['>', '<']) || word.starts_with("2>")
    };
    let words = words
        .into_iter()
        .take_while(|word| !is_shell(word))
        .map(|word| if word.starts_with('$') { "1".into() } else { word });
    if let Err(error) = gpudeck::cli::command().try_get_matches_from(words) {
        assert!(!error.use_stderr(), "{line}\n{error}");
    }
    true
}

#[test]
fn every_command_has_examples_that_parse() {
    let mut commands = vec![gpudeck::cli::command()];
    commands[0].build();
    while let Some(command) = commands.pop() {
        let shown = |sub: &&clap::Command| !sub.is_hide_set() && sub.get_name() != "help";
        commands.extend(command.get_subcommands().filter(shown).cloned());
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = help.lines().filter(|line| parses(line.trim().split("  ").next().unwrap())).count();
        assert!(examples > 0 || command.has_subcommands(), "{} has no example", command.get_name());
    }
}

#[test]
fn every_command_line_in_the_manual_parses_and_every_link_leads_somewhere() {
    for (path, text) in pages() {
        for block in blocks(&text, "sh") {
            block.replace("\\\n", " ").lines().for_each(|line| _ = parses(line));
        }
        for target in text.split("](").skip(1).map(|rest| rest.split([')', '#']).next().unwrap()) {
            assert!(
                target.contains("://") || path.parent().unwrap().join(target).exists(),
                "{}: {target}",
                path.display()
            );
        }
    }
}

/// A page's blocks that are marked `bash` run in order, in one shell, on four pretend GPUs.
#[test]
fn the_manuals_walkthroughs_run() {
    let mut ran = 0;
    for (path, text) in pages() {
        let script: String = blocks(&text, "bash").collect();
        if script.is_empty() {
            continue;
        }
        let deck = Deck::new("worker.resource.gpu.addresses = \"0,1,2,3\"");
        let search = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut bash = Command::new("bash");
        bash.args(["-euxo", "pipefail", "-c", &script]).env("PATH", search).env("GPUDECK_HOME", &deck.home);
        let outcome = Ran::from(bash.current_dir(deck.dir()).output().unwrap());
        assert_eq!(outcome.code, 0, "{}\n{}", path.display(), outcome.err);
        ran += 1;
    }
    assert!(ran >= 2);
}

#[test]
fn the_published_api_is_the_one_that_the_core_serves() {
    let (path, api) = (Path::new(ROOT).join("docs/openapi.json"), format!("{:#}\n", gpudeck::server::openapi()));
    if std::env::var_os("GPUDECK_BLESS").is_some() {
        std::fs::write(&path, &api).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == api, "run the tests with GPUDECK_BLESS=1");
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    let deck = Deck::new("");
    let script = deck.write("complete", deck.sh("completions bash").ok());
    Ran::from(Command::new("bash").arg(&script).output().unwrap()).ok();
    assert!(deck.read("complete").contains("--each-line"));
    deck.sh("man pages").ok();
    assert!(deck.read("pages/gpudeck-executor-kill.1").contains("replace"));
}
