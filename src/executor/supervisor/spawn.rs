//! Starting a task's command with its arguments, directory and environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::process::Pid;
use serde::Serialize;
use serde_json::value::RawValue;

use super::attributes::Changes;
use super::environment::Environment;
use super::output::Streams;
use super::privilege::{Account, StartFailure};
use super::protocol::{Mode, Order};
use super::{rendezvous, script, tee};
use crate::api::{OsText, Program, TOKEN_VARIABLE};
use crate::executor::allocation;
use crate::model::Address;
use crate::model::template::Substitutions;
use crate::process::{GUARD, HOLDER, Label, LabelFile, MemoryLimit, TASK};

/// The exit codes that a shell gives.
const NOT_FOUND: i32 = 127;
const NOT_RUNNABLE: i32 = 126;
const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub enum StartError {
    /// The task's own fault, with the exit code that a shell would give.
    Task { code: i32, why: String },
    /// The executor is short of files, memory or processes, or has no place for logs.
    Executor(String),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        Self::Executor(error.to_string())
    }
}

/// A task's first process, and what carries its input and output.
pub struct Started {
    pub main: Pid,
    pub streams: Streams,
    /// Set where the process may yet fail to start the command.
    pub failure: Option<StartFailure>,
    pub memory: Option<MemoryLimit>,
    pub at: Instant,
}

pub fn unfit(error: impl std::fmt::Display) -> StartError {
    StartError::Task { code: NOT_RUNNABLE, why: format!("cannot start: {error}") }
}

/// A program, with what all of its tasks share.
pub struct Prepared {
    /// `None` for the one program of a `run`.
    text: Option<Arc<RawValue>>,
    program: Program,
    environment: Environment,
    changes: Changes,
}

/// Takes the program's variables, which win over `defaults`.
fn environment(mut defaults: Vec<OsText>, program: &mut Program) -> Environment {
    let threads = program.threads.map(|count| OsText::variable("OMP_NUM_THREADS", count.to_string()));
    if rendezvous::is_from_a_task(&program.inherited) {
        // The submitter has the values that were chosen for its own task.
        rendezvous::drop_defaulted(&mut program.inherited);
        program.inherited.extend(threads);
    } else {
        defaults.extend(threads);
    }
    Environment::new(defaults.into_iter().chain(program.inherited.drain(..)).chain(program.env.drain(..)))
}

impl Prepared {
    pub fn attached(mut program: Program) -> Self {
        let environment = environment(Vec::new(), &mut program);
        let changes = Changes::signals_only(&program.attributes.take().unwrap_or_default());
        Self { text: None, program, environment, changes }
    }

    fn logged(order: &Order, account: Option<&Account>) -> Result<Self, StartError> {
        let mut program: Program = serde_json::from_str(order.launch.program.get()).map_err(unfit)?;
        let is_container = matches!(order.mode, Mode::Logged { container: true, .. });
        if is_container {
            (program.directory, program.inherited, program.attributes) = (None, Vec::new(), None);
        }
        allocation::apply_job_variables(&mut program.inherited);
        // Into a pipe, Python would hold its prints back, and lose them when it is stopped.
        let mut variables = vec![OsText::from("PYTHONUNBUFFERED=1")];
        match account.filter(|_| !is_container) {
            _ if program.directory.is_some() => {}
            // Root's own directory and environment are not for other users.
            Some(account) => {
                program.directory = Some(account.home());
                variables.extend(account.variables());
                variables.push(OsText::variable("PATH", USUAL_PATH));
            }
            None => {
                let own = std::env::vars_os().filter(|(name, _)| name != TOKEN_VARIABLE);
                variables.extend(own.map(|(name, value)| OsText::variable(name, value)));
            }
        }
        let environment = environment(variables, &mut program);
        let changes = Changes::prepare(&program.attributes.take().unwrap_or_default(), order.state.is_some());
        Ok(Self { text: Some(order.launch.program.clone()), program, environment, changes })
    }

