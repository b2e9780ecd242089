//! `sbatch`'s options, as flags of `submit`.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Directive, Flag};
use crate::model::Indices;
use crate::model::template::file_name;

/// Goes before a shell script's first line. The script already runs where its task is, so a step is only its command.
pub const SRUN: &str = "srun() { while [ $# -gt 0 ]; do case $1 in \
    -[AcCDGJmnNoeiprtwx]|--ntasks|--nodes|--cpus-per-task|--ntasks-per-node|--gpus|--gres|--mem|--mpi|--time) shift 2;; \
    -*) shift;; *) break;; esac; done; \"$@\"; }; ";

#[rustfmt::skip]
const SHORT: [(char, &str); 27] = [
    ('A', "account"), ('a', "array"), ('b', "begin"), ('C', "constraint"), ('c', "cpus-per-task"), ('D', "chdir"),
    ('d', "dependency"), ('e', "error"), ('F', "nodefile"), ('G', "gpus"), ('H', "hold"), ('i', "input"),
    ('J', "job-name"), ('L', "licenses"), ('M', "clusters"), ('m', "distribution"), ('N', "nodes"), ('n', "ntasks"),
    ('O', "overcommit"), ('o', "output"), ('p', "partition"), ('q', "qos"), ('s', "oversubscribe"), ('t', "time"),
    ('W', "wait"), ('w', "nodelist"), ('x', "exclude"),
];

/// The options that have a meaning here. `sbatch` also takes the start of a name, where only one has that start.
#[rustfmt::skip]
const KNOWN: [&str; 24] = [
    "array", "chdir", "cpus-per-gpu", "cpus-per-task", "dependency", "error", "export", "gpus", "gpus-per-node",
    "gpus-per-task", "gres", "hold", "job-name", "mem", "mem-per-cpu", "mem-per-gpu", "nodes", "ntasks",
    "ntasks-per-node", "output", "signal", "tasks-per-node", "time", "wait",
];

#[derive(Clone)]
struct SlurmOption {
    line: usize,
    name: String,
    value: Option<String>,
}

impl SlurmOption {
    fn refuse(&self, why: &str) -> String {
        format!("line {}: {self} {why}", self.line)
    }

    fn text(&self) -> Result<&str, String> {
        self.value.as_deref().filter(|value| !value.is_empty()).ok_or_else(|| self.refuse("needs a value"))
    }

    fn number(&self, text: &str) -> Result<u64, String> {
        text.parse::<u32>().map(u64::from).map_err(|_| self.refuse("needs a whole number"))
    }

    /// Of a range such as `2-4`, the least.
    fn count(&self) -> Result<u64, String> {
        let count = self.number(self.text()?.split('-').next().unwrap_or_default())?;
        if count == 0 { Err(self.refuse("must be at least 1")) } else { Ok(count) }
    }

    /// Reads `2`, `a100:2` or `a100`.
    fn gpus<'a>(&self, text: &'a str) -> Result<(Option<&'a str>, u64), String> {
        match text.rsplit_once(':') {
            _ if text.contains(',') => Err(self.refuse("asks for several kinds of GPU; a task has one kind")),
            Some((model, count)) => Ok((Some(model), self.number(count)?)),
            None if text.contains(char::is_alphabetic) => Ok((Some(text), 1)),
            None => Ok((None, self.number(text)?)),
        }
    }

    /// A size with no unit is in megabytes.
    fn kibibytes(&self) -> Result<u64, String> {
        let text = self.text()?.to_ascii_uppercase();
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let shift = match unit.strip_suffix('B').filter(|unit| !unit.is_empty()).unwrap_or(unit) {
            "K" => 0,
            "M" | "" => 10,
            "G" => 20,
            "T" => 30,
            _ => return Err(self.refuse("is not a size, such as 500M or 32G")),
        };
        Ok(self.number(number)? << shift)
    }
}

impl std::fmt::Display for SlurmOption {
    fn fmt(&self, to: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(to, "{}{}", if self.name.chars().count() == 1 { "-" } else { "--" }, self.name)?;
        self.value.as_ref().map_or(Ok(()), |value| write!(to, "={value}"))
    }
}

