//! Whether a core that is started from here would outlive the command that starts it.

use std::process::{Command, Stdio};

use super::out;
use crate::model::Error;
use crate::process;

/// What the starter expects of the core.
#[derive(Clone, Copy, PartialEq)]
pub enum Expectation {
    /// The command returns, and the core carries on.
    Outlives,
    /// The command stays until its own work is done.
    LastsForThisCommand,
    /// The user gave `--here`.
    MayEndEarly,
}

/// Where a core can live.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    Here,
    /// In a scope of the user's service manager, outside the login session.
    UserScope,
}

const START_ELSEWHERE: &str =
    "run `gpudeck core start` outside it first, or `gpudeck core start --here` to accept that";

fn refusal(fate: &str, advice: &str) -> Error {
    Error::refused(format!("a core that is started here would end with {fate}; {advice}"))
}

/// Where to start a core, or why none can be started.
pub fn placement(expectation: Expectation) -> Result<Placement, Error> {
    if expectation == Expectation::MayEndEarly {
        return Ok(Placement::Here);
    }
    if let Ok(task) = std::env::var(process::TASK) {
        return Err(refusal(&format!("task {task}"), START_ELSEWHERE));
    }
    // The shell of `salloc` has a job's id too, but runs on the login node and outlives the job.
    if let (Ok(job), Some(_)) = (std::env::var("SLURM_JOB_ID"), std::env::var_os("SLURMD_NODENAME")) {
        return Err(refusal(&format!("Slurm job {job}"), START_ELSEWHERE));
    }
    if expectation == Expectation::Outlives && pid_namespace_ends_with_this_command() {
        let advice = "use `gpudeck run`, `submit --wait` or `core start --foreground`, or start the core outside";
        return Err(refusal("this command, which ends its container or sandbox", advice));
    }
    login_placement(&std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default(), output)
}

/// A pid namespace ends with its first process. That may be this one, or an init or a shell that runs this one last.
fn pid_namespace_ends_with_this_command() -> bool {
    let init = std::fs::read("/proc/1/cmdline").unwrap_or_default();
    let init: Vec<String> = String::from_utf8_lossy(&init).split_terminator('\0').map(Into::into).collect();
    let script = init.last().and_then(|script| shlex::split(script)).unwrap_or_default();
    let own: Vec<String> = std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into()).collect();
    let runs_this_last = !own.is_empty() && (init.ends_with(&own) || script.ends_with(&own));
    std::process::id() == 1 || (std::os::unix::process::parent_id() == 1 && runs_this_last)
}

/// The output of a command that succeeded.
fn output(line: &str) -> Option<String> {
    let mut words = line.split(' ');
    let output = Command::new(words.next()?).args(words).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

/// Applies the rules of logind.conf(5). Where systemd gives no answer, nothing is known to end the core.
fn login_placement(cgroups: &str, ask: impl Fn(&str) -> Option<String>) -> Result<Placement, Error> {
    let is_in =
        |start: &str, end: &str| cgroups.split(['/', '\n']).any(|unit| unit.starts_with(start) && unit.ends_with(end));
    let user = |property: &str| {
        ask(&format!("loginctl show-user {} --value --property={property}", rustix::process::getuid().as_raw()))
    };
    if is_in("user@", ".service") && user("Linger").as_deref() == Some("no") {
        out::note("gpudeck: the core and its tasks will end at your last logout; `loginctl enable-linger` keeps them");
    }
    if !is_in("session-", ".scope") {
        return Ok(Placement::Here);
    }
    let logind = ask("busctl --timeout=5 get-property org.freedesktop.login1 /org/freedesktop/login1 \
                      org.freedesktop.login1.Manager KillUserProcesses KillOnlyUsers KillExcludeUsers");
    // One line for each property, such as `b true` or `as 2 "ada" "bob"`.
    let properties: Vec<Vec<String>> = logind.unwrap_or_default().lines().filter_map(shlex::split).collect();
    let (Some(name), [kills, only, excluded]) = (user("Name"), properties.as_slice()) else {
        return Ok(Placement::Here);
    };
    let lists_user =
        |list: &[String]| list.get(2..).filter(|names| !names.is_empty()).map(|names| names.contains(&name));
    let is_excluded = lists_user(excluded).unwrap_or(name == "root");
    if is_excluded || !lists_user(only).unwrap_or(kills == &["b", "true"]) {
        return Ok(Placement::Here);
    }
    match user("Linger").as_deref() {
        Some("yes") => Ok(Placement::UserScope),
        _ => Err(refusal(
            "this login (systemd's KillUserProcesses)",
            "run `loginctl enable-linger` once, or `gpudeck core start --here` to accept that",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_core_leaves_a_login_session_just_where_logind_would_end_it() {
        let session = "0::/user.slice/user-1000.slice/session-4.scope\n";
        let (here, outside) = (Some(Placement::Here), Some(Placement::UserScope));
        for (cgroups, name, linger, logind, wanted) in [
            (session, "ada", "yes", "b true\nas 0\nas 0", outside),
            (session, "ada", "no", "b true\nas 0\nas 0", None),
            (session, "ada", "no", "b false\nas 0\nas 0", here),
            (session, "root", "no", "b true\nas 0\nas 0", here),
            (session, "ada", "no", "b true\nas 0\nas 2 \"bob\" \"ada\"", here),
            (session, "ada", "no", "b true\nas 1 \"bob\"\nas 0", here),
            (session, "ada", "yes", "b false\nas 1 \"ada\"\nas 0", outside),
            (session, "ada", "no", "", here),
            ("0::/system.slice/cron.service\n", "ada", "no", "b true\nas 0\nas 0", here),
        ] {
            let ask = |line: &str| {
                let answer = [("=Name", name), ("=Linger", linger)].into_iter().find(|(end, _)| line.ends_with(end));
                Some(answer.map_or(logind, |(_, value)| value).into())
            };
            assert_eq!(login_placement(cgroups, ask).ok(), wanted, "{name}, {logind:?}");
        }
    }
}