    /// Builds the task's command, and has `run` start it.
    fn launch<T>(
        &self,
        order: &Order,
        streams: &Streams,
        run: impl Fn(&mut Command) -> io::Result<T>,
    ) -> Result<T, StartError> {
        let Self { program, environment, changes, .. } = self;
        let values =
            Substitutions::new(program.placeholder.as_deref(), order.launch.item.as_deref(), &order.launch.params);
        let mut args: Vec<OsString> = program.args.iter().map(|arg| values.fill(&arg.0)).collect();
        let directory = program.directory.as_ref().map_or(Path::new("."), |text| Path::new(&text.0));
        let (mut own, mut _script_copy) = (own_variables(order, environment), None);
        if let Some(script) = &program.script {
            _script_copy = script::interpret(script, &mut args, directory)?;
            if script.slurm {
                own.extend(script::slurm_variables(&order.launch, directory));
            }
        }
        let (name, rest) = args.split_first().ok_or_else(|| unfit("its command is not in the store"))?;
        rustix::process::umask(rustix::fs::Mode::from_bits_truncate(program.umask.unwrap_or(0o022)));

        let path = |template: &OsText| directory.join(values.fill_path(&template.0, order.launch.run.task));
        let (output, error) = (program.output.as_ref().map(path), program.error.as_ref().map(path));
        let mut tees = [None, None];
        if let (Some(logs), true) = (streams.log_ends(), (output.is_some() || error.is_some()) && directory.is_dir()) {
            let search = [environment.get("PATH"), Some(USUAL_PATH.as_ref())];
            let tee = search.into_iter().find_map(|path| locate("tee".as_ref(), path, directory).ok());
            let tee = tee.ok_or_else(|| unfit("--output needs `tee`, which is not found"))?;
            tees = tee::start(&tee, [output.as_deref(), error.as_deref().or(output.as_deref())], logs, changes)
                .map_err(unfit)?;
        }

        let execute = |file: &Path, script: Option<&Path>| {
            let mut command = Command::new(file);
            command.arg0(name).args(script).args(rest);
            // The caller of `run` is in its directory already, even if that has since lost its name.
            if matches!(order.mode, Mode::Logged { .. }) {
                streams.attach(command.current_dir(directory))?;
            }
            if let Some(pipe) = &tees[0] {
                command.stdout(pipe.try_clone()?);
            }
            if let Some(pipe) = &tees[1] {
                command.stderr(pipe.try_clone()?);
            }
            changes.apply_to(&mut command);
            environment.pass_to(&own, || run(&mut command))
        };
        let started = locate(name, environment.get("PATH"), directory).and_then(|file| match execute(&file, None) {
            // A script with no `#!` line, which a shell would run.
            Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) => execute(Path::new("/bin/sh"), Some(&file)),
            started => started,
        });
        started.map_err(|error| explain(&error, name, directory))
    }
}

/// Starts a task as this process's own user. `last` is the program that was prepared last.
pub fn start(order: &Order, last: &mut Option<Prepared>, memory: Option<MemoryLimit>) -> Result<Started, StartError> {
    let at = Instant::now();
    let same =
        last.take().filter(|last| last.text.as_ref().is_none_or(|text| text.get() == order.launch.program.get()));
    let prepared = last.insert(same.map_or_else(|| Prepared::logged(order, None), Ok)?);
    let streams = Streams::open(order)?;
    let main = prepared.launch(order, &streams, |command| {
        match order.mode {
            Mode::Attached { group } => command.process_group(group),
            Mode::Logged { .. } if streams.is_terminal() => command,
            // A group of its own, so that a script's `kill 0` reaches only the task.
            Mode::Logged { .. } => command.process_group(0),
        };
        if let Some(limit) = &memory {
            limit.apply_to(command)?;
        }
        command.spawn().map(|child| Pid::from_child(&child))
    })?;
    Ok(Started { main, streams, failure: None, memory, at })
}

