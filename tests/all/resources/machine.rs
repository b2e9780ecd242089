//! A pretend machine: a stand-in for NVIDIA's library, and a `/dev` and `/sys` of the test's own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;

use crate::harness::{Deck, Ran};

pub struct Machine {
    pub deck: Deck,
}

/// The folder that holds the stand-in, which is built once.
pub fn library() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("nvml");
        std::fs::create_dir_all(&folder).unwrap();
        let built = folder.join(std::process::id().to_string());
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/all/resources/nvml.c");
        let cc = Command::new("cc").args(["-shared", "-fPIC", "-Wall", "-Wextra", source, "-o"]).arg(&built).output();
        Ran::from(cc.unwrap()).ok();
        std::fs::rename(built, folder.join("libnvidia-ml.so.1")).unwrap();
        folder
    })
}

/// The state of `count` healthy, idle cards, whose UUIDs are `GPU-a0`, `GPU-a1` and so on.
pub fn cards(count: u32) -> String {
    let card = |n: u32| {
        format!(
            "{n}.uuid GPU-a{n}\n{n}.name Stand-in 80GB\n{n}.utilisation 0\n{n}.memory 0 85899345920\n\
             {n}.temperature 31\n{n}.power 61400\n{n}.limit 700000\n{n}.processes\n"
        )
    };
    format!("count {count}\n{}", (0..count).map(card).collect::<String>())
}

impl Machine {
    /// `config` is the text of `config.toml`, and `state` is the driver's, as `nvml.c` describes it.
    pub fn new(config: &str, state: &str) -> Self {
        let machine = Self { deck: Deck::new(config) };
        machine.set(state);
        machine
    }

    /// A machine with no GPU, whatever the real one has.
    pub fn bare(config: &str) -> Self {
        Self::new(config, "")
    }

    /// Replaces the driver's state. Of two lines with one key, the later counts.
    pub fn set(&self, state: &str) {
        std::fs::rename(self.deck.write("nvml.new", state), self.deck.dir().join("nvml.state")).unwrap();
    }

    /// Makes a file, and the folders that lead to it. `dev/…` and `sys/…` are the machine's own.
    pub fn file(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.deck.dir().join(name).parent().unwrap()).unwrap();
        self.deck.write(name, text);
    }

    /// Another process writes the script, since a file that this one had open may still be busy.
    pub fn script(&self, name: &str, text: &str) {
        let mut install = Command::new("install");
        install.arg(self.deck.write("script.text", text)).arg(self.deck.dir().join(name));
        Ran::from(install.output().unwrap()).ok();
    }

    /// What makes a process see this machine. The stand-in's folder comes first.
    pub fn variables(&self) -> [(&'static str, String); 3] {
        let state = self.deck.dir().join("nvml.state");
        [("LD_LIBRARY_PATH", library()), ("NVML_STATE", &state), ("GPUDECK_DEVICE_ROOT", self.deck.dir())]
            .map(|(name, path)| (name, path.display().to_string()))
    }

    /// A core or an executor that this command starts sees the same machine.
    pub fn command(&self, line: &str) -> Command {
        let mut words = shlex::split(line).unwrap();
        let variables: Vec<String> =
            words.drain(..words.iter().take_while(|word| word.contains('=')).count()).collect();
        let mut command = self.deck.command(words);
        command.envs(self.variables()).envs(variables.iter().filter_map(|word| word.split_once('=')));
        command
    }

    /// Runs a line of arguments, which may start with `NAME=value` as in a shell.
    pub fn sh(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    /// The answer of a `check`, accepted or refused.
    #[track_caller]
    pub fn answer(&self, line: &str) -> Value {
        let ran = self.sh(&format!("{line} --format json"));
        let answer: Value = serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{}", ran.err));
        assert_eq!(ran.code, if answer["accepted"] == true { 0 } else { 2 });
        answer
    }

    /// The codes of the problems that a `check` reports.
    #[track_caller]
    pub fn codes(&self, line: &str) -> Vec<String> {
        let answer = self.answer(line);
        answer["errors"].as_array().into_iter().flatten().map(|error| error["code"].as_str().unwrap().into()).collect()
    }

    /// The GPUs of an accepted `check`, with commas.
    #[track_caller]
    pub fn gpus(&self, line: &str) -> String {
        let answer = self.answer(line);
        assert_eq!(answer["accepted"], true, "{answer}");
        let addresses = answer["addresses"]["gpu"].as_array().into_iter().flatten();
        addresses.map(|address| address.as_str().unwrap()).collect::<Vec<_>>().join(",")
    }
}
