//! Who may do what. Every route, command and `run` is decided here.

use std::sync::Arc;

use ring::digest::{SHA256, digest};

use super::driver::{Driver, Handle};
use super::quota::Quota;
use crate::api::{Command, Submission, limits};
use crate::link::Call;
use crate::model::{Code, Error, ErrorKind, JobId, Role, TaskSelector, User};
use crate::store::Storage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Standing {
    /// The account that the core runs as, through the socket.
    Owner,
    /// Sees and steers every job. On a private core, the bearer of an operator's or a viewer's token.
    Admin,
    /// Submits, and sees and steers their own jobs.
    User,
    /// As `User`, but starts nothing: an account outside `core.users`, or a viewer's token that names no user.
    Guest,
    Executor,
}

/// Who a request is from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Principal {
    pub standing: Standing,
    /// `None` on a private core.
    pub user: Option<User>,
    pub is_read_only: bool,
    /// `None` where there are no limits: on a private core, and for root and executors.
    pub quota: Option<Arc<Quota>>,
}

/// The process that connected to the socket. `None` over TCP.
#[derive(Clone, Copy, Debug)]
pub struct PeerPid(pub Option<i32>);

impl PeerPid {
    /// Keeps a user from claiming higher limits for a task than they have themselves, which root's executor could give.
    pub fn bound(self, submission: &mut Submission) -> Result<(), Error> {
        // The kernel gives 0 for a process outside the core's container.
        let (Some(user), Some(pid @ 1..)) = (&submission.user, self.0) else { return Ok(()) };
        let allowed = submission.program.attributes.take().unwrap_or_default().within_those_of(pid, user.uid);
        let allowed = allowed.ok_or_else(|| forbidden("the process that connected to the core has exited"))?;
        submission.program.attributes = Some(allowed);
        Ok(())
    }
}

/// What a route needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Read,
    Change,
    Join,
}

pub fn forbidden(why: impl ToString) -> Error {
    Error::new(ErrorKind::Forbidden, why)
}

impl Principal {
    /// The bearer of a private core's token.
    pub fn bearer(role: Role) -> Self {
        let standing = if role == Role::Executor { Standing::Executor } else { Standing::Admin };
        Self { standing, user: None, is_read_only: role == Role::Viewer, quota: None }
    }

    pub fn name(&self) -> Option<&str> {
        self.user.as_ref().map(|user| user.name.as_str())
    }

    pub fn is_admin(&self) -> bool {
        matches!(self.standing, Standing::Owner | Standing::Admin)
    }

    /// Whether the private parts of this user's jobs are open to the principal. A job goes by its user's name, since a
    /// removed account's uid is soon given to somebody else.
    pub fn has_access_to(&self, user: &str) -> bool {
        self.is_admin() || self.name() == Some(user)
    }

    /// Whether a setting's value is open to the principal. A webhook's address is its password.
    pub fn may_see_setting(&self, key: &str) -> bool {
        self.is_admin() || !key.starts_with("notify.")
    }

    pub fn check_route(&self, permission: Permission) -> Result<(), Error> {
        let refusal = match (self.standing, permission) {
            (Standing::Executor, Permission::Join) => return Ok(()),
            (Standing::Executor, Permission::Read) => "the executor role may not read the state",
            (Standing::Executor, Permission::Change) => "the executor role may not change anything",
            (_, Permission::Change) if self.is_read_only => "the viewer role may not change anything: it is read-only",
            (_, Permission::Read | Permission::Change) => return Ok(()),
            (Standing::Owner, Permission::Join) if !self.is_read_only => return Ok(()),
            (_, Permission::Join) => "you may not join as an executor: that needs the executor's token",
        };
        Err(forbidden(refusal))
    }

    fn check_admin(&self, what: &str) -> Result<(), Error> {
        if self.is_admin() { Ok(()) } else { Err(forbidden(format!("only an admin (core.admins) may {what}"))) }
    }

    pub fn check_may_start_tasks(&self) -> Result<(), Error> {
        match (self.standing, self.name()) {
            (Standing::Guest, name) => {
                Err(forbidden(format!("{} is not among this core's users (core.users)", name.unwrap_or("the token"))))
            }
            _ => Ok(()),
        }
    }

    /// Each id costs the core's thread a look into the store, so a long list waits for the user's quota or is refused.
    pub async fn check_id_count(&self, count: usize) -> Result<(), Error> {
        let Some(quota) = &self.quota else { return Ok(()) };
        if count > limits::USER_IDS {
            let why = format!("the request names {count} jobs or tasks, above the limit of {}", limits::USER_IDS);
            return Err(Error::refused(why).with_code(Code::OverLimit));
        }
        quota.pace_ids(count).await;
        Ok(())
    }

    /// Makes the submission the principal's own.
    async fn sign(&self, submission: &mut Submission) -> Result<(), Error> {
        self.check_may_start_tasks()?;
        self.check_id_count(submission.after.len() + submission.after_any.len()).await?;
        // The refusal of a setting that differs would give its value away.
        if let Some(key) = submission.settings.keys().find(|key| !self.may_see_setting(key)) {
            self.check_admin(&format!("give {key}"))?;
        }
        submission.user = self.user.clone();
        // A key that is too long stays as it is, and is refused.
        if let (Some(name), Some(key)) = (self.name(), submission.key.as_mut().filter(|key| key.len() <= limits::KEY)) {
            let hash = digest(&SHA256, format!("{name}:{key}").as_bytes());
            *key = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        }
        Ok(())
    }
}

