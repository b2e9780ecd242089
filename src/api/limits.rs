//! The limits of size. Past one, the core refuses at once and names it.

const MIB: usize = 1 << 20;

/// Tasks in one job.
pub const TASKS: u64 = 10_000_000;
/// A command's arguments and environment together, in bytes. Linux usually allows 2 MiB.
pub const PROGRAM: usize = 2 * MIB;
/// One argument, variable or line, in bytes: Linux's own limit, less room for a name.
pub const ARGUMENT: usize = 128 * 1024 - 64;
/// A job's name, in bytes.
pub const NAME: usize = 256;
/// A submission's key, in bytes.
pub const KEY: usize = 128;
/// An `--on-end` command, in bytes.
pub const ON_END: usize = 4096;
/// Dependencies of one job.
pub const DEPENDENCIES: usize = 10_000;
pub const RETRIES: u32 = 1000;
/// One API request or link message, in bytes.
pub const REQUEST: usize = 64 * MIB;
/// One piece of a log, in bytes.
pub const LOG_CHUNK: u64 = 4 * MIB as u64;
/// Open watches.
pub const VIEWERS: usize = 256;
pub const EXECUTORS: u32 = 10_000;
/// Requests outstanding at once. A higher target is approached as they are granted.
pub const REQUESTS: usize = 100;

// For each user of a shared core but root.
pub const USER_CONNECTIONS: usize = 512;
pub const USER_VIEWERS: usize = 16;
/// Requests a second. Faster ones are held back.
pub const USER_RATE: u32 = 500;
/// Requests that are worked on at once. More wait.
pub const USER_TURNS: usize = 8;
/// One request, in bytes.
pub const USER_REQUEST: usize = 8 * MIB;
/// Jobs or tasks that one request names.
pub const USER_IDS: usize = 10_000;
/// Rows in one list of a snapshot.
pub const USER_ROWS: usize = 100_000;
/// Unfinished jobs.
pub const USER_JOBS: usize = 10_000;
/// One stream of one attempt's log, in bytes.
pub const USER_LOG: u64 = 1 << 30;
/// The bytes of the logs' file system that are kept for the store and for short logs.
pub const DISK_RESERVE: u64 = 1 << 30;
/// The bytes of a log that may come out of that reserve.
pub const SHORT_LOG: u64 = MIB as u64;
