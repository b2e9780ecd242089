//! `submit SCRIPT`: copying a script, and turning its `#GPUDECK` and `#SBATCH` lines into flags of `submit`.

mod slurm;

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command};

use super::out;
use crate::api::{OsText, Script};
use crate::model::Error;

const SIZE_LIMIT: usize = 1 << 20;
/// A file with no `#!` line is a shell script if its name ends so, or if it has no ending and has directives.
const SHELL_ENDINGS: [&str; 6] = ["sh", "bash", "sbatch", "slurm", "job", "batch"];
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];
/// Flags that add to a script's own, where any other takes its place.
const ADDITIVE: [&str; 1] = ["env"];

/// One option of `submit`, by its long name.
#[derive(Clone, Debug, PartialEq)]
struct Flag {
    name: String,
    value: Option<OsString>,
}

impl Flag {
    fn new(name: &str, value: impl ToString) -> Self {
        Self { name: name.into(), value: Some(value.to_string().into()) }
    }

    fn word(&self) -> OsString {
        let mut word = OsString::from(format!("--{}", self.name));
        if let Some(value) = &self.value {
            word.extend([OsStr::new("="), value]);
        }
        word
    }
}

/// The words after `#GPUDECK` or `#SBATCH`.
struct Directive {
    line: usize,
    words: Vec<String>,
}

#[derive(Default)]
struct Directives {
    own: Vec<Directive>,
    slurm: Vec<Directive>,
    /// What has no effect, by line.
    ignored: Vec<(usize, String)>,
}

impl Directives {
    fn read(text: &str) -> Result<Self, String> {
        let (mut directives, mut has_begun) = (Self::default(), false);
        for (line, content) in (1..).zip(text.lines()) {
            let content = content.replace('\u{a0}', " ");
            let (marker, rest) = content.trim().split_once([' ', '\t']).unwrap_or((content.trim(), ""));
            let list = match marker.to_ascii_uppercase().as_str() {
                "#GPUDECK" => &mut directives.own,
                "#SBATCH" => &mut directives.slurm,
                other if !has_begun && ["#SBATCH-", "#GPUDECK-"].iter().any(|start| other.starts_with(start)) => {
                    return Err(format!("line {line}: put a space before the option in {marker}"));
                }
                _ => {
                    has_begun |= !marker.is_empty() && !marker.starts_with('#');
                    continue;
                }
            };
            if has_begun {
                directives.ignored.push((line, format!("{marker} {rest} comes after the first command")));
                continue;
            }
            if let Some(mark) = rest.split(" #").next().and_then(|code| code.chars().find(|c| "“”‘’".contains(*c)))
            {
                return Err(format!("line {line}: {mark} is a word processor's quote; write a plain one"));
            }
            let words = shlex::split(rest).ok_or_else(|| format!("line {line} has an unclosed quote"))?;
            list.push(Directive { line, words });
        }
        Ok(directives)
    }

    fn is_empty(&self) -> bool {
        self.own.is_empty() && self.slurm.is_empty() && self.ignored.is_empty()
    }
}

/// `submit`'s own definition, so that a script may have any flag that the command line may.
fn definition<A: Args>() -> Command {
    A::augment_args(Command::new("submit")).no_binary_name(true).args_override_self(true).disable_help_flag(true)
}

fn parse(
    definition: &mut Command,
    flags: impl Iterator<Item = OsString>,
    command: &[OsString],
) -> Result<ArgMatches, String> {
    let words = flags.chain(["--".into()]).chain(command.iter().cloned());
    let first_line = |error: clap::Error| {
        error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned()
    };
    definition.try_get_matches_from_mut(words).map_err(first_line)
}

/// The options that were written out, and not left to their defaults.
fn given(definition: &Command, matches: &ArgMatches) -> Vec<Flag> {
    let mut flags = Vec::new();
    for arg in definition.get_arguments() {
        let id = arg.get_id().as_str();
        let Some(name) = arg.get_long().filter(|_| matches.value_source(id) == Some(ValueSource::CommandLine)) else {
            continue;
        };
        for value in matches.get_raw(id).into_iter().flatten() {
            flags.push(Flag { name: name.into(), value: arg.get_action().takes_values().then(|| value.into()) });
        }
    }
    flags
}

/// `flags`, after those of `defaults` that they leave room for.
fn override_with(definition: &Command, mut defaults: Vec<Flag>, flags: Vec<Flag>) -> Vec<Flag> {
    let arg = |flag: &Flag| definition.get_arguments().find(|arg| arg.get_long() == Some(&flag.name));
    let excludes = |one: &Arg, other: &Arg| definition.get_arg_conflicts_with(one).contains(&other);
    let replaces = |flag: &Flag, default: &Flag| match (arg(flag), arg(default)) {
        _ if flag.name == default.name => !ADDITIVE.contains(&flag.name.as_str()),
        (Some(flag), Some(default)) => excludes(flag, default) || excludes(default, flag),
        _ => false,
    };
    defaults.retain(|default| !flags.iter().any(|flag| replaces(flag, default)));
    defaults.extend(flags);
    defaults
}

