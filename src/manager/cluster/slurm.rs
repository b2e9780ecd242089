//! Executors as Slurm jobs, through `sbatch`, `squeue` and `scancel`.
//!
//! A job is known by its unique name alone: a controller that crashed may give its id to another.

mod job;
mod queue;
mod rate;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use super::program::{self, Failure};
use super::{CALL_LIMIT, file_tail, join_causes};
use crate::config::Config;
use crate::manager::{AllocationReport, AllocationState, AskError, Context, Manager};
use crate::model::{Error, ExecutorId, Promise, Shape};
use job::Job;
use queue::Row;
use rate::RateLimit;

/// All of the core's environment that Slurm's tools, and so the job, are given. The rest may hold
/// secrets, or variables such as `SQUEUE_PARTITION` that would hide jobs.
const PASSED: [&str; 13] = [
    "HOME",
    "KRB5CCNAME",
    "LANG",
    "LD_LIBRARY_PATH",
    "LOGNAME",
    "PATH",
    "SBATCH_ACCOUNT",
    "SBATCH_PARTITION",
    "SBATCH_QOS",
    "SBATCH_RESERVATION",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "USER",
];

/// How long after the controller was last unreachable it may still turn out to have lost jobs.
const RECOVERY: Duration = Duration::from_secs(60);

/// Slurm's own limit, where it is on, allows a user 30 calls at once and then two a second. Polls take their share.
const SUBMISSION_BURST: u32 = 10;
const CALL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Slurm {
    job: Job,
    unreachable_at: Option<Instant>,
    /// The time limit that Slurm last gave one of the jobs.
    granted_limit: Option<Duration>,
    /// What the last poll showed as ended.
    ended: BTreeSet<ExecutorId>,
    /// Ended and released. Slurm lists such jobs for some minutes more.
    forgotten: BTreeSet<ExecutorId>,
    /// What the last poll showed as being ended already.
    completing: BTreeSet<ExecutorId>,
    /// Released too soon after another job. The next poll cancels them together.
    to_cancel: BTreeSet<ExecutorId>,
    cancelled_at: Option<Instant>,
    submissions: RateLimit,
}

impl Slurm {
    pub fn open(config: &Config, context: Context) -> Result<Self, Error> {
        if let Some(tool) = ["sbatch", "squeue", "scancel"].into_iter().find(|tool| which::which(tool).is_err()) {
            return Err(Error::refused(format!(
                "manager=slurm needs {tool}, which is not on PATH; start the core on a host that can submit jobs"
            )));
        }
        Ok(Self {
            job: Job::new(config, context)?,
            unreachable_at: None,
            granted_limit: None,
            ended: BTreeSet::new(),
            forgotten: BTreeSet::new(),
            completing: BTreeSet::new(),
            to_cancel: BTreeSet::new(),
            cancelled_at: None,
            submissions: RateLimit::new(SUBMISSION_BURST, CALL_INTERVAL, Instant::now()),
        })
    }

    fn call(&mut self, tool: &str, arguments: &[String], input: &str) -> Result<String, Failure> {
        let mut command = Command::new(tool);
        let passed = PASSED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        command.args(self.job.settings.cluster.iter().map(|name| format!("--clusters={name}")));
        command.args(arguments).current_dir("/").env_clear().envs(passed);
        program::output(command, input, CALL_LIMIT).map_err(|mut failure| {
            failure.cut_short |= is_about_contact(&failure.message);
            if failure.cut_short {
                self.unreachable_at = Some(Instant::now());
            }
            failure
        })
    }

    fn list(&mut self) -> Result<Vec<Row>, String> {
        let mut arguments = vec![own_jobs(), format!("--format={}", queue::FORMAT)];
        arguments.extend(["--noheader", "--all", "--states=all"].map(String::from));
        let listing = self.call("squeue", &arguments, "").map_err(|failure| failure.message)?;
        queue::read(&listing, &self.job.context)
    }

    /// `selection` is job ids, or one `--name`.
    fn cancel(&mut self, selection: Vec<String>) -> Result<(), String> {
        let outcome = self.call("scancel", &[vec![own_jobs(), "--quiet".into()], selection].concat(), "");
        self.cancelled_at = Some(Instant::now());
        outcome.map(drop).map_err(|failure| failure.message)
    }

