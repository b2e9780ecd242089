//! Runs a discovery script, within a limit on its time and on its output.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::listing::Listing;
use crate::model::Address;
use crate::model::check::Problem;
use crate::model::text::printable;

const MAX_OUTPUT: usize = 1 << 20;

/// Set for a script, so that `gpudeck discover` inside one doesn't run that script again.
pub const INSIDE: &str = "GPUDECK_DISCOVERING";

enum End {
    Exited,
    TimedOut,
    TooMuchOutput,
}

/// The addresses of `resource` that the script prints. `key` is the setting that names it.
pub fn discover(path: &Path, resource: &str, key: &str, limit: Duration) -> Result<Vec<Address>, Problem> {
    let problem = |code, what: String| Problem::new(code, format!("the script {} ({key}) {what}", path.display()));
    let mut child = start(path).map_err(|error| match error.kind() {
        _ if !path.exists() => problem("script-missing", "does not exist; correct the path".into()),
        io::ErrorKind::NotFound => problem(
            "script-not-executable",
            "names an interpreter that does not exist; check its #! line, and that it has no Windows line endings"
                .into(),
        ),
        _ => problem("script-not-executable", format!("cannot be run: {error}; it must be a file with chmod +x")),
    })?;
    let mut output = [Vec::new(), Vec::new()];
    let ended = run_to_end(&mut child, &mut output, limit);
    let [out, err] = output.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let said = if err.trim().is_empty() { String::new() } else { format!("; it said: {}", excerpt(&err)) };
    let fail = |code, what: String| Err(problem(code, what + &said));
    match ended {
        Err(error) => fail("script-exit-nonzero", format!("could not be followed: {error}")),
        Ok((End::TimedOut, _)) => {
            let limit = humantime::format_duration(limit);
            fail("script-timeout", format!("did not end within {limit} (discovery.timeout) and was stopped"))
        }
        Ok((End::TooMuchOutput, _)) => {
            fail("script-output-too-large", "printed more than 1 MiB and was stopped".into())
        }
        Ok((_, status)) if !status.success() && said.is_empty() && !out.trim().is_empty() => {
            fail("script-exit-nonzero", format!("failed ({status}) after printing: {}", excerpt(&out)))
        }
        Ok((_, status)) if !status.success() => fail("script-exit-nonzero", format!("failed ({status})")),
        Ok(_) => match Listing::read(&out) {
            Ok(listing) if listing.name == resource => Ok(listing.addresses),
            Ok(listing) => fail("script-wrong-name", format!("lists {:?}, but must list {resource:?}", listing.name)),
            Err(error) => {
                let printed =
                    if out.trim().is_empty() { "nothing".into() } else { format!("`{}` ({error})", excerpt(&out)) };
                let form = format!(r#"{{"name":"{resource}","addresses":["0","1"]}}"#);
                fail("script-bad-json", format!("printed {printed}, but must print only JSON like {form}"))
            }
        },
    }
}

fn start(path: &Path) -> io::Result<Child> {
    let spawn = |command: &mut Command| {
        command
            .env(INSIDE, "1")
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
    };
    match spawn(&mut Command::new(path)) {
        // Spark, like a shell, gives a file with no #! line to sh.
        Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) => spawn(Command::new("/bin/sh").arg(path)),
        started => started,
    }
}

/// Collects the script's output. Unless it ends by itself, its whole process group is killed.
fn run_to_end(child: &mut Child, output: &mut [Vec<u8>; 2], limit: Duration) -> io::Result<(End, ExitStatus)> {
    let end = read_until_exit(child, output, Instant::now() + limit);
    if let Ok(End::Exited) = end {
        return Ok((End::Exited, child.wait()?));
    }
    let pid = Pid::from_child(child);
    kill_process_group(pid, Signal::KILL)?;
    // A process that is stuck in the GPU driver outlasts SIGKILL, so it is not waited for here.
    std::thread::spawn(move || waitid(WaitId::Pid(pid), WaitIdOptions::EXITED).map(drop));
    Ok((end?, ExitStatus::default()))
}

fn read_until_exit(child: &mut Child, output: &mut [Vec<u8>; 2], deadline: Instant) -> io::Result<End> {
    let pipe = |end: std::os::fd::OwnedFd| io::PipeReader::from(end);
    let mut pipes = [child.stdout.take().map(|end| pipe(end.into())), child.stderr.take().map(|end| pipe(end.into()))];
    let mut buffer = [0; 16 << 10];
    loop {
        // What the script left running may hold its pipes open, so their end is not waited for.
        let exited = child.try_wait()?.is_some();
        let mut open: Vec<_> = pipes.iter().flatten().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        let wait = Timespec { tv_sec: 0, tv_nsec: if exited { 0 } else { 2_000_000 } };
        let ready = rustix::io::retry_on_intr(|| poll(&mut open, Some(&wait)))?;
        if exited && ready == 0 {
            return Ok(End::Exited);
        }
        let ready: Vec<bool> = open.iter().map(|fd| !fd.revents().is_empty()).collect();
        let live = pipes.iter_mut().zip(output.iter_mut()).filter(|(pipe, _)| pipe.is_some());
        for ((pipe, bytes), _) in live.zip(ready).filter(|&(_, ready)| ready) {
            match pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut buffer))? {
                0 => *pipe = None,
                count => bytes.extend_from_slice(&buffer[..count]),
            }
        }
        if output.iter().any(|bytes| bytes.len() > MAX_OUTPUT) {
            return Ok(End::TooMuchOutput);
        }
        if Instant::now() > deadline {
            return Ok(End::TimedOut);
        }
    }
}

/// The start and the end of some output, on one line.
fn excerpt(text: &str) -> String {
    const HALF: usize = 200;
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let (head, tail) = (line.floor_char_boundary(HALF), line.ceil_char_boundary(line.len().saturating_sub(HALF)));
    let short =
        if head < tail { format!("{} … {}", line[..head].trim_end(), line[tail..].trim_start()) } else { line };
    printable(&short).into()
}
