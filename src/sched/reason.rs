//! Why something waits, ended or was refused. This is the one place where that is put into words.

use std::time::Duration;

use crate::api::limits;
use crate::model::text::{brief, joined, plural, some_of};
use crate::model::{
    Address, Amount, Code, Constraints, Cores, Error, ErrorKind, ExecutorId, GPU, JobId, Needs, ReasonCode, Share,
    TaskId, TaskSelector, Time, counted,
};

pub fn named(selector: TaskSelector) -> String {
    format!("{} {selector}", if selector.index.is_some() { "task" } else { "job" })
}

pub fn listed(selectors: &[TaskSelector]) -> String {
    match selectors {
        [only] => named(*only),
        _ => some_of(selectors.iter()),
    }
}

fn device(resource: &str) -> &str {
    if resource == GPU { "GPU" } else { resource }
}

/// Why a GPU gets no tasks.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum GpuProblem {
    #[error("it is lost ({0})")]
    Lost(String),
    #[error("an outside process is using it ({}pid {pid})", name.as_ref().map(|name| format!("{name}, ")).unwrap_or_default())]
    Outsider { name: Option<String>, pid: u32 },
    #[error("{0}")]
    Leased(String),
    #[error("it is disabled{}", .0.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default())]
    Disabled(Option<String>),
    #[error(
        "it is {} until {}: {} of job {job} failed at once on it while others did not",
        if *set_aside { "set aside" } else { "backed off" }, until.utc().format("%T UTC"), plural(failures, "task")
    )]
    Failing { job: JobId, failures: u32, until: Time, set_aside: bool },
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Reason {
    // Why a task waits.
    #[error("after {}", some_of(.0.iter().map(|&on| named(on))))]
    Dependencies(Vec<TaskSelector>),
    #[error("waiting for its caller to reconnect")]
    ClientAway,
    #[error("held until `gpudeck release {0}`")]
    Held(JobId),
    #[error(
        "held after {} (--max-failures), until `gpudeck retry {job}` or `gpudeck release {job}`",
        plural(failed, "failed task")
    )]
    TooManyFailures { job: JobId, failed: u64 },
    #[error("its job runs at most {} at once", plural(.0, "task"))]
    MaxConcurrent(u32),
    #[error("its user's tasks need a time limit of at most {} (maxTime)", brief(*.0))]
    UserTime(Duration),
    #[error("needs {}; its user may hold {most} at once (maxGpus), and holds {held}", counted(needed, GPU))]
    UserGpus { most: u32, held: f64, needed: Amount },
    #[error("executor {0} gets no tasks: {1}")]
    ExecutorFailing(ExecutorId, GpuProblem),
    #[error("needs {0} with {1}; none that matches is free")]
    NoMatchFree(Needs, Box<Constraints>),
    #[error("no executor has {0} with {1}; `gpudeck gpu list` shows the cards")]
    NoMatch(Needs, Box<Constraints>),
    #[error("the queue is paused")]
    Paused,
    #[error("the core is stopping")]
    CoreStopping,
    #[error("about to start")]
    AboutToStart,
    #[error("behind {0}: {1}")]
    Behind(TaskId, Box<Reason>),
    #[error("what is free is kept for {0}, which is ahead in the queue")]
    Reserved(TaskId),
    #[error("needs {amount} on one {}; the largest free share is {largest}", device(resource))]
    ShareTooSmall { resource: String, amount: Amount, largest: Share },
    #[error("needs {}; none is free", counted(amount, resource))]
    NoneFree { resource: String, amount: Amount },
    #[error("needs {}; the most free on one executor is {most}", counted(amount, resource))]
    TooFewFree { resource: String, amount: Amount, most: u32 },
    #[error("{shortage}; GPU {address} gets no tasks: {problem}")]
    GpuUnusable { shortage: Box<Reason>, address: Address, problem: GpuProblem },
    #[error("needs {}; the most free on one executor is {most}", plural(needed, "core"))]
    TooFewCores { needed: Cores, most: Cores },
    #[error("needs {0}; no one executor has all that free")]
    NotFreeTogether(Needs),
    #[error("waiting to hear from executor {0}")]
    Unreconciled(ExecutorId),
    #[error("waiting for request r{0}: {1}")]
    Request(ExecutorId, Box<Reason>),
    #[error("its time limit is {}, and executor {executor} has only {} left", brief(*limit), brief(*left))]
    ExecutorExpires { executor: ExecutorId, limit: Duration, left: Duration },
    #[error("executor {0} is out of contact")]
    ExecutorSilent(ExecutorId),
    #[error("executor {0} could not start a task, and is tried again shortly: {1}")]
    ExecutorThrottled(ExecutorId, String),
    #[error("executor {0} takes no new tasks, and no other can run it")]
    ExecutorClosed(ExecutorId),
    #[error("no executor can run it, and {0}")]
    Capped(Box<Reason>),
    #[error("waiting for dynamic allocation to ask for an executor")]
    AwaitingAllocation,
    #[error("no running executor has {0}; request one")]
    NoExecutor(Needs),
    #[error("{shortage}; dynamic allocation stops at {} (dynamicAllocation.maxExecutors)", plural(maximum, "executor"))]
    AtMaximum { shortage: Box<Reason>, maximum: u32 },

    // Why a task could never run.
    #[error("the task needs {}, but {looked_for}", counted(amount, GPU))]
    NoGpus { amount: Amount, looked_for: String },
    #[error(
        "the task needs {}, but executors have {most} (executor.resource.{resource}.amount); ask for fewer or raise it",
        counted(amount, resource)
    )]
    TooManyDevices { resource: String, amount: Amount, most: u32 },
    #[error(
        "the task needs {}, but executors have {most} (executor.cores); ask for fewer or raise it",
        plural(needed, "core")
    )]
    TooManyCores { needed: Cores, most: Cores },
    #[error("the task's time limit is {}, but executors live {} (the time limit of {manager}); lower the one or raise the other", brief(*limit), brief(*life))]
    TooLong { limit: Duration, life: Duration, manager: String },
    #[error("no executor can be had: {0}")]
    NoneAllowed(Box<Reason>),
    #[error("the task needs {0}, and no one executor has all that")]
    NeverTogether(Needs),

    // Why a request waits.
    #[error(
        "resource.{resource}.max is {cap}, {held} are held or requested, and {} more would pass it",
        counted(more, resource)
    )]
    OverCap { resource: String, cap: u32, held: u32, more: u64 },
    #[error("{host} has {free} of {} free", counted(needed, resource))]
    HostLacksDevices { host: String, resource: String, free: usize, needed: u32, holders: Vec<(Address, Owner)> },
    #[error("{host} has {free} of {} free", plural(needed, "core"))]
    HostLacksCores { host: String, free: Cores, needed: Cores },
    #[error("{manager} can't be reached: {error}")]
    ManagerUnreachable { manager: String, error: String },
    #[error("backing off after {}, until {}: {error}", plural(failures, "failure"), until.utc().format("%T UTC"))]
    BackingOff { failures: u32, until: Time, error: String },
    #[error("paused after {}, until {} or a new request or target: {error}", plural(failures, "failure"), until.utc().format("%T UTC"))]
    RequestsPaused { failures: u32, until: Time, error: String },
    #[error("about to be put to {0}")]
    Unsent(String),
    #[error("{0} may not have received it; looking for it there")]
    Unconfirmed(String),
    #[error("put to {0}, which has not listed it yet")]
    Unlisted(String),
    /// In the manager's own words.
    #[error("{0}")]
    Queued(String),
    #[error("granted; the executor is starting")]
    Starting,

    // Why a task ended, or is queued again.
    #[error("exit code {0}")]
    ExitCode(i32),
    #[error("killed by {0}")]
    Signal(String),
    #[error("{0}")]
    NotStarted(String),
    #[error("over its time limit of {}", brief(*.0))]
    TimeLimit(Duration),
    #[error("{}", crate::model::size::exceeded(*limit, *peak))]
    OutOfMemory { limit: u64, peak: Option<u64> },
    #[error("cancelled by the operator")]
    Cancelled,
    #[error("retried by the operator")]
    Retried,
    #[error("it had started as it was cancelled")]
    StartedAsCancelled,
    #[error("it was to follow {}, which did not succeed", named(*.0))]
    DependencyFailed(TaskSelector),
    #[error("its caller went away")]
    ClientGone,
    #[error("lost with executor {0}: {1}")]
    ExecutorLost(ExecutorId, String),
    #[error("lost with executor {0}: {1}; it was out of contact, so the task may have finished: check, then retry")]
    MayHaveFinished(ExecutorId, String),
    #[error("executor {0} was killed by the operator")]
    ExecutorKilled(ExecutorId),
    #[error("the core was stopped with --force")]
    CoreStopped,
}

