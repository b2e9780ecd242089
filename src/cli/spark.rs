//! The flags that attach to Spark.

use std::sync::Arc;

use clap::Args;

use crate::model::Fault;
use crate::source::Source;

#[derive(Args)]
pub struct SparkArgs {}

impl SparkArgs {
    pub fn is_given(&self) -> bool {
        false
    }

    /// `None` when `--spark` was not given.
    pub async fn open(&self) -> Result<Option<Arc<dyn Source>>, Fault> {
        Ok(None)
    }
}