fn options(directive: &Directive) -> Result<Vec<SlurmOption>, String> {
    let (line, mut words, mut options) = (directive.line, directive.words.iter().peekable(), Vec::new());
    while let Some(word) = words.next() {
        let mut letters = word.chars();
        let (name, attached) = match (letters.next(), letters.next(), letters.as_str()) {
            (Some('-'), Some('-'), long) => {
                let (name, value) = long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
                let name = name.to_lowercase();
                let begun: Vec<&str> = KNOWN.into_iter().filter(|known| known.starts_with(&name)).collect();
                (if let [only] = begun[..] { only.into() } else { name }, value)
            }
            (Some('-'), Some(letter), rest) => {
                let long = SHORT.iter().find(|(short, _)| *short == letter);
                (long.map_or(letter.into(), |(_, long)| (*long).into()), Some(rest).filter(|rest| !rest.is_empty()))
            }
            _ => return Err(format!("line {line}: {word:?} is not an option, which starts with - or --")),
        };
        let value = attached.or_else(|| words.next_if(|word| !word.starts_with('-')).map(String::as_str));
        options.push(SlurmOption { line, name, value: value.map(Into::into) });
    }
    Ok(options)
}

/// Takes options out one by one, so that those with no meaning here are left.
struct Translation<'a> {
    /// Of two with one name, the later counts.
    options: BTreeMap<String, SlurmOption>,
    flags: Vec<(usize, Flag)>,
    ignored: &'a mut Vec<(usize, String)>,
}

/// Gives each flag with its line. `ignored` gets every option that has no meaning here.
pub fn translate(
    directives: &[Directive],
    script: &Path,
    ignored: &mut Vec<(usize, String)>,
) -> Result<Vec<(usize, Flag)>, String> {
    let mut translation = Translation { options: BTreeMap::new(), flags: Vec::new(), ignored };
    let Some(first) = directives.first() else { return Ok(Vec::new()) };
    for directive in directives {
        for option in options(directive)? {
            if KNOWN.contains(&option.name.as_str()) {
                translation.options.insert(option.name.clone(), option);
            } else {
                translation.ignore(&option, "has no meaning here");
            }
        }
    }
    let name = match translation.take("job-name") {
        Some(option) => {
            translation.add(&option, "name", option.text()?);
            option.text()?.to_owned()
        }
        None => script.file_name().unwrap_or_default().to_string_lossy().into(),
    };
    translation.flags.push((first.line, Flag::new("env", format!("SLURM_JOB_NAME={name}"))));
    translation.resources()?;
    translation.files(&name)?;
    translation.schedule()?;
    for option in std::mem::take(&mut translation.options).values() {
        translation.ignore(option, "gives way to another line, or needs one");
    }
    Ok(translation.flags)
}