    /// `scancel` takes only one name, so many jobs go by the ids that Slurm has just listed under their names.
    fn cancel_released(&mut self) -> Result<(), String> {
        let rows = self.list()?;
        let released = std::mem::take(&mut self.to_cancel);
        let live = rows.into_iter().filter(|row| !matches!(row.report.standing, AllocationState::Ended(_)));
        let jobs: Vec<String> = live.filter(|row| released.contains(&row.report.id)).map(|row| row.job).collect();
        // A job that is still listed is released again.
        if !jobs.is_empty()
            && let Err(error) = self.cancel(jobs)
        {
            tracing::warn!("cannot cancel jobs: {error}");
        }
        Ok(())
    }

    fn output_tail(&self, id: ExecutorId, state: &str) -> String {
        let output = self.job.output(id);
        if state.starts_with("FAILED") && !output.exists() {
            return format!("it left no output; the nodes must share {}", self.job.context.folder.display());
        }
        file_tail(&output)
    }

    /// Removes the output of each job that is no longer shown.
    fn sweep(&self, shown: &[AllocationReport]) {
        let files = std::fs::read_dir(&self.job.context.folder).into_iter().flatten().flatten();
        let kept: BTreeSet<PathBuf> = shown.iter().map(|report| self.job.output(report.id)).collect();
        for path in files.map(|file| file.path()).filter(|path| Job::is_output(path) && !kept.contains(path)) {
            // Tried again at the next poll.
            std::fs::remove_file(path).ok();
        }
    }
}

fn own_jobs() -> String {
    format!("--user={}", rustix::process::getuid().as_raw())
}

/// Slurm's words for a message, or an answer, that may not have arrived.
fn is_about_contact(message: &str) -> bool {
    let message = message.to_lowercase();
    let signs = ["unable to contact", "timed out", "zero bytes", "communication", "connection", "message receive"];
    signs.iter().any(|sign| message.contains(sign))
}

impl Manager for Slurm {
    fn promise(&self) -> Promise {
        match self.unreachable_at {
            Some(at) if at.elapsed() < RECOVERY => Promise::BestEffort,
            _ => Promise::Acknowledged,
        }
    }

    fn lifetime(&self) -> Option<Duration> {
        self.job.settings.time_limit.or(self.granted_limit)
    }

    fn pace(&self) -> Duration {
        self.job.settings.poll_interval
    }

    fn ask(&mut self, id: ExecutorId, shape: &Shape) -> Result<(), AskError> {
        let script = self.job.script(id).map_err(AskError::Refused)?;
        std::thread::sleep(self.submissions.reserve(Instant::now()));
        match self.call("sbatch", &self.job.arguments(id, shape), &script) {
            Ok(_) => Ok(()),
            Err(Failure { message, cut_short: true }) => Err(AskError::Unsure(message)),
            Err(Failure { message, cut_short: false }) => Err(AskError::Refused(message)),
        }
    }

    fn release(&mut self, id: ExecutorId) -> Result<(), String> {
        if self.ended.contains(&id) {
            self.forgotten.insert(id);
            std::fs::remove_file(self.job.output(id)).ok();
            return Ok(());
        }
        if self.completing.contains(&id) {
            return Ok(());
        }
        if self.cancelled_at.is_some_and(|at| at.elapsed() < CALL_INTERVAL) {
            self.to_cancel.insert(id);
            return Ok(());
        }
        self.cancel(vec![format!("--name={}", self.job.context.name(id))])
    }

    fn poll(&mut self) -> Result<Vec<AllocationReport>, String> {
        if !self.to_cancel.is_empty() {
            self.cancel_released()?;
        }
        let rows = self.list()?;
        self.completing = rows.iter().filter(|row| row.is_completing).map(|row| row.report.id).collect();
        if let Some(latest) = rows.iter().rev().find(|row| row.report.standing == AllocationState::Granted) {
            self.granted_limit = latest.limit;
        }

        let mut shown: Vec<AllocationReport> = rows.into_iter().map(|row| row.report).collect();
        self.ended =
            shown.iter().filter(|it| matches!(it.standing, AllocationState::Ended(_))).map(|it| it.id).collect();
        self.forgotten.retain(|id| self.ended.contains(id));
        shown.retain(|report| !self.forgotten.contains(&report.id));
        for report in &mut shown {
            if let AllocationState::Ended(why) = &mut report.standing {
                *why = join_causes([why.as_str(), &self.output_tail(report.id, why)]);
            }
        }
        self.sweep(&shown);
        Ok(shown)
    }

    fn close(&mut self) -> Result<(), String> {
        super::clear(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_refusal_means_that_no_job_was_made() {
        assert!(is_about_contact(
            "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
        ));
        assert!(is_about_contact("Batch job submission failed: Zero Bytes were transmitted or received"));
        assert!(!is_about_contact("sbatch: error: Batch job submission failed: Invalid partition name specified"));
    }
}