/// The file's text with plain line ends, or `None` if it is no text.
fn read(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(SIZE_LIMIT as u64 + 1).read_to_end(&mut bytes).ok()?;
    // Other bytes are kept as they are, since a shell takes any.
    if let Some((encoding, _)) = encoding_rs::Encoding::for_bom(&bytes) {
        bytes = encoding.decode(&bytes).0.into_owned().into_bytes();
    }
    if bytes.contains(&0) {
        return None;
    }
    let first_end = bytes.iter().find(|byte| b"\r\n".contains(byte));
    if first_end == Some(&b'\r') {
        bytes.dedup_by(|next, previous| {
            let is_pair = (*previous, *next) == (b'\r', b'\n');
            *previous = if is_pair { b'\n' } else { *previous };
            is_pair
        });
        bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
    Some(bytes)
}

/// As the kernel reads a `#!` line: a program, and at most one argument.
fn interpreter(text: &str) -> Option<Vec<&str>> {
    let line = text.trim_start().strip_prefix("#!")?.lines().next()?.trim();
    Some(line.split_once([' ', '\t']).map_or_else(|| vec![line], |(program, rest)| vec![program, rest.trim()]))
}

/// If the command is a script, gives `submit`'s options, `A`, with those of its directives, and the script's copy.
pub fn load<A: Args>(command: &[OsString]) -> Result<Option<(A, Script)>, Error> {
    let is_after_dashes = std::env::args_os().rev().nth(command.len()).is_some_and(|word| word == "--");
    let Some(path) = command.first().map(Path::new).filter(|path| !is_after_dashes && path.is_file()) else {
        return Ok(None);
    };
    if !path.as_os_str().as_bytes().contains(&b'/') && which::which(path).is_ok() {
        return Ok(None);
    }
    let Some(bytes) = read(path) else { return Ok(None) };
    from_text(path, bytes, command).map_err(|why| Error::refused(format!("{}: {why}", path.display())))
}

fn from_text<A: Args>(path: &Path, bytes: Vec<u8>, command: &[OsString]) -> Result<Option<(A, Script)>, String> {
    let text = String::from_utf8_lossy(&bytes).into_owned();
    let mut directives = Directives::read(&text)?;
    let has_shell_ending = path.extension().map(|ending| SHELL_ENDINGS.iter().any(|known| ending == *known));
    let interpreter = match (interpreter(&text), has_shell_ending, directives.is_empty()) {
        _ if bytes.len() > SIZE_LIMIT && directives.is_empty() => return Ok(None),
        _ if bytes.len() > SIZE_LIMIT => return Err(format!("it is above the limit of {} MiB", SIZE_LIMIT >> 20)),
        (Some(interpreter), ..) => interpreter,
        (None, Some(true), true) => vec!["/bin/sh"],
        (None, Some(true) | None, false) => vec!["bash"],
        (None, Some(false), false) => return Err("its first line must name its interpreter, as in #!/bin/bash".into()),
        (None, _, true) => return Ok(None),
    };
    let mut words = interpreter.iter().flat_map(|part| part.split_whitespace());
    let is_shell = words.any(|word| SHELLS.contains(&word.rsplit('/').next().unwrap_or(word)));

    let (mut definition, mut slurm_flags, mut own_flags) = (definition::<A>(), Vec::new(), Vec::new());
    let on_line = |line: usize| move |why: String| format!("line {line}: {why}");
    for (line, flag) in slurm::translate(&directives.slurm, path, &mut directives.ignored)? {
        if definition.get_arguments().any(|arg| arg.get_long() == Some(&flag.name)) {
            parse(&mut definition, [flag.word()].into_iter(), command).map_err(on_line(line))?;
            slurm_flags.push(flag);
        } else {
            directives.ignored.push((line, format!("`gpudeck submit` has no --{}", flag.name)));
        }
    }
    for Directive { line, words } in &directives.own {
        let matches = parse(&mut definition, words.iter().map(Into::into), command).map_err(on_line(*line))?;
        if matches.get_raw("command").is_some_and(|words| words.len() > command.len()) {
            return Err(format!("line {line} has a word that belongs to no option"));
        }
        own_flags.extend(given(&definition, &matches));
    }
    let whole_line = super::command().get_matches();
    let typed = whole_line.subcommand().map(|(_, matches)| given(&definition, matches)).unwrap_or_default();
    let flags = override_with(&definition, override_with(&definition, slurm_flags, own_flags), typed);
    let matches = parse(&mut definition, flags.iter().map(Flag::word), command)?;
    let args = A::from_arg_matches(&matches).map_err(|error| error.to_string())?;

    directives.ignored.sort();
    for (line, what) in &directives.ignored {
        out::note(format_args!("gpudeck: {}: line {line} is ignored: {what}", path.display()));
    }
    let is_slurm = !directives.slurm.is_empty();
    let prelude = if is_slurm && is_shell { slurm::SRUN } else { "" };
    let script = Script {
        interpreter: interpreter.into_iter().map(Into::into).collect(),
        text: OsText(OsString::from_vec([prelude.as_bytes(), &bytes].concat())),
        // A shell reads its script as it goes, so an edit would reach a task that is running.
        always_copy: is_shell && !directives.is_empty(),
        slurm: is_slurm,
    };
    Ok(Some((args, script)))
}