/// Who has a device.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Owner {
    #[error("the driver")]
    Driver,
    #[error("executor {0}")]
    Executor(ExecutorId),
}

impl Reason {
    pub fn code(&self) -> ReasonCode {
        use Reason::*;
        match self {
            Dependencies(_) => ReasonCode::Dependency,
            ClientAway => ReasonCode::ClientAway,
            Held(_) | TooManyFailures { .. } => ReasonCode::Held,
            MaxConcurrent(_) => ReasonCode::MaxConcurrent,
            UserTime(_) | UserGpus { .. } => ReasonCode::UserLimit,
            ExecutorFailing(..) => ReasonCode::NoExecutor,
            NoMatchFree(..) => ReasonCode::Resources,
            NoMatch(..) => ReasonCode::Unschedulable,
            Paused => ReasonCode::Paused,
            CoreStopping | CoreStopped => ReasonCode::CoreStopped,
            AboutToStart => ReasonCode::Starting,
            Behind(..) | Reserved(_) => ReasonCode::Priority,
            ShareTooSmall { .. } | NoneFree { .. } | TooFewFree { .. } | GpuUnusable { .. } => ReasonCode::Resources,
            TooFewCores { .. } | NotFreeTogether(_) | AtMaximum { .. } => ReasonCode::Resources,
            Unreconciled(_) | Request(..) | ExecutorExpires { .. } | ExecutorSilent(_) => ReasonCode::NoExecutor,
            ExecutorThrottled(..) | ExecutorClosed(_) | Capped(_) | AwaitingAllocation => ReasonCode::NoExecutor,
            NoExecutor(_) | OverCap { .. } | HostLacksDevices { .. } | HostLacksCores { .. } => ReasonCode::NoExecutor,
            ManagerUnreachable { .. } | BackingOff { .. } | RequestsPaused { .. } => ReasonCode::NoExecutor,
            Unsent(_) | Unconfirmed(_) | Unlisted(_) | Queued(_) | Starting => ReasonCode::NoExecutor,
            NoGpus { .. } | TooManyDevices { .. } | TooManyCores { .. } | TooLong { .. } => ReasonCode::Unschedulable,
            NoneAllowed(_) | NeverTogether(_) => ReasonCode::Unschedulable,
            ExitCode(_) => ReasonCode::ExitCode,
            Signal(_) => ReasonCode::Signal,
            NotStarted(_) => ReasonCode::NotStarted,
            TimeLimit(_) => ReasonCode::TimeLimit,
            OutOfMemory { .. } => ReasonCode::OutOfMemory,
            Cancelled | StartedAsCancelled => ReasonCode::Cancelled,
            Retried => ReasonCode::Retried,
            DependencyFailed(_) => ReasonCode::DependencyFailed,
            ClientGone => ReasonCode::ClientGone,
            ExecutorLost(..) | MayHaveFinished(..) => ReasonCode::ExecutorLost,
            ExecutorKilled(_) => ReasonCode::ExecutorKilled,
        }
    }

