//! The table of keys. The checks, the reference in `docs/settings.md` and the sample file all come from it.

pub(super) mod cluster;

use super::Kind;

#[derive(Clone, Copy, Debug)]
pub struct Key {
    /// `NAME` stands for one resource's or user's name. A final `*` stands for any further text, dots included.
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    /// The value that the sample file shows: the default, where there is one.
    pub example: &'static str,
    pub about: &'static str,
}

impl Key {
    /// A key with a default.
    pub const fn new(name: &'static str, kind: Kind, default: &'static str, about: &'static str) -> Self {
        Self { name, kind, default: Some(default), example: default, about }
    }

    /// A key with no default.
    pub const fn unset(name: &'static str, kind: Kind, example: &'static str, about: &'static str) -> Self {
        Self { name, kind, default: None, example, about }
    }

    /// Its `NAME` is an account's.
    pub(super) fn is_per_user(&self) -> bool {
        self.name.starts_with("user.")
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        KEYS.iter().chain(cluster::KEYS)
    }

    pub fn find(key: &str) -> Option<&'static Self> {
        Self::all().find(|known| known.name == key || known.wildcard(key).is_some())
    }

    /// The part of `key` that stands where this name has `NAME` or `*`.
    pub(super) fn wildcard<'a>(&self, key: &'a str) -> Option<&'a str> {
        let found = match (self.name.strip_suffix('*'), self.name.split_once("NAME")) {
            (Some(before), _) => key.strip_prefix(before),
            (None, Some((before, after))) => {
                key.strip_prefix(before)?.strip_suffix(after).filter(|name| self.is_per_user() || !name.contains('.'))
            }
            (None, None) => None,
        };
        found.filter(|part| !part.is_empty())
    }
}

/// Spark's name for a key that we name differently, and ours.
pub(super) const ALIAS: (&str, &str) = ("mesos.gpus.max", "resource.gpu.max");

fn ratio(text: &str) -> Result<String, String> {
    (text.parse::<f64>().ok().filter(|&ratio| ratio > 0.0 && ratio <= 1.0).map(|ratio| ratio.to_string()))
        .ok_or_else(|| format!("{text:?} is not a number above 0 and at most 1"))
}

fn weight(text: &str) -> Result<String, String> {
    (text.parse::<f64>().ok().filter(|weight| (0.001..=1000.0).contains(weight)).map(|weight| weight.to_string()))
        .ok_or_else(|| format!("{text:?} is not a number from 0.001 to 1000"))
}

fn card_size(text: &str) -> Result<String, String> {
    match crate::model::size::parse(text) {
        Ok(1..) => Ok(text.to_ascii_uppercase()),
        _ => Err(format!("{text:?} is not a size; write 80G")),
    }
}

fn card_model(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("a model's name is empty".into()) } else { Ok(text.into()) }
}

fn host(text: &str) -> Result<String, String> {
    let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    match bracketed.unwrap_or(text).parse::<std::net::Ipv6Addr>() {
        Ok(address) => Ok(format!("[{address}]")),
        Err(_) if is_name => Ok(text.into()),
        Err(_) => Err(format!("{text:?} is not a host name or an IP address")),
    }
}

fn host_and_port(text: &str) -> Result<String, String> {
    let read = |(name, port): (&str, &str)| Some(format!("{}:{}", host(name).ok()?, port.parse::<u16>().ok()?));
    text.rsplit_once(':').and_then(read).ok_or_else(|| format!("{text:?} is not HOST:PORT; write 0.0.0.0:7411"))
}

fn web_address(text: &str) -> Result<String, String> {
    let url = reqwest::Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.map(String::from).ok_or_else(|| "it is not an address that starts with https:// or http://".into())
}

const COUNT: Kind = Kind::Whole(0, i32::MAX as u64);