impl Translation<'_> {
    fn take(&mut self, name: &str) -> Option<SlurmOption> {
        self.options.remove(name)
    }

    fn add(&mut self, from: &SlurmOption, name: &str, value: impl ToString) {
        self.flags.push((from.line, Flag::new(name, value)));
    }

    fn ignore(&mut self, option: &SlurmOption, why: &str) {
        self.ignored.push((option.line, format!("{option} {why}")));
    }

    /// gpudeck's amounts are for each node, so those for each of Slurm's tasks or for the whole job are converted.
    fn resources(&mut self) -> Result<(), String> {
        let mut nodes = 1;
        if let Some(option) = self.take("nodes") {
            nodes = option.count()?;
            if nodes > 1 {
                self.add(&option, "nodes", nodes);
            }
        }
        let per_node = self.take("ntasks-per-node").or(self.take("tasks-per-node"));
        let (tasks_option, tasks) = match (per_node, self.take("ntasks")) {
            (Some(option), _) => (Some(option.clone()), option.count()?),
            (None, Some(option)) => (Some(option.clone()), option.count()?.div_ceil(nodes)),
            (None, None) => (None, 1),
        };
        let tasks_option = tasks_option.filter(|_| tasks > 1);
        if let Some(option) = &tasks_option {
            self.ignore(option, "counts towards cores and GPUs, but `srun` starts one process on each node");
        }
        let gpus = self.gpus(nodes, tasks)?;
        let mut cpus = tasks;
        if let Some(option) = self.take("cpus-per-task") {
            cpus = option.count()? * tasks;
            self.add(&option, "cpus", cpus);
            self.add(&option, "env", format!("SLURM_CPUS_PER_TASK={}", option.count()?));
        } else if let Some(option) = self.take("cpus-per-gpu") {
            cpus = option.count()? * gpus.min(u32::MAX.into());
            self.add(&option, "cpus", cpus);
        } else if let Some(option) = &tasks_option {
            self.add(option, "cpus", cpus);
        }
        for (name, times) in [("mem", 1), ("mem-per-cpu", cpus), ("mem-per-gpu", gpus)] {
            let Some(option) = self.take(name) else { continue };
            // Zero is all of a node's memory.
            if option.kibibytes()? > 0 {
                self.add(&option, "mem", format!("{}K", option.kibibytes()?.saturating_mul(times)));
            }
            break;
        }
        Ok(())
    }

    /// Returns the number of GPUs on each node.
    fn gpus(&mut self, nodes: u64, tasks: u64) -> Result<u64, String> {
        let mut asked = Vec::new();
        if let Some(option) = self.take("gres") {
            for resource in option.text()?.split(',').filter(|resource| !resource.eq_ignore_ascii_case("none")) {
                let resource = resource.trim_start_matches("gres:").trim_start_matches("gres/");
                match resource.split_once(':').unwrap_or((resource, "1")) {
                    (name, gpus) if name.eq_ignore_ascii_case("gpu") => asked.push((option.clone(), gpus.to_owned())),
                    _ => self.ignore(&SlurmOption { value: Some(resource.into()), ..option.clone() }, "is not a GPU"),
                }
            }
        }
        for name in ["gpus-per-node", "gpus-per-task", "gpus"] {
            if let Some(option) = self.take(name) {
                asked.push((option.clone(), option.text()?.to_owned()));
            }
        }
        let mut most = None;
        for (option, text) in &asked {
            let (model, count) = option.gpus(text)?;
            let on_each_node = match option.name.as_str() {
                "gpus" => count.div_ceil(nodes),
                "gpus-per-task" => count * tasks,
                _ => count,
            };
            if most < Some(on_each_node) {
                most = Some(on_each_node);
                self.add(option, "gpus", on_each_node);
            }
            if let Some(model) = model {
                self.add(option, "gpu-model", model);
            }
        }
        Ok(most.unwrap_or(1))
    }

    fn files(&mut self, job_name: &str) -> Result<(), String> {
        for name in ["output", "error"] {
            if let Some(option) = self.take(name) {
                let path = self.path(&option, job_name)?;
                self.add(&option, name, path);
            }
        }
        if let Some(option) = self.take("chdir") {
            self.add(&option, "chdir", option.text()?);
        }
        if let Some(option) = self.take("export") {
            let variables: Vec<&str> = option.text()?.split(',').collect();
            if !variables.iter().any(|variable| variable.eq_ignore_ascii_case("all")) {
                self.ignore(&option, "does not keep the rest of the environment from a task");
            }
            for variable in variables.into_iter().filter(|variable| variable.contains('=')) {
                self.add(&option, "env", variable);
            }
        }
        Ok(())
    }

    /// A file name pattern, as a path for `--output`.
    fn path(&mut self, option: &SlurmOption, job_name: &str) -> Result<String, String> {
        let (mut rest, mut path) = (option.text()?, String::new());
        while let Some((before, after)) = rest.split_once('%') {
            let mut letters = after.trim_start_matches(|c: char| c.is_ascii_digit()).chars();
            if letters.as_str().len() < after.len() {
                self.ignore(option, "gets no zeros before its numbers");
            }
            path += before;
            match letters.next() {
                // In Slurm each task of an array is a job with its own id.
                Some('j' | 'J') if self.options.contains_key("array") => path += "{job}_{index}",
                Some('j' | 'J' | 'A') => path += "{job}",
                Some('a') => path += "{index}",
                Some('x') => path += &file_name(job_name),
                Some('u') => path += &file_name(&std::env::var("USER").unwrap_or_default()),
                Some('N') => path += &rustix::system::uname().nodename().to_string_lossy(),
                Some('n' | 't') => path += "0",
                Some('s') => path += "batch",
                Some('%') | None => path += "%",
                Some(other) => path.extend(['%', other]),
            }
            rest = letters.as_str();
        }
        Ok(path + rest)
    }

    fn schedule(&mut self) -> Result<(), String> {
        if let Some(option) = self.take("time") {
            match option.text()?.to_ascii_lowercase().as_str() {
                "-1" | "infinite" | "unlimited" => {}
                time if time.chars().all(|c| "0:-".contains(c)) => {}
                minutes if minutes.parse::<u64>().is_ok() => self.add(&option, "time-limit", format!("{minutes}m")),
                time => self.add(&option, "time-limit", time),
            }
        }
        if let Some(option) = self.take("array") {
            self.add(&option, "array", option.text()?);
            if let Some(Ok(indices)) = option.text()?.split('%').next().map(str::parse::<Indices>) {
                let ends = [("MIN", indices.first()), ("MAX", indices.iter().next_back())];
                for (name, value) in ends
                    .map(|(name, index)| (name, index.unwrap_or(0).into()))
                    .into_iter()
                    .chain([("COUNT", indices.len())])
                {
                    self.add(&option, "env", format!("SLURM_ARRAY_TASK_{name}={value}"));
                }
            }
        }
        if let Some(option) = self.take("dependency") {
            for dependency in option.text()?.split(',') {
                let (flag, ids) = match dependency.split_once(':').filter(|_| !dependency.contains('?')) {
                    Some(("afterok", ids)) => ("after", ids),
                    Some(("afterany", ids)) => ("after-any", ids),
                    None if dependency.parse::<u64>().is_ok() => ("after-any", dependency),
                    // To start the job regardless could spoil its results.
                    _ => return Err(option.refuse("can't be kept here; use afterok or afterany")),
                };
                for id in ids.split(':') {
                    self.add(&option, flag, id.replace('_', "."));
                }
            }
        }
        if let Some(option) = self.take("signal") {
            let signal = option.text()?.rsplit(':').next().unwrap_or_default();
            let (signal, seconds) = signal.split_once('@').unwrap_or((signal, "60"));
            self.add(&option, "signal", format!("{signal}@{seconds}s"));
        }
        for name in ["hold", "wait"] {
            if let Some(option) = self.take(name) {
                self.flags.push((option.line, Flag { name: name.into(), value: None }));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The flags but for variables, and what was ignored.
    fn translated(line: &str) -> Result<(String, usize), String> {
        let (directive, mut ignored) = (Directive { line: 1, words: shlex::split(line).unwrap() }, Vec::new());
        let flags = translate(&[directive], Path::new("a/job.sh"), &mut ignored)?;
        let words =
            flags.iter().filter(|(_, flag)| flag.name != "env").map(|(_, flag)| flag.word().display().to_string());
        Ok((words.collect::<Vec<_>>().join(" "), ignored.len()))
    }

    #[test]
    fn options_mean_what_they_mean_to_sbatch() {
        for (line, flags, ignored) in [
            ("--gres=gpu:2", "--gpus=2", 0),
            ("--gres gpu", "--gpus=1", 0),
            ("--gres=gpu:a100:2,scratch:10G", "--gpus=2 --gpu-model=a100", 1),
            ("-G2 -N 1 -n1", "--gpus=2", 0),
            ("--gpus=8 --nodes=2", "--nodes=2 --gpus=4", 0),
            ("--gpus-per-node=v100:3", "--gpus=3 --gpu-model=v100", 0),
            ("--gpus-per-task=1 --ntasks-per-node=2 -c 3 --mem-per-cpu=2", "--gpus=2 --cpus=6 --mem=12288K", 1),
            ("-G 2 --cpus-per-gpu=4 --mem-per-gpu=1gb", "--gpus=2 --cpus=8 --mem=2097152K", 0),
            ("--mem=0 -t 0", "", 0),
            ("-t 30 --job=a", "--name=a --time-limit=30m", 0),
            ("-t 5 --time=1-12", "--time-limit=1-12", 0),
            ("-o %x-%j.out -e %A_%a%%", "--output=job.sh-{job}.out --error={job}_{index}%", 0),
            ("-o %j -a 1-9%2", "--output={job}_{index} --array=1-9%2", 0),
            ("-d afterok:1:2_3,afterany:4", "--after=1 --after=2.3 --after-any=4", 0),
            ("--signal=B:USR1@90 -H", "--signal=USR1@90s --hold", 0),
            ("-p gpu --mail-type END --exclusive --time-min=5", "", 4),
        ] {
            assert_eq!(translated(line), Ok((flags.into(), ignored)), "{line}");
        }
    }

    #[test]
    fn what_cannot_be_kept_or_read_is_refused() {
        for line in
            ["-d afternotok:1", "-d afterok:1?afterok:2", "–gres=gpu:1", "--mem=1.5G", "-N 0", "--time", "-J a b"]
        {
            assert!(translated(line).is_err_and(|why| why.starts_with("line 1")), "{line}");
        }
    }
}
