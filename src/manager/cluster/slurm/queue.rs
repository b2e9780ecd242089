//! Reading what `squeue` prints.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::manager::{AllocationReport, AllocationState, Context};

/// Name, id, state, time limit and reason. The reason is free text, so it comes last.
pub const FORMAT: &str = "%j|%i|%T|%l|%r";

/// The states in which a job has no process left. Any other, known or not, may have.
const ENDED: [&str; 9] =
    ["BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"];

pub struct Row {
    pub report: AllocationReport,
    /// Slurm's id.
    pub job: String,
    pub limit: Option<Duration>,
    pub is_completing: bool,
}

/// This core's jobs, in order of executor id. A line of theirs that can't be read is an error,
/// because leaving it out would say that the job is gone.
pub fn read(listing: &str, context: &Context) -> Result<Vec<Row>, String> {
    let mut rows = BTreeMap::new();
    for line in listing.lines() {
        let fields: Vec<&str> = line.splitn(5, '|').map(str::trim).collect();
        let Some(id) = context.id_in(fields[0]) else { continue };
        let [_, job, state, limit, reason] = fields[..] else {
            return Err(format!("squeue printed {line:?}, not the five fields that were asked for"));
        };
        let report = AllocationReport { id, origin: format!("job {job}"), standing: state_of(state, reason) };
        // Should a name have two jobs, the one that lives counts.
        if !rows.contains_key(&id) || !ENDED.contains(&state) {
            rows.insert(id, Row { report, job: job.into(), limit: span(limit), is_completing: state == "COMPLETING" });
        }
    }
    Ok(rows.into_values().collect())
}

fn state_of(state: &str, reason: &str) -> AllocationState {
    match (state, reason) {
        ("PENDING", "None") => AllocationState::Waiting("Slurm has not considered it yet".into()),
        ("PENDING", _) => AllocationState::Waiting(format!("Slurm: {reason}{}", hint(reason))),
        _ if !ENDED.contains(&state) => AllocationState::Granted,
        (_, "None") => AllocationState::Ended(state.into()),
        _ => AllocationState::Ended(format!("{state} ({reason})")),
    }
}

fn hint(reason: &str) -> &'static str {
    match reason {
        "Resources" => " (no node has room for it)",
        "Priority" => " (other jobs are ahead of it)",
        "PartitionTimeLimit" => " (it can never start; lower slurm.timeLimit)",
        "PartitionNodeLimit" | "PartitionConfig" | "BadConstraints" => " (the partition can't run it as asked)",
        _ => "",
    }
}

/// `[[days-]hours:]minutes:seconds`. `None` for `UNLIMITED` and the like.
fn span(text: &str) -> Option<Duration> {
    let parts = text.rsplit([':', '-']).zip([1, 60, 3600, 86_400]);
    let seconds = parts.map(|(part, unit)| Some(u64::from(part.parse::<u32>().ok()?) * unit));
    seconds.sum::<Option<u64>>().map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::manager::cluster::test_context;

    fn states(listing: &str) -> Vec<AllocationState> {
        let rows = read(&listing.replace('@', "gpudeck-abcd1234-"), &test_context()).unwrap();
        rows.into_iter().map(|row| row.report.standing).collect()
    }

    #[test]
    fn a_job_has_ended_only_when_its_processes_have() {
        let listing = "@1|7|COMPLETING|1:00|None\n@2|8|SUSPENDED|1:00|None\n@3|9|NEW_STATE|1:00|None\n\
                       mine|10|RUNNING|1:00|None\n@4|11|TIMEOUT|1:00|TimeLimit\n@5|12|PENDING|1:00|a|b\n\
                       @6|13|RUNNING|1:00|None\n@6|14|FAILED|1:00|None\n";
        use AllocationState::*;
        let (ended, waiting) = (Ended("TIMEOUT (TimeLimit)".into()), Waiting("Slurm: a|b".into()));
        assert_eq!(states(listing), [Granted, Granted, Granted, ended, waiting, Granted]);
    }

    #[test]
    fn a_cut_line_is_an_error_and_not_a_missing_job() {
        assert!(read("gpudeck-abcd1234-1|7|RUN", &test_context()).is_err());
    }

    #[test]
    fn limits_are_read_in_each_of_slurms_forms() {
        let spans = ["30:00", "2:00:00", "1-00:00:01", "UNLIMITED"].map(|text| span(text).map(|span| span.as_secs()));
        assert_eq!(spans, [Some(1800), Some(7200), Some(86_401), None]);
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn the_users_other_jobs_change_nothing(name in "[ -?A-~\n]{0,40}") {
            let listing = format!("{name}|3|RUNNING|1:00|None\n@1|7|RUNNING|1:00|None\n");
            prop_assert_eq!(states(&listing), [AllocationState::Granted]);
        }
    }
}