#[rustfmt::skip]
const KEYS: &[Key] = &[
    Key::unset("worker.resource.NAME.amount", Kind::Devices, "${max(1, gpus - 1)}", "The most that a host offers. Unset: all that is found."),
    Key::unset("worker.resource.NAME.addresses", Kind::Addresses, "0,1,2,3", "A host's addresses, declared by hand in place of discovery."),
    Key::unset("worker.resource.NAME.discoveryScript", Kind::Path, "/opt/find-gpus.sh", "A script that prints a host's addresses. GPUs are found without one."),
    Key::unset("worker.resource.NAME.vendor", Kind::Text, "nvidia.com", "`amd.com` or `nvidia.com` says whose GPUs these are, where the host doesn't show it."),
    Key::unset("worker.resource.gpu.memory", Kind::List(card_size), "80G", "The GPUs' size, where no driver gives it: one value, or one for each address."),
    Key::unset("worker.resource.gpu.model", Kind::List(card_model), "A100", "The GPUs' model, in the same way."),
    Key::unset("worker.resourcesFile", Kind::Path, "/etc/gpudeck/resources.json", "A Spark resources file with a host's addresses."),
    Key::unset("worker.cores", Kind::Cores, "16", "The cores that a host offers. Unset: all that gpudeck may use."),
    Key::unset("driver.resource.NAME.amount", Kind::Devices, "1", "How many addresses the driver keeps. They are never handed out."),
    Key::unset("driver.resource.NAME.addresses", Kind::Addresses, "3", "The addresses that the driver keeps."),
    Key::unset("driver.resource.NAME.discoveryScript", Kind::Path, "/opt/find-gpus.sh", "A script that prints the driver's addresses. Unset: it takes the host's first."),
    Key::unset("driver.resource.NAME.vendor", Kind::Text, "nvidia.com", "As for the worker."),
    Key::unset("driver.resourcesFile", Kind::Path, "/etc/gpudeck/resources.json", "A Spark resources file with the driver's addresses."),
    Key::unset("executor.resource.NAME.amount", Kind::Devices, "2", "An executor's share. Unset: all that the host offers, or from a cluster what one task needs."),
    Key::unset("executor.resource.NAME.discoveryScript", Kind::Path, "/opt/find-gpus.sh", "A script that prints an executor's addresses."),
    Key::unset("executor.resource.NAME.vendor", Kind::Text, "nvidia.com", "As for the worker."),
    Key::unset("executor.cores", Kind::Cores, "${cores / gpus}", "An executor's cores. Unset: what its host or manager gives."),
    Key::unset("executor.instances", COUNT, "2", "The first target. Unset on `local` without dynamic allocation: as many as fit."),
    Key::new("executor.heartbeatTimeout", Kind::Span(100), "30s", "An executor that is silent for this long is shown as lost."),
    Key::new("executor.orphanTimeout", Kind::Span(100), "5m", "An idle executor exits when its core has been away for this long."),
    Key::unset("task.resource.NAME.amount", Kind::Share, "0.5", "A task's share unless it asks for another: `2`, `0.25`, `1/3` or `0`. Unset: 1 GPU."),
    Key::unset("task.cpus", Kind::Cores, "1", "A task's cores. Cores hold back a GPU task only if this, `executor.cores`, `worker.cores` or `--cpus` is given."),
    Key::new("task.killGrace", Kind::Span(0), "10s", "The time between SIGTERM and SIGKILL."),
    Key::new("task.maxLosses", COUNT, "3", "How many times a task is queued again after its executor died."),
    Key::unset("resource.NAME.max", COUNT, "8", "A cap on the total that executors hold or request. `mesos.gpus.max` is `resource.gpu.max`."),
    Key::new("discovery.timeout", Kind::Span(100), "20s", "How long a discovery script or the GPU driver may take to list the devices."),
    Key::new("dynamicAllocation.enabled", Kind::Flag, "false", "Let the queue set the number of executors. Under a cluster manager it is on unless `executor.instances` is set."),
    Key::new("dynamicAllocation.minExecutors", COUNT, "0", "The fewest executors."),
    Key::unset("dynamicAllocation.maxExecutors", Kind::Whole(1, i32::MAX as u64), "8", "The most executors. Unset: on a cluster, a backlog brings 16 at most, unless `resource.NAME.max` is set."),
    Key::unset("dynamicAllocation.initialExecutors", COUNT, "1", "The first target is the largest of this, the minimum and `executor.instances`."),
    Key::new("dynamicAllocation.executorAllocationRatio", Kind::Checked(ratio), "1", "The part of the needed executors to ask for."),
    Key::new("dynamicAllocation.schedulerBacklogTimeout", Kind::Span(1), "1s", "How long tasks wait before the first request."),
    Key::unset("dynamicAllocation.sustainedSchedulerBacklogTimeout", Kind::Span(1), "1s", "The time between further requests. Unset: the same."),
    Key::new("dynamicAllocation.executorIdleTimeout", Kind::Span(0), "1m", "An executor that is idle for this long is released."),
    Key::new("manager", Kind::Choice(&["local", "slurm", "kubernetes", "yarn"]), "local", "Who grants executors."),
    Key::new("request.timeout", Kind::Span(100), "5m", "When to give up on a request, with a manager that may lose one silently."),
    Key::new("request.backoff", Kind::Span(1), "1s", "The wait after a failed request. It doubles with each failure."),
    Key::new("core.shared", Kind::Flag, "false", "One core, started by root, for every user of the host."),
    Key::unset("core.users", Kind::Words, "ada @lab", "Who may submit to a shared core: names and `@groups`. Unset: every account."),
    Key::unset("core.admins", Kind::Words, "@sudo", "Who besides root may see and steer everything on a shared core: names and `@groups`."),
    Key::new("queue.order", Kind::Choice(&["age", "short"]), "age", "Among one user's jobs of one priority: the oldest first, or small and short ones first."),
    Key::new("fairShare.halfLife", Kind::Span(1000), "7d", "How fast a user's past use of GPUs is forgotten."),
    Key::unset("users.maxGpus", COUNT, "4", "The most GPUs that one user's tasks hold at once."),
    Key::unset("users.maxTime", Kind::Span(1000), "2d", "The longest time limit that a task may have, and that of a task that names none."),
    Key::unset("user.NAME.maxGpus", COUNT, "8", "`users.maxGpus` for one user."),
    Key::unset("user.NAME.maxTime", Kind::Span(1000), "7d", "`users.maxTime` for one user."),
    Key::unset("user.NAME.weight", Kind::Checked(weight), "2", "One user's part of the GPUs when others wait too. Unset: 1."),
    Key::unset("core.listen", Kind::Checked(host_and_port), "0.0.0.0:7411", "Where the core listens for other hosts. Unset: nowhere, unless the manager needs it."),
    Key::unset("core.advertise", Kind::Checked(host), "login1", "The host name by which executors reach the core. Unset: this host's own."),
    Key::new("retention.age", Kind::Span(1), "30d", "How long ended jobs and their logs are kept."),
    Key::new("retention.tasks", Kind::Whole(0, i64::MAX as u64), "1000000", "The most ended tasks that are kept, not counting cancelled ones."),
    Key::unset("notify.webhook", Kind::Checked(web_address), "https://hooks.slack.com/services/T0/B0/secret", "Gets a JSON POST when a job ends. Only its host is ever shown."),
    Key::new("telemetry.interval", Kind::Span(10), "2s", "The time between readings of each GPU."),
    Key::new("telemetry.avoidOutsideProcesses", Kind::Flag, "true", "Start no task on a GPU that an outside compute process is using."),
    Key::new("alerts.idleAfter", Kind::Span(0), "10m", "Warn of a GPU that a task has held idle for this long."),
    Key::new("alerts.requestAfter", Kind::Span(0), "5m", "Warn of a request that has waited for this long."),
    Key::new("console.theme", Kind::Text, "default", "The console's theme."),
    Key::new("console.ascii", Kind::Flag, "false", "Draw with ASCII characters only."),
    Key::new("console.mouse", Kind::Flag, "true", "Let the console use the mouse."),
];
