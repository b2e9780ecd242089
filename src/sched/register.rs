//! Which executor owns which card, and an executor's arrival and return.

use std::collections::{BTreeMap, BTreeSet};

use super::Sched;
use super::roster::Group;
use crate::link::{Findings, Hello, Step};
use crate::model::text::{joined, plural};
use crate::model::{Address, Amount, ExecutorId, GPU, Pool, Resources, Severity, Shape, Share, TaskId, Time, counted};
use crate::record::{ExecutorOrigin, ExecutorRecord, Leaving, Phase};

/// Executors' addresses by host and resource, and their GPUs by UUID where that is known.
#[derive(Debug, Default)]
pub struct Hosts {
    pools: BTreeMap<(String, String), Pool<ExecutorId>>,
}

/// Stands for a host in the key of the pool of one UUID.
const ANY_HOST: &str = "";

/// The pool and the address of each booking that holding this device takes.
fn places(record: &ExecutorRecord, name: &str, address: &Address) -> Vec<((String, String), Address)> {
    let by_host = (!record.isolated).then(|| ((record.host.clone(), name.to_owned()), address.clone()));
    let card = record.cards.get(address).filter(|_| name == GPU);
    by_host.into_iter().chain(card.map(|uuid| ((ANY_HOST.into(), uuid.clone()), Address(uuid.clone())))).collect()
}

fn all_places(record: &ExecutorRecord) -> impl Iterator<Item = ((String, String), Address)> {
    record.resources.iter().flat_map(|(name, all)| all.iter().flat_map(|address| places(record, name, address)))
}

impl Hosts {
    pub fn holder(&self, key: &(String, String), address: &Address) -> Option<ExecutorId> {
        let (_, holders) = self.pools.get(key)?.holders().find(|(other, _)| *other == address)?;
        holders.first().map(|&(id, _)| id)
    }

    /// Only addresses that were found free are booked, so the pool has no cause to refuse.
    pub fn acquire(&mut self, record: &ExecutorRecord) {
        for (key, address) in all_places(record) {
            let pool = self.pools.entry(key).or_default();
            pool.add(&address);
            let booked = pool.acquire(record.id, &[address], Share::WHOLE);
            debug_assert_eq!(booked, Ok(()));
        }
    }

    pub fn release(&mut self, record: &ExecutorRecord) {
        for (key, address) in all_places(record) {
            let Some(pool) = self.pools.get_mut(&key) else { continue };
            if pool.release(record.id, &[address]).is_ok() && pool.free().all(|(_, free)| free == Share::WHOLE) {
                self.pools.remove(&key);
            }
        }
    }
}

impl Sched {
    /// Who has this device, if `record` can't.
    fn rival(&self, record: &ExecutorRecord, name: &str, address: &Address) -> Option<String> {
        let by_name = !record.isolated && record.host == self.rules.host;
        let card = |kept: &Address| self.own_devices().get(name, kept)?.reading.uuid.as_ref();
        let same = |kept: &Address| {
            (by_name && kept == address) || card(kept).is_some_and(|uuid| record.cards.get(address) == Some(uuid))
        };
        if self.rules.driver.get(name).is_some_and(|kept| kept.iter().any(same)) {
            return Some("the driver".into());
        }
        let holder = places(record, name, address).iter().find_map(|(key, address)| self.hosts.holder(key, address));
        holder.map(|id| format!("executor {id}"))
    }