/// Starts a task as another user, who holds a copy of `label`.
pub fn start_as(
    account: &Account,
    order: &Order,
    label: &Label,
    memory: Option<MemoryLimit>,
) -> Result<Started, StartError> {
    let (at, streams) = (Instant::now(), Streams::open(order)?);
    let as_user = || {
        let _copy = LabelFile::new().and_then(|copy| copy.write(label).map(|()| copy.inheritable()));
        let exec = |command: &mut Command| Err::<std::convert::Infallible, _>(command.exec());
        match Prepared::logged(order, Some(account)).and_then(|prepared| prepared.launch(order, &streams, exec)) {
            Err(StartError::Task { code, why }) => (code, why),
            // A user's own limits can cause these, and must not make the executor turn others' tasks away.
            Err(StartError::Executor(why)) => (NOT_RUNNABLE, why),
        }
    };
    let as_root = || memory.as_ref().map_or(Ok(()), |limit| limit.add(std::process::id() as i32));
    let (main, failure) = account.start(&streams.task_ends().collect::<Vec<_>>(), as_root, as_user)?;
    Ok(Started { main, streams, failure: Some(failure), memory, at })
}

fn explain(error: &io::Error, name: &OsStr, directory: &Path) -> StartError {
    if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::EAGAIN)) {
        return StartError::Executor(format!("no process could be started: {error}"));
    }
    let (code, why) = match error.kind() {
        _ if access(directory.join("."), Access::EXEC_OK) == Err(Errno::ACCESS) => {
            (NOT_RUNNABLE, format!("its user may not enter its directory {}", directory.display()))
        }
        _ if !directory.is_dir() => {
            (NOT_RUNNABLE, format!("its directory {} does not exist here", directory.display()))
        }
        ErrorKind::NotFound if name.as_bytes().contains(&b'/') && directory.join(name).exists() => {
            (NOT_FOUND, format!("{}: the interpreter on its first line is not found", name.display()))
        }
        ErrorKind::NotFound => (NOT_FOUND, format!("{}: command not found", name.display())),
        _ => (NOT_RUNNABLE, format!("{}: {error}", name.display())),
    };
    StartError::Task { code, why }
}

/// Looked up here, in the task's own `PATH`, so that the standard library can use `posix_spawn`.
fn locate(name: &OsStr, path: Option<&OsStr>, directory: &Path) -> io::Result<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Ok(name.into());
    }
    let folders = std::env::split_paths(path.unwrap_or(USUAL_PATH.as_ref())).map(|folder| directory.join(folder));
    let path = std::env::join_paths(folders).unwrap_or_else(|_| path.unwrap_or_default().into());
    which::which_in(name, Some(path), directory).map_err(|_| ErrorKind::NotFound.into())
}

/// As Spark's `ResourceInformation`.
#[derive(Serialize)]
struct Granted<'a> {
    name: &'a str,
    addresses: &'a [Address],
}

/// What gpudeck sets, or with `None` unsets.
fn own_variables(order: &Order, given: &Environment) -> Vec<(&'static str, Option<String>)> {
    let (launch, run) = (&order.launch, &order.launch.run);
    let resources: BTreeMap<&str, Granted> =
        run.addresses.iter().map(|(name, addresses)| (name.as_str(), Granted { name, addresses })).collect();
    let mut variables = order.terms.visibility.variables(run.gpus());
    variables.extend(rendezvous::variables(launch, given));
    variables.extend([
        ("GPUDECK_RESOURCES", serde_json::to_string(&resources).ok()),
        ("GPUDECK_JOB", Some(run.task.job.to_string())),
        (TASK, Some(run.task.to_string())),
        ("GPUDECK_INDEX", Some(run.task.index.to_string())),
        ("GPUDECK_LINE", launch.line.clone()),
        ("GPUDECK_PARAMS", (!launch.params.is_empty()).then(|| serde_json::json!(launch.params).to_string())),
        ("GPUDECK_ATTEMPT", Some(run.attempt.to_string())),
        ("GPUDECK_EXECUTOR", Some(order.terms.executor.to_string())),
        (HOLDER, Some(order.terms.holder.clone())),
        (GUARD, None),
    ]);
    variables
}