const RERUN: &str = "rerun it";

/// The name of a job's user on a shared core. A job with none is from before the core was shared, and so is root's.
fn user_of(selector: TaskSelector, driver: &mut Driver) -> Result<String, Error> {
    let jobs = driver.core().scheduler().jobs();
    Ok(match (jobs.get(selector.job), jobs.not_found(selector)) {
        (Some(job), _) => job.record().user_name("root").into(),
        (None, unknown) => driver.core().storage().job_record(selector.job)?.ok_or(unknown)?.user_name("root").into(),
    })
}

/// Refuses unless every job is open to the principal. A job that is not there is refused too, since it could be
/// another's by the time that the request is carried out.
async fn check_jobs(
    principal: &Principal,
    selectors: Vec<TaskSelector>,
    what: &'static str,
    handle: &Handle,
) -> Result<(), Error> {
    if principal.is_admin() {
        return Ok(());
    }
    let principal = principal.clone();
    let check = move |driver: &mut Driver| {
        for selector in selectors {
            let user = user_of(selector, driver)?;
            if !principal.has_access_to(&user) {
                let who = if what == RERUN { "they" } else { "they or an admin" };
                return Err(forbidden(format!("job {} is {user}'s; only {who} may {what}", selector.job)));
            }
        }
        Ok(())
    };
    handle.ask(check).await
}

pub async fn check_logs(principal: &Principal, job: JobId, handle: &Handle) -> Result<(), Error> {
    check_jobs(principal, vec![job.into()], "read its logs", handle).await
}

async fn check_change(principal: &Principal, ids: &[String], handle: &Handle) -> Result<(), Error> {
    principal.check_id_count(ids.len()).await?;
    let invalid = |why: String| Error::refused(why).with_code(Code::InvalidRequest);
    let selectors = ids.iter().map(|id| id.parse().map_err(invalid)).collect::<Result<_, _>>()?;
    check_jobs(principal, selectors, "change it", handle).await
}

/// Has no wildcard arm, so that a new command does not compile until it has a rule.
#[deny(clippy::wildcard_enum_match_arm)]
pub async fn check_command(principal: &Principal, command: &mut Command, handle: &Handle) -> Result<(), Error> {
    match command {
        Command::Submit(submission) => principal.sign(submission).await,
        Command::Update { id, .. } => check_jobs(principal, vec![*id], "change it", handle).await,
        Command::Rerun(rerun) => {
            principal.check_may_start_tasks()?;
            principal.check_id_count(rerun.after.len() + rerun.after_any.len()).await?;
            // The new job runs as the old one's user, with variables of the asker's choice, so not even an admin may.
            let as_user = Principal { standing: Standing::User, ..principal.clone() };
            let asker = if principal.user.is_some() { &as_user } else { principal };
            check_jobs(asker, vec![rerun.id], RERUN, handle).await
        }
        Command::DisableGpu { .. } | Command::EnableGpu { .. } => principal.check_admin("disable or enable a GPU"),
        Command::Reload => principal.check_admin("reload the settings"),
        Command::Cancel { ids } | Command::Hold { ids } | Command::Release { ids } => {
            check_change(principal, ids, handle).await
        }
        Command::Prioritise { id, .. } => check_change(principal, std::slice::from_ref(id), handle).await,
        Command::Retry { ids } => {
            principal.check_may_start_tasks()?;
            check_change(principal, ids, handle).await
        }
        Command::Pause { .. } => principal.check_admin("pause or resume the queue"),
        Command::Request { .. }
        | Command::Target { .. }
        | Command::Kill { .. }
        | Command::Drain { .. }
        | Command::Withdraw { .. } => principal.check_admin("steer executors"),
        Command::Stop { .. } | Command::Leave | Command::View(_) => principal.check_admin("stop or restart the core"),
    }
}

/// `peer_pid` is the process at the other end of the socket, by the kernel's word.
pub async fn check_run(
    principal: &Principal,
    call: &mut Call,
    peer_pid: Option<i32>,
    handle: &Handle,
) -> Result<(), Error> {
    let Some(user) = &principal.user else { return Ok(()) };
    // The core signals the supervisor as root. The pid may have changed hands since the socket was opened.
    let uid = procfs::process::Process::new(call.supervisor as i32).and_then(|process| process.status());
    if peer_pid != Some(call.supervisor as i32) || !uid.is_ok_and(|status| status.euid == user.uid) {
        return Err(forbidden("the core can't see this process as yours, as from a container; use `gpudeck submit`"));
    }
    let Some(task) = call.task else {
        principal.sign(&mut call.submission).await?;
        return PeerPid(peer_pid).bound(&mut call.submission);
    };
    call.submission.user = Some(user.clone());
    PeerPid(peer_pid).bound(&mut call.submission)?;
    // A `run` that returns gives its command again, so not even an admin may return to another's.
    let as_user = Principal { standing: Standing::User, ..principal.clone() };
    check_jobs(&as_user, vec![task.into()], "change it", handle).await
}
