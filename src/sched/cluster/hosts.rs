//! Which executor owns which device, so that no card is given out twice, even under two names.

use std::collections::BTreeMap;

use super::devices::Devices;
use crate::model::{Address, Cores, ExecutorId, GPU, Resources};
use crate::record::{ExecutorOrigin, ExecutorRecord};
use crate::sched::reason::{Owner, Reason};
use crate::sched::settings::Settings;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum DeviceKey {
    OnHost { host: String, resource: String, address: Address },
    Uuid(String),
}

/// The names by which other executors could know this device.
fn keys(record: &ExecutorRecord, resource: &str, address: &Address) -> impl Iterator<Item = DeviceKey> + use<> {
    let on_host = DeviceKey::OnHost { host: record.host.clone(), resource: resource.into(), address: address.clone() };
    let uuid = record.cards.get(address).filter(|_| resource == GPU).cloned().map(DeviceKey::Uuid);
    (!record.isolated).then_some(on_host).into_iter().chain(uuid)
}

fn all_keys(record: &ExecutorRecord) -> impl Iterator<Item = DeviceKey> {
    record.resources.iter().flat_map(|(resource, all)| all.iter().flat_map(|address| keys(record, resource, address)))
}

fn local_cores(record: &ExecutorRecord) -> Cores {
    record.shape.cores.filter(|_| record.launched_by == ExecutorOrigin::Local).unwrap_or_default()
}

#[derive(Debug, Default)]
pub struct Hosts {
    owners: BTreeMap<DeviceKey, ExecutorId>,
    /// The cores of the core's own host that executors have.
    local_cores: Cores,
}

impl Hosts {
    pub fn owner(&self, host: &str, resource: &str, address: &Address) -> Option<ExecutorId> {
        let key = DeviceKey::OnHost { host: host.into(), resource: resource.into(), address: address.clone() };
        self.owners.get(&key).copied()
    }

    pub fn acquire(&mut self, record: &ExecutorRecord) {
        self.owners.extend(all_keys(record).map(|key| (key, record.id)));
        self.local_cores += local_cores(record);
    }

    pub fn release(&mut self, record: &ExecutorRecord) {
        for key in all_keys(record) {
            self.owners.remove(&key);
        }
        self.local_cores -= local_cores(record);
    }

    /// Picks an executor's addresses among those `found`, or says why there are too few. `unowned` has the readings of
    /// the GPUs of the core's host that no executor has.
    pub fn pick(
        &self,
        record: &ExecutorRecord,
        found: &Resources,
        unowned: &Devices,
        settings: &Settings,
    ) -> Result<Resources, Reason> {
        let (mut picked, is_local) = (Resources::new(), record.launched_by == ExecutorOrigin::Local);
        for (resource, &needed) in record.shape.resources.iter().filter(|(_, count)| **count > 0) {
            let (mut free, mut holders) = (Vec::new(), Vec::new());
            for address in found.get(resource).into_iter().flatten().cloned() {
                match self.rival(record, resource, &address, unowned, settings) {
                    Some(owner) => holders.push((address, owner)),
                    None => free.push(address),
                }
            }
            if free.len() < needed as usize {
                let (host, resource) = (record.host.clone(), resource.clone());
                return Err(Reason::HostLacksDevices { host, resource, free: free.len(), needed, holders });
            }
            if is_local && resource == GPU {
                free.sort_by_key(|address| unowned.get(address).is_some_and(|device| device.problem.is_some()));
            }
            free.truncate(needed as usize);
            free.sort_by_key(|address| found[resource].iter().position(|other| other == address));
            picked.insert(resource.clone(), free);
        }
        let free = settings.worker_cores - self.local_cores;
        match settings.executor.cores.filter(|&needed| is_local && free < needed) {
            Some(needed) => Err(Reason::HostLacksCores { host: record.host.clone(), free, needed }),
            None => Ok(picked),
        }
    }

    /// Who has this device, if `record` can't.
    fn rival(
        &self,
        record: &ExecutorRecord,
        resource: &str,
        address: &Address,
        unowned: &Devices,
        settings: &Settings,
    ) -> Option<Owner> {
        let shares_names = !record.isolated && record.host == settings.host;
        for kept in settings.driver.get(resource).into_iter().flatten() {
            let uuid = unowned.get(kept).filter(|_| resource == GPU).and_then(|device| device.reading.uuid.as_ref());
            if (shares_names && kept == address) || (uuid.is_some() && uuid == record.cards.get(address)) {
                return Some(Owner::Driver);
            }
        }
        keys(record, resource, address).find_map(|key| self.owners.get(&key).copied()).map(Owner::Executor)
    }
}