    /// Picks an executor's addresses among those `found`, or says why there are too few.
    fn pick(&self, record: &ExecutorRecord, found: &Resources) -> Result<Resources, String> {
        let mut picked = Resources::new();
        for (name, &count) in record.shape.resources.iter().filter(|(_, count)| **count > 0) {
            let found = found.get(name).map_or(&[][..], Vec::as_slice);
            let free: Pool<ExecutorId> =
                found.iter().filter(|address| self.rival(record, name, address).is_none()).collect();
            let healthy = |address: &Address| {
                record.launched_by != ExecutorOrigin::Local
                    || self.own_devices().get(name, address).is_none_or(|device| device.blocked.is_none())
            };
            let amount = Amount::whole(count);
            let Some((chosen, _)) = free.choose(amount, healthy).or_else(|| free.choose(amount, |_| true)) else {
                let short = format!("{} has {} of {} free", record.host, free.free().count(), counted(count, name));
                let taken =
                    found.iter().filter_map(|at| Some(format!("{at} is held by {}", self.rival(record, name, at)?)));
                return Err(if record.launched_by == ExecutorOrigin::Local {
                    short
                } else {
                    format!("{short} ({})", joined(taken.take(8), ", "))
                });
            };
            picked.insert(name.clone(), chosen);
        }
        Ok(picked)
    }

    /// The addresses that a local request would get now, or why it has to wait.
    pub(super) fn local_grant(&self, record: &ExecutorRecord) -> Result<Resources, String> {
        let picked = self.pick(record, &self.rules.worker)?;
        if let Some(needed) = self.rules.executor.cores {
            let here =
                self.executors.members(Group::Begun).filter(|other| other.record.launched_by == ExecutorOrigin::Local);
            let free =
                here.fold(self.rules.worker_cores, |free, other| free - other.record.shape.cores.unwrap_or_default());
            if free < needed {
                return Err(format!("{} has {free} of {} free", record.host, plural(needed, "core")));
            }
        }
        Ok(picked)
    }

    pub(super) fn grant_locally(&mut self, id: ExecutorId) -> bool {
        let Some(Ok(resources)) = self.executor(id).map(|record| self.local_grant(record)) else { return false };
        self.executors.edit(id, |executor| {
            executor.own(resources);
            self.hosts.acquire(&executor.record);
        });
        true
    }

    /// Whether a new executor must try again later. A cluster can hand a card on before a poll has
    /// shown that its last holder is gone.
    pub fn comes_early(&self, hello: &Hello) -> bool {
        let asked = hello.id.and_then(|id| self.executor(id)).filter(|record| record.phase != Phase::Live);
        let Some((asked, Findings { resources, cards, isolated, .. })) = asked.cloned().zip(hello.found.clone()) else {
            return false;
        };
        let record = ExecutorRecord { host: hello.host.clone(), resources, cards, isolated, ..asked };
        let mut holders = all_places(&record).filter_map(|(key, address)| self.hosts.holder(&key, &address));
        self.pick(&record, &record.resources).is_err() && holders.any(|id| !self.executors[&id].connected)
    }

    /// Takes in an executor, new or returning. A refused one must exit.
    pub fn register(&mut self, hello: Hello) -> Result<ExecutorId, String> {
        let same_process = |record: &&ExecutorRecord| record.nonce.as_ref() == Some(&hello.nonce);
        let known = match hello.id {
            Some(id) => Some(self.executor(id).ok_or_else(|| format!("the core no longer wants executor {id}"))?),
            None => self.executors.values().map(|executor| &executor.record).find(same_process),
        };
        let id = match known {
            Some(record) if same_process(&record) && !self.executors[&record.id].dead => record.id,
            Some(record)
                if matches!(record.phase, Phase::Asking | Phase::Asked) && self.executors[&record.id].is_staying() =>
            {
                let id = record.id;
                self.induct(id, &hello).inspect_err(|why| {
                    self.set_back(id, why.clone());
                    self.ledger.wishes.extend(self.executor(id).map(|record| record.shape.clone()));
                    self.send_off(id, Leaving::Dismissed, why);
                })?
            }
            Some(record) => return Err(format!("the core no longer wants executor {}", record.id)),
            None => self.join(&hello)?,
        };
        self.reconcile(id, hello);
        Ok(id)
    }

