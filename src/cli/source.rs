//! The flags that choose what the console and `snapshot` show.

use std::sync::Arc;

use clap::Args;

use super::Context;
use super::spark::SparkArgs;
use crate::model::Fault;
use crate::source::Source;

#[derive(Args)]
#[command(next_help_heading = "Source")]
pub struct SourceArgs {
    #[command(flatten)]
    spark: SparkArgs,
}

impl SourceArgs {
    /// Starts nothing.
    pub async fn open(&self, context: &Context) -> Result<Arc<dyn Source>, Fault> {
        let spark = self.spark.open().await?;
        spark.ok_or_else(|| Fault::unreachable(format!("no core is running in {}", context.home.state.display())))
    }
}
