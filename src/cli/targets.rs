//! Which jobs a command acts on: those with these ids, or with this name and user.

use clap::{ArgGroup, Args};

use super::{Context, Outcome};
use crate::api::{Command, Selection, Snapshot};
use crate::model::{Code, Error, Role};
use crate::source::Source;

#[derive(Args)]
#[command(group = ArgGroup::new("which").args(["ids", "name", "user"]).required(true).multiple(true))]
pub struct Targets {
    /// Jobs or tasks
    #[arg(value_name = "ID", conflicts_with_all = ["name", "user"])]
    ids: Vec<String>,
    /// Every job of yours with just this name
    #[arg(long)]
    name: Option<String>,
    /// Every job of this user; with --name, those that have the name
    #[arg(long)]
    user: Option<String>,
}

/// Which jobs a command can do something for.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Among {
    Unfinished,
    Unsuccessful,
}

impl Targets {
    pub async fn send(self, among: Among, command: fn(Vec<String>) -> Command, context: &Context) -> Outcome {
        let ids = if self.ids.is_empty() { self.matching(among, context).await? } else { self.ids };
        context.send_command(command(ids)).await
    }

    async fn matching(&self, among: Among, context: &Context) -> Result<Vec<String>, Error> {
        let history = (among == Among::Unfinished).then_some(0);
        let selection = Selection {
            limit: Selection::ALL,
            per_state: Some(0),
            history,
            name: self.name.clone(),
            ..Selection::default()
        };
        let Snapshot { mut jobs, summary, .. } = context.core(Role::Operator).await?.snapshot(selection).await?;
        // A private core has one user's jobs.
        let user = self.user.clone().or(summary.source.user);
        jobs.retain(|job| {
            let tasks = if among == Among::Unfinished { job.counts.unfinished() } else { job.counts.unsuccessful() };
            tasks > 0 && self.name.as_ref().is_none_or(|name| *name == job.name) && (user.is_none() || job.user == user)
        });
        if jobs.is_empty() {
            let named = self.name.as_ref().map(|name| format!(" named {name:?}")).unwrap_or_default();
            let whose = user.map_or("there is".into(), |user| format!("{user} has"));
            return Err(Error::unknown(format!("{whose} no {among} job{named}")).with_code(Code::NoSuchJob));
        }
        Ok(jobs.into_iter().map(|job| job.id).collect())
    }
}
