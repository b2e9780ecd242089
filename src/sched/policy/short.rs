//! Small and short jobs first. A job is queued as if it had come later, the more so the larger it is. Waiting therefore
//! raises its place, and no job is ever passed by one that came `LONGEST_DELAY` after it.

use std::time::Duration;

use crate::record::JobRecord;

pub const NAME: &str = "short";

const LONGEST_DELAY: Duration = Duration::from_secs(10 * 86_400);
/// The size, in weighted GPU-hours, that gets half of the longest delay.
const HALFWAY: f64 = 64.0;
/// A wide job is already slow to get its GPUs, so its width counts for less than its length.
const WIDTH_EXPONENT: f64 = 0.7;
const WITHOUT_LIMIT: Duration = Duration::from_secs(86_400);

pub fn rank(job: &JobRecord) -> i64 {
    let gpus = job.needs.gpus().as_f64().max(0.1);
    let hours = job.time_limit.unwrap_or(WITHOUT_LIMIT).as_secs_f64() / 3600.0;
    let size = gpus.powf(WIDTH_EXPONENT) * hours * job.counts.total() as f64;
    (job.submitted_at + LONGEST_DELAY.mul_f64(size / (size + HALFWAY))).0
}
