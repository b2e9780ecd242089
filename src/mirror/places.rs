//! Every address of a snapshot in one form, whether an executor owns it or not.

use crate::api::{ExecutorView, Snapshot};
use crate::model::{Address, Reading, Time};

pub struct AddressInfo<'a> {
    pub host: &'a str,
    pub resource: &'a str,
    pub address: &'a Address,
    pub executor: Option<&'a ExecutorView>,
    /// Who keeps an address that no executor owns.
    pub holder: Option<&'a str>,
    pub used: Option<f64>,
    pub tasks: Option<&'a [String]>,
    pub blocked: Option<&'a str>,
    pub is_disabled: bool,
    pub idle_since: Option<Time>,
    pub device: Option<&'a Reading>,
}

/// The addresses of live executors, then the workers' spare ones.
pub fn places(snapshot: &Snapshot) -> impl Iterator<Item = AddressInfo<'_>> {
    live(snapshot).flat_map(owned).chain(spare(snapshot))
}

/// The executors that are not known to be gone.
pub fn live(snapshot: &Snapshot) -> impl Iterator<Item = &ExecutorView> {
    snapshot.executors.iter().filter(|executor| executor.ended_at.is_none())
}

pub fn owned(executor: &ExecutorView) -> impl Iterator<Item = AddressInfo<'_>> {
    executor.resources.iter().flat_map(move |(resource, views)| {
        views.iter().map(move |view| AddressInfo {
            host: &executor.host,
            resource,
            address: &view.address,
            executor: Some(executor),
            holder: None,
            used: view.used,
            tasks: view.tasks.as_deref(),
            blocked: view.blocked.as_deref(),
            is_disabled: view.is_disabled,
            idle_since: view.idle_since,
            device: view.device.as_ref(),
        })
    })
}

pub fn spare(snapshot: &Snapshot) -> impl Iterator<Item = AddressInfo<'_>> {
    let lists = snapshot.workers.iter().flat_map(|worker| worker.resources.iter().map(move |list| (worker, list)));
    lists.flat_map(|(worker, (resource, views))| {
        views.iter().map(move |view| AddressInfo {
            host: &worker.host,
            resource,
            address: &view.address,
            executor: None,
            holder: view.holder.as_deref(),
            used: None,
            tasks: Some(&[]),
            blocked: view.blocked.as_deref(),
            is_disabled: view.is_disabled,
            idle_since: None,
            device: view.device.as_ref(),
        })
    })
}