    /// Which addresses are taken, and by whom, in brackets.
    fn holders(&self) -> String {
        let Self::HostLacksDevices { holders, .. } = self else { return String::new() };
        let held = holders.iter().take(8).map(|(address, owner)| format!("{address} is held by {owner}"));
        format!(" ({})", joined(held, ", "))
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the core is stopping, and takes no new work")]
    CoreStopping,
    /// A request that makes no sense, in the words of whatever read it.
    #[error("{0}")]
    Invalid(String),
    #[error("{what} is {size}, above the limit of {limit}")]
    TooLarge { what: &'static str, size: usize, limit: usize },
    #[error("{0}")]
    Unschedulable(Reason),
    #[error("there is no {}", named(*.0))]
    NoSuchTask(TaskSelector),
    #[error("there is no {} any more (retention)", named(*.0))]
    Expired(TaskSelector),
    #[error("{} belongs to a `gpudeck run`; run that again", named(*.0))]
    BelongsToRun(TaskSelector),
    #[error("{} follows {}, which did not succeed; retry both", named(*.0), named(*.1))]
    FollowsFailure(TaskSelector, TaskSelector),
    #[error("{} did not succeed, so nothing can follow it; retry it first, or use --after-any", named(*.0))]
    AlreadyFailed(TaskSelector),
    #[error("{} has ended; `gpudeck rerun` queues it anew", named(*.0))]
    HasEnded(TaskSelector),
    /// The core tries the command again once the executor has answered.
    #[error("executor {0} may be starting the job's tasks, and has not answered; try again")]
    AwaitsExecutor(ExecutorId),
    #[error("{0} has no GPU {1}; `gpudeck gpu list` shows them")]
    NoSuchGpu(String, Address),
    #[error("GPU {1} on {0} is not disabled")]
    NotDisabled(String, Address),
    #[error("no task of {} failed, was cancelled or was lost", listed(.0))]
    NothingToRetry(Vec<TaskSelector>),
    #[error("{} would die ({}); add --force, or let them finish with `gpudeck executor drain`", plural(.0.len(), "task"), some_of(.0.iter()))]
    KillNeedsForce(Vec<TaskId>),
    #[error("{} would die ({}); add --force, or use `gpudeck core restart`, which keeps them", plural(.0.len(), "running task"), some_of(.0.iter()))]
    StopNeedsForce(Vec<TaskId>),
    #[error("{0}")]
    OverCap(Reason),
    #[error("{count} executors is above dynamicAllocation.maxExecutors, which is {max}")]
    AboveMaximum { count: u64, max: u32 },
    #[error("{0} executors is above the limit of {limit}", limit = limits::EXECUTORS)]
    TooManyExecutors(u64),
    #[error("{count} is below dynamicAllocation.minExecutors, which is {min}")]
    BelowMinimum { count: u32, min: u32 },
    #[error("an executor with {} can never be had: {host} offers {offered}", counted(gpus, GPU))]
    HostTooSmall { gpus: u32, host: String, offered: u32 },
    #[error("r{0} was granted, and is executor {0}; kill or drain that")]
    AlreadyGranted(ExecutorId),
    #[error("r{0} is still a request; withdraw it")]
    StillARequest(ExecutorId),
    #[error("there is no request r{0}")]
    NoSuchRequest(ExecutorId),
    #[error("there is no executor {0}")]
    NoSuchExecutor(ExecutorId),
    #[error("executor {0} is already gone")]
    ExecutorGone(ExecutorId),
    #[error("the core no longer wants executor {0}")]
    Unwanted(ExecutorId),
    #[error("r{0} was not asked for on that host")]
    WrongHost(ExecutorId),
    #[error("{0}{holders}", holders = .0.holders())]
    DevicesTaken(Reason),
    #[error("{0}{holders}; {1} is not isolating devices, and a card is never booked twice", holders = .0.holders())]
    NotIsolated(Reason, String),
    /// The executor must try again: a cluster can hand a card on before a poll shows that its last holder is gone.
    #[error("its cards are not known to be free yet")]
    TooEarly,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        use ErrorKind::{Refused, Unknown, Unreachable};
        use Refusal::*;
        let (kind, code) = match refusal {
            CoreStopping => (Refused, Code::CoreStopping),
            Invalid(_) => (Refused, Code::InvalidRequest),
            TooLarge { .. } | OverCap(_) | AboveMaximum { .. } | TooManyExecutors(_) => (Refused, Code::OverLimit),
            BelowMinimum { .. } | HostTooSmall { .. } => (Refused, Code::OverLimit),
            Unschedulable(_) => (Refused, Code::Unschedulable),
            NoSuchTask(_) | Expired(_) => (Unknown, Code::NoSuchJob),
            NoSuchRequest(_) | NoSuchExecutor(_) | ExecutorGone(_) => (Unknown, Code::NoSuchExecutor),
            NoSuchGpu(..) => (Unknown, Code::InvalidRequest),
            HasEnded(_) | AwaitsExecutor(_) | NotDisabled(..) => (Refused, Code::WrongState),
            FollowsFailure(..) | AlreadyFailed(_) => (Refused, Code::DependencyFailed),
            KillNeedsForce(_) | StopNeedsForce(_) => (Refused, Code::TasksWouldDie),
            BelongsToRun(_) | NothingToRetry(_) | AlreadyGranted(_) | StillARequest(_) => (Refused, Code::WrongState),
            Unwanted(_) | WrongHost(_) | DevicesTaken(_) | NotIsolated(..) => (Refused, Code::WrongState),
            TooEarly => (Unreachable, Code::WrongState),
        };
        Self::new(kind, refusal).with_code(code)
    }
}
