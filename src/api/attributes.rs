//! What a process passes on to its children besides its directory, environment and umask.

use std::collections::BTreeMap;

use rustix::process::{Resource, getpriority_process, getrlimit};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The limits that a task takes from its submitter, by the names that `prlimit` gives them.
pub const LIMITS: [(&str, Resource); 15] = [
    ("as", Resource::As),
    ("core", Resource::Core),
    ("cpu", Resource::Cpu),
    ("data", Resource::Data),
    ("fsize", Resource::Fsize),
    ("memlock", Resource::Memlock),
    ("msgqueue", Resource::Msgqueue),
    ("nice", Resource::Nice),
    ("nofile", Resource::Nofile),
    ("nproc", Resource::Nproc),
    ("rss", Resource::Rss),
    ("rtprio", Resource::Rtprio),
    ("rttime", Resource::Rttime),
    ("sigpending", Resource::Sigpending),
    ("stack", Resource::Stack),
];

/// The submitter's limits, niceness, CPU affinity and signal state. Not used inside containers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[rustfmt::skip]
pub struct ProcessAttributes {
    /// By the names that `prlimit` gives them, such as `nofile`.
    #[serde(rename = "limits")] pub limits: BTreeMap<String, Limit>,
    #[serde(rename = "nice")] pub nice: Option<i32>,
    /// The CPUs that the task may use on the core's host. Unset for all of them.
    #[serde(rename = "cpus", skip_serializing_if = "Option::is_none")] pub cpus: Option<Vec<usize>>,
    #[serde(rename = "blocked_signals", skip_serializing_if = "Vec::is_empty")] pub blocked_signals: Vec<i32>,
    #[serde(rename = "ignored_signals", skip_serializing_if = "Vec::is_empty")] pub ignored_signals: Vec<i32>,
}

/// An unset value is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[rustfmt::skip]
pub struct Limit {
    #[serde(rename = "soft", skip_serializing_if = "Option::is_none")] pub soft: Option<u64>,
    #[serde(rename = "hard", skip_serializing_if = "Option::is_none")] pub hard: Option<u64>,
}

impl ProcessAttributes {
    /// Allows no higher hard limit and no lower niceness than this process of user `uid` has. `None` if there is no such
    /// process.
    pub fn within_those_of(mut self, pid: i32, uid: u32) -> Option<Self> {
        let process = procfs::process::Process::new(pid).ok()?;
        process.status().ok().filter(|status| status.euid == uid)?;
        self.nice = self.nice.max(i32::try_from(process.stat().ok()?.nice).ok());
        let table = std::io::read_to_string(process.open_relative("limits").ok()?).ok()?;
        for (name, resource) in LIMITS {
            // After the heading, the rows go by the limits' numbers, and the values start at a fixed column.
            let mut values = table.lines().nth(resource as usize + 1)?.get(26..)?.split_whitespace();
            let own = Limit { soft: values.next()?.parse().ok(), hard: values.next()?.parse().ok() };
            let cap = |value: Option<u64>| [value, own.hard].into_iter().flatten().min();
            let limit = self.limits.entry(name.into()).or_insert(own);
            *limit = Limit { soft: cap(limit.soft), hard: cap(limit.hard) };
        }
        Some(self)
    }

    /// Those of the calling thread.
    pub fn here() -> Self {
        let mut attributes = Self { nice: getpriority_process(None).ok(), ..Self::default() };
        for (name, resource) in LIMITS {
            let limit = getrlimit(resource);
            attributes.limits.insert(name.into(), Limit { soft: limit.current, hard: limit.maximum });
        }
        // SAFETY: zero is a valid value for each of these structures, and the calls only fill or read them.
        unsafe {
            let (mut cpus, mut blocked, mut action): (libc::cpu_set_t, libc::sigset_t, libc::sigaction) =
                std::mem::zeroed();
            if libc::sched_getaffinity(0, size_of_val(&cpus), &raw mut cpus) == 0
                && libc::c_long::from(libc::CPU_COUNT(&cpus)) < libc::sysconf(libc::_SC_NPROCESSORS_ONLN)
            {
                attributes.cpus =
                    Some((0..size_of_val(&cpus) * 8).filter(|&cpu| libc::CPU_ISSET(cpu, &cpus)).collect());
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &raw mut blocked);
            for number in 1..=libc::SIGRTMAX() {
                if libc::sigismember(&raw const blocked, number) == 1 {
                    attributes.blocked_signals.push(number);
                }
                // Rust's runtime ignores SIGPIPE, whatever this process was started with.
                let is_known =
                    number != libc::SIGPIPE && libc::sigaction(number, std::ptr::null(), &raw mut action) == 0;
                if is_known && action.sa_sigaction == libc::SIG_IGN {
                    attributes.ignored_signals.push(number);
                }
            }
        }
        attributes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_bounds_what_is_claimed_for_it_and_supplies_what_is_left_out() {
        let (own, pid, uid) =
            (ProcessAttributes::here(), std::process::id() as i32, rustix::process::geteuid().as_raw());
        let files = own.limits["nofile"].hard;
        let limits = [("nofile".into(), Limit::default())].into();
        let claimed = ProcessAttributes { limits, nice: Some(-20), ..ProcessAttributes::default() };
        assert_eq!(claimed.clone().within_those_of(pid, uid + 1), None);
        let mut allowed = claimed.within_those_of(pid, uid).unwrap();
        assert_eq!(
            allowed.limits.insert("nofile".into(), own.limits["nofile"]),
            Some(Limit { soft: files, hard: files })
        );
        assert_eq!((allowed.limits, allowed.nice), (own.limits, own.nice));
    }
}
