//! The executor list, with what is certain about each address.

use super::AppView;
use super::stages::Running;
use crate::api::{AddressView, ExecutorView, Selection};
use crate::model::{Address, ExecutorState, Share};
use crate::source::spark::app::Executor;

impl<'a> AppView<'a> {
    pub(super) fn executors(&self, selection: &Selection) -> impl Iterator<Item = ExecutorView> {
        let mut listed: Vec<_> = (self.app.executors.iter().zip(&self.running))
            .filter(|(executor, _)| executor.added.is_some_and(|added| added <= self.at))
            .filter(|(executor, _)| selection.wants_executor(Some(&executor.id)))
            .collect();
        // Shorter ids first puts 9 before 10.
        listed.sort_by_key(|&(executor, _)| {
            (executor.removal_by(self.at).map(|removal| std::cmp::Reverse(removal.at)), executor.id.len(), &executor.id)
        });
        listed.into_iter().map(|(executor, running)| self.executor(executor, running))
    }

    fn executor(&self, executor: &Executor, running: &[Running<'a>]) -> ExecutorView {
        let removal = executor.removal_by(self.at);
        let running = if removal.is_some() { &[] } else { running };
        let (state, reason) = match removal {
            Some(removal) => (removal.state, Some(removal.reason.clone())),
            None if executor.is_leaving => (ExecutorState::Draining, Some("the driver has told it to go".into())),
            None => (ExecutorState::Running, None),
        };
        // Spark may count tasks that it doesn't list, and those could be on any executor.
        let known = Some(running).filter(|_| removal.is_some() || self.lists_all_running);
        let add_cores = |sum, it: &Running| Some(sum + self.app.needs(it.stage)?.cores.as_f64());
        ExecutorView {
            id: executor.id.clone(),
            host: executor.host.clone(),
            state,
            pid: None,
            resources: (executor.resources.keys())
                .map(|name| (name.clone(), self.address_views(executor, name, known)))
                .collect(),
            cores: Some(executor.cores.into()),
            cores_used: known.and_then(|running| running.iter().try_fold(0.0, add_cores)),
            running: running.len() as u32,
            started_at: executor.added,
            ended_at: removal.map(|removal| removal.at),
            expires_at: None,
            reason,
            origin: Some(format!("resource profile {}", executor.profile)),
        }
    }

    /// One task at an unknown address makes every address of its executor unknown.
    fn address_views(&self, executor: &Executor, resource: &str, running: Option<&[Running<'a>]>) -> Vec<AddressView> {
        let holding = |&Running { stage, task }: &Running<'a>| {
            let share = self.app.needs(stage)?.resources.get(resource).map_or(Share::NONE, |amount| amount.share());
            Some((task.id, share, self.app.held(stage, task, resource)?))
        };
        let holdings: Option<Vec<_>> = running.and_then(|running| running.iter().map(holding).collect());
        let view = |address: &Address| {
            let holders = holdings.as_ref().map(|all| all.iter().filter(|(_, _, held)| held.contains(address)));
            // Spark stamps a task's end a little after it has handed the address on.
            let add = |sum: Share, (_, share, _): &(u64, Share, &[Address])| (sum + *share).min(Share::WHOLE);
            AddressView {
                address: address.clone(),
                used: holders.clone().map(|holders| holders.fold(Share::NONE, add).as_f64()),
                tasks: holders.map(|holders| holders.map(|(id, _, _)| id.to_string()).collect()),
                is_disabled: false,
                blocked: executor.is_excluded.then(|| "Spark has excluded this executor after failures".into()),
                idle_since: None,
                device: None,
            }
        };
        executor.addresses(resource).iter().map(view).collect()
    }
}
