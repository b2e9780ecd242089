//! The options of `submit` that hold a job's tasks back.

use std::str::FromStr;

use clap::Args;

use crate::api::Submission;
use crate::model::Indices;

/// `--array`: indices, and after a `%` how many of their tasks may run at once.
#[derive(Clone)]
pub struct Array {
    indices: Indices,
    max_concurrent: Option<u32>,
}

impl FromStr for Array {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((indices, limit)) = text.split_once('%') else {
            return Ok(Self { indices: text.parse()?, max_concurrent: None });
        };
        let limit = limit.trim().parse().ok().filter(|&limit| limit > 0);
        Ok(Self {
            indices: indices.parse()?,
            max_concurrent: Some(limit.ok_or("write 1 or more after %, as in 1-100%4")?),
        })
    }
}

#[derive(Args)]
pub struct PaceArgs {
    /// At most this many of the job's tasks at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Sweeps")]
    max_concurrent: Option<u32>,
    /// Hold the rest of the job once this many tasks have failed
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Sweeps")]
    max_failures: Option<u32>,
    /// Start nothing until `gpudeck release`
    #[arg(long, help_heading = "Order")]
    hold: bool,
}

impl PaceArgs {
    /// `--max-concurrent` wins over the array's own limit.
    pub fn apply(self, array: Option<Array>, submission: Submission) -> Submission {
        Submission {
            max_concurrent: self.max_concurrent.or(array.as_ref().and_then(|array| array.max_concurrent)),
            max_failures: self.max_failures,
            hold: self.hold,
            array: array.map(|array| array.indices),
            ..submission
        }
    }
}