    /// One started by hand raises the target, as a request would have.
    fn join(&mut self, hello: &Hello) -> Result<ExecutorId, String> {
        let shape = hello.found.as_ref().map(|found| found.shape.clone()).ok_or("an executor must say what it has")?;
        if self.stopping {
            return Err("the core is stopping".into());
        }
        if let Some(why) = self.over_cap(&shape, 1, &self.held()) {
            return Err(why);
        }
        let target = self.target().max(self.executors.len() as u32) + 1;
        self.check_target(target.into()).map_err(|error| error.message)?;
        let id = self.enter(ExecutorOrigin::Manual, shape);
        self.induct(id, hello).inspect_err(|_| self.bury(id))?;
        self.set_target(target);
        Ok(id)
    }

    fn induct(&mut self, id: ExecutorId, hello: &Hello) -> Result<ExecutorId, String> {
        let mut record = self.executor(id).cloned().ok_or("no such request")?;
        match (&hello.found, record.launched_by) {
            (None, ExecutorOrigin::Local) => {}
            (
                Some(Findings { resources, shape, cards, isolated, .. }),
                ExecutorOrigin::Cluster | ExecutorOrigin::Manual,
            ) => {
                (record.host, record.cards, record.isolated) = (hello.host.clone(), cards.clone(), *isolated);
                record.shape = Shape { cores: shape.cores, ..record.shape };
                record.resources = self.pick(&record, resources).map_err(|short| match record.launched_by {
                    ExecutorOrigin::Cluster => format!(
                        "{short}; {} is not isolating devices, and a card is never booked twice",
                        self.rules.manager
                    ),
                    _ => short,
                })?;
                self.hosts.acquire(&record);
            }
            _ => return Err(format!("r{id} was not asked for on that host")),
        }
        record.phase = Phase::Live;
        (record.pid, record.nonce) = (Some(hello.pid), Some(hello.nonce.clone()));
        (record.started_at, record.expires_at) = (Some(self.now), hello.lifetime.map(|left| self.now + left));
        self.note(Severity::Info, format!("executor {id} registered on {} with {}", record.host, record.shape));
        if let Some(mut executor) = self.executors.remove(id) {
            executor.own(record.resources.clone());
            (executor.record, executor.idle_since, executor.doubtful) = (record, self.now, false);
            self.executors.insert(executor);
            self.dirty.executors.insert(id);
        }
        if let Some(found) = &hello.found {
            self.read(Some(id), found.readings.clone());
        }
        self.ledger.forgive();
        Ok(id)
    }

    /// Brings the books into line with what the executor says that it has done and is doing.
    fn reconcile(&mut self, id: ExecutorId, hello: Hello) {
        self.executors.edit(id, |executor| {
            (executor.connected, executor.told_at, executor.released) = (true, None, false);
            executor.squeezed.clear();
            executor.strays.clear();
        });
        self.offers.forget(id);
        self.unsure.remove(&id);
        hello.results.into_iter().for_each(|end| self.step(id, Step::Ended(end)));
        let reported: BTreeSet<(TaskId, u32)> = hello.running.iter().map(|run| (run.task, run.attempt)).collect();
        let mut orders = BTreeMap::new();
        for task in self.executors[&id].tasks.clone() {
            if self.is_with_caller(task, id) {
                continue;
            }
            // All come off the books first: one may have been booked where another really runs.
            if self.running.get(&task).is_some_and(|holding| reported.contains(&(task, holding.run.attempt))) {
                orders.extend(self.unhold(task).and_then(|holding| Some((task, holding.stopping?))));
            } else {
                self.take_back(task);
            }
        }
        hello.running.into_iter().for_each(|run| self.step(id, Step::Started(run)));
        orders.into_iter().for_each(|(task, (state, reason))| self.stop(task, state, &reason));
    }

    pub(super) fn disconnected(&mut self, id: ExecutorId, heard: Time) {
        self.offers.forget(id);
        self.executors.edit(id, |executor| (executor.connected, executor.heard) = (false, heard));
    }
}
