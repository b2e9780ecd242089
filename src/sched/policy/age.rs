//! First come, first served.

use crate::record::JobRecord;

pub const NAME: &str = "age";

/// Ids rise with each submission, whatever the clock does.
pub fn rank(job: &JobRecord) -> i64 {
    job.id.0 as i64
}
